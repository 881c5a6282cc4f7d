"""PPO-LSTM in torch, with one LSTM call per minibatch."""

import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from torch import nn

LstmState = tuple[torch.Tensor, torch.Tensor]
_stock_process_sequence = RecurrentActorCriticPolicy._process_sequence


def process_sequence_fused(
    features: torch.Tensor, lstm_states: LstmState, episode_starts: torch.Tensor, lstm: nn.LSTM
) -> tuple[torch.Tensor, torch.Tensor]:
    """Do the job of sb3-contrib's `_process_sequence` without its loop over time steps.

    The rollout buffer cuts sequences where an episode starts, so only a first step can need a reset.
    With that reset applied here, sb3-contrib sees no episode start and makes a single LSTM call.
    """
    hidden, cell = lstm_states
    starts = episode_starts.reshape(hidden.shape[1], -1)
    if starts[:, 1:].any():
        return _stock_process_sequence(features, lstm_states, episode_starts, lstm)
    keep = (1.0 - starts[:, 0]).view(1, -1, 1)
    return _stock_process_sequence(features, (keep * hidden, keep * cell), torch.zeros_like(starts), lstm)


def fuse_lstm_calls(policy: RecurrentActorCriticPolicy) -> None:
    """Give `policy` the fused sequence step, unless its class has a step of its own."""
    if type(policy)._process_sequence is _stock_process_sequence:
        # Set on the instance, which a saved model does not hold: the file still names a stock class.
        policy._process_sequence = process_sequence_fused  # type: ignore[method-assign]


class FusedRecurrentPPO(RecurrentPPO):
    """sb3-contrib's RecurrentPPO with the same results and a faster update."""

    def _setup_model(self) -> None:
        super()._setup_model()
        assert isinstance(self.policy, RecurrentActorCriticPolicy)
        fuse_lstm_calls(self.policy)

    def train(self) -> None:
        # SB3's buffers make this cast and sb3-contrib's do not, so it fails on MultiBinary's int8 actions.
        self.rollout_buffer.actions = self.rollout_buffer.actions.astype(np.float32, copy=False)
        super().train()
