"""What a forked child does: one job, reported over a pipe, and then it exits."""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import IO, NoReturn

from tune.core.forking import kill_descendants
from tune.core.machine import STOP_SIGNALS, on_stop
from tune.core.messages import Emit, FolderJob
from tune.core.records import Job, RunResult
from tune.core.trainer import trainers
from tune.core.user_code import crash_of


class _Stopped(BaseException):
    """It is not an Exception, so that an env's own `except Exception` lets it through."""


def _unwind() -> None:
    on_stop(lambda: None)  # The envs may close now. The supervisor kills a job that is too slow to.
    raise _Stopped


def run_child(caller: Connection, lifeline: int, output: int, stacks: IO[str]) -> NoReturn:
    """`lifeline` is a pipe that closes if the supervisor dies. The stop signals are blocked on entry."""
    status = 1
    try:
        os.dup2(output, 1)  # Whatever envs print is not a result.
        os.dup2(output, 2)
        sys.stdout = sys.stderr
        faulthandler.enable(stacks, all_threads=False)
        faulthandler.register(signal.SIGUSR1, stacks, all_threads=False)
        os.register_at_fork(after_in_child=caller.close)  # Env processes must not hold the pipe open.
        threading.Thread(target=_end_all_when_closed, args=(lifeline,), daemon=True).start()
        with contextlib.suppress(_Stopped):
            caller.send(_carry_out(caller.recv(), caller.send))
        status = 0
    finally:
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        os._exit(status)  # This waits for no thread that an env has left behind.


def _end_all_when_closed(lifeline: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {*STOP_SIGNALS, signal.SIGUSR1})  # These are for the job.
    os.read(lifeline, 1)
    kill_descendants()
    os.killpg(0, signal.SIGKILL)


def _carry_out(job: Job, emit: Emit) -> RunResult:
    # The trainer of a FolderJob may save a checkpoint first, and so calls `on_stop` itself.
    if not isinstance(job, FolderJob):
        on_stop(_unwind)
    try:
        return trainers()[job.config.trainer].run(job, emit)
    except (Exception, SystemExit) as error:
        return crash_of(error)
