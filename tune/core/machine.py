"""What this machine offers: cores, thread settings, signals and library versions."""

import contextlib
import functools
import gc
import math
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
TRAINING_LIBRARIES = ("stable-baselines3", "sb3-contrib", "gymnasium", "torch")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def heeded_stop_signals() -> list[signal.Signals]:
    """Without a hang-up that is being ignored, as under nohup."""
    ignores_hang_up = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (number == signal.SIGHUP and ignores_hang_up)]


def on_stop(react: Callable[[], None]) -> None:
    """Call `react` whenever a job's process is told to stop. Those signals wait until this is called."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: react())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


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


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The cores that this process may run on, within the CPU limit of a container or a systemd unit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *map(math.floor, _cpu_quotas(cgroups, membership))]))


def _cpu_quotas(cgroups: Path, membership: Path) -> Iterator[float]:
    """Of this process's group, and of each one above it."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroups 2
            top, files = cgroups, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, files = cgroups / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError):  # a container sees only its own group, as the top one
                quota, period = " ".join((top / group / name).read_text() for name in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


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
