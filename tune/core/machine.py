"""What this machine offers: cores, thread settings, signals and library versions."""

import contextlib
import gc
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from tune.core.versions import installed_versions

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
TRAINING_LIBRARIES = ("stable-baselines3", "sb3-contrib", "gymnasium", "torch")
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def heeded_stop_signals() -> list[signal.Signals]:
    """A hang-up is left out if it is being ignored, as under nohup."""
    ignores_hang_up = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (number == signal.SIGHUP and ignores_hang_up)]


def on_stop(react: Callable[[], None]) -> None:
    """Call `react` whenever a job's process is told to stop. Those signals wait until this is called."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: react())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def single_threaded() -> dict[str, str]:
    """Return the variables that ask for one compute thread, except where the user has set them."""
    return {name: os.environ.get(name, "1") for name in THREAD_VARIABLES}


@contextlib.contextmanager
def loading_libraries() -> Iterator[None]:
    """Pause the garbage collector, which takes a sixth of the time to import torch and finds nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # A forked child's collections would otherwise copy every page that it shares with us.
        gc.enable()


def usable_cores() -> int:
    """Count the cores that this process may run on, within the CPU limit of a container or a systemd unit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = cgroup_values("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return max(1, min([cores, *(quota // period for quota, period in quotas)]))


def cgroup_values(controller: str, files_1: list[str], files_2: list[str]) -> Iterator[list[int]]:
    """Yield the limits in these files of cgroups 1 or 2, for this process's group and those above it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            top, files = CGROUPS, files_2
        elif controller in controllers.split(","):
            top, files = CGROUPS / controller, files_1
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError):  # A container sees only its own group, as the top one.
                words = " ".join((top / group / name).read_text() for name in files).split()
                if words[0] not in ("max", "-1"):
                    yield list(map(int, words))


def library_versions() -> dict[str, str]:
    return installed_versions(("rl-tune", *TRAINING_LIBRARIES, "numpy", "numba"))
