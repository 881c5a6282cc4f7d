"""A worker's own trouble is not a trial's result.

A worker that lacks a package, a version, a device or memory leaves the study to others, says why, and spends
no budget. Memory is the hard case, since the config may be at fault instead. So a run that ran out of it
is tried by other workers, and fails only when none is left that could do better.
"""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator

from tune.core.errors import TuneError
from tune.core.records import RunResult
from tune.core.versions import version_conflicts
from tune.runtime.lifecycle.claim import Claim
from tune.runtime.worker.heartbeat import Heartbeat
from tune.storage import attempts, runs, studies, workers
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway
from tune.storage.studies import StoredStudy
from tune.storage.workers import Peer

RETRY_SECONDS = 120  # What the worker lacked may have been installed or freed by then.
MAX_PASSED_OVER = 5  # When so many runs in a row do not fit, it is unlikely that the next will.
MAX_EQUAL_WORKERS = 4  # A run that so many workers of one size could not hold is not tried on the rest.
LARGER = 1.1  # Machines of one model differ a little in their memory.
OUT_OF_MEMORY = "it ran out of memory"


class CannotRun(TuneError):
    """This worker cannot run a study that others may."""


class Trouble:
    """What keeps one worker from one study."""

    def __init__(self, db: Database, study: StoredStudy, heartbeat: Heartbeat) -> None:
        self.db = db
        self.study = study
        self.heartbeat = heartbeat
        self.passed_over: set[int] = set()  # These runs ran out of memory here since one last fitted.
        self._retry_at = -math.inf

    @property
    def refusal(self) -> str | None:
        return self.heartbeat.refusals.get(self.study.name)

    def refuse(self, cause: str) -> None:
        """Claim nothing for a while, and say why in `status`."""
        self.heartbeat.refusals[self.study.name] = cause
        self._retry_at = time.monotonic() + RETRY_SECONDS
        self.heartbeat.beat()

    def withdraw_refusal(self) -> None:
        if self.heartbeat.refusals.pop(self.study.name, None):
            self.heartbeat.beat()

    def allows_work(self) -> bool:
        """After a shortage it stands back while others are on the study, which also leaves them its memory."""
        if self.passed_over:
            own = runs.with_ids(self.db, self.passed_over)
            self.passed_over = {run.id for run in own if run.outcome != "crashed"}  # No worker had room.
            if not self.passed_over:
                self._retry_at = -math.inf
        if time.monotonic() >= self._retry_at:
            self.passed_over.clear()
            return True
        return 0 < len(self.passed_over) < MAX_PASSED_OVER and not any(p.is_active for p in self._peers())

    def offer_memory(self) -> None:
        """The study remembers its largest machine, so that a smaller one does not blame the configs."""
        with self.db.transaction():
            study = studies.find_study(self.db, self.study.id, lock=True)
            if study and self.heartbeat.memory_mb > (memory := study.memory or {}).get("machine", 0):
                studies.update_study(self.db, study, memory=memory | {"machine": self.heartbeat.memory_mb})

    def judge(self, claim: Claim, ended: RunResult) -> RunResult:
        """How a run's end counts. An interrupted run uses no budget, and is tried again."""
        if not ended.out_of_memory:
            self._retry_at = -math.inf
            return ended
        cause = f"{OUT_OF_MEMORY} on a worker with {self.heartbeat.memory_mb:,} MB: {ended.reason}"
        if self._is_too_large(claim):
            self._retry_at = -math.inf
            return dataclasses.replace(ended, reason=f"too large for every worker, since {cause}")
        self.passed_over.add(claim.run.id)
        self.refuse(cause)
        return dataclasses.replace(ended, outcome="interrupted", reason=cause)

    def _is_too_large(self, claim: Claim) -> bool:
        """Whether no other worker could do better, and the config is to blame rather than those that tried it."""
        history, memory = attempts.all_of(self.db, self.study.id), self.heartbeat.memory_mb
        tried = {claim.attempt.worker_id} | {
            each.worker_id
            for each in history
            if each.run_id == claim.run.id and str(each.reason).startswith(OUT_OF_MEMORY)
        }
        # These may have held the memory that the run lacked.
        beside = {
            each.worker_id for each in history if (each.ended_at or math.inf) > claim.attempt.started_at
        }
        peers = self._peers()
        for peer in (peer for peer in peers if peer.id not in tried):
            is_equal = peer.memory_mb * LARGER > memory and (peer.is_active or peer.id in beside)
            if peer.memory_mb > memory * LARGER or (is_equal and len(tried) < MAX_EQUAL_WORKERS):
                return False
        fitted = {each.run_id for each in history if each.outcome == "completed" and each.worker_id in tried}
        if claim.run.phase not in ("search", "baseline"):  # Its config did fit on some worker.
            fitted &= {
                run.id for run in runs.of_trials(self.db, [claim.trial.id], ("search", claim.run.phase))
            }
        is_largest = memory * LARGER > (claim.study.memory or {}).get("machine", 0)
        return bool(fitted) or (is_largest and not any(peer.is_active for peer in peers))

    def _peers(self) -> list[Peer]:
        """The other live workers that can run the study, as far as they have the memory."""
        return [
            peer
            for peer in workers.peers(self.db, self.study.id, self.study.name, self.heartbeat.worker_id)
            if peer.refusal is None or peer.refusal.startswith(OUT_OF_MEMORY)
        ]


def require_same_versions(study: StoredStudy, here: dict[str, str]) -> None:
    if conflicts := version_conflicts(study.versions, here):
        raise CannotRun(f"{'; '.join(conflicts)}. Install the same versions, or pass --ignore-versions.")


@contextlib.contextmanager
def as_own_trouble() -> Iterator[None]:
    """For steps that worked where the study was submitted."""
    try:
        yield
    except DatabaseAway:
        raise
    except Exception as error:
        raise CannotRun(describe_cause(error)) from error


def is_own_trouble(error: Exception) -> bool:
    """Otherwise it is the study's, in its sampler, its pruner or its plan."""
    return isinstance(error, CannotRun | OSError | MemoryError)


def describe_cause(error: Exception) -> str:
    return str(error) if isinstance(error, TuneError) else f"{type(error).__name__}: {error}"
