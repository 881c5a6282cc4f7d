"""What this machine offers: cores, thread settings, signals and library versions."""

import contextlib
import functools
import gc
import math
import os
import signal
from collections.abc import Iterator
from pathlib import Path

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
TRAINING_LIBRARIES = ("stable-baselines3", "sb3-contrib", "gymnasium", "torch")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def heeded_stop_signals() -> list[signal.Signals]:
    """Without a hang-up that is being ignored, as under nohup."""
    ignores_hang_up = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (number == signal.SIGHUP and ignores_hang_up)]


def single_threaded() -> dict[str, str]:
    """Thread variables for one compute thread, except where the user has set them."""
    return {name: os.environ.get(name, "1") for name in THREAD_VARIABLES}


@contextlib.contextmanager
def loading_libraries() -> Iterator[None]:
    """For a process of our own that imports torch, where collections take a sixth of the time and find nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # a forked child's collections would otherwise copy every page that it shares with us
        gc.enable()


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, within a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups 2 and 1
        if all((cgroup / name).is_file() for name in files):
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
            if quota not in ("max", "-1"):
                return max(1, min(cores, math.floor(int(quota) / int(period))))
    return cores


@functools.cache
def library_versions() -> dict[str, str]:
    from importlib import metadata  # slow to import, and every command imports this module

    return {name: metadata.version(name) for name in ("rl-tune", *TRAINING_LIBRARIES, "numpy", "numba")}


def version_conflicts(expected: dict[str, str]) -> list[str]:
    """Training libraries whose minor version differs here, since that can change results."""
    here = library_versions()
    return [
        f"{name} is {here[name]} here and {expected[name]} in the study"
        for name in TRAINING_LIBRARIES
        if name in expected and here[name].split(".")[:2] != expected[name].split(".")[:2]
    ]
