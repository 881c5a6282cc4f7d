"""What to change in a study file, judging by its trials. docs/report.md gives the rules."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tune.results.status import Status
from tune.results.winner import agent_runs, winner_or_best
from tune.storage import runs, trials
from tune.storage.database import Database
from tune.storage.outcomes import count_settled
from tune.storage.studies import StoredStudy
from tune.storage.trials import Trial
from tune.study.distributions import INTEGER_KINDS, Range
from tune.study.space import SearchSpace

MIN_LEADERS, MAX_LEADERS = 5, 20
EDGE = 0.15  # of a range, on the scale on which it is searched
COINCIDENCE = 0.005  # for each edge, of which a study has dozens
FAILING = 0.2  # of the trials
RISE = 0.05  # of a curve's span
_REMEDIES = {
    "diverged": "diverged. Narrow the range of {sensitive}.",
    "timed_out": "timed out. Raise budget.trial_seconds, or take the slowest settings out of the space.",
    "infeasible": "never kept within the constraints. Loosen them, or make the reward pay for keeping them.",
    "crashed": "crashed. Mend the cause that their reasons name before you search on.",
}


def read_advice(db: Database, study: StoredStudy, status: Status) -> list[str]:
    advice = []
    if status.confirmed and status.confirmed.verdict == "worse":
        advice.append(
            "Use the baseline rather than the winner. Before you search again, make sure that the space holds "
            "the baseline's values."
        )
    if winner := winner_or_best(db, study, status):
        advice += _untrained_agents(db, study, winner)
    return advice + advise(study.space, status.outcomes, trials.best(db, study.id, MAX_LEADERS))


def _untrained_agents(db: Database, study: StoredStudy, winner: Trial) -> Iterator[str]:
    evaluation = study.space.settings.evaluation
    by_task = {run.task: run for run in reversed(runs.of_trials(db, [winner.id]))} | agent_runs(
        db, study, winner
    )
    early = [
        task
        for task, run in by_task.items()
        if len(run.rewards or []) > 2
        and evaluation.objective.best_index(run.rewards or [], run.violations) == 0
    ]
    if early:
        where = f" on {', '.join(sorted(map(str, early)))}" if study.space.tasks.named else ""
        yield (
            f"The agent of {winner.label}{where} is from its first evaluation, so it has hardly trained: training "
            "only made it worse. Check that the reward pays for what is scored, or set evaluation.score to last."
        )


def many_failed(outcomes: Mapping[str, int]) -> bool:
    return sum(outcomes[outcome] for outcome in _REMEDIES) >= max(FAILING * count_settled(outcomes), 2)


def advise(space: SearchSpace, outcomes: Mapping[str, int], best_first: Sequence[Trial]) -> list[str]:
    """`best_first` holds the completed trials in order, or at least the first MAX_LEADERS of them."""
    ended = count_settled(outcomes)
    sensitive = " or ".join(name for name, hint in space.trainer.hints().items() if hint.matters)
    advice = [
        f"{outcomes[outcome]} of {ended} trials "
        + remedy.format(sensitive=sensitive or "what they have in common")
        for outcome, remedy in _REMEDIES.items()
        if many_failed(outcomes) and outcomes[outcome]
    ]
    leaders = best_first[: min(max(ended // 10, MIN_LEADERS), MAX_LEADERS)]
    # Leaders say something about a range only if they were picked from a field that they beat.
    if ended >= 2 * len(leaders) and len({(trial.cost, trial.mean_cost) for trial in best_first}) > 1:
        for distribution in space.distributions.values():
            if isinstance(distribution, Range) and distribution.low < distribution.high:
                advice += _crowded_edges(distribution, leaders)
    sign = space.settings.evaluation.metric.sign
    rising = sum(is_rising([sign * reward for reward in trial.rewards or []]) for trial in leaders)
    if rising >= max(3, 2 * len(leaders) / 3):
        advice.append(
            f"{rising} of the {len(leaders)} best trials were still improving when training ended. "
            "Raise budget.timesteps, or a script's own length: longer training may favour other settings."
        )
    return advice


def on_scale(distribution: Range, value: float) -> float:
    """The value on the scale along which the range is searched evenly. It grows with the value."""
    if distribution.kind == "near_one":
        return -math.log2(1 - value)
    return value if distribution.kind in ("uniform", "int") else math.log2(value)


def _crowded_edges(distribution: Range, leaders: Sequence[Trial]) -> Iterator[str]:
    drawn = [(trial.params or {}).get(distribution.name) for trial in leaders]
    places = [on_scale(distribution, value) for value in drawn if value is not None]
    low, high = on_scale(distribution, distribution.low), on_scale(distribution, distribution.high)
    for edge, side, beyond in ((low, "low", "lower"), (high, "high", "higher")):
        near = sum(abs(place - edge) <= EDGE * (high - low) for place in places)
        chance = _chance_of_at_least(near, len(places), _share_at_edge(distribution, side))
        if near > len(places) / 2 and chance < COINCIDENCE:
            yield (
                f"{distribution.name} is at the {side} end of {distribution.describe()} in {near} of the "
                f"{len(leaders)} best trials. If it can go {beyond}, widen the range."
            )


def _share_at_edge(distribution: Range, side: str) -> float:
    """How many random draws land at an edge. With few whole numbers to draw from, more than EDGE do."""
    if distribution.kind not in INTEGER_KINDS and not distribution.step:
        return EDGE
    low, high = distribution.low, distribution.high
    if distribution.kind == "log_int":  # each number is drawn for the values that round to it
        reach = (high / low) ** EDGE
        inner = math.floor(low * reach) + 0.5 if side == "low" else math.ceil(high / reach) - 0.5
        outer = low - 0.5 if side == "low" else high + 0.5
        return abs(math.log(inner / outer)) / math.log((high + 0.5) / (low - 0.5))
    steps = (on_scale(distribution, high) - on_scale(distribution, low)) / (distribution.step or 1)
    return (math.floor(EDGE * steps) + 1) / (steps + 1)


def _chance_of_at_least(hits: int, draws: int, share: float) -> float:
    return sum(math.comb(draws, k) * share**k * (1 - share) ** (draws - k) for k in range(hits, draws + 1))


def is_rising(curve: Sequence[float]) -> bool:
    """Whether the last fifth of a curve is clearly above all that came before, and has not gone flat."""
    if len(curve) < 4 or curve[-1] == curve[-2]:
        return False
    width = max(len(curve) // 5, 1)
    level = sum(reward / width for reward in curve[-width:])
    earlier = max(
        sum(reward / width for reward in curve[start : start + width])
        for start in range(len(curve) - 2 * width + 1)
    )
    return level - earlier > RISE * (max(curve) - min(curve))
