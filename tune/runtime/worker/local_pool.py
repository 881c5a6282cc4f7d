"""The worker processes that `tune start` runs on this machine."""

import io
import logging
import os
import subprocess
import sys
import threading
import time
from typing import IO, Self

from tune.core.machine import single_threaded
from tune.runtime.worker.service import SHUTDOWN_SECONDS
from tune.storage.url import URL, with_password

log = logging.getLogger("tune")
QUICK_DEATH_SECONDS = 30
MAX_QUICK_DEATHS = 5
MAX_LINE_LENGTH = 10_000
REDRAW_SECONDS = 5


class LocalPool:
    def __init__(self, url: URL, study_name: str, count: int) -> None:
        self._command = [sys.executable, "-P", "-m", "tune", "worker", f"--study={study_name}", "--managed"]
        if log.isEnabledFor(logging.DEBUG):
            self._command.append("--debug")
        # In the environment, because other users can read a command line.
        self._environment = os.environ | single_threaded() | {"TUNE_STORAGE": with_password(url)}
        self._count = count
        self._processes: dict[int, tuple[subprocess.Popen[bytes], float]] = {}
        self._relays: list[threading.Thread] = []
        self._quick_deaths = [0] * count

    def __enter__(self) -> Self:
        for index in range(self._count):
            self._spawn(index)
        return self

    def _spawn(self, index: int) -> None:
        process = subprocess.Popen(
            self._command,
            env=self._environment | {"TUNE_WORKER_INDEX": str(index)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches us alone, and we stop them
        )
        self._processes[index] = process, time.monotonic()
        self._relays.append(threading.Thread(target=_relay, args=(process.stdout,), daemon=True))
        self._relays[-1].start()

    def any_alive(self) -> bool:
        """Also replaces those that were killed. One that gave up, with a message, would only do so again."""
        for index, (process, started) in list(self._processes.items()):
            if (status := process.poll()) is None:
                continue
            _close_stdin(process)
            del self._processes[index]
            quick = time.monotonic() - started < QUICK_DEATH_SECONDS
            self._quick_deaths[index] = self._quick_deaths[index] + 1 if quick else 0
            if status < 0 and self._quick_deaths[index] < MAX_QUICK_DEATHS:
                log.warning("A worker was killed by signal %d. Starting another.", -status)
                self._spawn(index)
        return bool(self._processes)

    def __exit__(self, *exception: object) -> None:
        processes = [process for process, _ in self._processes.values()]
        for process in processes:
            _close_stdin(process)  # which tells it to hand its trial back and leave
        deadline = time.monotonic() + SHUTDOWN_SECONDS + 1
        for process in processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        for relay in self._relays:
            relay.join(1)


def _close_stdin(process: subprocess.Popen[bytes]) -> None:
    if process.stdin:
        process.stdin.close()


def _relay(output: IO[bytes]) -> None:
    """A line that an env draws again and again, as a progress bar is, is shown now and then."""
    next_redraw = 0.0
    with io.TextIOWrapper(output, errors="replace", newline="") as lines:
        while line := lines.readline(MAX_LINE_LENGTH):
            if not line.endswith("\n"):
                if time.monotonic() < next_redraw or not line.strip():
                    continue
                next_redraw = time.monotonic() + REDRAW_SECONDS
            log.warning("%s", line.rstrip())
