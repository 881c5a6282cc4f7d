"""The worker loop: pick a study, claim an attempt, carry it out, and again."""

import contextlib
import logging
import threading
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

from tune.core.errors import InputError, TuneError
from tune.core.versions import version_conflicts
from tune.runtime.lifecycle import transitions
from tune.runtime.lifecycle.check import check_space
from tune.runtime.lifecycle.claim import Claim, claim
from tune.runtime.lifecycle.endings import Ending, end_attempt
from tune.runtime.process.launcher import Launcher
from tune.runtime.worker.attempt import RunningAttempt
from tune.runtime.worker.heartbeat import CurrentAttempt, Heartbeat
from tune.runtime.worker.served_study import ServedStudy
from tune.storage import attempts, studies, workers
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway, retry_on_outage
from tune.storage.studies import StoredStudy

log = logging.getLogger("tune")
Result = TypeVar("Result")
IDLE_SECONDS = (0.1, 2.0)  # the pause doubles from the first to the second while there is no work
RECHECK_SECONDS = 120  # before a refused study is tried again, since what it lacked may have been installed


class Worker:
    """With `study_name` it works until that study ends. Without, it serves every study until `shutdown`."""

    def __init__(
        self,
        db: Database,
        launcher: Launcher,
        study_name: str | None = None,
        shutdown: threading.Event | None = None,
        ignore_versions: bool = False,
        watched: bool = False,
    ) -> None:
        self.db = db
        self.launcher = launcher
        self.study_name = study_name
        self.shutdown = shutdown or threading.Event()
        self.heartbeat = Heartbeat(db, study_name, watched)
        self._ignore_versions = ignore_versions
        self._served: dict[str, ServedStudy] = {}  # by the study's token
        self._refused_at: dict[str, float] = {}

    def run(self) -> None:
        with contextlib.suppress(DatabaseAway):  # raised only when told to shut down during an outage
            only = self.study_name and self._retry_on_outage(
                lambda: studies.require_study(self.db, str(self.study_name))
            )
            self._retry_on_outage(lambda: workers.forget_departed(self.db))
            self._retry_on_outage(self.heartbeat.beat)
            self.heartbeat.start()
            try:
                self._serve(only.token if only else None)
            finally:
                self.heartbeat.stop()
                for served in self._served.values():
                    served.close()

    def _retry_on_outage(self, action: Callable[[], Result]) -> Result:
        return retry_on_outage(action, self.shutdown.is_set)

    def _serve(self, only_token: str | None) -> None:
        pause = IDLE_SECONDS[0]
        while not self.shutdown.is_set():
            waiting = self._retry_on_outage(lambda: self._studies_in_turn(only_token))
            for token in self._served.keys() - {study.token for study in waiting}:
                self._served[token].remove_orphans()
                self._served.pop(token).close()
            if only_token and not waiting:
                return
            if any(self._work_on(study) for study in waiting):
                pause = IDLE_SECONDS[0]
            else:
                self.shutdown.wait(pause)
                pause = min(2 * pause, IDLE_SECONDS[1])

    def _studies_in_turn(self, only_token: str | None) -> list[StoredStudy]:
        """The study with the fewest workers comes first, and among equals the one that has waited longest."""
        running = [
            study
            for study in studies.list_studies(self.db, only_running=True)
            if only_token in (None, study.token)
        ]
        if len(running) < 2:
            return running
        busy = attempts.count_open(self.db)
        return sorted(running, key=lambda study: (busy[study.id], study.claimed_at))

    def _work_on(self, study: StoredStudy) -> bool:
        """Whether there was anything to do. No fault of one study's goes further than this."""
        served = self._served.get(study.token)
        if served and (cause := self._retry_on_outage(served.cause_for_doubt)):
            log.warning("Unpacking and checking %s again, since %s.", study.name, cause)
            self._served.pop(study.token).close()
        served = self._served.get(study.token) or self._begin_serving(study)
        if served is None or self.shutdown.is_set():
            return False
        try:
            return self._attempt_next(study, served)
        except DatabaseAway:
            raise
        except Exception as error:
            log.debug("%s", traceback.format_exc())
            self._contain(study, error)
            return False

    def _attempt_next(self, study: StoredStudy, served: ServedStudy) -> bool:
        claimed = self._retry_on_outage(lambda: self._claim(study))
        if claimed is None:
            return False
        served.last_attempt_id, self.heartbeat.current = claimed.attempt.id, CurrentAttempt(claimed.attempt)
        ended = RunningAttempt(claimed, served, self.heartbeat.current, self.shutdown).carry_out(
            self.launcher
        )
        self.heartbeat.current = None
        served.crashes_in_a_row = served.crashes_in_a_row + 1 if ended.outcome == "crashed" else 0
        return True

    def _claim(self, study: StoredStudy) -> Claim | None:
        self.heartbeat.beat()  # after a freeze or an outage, the new attempt must not look lost from the start
        return claim(self.db, study, self.heartbeat.worker_id)

    def _contain(self, study: StoredStudy, error: Exception) -> None:
        """The fault is the machine's, or it is in the study's sampler, pruner or plan. Neither uses up budget."""
        cause, current = _described(error), self.heartbeat.current
        if current:
            ending = Ending("interrupted", f"its worker failed with {cause}")
            self._retry_on_outage(lambda: end_attempt(self.db, current.attempt, ending))
            self.heartbeat.current = None
        self._served.pop(study.token).close()
        if isinstance(error, OSError | MemoryError):
            self._refuse(study, error)
            return
        log.warning("Halting %s, since a worker failed on it with %s", study.name, cause)
        self._retry_on_outage(lambda: transitions.halt(self.db, study, f"A worker failed on it with {cause}"))

    def _begin_serving(self, study: StoredStudy) -> ServedStudy | None:
        """Unpack and check the study before claiming from it, so that a fault here costs no budget."""
        if time.monotonic() < self._refused_at.get(study.token, -RECHECK_SECONDS) + RECHECK_SECONDS:
            return None
        try:
            self._served[study.token] = self._checked(study)
        except DatabaseAway:
            raise
        except Exception as error:
            self._refuse(study, error)
            return None
        self.heartbeat.refusals.pop(study.name, None)
        log.info("Working on %s as %s.", study.name, self.heartbeat.worker_id)
        return self._served[study.token]

    def _refuse(self, study: StoredStudy, error: Exception) -> None:
        cause = _described(error)
        message = f"This worker cannot run {study.name!r}: {cause}"
        if self.heartbeat.refusals.get(study.name) != cause and not self.study_name:
            log.warning("%s", message)
        self.heartbeat.refusals[study.name] = cause
        self._refused_at[study.token] = time.monotonic()
        if self.study_name:
            raise TuneError(message) from error

    def _checked(self, study: StoredStudy) -> ServedStudy:
        if not self._ignore_versions and (conflicts := version_conflicts(study.versions)):
            raise InputError(f"{'; '.join(conflicts)}. Install the same versions, or pass --ignore-versions.")
        served = self._retry_on_outage(lambda: ServedStudy(self.db, study))
        try:
            check_space(
                study.space, served.workdir, self.launcher, thorough=False, give_up=self.shutdown.is_set
            )
        except BaseException:
            served.close()
            raise
        return served


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, TuneError) else f"{type(error).__name__}: {error}"
