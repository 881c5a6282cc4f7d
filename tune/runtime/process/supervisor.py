"""The process that starts one job's child, holds it to its limits, and ends all that it leaves behind."""

import contextlib
import ctypes
import math
import os
import re
import resource
import select
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import IO, NoReturn

import psutil

from tune.core.forking import kill_descendants
from tune.core.machine import STOP_SIGNALS
from tune.core.memory import offer_to_oom_killer, oom_kills
from tune.core.messages import Exited, Limits, Stop
from tune.core.records import RunResult
from tune.core.user_code import describe_exit, place_in_dump
from tune.runtime.process.child import run_child
from tune.runtime.process.launcher import GRACE_SECONDS, STDERR, WORKER_INDEX

POLL_SECONDS = 0.1
# A run that ends this soon after the kernel killed a process is taken to have died of it.
OOM_KILL_SECONDS = 10
_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10
_PR_SET_CHILD_SUBREAPER = 36
_WARNING = re.compile(rb"^WARNING.*\n+", re.MULTILINE)


def supervise(control_handle: int, job_handle: int, stderr: int, *held: int) -> NoReturn:
    """`held` are handles, such as a folder's lock, that must stay open for as long as the child lives."""
    try:
        control = Connection(control_handle)
        limits = control.recv()
        os.dup2(stderr, STDERR)
        os.close(stderr)
        if limits.worker_index:
            os.environ[WORKER_INDEX] = limits.worker_index
        if sys.platform == "linux":  # Orphans then become our children, whatever their session.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        lifeline, held_open = os.pipe()
        alive, held_by_child = os.pipe()
        output, written_by_child = os.pipe()
        oom_killer = _OomKiller()
        with tempfile.TemporaryFile("a+") as stacks:
            if (pid := os.fork()) == 0:
                os.setpgid(0, 0)
                offer_to_oom_killer()
                control.close()
                _close(held_open, alive, output, *held)
                run_child(Connection(job_handle), lifeline, written_by_child, stacks)
            os.setpgid(pid, pid)  # Both sides do this, so that neither can outrun the other.
            _close(job_handle, lifeline, held_by_child, written_by_child)
            relay = threading.Thread(target=_relay, args=(output,), daemon=True)
            relay.start()
            try:
                verdict = _Supervisor(pid, control, stacks, oom_killer).wait(limits, alive)
            finally:
                _end_the_rest(pid)
        relay.join(GRACE_SECONDS)
        _close(*held)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / _MAXRSS_PER_MB
        control.send(Exited(cpu_seconds, peak_mb, oom_killer.has_struck(), verdict))
    finally:
        os._exit(0)  # A caller that has had no Exited takes the job for lost.


def _close(*handles: int) -> None:
    for handle in handles:
        os.close(handle)


def _relay(output: int) -> None:
    """The child writes to us, so that a closed or full standard error is never its env's fault."""
    shown: deque[bytes] = deque(maxlen=100)

    def once(warning: re.Match[bytes]) -> bytes:
        """Python shows a warning once, but a simulator repeats it for each env that is built."""
        if (text := warning[0].rstrip()) in shown:
            return b""
        shown.append(text)
        return text + b"\n"

    while chunk := os.read(output, 1 << 16):
        chunk = _WARNING.sub(once, chunk)
        with contextlib.suppress(OSError):
            while chunk:
                chunk = chunk[os.write(STDERR, chunk) :]


def reap_children() -> dict[int, int]:
    """Return the exit code of each child of this process that has ended, by its pid."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _end_the_rest(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    deadline = time.monotonic() + GRACE_SECONDS  # One that runs as another user cannot be killed.
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                kill_descendants()
                time.sleep(0.005)


class _OomKiller:
    """The kernel counts its kills, and does not say whose they were."""

    def __init__(self) -> None:
        self._kills, self._struck_at = oom_kills(), -math.inf

    def has_struck(self) -> bool:
        """Return whether it has killed a process lately. Call this often."""
        if (kills := oom_kills()) != self._kills:
            self._kills, self._struck_at = kills, time.monotonic()
        return time.monotonic() - self._struck_at < OOM_KILL_SECONDS


class _Supervisor:
    def __init__(self, pid: int, control: Connection, stacks: IO[str], oom_killer: _OomKiller) -> None:
        self.oom_killer = oom_killer
        self.pid = pid
        self.control = control
        self.stacks = stacks
        self.kill_at: float | None = None
        self.verdict: RunResult | None = None
        self.signalled = False

    def wait(self, limits: Limits, alive: int) -> RunResult | None:
        for number in STOP_SIGNALS:  # Service managers and batch schedulers signal every process at once.
            signal.signal(number, lambda *_: setattr(self, "signalled", True))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        started = time.monotonic()
        watched: list[Connection | int] = [self.control, alive]
        while (code := reap_children().get(self.pid)) is None:
            ready = select.select(watched, [], [], POLL_SECONDS if alive in watched else 0.002)[0]
            self.oom_killer.has_struck()
            if alive in ready:  # The child is on its way out.
                watched.remove(alive)
            if self.control in ready:
                try:
                    order: Stop = self.control.recv()
                except (EOFError, OSError):  # The caller has died.
                    watched.remove(self.control)
                    order = Stop(limits.grace_seconds)
                self.stop(order.grace_seconds)
            elif self.kill_at is None:
                self.enforce(limits, time.monotonic() - started)
            if time.monotonic() >= (math.inf if self.kill_at is None else self.kill_at):
                os.kill(self.pid, signal.SIGKILL)
        if self.signalled and self.verdict is None:
            return RunResult("lost", "its supervisor was told to end")
        if code and self.kill_at is None:
            cause = " for want of memory" if self.oom_killer.has_struck() else ", perhaps for want of memory"
            hint = cause if code == -signal.SIGKILL else ""
            return RunResult("crashed", f"its process {describe_exit(code)}{hint}{self.place()}")
        if self.verdict and self.verdict.outcome == "timed_out":  # Only now is its stack dump whole.
            return RunResult("timed_out", f"{self.verdict.reason}{self.place()}")
        return self.verdict

    def enforce(self, limits: Limits, seconds: float) -> None:
        if limits.seconds and seconds > limits.seconds:
            self.dump_stacks()
            self.verdict = RunResult("timed_out", f"still running after {limits.seconds:g} seconds")
        elif limits.memory_mb and (used := _private_megabytes()) > limits.memory_mb:
            self.verdict = RunResult(
                "crashed", f"used {used:,.0f} MB of memory, past memory_mb ({limits.memory_mb:,})"
            )
        if self.verdict or self.signalled:
            self.stop(limits.grace_seconds)

    def stop(self, grace_seconds: float) -> None:
        deadline = time.monotonic() + grace_seconds
        if self.kill_at is None:
            os.kill(self.pid, signal.SIGTERM)
        self.kill_at = deadline if self.kill_at is None else min(deadline, self.kill_at)

    def dump_stacks(self) -> None:
        ours = psutil.Process()
        for process in ours.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.cmdline() == ours.cmdline():  # A simulator would die of this signal.
                    process.send_signal(signal.SIGUSR1)
                    time.sleep(0.05)  # They write one at a time, or their lines would mix.

    def place(self) -> str:
        self.stacks.seek(0)
        place = place_in_dump(self.stacks.read())
        return f" in {place}" if place else ""


def _private_megabytes() -> float:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            try:
                total += process.memory_full_info().uss
            except psutil.AccessDenied:  # On macOS, only root may tell private pages from shared ones.
                total += process.memory_info().rss
    return total / 2**20
