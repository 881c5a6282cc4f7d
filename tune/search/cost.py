"""Say, before any trial, what a run and the whole study will cost."""

import statistics
from collections.abc import Sequence

from tune.core.text import counted, duration
from tune.search.choosing import planned_rounds
from tune.search.growth import first_seconds
from tune.search.schedule import holdout_order
from tune.study.space import SearchSpace


def cost_lines(space: SearchSpace, measured: Sequence[float]) -> list[str]:
    """`measured` holds the seconds that the runs of a few configs are expected to take."""
    settings, budget = space.settings, space.settings.budget
    total = 3600 * (budget.total_hours or 0)
    if budget.grows:
        first = _about([first_seconds(budget.train_seconds or 0, total, space.tasks.runs_per_trial)])
        return [
            f"A run takes {first} at first, and the better configs get longer ones, for {duration(total)} in all.",
            "Only the longest runs can win, so the shorter ones will then count as pruned.",
        ]
    seconds = [budget.train_seconds] if budget.train_seconds else measured
    if not seconds:
        return []
    run, trials = f"A run trains for {_about(seconds)}", budget.total_trials
    if total and 2 * min(seconds) > total:
        needed = f"a trial and its score on new seeds take at least {duration(2 * min(seconds))}"
        return [
            f"Warning: {run.lower()}, so {needed}. Give the study more time, or its runs fewer timesteps."
        ]
    if not trials:
        return [f"{run}."]
    rounds = planned_rounds(settings, trials) + len(holdout_order(settings))
    runs = trials * space.tasks.runs_per_trial + rounds * len(space.tasks.names)
    whole = _about([runs * statistics.fmean(seconds)])
    return [f"{run}. On one worker, and with none pruned, {counted(runs, 'run')} would take {whole}."]


def _about(seconds: Sequence[float]) -> str:
    if max(seconds) < 1:
        return "under 1 s"
    return "about " + " to ".join(
        dict.fromkeys(duration(max(each, 1)) for each in (min(seconds), max(seconds)))
    )
