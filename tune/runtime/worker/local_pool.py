"""The worker processes that `tune start` runs on this machine."""

import contextlib
import gc
import io
import logging
import math
import os
import runpy
import subprocess
import sys
import threading
import time
from typing import IO, Self, TypeAlias

import psutil

from tune.core.machine import single_threaded, usable_cores
from tune.core.memory import free_megabytes
from tune.core.text import counted
from tune.runtime.process.launcher import WORKER_INDEX, ForkServer
from tune.runtime.worker.service import FORK_SERVER, JUST_CHECKED, SHUTDOWN_SECONDS
from tune.storage.studies import StoredStudy
from tune.storage.url import URL, with_password

log = logging.getLogger("tune")
WORKER_MB = 100  # A worker itself takes this much, beside its run.
QUICK_DEATH_SECONDS = 30
MAX_QUICK_DEATHS = 5
MAX_LINE_LENGTH = 10_000
REDRAW_SECONDS = 5


def default_count(study: StoredStudy, useful: int) -> int:
    """Count one worker for each core, as far as there is work and memory for them."""
    count, free = min(usable_cores(), useful), free_megabytes()
    run_mb = min((study.memory or {}).get("run", 0), study.space.settings.budget.memory_mb or math.inf)
    fitting = max(int(free // (run_mb + WORKER_MB)), 1)
    if fitting < count:
        log.info(
            f"Using {counted(fitting, 'worker')}, not {count}: a run may need {run_mb:,} MB, and {free:,} MB are free."
        )
    return min(count, fitting)


class LocalPool:
    """Its workers share `server`, so torch is imported once. `checked` says that the study has just passed on it.

    With `forking`, the first workers are forks of this process, and import nothing either. That is safe only in
    the `tune` command, with its database closed.
    """

    def __init__(
        self, url: URL, study_name: str, count: int, server: ForkServer, checked: bool, forking: bool
    ) -> None:
        self._arguments = ["worker", f"--study={study_name}", "--managed"]
        if log.isEnabledFor(logging.DEBUG):
            self._arguments.append("--debug")
        # The URL goes in the environment, because other users can read a command line.
        self._environment = os.environ | single_threaded() | {"TUNE_STORAGE": with_password(url)}
        self._count = count
        self._server = server
        self._checked = checked
        self._forking = forking and sys.platform == "linux" and threading.active_count() == 1
        self._processes: dict[int, tuple[_Process, float]] = {}
        self._relays: list[threading.Thread] = []
        self._quick_deaths = [0] * count

    def __enter__(self) -> Self:
        for index in range(self._count):
            self._spawn(index)
        self._checked = self._forking = False
        for index in range(self._count):
            self._start_relay(index)
        return self

    def _spawn(self, index: int) -> None:
        handle = self._server.handle()
        environment = self._environment | {
            WORKER_INDEX: str(index),
            FORK_SERVER: str(handle),
            JUST_CHECKED: "1" if self._checked else "",
        }
        process: _Process
        if self._forking:
            process = _Fork(self._arguments, environment, [other for other, _ in self._processes.values()])
        else:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tune", *self._arguments],
                env=environment,
                pass_fds=[handle],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop them.
            )
        self._processes[index] = process, time.monotonic()

    def _start_relay(self, index: int) -> None:
        output = self._processes[index][0].stdout
        self._relays.append(threading.Thread(target=_relay, args=(output,), daemon=True))
        self._relays[-1].start()

    def any_alive(self) -> bool:
        """It also replaces those that were killed. One that gave up, with a message, would only do so again."""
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
                self._start_relay(index)
        return bool(self._processes)

    def __exit__(self, *exception: object) -> None:
        processes = [process for process, _ in self._processes.values()]
        for process in processes:
            _close_stdin(process)  # This tells it to interrupt its run and leave.
        deadline = time.monotonic() + SHUTDOWN_SECONDS + 1
        for process in processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except (subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.kill()
                process.wait()
        for relay in self._relays:
            relay.join(1)


class _Fork(psutil.Process):
    """It runs `python -m tune` with these arguments as Popen would, but with our modules already loaded."""

    def __init__(self, arguments: list[str], environment: dict[str, str], others: list["_Process"]) -> None:
        their_input, our_input = os.pipe()
        our_output, their_output = os.pipe()
        self.stdin, self.stdout = os.fdopen(our_input, "wb"), os.fdopen(our_output, "rb")
        gc.freeze()  # Collections in the fork would copy every page that it shares with us.
        if (pid := os.fork()) == 0:
            try:
                os.setsid()
                for process in [self, *others]:
                    for pipe in filter(None, [process.stdin, process.stdout]):
                        pipe.close()
                for handle, number in ((their_input, 0), (their_output, 1), (their_output, 2)):
                    os.dup2(handle, number)
                os.environ.update(environment)
                sys.argv[1:], sys.stdin = arguments, os.fdopen(0)
                sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace")
                runpy.run_module("tune")
            finally:
                os._exit(0)
        os.close(their_input)
        os.close(their_output)
        super().__init__(pid)

    def poll(self) -> int | None:
        with contextlib.suppress(psutil.TimeoutExpired):
            return self.wait(0)
        return None


_Process: TypeAlias = "subprocess.Popen[bytes] | _Fork"


def _close_stdin(process: _Process) -> None:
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
