"""Run a tuner for a given CPU time, which unlike the clock does not depend on what else the machine does."""

import contextlib
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import psutil

import tune
from tune.search.finalists import default_runs

TUNE = [sys.executable, "-P", "-m", "tune"]
STUDY = "bench"
POLL_SECONDS = 0.25
# A run after the search is expected to take this many times the mean of the leading trials.
MARGIN = 1.2
LEADERS = 3


class CpuMeter:
    """The CPU time of every process started since its creation, in whichever session, ended or not."""

    def __init__(self) -> None:
        self._before = self._reaped()

    @staticmethod
    def _reaped() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def seconds(self) -> float:
        total = self._reaped() - self._before
        # Parents come before their children, so a child that is reaped meanwhile is not counted twice.
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        return total

    def reaches(self, seconds: float, process: subprocess.Popen[bytes]) -> bool:
        """Wait for that total. False if the process ends first."""
        while process.poll() is None:
            if self.seconds() >= seconds:
                return True
            time.sleep(POLL_SECONDS)
        return False


@contextlib.contextmanager
def running(command: list[str], folder: Path, check: bool = True) -> Iterator[subprocess.Popen[bytes]]:
    log = folder / "tuner.log"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, stdout=out, stderr=out) as process:
        try:
            yield process
            if check and process.poll():
                raise RuntimeError(f"The tuner failed:\n{log.read_text()}")
        finally:
            process.terminate()


def end_search_in_time(
    url: str, cpu_budget: float, holdout: int, meter: CpuMeter, process: subprocess.Popen[bytes]
) -> None:
    """Lower the total of trials once the rest of the time is needed for confirmation and `holdout` runs."""
    while meter.reaches(meter.seconds() + 1, process):
        with contextlib.suppress(tune.InputError):  # until the study is submitted
            trials = tune.open_study(STUDY, url).trials()
            completed = (trial for trial in trials if trial.cost is not None)
            leaders = sorted(completed, key=lambda trial: trial.cost)[:LEADERS]
            runs = 1 + default_runs(len(trials)) + holdout  # the first is the trial in hand
            needed = runs * MARGIN * fmean([trial.cpu_seconds or 0 for trial in leaders] or [0])
            if trials and meter.seconds() + needed >= cpu_budget:
                tune.start(STUDY, storage=url, stored=True, trials=len(trials), workers=0)
                return
