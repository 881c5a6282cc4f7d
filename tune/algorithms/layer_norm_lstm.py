"""Recurrent policies whose LSTMs are layer-normalised (Ba et al. 2016), for ACKTR and RecurrentPPO."""

from typing import Any

import torch
from sb3_contrib.common.recurrent.policies import (
    RecurrentActorCriticCnnPolicy,
    RecurrentActorCriticPolicy,
    RecurrentMultiInputActorCriticPolicy,
)
from torch import Tensor, nn


class LayerNormLstmCell(nn.Module):
    """One step of one layer.

        i, f, g, o = LN(W [x, h] + b)
        c' = sigmoid(f) c + sigmoid(i) tanh(g)
        h' = sigmoid(o) tanh(LN(c'))

    x is (batch, input_size); h and c are (batch, hidden_size). The paper normalises W x and W h apart. That
    discards the length of x, which matters when x is a raw observation, and it divides by almost zero at each
    episode start, where h = 0. So the sum is normalised here.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gates = nn.Linear(input_size + hidden_size, 4 * hidden_size)
        self.gate_norm = nn.LayerNorm(4 * hidden_size)
        self.cell_norm = nn.LayerNorm(hidden_size)

    def forward(self, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gate_norm(self.gates(torch.cat([inputs, hidden], dim=1)))
        write, forget, candidate, show = gates.chunk(4, dim=1)
        cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return show.sigmoid() * self.cell_norm(cell).tanh(), cell


class LayerNormLstm(nn.Module):
    """Stands in for `nn.LSTM`: inputs are (time, batch, input_size), states (layers, batch, hidden_size)."""

    def __init__(self, input_size: int, hidden_size: int, num_layers: int = 1) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.cells = nn.ModuleList(LayerNormLstmCell(size, hidden_size) for size in sizes)

    def forward(self, inputs: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        hiddens, cells = list(state[0]), list(state[1])
        outputs = []
        for signal in inputs:
            for layer, step in enumerate(self.cells):
                hiddens[layer], cells[layer] = step(signal, hiddens[layer], cells[layer])
                signal = hiddens[layer]
            outputs.append(signal)
        return torch.stack(outputs), (torch.stack(hiddens), torch.stack(cells))


class MlpLnLstmPolicy(RecurrentActorCriticPolicy):
    """sb3-contrib's `MlpLstmPolicy` with layer-normalised LSTMs. It takes the same arguments."""

    lstm_actor: Any
    lstm_critic: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.lstm_kwargs:
            raise ValueError(f"A layer-normalised LSTM takes no lstm_kwargs, but got {self.lstm_kwargs}")
        sizes = self.features_dim, self.lstm_actor.hidden_size, self.lstm_actor.num_layers
        self.lstm_actor = LayerNormLstm(*sizes)
        if self.lstm_critic is not None:
            self.lstm_critic = LayerNormLstm(*sizes)
        # The optimiser that the parent built holds the weights of the LSTMs just replaced.
        options = {"lr": self.optimizer.param_groups[0]["lr"], **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)


class CnnLnLstmPolicy(MlpLnLstmPolicy, RecurrentActorCriticCnnPolicy):
    """sb3-contrib's `CnnLstmPolicy` with layer-normalised LSTMs."""


class MultiInputLnLstmPolicy(MlpLnLstmPolicy, RecurrentMultiInputActorCriticPolicy):
    """sb3-contrib's `MultiInputLstmPolicy` with layer-normalised LSTMs."""
