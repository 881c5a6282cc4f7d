"""`nn.LSTM` over whole rollouts, with the gates in view.

K-FAC needs the gradient at the gates of every time step, which torch's fused kernel hides. The recurrence is
differentiated by hand because autograd would record a dozen small operations for each step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

# Called with a layer's number, its inputs [x, h] as (rows, features) and its gates as (rows, 4 hidden).
GateObserver = Callable[[int, Tensor, Tensor], None]


class _Recurrence(torch.autograd.Function):
    """For each step t, with (h, c) first multiplied by keep[t]:

        i, f, g, o = drive[t] + h Wᵀ
        c = sigmoid(f) c + sigmoid(i) tanh(g)
        h = sigmoid(o) tanh(c)

    drive is (T, B, 4H), W is (4H, H), the first h and c are (B, H) and keep is (T, B, 1). Returns every h,
    (T, B, H), and as constants the h that entered each step and the last c. The gates are drive plus
    something, so the gradient at drive is the gradient at the gates.
    """

    @staticmethod
    def forward(
        ctx: Any, drive: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, keep: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        size, transposed = weight.shape[1], weight.T
        steps = []
        for step_drive, step_keep in zip(drive, keep, strict=True):
            old_hidden, old_cell = hidden * step_keep, cell * step_keep
            gates = torch.addmm(step_drive, old_hidden, transposed)
            write, forget, _, show = gates.sigmoid().chunk(4, dim=1)
            candidate = gates.narrow(1, 2 * size, size).tanh()
            cell = torch.addcmul(forget * old_cell, write, candidate)
            squashed = cell.tanh()
            hidden = show * squashed
            steps.append((hidden, old_hidden, old_cell, write, forget, candidate, show, squashed))
        hiddens, old_hiddens, *rest = (torch.stack(series) for series in zip(*steps, strict=True))
        ctx.save_for_backward(weight, keep, old_hiddens, *rest)
        ctx.mark_non_differentiable(old_hiddens, cell)
        return hiddens, old_hiddens, cell

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        weight, keep, old_hiddens, old_cell, write, forget, candidate, show, squashed = ctx.saved_tensors
        # The derivatives within a step, for all steps at once: dc/di, dc/df, dc/dg and dh/do, then dh/dc.
        gate_slopes = torch.cat(
            [
                candidate * write * (1 - write),
                old_cell * forget * (1 - forget),
                write * (1 - candidate.square()),
                squashed * show * (1 - show),
            ],
            dim=2,
        )
        cell_slopes = show * (1 - squashed.square())

        from_next_hidden = from_next_cell = torch.zeros_like(old_hiddens[0])
        at_gates = []
        steps = zip(output_gradients[0], gate_slopes, cell_slopes, forget * keep, keep, strict=True)
        for from_output, gate_slope, cell_slope, carry, step_keep in reversed(list(steps)):
            at_hidden = from_output + from_next_hidden
            at_cell = torch.addcmul(from_next_cell, at_hidden, cell_slope)
            at_gates.append(gate_slope * torch.cat([at_cell, at_cell, at_cell, at_hidden], dim=1))
            from_next_hidden = at_gates[-1] @ weight * step_keep
            from_next_cell = at_cell * carry
        at_drive = torch.stack(at_gates[::-1])
        return at_drive, at_drive.flatten(0, 1).T @ old_hiddens.flatten(0, 1), None, None, None


def layer_parameters(lstm: nn.LSTM, layer: int) -> list[Tensor]:
    """The input weights, the recurrent weights and, unless the LSTM has none, its two biases."""
    names = ["weight_ih", "weight_hh", *(["bias_ih", "bias_hh"] if lstm.bias else [])]
    return [getattr(lstm, f"{name}_l{layer}") for name in names]


def unroll(
    features: Tensor,
    state: tuple[Tensor, Tensor],
    episode_starts: Tensor,
    lstm: nn.LSTM,
    observe: GateObserver | None = None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """What sb3-contrib's `_process_sequence` computes. No gradient reaches `state`.

    features is (B T, inputs) and episode_starts (B T), one env after another; state is two (layers, B, H).
    Returns the outputs, (B T, H), and the last state.
    """
    n_envs = state[0].shape[1]
    signal = features.reshape(n_envs, -1, lstm.input_size).transpose(0, 1)
    keep = 1 - episode_starts.reshape(n_envs, -1, 1).transpose(0, 1)
    last_hiddens, last_cells = [], []
    for layer in range(lstm.num_layers):
        if layer > 0:
            signal = nn.functional.dropout(signal, lstm.dropout, lstm.training)
        input_weight, recurrent_weight, *biases = layer_parameters(lstm, layer)
        rows = signal.flatten(0, 1)
        drive = nn.functional.linear(rows, input_weight, biases[0] + biases[1] if biases else None)
        signal, old_hiddens, cell = _Recurrence.apply(
            drive.unflatten(0, (-1, n_envs)), recurrent_weight, state[0][layer], state[1][layer], keep
        )
        if observe is not None:
            observe(layer, torch.cat([rows, old_hiddens.flatten(0, 1)], dim=1), drive)
        last_hiddens.append(signal[-1].detach())
        last_cells.append(cell)
    return signal.transpose(0, 1).flatten(0, 1), (torch.stack(last_hiddens), torch.stack(last_cells))
