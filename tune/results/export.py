"""Choose the trial to export, and write its config or its agents."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune.core.errors import InputError, TuneError
from tune.core.findings import unsilenced, warning_lines
from tune.results.confirmed import confirmed_of
from tune.results.summary import confirmation_lines
from tune.results.winner import agent_runs
from tune.search.rounds import task_scores
from tune.storage import attempts, runs, trials
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.folders import run_folder, tasks_folder
from tune.storage.folders.writing import versions_comment, write_document
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy, stored_bundle
from tune.storage.trials import Trial
from tune.study.tasks import TaskName


@dataclass(frozen=True)
class Choice:
    trial: Trial
    role: str  # why this one, to follow its name
    verdict: list[str]


@dataclass(frozen=True)
class Export:
    document: dict[str, Any]
    description: str  # which trial or run this is, and why
    facts: list[str]  # where it comes from and what it scored
    resumed: bool

    @property
    def comments(self) -> list[str]:
        """For a file that `tune train` reads."""
        if self.resumed:
            return [
                *self.facts,
                "This run resumed from a checkpoint, so training it again gives other rewards.",
            ]
        return [
            *self.facts,
            "`tune train` on this file gives the same rewards, on the same machine and versions.",
        ]


def choose_trial(db: Database, study: StoredStudy, number: int | None = None) -> Choice:
    """The given trial, else the confirmed winner, else the best trial."""
    confirmed = confirmed_of(db, study, runs.after_search(db, study.id))
    if number is None and not confirmed:
        for best in trials.best(db, study.id, 1):
            return Choice(best, ", the best of the search (not confirmed)", [])
        raise TuneError(f"{study.name} has no completed trial to export. {study.life.reason or ''}".strip())
    trial = trials.numbered(db, study.id, confirmed.trial if confirmed and number is None else number or 0)
    if trial is None:
        raise InputError(f"{study.name} has no trial {number}. `tune trials` lists them.")
    if not confirmed or trial.number != confirmed.trial:
        return Choice(trial, "", [])
    metric = study.space.settings.evaluation.metric.name
    return Choice(
        trial,
        ", the confirmed winner",
        confirmation_lines(confirmed, metric, study.space.tasks.measure(metric)),
    )


def export_config(db: Database, study: StoredStudy, choice: Choice, task: str | None = None) -> Export:
    """One task's plain config. Without `task`, a study that has tasks keeps them all."""
    space, trial = study.space, choice.trial
    own = runs.of_trials(db, [trial.id])
    if task is not None or not space.tasks.named:
        return export_run(db, study, _first_run(study, trial, own, task), choice)
    scores = [f"  {name}: {score}" for name, score in task_scores(own, space).items()]
    details = _begun(db, study, own[0])
    facts = facts_of(
        study, trial.label + choice.role, [_result(study, trial), *scores], details, choice.verdict
    )
    first_seed = attempts.of_runs(db, [run.id for run in own if not run.repeat])
    begun = {run.task: runs.details(db, run.id).config for run in own if not run.repeat}
    document = space.document_of(trial.params or {}, (details.config or {})["seed"], begun)
    return Export(document, trial.label + choice.role, facts, any(attempt.resumed for attempt in first_seed))


def _first_run(study: StoredStudy, trial: Trial, own: list[Run], task: TaskName) -> Run:
    if task is not None:
        study.space.tasks.require_known(task)
    for run in own:
        if run.task == task:
            return run
    raise InputError(f"The {trial.label} of {study.name} has not run on {task}. Export it without --task.")


def _result(study: StoredStudy, ended: Trial | Run) -> str:
    evaluation, tasks = study.space.settings.evaluation, study.space.tasks
    if ended.cost is None:
        return f"Outcome: {ended.outcome or 'still running'}. {ended.reason or ''}"
    score = f"{evaluation.score} {evaluation.metric.name}"
    if isinstance(ended, Trial) and not tasks.is_plain:
        score = f"the trial's {tasks.measure(evaluation.metric.name)} over its {tasks.runs_per_trial} runs"
    return f"{score[0].upper()}{score[1:]}: {evaluation.objective.as_score(ended.cost)} (cost {ended.cost})"


def _begun(db: Database, study: StoredStudy, run: Run) -> runs.Details:
    details = runs.details(db, run.id)
    if details.config is None:
        raise InputError(f"The trial {run.trial} of {study.name} has no config yet.")
    return details


def facts_of(
    study: StoredStudy, label: str, results: list[str], details: runs.Details, verdict: Sequence[str]
) -> list[str]:
    return [
        f"Study: {study.name}",
        f"{label[0].upper()}{label[1:]}",
        *results,
        f"Seed: {(details.config or {})['seed']}",
        *verdict,
        *warning_lines(unsilenced(study.warnings, study.space.settings.silence)),
        versions_comment(details.versions or study.versions),
    ]


def export_run(
    db: Database, study: StoredStudy, run: Run, choice: Choice | None = None, verdict: Sequence[str] = ()
) -> Export:
    details, last = _begun(db, study, run), attempts.of_runs(db, [run.id])[-1]
    label = run.label(last.number) + (choice.role if choice else "")
    results = [] if choice and study.space.tasks.is_plain else [_result(study, run)]
    results += [_result(study, choice.trial)] if choice else []
    facts = facts_of(study, label, results, details, choice.verdict if choice else verdict)
    return Export(details.config or {}, label, facts, last.resumed)


def write_agents(
    db: Database, study: StoredStudy, choice: Choice, folder: Path, task: str | None = None
) -> str:
    """A run folder, or one for each task inside `folder`. Returns which runs trained them."""
    tasks = study.space.tasks
    if task is not None:
        tasks.require_known(task)
    folders = {task: folder} if task is not None or not tasks.named else tasks.folders_in(folder)
    chosen = agent_runs(db, study, choice.trial)
    run_folder.require_unused(folder)
    if not folders.keys() <= chosen.keys():
        raise _not_stored(study, choice)
    exports = [write_agent(db, study, chosen[name], target, choice) for name, target in folders.items()]
    if folders.keys() == {task}:
        return exports[0].description
    whole = export_config(db, study, choice)
    write_document(folder / tasks_folder.CONFIG, whole.document, whole.comments, stored_bundle(db, study))
    return f"{whole.description}, for each of its tasks"


def write_agent(db: Database, study: StoredStudy, run: Run, folder: Path, choice: Choice) -> Export:
    """The run folder of one of the chosen trial's runs."""
    return write_run(db, study, run, folder, choice if run.phase == "search" else None)


def write_run(
    db: Database, study: StoredStudy, run: Run, folder: Path, choice: Choice | None = None
) -> Export:
    export = export_run(db, study, run, choice)
    if (agent := kept.open_of_run(db, run.id, "agent")) is None:
        raise TuneError(f"The agent of {export.description} is no longer stored.")
    try:
        run_folder.unpack_into(folder, agent)
    except run_folder.DamagedArchive as error:
        raise TuneError(f"The stored agent of {export.description} is damaged: {error}.") from error
    write_document(folder / run_folder.CONFIG, export.document, export.comments, stored_bundle(db, study))
    return export


def _not_stored(study: StoredStudy, choice: Choice) -> TuneError:
    return TuneError(
        f"The agent of {choice.trial.label} is not stored: only the best {study.space.settings.keep.agents} "
        "trials keep theirs. Export its config and run `tune train` on it."
    )
