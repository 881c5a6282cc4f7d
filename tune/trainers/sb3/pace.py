"""Turn `train_seconds` into timesteps, by timing the first updates of a model that is then thrown away."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from stable_baselines3.common.callbacks import BaseCallback

from tune.core.forking import in_fork
from tune.core.records import RunResult
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.cpu_time import cpu_seconds
from tune.trainers.sb3.envs.single_env import load_components
from tune.trainers.sb3.faults import OutOfTime
from tune.trainers.sb3.loop import TrainingRun
from tune.trainers.sb3.model.adjustments import ENDLESS_STEPS
from tune.trainers.sb3.pace_job import PATIENCE_SECONDS, PaceJob

PROBE_SHARE = 0.05  # of `train_seconds`, after the first update
PROBE_SECONDS = (0.15, 10.0)  # at least, and at most
LOOK_SECONDS = 0.01  # between readings of the CPU time, which are too slow for every step


class _Mark(NamedTuple):
    """Just after an update."""

    timesteps: int
    seconds: float


def with_plain_timesteps(config: SB3Config, on_the_clock: bool = False) -> SB3Config:
    """The seconds are CPU time, unless they are `on_the_clock`, as those before a deadline are."""
    seconds, clock = config.budget.train_seconds, time.monotonic if on_the_clock else cpu_seconds
    if seconds is None:
        return config
    # In a fork, the probe leaves no trace that would keep the export from giving the same rewards.
    # A probe that fails is repeated here, where its error ends the run.
    marks = in_fork(lambda: _probe(config, seconds, clock), math.inf)
    marks = _probe(config, seconds, clock) if marks is None else marks
    if not marks:
        raise OutOfTime(f"its first update does not fit in budget.train_seconds ({seconds:g})")
    first = marks[0]
    per_update = marks[1].timesteps - first.timesteps if len(marks) > 1 else first.timesteps
    further_updates = max(round((seconds - first.seconds) * _pace(marks) / per_update), 0)
    return config.with_timesteps(first.timesteps + further_updates * per_update)


def expected_seconds(job: PaceJob) -> RunResult:
    """The result is None if the first update does not come soon."""
    marks = _probe(job.config, PATIENCE_SECONDS, time.monotonic)
    return RunResult("completed", result=job.config.budget.timesteps / _pace(marks) if marks else None)


def _pace(marks: list[_Mark]) -> float:
    """In steps a second."""
    since, last = marks[0] if len(marks) > 1 else _Mark(0, 0.0), marks[-1]
    return (last.timesteps - since.timesteps) / max(last.seconds - since.seconds, 1e-9)


class _Timed(Exception):
    pass


def _probe(config: SB3Config, seconds: float, clock: Callable[[], float]) -> list[_Mark]:
    with TrainingRun(config.with_timesteps(ENDLESS_STEPS), emit=lambda message: None) as run:
        timer = _Timer(run, seconds, clock)
        callbacks = [make() for make in load_components(config.callbacks, ("callbacks",))]
        run.curriculum.advance_to(0)
        try:
            run.model.learn(ENDLESS_STEPS, callback=[timer, *callbacks] if callbacks else timer)
        except _Timed:
            return timer.marks
        return timer.marks or [timer.now()]  # a callback has stopped it


class _Timer(BaseCallback):
    """Marks the first two updates, and some later ones."""

    def __init__(self, run: TrainingRun, seconds: float, clock: Callable[[], float]) -> None:
        super().__init__()
        self.marks: list[_Mark] = []
        self._family, self._seconds = run.family, seconds
        self._enough = min(max(PROBE_SHARE * seconds, PROBE_SECONDS[0]), PROBE_SECONDS[1])
        self._updates, self._next_look = 0, 0.0
        self._clock, self._began = clock, clock()

    def now(self) -> _Mark:
        return _Mark(self.model.num_timesteps, self._clock() - self._began)

    def _is_time_to_look(self) -> bool:
        if due := time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
        return due

    def _on_rollout_start(self) -> None:
        before, self._updates = self._updates, self._family.update_mark(self.model)
        if self._updates == before or not (len(self.marks) < 2 or self._is_time_to_look()):
            return
        mark = self.now()
        if not self.marks and mark.seconds > self._seconds:
            raise _Timed
        self.marks.append(mark)
        if mark.seconds - self.marks[0].seconds >= self._enough or mark.seconds > self._seconds / 3:
            raise _Timed

    def _on_step(self) -> bool:
        if not self.marks and self._is_time_to_look() and self.now().seconds > self._seconds:
            raise _Timed
        return True
