"""With several objectives: stop a trial that many of its peers beat in every one.

docs/selection.md gives the reasons for the rule.
"""

import math
from collections.abc import Iterable, Sequence

from tune.core.ledger import Run
from tune.core.objective import Objective, recent_best
from tune.search.curve_pruner import EARLY_SHARE_AHEAD, MIN_PEERS_AHEAD, SLOW_START, is_a_dip, is_before_a_dip
from tune.search.front import aggregated, tasks_by_objective
from tune.search.pareto import Point, dominates
from tune.study.tasks import Tasks


def should_prune(run: Run, history: Iterable[Run], tasks: Tasks, objective: Objective, count: int) -> bool:
    """A peer is a trial that has got as far on the same tasks and seeds, and is compared on those alone."""
    step, place = len(run.rewards or []), (run.task, run.repeat)
    by_trial: dict[int | None, dict[tuple[str | None, int], Run]] = {}
    for other in history:
        if other.other_curves and (other.running or other.outcome not in (None, "crashed")):
            by_trial.setdefault(other.trial_id, {})[other.task, other.repeat] = other
    done = {at: each for at, each in by_trial.pop(run.trial_id, {}).items() if each.outcome == "completed"}
    peers = [
        runs
        for runs in by_trial.values()
        if place in runs
        and len(runs[place].rewards or []) >= step
        and all(at in runs and runs[at].outcome == "completed" for at in done)
    ]
    curves = [objective.gains(each.rewards or []) for each in [run, *(runs[place] for runs in peers)]]
    if is_a_dip(curves, step) or is_before_a_dip(curves[1:], step, count):
        return False
    by_objective = tasks_by_objective(tasks, objective)

    def point(current: Run, ended: Iterable[Run]) -> Point | None:
        # What a peer gained outside the constraints sets no bar.
        gains = objective.all_gains(current.rewards or [], current.other_curves or [], _barred(current, run))
        levels = [recent_best(curve, step, count) for curve in gains]
        if not all(map(math.isfinite, levels)):
            return None
        scores = [
            (current.task, [each.sign * level for each, level in zip(by_objective, levels, strict=True)])
        ]
        scores += [
            (each.task, objective.scores_of(each.rewards or [], each.other_curves or [], each.violations))
            for each in ended
        ]
        return aggregated(scores, by_objective)

    if (own := point(run, done.values())) is None:
        return False
    points = (point(runs[place], [runs[at] for at in done]) for runs in peers)
    # A slow starter is level with its peers in the first objective, and the others say little of it yet.
    ahead = sum(
        dominates(other, own) and (other[0] > own[0] or step / count > SLOW_START)
        for other in points
        if other
    )
    return ahead >= MIN_PEERS_AHEAD and ahead / len(peers) > EARLY_SHARE_AHEAD ** len(own)


def _barred(current: Run, judged: Run) -> Sequence[float] | None:
    return None if current is judged else current.violations
