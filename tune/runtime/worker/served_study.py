"""A worker keeps some state for each study that it serves."""

import contextlib
import tempfile

from tune.core.errors import TuneError
from tune.runtime.worker.scratch import scratch_folder
from tune.search.pruners import make_pruner
from tune.search.samplers import StudySampler
from tune.search.snapshot import CRASHES_TO_HALT
from tune.storage import attempts
from tune.storage.artifacts import contents, files
from tune.storage.database import Database
from tune.storage.history import StoredHistory
from tune.storage.studies import StoredStudy, stored_bundle


class ServedStudy:
    """It holds the study's unpacked files, its trials so far, and its sampler and pruner."""

    def __init__(self, db: Database, study: StoredStudy) -> None:
        self.db = db
        self.crashes_in_a_row = 0
        self.last_attempt_id: str | None = None
        self.sampler = StudySampler(study.space)
        self.history = StoredHistory(db, study)
        self.pruner = make_pruner(study.space)
        self._store = study.artifact_store
        if self._store:
            files.require_store(db, study.id, self._store)
        self._bundle = stored_bundle(db, study)
        try:
            with contextlib.ExitStack() as opened:
                self._scratch = opened.enter_context(scratch_folder())
                self.workdir = self._bundle.workdir_under(self._scratch)
                self._opened = opened.pop_all()
        except OSError as error:
            raise TuneError(f"Cannot unpack the study's files: {error}") from error

    def new_outbox(self) -> tempfile.TemporaryDirectory[str]:
        """Make a folder for one attempt's checkpoints, agent and video."""
        self._scratch.mkdir(mode=0o700, exist_ok=True)  # A cleaner of temporary folders may have removed it.
        return tempfile.TemporaryDirectory(prefix="attempt-", dir=self._scratch, ignore_cleanup_errors=True)

    def remove_orphans(self) -> None:
        contents.remove_orphans(self.db, self._store)

    def has_its_files(self) -> bool:
        """They can vanish, as under a cleaner of temporary folders."""
        return self._bundle.is_whole_under(self._scratch)

    def reason_to_check_again(self) -> str | None:
        """A machine can go bad over days. Its trials then crash at once, and would soon use up the budget."""
        if not self.has_its_files():
            return "some of its files are gone from this machine"
        if self.crashes_in_a_row > CRASHES_TO_HALT:  # A study that can never work has halted by then.
            return f"{self.crashes_in_a_row} runs in a row have crashed on this worker"
        if self.last_attempt_id and attempts.get(self.db, self.last_attempt_id) is None:
            return "the database has been restored to an earlier time"
        return None

    def close(self) -> None:
        self._opened.close()
