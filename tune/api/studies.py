"""Start, follow and confirm studies."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tune.api import PathLike
from tune.api.arguments import as_list, whole_number
from tune.api.exports import Exports
from tune.core.errors import InputError, TuneError
from tune.core.machine import usable_cores
from tune.results import listing
from tune.results.listing import Run, Trial
from tune.results.status import Status, read_status, require_success
from tune.results.summary import plan_line
from tune.runtime.lifecycle import submit
from tune.runtime.worker.local_pool import LocalPool
from tune.storage import studies
from tune.storage.connecting import open_database
from tune.storage.outages import retry_on_outage
from tune.study.loading import find_study_file, load_study, with_baseline_inline

log = logging.getLogger("tune")
POLL_SECONDS = 0.5
OnProgress = Callable[[Status], None]


class Study(Exports):
    """A stored study. Get one from `start`, `open_study` or `list_studies`."""

    def __repr__(self) -> str:
        return f"<Study {self.name!r} in {self._db.name}>"

    def _repr_html_(self) -> str:
        """For a notebook."""
        from tune.web.notebook import summary_html

        return summary_html(self.status())

    def status(self) -> Status:
        """What `tune status --json` prints."""
        return read_status(self._db, self._stored())

    def trials(self, configs: bool = True) -> list[Trial]:
        """What `tune trials --format json` prints. Without `configs`, a large study takes much less memory."""
        return listing.list_trials(self._db, self._stored(), configs)

    def runs(self) -> list[Run]:
        """What `tune runs --format json` prints: every training, in the search and after it."""
        study = self._stored()
        return listing.list_runs(listing.read_ledger(self._db, study, configs=False), study.space)

    def run(self, workers: int | None = None, progress: OnProgress | None = None) -> None:
        """Run local workers until the study ends. Raises TuneError if it halts or no trial completes."""
        status = self.status()
        count = _worker_count(workers, status)
        if count and not status.finished:
            with LocalPool(self._db.url, self.name, count) as pool:
                self._wait(status, progress, pool.any_alive)
        require_success(self._stored())

    def wait(self, progress: OnProgress | None = None) -> Status:
        """Wait for other workers to end the study."""
        return self._wait(self.status(), progress, lambda: True)

    def _wait(self, status: Status, progress: OnProgress | None, can_go_on: Callable[[], bool]) -> Status:
        while not status.finished:
            alive = can_go_on()
            time.sleep(POLL_SECONDS)
            try:
                status = retry_on_outage(self.status)
            except studies.StudyNotFound as error:
                raise TuneError(f"{self.name} was deleted while it ran.") from error
            if progress:
                progress(status)
            if not alive and not status.finished:
                raise TuneError(f"Every local worker has left, and {self.name} is not finished.")
        return status

    def stop(self) -> None:
        """End the study on every worker. `start` resumes it."""
        submit.stop(self._db, self.name)

    def delete(self) -> None:
        """Remove the study with its trials, agents and files."""
        studies.delete_study(self._db, self._stored())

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
        submit.reopen_for_confirmation(self._db, self.name, changes)
        self.run(workers)


def _worker_count(workers: int | None, status: Status) -> int:
    if workers is not None:
        return whole_number("workers", workers, 0)
    trials_left = usable_cores() if status.budget is None else status.budget - status.trials_done
    useful = max(trials_left * status.runs_per_trial, status.extra_runs - status.extra_runs_done, 1)
    return min(usable_cores(), useful)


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
    keep_trials: bool = False,
    stored: bool = False,
) -> Study:
    """Create or resume a study and run it to its end. With `workers=0`, only submit it.

    `study` is a path, a shipped study's name, a stored study's name, or a dict in the study file's format.
    Each of `overrides` is `a.b=VALUE`. With `stored`, no file is read, even if one has the study's name.
    """
    if keep_trials and not from_study:
        raise InputError("--keep-trials needs --from, which names the study whose trials to keep.")
    budget = {"trials": trials, "timesteps": timesteps}
    overrides = [
        *as_list(overrides)[0],
        *(f"budget.{key}={value}" for key, value in budget.items() if value is not None),
    ]
    source = study if isinstance(study, dict) else os.fspath(study)
    started = None
    if stored:
        started = open_study(name or str(source), storage)
    elif isinstance(source, str) and name is None and find_study_file(source) is None:
        with contextlib.suppress(studies.StudyNotFound):
            started = open_study(source, storage)
    if started:
        submit.resume_stored(started._db, started.name, overrides, from_study)
    else:
        file = load_study(source, overrides)
        started = Study(open_database(storage, create=True), file.name if name is None else name)
        submit.submit(started._db, file, started.name, from_study, keep_trials=keep_trials)
    if not (status := started.status()).finished:
        log.info("%s", plan_line(status, started._stored()))
    started.run(workers)
    return started


def open_study(name: str, storage: str | None = None) -> Study:
    """`storage` is a database URL. The default is TUNE_STORAGE, or else SQLite under .tune/."""
    study = Study(open_database(storage), name)
    study._stored()
    return study


def list_studies(storage: str | None = None) -> list[Study]:
    """Every study in the database, the oldest first."""
    try:
        db = open_database(storage)
    except studies.StudyNotFound as error:
        log.info("%s", error)
        return []
    with db:  # a study connects again when it is asked
        return [Study(db, study.name) for study in studies.list_studies(db)]
