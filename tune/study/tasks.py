"""A study's tasks: what each changes in a drawn config, and how their scores become one."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from tune.core.config import Scenario
from tune.core.errors import InputError, SpecError, nearest
from tune.core.objective import bounded, mean
from tune.core.text import as_file_name, printable
from tune.core.validation import Count, Number, Section, validated
from tune.study.distributions import distributions_in, draw_tree, parse_tree
from tune.study.merging import OVERLAYS, merge_env, merge_values
from tune.study.schema import Aggregate, Settings

MAX_TASKS = 100
MAX_NAME_LENGTH = 100
TaskName = str | None  # None is the one task of a study that names none
_AGGREGATE_NAMES = {"mean": "mean", "min": "worst", "iqm": "IQM"}


class _TaskBudget(Section):
    timesteps: Count | None = None


class _TaskEpisodes(Section):
    scenarios: list[Scenario] | None = None
    holdout_scenarios: list[Scenario] | None = None


class Task(Section):
    params: dict[str, Any] = {}
    env: dict[str, Any] = {}
    test_env: dict[str, Any] = {}
    holdout_env: dict[str, Any] = {}
    budget: _TaskBudget = _TaskBudget()
    evaluation: _TaskEpisodes = _TaskEpisodes()
    range: tuple[Number, Number] | None = None

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.range and not 0 < self.range[1] - self.range[0] < float("inf"):
            raise ValueError(f"range is [low, high] with low below high, not {list(self.range)}")
        return self

    def applied_to(self, values: dict[str, Any]) -> dict[str, Any]:
        """Merged over a config's plain values."""
        changes = self.model_dump(exclude_unset=True, exclude={"range"})
        merged = merge_values(values, {key: changes[key] for key in changes.keys() - {"env", *OVERLAYS}})
        if "env" in changes:
            merged["env"] = merge_env(values.get("env"), changes["env"])
        if self.budget.timesteps:
            merged["budget"].pop("train_seconds", None)
        for key in ("test_env", "holdout_env"):  # their nulls have yet to delete from the env below them
            if key in changes:
                merged[key] = _overlaid(values.get(key, {}), changes[key])
        return dict(merged)


def _overlaid(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _overlaid(base.get(key), value) for key, value in over.items()}


@dataclass(frozen=True)
class Tasks:
    """Scores here run in the metric's own direction."""

    by_name: dict[TaskName, Task]
    seeds: int = 1
    aggregate: Aggregate = "mean"
    sign: int = 1

    @property
    def names(self) -> list[TaskName]:
        return list(self.by_name)

    @property
    def named(self) -> bool:
        return None not in self.by_name

    @property
    def runs_per_trial(self) -> int:
        return len(self.by_name) * self.seeds

    @property
    def is_plain(self) -> bool:
        """Whether a trial is its one run, with that run's own curve and cost."""
        return not self.named and self.seeds == 1

    def scaled(self, name: TaskName, score: float) -> float:
        span = self.by_name[name].range
        return score if span is None else bounded((score - span[0]) / (span[1] - span[0]))

    def means(self, scores: Iterable[tuple[TaskName, float]]) -> dict[TaskName, float]:
        """Each task's mean over its runs, for the tasks that have any."""
        by_task: dict[TaskName, list[float]] = {}
        for name, score in scores:
            by_task.setdefault(name, []).append(score)
        return {name: mean(by_task[name]) for name in self.by_name if name in by_task}

    def combined(self, scores: Iterable[tuple[TaskName, float]] | Mapping[TaskName, float]) -> float:
        """The aggregate of some runs' scores, each given with its task."""
        means = self.means(scores.items() if isinstance(scores, Mapping) else scores)
        worst_first = sorted((self.scaled(*item) for item in means.items()), reverse=self.sign < 0)
        if self.aggregate == "min":
            return worst_first[0]
        trimmed = len(worst_first) // 4 if self.aggregate == "iqm" else 0
        return mean(worst_first[trimmed : len(worst_first) - trimmed])

    def measure(self, metric: str) -> str:
        """What the aggregate is called, such as "mean scaled reward"."""
        if not self.named:
            return metric
        scaled = "scaled " if any(task.range for task in self.by_name.values()) else ""
        return f"{_AGGREGATE_NAMES[self.aggregate]} {scaled}{metric}"

    def folders_in(self, parent: Path) -> dict[TaskName, Path]:
        """A run folder for each task."""
        return {name: parent / as_file_name(name) if name else parent for name in self.by_name}

    def require_one_scale(self, env_ids: Mapping[TaskName, str]) -> None:
        differ = len(set(env_ids.values())) > 1
        cause = "the tasks' envs differ" if differ else "another task has one"
        if differ or any(task.range for task in self.by_name.values()):
            for name in (name for name, task in self.by_name.items() if task.range is None):
                raise SpecError(
                    ("tasks", str(name)),
                    f"it needs a range, since {cause}, and the largest "
                    "scores would outweigh the rest. Write `range: [LOW, HIGH]` with a poor and a good score on "
                    f"{env_ids[name]}, the lower first.",
                )

    @contextlib.contextmanager
    def blaming(self, name: TaskName) -> Iterator[None]:
        """Put a fault of a task's config at that task's key, or at the part of it that the task wrote."""
        try:
            yield
        except SpecError as error:
            if name is None:
                raise
            written = self.by_name[name].model_dump(exclude_unset=True)
            if len(error.path) > 1 and error.path[1] in written.get(str(error.path[0]), ()):
                raise SpecError(("tasks", name, *error.path), error.problem) from error
            if error.path[:1] in (("params",), ("callbacks",), ("evaluation",)):  # the same in every task
                raise SpecError(error.path, f"on the task {name}, {error.problem}") from error
            raise SpecError(("tasks", name), str(error)) from error

    def require_known(self, name: str) -> None:
        if name not in self.by_name:
            hint = nearest(name, map(str, self.by_name)) if self.named else "It has no tasks."
            raise InputError(f"The study has no task {name!r}. {hint}")


def read_tasks(section: Any, settings: Settings, keys: tuple[str, ...]) -> Tasks:
    by_name: dict[TaskName, Task] = {None: Task()}
    if section is not None:
        if not isinstance(section, dict) or not section:
            raise SpecError(
                ("tasks",), "must map each task's name to what it changes, as in `fold1: {env: ...}`."
            )
        if len(section) > MAX_TASKS:
            raise SpecError(("tasks",), f"a study may have {MAX_TASKS} tasks, not {len(section)}.")
        by_name = {name: _read_task(name, changes, keys) for name, changes in section.items()}
        folders: dict[str, str] = {}
        for name in section:
            if (other := folders.setdefault(as_file_name(name).casefold(), name)) != name:
                raise SpecError(
                    ("tasks", name), f"its run folder would be that of {other!r}. Rename one of them."
                )
    return Tasks(by_name, settings.seeds_per_trial, settings.aggregate, settings.evaluation.metric.sign)


def _read_task(name: str, changes: Any, keys: tuple[str, ...]) -> Task:
    path = ("tasks", name)
    if not name.strip() or len(name) > MAX_NAME_LENGTH or printable(name) != name:
        raise SpecError(path, f"a task's name is 1 to {MAX_NAME_LENGTH} printable characters.")
    if changes is None:
        raise SpecError(path, "there is no such task to remove. For one that changes nothing, write {}.")
    tree = parse_tree(changes, path, path)
    for found in distributions_in(tree):
        raise SpecError(
            path,
            f"{found.name} cannot be searched. Search it outside `tasks`, in the part that all tasks share.",
        )
    task = validated(Task, draw_tree(tree, lambda found: None), path)
    for key in task.model_fields_set - {"budget", "range", *keys}:
        raise SpecError((*path, key), f"a task of this study can change only {', '.join(keys)} and budget.")
    return task
