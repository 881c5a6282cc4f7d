"""The worker loop: pick a study, claim a run, carry it out, and again."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from tune.errors import InputError, TuneError
from tune.machine import version_conflicts
from tune.protocol.launcher import Launcher
from tune.search.lifecycle.check import check_space
from tune.search.lifecycle.claim import claim
from tune.search.worker.attempt import Attempt
from tune.search.worker.heartbeat import Activity, Heartbeat
from tune.search.worker.served_study import Workplace
from tune.storage import runs, studies, workers
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway, patiently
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
        self._places: dict[int, Workplace] = {}
        self._refused_at: dict[int, float] = {}

    def run(self) -> None:
        with contextlib.suppress(DatabaseAway):  # raised only when told to shut down during an outage
            only = self.study_name and self._patiently(
                lambda: studies.require_study(self.db, str(self.study_name))
            )
            self._patiently(lambda: workers.forget_departed(self.db))
            self._patiently(self.heartbeat.beat)
            self.heartbeat.start()
            try:
                self._serve(only.id if only else None)
            finally:
                self.heartbeat.stop()
                for place in self._places.values():
                    place.close()

    def _patiently(self, action: Callable[[], Result]) -> Result:
        return patiently(action, self.shutdown.is_set)

    def _serve(self, only_id: int | None) -> None:
        pause = IDLE_SECONDS[0]
        while not self.shutdown.is_set():
            waiting = self._patiently(lambda: self._studies_in_turn(only_id))
            if only_id is not None and not waiting:
                return
            for study_id in self._places.keys() - {study.id for study in waiting}:
                self._places.pop(study_id).close()
            if any(self._work_on(study) for study in waiting):
                pause = IDLE_SECONDS[0]
            else:
                self.shutdown.wait(pause)
                pause = min(2 * pause, IDLE_SECONDS[1])

    def _studies_in_turn(self, only_id: int | None) -> list[StoredStudy]:
        """The study with the fewest workers comes first, and among equals the one that has waited longest."""
        running = [study for study in studies.list_studies(self.db, "running") if only_id in (None, study.id)]
        if len(running) < 2:
            return running
        busy = [run.study_id for run in runs.find_runs(self.db, runs.column.outcome.is_(None))]
        return sorted(running, key=lambda study: (busy.count(study.id), study.claimed_at))

    def _work_on(self, study: StoredStudy) -> bool:
        if study.id in self._places and (cause := self._places[study.id].cause_for_doubt()):
            log.warning("Unpacking and checking %s again, since %s.", study.name, cause)
            self._places.pop(study.id).close()
        place = self._places.get(study.id) or self._move_in(study)
        if place is None or self.shutdown.is_set():
            return False
        claimed = self._patiently(lambda: self._claim(study))
        if claimed is None:
            return False
        study, run = claimed
        self.heartbeat.activity = Activity(run)
        ended = Attempt(study, place, self.heartbeat.activity, self.shutdown).carry_out(self.launcher)
        self.heartbeat.activity = None
        place.crashes_in_a_row = place.crashes_in_a_row + 1 if ended.outcome == "crashed" else 0
        return True

    def _claim(self, study: StoredStudy) -> tuple[StoredStudy, runs.Run] | None:
        self.heartbeat.beat()  # after a freeze or an outage, the new run must not look lost from the start
        return claim(self.db, study.id, self.heartbeat.worker_id)

    def _move_in(self, study: StoredStudy) -> Workplace | None:
        """Unpack and check the study before claiming from it, so that a fault here costs no budget."""
        if time.monotonic() < self._refused_at.get(study.id, -RECHECK_SECONDS) + RECHECK_SECONDS:
            return None
        try:
            self._places[study.id] = self._checked_place(study)
        except DatabaseAway:
            raise
        except TuneError as error:
            message = f"This worker cannot run {study.name!r}: {error}"
            if self.heartbeat.refusals.get(study.name) != str(error) and not self.study_name:
                log.warning("%s", message)
            self.heartbeat.refusals[study.name] = str(error)
            self._refused_at[study.id] = time.monotonic()
            if self.study_name:
                raise TuneError(message) from error
            return None
        self.heartbeat.refusals.pop(study.name, None)
        log.info("Working on %s as %s.", study.name, self.heartbeat.worker_id)
        return self._places[study.id]

    def _checked_place(self, study: StoredStudy) -> Workplace:
        if not self._ignore_versions and (conflicts := version_conflicts(study.versions)):
            raise InputError(f"{'; '.join(conflicts)}. Install the same versions, or pass --ignore-versions.")
        place = self._patiently(lambda: Workplace(self.db, study))
        try:
            check_space(
                study.space, place.workdir, self.launcher, thorough=False, give_up=self.shutdown.is_set
            )
        except BaseException:
            place.close()
            raise
        return place
