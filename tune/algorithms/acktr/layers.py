"""Gives each parameter of a network its Fisher block, and shows the blocks a forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.distributions import DiagGaussianDistribution
from torch import Tensor, nn

from tune.algorithms.acktr.blocks import Block, DiagonalBlock, KroneckerBlock
from tune.algorithms.acktr.lstm import layer_parameters, unroll
from tune.algorithms.layer_norm_lstm import LayerNormLstmCell
from tune.algorithms.overriding import replaced

# Decomposition takes cubic time, so an LSTM with more units than this has one output factor for each gate.
MAX_UNITS_WITH_JOINT_GATES = 64
# For a Gaussian, d log p / d log std = z² - 1 with z standard normal, and its variance is 2.
LOG_STD_FISHER = 2.0


class LayerBlocks:
    """The Fisher blocks of `network`. Every trainable parameter is in exactly one."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.blocks: list[Block] = []
        self._unclaimed = dict.fromkeys(p for p in network.parameters() if p.requires_grad)
        # By module and, within an LSTM, by layer.
        self._kronecker: dict[tuple[nn.Module, int], KroneckerBlock] = {}

        for module in network.modules():
            if isinstance(module, LayerNormLstmCell):
                self._claim(module.gates, 0, list(module.gates.parameters()), is_lstm=True)
            # Not subclasses: their forward pass need not be z = W a.
            elif type(module) is nn.Linear or (type(module) is nn.Conv2d and module.groups == 1):
                self._claim(module, 0, [p for p in (module.weight, module.bias) if p is not None])
        for lstm in _policy_lstms(network):
            for layer in range(lstm.num_layers):
                self._claim(lstm, layer, layer_parameters(lstm, layer), is_lstm=True)

        is_gaussian = isinstance(getattr(network, "action_dist", None), DiagGaussianDistribution)
        for parameter in self._unclaimed:
            is_log_std = is_gaussian and parameter is network.log_std
            self.blocks.append(DiagonalBlock(parameter, LOG_STD_FISHER if is_log_std else None))

    def _claim(self, module: nn.Module, layer: int, tensors: Sequence[Tensor], is_lstm: bool = False) -> None:
        if not all(tensor in self._unclaimed for tensor in tensors):
            return  # Frozen, or tied to a layer that has its block already.
        for tensor in tensors:
            del self._unclaimed[tensor]  # type: ignore[arg-type]
        by_gate = is_lstm and len(tensors[0]) > 4 * MAX_UNITS_WITH_JOINT_GATES
        block = self._kronecker[module, layer] = KroneckerBlock(tensors, groups=4 if by_gate else 1)
        self.blocks.append(block)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record the forward passes inside. Outside, the network has no hooks, so it copies and pickles."""
        with ExitStack() as undo:
            for (module, _), block in self._kronecker.items():
                block.forget_batch()
                if not isinstance(module, nn.LSTM):
                    undo.enter_context(module.register_forward_hook(partial(_record_layer, block)))
            if _policy_lstms(self.network):
                # sb3-contrib's policies reach their LSTMs only through this method.
                undo.enter_context(replaced(self.network, "_process_sequence", self._record_sequence))
            yield

    def _record_sequence(
        self, features: Tensor, state: tuple[Tensor, Tensor], episode_starts: Tensor, lstm: nn.LSTM
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        def observe(layer: int, inputs: Tensor, gates: Tensor) -> None:
            if (lstm, layer) in self._kronecker:
                self._kronecker[lstm, layer].record(inputs, gates)

        return unroll(features, state, episode_starts, lstm, observe)


def _policy_lstms(network: nn.Module) -> list[nn.LSTM]:
    """The LSTMs that `unroll` can stand in for: stock ones, which the policy runs in the stock way."""
    stock = RecurrentActorCriticPolicy._process_sequence
    if getattr(type(network), "_process_sequence", None) is not stock:
        return []
    lstms: list[Any] = [lstm for lstm in (network.lstm_actor, network.lstm_critic) if lstm is not None]
    return lstms if all(type(lstm) is nn.LSTM for lstm in lstms) else []


def _record_layer(block: KroneckerBlock, layer: nn.Module, args: tuple[Tensor], output: Tensor) -> Tensor:
    if not output.requires_grad:
        return output
    block.record(_patches(layer, args[0].detach()) if isinstance(layer, nn.Conv2d) else args[0], output)
    # A copy goes on, or an in-place activation would overwrite the tensor whose gradient is wanted.
    return output.clone()


def _patches(conv: nn.Conv2d, images: Tensor) -> Tensor:
    """What the kernel sees at each output position: (batch, positions, channels * height * width)."""
    mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
    padded = nn.functional.pad(images, conv._reversed_padding_repeated_twice, mode)
    return nn.functional.unfold(padded, conv.kernel_size, conv.dilation, 0, conv.stride).mT
