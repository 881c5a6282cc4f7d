"""Start, follow and confirm studies."""

import contextlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tune.api import PathLike
from tune.api.arguments import as_list, hours_in, whole_number
from tune.api.exports import Exports
from tune.core.errors import InputError, TuneError
from tune.core.machine import usable_cores
from tune.results import listing
from tune.results.listing import Run, Trial
from tune.results.status import Status, read_status, require_success
from tune.results.summary import plan_line
from tune.runtime.process.launcher import ForkServer
from tune.storage import studies
from tune.storage.connecting import open_database
from tune.storage.outages import retry_on_outage
from tune.storage.workers import why_none_can_run
from tune.study.loading import Flag, find_study_file, load_study, with_baseline_inline

log = logging.getLogger("tune")
POLL_SECONDS = (0.1, 0.5)  # The pause grows from the first to the second.
OnProgress = Callable[[Status], None]


class Study(Exports):
    """A stored study. Get one from `start`, `open_study` or `list_studies`."""

    _server: ForkServer | None = None  # The study's check has warmed it.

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
        self._work(workers, progress)
        require_success(self._stored())

    def _work(self, workers: int | None, progress: OnProgress | None, forking: bool = False) -> None:
        from tune.runtime.worker.local_pool import LocalPool, default_count

        status = self.status()
        if (workers is not None and not whole_number("workers", workers, 0)) or status.finished:
            return
        count = workers or default_count(self._stored(), _useful_workers(status))
        if forking:
            self._db.close()  # It connects again when it is asked.
        server, self._server = self._server or ForkServer(), None
        with (
            contextlib.closing(server),
            LocalPool(self._db.url, self.name, count, server, server.has_run_a_job, forking) as pool,
        ):
            self._wait(status, progress, pool.any_alive)

    def wait(self, progress: OnProgress | None = None) -> Status:
        """Wait for other workers to end the study."""
        return self._wait(self.status(), progress, lambda: True)

    def _wait(self, status: Status, progress: OnProgress | None, can_go_on: Callable[[], bool]) -> Status:
        said, pause = set[str](), POLL_SECONDS[0]
        while not status.finished:
            alive = can_go_on()
            time.sleep(pause)
            pause = min(1.2 * pause, POLL_SECONDS[1])
            try:
                status = retry_on_outage(self.status)
            except studies.StudyNotFound as error:
                raise TuneError(f"{self.name} was deleted while it ran.") from error
            if progress:
                progress(status)
            if status.finished:
                break
            stuck = why_none_can_run(status.workers)
            if not alive and stuck:
                raise TuneError(f"{stuck}\n{self.name} stays submitted, for a worker that can.")
            if not alive and all(worker.silent for worker in status.workers):
                raise TuneError(f"Every local worker has left, and {self.name} is not finished.")
            refusals = {f"{w.id} cannot run this study: {w.refusal}" for w in status.workers if w.refusal}
            for line in sorted(({stuck} if stuck else refusals) - said):
                log.warning("%s", line)
                said.add(line)
        return status

    def stop(self) -> None:
        """End the study on every worker. `start` resumes it."""
        from tune.runtime.lifecycle import submit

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
        timesteps: int | None = None,
    ) -> None:
        """Confirm a search that has ended, or add runs. `baseline` is "defaults" or a config file."""
        from tune.runtime.lifecycle import submit

        given = {
            "runs": runs,
            "holdout": holdout,
            "timesteps": timesteps,
            "baseline": baseline and os.fspath(baseline),
        }
        changes = {key: value for key, value in given.items() if value is not None}
        changes = with_baseline_inline({"confirm": changes}, Path.cwd())["confirm"]
        submit.reopen_for_confirmation(self._db, self.name, changes)
        self.run(workers)


def _useful_workers(status: Status) -> int:
    trials_left = usable_cores() if status.budget is None else status.budget - status.trials_done
    return max(trials_left * status.runs_per_trial, status.extra_runs - status.extra_runs_done, 1)


def run_in_command(study: Study, workers: int | None, progress: OnProgress) -> TuneError | None:
    """`Study.run` for the `tune` command. It returns the error about the result, which is printed after it."""
    study._work(workers, progress, forking=True)
    try:
        require_success(study._stored())
    except TuneError as error:
        return error
    return None


def start(
    study: PathLike | dict[str, Any] | None = None,
    *,
    env: str | None = None,
    time: str | None = None,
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
    `env` alone stands for a study with `algo: auto`, and `time`, such as "3m", is its deadline.
    Each of `overrides` is `a.b=VALUE`. With `stored`, no file is read, even if one has the study's name.
    """
    study, name, overrides = with_env(study, name, with_budget(overrides, trials, timesteps, time), env)
    with submitted(study, name, storage, workers, overrides, from_study, keep_trials, stored) as started:
        started.run(workers)
    return started


def with_env(
    study: PathLike | dict[str, Any] | None, name: str | None, overrides: list[str], env: str | None
) -> tuple[PathLike | dict[str, Any], str | None, list[str]]:
    """With no study, the env is all of one, and names it."""
    if study is not None:
        flags = [Flag("--env", f"env.id={json.dumps(env, ensure_ascii=False)}")] if env else []
        return study, name, [*flags, *overrides]
    if not env:
        raise InputError("Say what to tune: an env, as in --env Pendulum-v1, or a study, as in --study ppo.")
    return {"env": env}, re.split("[:/]", env)[-1] if name is None else name, overrides


def with_budget(
    overrides: Sequence[str], trials: int | None, timesteps: int | None, time: str | None
) -> list[str]:
    budget = {
        "--trials": ("trials", trials),
        "--timesteps": ("timesteps", timesteps),
        "--time": ("total_hours", None if time is None else hours_in(time)),
    }
    flags = [
        Flag(option, f"budget.{key}={value}") for option, (key, value) in budget.items() if value is not None
    ]
    return [*as_list(overrides)[0], *flags]


@contextlib.contextmanager
def submitted(
    study: PathLike | dict[str, Any],
    name: str | None,
    storage: str | None,
    workers: int | None,
    overrides: Sequence[str],
    from_study: str | None,
    keep_trials: bool,
    stored: bool,
) -> Iterator[Study]:
    """The first half of `start`. Within the block, the study's workers take over its check's fork server."""
    if keep_trials and not from_study:
        raise InputError("--keep-trials needs --from, which names the study whose trials to keep.")
    source = study if isinstance(study, dict) else os.fspath(study)
    started = None
    if stored:
        started = open_study(name or str(source), storage)
    elif isinstance(source, str) and name is None and find_study_file(source) is None:
        with contextlib.suppress(studies.StudyNotFound):
            started = open_study(source, storage)
    with contextlib.closing(ForkServer()) as server:
        file = None if started else load_study(source, overrides)
        if file:
            server.warm_up(file.space.trainer.config_type.trainer)
        # It imports Optuna, while the server loads the trainer's libraries.
        from tune.runtime.lifecycle import submit

        if started:
            submit.resume_stored(started._db, started.name, overrides, from_study)
        else:
            assert file
            started = Study(open_database(storage, create=True), file.name if name is None else name)
            submit.submit(started._db, file, started.name, from_study, server, keep_trials, workers == 0)
        if not (status := started.status()).finished:
            log.info("%s", plan_line(status, started._stored()))
        started._server = server
        yield started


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
