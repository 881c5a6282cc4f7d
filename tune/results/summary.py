"""A study's result in words, for the terminal, the dashboard's note, the export and the report."""

from tune.core.text import counted, duration, number
from tune.results.confirmed import Confirmed, Holdout, Kept, Scores
from tune.results.front import Member
from tune.results.status import Status
from tune.storage.studies import StoredStudy

_VERDICTS = {
    "better": "Tuning helped: the winner beats the baseline by more than seed noise explains.",
    "worse": "Tuning did not help: the baseline beats the winner by more than seed noise explains.",
    "unclear": "The data cannot tell whether tuning helped: the difference is within seed noise.",
}
_TOO_FEW = "The data cannot tell whether tuning helped: each side needs two scores, from seeds that differ."


def outcome_counts(status: Status) -> str:
    counts = status.outcomes | {"running": status.running}
    return (
        ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items() if count)
        or "none yet"
    )


def winner_line(status: Status) -> str:
    """The result in a few words, for a list of studies."""
    confirmed, best = status.confirmed, status.best
    if status.learnt_nothing:
        return "No winner: nothing was learnt"
    if confirmed is None:
        if best is None:
            return "No trial has completed"
        return (
            f"Best of the search: trial {best.trial}, {status.measure} {number(best.reward)}, not confirmed"
        )
    if confirmed.mean is None:
        return f"Winner: trial {confirmed.trial}, with no score on new seeds"
    seeds = counted(len(confirmed.scores), "new seed")
    seeds += f" after {confirmed.timesteps:,} steps" if confirmed.timesteps else ""
    beaten = ". The baseline beats it" if confirmed.verdict == "worse" else ""
    return f"Winner: trial {confirmed.trial}, {status.measure} {number(confirmed.mean)} on {seeds}{beaten}"


def plan_line(status: Status, study: StoredStudy) -> str:
    """What a study that is about to run will cost."""
    confirm, extra = study.space.settings.confirm, status.extra_runs - status.extra_runs_done
    budget = counted(status.budget, "trial") if status.budget else "as many trials as its hours allow"
    budget += f" of up to {status.runs_per_trial} runs each" if status.runs_per_trial > 1 else ""
    done = f" ({status.trials_done} done)" if status.trials_done else ""
    growing = not status.budget and confirm and confirm.runs is None and status.stage == "search"
    if hours := study.space.settings.budget.total_hours:
        trials = f"up to {budget}" if status.budget else "a search"
        winner = " and a confirmed winner" if confirm else ""
        return f"{status.name}: {trials}{done}{winner}, within {duration(3600 * hours)} in all."
    confirmation = f", then {counted(extra, 'extra run')} to confirm the winner" if extra or growing else ""
    if extra and confirm and confirm.timesteps:
        confirmation += f" (holdout runs have {confirm.timesteps:,} steps)"
    confirmation += f", and one more for every {study.confirm_every} new trials" if growing else ""
    return f"{status.name}: {budget}{done}{confirmation}."


def result_lines(status: Status) -> list[str]:
    lines = []
    if best := status.best:
        steps = status.confirmed and status.confirmed.search_timesteps
        after = f" after {steps:,} steps" if steps else ""
        lines.append(
            f"Best trial: {best.trial}, with {status.measure} {number(best.reward)}{after} (cost {number(best.cost)})."
        )
    if status.references and (references := status.references.describe(status.measure)):
        lines.append(references)
    if status.learnt_nothing:
        lines.append("There is no confirmed winner.")
    if status.confirmed:
        lines += confirmation_lines(status.confirmed, status.metric, status.measure)
    if status.sampled:
        lines.append("The agent was tested with sampled actions, and an export of it samples too.")
    return lines + front_lines(status)


def front_lines(status: Status) -> list[str]:
    if not status.front:
        return []
    how = (
        "scored as trials are, on new seeds, with 95% intervals" if status.front[0].seeds else "not confirmed"
    )
    return [
        f"The front, {how}:",
        *(f"  trial {member.trial}: {member_text(member)}" for member in status.front),
        "`tune export --trial N` takes any of them.",
    ]


def member_text(member: Member) -> str:
    scores = [
        f"{name} {number(score)}"
        + (f" ({number(ends[0])} to {number(ends[1])})" if (ends := member.intervals[name]) else "")
        for name, score in member.scores.items()
    ]
    return ", ".join(scores) + (f", on {counted(member.seeds, 'new seed')}" if member.seeds else "")


def confirmation_lines(confirmed: Confirmed, metric: str, measure: str) -> list[str]:
    title = "Confirmed winner" if confirmed.scores else "Winner"
    after = f" after {confirmed.timesteps:,} steps," if confirmed.timesteps else ""
    lines = _holdout_lines(f"{title}: trial {confirmed.trial},{after}", confirmed, metric, measure)
    lines += _length_lines(confirmed, measure)
    if confirmed.baseline and confirmed.verdict:
        lines += [
            *_holdout_lines(f"Baseline:{after}", confirmed.baseline, metric, measure),
            f"The baseline was {confirmed.baseline.description}.",
            verdict_line(confirmed),
        ]
    return lines


def _length_lines(confirmed: Confirmed, measure: str) -> list[str]:
    searched = (
        f"{confirmed.search_timesteps:,} steps" if confirmed.search_timesteps else "the search's length"
    )
    lines = [
        f"  After {f'{each.timesteps:,} steps' if each.timesteps else searched}: {_holdout_text(each, measure)}"
        for each in confirmed.other_lengths
    ]
    if decline := confirmed.decline:
        lines.append(
            f"The winner does worse after {confirmed.timesteps:,} steps than after {searched}: {measure} "
            f"{number(decline.final)} against {number(decline.searched)} on the test episodes. "
            "Its config suits the length at which it was searched."
        )
    return lines


def baseline_leads(confirmed: Confirmed, sign: int) -> bool:
    """Whether it is the better bet. Neither side's holdout was picked for its luck, so the better mean is."""
    baseline = confirmed.baseline
    if confirmed.verdict == "worse":
        return True
    if baseline is None or baseline.mean is None or confirmed.mean is None:
        return False
    return sign * baseline.mean > sign * confirmed.mean and baseline.failed <= confirmed.failed


def verdict_line(confirmed: Confirmed) -> str:
    """For a winner that has a baseline."""
    assert confirmed.baseline and confirmed.verdict
    if confirmed.difference is None:
        return _TOO_FEW
    low, high = confirmed.difference.interval
    interval = f" (95% interval {number(low)} to {number(high)})" if low < high else ""
    return f"{_VERDICTS[confirmed.verdict]} Winner minus baseline: {number(confirmed.difference.mean)}{interval}."


def _holdout_lines(opening: str, holdout: Holdout, metric: str, measure: str) -> list[str]:
    return [
        f"{opening} {_holdout_text(holdout, measure)}",
        *(f"  {name}: {_holdout_text(scores, metric)}" for name, scores in holdout.tasks.items()),
        *(f"  {constraint_line(kept)}" for kept in holdout.constraints if kept.runs),
    ]


def constraint_line(kept: Kept) -> str:
    bounds = " and ".join(
        f"at {side} {number(bound)}"
        for side, bound in (("least", kept.min), ("most", kept.max))
        if bound is not None
    )
    over = "" if len(kept.values) == kept.runs else f" over the {len(kept.values)} that have a score"
    measured = "" if kept.mean is None else f" Its mean{over} was {number(kept.mean)}."
    return f"{kept.within} of {kept.runs} runs kept {kept.metric} {bounds}.{measured}"


def _holdout_text(holdout: Scores, metric: str) -> str:
    causes = {
        "never kept within the constraints": holdout.infeasible,
        "timed out": holdout.timed_out,
        "failed": holdout.failed - holdout.infeasible - holdout.timed_out,
    }
    failed = "".join(
        f" {count} further runs {cause} and have no score." for cause, count in causes.items() if count
    )
    recorded = "".join(f" Mean {name}: {number(mean)}." for name, mean in holdout.metrics.items())
    if holdout.mean is None:
        return f"with no score on new seeds.{failed}"
    if holdout.interval is None:
        count = len(holdout.scores)
        seeds = "1 new seed, too few" if count == 1 else f"each of {count} new seeds, with no spread"
        if len(set(holdout.scores)) > 1:
            seeds = f"{count} runs whose seeds tune does not set, as it must"
        return f"{metric} {number(holdout.mean)} on {seeds} for an interval.{recorded}{failed}"
    low, high = map(number, holdout.interval)
    return (
        f"{metric} {number(holdout.mean)} on {len(holdout.scores)} new seeds (95% interval {low} to {high}; "
        f"scores {', '.join(map(number, holdout.scores))}).{recorded}{failed}"
    )
