"""At each fifth of training, stop a trial whose recent best reward trails its peers'.

docs/selection.md gives the reasons for the rule and how it does on real curves.
"""

import math
import statistics
from collections.abc import Iterable, Sequence

from tune.core.ledger import History
from tune.core.objective import bounded, ends_of_parts, recent_best
from tune.study.space import SearchSpace

Curve = Sequence[float]

# One lucky peer is no reason to stop. This is also all the warm-up that a study needs.
MIN_PEERS_AHEAD = 2
# Many good configs sit at the reward floor for this share of training.
SLOW_START = 1 / 3
# The share of its peers that a trial may trail. An early stop saves most, and later peers are the good ones.
EARLY_SHARE_AHEAD = 0.4
LATE_SHARE_AHEAD = 0.6
# When more than this share of the peers fell in their next fifth, a lead now means little.
FALLING_SHARE = 2 / 3


def should_prune(curve: Curve, others: Iterable[Curve], count: int) -> bool:
    """Say whether to stop a trial that has shown `curve`, the first of its `count` rewards.

    Rewards are finite and higher is better. `others` holds the other trials' curves; those that got
    at least as far are the peers. Only peers that are strictly ahead count against a trial, so a tie
    never stops one. Ask after every evaluation: the answer is False except at the end of a fifth.
    """
    step = len(curve)
    if not is_judged_at(step, count):
        return False
    level = recent_best(curve, step, count)
    peers = [other for other in others if len(other) >= step]
    leads = [recent_best(peer, step, count) - level for peer in peers]
    ahead = sum(lead > 0 for lead in leads)
    if ahead < MIN_PEERS_AHEAD or is_a_dip([curve, *peers], step) or is_before_a_dip(peers, step, count):
        return False
    if step / count <= SLOW_START:
        return ahead / len(leads) > EARLY_SHARE_AHEAD
    # Where few configs learn at all, most peers stay at the floor and only the mean shows the others.
    return ahead / len(leads) > LATE_SHARE_AHEAD or math.fsum(map(bounded, leads)) > 0


def is_a_dip(curves: Sequence[Curve], step: int) -> bool:
    """Where agents get worse before they get better, those in front are the ones that have yet to move."""
    return sum(curve[step - 1] < curve[0] for curve in curves) > len(curves) / 2


def is_before_a_dip(peers: Sequence[Curve], step: int, count: int) -> bool:
    """The quickest learners enter a dip first, while most of their peers have yet to."""
    then = next(end for end in ends_of_parts(count) if end > step)
    fell = [
        recent_best(peer, then, count) < recent_best(peer, step, count) for peer in peers if len(peer) >= then
    ]
    return len(fell) >= MIN_PEERS_AHEAD and sum(fell) > FALLING_SHARE * len(fell)


def is_judged_at(step: int, count: int | None) -> bool:
    return count is not None and step < count and step in ends_of_parts(count)


def whole_length(space: SearchSpace, history: History, task: str | None) -> int | None:
    """How many points a whole curve has. Only a script's completed runs can tell, so it may not be known yet."""
    if space.trainer.fixed_length:
        return space.settings.evaluation.count
    lengths = [
        len(run.rewards or []) for run in history.runs() if run.task == task and run.outcome == "completed"
    ]
    return statistics.median_low(lengths) if lengths else None
