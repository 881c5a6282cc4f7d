"""Export what was trained after the winner was chosen: the baseline's config, and every holdout run."""

import logging
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tune.core.errors import InputError, TuneError
from tune.core.text import counted
from tune.results import export
from tune.results.export import Export
from tune.search.rounds import Round, rounds_of
from tune.storage import runs, trials
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.folders import run_folder, tasks_folder
from tune.storage.folders.writing import write_document
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy, stored_bundle
from tune.study.distributions import is_distribution
from tune.study.merging import merge_documents

log = logging.getLogger("tune")
Document = dict[str, Any]


def export_baseline(db: Database, study: StoredStudy, task: str | None = None) -> Export:
    """The config of its first run, or of its first on each task."""
    chosen, tasks = _baseline_round(db, study), study.space.tasks
    if task is not None:
        tasks.require_known(task)
    verdict = export.choose_trial(db, study).verdict
    if task is None and tasks.named:
        return _export_of_round(db, study, chosen, verdict)
    return export.export_run(db, study, next(run for run in chosen.runs if run.task == task), verdict=verdict)


def write_baseline_agents(db: Database, study: StoredStudy, folder: Path, task: str | None = None) -> str:
    """The agents that `export_baseline` is the config of."""
    chosen, config = _baseline_round(db, study), export_baseline(db, study, task)
    own = [run for run in chosen.runs if task in (None, run.task)]
    if not {run.id for run in own} <= kept.holders(db, study.id)["agent"]:
        raise TuneError("The baseline's agent is not stored. Export its config and run `tune train` on it.")
    run_folder.require_unused(folder)
    for run in own:
        export.write_run(db, study, run, folder if task else study.space.tasks.folders_in(folder)[run.task])
    if "tasks" in config.document:
        write_document(
            folder / tasks_folder.CONFIG, config.document, config.comments, stored_bundle(db, study)
        )
    return config.description


def _baseline_round(db: Database, study: StoredStudy) -> Round:
    present = [
        run for run in runs.after_search(db, study.id) if run.trial_id and run.trial == study.life.winner
    ]
    for each in rounds_of(present, "baseline"):
        if each.is_completed(study.space.tasks):
            return each
    confirm = study.space.settings.confirm
    if confirm and confirm.baseline:
        raise TuneError(f"No run of the baseline of {study.name} has completed. `tune runs` lists them.")
    raise InputError(f"{study.name} has no baseline. `tune confirm --baseline defaults` trains one.")


def write_runs(db: Database, study: StoredStudy, parent: Path) -> list[Path]:
    """A run folder for each holdout and baseline run. One that an earlier export wrote is left as it is."""
    later = [run for run in runs.after_search(db, study.id) if run.phase in ("holdout", "baseline")]
    holders = kept.holders(db, study.id)["agent"]
    stored = [run for run in later if run.id in holders and run.outcome == "completed"]
    if not stored:
        cause = (
            "stored no agent of its holdout runs"
            if any(run.outcome for run in later)
            else "no holdout run yet"
        )
        raise TuneError(
            f"{study.name} has {cause}. `tune confirm` trains them, and keeps them unless keep.agents is 0."
        )
    places = list(_places(db, study, later, parent))
    folders = {
        run.id: study.space.tasks.folders_in(place)[run.task] for each, place in places for run in each.runs
    }
    new = [run for run in stored if not _is_in(db, run, folders[run.id])]
    for run in new:
        run_folder.require_unused(folders[run.id])
    for run in new:
        export.write_run(db, study, run, folders[run.id])
    for each, place in places if study.space.tasks.named else ():
        if place.is_dir() and not tasks_folder.is_tasks_folder(place):
            whole = _export_of_round(db, study, each, [])
            write_document(
                place / tasks_folder.CONFIG, whole.document, whole.comments, stored_bundle(db, study)
            )
    left_out = Counter(run.outcome or "not ended" for run in later if run not in stored)
    for outcome, count in left_out.items():
        cause = "no stored agent" if outcome == "completed" else outcome.replace("_", " ")
        log.warning("Warning: a table of these folders leaves out %s: %s.", counted(count, "run"), cause)
    return [folders[run.id] for run in stored]


def _places(db: Database, study: StoredStudy, later: list[Run], parent: Path) -> Iterator[tuple[Round, Path]]:
    """A later confirmation changes none of these names, so it can be exported into the same folder."""
    for each in (*rounds_of(later, "holdout"), *rounds_of(later, "baseline")):
        config = next(filter(None, (runs.details(db, run.id).config for run in each.runs)), None)
        if config:
            name = f"trial_{each.trial}" if each.phase == "holdout" else "baseline"
            yield each, parent / name / f"seed_{config['seed']}"


def _is_in(db: Database, run: Run, folder: Path) -> bool:
    summary = folder / run_folder.SUMMARY
    if not (summary.is_file() and (folder / run_folder.CONFIG).is_file()):
        return False
    agent = kept.open_of_run(db, run.id, "agent")
    return agent is not None and zipfile.Path(agent, summary.name).read_bytes() == summary.read_bytes()


def _export_of_round(db: Database, study: StoredStudy, each: Round, verdict: list[str]) -> Export:
    """One config that keeps the study's tasks."""
    begun = {run.task: config for run in each.runs if (config := runs.details(db, run.id).config)}
    parts = [export.export_run(db, study, run, verdict=verdict) for run in each.runs if run.task in begun]
    if each.phase == "baseline":
        label, document = "the baseline", _baseline_document(study, begun)
    else:
        trial, seed = trials.get(db, each.trial_id or 0), parts[0].document["seed"]
        lengths = {task: {"budget": {"timesteps": own["budget"]["timesteps"]}} for task, own in begun.items()}
        label = trial.label
        document = merge_documents(
            study.space.document_of(trial.params or {}, seed, begun), {"tasks": lengths}
        )
    facts = export.facts_of(study, label, [], runs.details(db, each.runs[0].id), verdict)
    return Export(document, label, facts, any(part.resumed for part in parts))


def _baseline_document(study: StoredStudy, configs: dict[str | None, Document]) -> Document:
    """What the tasks' configs share, with the rest under `tasks`. What a task cannot hold is resolved again."""
    space, shared = study.space, _shared(list(configs.values()))
    tasks = {}
    for name, config in configs.items():
        own = {key: part for key, part in _beyond(config, shared).items() if key in space.trainer.task_keys}
        episodes = {
            key: value for key, value in own.pop("evaluation", {}).items() if key.endswith("scenarios")
        }
        own |= {"evaluation": episodes, "range": list(space.tasks.by_name[name].range or ())}
        tasks[name] = {key: part for key, part in own.items() if part}
        tasks[name]["budget"] = {"timesteps": config["budget"]["timesteps"]}
    baseline = space.settings.confirm and space.settings.confirm.baseline
    params = ((baseline and baseline.params) or {}) | shared.get("params", {})
    return shared | {"params": params, "tasks": tasks, "aggregate": space.tasks.aggregate}


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and not is_distribution(value)


def _shared(trees: list[Document]) -> Document:
    shared = {}
    for key in (key for key in trees[0] if all(key in tree for tree in trees)):
        values = [tree[key] for tree in trees]
        if all(map(_is_section, values)):
            shared[key] = _shared(values)
        elif all(value == values[0] for value in values):
            shared[key] = values[0]
    return shared


def _beyond(tree: Document, shared: Document) -> Document:
    return {
        key: _beyond(value, shared[key]) if key in shared else value
        for key, value in tree.items()
        if key not in shared or value != shared[key]
    }
