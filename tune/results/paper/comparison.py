"""Compare configs by the scores of their runs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tune.core.errors import InputError, nearest
from tune.core.objective import SCORE_MEANINGS, bounded
from tune.core.text import number
from tune.results.paper import estimates, grouping
from tune.results.paper.estimates import Estimate
from tune.results.paper.reading import FolderRun
from tune.results.recorded import metrics_at_score

Range = tuple[float, float]
FEW_RUNS = 10


@dataclass(frozen=True)
class Row:
    config: str
    task: str | None
    """It is null for all the tasks together, each scaled by its range if it has one."""
    runs: int
    left_out: int
    """Further runs, which have no score."""
    mean: Estimate | None
    iqm: Estimate | None
    metrics: dict[str, Estimate]
    """The means of `evaluation.record`, at the scored evaluations."""


@dataclass(frozen=True)
class Improvement:
    """The probability that a run of `config` beats a run of `against` on one of the tasks that both have."""

    config: str
    against: str
    tasks: int
    probability: Estimate


@dataclass(frozen=True)
class Curve:
    config: str
    task: str
    steps: list[int]
    mean: list[float]
    low: list[float]
    high: list[float]


@dataclass(frozen=True)
class Comparison:
    metric: str
    scaled: bool
    """Whether the rows of all the tasks are scaled by ranges."""
    method: str
    """The table's caption."""
    rows: list[Row]
    improvements: list[Improvement]
    curves: list[Curve]
    notes: list[str]


@dataclass(frozen=True)
class _Cell:
    """One config on one task."""

    runs: list[FolderRun]  # those that have a score
    scores: list[float]
    metrics: dict[str, list[float]]
    left_out: int


def compare(found: Sequence[FolderRun], score: str | None, ranges: Mapping[str, Range]) -> Comparison:
    runs, notes = _without_copies(found)
    metric, score = runs[0].config.evaluation.metric, _common_score(runs, score)
    scores = {run: value for run in runs if (value := _score_of(run, score)) is not None}
    notes += [f"{run.folder} is left out: {_why_unscored(run)}." for run in runs if run not in scores]
    if not scores:
        raise InputError(f"No run has a score. {notes[-1]}")
    configs, tasks = grouping.by_config(runs), grouping.by_task(runs)
    cells: dict[str, dict[str, _Cell]] = {config: {} for config in configs}
    for config, task in itertools.product(configs, tasks):
        if own := [run for run in configs[config] if run in tasks[task]]:
            scored = [run for run in own if run in scores]
            values = [scores[run] for run in scored]
            cells[config][task] = _Cell(scored, values, _recorded(scored, score), len(own) - len(scored))

    rows = [
        _row(config, task, [own[task]], [None])
        for task in tasks
        for config, own in cells.items()
        if task in own
    ]
    spans = _ranges(tasks, ranges)
    if len(tasks) > 1:
        overall, why_not = _overall_rows(cells, tasks, spans)
        rows, notes = rows + overall, notes + why_not
    method = (
        f"{'Higher' if metric.sign > 0 else 'Lower'} {metric.name} is better. A run's score is {SCORE_MEANINGS[score]}"
        f"{' within the constraints' if any(run.config.evaluation.constraints for run in runs) else ''}. "
        f"The intervals are 95% percentile intervals from {estimates.DRAWS:,} bootstrap draws of each task's runs."
    )
    if any(row.task is None for row in rows) and any(spans.values()):
        ends = (f"{task} from {number(span[0])} to {number(span[1])}" for task, span in spans.items() if span)
        method += f" Over all tasks, scores are scaled to run from 0 to 1: {', '.join(ends)}."
    return Comparison(
        metric.name,
        any(spans.values()),
        method,
        rows,
        list(_improvements(cells, metric.sign)),
        [
            _curve(config, task, cell.runs)
            for config in cells
            for task, cell in cells[config].items()
            if cell.runs
        ],
        [*notes, *_cautions(rows, tasks, score), *_differences(configs, tasks)],
    )


def _without_copies(found: Sequence[FolderRun]) -> tuple[list[FolderRun], list[str]]:
    """A run that counted twice would make an interval too narrow."""
    runs: list[FolderRun] = []
    notes = []
    for run in found:
        same = (other for other in runs if (other.evaluations, other.config) == (run.evaluations, run.config))
        if (first := next(same, None)) is None:
            runs.append(run)
        elif first.folder.resolve() != run.folder.resolve():
            notes.append(
                f"{run.folder} counts once with {first.folder}: it has the same config, seed and rewards."
            )
    return runs, notes


def _common_score(runs: Sequence[FolderRun], asked: str | None) -> str:
    first = runs[0].config.evaluation
    for run in runs:
        own, pair = run.config.evaluation, f"{runs[0].folder} and {run.folder}"
        if own.metric != first.metric:
            goals = " against ".join(f"{each.metric.goal} {each.metric.name}" for each in (first, own))
            raise InputError(f"{pair} are scored by different metrics: {goals}. Report on each by itself.")
        if own.score != first.score and not asked:
            raise InputError(
                f"{pair} differ in evaluation.score: {first.score} and {own.score}. Give --score."
            )
    return asked or first.score


def _score_of(run: FolderRun, score: str) -> float | None:
    evaluation = run.config.evaluation.model_copy(update={"score": score})
    rewards = [each.score for each in run.evaluations if each.is_feasible(evaluation)]
    if not (run.finished and rewards and all(map(math.isfinite, rewards))):
        return None
    return bounded(evaluation.objective.score_of(rewards))


def _recorded(runs: Sequence[FolderRun], score: str) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for run in runs:
        settings = run.config.evaluation.model_copy(update={"score": score})
        points = [each for each in run.evaluations if each.is_feasible(settings)]
        curves = {
            metric.name: [each.metrics.get(metric.name) for each in points] for metric in settings.record
        }
        for name, value in metrics_at_score(
            settings.objective, [each.score for each in points], None, curves
        ).items():
            found.setdefault(name, []).append(bounded(value))
    return found


def _why_unscored(run: FolderRun) -> str:
    if not run.finished:
        return f"it failed, was stopped or still runs, after {len(run.evaluations)} evaluations"
    is_finite = all(math.isfinite(each.score) for each in run.evaluations)
    return "no evaluation kept within the constraints" if is_finite else "a reward is not a finite number"


def _ranges(tasks: grouping.Groups, given: Mapping[str, Range]) -> dict[str, Range | None]:
    for name in given.keys() - tasks.keys():
        raise InputError(f"--range names {name!r}, which is not a task of these runs. {nearest(name, tasks)}")
    return {name: given.get(name) or runs[0].task_range for name, runs in tasks.items()}


def _row(config: str, task: str | None, cells: Sequence[_Cell], spans: Sequence[Range | None]) -> Row:
    scores = [
        [bounded((score - low) / (high - low)) for score in cell.scores]
        for cell, (low, high) in zip(cells, (span or (0, 1) for span in spans), strict=True)
    ]
    mean, iqm = (estimates.mean(scores), estimates.iqm(scores)) if all(scores) else (None, None)
    metrics = {
        name: estimates.mean([values]) for name, values in cells[0].metrics.items() if task is not None
    }
    return Row(config, task, sum(map(len, scores)), sum(cell.left_out for cell in cells), mean, iqm, metrics)


def _overall_rows(
    cells: dict[str, dict[str, _Cell]], tasks: grouping.Groups, spans: dict[str, Range | None]
) -> tuple[list[Row], list[str]]:
    """And why any is missing."""
    one_env = len({runs[0].config.problem for runs in tasks.values()}) == 1
    unscaled = [task for task in tasks if spans[task] is None]
    if unscaled and not (one_env and len(unscaled) == len(tasks)):
        return [], [
            "There is no score over all tasks, since the largest rewards would outweigh the rest. Give "
            f"--range TASK=LOW:HIGH, with a poor and a good score, for {', '.join(unscaled)}."
        ]
    rows, notes = [], []
    for config, own in cells.items():
        if missing := [task for task in tasks if task not in own or not own[task].scores]:
            notes.append(f"{config} has no score over all tasks, since it has none on {', '.join(missing)}.")
        else:
            rows.append(_row(config, None, list(own.values()), list(spans.values())))
    return rows, notes


def _improvements(cells: dict[str, dict[str, _Cell]], sign: int) -> Iterator[Improvement]:
    for pair in itertools.combinations(cells, 2):
        ours, theirs = (cells[config] for config in pair)
        if shared := [task for task in ours if task in theirs and ours[task].scores and theirs[task].scores]:
            sides = (
                [[sign * score for score in side[task].scores] for task in shared] for side in (ours, theirs)
            )
            yield Improvement(*pair, len(shared), estimates.improvement(*sides))


def _curve(config: str, task: str, runs: Sequence[FolderRun]) -> Curve:
    """At the steps of the run that went furthest. One that ended sooner keeps its last value, as its agent does."""
    each = [{row.timesteps: bounded(row.score) for row in run.evaluations} for run in runs]
    first = max(map(min, each))
    steps = [step for step in max(each, key=max) if step >= first]
    values = np.array(sorted(np.interp(steps, list(curve), list(curve.values())).tolist() for curve in each))
    return Curve(config, task, steps, *(part.tolist() for part in estimates.mean_curve(values)))


def _cautions(rows: Sequence[Row], tasks: grouping.Groups, score: str) -> Iterator[str]:
    if any(row.left_out for row in rows):
        yield "A config looks better than it is if its worst runs are those that were left out."
    if any(row.mean and row.mean.low is None for row in rows):
        yield "An interval takes two runs on each task, and scores that are not all the same."
    if any(1 < row.runs < FEW_RUNS for row in rows):
        yield f"With fewer than {FEW_RUNS} runs, a bootstrap interval holds the truth well under 95% of the time."
    if score == "best":
        yield "The best of a run's evaluations is optimistic, since luck helped to choose it. --score last is not."
    for task, runs in tasks.items():
        if any(run.config.conditions != runs[0].config.conditions for run in runs):
            yield f"The configs give {task} different arguments. If those change its rewards, they cannot be compared."


def _differences(configs: grouping.Groups, tasks: grouping.Groups) -> Iterator[str]:
    """What sets each config apart from the others, task by task where that varies, and tasks of one name likewise."""
    notes: dict[str, dict[str, list[str]]] = {config: {} for config in configs}
    for task, runs in tasks.items():
        firsts = {
            config: own[0] for config in configs if (own := [run for run in configs[config] if run in runs])
        }
        # Configs that never meet on a task still differ in their parameters.
        keys = grouping.differing(
            firsts.values() if firsts.keys() == configs.keys() else (own[0] for own in configs.values())
        )
        for config, run in firsts.items():
            values = ", ".join(
                f"{key} {run.settings[key]}"
                for key in dict.fromkeys([*keys, *grouping.differing(firsts.values())])
                if key in run.settings
            )
            notes[config].setdefault(values, []).append(task)
    for config, by_values in notes.items():
        for values, own_tasks in by_values.items():
            if values:
                yield f"{config} has {values}{' on ' + ', '.join(own_tasks) if len(by_values) > 1 else ''}."
    renamed = {name: runs[0] for name, runs in tasks.items() if name != runs[0].task_name}
    keys = grouping.differing(renamed.values(), lambda run: run.task_settings)
    for name, run in renamed.items():
        if own_values := [f"{key} {run.task_settings[key]}" for key in keys if key in run.task_settings]:
            yield f"{name} has {', '.join(own_values)}."
