"""A run's CPU time, by what it was spent on."""

import contextlib
import multiprocessing
import resource
import time
from collections.abc import Iterator

import psutil

from tune.core.messages import Overhead


def cpu_seconds() -> float:
    """This process's and its env processes', live or ended."""
    live = [psutil.Process(process.pid).cpu_times() for process in multiprocessing.active_children()]
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    in_envs = sum(times.user + times.system for times in live) + ended.ru_utime + ended.ru_stime
    return time.process_time() + in_envs


class OverheadClock:
    """Start-up is everything since this process began: a run has a process of its own."""

    def __init__(self) -> None:
        self.overhead = Overhead(0.0, 0.0)

    def end_startup(self) -> None:
        self.overhead = Overhead(cpu_seconds(), 0.0)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        started = cpu_seconds()
        yield
        spent = self.overhead.evaluation_seconds + max(cpu_seconds() - started, 0.0)
        self.overhead = Overhead(self.overhead.startup_seconds, spent)
