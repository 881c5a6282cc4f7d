"""A warm process that forks one child per job and holds it to its limits.

A worker starts it as `python -m tune.training.process.fork_server FD`. It imports torch once, and never trains.
"""

import contextlib
import os
import select
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import IO

import psutil

from tune.machine import loading_libraries
from tune.protocol.messages import Ended, Exited, Launch
from tune.training.user_code import describe_exit, place_in_dump

GRACE_SECONDS = 2.5  # for a stopped child to close its envs
POLL_SECONDS = 0.1


@contextlib.contextmanager
def _dying_with_worker(worker_pid: int) -> Iterator[None]:
    """For slow steps that cannot watch the pipe."""
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == worker_pid or os._exit(1))
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    with loading_libraries():
        yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def serve(control: Connection, worker_pid: int) -> None:
    with _dying_with_worker(worker_pid):
        import torch._dynamo  # noqa: F401 (torch's optimisers import it, which takes 1.5 s)

        from tune.algorithms import compiled
        from tune.training.process.child import run_child
    kernels_loaded = False
    while True:
        launch = control.recv()
        if not isinstance(launch, Launch):  # a stop for a child that had already ended
            continue
        if launch.needs_kernels and not kernels_loaded:
            with _dying_with_worker(worker_pid):
                compiled.warm_up()
            kernels_loaded = True
        to_worker = Connection(reduction.recv_handle(control))
        lifeline, held_open = os.pipe()
        alive, held_by_child = os.pipe()
        with tempfile.TemporaryFile("a+") as stacks:
            pid = os.fork()
            if pid == 0:
                os.setpgid(0, 0)
                control.close()
                os.close(held_open)
                run_child(to_worker, lifeline, stacks)
            os.setpgid(pid, pid)  # on both sides, so that neither can outrun the other
            to_worker.close()
            os.close(lifeline)
            os.close(held_by_child)
            try:
                exited = _Supervisor(pid, control, stacks).wait(launch, alive)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
                os.close(held_open)
                os.close(alive)
        control.send(exited)


class _Supervisor:
    def __init__(self, pid: int, control: Connection, stacks: IO[str]) -> None:
        self.child = psutil.Process(pid)
        self.control = control
        self.stacks = stacks
        self.kill_at: float | None = None
        self.verdict: Ended | None = None

    def wait(self, launch: Launch, alive: int) -> Exited:
        started = time.monotonic()
        watched: list[Connection | int] = [self.control, alive]
        while not (reaped := os.wait4(self.child.pid, os.WNOHANG))[0]:
            ready = select.select(watched, [], [], POLL_SECONDS if alive in watched else 0.002)[0]
            if alive in ready:  # the child is on its way out
                watched.remove(alive)
            if self.control in ready:
                self.control.recv()  # raises EOFError if the worker has died
                self.stop()
            elif self.kill_at is None:
                self.enforce(launch, time.monotonic() - started)
            elif time.monotonic() > self.kill_at:
                os.killpg(self.child.pid, signal.SIGKILL)
        _, status, usage = reaped
        if (code := os.waitstatus_to_exitcode(status)) and self.kill_at is None:
            hint = ", perhaps for want of memory" if code == -signal.SIGKILL else ""
            self.verdict = Ended("crashed", f"the trial's process {describe_exit(code)}{hint}{self.place()}")
        elif (
            self.verdict and self.verdict.outcome == "timed_out"
        ):  # only now is its stack dump sure to be whole
            self.verdict = Ended("timed_out", f"{self.verdict.reason}{self.place()}")
        return Exited(usage.ru_utime + usage.ru_stime, self.verdict)

    def enforce(self, launch: Launch, seconds: float) -> None:
        if launch.seconds and seconds > launch.seconds:
            self.dump_stacks()
            self.verdict = Ended("timed_out", f"still running after {launch.seconds:g} seconds")
        elif launch.memory_mb and (used := self.private_megabytes()) > launch.memory_mb:
            self.verdict = Ended(
                "crashed", f"used {used:,.0f} MB of memory, past memory_mb ({launch.memory_mb:,})"
            )
        if self.verdict:
            self.stop()

    def stop(self) -> None:
        if self.kill_at is None:
            self.kill_at = time.monotonic() + GRACE_SECONDS
            os.kill(self.child.pid, signal.SIGTERM)

    def family(self) -> list[psutil.Process]:
        return [self.child, *self.child.children(recursive=True)]

    def private_megabytes(self) -> float:
        total = 0
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().uss
        return total / 2**20

    def dump_stacks(self) -> None:
        ours = psutil.Process().cmdline()
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                if process.cmdline() == ours:  # a simulator that an env started would die of this signal
                    process.send_signal(signal.SIGUSR1)
                    time.sleep(0.05)  # one at a time, or their lines would mix

    def place(self) -> str:
        self.stacks.seek(0)
        place = place_in_dump(self.stacks.read())
        return f" in {place}" if place else ""


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])), os.getppid())
    os._exit(0)  # tearing torch down takes a second
