"""A worker's side of its training processes: one warm fork server, and one child per job."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import Protocol

from tune.config.catalogue import find_algorithm
from tune.machine import single_threaded
from tune.protocol.messages import Checkpoint, Ended, Exited, Job, Launch, Message

STDERR = 2


class Child(Protocol):
    cpu_seconds: float

    def receive(self, timeout: float) -> Message | None:
        """The next message, or None after `timeout`. The last is always an Ended."""

    def stop(self) -> None:
        """Ask it to end. Keep receiving until it has."""


class Launcher(Protocol):
    def launch(self, job: Job, seconds: float | None = None, memory_mb: int | None = None) -> Child: ...

    def close(self) -> None: ...


class ForkServer:
    """It starts with the first job, so a worker that is only waiting stays small."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> subprocess.Popen[bytes]:
        self._control, theirs = Pipe()
        process = subprocess.Popen(
            # -P: a file such as random.py in the current folder must not hide a library.
            [sys.executable, "-P", "-m", "tune.training.process.fork_server", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=os.environ | single_threaded(),
            stdin=subprocess.DEVNULL,
            stdout=STDERR,  # whatever envs print is not a result
            start_new_session=True,  # Ctrl-C is for the worker, which then stops its child in good order
        )
        theirs.close()
        return process

    def launch(self, job: Job, seconds: float | None = None, memory_mb: int | None = None) -> Child:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = self._start()
        needs_kernels = job.config.engine != "sb3" and find_algorithm(job.config.algo).compiled is not None
        ours, theirs = Pipe()
        with theirs, contextlib.suppress(ConnectionError):  # the child's reader reports a dead server
            self._control.send(Launch(seconds, memory_mb, needs_kernels))
            reduction.send_handle(self._control, theirs.fileno(), self._process.pid)
        return _ForkedChild(job, ours, self._control, self._process)

    def close(self) -> None:
        if self._process:
            self._process.kill()  # its child, if any, then ends its own process group
            self._process.wait()
            self._control.close()


class _ForkedChild:
    """A thread drains the pipe, so that training goes on while the worker waits for the database."""

    def __init__(
        self, job: Job, pipe: Connection, control: Connection, server: subprocess.Popen[bytes]
    ) -> None:
        self.cpu_seconds = 0.0
        self._control = control
        self._server = server
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._checkpoint = b""
        threading.Thread(target=self._read, args=(job, pipe), daemon=True, name="child").start()

    def _read(self, job: Job, pipe: Connection) -> None:
        ended = None
        with pipe, contextlib.suppress(EOFError, OSError):
            pipe.send(job)
            while not isinstance(message := pipe.recv(), Ended):
                if isinstance(message, Checkpoint):  # in a long outage, hold only the latest
                    self._checkpoint, message = message.data, Checkpoint(b"")
                self._messages.put(message)
            ended = message
        try:
            exited: Exited = self._control.recv()
        except (EOFError, OSError):
            self._server.wait()
            exited = Exited(0.0, Ended("lost", "its worker's fork server died"))
        self.cpu_seconds = exited.cpu_seconds
        self._messages.put(ended or exited.verdict or Ended("crashed", "the trial's process was told to end"))

    def receive(self, timeout: float) -> Message | None:
        try:
            message = self._messages.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(message, Checkpoint):
            data, self._checkpoint = self._checkpoint, b""
            return Checkpoint(data) if data else None
        return message

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._control.send("stop")
