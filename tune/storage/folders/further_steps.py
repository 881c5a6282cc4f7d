"""Plan the run that `tune train DIR --more N` makes. It imports no torch."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tune.core.config import RunBudget
from tune.core.errors import InputError
from tune.core.messages import GoingOn
from tune.storage.folders import run_folder, tasks_folder
from tune.storage.folders.finding_runs import unpacked
from tune.storage.folders.folder_plan import PlannedRun, planned_run, resume_command
from tune.study.loading import load_study


@contextlib.contextmanager
def planned_further_steps(source: Path, more: int, out: Path | None) -> Iterator[list[PlannedRun]]:
    with unpacked(source) as folder, _planned(folder, more, out) as plans:
        yield plans


@contextlib.contextmanager
def _planned(source: Path, more: int, out: Path | None) -> Iterator[list[PlannedRun]]:
    if tasks_folder.is_tasks_folder(source):
        first = next(iter(tasks_folder.run_folders_in(source).values()))
        raise InputError(f"{source} has a run for each task, and --more takes one of them, such as {first}.")
    run_folder.require_run_folder(source)
    summary = run_folder.read_summary(source)
    if not summary.get("finished"):
        raise InputError(f"{source} has not finished. Go on with `{resume_command(source)}` first.")
    if not (source / run_folder.FINAL_MODEL).is_file():
        raise InputError(f"{source} has no {run_folder.FINAL_MODEL}, the agent that --more goes on from.")
    study = load_study(source / run_folder.CONFIG)
    before, done = study.space.fixed_config(), summary["evaluations"][-1]["timesteps"]
    # A target that it has reached would end the new run at its first evaluation.
    config = before.model_copy(update={"budget": RunBudget(timesteps=done + more)})
    with planned_run(study, config, out, resume=False) as plan:
        yield [replace(plan, going_on=GoingOn(source.resolve(), done, before.budget.timesteps))]
