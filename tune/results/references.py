"""What agents that learnt nothing score, and whether the winner does any better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tune.core.objective import bounded, mean
from tune.core.text import number
from tune.search import intervals
from tune.storage.runs import Run
from tune.study.space import SearchSpace

NAMES = {"random": "random actions", "constant": "the best fixed action"}
FALSE_WINNERS = 0.05  # At most this share of the studies in which nothing can be learnt name a winner.
_WHAT_TO_TRY = (
    "Give it more time or timesteps, try another algorithm, or give a reward that shows progress. "
    "The best trial can still be exported."
)


@dataclass(frozen=True)
class References:
    """On the test episodes, as a trial is scored. One is None if it broke a constraint, or took too long."""

    random: float | None
    """The score of random actions."""
    constant: float | None
    """The score of the best fixed action."""
    tasks: dict[str, dict[str, float | None]]
    """Each is in its own units."""

    def describe(self, measure: str) -> str:
        known = [
            f"{words} {number(score)}"
            for name, words in NAMES.items()
            if (score := getattr(self, name)) is not None
        ]
        return f"Without learning, {measure} is: {', '.join(known)}." if known else ""


def references_of(rows: Sequence[dict[str, Any]] | None, space: SearchSpace) -> References | None:
    """`rows` are as the check gave them. A script's study has none."""
    if not rows:
        return None
    by_task = {row["task"]: {name: row.get(name) for name in NAMES} for row in rows}

    def combined(name: str) -> float | None:
        scores = {task: score for task, own in by_task.items() if (score := own[name]) is not None}
        return space.tasks.combined(scores) if len(scores) == len(rows) else None

    return References(combined("random"), combined("constant"), by_task if space.tasks.named else {})


def why_nothing_was_learnt(holdout: Sequence[Run], space: SearchSpace) -> str | None:
    """None if these holdout runs beat both references on any task, or if they were not compared."""
    by_task = {
        task: own
        for task in space.tasks.names
        if (own := [run for run in holdout if run.task == task and run.holdout_score is not None])
    }
    unbeaten = {task: _unbeaten(own, space, FALSE_WINNERS / len(by_task)) for task, own in by_task.items()}
    if not unbeaten or not all(unbeaten.values()):
        return None
    task, scores = next(iter(unbeaten.items()))
    score = number(mean([run.holdout_score or 0.0 for run in by_task[task]]))
    rivals = " and ".join(f"{number(value)} for {NAMES[name]}" for name, value in scores.items())
    where = f" on any task. On {task} it" if space.tasks.named else ". It"
    return (
        f"On new seeds, the best config is not clearly better than an agent that learnt nothing{where} has "
        f"{space.objective.metric.name} {score}, against {rivals}. {_WHAT_TO_TRY}"
    )


def _unbeaten(runs: Sequence[Run], space: SearchSpace, risk: float) -> dict[str, float]:
    """The mean of each reference that the agents do not lead, episode by episode, by more than chance explains."""
    found = {}
    for name in NAMES:
        played = [
            (run.holdout_score or 0.0, run.references)
            for run in runs
            if run.references and name in run.references
        ]
        if not played:
            continue
        leads = [space.objective.metric.sign * (bounded(own) - bounded(other[name])) for own, other in played]
        lead, episodes = mean(leads), sum(other["episodes"] for _, other in played)
        within = mean([other.get(f"{name}_variance", 0.0) for _, other in played])
        variance = within + mean([(each - lead) ** 2 for each in leads])
        margin = 1e-9 * max(abs(own) for own, _ in played)  # A lead this small is a matter of rounding.
        if episodes > 1:
            margin += intervals.t_quantile(episodes - 1, 1 - risk) * math.sqrt(variance / (episodes - 1))
        if lead <= margin:
            found[name] = mean([other[name] for _, other in played])
    return found


def why_all_are_alike(searched: Sequence[Run], space: SearchSpace) -> str | None:
    """For a trainer without references. `searched` holds every run of the search."""
    scored = [run for run in searched if run.outcome in ("completed", "pruned", "diverged", "infeasible")]
    costs = {(run.task, run.cost) for run in scored}
    if (
        len({run.trial_id for run in scored}) < 2
        or not space.distributions
        or len(costs) > len(space.tasks.names)
    ):
        return None
    score = number(space.objective.as_score(scored[0].cost or 0.0))
    return (
        f"Every trial has the same {space.objective.metric.name}, {score}, so none is better than another. Check that "
        "the script uses the parameters that it is given, and trains for long enough to show a difference."
    )
