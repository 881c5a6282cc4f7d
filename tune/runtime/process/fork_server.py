"""A warm process that forks a supervisor for each job.

The launcher starts it as `python -m tune.runtime.process.fork_server FD`. It loads
what a trainer needs once, and never trains.
"""

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Iterator
from typing import NoReturn

from tune.core.machine import STOP_SIGNALS, loading_libraries
from tune.core.trainer import trainers
from tune.runtime.process.launcher import MAX_HANDLES, REQUEST_BYTES
from tune.runtime.process.supervisor import reap_children, supervise


@contextlib.contextmanager
def _dying_with_caller(caller_pid: int) -> Iterator[None]:
    """A slow step cannot watch the socket, so a timer looks whether the caller still lives."""
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == caller_pid or os._exit(1))
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    with loading_libraries():
        yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def serve(requests: socket.socket, caller_pid: int) -> None:
    signal.signal(signal.SIGCHLD, lambda *_: reap_children())
    signal.signal(signal.SIGTERM, lambda *_: _leave(requests))
    loaded: set[bytes] = set()
    while True:
        request, handles, _, _ = socket.recv_fds(requests, REQUEST_BYTES, MAX_HANDLES)
        if not request:
            return
        for handle in handles:
            os.set_inheritable(handle, False)
        if request not in loaded:
            loaded.add(request)
            trainer, _, key = request.decode().strip().partition(" ")
            with _dying_with_caller(caller_pid):
                trainers()[trainer].preload(key)
        if not handles:  # The request was only to warm up.
            continue
        # These signals are held back until the new processes have handlers of their own.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.close()
            supervise(*handles)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        for handle in handles:
            os.close(handle)


def _leave(requests: socket.socket) -> NoReturn:
    """Wait for the supervisors first, so that their CPU time reaches whoever times the caller."""
    requests.close()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)  # Tearing torch down takes a second.


if __name__ == "__main__":
    from_caller = socket.socket(fileno=int(sys.argv[1]))
    with contextlib.suppress(ConnectionError):
        serve(from_caller, os.getppid())
    _leave(from_caller)
