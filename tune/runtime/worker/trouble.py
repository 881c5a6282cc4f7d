"""A worker's own trouble is not a trial's result.

A worker that lacks a package, a version, a device or memory leaves the study to others, says why, and spends
no budget. A lack that shows only during a run may be the config's fault instead. So a run that ran out of
memory fails only when no worker is left that could do better. One that missed a GPU or a package fails only on
a worker that is known to suit the study.
"""

import contextlib
import dataclasses
import math
import re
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
# These are the words of Python, the loader, R, shells, torch, CUDA and JAX for what is not on a machine.
_NOT_INSTALLED = re.compile(
    r"No module named|cannot open shared object file|there is no package called|command not found"
    r"|no NVIDIA driver|not compiled with CUDA|no CUDA(-capable device| GPUs)|CUDA (is )?not available"
    r"|invalid device ordinal|driver version is insufficient|(Unknown|Unable to initialize) backend",
    re.IGNORECASE,
)


class CannotRun(TuneError):
    """This worker cannot run a study that others may."""


class Trouble:
    """It records what keeps one worker from one study."""

    def __init__(self, db: Database, study: StoredStudy, heartbeat: Heartbeat) -> None:
        self.db = db
        self.study = study
        self.heartbeat = heartbeat
        self.passed_over: set[int] = set()  # These runs were left to others since one last ended here.
        self.is_suited = False  # This machine has passed the study's whole check, or completed a run of it.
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
            self.passed_over = {run.id for run in own if run.outcome != "crashed"}  # No worker could.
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
        """Decide how a run's end counts. An interrupted run uses no budget, and is tried again."""
        self.is_suited |= ended.outcome == "completed"
        if ended.out_of_memory:
            cause = f"{OUT_OF_MEMORY} on a worker with {self.heartbeat.memory_mb:,} MB: {ended.reason}"
            if not self._is_too_large(claim):
                return self._leave_to_others(claim, ended, cause)
            ended = dataclasses.replace(ended, reason=f"too large for every worker, since {cause}")
        elif ended.outcome == "crashed" and not self.is_suited and _NOT_INSTALLED.search(str(ended.reason)):
            return self._leave_to_others(claim, ended, str(ended.reason))
        self._retry_at = -math.inf
        return ended

    def _leave_to_others(self, claim: Claim, ended: RunResult, cause: str) -> RunResult:
        self.passed_over.add(claim.run.id)
        self.refuse(cause)
        return dataclasses.replace(ended, outcome="interrupted", reason=cause)

    def _is_too_large(self, claim: Claim) -> bool:
        """The config is to blame, rather than those that tried it, if no other worker could do better."""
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
        """Return the other live workers that lack nothing for the study, or only memory."""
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
    """A step that worked where the study was submitted can fail only through this machine."""
    try:
        yield
    except DatabaseAway:
        raise
    except Exception as error:
        raise CannotRun(describe_cause(error)) from error


def is_own_trouble(error: Exception) -> bool:
    """Any other error comes from the study's sampler, its pruner or its plan."""
    return isinstance(error, CannotRun | OSError | MemoryError)


def describe_cause(error: Exception) -> str:
    return str(error) if isinstance(error, TuneError) else f"{type(error).__name__}: {error}"
