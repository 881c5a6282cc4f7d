"""A folder that holds a run folder for each task of one config, beside that config."""

from pathlib import Path

from tune.core.text import number
from tune.study.loading import load_study
from tune.study.tasks import TaskName

CONFIG = "tasks.yaml"


def is_tasks_folder(path: Path) -> bool:
    return (path / CONFIG).is_file()


def run_folders_in(folder: Path) -> dict[TaskName, Path]:
    return load_study(folder / CONFIG).space.tasks.folders_in(folder)


def aggregate_line(folder: Path, scores: dict[TaskName, float]) -> str | None:
    """None unless these are the scores of all the tasks of such a folder."""
    space = load_study(folder / CONFIG).space if is_tasks_folder(folder) else None
    if space is None or scores.keys() != set(space.tasks.names):
        return None
    measure = space.tasks.measure(space.settings.evaluation.metric.name)
    return f"{folder}: {measure} {number(space.tasks.combined(scores))} over {len(scores)} tasks"
