"""A worker picks a study, claims an attempt and runs it, over and over."""

import contextlib
import logging
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

from tune.core.records import RunResult
from tune.core.versions import installed_versions
from tune.runtime.lifecycle import transitions
from tune.runtime.lifecycle.check import check_on_worker
from tune.runtime.lifecycle.claim import Claim, claim
from tune.runtime.lifecycle.endings import Ending, end_attempt
from tune.runtime.process.launcher import Launcher
from tune.runtime.worker.attempt import RunningAttempt
from tune.runtime.worker.heartbeat import CurrentAttempt, Heartbeat
from tune.runtime.worker.served_study import ServedStudy
from tune.runtime.worker.trouble import (
    CannotRun,
    Trouble,
    as_own_trouble,
    describe_cause,
    is_own_trouble,
    require_same_versions,
)
from tune.storage import attempts, studies, workers
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway, retry_on_outage
from tune.storage.studies import StoredStudy

log = logging.getLogger("tune")
Result = TypeVar("Result")
IDLE_SECONDS = (0.1, 2.0)  # The pause doubles from the first to the second while there is no work.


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
        was_just_checked: bool = False,
    ) -> None:
        self.db = db
        self.launcher = launcher
        self.study_name = study_name
        self.shutdown = shutdown or threading.Event()
        self.heartbeat = Heartbeat(db, study_name, watched)
        self._ignore_versions = ignore_versions
        self._served: dict[str, ServedStudy] = {}  # The key is the study's token.
        self._troubles: dict[str, Trouble] = {}
        self._versions: dict[str, str] = {}
        self._was_just_checked = was_just_checked  # `tune start` has done so on this machine.

    def run(self) -> None:
        with contextlib.suppress(DatabaseAway):  # It is raised only on a shutdown during an outage.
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
            for token in self._troubles.keys() - {study.token for study in waiting}:
                self._retry_on_outage(self._troubles.pop(token).withdraw_refusal)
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
        """Return whether there was anything to do. A fault in one study does not reach the others."""
        trouble = self._troubles.setdefault(study.token, Trouble(self.db, study, self.heartbeat))
        if not self._retry_on_outage(trouble.allows_work):
            return False
        try:
            served = self._serving(study, trouble)
            return not self.shutdown.is_set() and self._attempt_next(study, served, trouble)
        except DatabaseAway:
            raise
        except Exception as error:
            log.debug("%s", traceback.format_exc())
            self._contain(study, trouble, error)
            return False

    def _serving(self, study: StoredStudy, trouble: Trouble) -> ServedStudy:
        """Unpack and check the study before claiming from it, so that a fault here costs no budget."""
        here = installed_versions(study.versions)
        if any(self._versions.get(name, version) != version for name, version in here.items()):
            self.launcher.close()  # Its fork server has loaded what was installed before.
        self._versions |= here
        if not self._ignore_versions:
            require_same_versions(study, here)
        served = self._served.get(study.token)
        if served and (cause := self._retry_on_outage(served.reason_to_check_again)):
            log.warning("Unpacking and checking %s again, since %s.", study.name, cause)
            self._served.pop(study.token).close()
        if study.token not in self._served:
            with as_own_trouble():
                self._served[study.token] = self._retry_on_outage(lambda: ServedStudy(self.db, study))
            if not self._was_just_checked:
                self._check(study)
            trouble.is_suited, self._was_just_checked = self._was_just_checked, False
            self._retry_on_outage(trouble.offer_memory)
            log.info("Working on %s as %s.", study.name, self.heartbeat.worker_id)
        return self._served[study.token]

    def _check(self, study: StoredStudy) -> None:
        workdir = self._served[study.token].workdir
        with as_own_trouble():
            check_on_worker(study.space, workdir, self.launcher, self.shutdown.is_set)

    def _attempt_next(self, study: StoredStudy, served: ServedStudy, trouble: Trouble) -> bool:
        claimed = self._retry_on_outage(lambda: self._claim(study, trouble))
        if claimed is None:
            return False

        def judge(ended: RunResult) -> RunResult:
            if ended.fault_path is not None and not ended.out_of_memory:
                self._check(study)  # The study file has passed before, so this machine may have changed.
            return retry_on_outage(lambda: trouble.judge(claimed, ended))

        served.last_attempt_id, self.heartbeat.current = claimed.attempt.id, CurrentAttempt(claimed.attempt)
        running = RunningAttempt(claimed, served, self.heartbeat.current, self.shutdown)
        ended = running.carry_out(self.launcher, judge)
        self.heartbeat.current = None
        served.crashes_in_a_row = served.crashes_in_a_row + 1 if ended.outcome == "crashed" else 0
        return True

    def _claim(self, study: StoredStudy, trouble: Trouble) -> Claim | None:
        self.heartbeat.beat()  # After a freeze or an outage, the new attempt must not look lost from the start.
        claimed = claim(self.db, study, self.heartbeat.worker_id, trouble.passed_over)
        if claimed or not trouble.passed_over:
            trouble.withdraw_refusal()
        return claimed

    def _contain(self, study: StoredStudy, trouble: Trouble, error: Exception) -> None:
        """The worker refuses the study or halts it. Neither uses up budget."""
        cause, current = describe_cause(error), self.heartbeat.current
        if current:
            ending = Ending("interrupted", f"its worker failed with {cause}")
            self._retry_on_outage(lambda: end_attempt(self.db, current.attempt, ending))
            self.heartbeat.current = None
        if served := self._served.pop(study.token, None):
            served.close()
        if not is_own_trouble(error):
            log.warning("Halting %s, since a worker failed on it with %s", study.name, cause)
            reason = f"A worker failed on it with {cause}"
            self._retry_on_outage(lambda: transitions.halt(self.db, study, reason))
            return
        message, is_news = f"This worker cannot run {study.name!r}: {cause}", cause != trouble.refusal
        trouble.passed_over.clear()
        self._retry_on_outage(lambda: trouble.refuse(cause))
        if self.study_name:
            raise CannotRun(message) from error
        if is_news:
            log.warning("%s", message)
