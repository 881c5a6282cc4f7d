"""With several objectives: which trials to re-run on new seeds, and which of them stay on the front.

docs/selection.md gives the reasons for the rules.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tune.core.ledger import Run
from tune.core.objective import Objective, bounded, mean
from tune.search.pareto import Point, hypervolume, on_one_scale, undominated
from tune.search.rounds import Round
from tune.study.tasks import Task, TaskName, Tasks

# A front of three objectives is a surface, and takes more members than a line.
RUNS_TO_COVER = {2: 14, 3: 22}
MAX_TRIED = 20
MAX_FAVOURED = 8
# Volume is counted from this far beyond the front's ends, so that they are worth a run too.
REFERENCE = -0.25


def default_runs(trials: int, objectives: int, for_one_objective: int) -> int:
    return max(2 * for_one_objective, min(trials * objectives // 5, RUNS_TO_COVER[objectives]))


def tasks_by_objective(tasks: Tasks, objective: Objective) -> list[Tasks]:
    """A task's `range` is that of the first objective, so the others are aggregated in their own units."""
    unscaled = dict.fromkeys(tasks.names, Task())
    return [tasks, *(replace(tasks, by_name=unscaled, sign=other.sign) for other in objective.others)]


def aggregated(runs: Sequence[tuple[TaskName, Sequence[float]]], by_objective: Sequence[Tasks]) -> Point:
    """The point of some runs, each given as its task and its scores."""
    return tuple(
        tasks.sign * tasks.combined((task, scores[index]) for task, scores in runs)
        for index, tasks in enumerate(by_objective)
    )


def centre(points: Iterable[Point]) -> Point:
    return tuple(map(mean, zip(*points, strict=True)))


class Front:
    """Trials are given by number. `searched` has the completed ones' points, and `rerun` those on new seeds."""

    def __init__(
        self, searched: Iterable[Run], confirmation: Sequence[Round], tasks: Tasks, objective: Objective
    ) -> None:
        by_objective = tasks_by_objective(tasks, objective)

        def point(runs: Iterable[Run]) -> Point:
            scores = [
                (run.task, objective.scores_of(run.rewards or [], run.other_curves or [], run.violations))
                for run in runs
            ]
            return aggregated(scores, by_objective)

        by_trial: dict[int, list[Run]] = {}
        for run in searched:
            by_trial.setdefault(run.trial or 0, []).append(run)
        self.searched = {trial: point(runs) for trial, runs in by_trial.items()}
        self.rerun: dict[int, list[Point]] = {}
        self._ended = Counter(each.trial or 0 for each in confirmation if each.is_over(tasks))
        for each in confirmation:
            if each.is_completed(tasks):
                self.rerun.setdefault(each.trial or 0, []).append(point(each.runs))

    def members(self) -> dict[int, Point]:
        """The front, the best in the first objective first. The search's lucky scores count only for want of others."""
        reliable = {trial: point for trial, point in self.searched.items() if self._is_reliable(trial)}
        confirmed = {trial: centre(self.rerun[trial]) for trial in reliable if trial in self.rerun}
        points = confirmed or reliable or self.searched
        return {trial: points[trial] for trial in undominated(points)}

    def winner(self) -> int:
        return next(iter(self.members()))

    def next_to_confirm(self, among: Collection[int], running: Mapping[int, int], left: int) -> int | None:
        """Well-spread trials are tried once each. Any further runs go to those that then lead."""
        if len(self.searched) < 2:
            return None
        started = self._ended + Counter(running)
        total = started.total() + left
        points = on_one_scale(
            {
                trial: centre(self.rerun.get(trial, [point]))
                for trial, point in self.searched.items()
                if self._is_reliable(trial)
            }
        )
        tried = [trial for trial in points if started[trial]]
        untried = [trial for trial in points if not started[trial] and trial in among]
        candidates = [trial for trial in tried if trial in among]
        if untried and (len(tried) < MAX_TRIED or not candidates):
            return _widest(untried, tried, points)
        favoured: list[int] = []
        while candidates and len(favoured) < min(max(total // 3, 2), MAX_FAVOURED):
            favoured.append(_widest(candidates, favoured, points))
            candidates.remove(favoured[-1])
        return min(favoured, key=started.__getitem__, default=None)

    def _is_reliable(self, trial: int) -> bool:
        """A trial that fails on half of its new seeds completed by luck."""
        return not self._ended[trial] or 2 * len(self.rerun.get(trial, ())) > self._ended[trial]


def _widest(candidates: Sequence[int], chosen: Sequence[int], points: Mapping[int, Point]) -> int:
    """The one that adds the most volume to those chosen. The very first is the best in the first objective."""
    leading = undominated({trial: points[trial] for trial in candidates})
    if not chosen:
        return leading[0]
    held, reference = [points[trial] for trial in chosen], [REFERENCE] * len(points[chosen[0]])
    before = hypervolume(held, reference)

    def worth(trial: int) -> tuple[float, float]:
        added = hypervolume([*held, points[trial]], reference) - before
        return round(added, 9), sum(map(bounded, points[trial]))

    return max(leading, key=worth)
