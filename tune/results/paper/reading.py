"""What a comparison needs of each run folder. It loads no agent, and none of the folder's code."""

import dataclasses
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tune.core.config import Config
from tune.core.errors import InputError
from tune.core.records import Evaluation
from tune.storage.folders import run_folder, tasks_folder
from tune.storage.folders.finding_runs import runs_in, unpacked
from tune.study.loading import StudyFile, load_study
from tune.study.tasks import TaskName

log = logging.getLogger("tune")
Settings = dict[str, str]  # each value as JSON, by its dotted key
_NOT_OF_THE_CONFIG = (
    "format",
    "seed",
    "engine",
    "device",
    "workdir",
    "tasks",
    "holdout_env",
    "env.repairs",
    "evaluation.deterministic",
)
_OF_THE_TASK = ("env.id", "test_env", "evaluation.scenarios", "evaluation.holdout_scenarios")


@dataclasses.dataclass(frozen=True, eq=False)
class FolderRun:
    folder: Path
    label: str | None  # the name that the caller gave its config
    config: Config
    settings: Settings  # what its config's other seeds share with it
    task_name: str
    task_settings: Settings  # what it is tested on
    task_range: tuple[float, float] | None
    evaluations: list[Evaluation]
    finished: bool


def read_runs(path: Path, label: str | None) -> Iterator[FolderRun]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with unpacked(path) as root:
        for _, folder in runs_in(root):
            name = path / folder.relative_to(root)
            if (folder / run_folder.CONFIG).is_file():
                yield _read_run(folder, name, label)
            elif folder == root:
                raise InputError(
                    f"{path} is not a run folder, and holds none. For a study, give --study NAME."
                )
            else:
                log.warning("Warning: %s has not begun to train, and is left out.", name)


def _read_run(folder: Path, name: Path, label: str | None) -> FolderRun:
    own, summary = load_study(folder / run_folder.CONFIG), run_folder.read_summary(folder)
    config = own.space.fixed_config()
    try:
        evaluations = [Evaluation.from_row(row) for row in summary.get("evaluations", [])]
    except TypeError as error:
        raise InputError(f"{name / run_folder.SUMMARY} is damaged: {error}.") from error
    study, task_name = _task_of(folder.resolve()) or (own, None)
    task, env = study.space.tasks.by_name[task_name], config.problem
    document = study.space.document if task_name else config.to_document()
    if not task_name and summary.get("train_seconds"):  # which gave each seed its own timesteps
        document["budget"] |= {"timesteps": None, "train_seconds": summary["train_seconds"]}
    further = {
        "code": _code_of(study),
        "began_at": summary.get("began_at"),
        "timesteps": {name: each.budget.timesteps for name, each in study.space.tasks.by_name.items()},
    }
    tested_on = {
        "name": task_name,
        "env": {"id": env} | task.env,
        "test_env": config.to_document().get("test_env"),
        "scenarios": [scenario.model_dump() for scenario in config.evaluation.scenarios],
        "range": task.range,
    }
    return FolderRun(
        name,
        label,
        config,
        dict(_flat(document | further, left_out=(*_NOT_OF_THE_CONFIG, *_OF_THE_TASK))),
        task_name or env,
        dict(_flat(tested_on)),
        task.range,
        evaluations,
        bool(summary.get("finished") and evaluations),
    )


def _task_of(folder: Path) -> tuple[StudyFile, TaskName] | None:
    if not tasks_folder.is_tasks_folder(folder.parent):
        return None
    study = load_study(folder.parent / tasks_folder.CONFIG)
    folders = study.space.tasks.folders_in(folder.parent)
    return next(((study, name) for name in folders if folders[name] == folder), None)


def _code_of(study: StudyFile) -> str | None:
    """The copy of a study's own code and data is named by its content."""
    name, _, digest = study.workdir.name.rpartition("-")
    return digest if name.endswith("files") else None


def _flat(tree: dict[str, Any], above: str = "", left_out: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if (name := f"{above}{key}") in left_out or value is None:
            continue
        if isinstance(value, dict):
            yield from _flat(value, f"{name}.", left_out)
        else:
            yield name, json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
