"""Envs in forked processes, whose faults reach the run with their cause."""

import contextlib
import faulthandler
import multiprocessing
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import IO, Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import CloudpickleWrapper, VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.subproc_vec_env import _worker

from tune.algorithms.vec_env import check_finite
from tune.core.errors import SpecError, TuneError
from tune.core.user_code import describe_error, describe_exit, place_in_dump
from tune.trainers.sb3.envs.instances import SecondInstanceFailed

CLOSE_SECONDS = 1.5


class EnvProcessDied(TuneError):
    pass


@dataclass(frozen=True)
class _Failure:
    error: TuneError


class _Remote:
    """The run's end of the pipe to one env."""

    def __init__(self, pipe: Connection, process: BaseProcess, stacks: IO[str]) -> None:
        self.stacks = stacks
        self.pipe = pipe
        self.process = process

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # the next recv tells why
            self.pipe.send(message)

    def recv(self) -> Any:
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionError) as error:
            self.process.join(CLOSE_SECONDS)
            self.stacks.seek(0)
            place = place_in_dump(self.stacks.read())
            ending = describe_exit(self.process.exitcode or 0) + (f" in {place}" if place else "")
            raise EnvProcessDied(f"an env's process {ending}") from error
        if isinstance(message, _Failure):
            raise message.error
        return message


def _serve(
    make: Callable[[], gym.Env], seed: int, pipe: Connection, inherited: list[Connection], stacks: IO[str]
) -> None:
    faulthandler.enable(stacks, all_threads=False)  # its own file: envs often crash at the same moment
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run decides when its envs close
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for other_end in inherited:
        other_end.close()
    set_random_seed(seed)  # forks would otherwise all share one state of the global generators
    made = None
    try:
        made = make()
        _worker(pipe, inherited[-1], CloudpickleWrapper(lambda: made))
    except Exception as error:
        sent = error if isinstance(error, SpecError) else TuneError(describe_error(error))
        sent.add_note(traceback.format_exc())
        with contextlib.suppress(ConnectionError):
            pipe.send(_Failure(sent))
    if made is not None and not pipe.closed:  # the close command closes both
        made.close()


class ForkedVecEnv(SubprocVecEnv):
    """Forking takes a hundredth of the time of SB3's default, which imports torch once for every env."""

    def __init__(self, makers: list[Callable[[], gym.Env]], seed: int) -> None:
        self.waiting = self.closed = False
        self.ends: list[_Remote] = []
        self.actions: np.ndarray | None = None
        context = multiprocessing.get_context("fork")
        try:
            for index, make in enumerate(makers):
                ours, theirs = context.Pipe()
                inherited = [*(end.pipe for end in self.ends), ours]
                stacks = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed with the envs)
                process = context.Process(target=_serve, args=(make, seed + index, theirs, inherited, stacks))
                process.start()
                theirs.close()
                self.ends.append(_Remote(ours, process, stacks))
            self.remotes = self.ends
            VecEnv.__init__(self, len(makers), *self._spaces_once_built())
        except BaseException:
            self.close()
            raise

    def _spaces_once_built(self) -> Any:
        built, failures = [], []
        for end in self.ends:
            end.send(("get_spaces", None))
        for end in self.ends:
            try:
                built.append(end.recv())
            except TuneError as error:
                failures.append(error)
        if failures and built:
            raise SecondInstanceFailed(str(failures[0])) from failures[0]
        if failures:
            raise failures[0]
        return built[0]

    def reset(self) -> VecEnvObs:
        observations = super().reset()
        check_finite(observations)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions
        super().step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = super().step_wait()
        last_observations = tuple(
            info["terminal_observation"] for info in infos if "terminal_observation" in info
        )
        check_finite((observations, last_observations), rewards, self.actions)
        return observations, rewards.astype(np.float32), dones, infos  # the same type as in-process envs

    def close(self) -> None:
        """Safe in the middle of a step, where SB3's version would wait for replies already read."""
        ends, self.ends = self.ends, []
        for end in ends:
            end.send(("close", None))
            end.pipe.close()
            end.stacks.close()
        deadline = time.monotonic() + CLOSE_SECONDS
        for end in ends:
            end.process.join(max(deadline - time.monotonic(), 0))
            end.process.kill()
            end.process.join()
