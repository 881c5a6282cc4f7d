"""Train each planned run in a forked process, a few at a time, and pause them all on a signal."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from tune.protocol.folder_plan import CHECKPOINT, PlannedRun
from tune.protocol.messages import Ended, Message, Notice
from tune.protocol.run_folder import DamagedCheckpoint
from tune.training.folder_training import FolderTraining
from tune.training.process.isolation import print_to_stderr
from tune.training.user_code import describe_exit

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
POLL_SECONDS = 0.2
# Launchers such as `timeout` and `uv run` can deliver one Ctrl-C twice.
SECOND_CTRL_C_SECONDS = 0.5


class ParallelRuns:
    """The first stop signal saves a checkpoint of every run. A second Ctrl-C ends them at once."""

    def __init__(
        self, plans: list[PlannedRun], workers: int, tensorboard: bool, emit: Callable[[Path, Message], None]
    ) -> None:
        self.stopped_by: int | None = None  # a signal's number
        self._waiting = deque(plans)
        self._workers = workers
        self._tensorboard = tensorboard
        self._emit = emit
        self._running: dict[Connection, tuple[Path, BaseProcess]] = {}
        self._endings: dict[Path, Ended] = {}
        self._started = 0
        self._stopped_at = 0.0
        self._told_of_stop = False

    def run(self) -> dict[Path, Ended]:
        """How each run ended, by its folder. One that was never started is left out."""
        previous = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        try:
            for number in STOP_SIGNALS:
                if number != signal.SIGHUP or previous[number] != signal.SIG_IGN:  # as under nohup
                    signal.signal(number, self._stop)
            while self._running or self._waiting:
                with _stop_signals_held():
                    while self._waiting and len(self._running) < self._workers:
                        self._start(self._waiting.popleft())
                wait(list(self._running), POLL_SECONDS)
                self._tell_of_stop()
                for pipe in list(self._running):
                    self._read(pipe)
        finally:
            for pipe, (_, process) in self._running.items():
                pipe.close()  # which makes it save and leave
                process.join()
            for number, handler in previous.items():
                signal.signal(number, handler)
        return self._endings

    def _stop(self, number: int, _: object) -> None:
        if self.stopped_by is None:
            self.stopped_by, self._stopped_at = number, time.monotonic()
        impatient = number == signal.SIGINT and time.monotonic() - self._stopped_at > SECOND_CTRL_C_SECONDS
        self._waiting.clear()
        for _, process in self._running.values():
            (process.kill if impatient else process.terminate)()

    def _tell_of_stop(self) -> None:
        if self.stopped_by and not self._told_of_stop:
            self._told_of_stop = True
            for folder, _ in self._running.values():
                self._emit(
                    folder, Notice("saving a checkpoint at the next step. Another Ctrl-C stops at once.")
                )

    def _start(self, plan: PlannedRun) -> None:
        context = multiprocessing.get_context("fork")  # torch is imported once for all seeds
        ours, theirs = context.Pipe(duplex=False)
        arguments = (plan, self._tensorboard, self._started, theirs, [ours, *self._running])
        process = context.Process(target=_train_in_child, args=arguments)
        process.start()
        theirs.close()
        self._started += 1
        self._running[ours] = plan.folder, process

    def _read(self, pipe: Connection) -> None:
        folder, process = self._running[pipe]
        code = process.exitcode  # before reading, so that its last words are not missed
        for message in _waiting_messages(pipe):
            if isinstance(message, Ended):
                self._endings[folder] = message
            self._emit(folder, message)
        if code is None:
            return
        del self._running[pipe]
        pipe.close()
        if folder not in self._endings:
            self._endings[folder] = (
                Ended("interrupted")
                if self.stopped_by
                else Ended("crashed", f"the training process {describe_exit(code)}")
            )
            self._emit(folder, self._endings[folder])


def _waiting_messages(pipe: Connection) -> list[Message]:
    messages = []
    with contextlib.suppress(EOFError, OSError):  # OSError: it was killed in the middle of one
        while pipe.poll():
            messages.append(pipe.recv())
    return messages


@contextlib.contextmanager
def _stop_signals_held() -> Iterator[None]:
    """So that a signal finds no child that is missing from our list, or still has our handlers."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _train_in_child(
    plan: PlannedRun, tensorboard: bool, index: int, parent: Connection, inherited: list[Connection]
) -> None:
    for other_end in inherited:
        other_end.close()
    os.environ["TUNE_WORKER_INDEX"] = str(index)  # spreads the seeds over the GPUs
    print_to_stderr()

    def emit(message: Message) -> None:
        try:
            parent.send(message)
        except BrokenPipeError:  # the command was killed
            training.run.pause()

    try:
        training = FolderTraining(plan, emit, tensorboard)
    except DamagedCheckpoint:
        parent.send(Ended("crashed", f"its {CHECKPOINT} is damaged. Remove it to train again from the start"))
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes these on as SIGTERM
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: training.run.pause())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    emit(training.train())
    sys.stderr.flush()
    os._exit(0)  # without waiting for threads that an env has left behind
