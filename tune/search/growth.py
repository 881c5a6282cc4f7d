"""Under `budget.grow`: how long the next trial is, and whether it repeats a config that did well in a shorter one.

Short runs choose among unlike configs, and longer ones among the best of those. The last length is the longest
that leaves time for the holdout. docs/budgets.md gives the rules. Lengths are each run's seconds on the clock.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tune.core.config import NOMINAL_LONGEST_SHARE, TRAINING_SHARE
from tune.core.ledger import Trial
from tune.core.objective import Objective
from tune.study.schema import Settings

# Each but the last length, as a share of the time after the check, and the share at which it ends.
SHORT_LENGTHS = ((1 / 50, 0.13), (1 / 16, 0.44))
LEAST_GROWTH = 1.5  # A length that would be less than this many times the last is not worth a new start.
MARGIN = (
    1.25  # The longest runs may take this much longer than planned, since a pace changes as an agent learns.
)
REPEATED_SHARE, FEWEST_REPEATED = 0.5, 2
ALL_TIED = 8  # When so many have scored exactly alike, their length shows nothing.


class Clock(NamedTuple):
    total: float  # The study has this many seconds after its check.
    left: float
    workers: int
    runs_per_trial: int
    holdout_runs: int  # This counts the baseline's too.

    def turns(self, runs: int) -> int:
        return math.ceil(runs / self.workers)


class Length(NamedTuple):
    seconds: float
    repeated: Trial | None = None  # It is None for a new config.


def next_length(trials: Sequence[Trial], least: float, clock: Clock, objective: Objective) -> Length | None:
    """`least` is `train_seconds`. It is None if no trial is to begin now."""
    present = max((trial.seconds or 0.0 for trial in trials), default=0.0)
    least /= TRAINING_SHARE
    seconds = _wanted_seconds([trial for trial in trials if trial.seconds == present], present, least, clock)
    if seconds is None:
        return None
    shorter = [trial for trial in trials if (trial.seconds or 0.0) < seconds and trial.cost is not None]
    begun = [trial.params for trial in trials if trial.seconds == seconds]
    due = (each for each in _worth_repeating(shorter, objective) if each.params not in begun)
    return Length(seconds, next(due, None))


def first_seconds(least: float, total: float, runs_per_trial: int) -> float:
    return max(SHORT_LENGTHS[0][0] * total / runs_per_trial, least / TRAINING_SHARE)


def episodes_for(trial_seconds: float, settings: Settings) -> int:
    """Tests take the same share of a short run as of a long one."""
    share = trial_seconds / (NOMINAL_LONGEST_SHARE * 3600 * (settings.budget.total_hours or math.inf))
    episodes = settings.evaluation.episodes
    return min(max(round(share * episodes), 1), episodes) if share else episodes


def _wanted_seconds(latest: Sequence[Trial], present: float, least: float, clock: Clock) -> float | None:
    costs = [trial.cost for trial in latest if trial.cost is not None]
    shows_nothing = len(costs) >= ALL_TIED and len(set(costs)) == 1
    holdout_turns = clock.turns(clock.holdout_runs)
    for share, end in SHORT_LENGTHS:
        seconds = max(share * clock.total / clock.runs_per_trial, least)
        grows = seconds >= LEAST_GROWTH * present
        seconds = seconds if grows else present
        is_in_time = clock.total - clock.left + seconds * clock.runs_per_trial / 2 < end * clock.total
        if is_in_time and (grows or not shows_nothing):
            return seconds
    longest = clock.left / MARGIN / (clock.turns(FEWEST_REPEATED * clock.runs_per_trial) + holdout_turns)
    if longest >= LEAST_GROWTH * present:
        # They all begin together, on all that the shorter ones have shown, and so end together.
        return None if any(trial.outcome is None for trial in latest) else max(longest, least)
    # Until one has completed there is no winner, so the holdout's time is better spent on that.
    is_first_turn = len(latest) < max(clock.workers // clock.runs_per_trial, FEWEST_REPEATED)
    after = 1 if is_first_turn or not costs else MARGIN * holdout_turns
    return present if present * (clock.turns(clock.runs_per_trial) + after) <= clock.left else None


def _worth_repeating(shorter: Sequence[Trial], objective: Objective) -> list[Trial]:
    """The best of the longest, and all of them if they tie. A best test is mostly luck, so whole curves count.

    Some methods start slowly, so the best of each branch of the space comes first if it is in the better half.
    """
    seconds = max((trial.seconds or 0.0 for trial in shorter), default=0.0)
    gains = {
        trial.number: objective.for_sampling(trial.rewards or [], trial.cost, len(trial.rewards or [])) or 0.0
        for trial in shorter
        if (trial.seconds or 0.0) == seconds
    }
    ranked = sorted(
        (trial for trial in shorter if trial.number in gains),
        key=lambda trial: (-gains[trial.number], trial.number),
    )
    if len(set(gains.values())) == 1:
        return ranked
    firsts: dict[frozenset[str], Trial] = {}
    for trial in ranked[: math.ceil(len(ranked) / 2)]:
        firsts.setdefault(frozenset(trial.params or {}), trial)
    ranked.sort(key=lambda trial: trial not in firsts.values())
    return ranked[: max(math.ceil(REPEATED_SHARE * len(ranked)), FEWEST_REPEATED)]
