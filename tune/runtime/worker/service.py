"""Run a worker as a process: wait for the database, and shut down on a signal within a deadline."""

import concurrent.futures
import contextlib
import logging
import os
import signal
import sys
import threading

from tune.core.machine import heeded_stop_signals
from tune.results.status import require_success
from tune.runtime.process.launcher import ForkServer, Launcher
from tune.runtime.worker.loop import Worker
from tune.runtime.worker.trouble import CannotRun
from tune.storage import studies
from tune.storage.connecting import connect
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway, retry_on_outage
from tune.storage.url import URL

log = logging.getLogger("tune")
FORK_SERVER, JUST_CHECKED = "TUNE_FORK_SERVER", "TUNE_JUST_CHECKED"  # A managed worker is given these.
SHUTDOWN_SECONDS = 8  # Compose and Docker kill a container ten seconds after asking it to stop.


def run_worker(
    url: URL,
    study_name: str | None,
    ignore_versions: bool = False,
    managed: bool = False,
) -> None:
    """Call it from the main thread. The work runs in another, since a stuck query would block signals.

    A `managed` worker belongs to `tune start`, which lends it a fork server, and reports for it.
    """
    shutdown = threading.Event()
    signalled: list[int] = []
    for number in heeded_stop_signals():
        signal.signal(number, lambda received, _: signalled.append(received))
    if managed:
        threading.Thread(target=_wait_for_stdin, args=(signalled,), daemon=True).start()
    borrowed = int(os.environ.pop(FORK_SERVER)) if managed else None
    was_just_checked = managed and bool(os.environ.pop(JUST_CHECKED))
    done: concurrent.futures.Future[None] = concurrent.futures.Future()

    def work(launcher: Launcher) -> None:
        try:
            with (
                contextlib.suppress(DatabaseAway),
                retry_on_outage(lambda: connect(url), shutdown.is_set) as db,
            ):
                Worker(db, launcher, study_name, shutdown, ignore_versions, managed, was_just_checked).run()
                if study_name and not managed and not shutdown.is_set():
                    _report_end(db, study_name)
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    with contextlib.closing(ForkServer(borrowed)) as launcher:
        thread = threading.Thread(target=work, args=(launcher,), daemon=True, name="worker")
        thread.start()
        while thread.is_alive() and not signalled:
            thread.join(0.05)
        shutdown.set()
        thread.join(SHUTDOWN_SECONDS)
    if thread.is_alive():
        log.warning("Leaving without an answer from the database. Another worker will run this trial again.")
    elif not (managed and isinstance(done.exception(), CannotRun)):
        done.result()


def _wait_for_stdin(signalled: list[int]) -> None:
    """`tune start` holds the other end, so its workers stop however it dies."""
    while os.read(sys.stdin.fileno(), 1024):
        pass
    signalled.append(signal.SIGHUP)


def _report_end(db: Database, name: str) -> None:
    study = studies.find_study(db, name)
    log.info("%s is %s.", name, study.life.state if study else "deleted")
    if study:
        require_success(study)
