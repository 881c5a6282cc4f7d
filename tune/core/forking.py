"""Run an experiment in a fork, so that it meets the env's code as a run would and leaves no trace in ours."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil

Result = TypeVar("Result")


def in_fork(experiment: Callable[[], Result], seconds: float) -> Result | None:
    """Return None if it fails or takes too long. Training meets such a fault too, and reports it."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_carry_out, args=(experiment, theirs))
    process.start()
    theirs.close()
    deadline = time.monotonic() + seconds
    try:
        # One long poll would not do, since the processes of an env that crashed may hold the pipe open.
        while process.is_alive() and time.monotonic() < deadline and not ours.poll(0.1):
            pass
        return ours.recv() if ours.poll() else None
    except (EOFError, OSError):
        return None
    finally:
        kill_descendants(process.pid)  # A simulator that is left would hold what the run's envs need.
        process.kill()
        process.join()
        ours.close()


def kill_descendants(pid: int | None = None) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


def _carry_out(experiment: Callable[[], Any], parent: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.disable()
    result = None
    try:
        with contextlib.suppress(Exception, SystemExit):
            result = experiment()
        sys.stderr.flush()
        parent.send(result)
        signal.pause()  # It waits, so that the processes that it started are still known as its own.
    finally:
        os._exit(1)
