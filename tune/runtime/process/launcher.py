"""Launch jobs from one warm fork server, each in a supervised child."""

import contextlib
import dataclasses
import math
import os
import queue
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Protocol

from tune.core.machine import single_threaded
from tune.core.memory import tells_of_failed_allocation
from tune.core.messages import Exited, FolderJob, Limits, Message, Stop
from tune.core.records import Job, RunResult
from tune.core.trainer import trainers

STDERR = 2
WORKER_INDEX = "TUNE_WORKER_INDEX"
GRACE_SECONDS = 2.5  # A stopped child has this long to close its envs.
# A request to the fork server names the trainer and what it is to preload, and carries the job's handles.
REQUEST_BYTES = 64
MAX_HANDLES = 8


class Child(Protocol):
    def receive(self, timeout: float) -> Message | None:
        """Return the next message, or None after `timeout`. The last is always a RunResult."""

    def stop(self) -> None:
        """Ask it to end. Keep receiving until it has."""


def stop_and_wait(child: Child) -> None:
    child.stop()
    while not isinstance(child.receive(0.1), RunResult):
        pass


class Launcher(Protocol):
    def launch(self, job: Job, seconds: float | None = None, memory_mb: int | None = None) -> Child: ...

    def close(self) -> None: ...


class ForkServer:
    """It starts with the first job, so a worker that is only waiting stays small. Jobs may overlap.

    With `borrowed`, which is another process's `handle()`, it uses that one's server for as long as it lives.
    """

    def __init__(self, borrowed: int | None = None) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._requests = None if borrowed is None else socket.socket(fileno=borrowed)
        self._children: weakref.WeakSet[_ForkedChild] = weakref.WeakSet()
        self.has_run_a_job = False

    def handle(self) -> int:
        """A process that inherits this handle can use the server too."""
        return self._started().fileno()

    def warm_up(self, trainer: str) -> None:
        """Have the server import a trainer's libraries now, while the caller does something else."""
        self._request(trainer, "", [])

    def _request(self, trainer: str, key: str, handles: list[int]) -> None:
        request = f"{trainer} {key}".encode().ljust(REQUEST_BYTES)
        try:
            socket.send_fds(self._started(), [request], handles)
        except ConnectionError:  # The server has died since the last job.
            self._end_server()
            socket.send_fds(self._started(), [request], handles)

    def _started(self) -> socket.socket:
        if self._requests:
            return self._requests
        self._requests, theirs = socket.socketpair()
        self._requests.setblocking(True)  # The caller may have set a default timeout.
        with theirs:
            theirs.setblocking(True)
            self._process = subprocess.Popen(
                # -P: a file such as random.py in the current folder must not hide a library.
                [sys.executable, "-P", "-m", "tune.runtime.process.fork_server", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | single_threaded(),
                stdin=subprocess.DEVNULL,
                stdout=STDERR,
                start_new_session=True,  # Ctrl-C is for the caller, which then stops its child.
            )
        return self._requests

    def launch(
        self, job: Job, seconds: float | None = None, memory_mb: int | None = None, held: Sequence[int] = ()
    ) -> Child:
        """The handles in `held` stay open for as long as the child lives, even if this process dies."""
        grace = math.inf if isinstance(job, FolderJob) else GRACE_SECONDS  # It saves a checkpoint first.
        control, their_control = Pipe()
        pipe, their_pipe = Pipe()
        with their_control, their_pipe, contextlib.suppress(ConnectionError):  # The reader reports a death.
            control.send(Limits(seconds, memory_mb, grace, os.environ.get(WORKER_INDEX)))
            key = trainers()[job.config.trainer].preload_key(job.config)
            handles = [their_control.fileno(), their_pipe.fileno(), STDERR, *held]
            self._request(job.config.trainer, key, handles)
        self.has_run_a_job = True
        child = _ForkedChild(job, pipe, control, grace)
        self._children.add(child)
        return child

    def close(self) -> None:
        """It also kills the children that are still running."""
        for child in list(self._children):
            child.kill()
        self._end_server()

    def _end_server(self) -> None:
        process, requests, self._process, self._requests = self._process, self._requests, None, None
        if requests:
            requests.close()
        if process:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
            process.wait()


class _ForkedChild:
    """A thread drains the pipe, so that training goes on while the worker waits for the database."""

    def __init__(self, job: Job, pipe: Connection, control: Connection, grace_seconds: float) -> None:
        self._control = control
        self._control_lock = threading.Lock()
        self._grace_seconds = grace_seconds
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(job, pipe), daemon=True, name="child").start()

    def _read(self, job: Job, pipe: Connection) -> None:
        ended = None
        with pipe, contextlib.suppress(EOFError, OSError):
            pipe.send(job)
            while not isinstance(message := pipe.recv(), RunResult):
                self._messages.put(message)
            ended = message
        try:
            exited: Exited = self._control.recv()
        except (EOFError, OSError):
            exited = Exited(0.0, 0.0, False, RunResult("lost", "its fork server or its supervisor died"))
        with self._control_lock:
            self._control.close()
        ended = ended or exited.verdict or RunResult("crashed", "its process was told to end")
        is_short = exited.oom_killed or tells_of_failed_allocation(f"{ended.reason}\n{ended.traceback}")
        self._messages.put(
            dataclasses.replace(
                ended,
                cpu_seconds=exited.cpu_seconds,
                memory_mb=ended.memory_mb + exited.peak_mb,
                out_of_memory=ended.outcome == "crashed" and is_short,
            )
        )

    def receive(self, timeout: float) -> Message | None:
        try:
            return self._messages.get(timeout=timeout)
        except queue.Empty:
            return None

    def stop(self) -> None:
        self._order(Stop(self._grace_seconds))

    def kill(self) -> None:
        self._order(Stop(0.0))

    def _order(self, stop: Stop) -> None:
        with self._control_lock, contextlib.suppress(OSError):  # It may have ended.
            self._control.send(stop)
