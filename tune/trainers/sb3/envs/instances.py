"""Simulators that cannot simply be built twice: a number for each instance, or one instance that takes turns."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from tune.core.errors import TuneError
from tune.study.seeds import derived_seed
from tune.trainers.sb3.envs.conforming import Step, copied

# Not TMPDIR, which batch schedulers set for each job. Folders, because any user can lock one that is readable.
_LOCKS = "/tmp/tune-instance-{}"
MAX_INSTANCES = 10_000


class SecondInstanceFailed(TuneError):
    """Its argument describes that failure."""

    def __str__(self) -> str:
        return (
            f"one instance of the env can be built, but a second beside it fails with {self.args[0]}. "
            "If each needs its own port or the like, name the argument that sets it, as in "
            "`env: {instance_arg: worker_id}`. If a process can hold only one, write "
            "`env: {vectorize: subprocess}`. If there can be only one in all, write `env: {one_instance: true}`"
        )


def claim_numbers(count: int, lowest: int) -> tuple[int, contextlib.ExitStack]:
    """The first of `count` consecutive numbers, which nobody else on this machine gets until the stack closes."""
    for first in range(lowest, lowest + MAX_INSTANCES):
        with contextlib.ExitStack() as held, contextlib.suppress(BlockingIOError, PermissionError):
            for number in range(first, first + count):
                folder = Path(_LOCKS.format(number))
                folder.mkdir(exist_ok=True)
                handle = os.open(folder, os.O_RDONLY)
                held.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return first, held.pop_all()
    raise TuneError(f"env.instance_arg found no free number: it cannot lock {_LOCKS.format('N')}")


def taking_turns(env: gym.Env, seed: int) -> tuple[gym.Env, gym.Env]:
    """One instance, as a train env and as a test env."""
    training = _TrainTurn(env, (derived_seed("turn", seed, turn) for turn in itertools.count()))
    return training, _TestTurn(env, training)


class _TrainTurn(gym.Wrapper):
    """An episode that an evaluation has interrupted is cut at its next step, as by a time limit."""

    def __init__(self, env: gym.Env, seeds: Iterator[int]) -> None:
        super().__init__(env)
        self.interrupted = False
        self._seeds = seeds

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        if self.interrupted and arguments.get("seed") is None:
            arguments["seed"] = next(self._seeds)  # or training would go on from the test's seed each time
        self.interrupted = False
        first = self.env.reset(**arguments)
        self._observation = copied(first[0])
        return first

    def step(self, action: Any) -> Step:
        if self.interrupted:
            return self._observation, 0.0, False, True, {}
        result = self.env.step(action)
        self._observation = copied(result[0])
        return result


class _TestTurn(gym.Wrapper):
    def __init__(self, env: gym.Env, training: _TrainTurn) -> None:
        super().__init__(env)
        self._training = training

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        self._training.interrupted = True
        return self.env.reset(**arguments)

    def close(self) -> None:
        """The train env closes the instance."""
