"""Racing: stop a trial whose first runs are clearly behind those of the leading trials, on the same tasks.

docs/selection.md gives the reasons for the rule.
"""

from collections.abc import Callable, Sequence

from tune.core.ledger import Run
from tune.core.objective import bounded, recent_best
from tune.study.schema import Settings
from tune.study.space import SearchSpace
from tune.study.tasks import TaskName, Tasks

LEADERS = 3
MIN_LEADERS = 2  # one lucky trial is no reason to stop
MARGIN = 0.1  # of the spread among the leaders, within which a trial is not clearly behind


def order(tasks: Tasks, slot: int) -> list[tuple[TaskName, int]]:
    """A trial's tasks and seeds. Each trial begins with another task, so that no one task picks the field."""
    names = tasks.names
    turned = names[slot % len(names) :] + names[: slot % len(names)]
    return [(name, repeat) for repeat in range(tasks.seeds) for name in turned]


def is_possible(settings: Settings, completed_trials: int) -> bool:
    return settings.pruner.name != "none" and completed_trials >= MIN_LEADERS


def is_behind(done: Sequence[Run], leaders_runs: Sequence[Run], space: SearchSpace) -> bool:
    """Whether a trial with these completed runs trails every leader."""
    return _trails(done, leaders_runs, space, lambda run: _score(run, space))


def is_judged_now(current: Run, space: SearchSpace, count: int) -> bool:
    """Runs after the first are judged only in their second half. A trial that has kept up has earned a slow start."""
    step = len(current.rewards or [])
    is_first = (current.task, current.repeat) == order(space.tasks, current.slot)[0]
    return is_first or step > count / 2


def falls_behind(
    current: Run, done: Sequence[Run], leaders_runs: Sequence[Run], space: SearchSpace, count: int
) -> bool:
    """Whether a trial trails every leader with its current run so far, and its completed runs."""
    objective, step = space.objective, len(current.rewards or [])
    place = current.task, current.repeat

    def level(run: Run) -> float:
        """What a leader gained outside the constraints sets no bar."""
        gains = objective.gains(run.rewards or [], None if run is current else run.violations)
        return objective.as_score(-recent_best(gains, step, count))

    def measure(run: Run) -> float:
        return level(run) if (run.task, run.repeat) == place else _score(run, space)

    return _trails([*done, current], leaders_runs, space, measure)


def _score(run: Run, space: SearchSpace) -> float:
    return space.objective.as_score(run.cost or 0.0)


def _trails(
    own: Sequence[Run], leaders_runs: Sequence[Run], space: SearchSpace, measure: Callable[[Run], float]
) -> bool:
    """Whether each leader's aggregate would fall, were its runs moved by the trial's gaps to them in `measure`."""
    tasks, mine = space.tasks, {(run.task, run.repeat): bounded(measure(run)) for run in own}
    by_leader: dict[int | None, list[Run]] = {}
    for run in leaders_runs:
        by_leader.setdefault(run.trial_id, []).append(run)
    if not is_possible(space.settings, len(by_leader)):
        return False

    def gap(run: Run) -> float:
        place = run.task, run.repeat
        return mine[place] - bounded(measure(run)) if place in mine else 0.0

    def aggregate(runs: Sequence[Run], moved: bool) -> float:
        scores = ((run.task, bounded(_score(run, space)) + moved * gap(run)) for run in runs)
        return -space.objective.as_cost(tasks.combined(scores))

    real = [aggregate(runs, moved=False) for runs in by_leader.values()]
    margin = MARGIN * (max(real) - min(real))
    return all(
        aggregate(runs, moved=True) < score - margin
        for runs, score in zip(by_leader.values(), real, strict=True)
    )
