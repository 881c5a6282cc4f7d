"""What a study has left to do, how long that will take, and what `total_hours` left no time for."""

from collections import Counter
from collections.abc import Sequence

from tune.core.ledger import Phase, Run, count_settled
from tune.search.choosing import planned_rounds
from tune.search.rounds import final_runs, rounds_of
from tune.search.schedule import Schedule, holdout_rounds
from tune.storage import lengths
from tune.storage.database import Database
from tune.storage.studies import StoredStudy
from tune.storage.timing import read_timing

Counts = Counter[str | None]  # of the study's own trials, by outcome
_ROUNDS_IN_WORDS = {"confirm": "confirmation", "holdout": "holdout", "baseline": "baseline"}


def _planned(study: StoredStudy, counts: Counts, later: Sequence[Run]) -> dict[Phase, int]:
    settings, life = study.space.settings, study.life
    rounds = holdout_rounds(settings)
    if settings.confirm and life.winner is None:
        rounds["confirm"] = life.confirm_rounds
        if life.stage != "confirm":
            trials = settings.budget.total_trials or count_settled(counts)
            planned = len(rounds_of(later, "confirm")) + planned_rounds(settings, trials, study.confirm_every)
            rounds["confirm"] = max(planned, life.confirm_rounds)
    return rounds


def _counting(study: StoredStudy, later: Sequence[Run]) -> list[Run]:
    """The runs of an earlier winner, baseline or length do not count."""
    winner = study.life.winner
    own = [run for run in later if run.phase == "confirm" or (run.phase, run.trial) == ("agent", winner)]
    return own + final_runs(later, winner, study.space.settings)


def extra_runs(study: StoredStudy, counts: Counts, later: Sequence[Run]) -> tuple[int, int]:
    """In all, and done."""
    own, per_round = _counting(study, later), len(study.space.tasks.names)
    done = Counter(run.phase for run in own if run.outcome)
    if study.life.stage == "ended" and study.space.settings.budget.total_hours:
        return done.total(), done.total()
    planned = Counter({phase: count * per_round for phase, count in _planned(study, counts, later).items()})
    planned["agent"] = sum(run.phase == "agent" for run in own)
    return (planned | done).total(), done.total()


def seconds_left(db: Database, study: StoredStudy, counts: Counts, later: Sequence[Run]) -> float | None:
    """By the schedule that workers follow. None until a trial has completed, unless there is a deadline."""
    space, timing = study.space, read_timing(db, study)
    budget, done = space.settings.budget, count_settled(counts)
    schedule = Schedule(space.settings, space.tasks, timing, later)
    limits = [max(schedule.left, 0.0)] if budget.total_hours else []
    if timing.rounds:
        confirmed = sum(each.is_over(space.tasks) for each in rounds_of(later, "confirm"))
        finish = sum(
            schedule.finish_seconds(max(_planned(study, counts, later).get("confirm", 0) - confirmed, 0))
        )
        if study.life.stage != "search":
            # A spare holdout run is in no plan, but the study waits for it.
            under_way = (schedule.run_seconds(run.phase, run.trial, run.task) for run in later if run.running)
            limits.append(max([finish, *under_way]))
        if budget.total_trials and done:
            per_trial = lengths.settled_search_seconds(db, study.id) / done
            limits.append(
                finish + max(budget.total_trials - done - counts[None] / 2, 0) * per_trial / timing.workers
            )
        if budget.hours:
            limits.append(finish + max(budget.hours * 3600 - lengths.searched_seconds(db, study.id), 0.0))
    return min(limits, default=None)


def left_out(
    study: StoredStudy, counts: Counts, later: Sequence[Run], finalists: int
) -> list[dict[str, str]]:
    """As a warning, once the study has ended. `finalists` is the number of trials that could win."""
    settings, tasks, done = study.space.settings, study.space.tasks, count_settled(counts)
    budget, confirm = settings.budget, settings.confirm
    if not budget.total_hours or study.life.stage != "ended":
        return []
    missing = []
    if budget.trials and not budget.hours and done < budget.trials:
        missing.append(f"{budget.trials - done} of the {budget.trials} trials")
    planned = holdout_rounds(settings) if finalists else {}
    if confirm and finalists > 1:
        planned = {"confirm": planned_rounds(settings, done, study.confirm_every), **planned}
    for phase, total in planned.items():
        over = sum(each.is_over(tasks) for each in rounds_of(_counting(study, later), phase))
        # The default confirmation takes up the slack, so a few runs fewer are no news.
        is_elastic = phase == "confirm" and confirm and confirm.runs is None
        if over < (total / 2 if is_elastic else total):
            unit = "rounds" if len(tasks.names) > 1 else "runs"
            missing.append(f"{total - over} of the {total} {_ROUNDS_IN_WORDS[phase]} {unit}")
    message = (
        f"budget.total_hours left no time for {', nor '.join(missing)}. "
        "To add them, raise it and start the study again."
    )
    return [{"code": "out-of-time", "message": message}] if missing else []
