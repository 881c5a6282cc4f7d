"""Choose the trial to export, and write its config or its agent."""

from dataclasses import dataclass
from pathlib import Path

from tune.config.files.writing import versions_comment, write_config
from tune.config.schema import Config
from tune.config.scores import as_reward
from tune.config.space import read_config
from tune.errors import InputError, TuneError
from tune.protocol import run_folder
from tune.search.results.status import read_confirmed
from tune.search.results.summary import confirmation_lines
from tune.search.worker.retention import holdout_run_with_agent
from tune.storage import runs
from tune.storage.artifacts import kept as artifacts
from tune.storage.database import Database
from tune.storage.runs import Run, column, of_phase
from tune.storage.studies import StoredStudy, stored_bundle


@dataclass(frozen=True)
class Export:
    run: Run
    config: Config
    description: str  # which trial this is, and why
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


def choose_export(db: Database, study: StoredStudy, trial: int | None = None) -> Export:
    """The given trial, else the confirmed winner, else the best trial."""
    confirmed = read_confirmed(db, study)
    number = confirmed.trial if trial is None and confirmed else trial
    if number is None:
        found = runs.best_runs(db, study.id, 1)
        if not found:
            raise TuneError(f"{study.name} has no completed trial to export. {study.reason or ''}".strip())
    else:
        found = runs.find_runs(db, of_phase(study.id, "search"), column.number == min(number, 2**31 - 1))
        if not found:
            raise InputError(f"{study.name} has no trial {number}. `tune trials` lists them.")
    is_winner = confirmed is not None and found[0].number == confirmed.trial
    role = (
        ", the confirmed winner"
        if is_winner
        else ", the best of the search (not confirmed)"
        if trial is None
        else ""
    )
    metric = study.space.settings.evaluation.metric.name
    return _export_of(
        db, study, found[0], role, confirmation_lines(confirmed, metric) if confirmed and is_winner else []
    )


def _export_of(db: Database, study: StoredStudy, run: Run, role: str, verdict: list[str]) -> Export:
    with db.reading():
        attributes = db.optuna.get_trial_user_attrs(run.trial_id)
    if "config" not in attributes:
        raise InputError(f"The {run.label} of {study.name} has no config yet.")
    config, evaluation = read_config(attributes["config"]), study.space.settings.evaluation
    facts = [f"Study: {study.name}", f"{run.label.capitalize()}{role}"]
    if run.cost is None:
        facts.append(f"Outcome: {run.outcome or 'still running'}. {run.reason or ''}")
    else:
        score = f"{evaluation.score} {evaluation.metric.name}".capitalize()
        facts.append(f"{score}: {as_reward(run.cost, evaluation)} (cost {run.cost})")
    facts += [
        f"Seed: {config.seed}",
        *verdict,
        versions_comment(attributes.get("versions", study.versions)),
    ]
    return Export(run, config, run.label + role, facts, attributes.get("resumed", False))


def write_agent(db: Database, study: StoredStudy, export: Export, folder: Path) -> Export:
    """Write a run folder, and return the export of the run whose agent it holds."""
    run_folder.require_unused(folder)
    agent = artifacts.load(db, export.run, "agent")
    if agent is None:
        for run in holdout_run_with_agent(db, study, export.run.number):
            agent, export = artifacts.load(db, run, "agent"), _export_of(db, study, run, "", [])
    if agent is None:
        raise TuneError(
            f"The agent of {export.run.label} is not stored: only the best {study.space.settings.keep.agents} "
            "trials keep theirs. Export its config and run `tune train` on it."
        )
    run_folder.write_files(folder, run_folder.unpack(agent))
    write_config(folder / run_folder.CONFIG, export.config, export.comments, stored_bundle(db, study))
    return export
