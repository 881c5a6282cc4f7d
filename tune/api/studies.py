"""The Python API. The commands call the same functions."""

import contextlib
import os
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tune.api import PathLike
from tune.api.agents import load_agent
from tune.config.files.loading import find_study_file, load_study, with_baseline_inline
from tune.config.files.writing import write_config
from tune.config.resolved import to_document
from tune.errors import InputError, TuneError
from tune.machine import usable_cores
from tune.search.lifecycle import submit as submission
from tune.search.results import export as exports
from tune.search.results import status as results
from tune.search.results.status import Status, Trial
from tune.search.worker.local_pool import LocalWorkers
from tune.storage import studies
from tune.storage.connecting import open_database
from tune.storage.database import Database
from tune.storage.outages import patiently

if TYPE_CHECKING:
    from tune.agents.agent import Agent

POLL_SECONDS = 0.5


class Study:
    """A stored study. Get one from `start` or `open_study`."""

    def __init__(self, db: Database, name: str) -> None:
        self.name = name
        self._db = db
        weakref.finalize(self, db.close)

    def __repr__(self) -> str:
        return f"<Study {self.name!r} in {self._db.name}>"

    def _stored(self) -> studies.StoredStudy:
        return studies.require_study(self._db, self.name)

    def status(self) -> Status:
        """What `tune status --json` prints."""
        return results.read_status(self._db, self._stored())

    def trials(self) -> list[Trial]:
        """What `tune trials --format json` prints."""
        return results.read_trials(self._db, self._stored())

    def run(self, workers: int | None = None, progress: Callable[[Status], None] | None = None) -> None:
        """Run local workers until the study ends. Raises TuneError if it halts or no trial completes."""
        status = self.status()
        count = _worker_count(workers, status)
        if count and not status.finished:
            with LocalWorkers(self._db.url, self.name, count) as local:
                while not status.finished:
                    alive = local.any_alive()
                    time.sleep(POLL_SECONDS)
                    try:
                        status = patiently(self.status)
                    except studies.StudyNotFound as error:
                        raise TuneError(f"{self.name} was deleted while it ran.") from error
                    if progress:
                        progress(status)
                    if not alive and not status.finished:
                        raise TuneError(f"Every local worker has left, and {self.name} is not finished.")
        results.require_success(self._stored())

    def stop(self) -> None:
        """End the study on every worker. `start` resumes it."""
        submission.stop(self._db, self.name)

    def confirm(
        self,
        runs: int | None = None,
        holdout: int | None = None,
        baseline: PathLike | None = None,
        workers: int | None = None,
    ) -> None:
        """Confirm a search that has ended, or add runs. `baseline` is "defaults" or a config file."""
        given = {"runs": runs, "holdout": holdout, "baseline": baseline and os.fspath(baseline)}
        changes = {key: value for key, value in given.items() if value is not None}
        changes = with_baseline_inline({"confirm": changes}, Path.cwd())["confirm"]
        submission.reopen_for_confirmation(self._db, self.name, changes)
        self.run(workers)

    def best_config(self, trial: int | None = None) -> dict[str, Any]:
        """The resolved config of the confirmed winner, else of the best trial, or of the given trial."""
        return to_document(exports.choose_export(self._db, self._stored(), trial).config)

    def export(self, path: PathLike, trial: int | None = None) -> str:
        """Write that config as YAML, and return which trial it is."""
        study = self._stored()
        export = exports.choose_export(self._db, study, trial)
        write_config(Path(path), export.config, export.comments, studies.stored_bundle(self._db, study))
        return export.description

    def export_model(self, folder: PathLike, trial: int | None = None) -> str:
        """Write that config's stored agent as a run folder, and return which run trained it."""
        study = self._stored()
        export = exports.choose_export(self._db, study, trial)
        return exports.write_agent(self._db, study, export, Path(folder)).description

    def load_agent(self, trial: int | None = None) -> "Agent":
        """That config's stored agent."""
        folder = tempfile.TemporaryDirectory(prefix="tune-agent-")
        self.export_model(folder.name, trial)
        agent = load_agent(folder.name)
        weakref.finalize(agent, folder.cleanup)  # its env may read the study's files at any time
        return agent


def _worker_count(workers: int | None, status: Status) -> int:
    if workers is not None and workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}.")
    trials_left = usable_cores() if status.budget is None else status.budget - status.trials_done
    useful = max(trials_left, status.extra_runs - status.extra_runs_done, 1)
    return min(usable_cores(), useful) if workers is None else workers


def start(
    study: PathLike | dict[str, Any],
    *,
    name: str | None = None,
    storage: str | None = None,
    workers: int | None = None,
    trials: int | None = None,
    timesteps: int | None = None,
    overrides: Sequence[str] = (),
    from_study: str | None = None,
    stored: bool = False,
) -> Study:
    """Create or resume a study and run it to its end. With `workers=0`, only submit it.

    `study` is a path, a shipped study's name, a stored study's name, or a dict in the study file's format.
    Each of `overrides` is `a.b=VALUE`. With `stored`, no file is read, even if one has the study's name.
    """
    budget = {"trials": trials, "timesteps": timesteps}
    overrides = [*overrides, *(f"budget.{key}={value}" for key, value in budget.items() if value is not None)]
    source = study if isinstance(study, dict) else os.fspath(study)
    started = None
    if stored:
        started = open_study(name or str(source), storage)
    elif isinstance(source, str) and name is None and find_study_file(source) is None:
        with contextlib.suppress(studies.StudyNotFound):
            started = open_study(source, storage)
    if started:
        submission.resume_stored(started._db, started.name, overrides)
    else:
        file = load_study(source, overrides)
        started = Study(open_database(storage, create=True), file.name if name is None else name)
        submission.submit(started._db, file, started.name, from_study)
    started.run(workers)
    return started


def open_study(name: str, storage: str | None = None) -> Study:
    """`storage` is a database URL. The default is TUNE_STORAGE, or else SQLite under .tune/."""
    study = Study(open_database(storage), name)
    study._stored()
    return study
