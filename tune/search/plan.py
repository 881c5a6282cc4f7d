"""Decide a study's next step from a snapshot of its ledger. Nothing here reads or writes anything.

There is no coordinator: whoever holds the study's lock plans, and transitions.py applies the step.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tune.core.errors import InputError
from tune.core.ledger import COUNTED, LATER_PHASES, LifeCycle, Phase, Run, Trial
from tune.search import racing
from tune.search.choosing import chooser, planned_rounds
from tune.search.growth import Length
from tune.search.rounds import Round, final_runs, rounds_of
from tune.search.schedule import BASELINE_TRIAL_SHARE, QUICKEST_SHARE, holdout_order, holdout_rounds
from tune.search.snapshot import Snapshot
from tune.study.tasks import TaskName


@dataclass(frozen=True)
class Start:
    """Start an attempt at a run."""

    phase: Phase
    slot: int
    trial_id: int | None  # None draws a new trial
    task: TaskName = None
    repeat: int = 0
    run_id: int | None = None  # set if an earlier attempt is to be tried again
    seconds: float = math.inf  # that it may take
    length: Length | None = None  # A new trial has one if the study's runs grow.


@dataclass(frozen=True)
class Move:
    """Change the study's stage, or pause it."""

    to: LifeCycle


@dataclass(frozen=True)
class Wait:
    """It is paused or over, or other workers hold the remaining runs and may yet lose them."""


Step = Start | Move | Wait


def next_step(study: Snapshot) -> Step:
    if study.life.state != "running":
        return Wait()
    return {"search": _search, "confirm": _confirm, "holdout": _holdout}[study.life.stage](study)


def _confirm_rounds(study: Snapshot) -> int:
    return planned_rounds(study.settings, study.trials_done, study.confirm_every)


def on_stop(study: Snapshot) -> Move:
    return Move(replace(study.life, pause="stopped") if study.life.state == "running" else study.life)


def on_resume(study: Snapshot, now: float) -> Move:
    """After `start` on a stored study, whose budget may have changed."""
    life = replace(study.life, pause=None, reason=None)
    if study.life.pause == "halted":
        life = replace(life, crashes_since=now)
    # New trials may bring new finalists. The little time that a study leaves over is not worth that.
    has_room = _has_room(study) and (
        life.stage == "search" or study.schedule.left >= study.schedule.total / 5
    )
    if has_room or (life.stage == "ended" and life.winner is None):
        return Move(replace(life, stage="search", winner=None))
    return Move(replace(life, stage="holdout") if life.stage == "ended" else life)


def on_confirm(study: Snapshot, name: str, rounds: int | None, other_changes: bool) -> Move:
    """After `confirm`. It ends a paused search where it stands, and `rounds` add to any that are pending."""
    if study.life.stage == "search" and study.life.state == "running":
        raise InputError(f"{name!r} is still searching. Let it end, or run `tune stop` on it first.")
    if not study.completed:
        raise InputError(f"{name!r} has no completed trial to confirm.")
    life = replace(study.life, pause=None, reason=None)
    if rounds is None and life.stage in ("confirm", "holdout"):
        return Move(life)
    if life.winner is not None and (rounds == 0 or (rounds is None and other_changes)):
        return Move(replace(life, stage="holdout"))
    added = max(_confirm_rounds(study), 1) if rounds is None else rounds
    return Move(replace(life, stage="confirm", winner=None, confirm_rounds=life.confirm_rounds + added))


def _search(study: Snapshot) -> Step:
    if cause := _repeated_crash(study):
        reason = f"{study.crashes_to_halt} trials in a row crashed and none has completed. The last: {cause}"
        return Move(replace(study.life, pause="halted", reason=reason))
    seconds = study.schedule.time_for_trials(_confirm_rounds(study))
    if seconds > 0 and (start := _first_of_baseline(study, seconds) or _next_in_search(study)):
        return replace(start, seconds=min(start.seconds, seconds))
    if any(run.running and run.phase == "search" for run in study.runs) or (
        study.outcomes[None] and seconds > 0
    ):
        return Wait()
    if not study.completed:
        return _end(study, _why_none_completed(study))
    if study.settings.confirm is None:
        return _end(study)
    total = len(rounds_of(study.runs, "confirm")) + _confirm_rounds(study)
    return Move(replace(study.life, stage="confirm", confirm_rounds=max(total, study.life.confirm_rounds)))


def _next_in_search(study: Snapshot) -> Start | None:
    of_open_trials = _next_of_trials(study, [trial for trial in study.unfinished if trial.outcome is None])
    # A trial's runs go one at a time while racing may yet spare the rest.
    races = racing.is_possible(study.settings, study.completed)
    busy = {run.trial_id for run in study.runs if run.running and run.phase == "search"} if races else set()
    if due := [start for start in of_open_trials if start.trial_id not in busy]:
        return due[0]
    if _has_room(study):
        retried = _next_of_trials(study, [trial for trial in study.unfinished if trial.outcome])
        slot = study.outcomes.total()
        length = study.next_length if study.settings.budget.grows else None
        new = Start("search", slot, None, *racing.order(study.tasks, slot)[0], length=length)
        return retried[0] if retried else new
    return next(iter(of_open_trials), None)  # but no worker idles for that


def _first_of_baseline(study: Snapshot, seconds: float) -> Start | None:
    """A deadline needs to know what the baseline costs, so one round of it comes as soon as a trial completes."""
    if study.timing.leader_id is None or ("baseline", 0) not in holdout_order(study.settings):
        return None
    if study.settings.budget.grows:
        return None  # It gets as long as the winner does, which is not yet known.
    current = (run for run in study.runs if run.trial_id and run.timesteps == study.settings.final_timesteps)
    rounds = rounds_of(current, "baseline")[:1]
    starts = (
        _unfinished_runs(study, rounds) if rounds else [_new_round(study, "baseline", study.timing.leader_id)]
    )
    seconds = min(seconds, BASELINE_TRIAL_SHARE * study.schedule.total / len(study.tasks.names))
    fitting = (start for start in starts if study.timing.baseline.get(start.task, 0.0) < seconds)
    return next((replace(start, seconds=seconds) for start in fitting), None)


def _has_room(study: Snapshot) -> bool:
    if study.settings.budget.grows:
        return _is_within_budget(study) and study.next_length is not None
    return _is_within_budget(study) and study.schedule.has_time_for_a_trial(_confirm_rounds(study))


def _is_within_budget(study: Snapshot) -> bool:
    budget = study.settings.budget
    out_of_time = budget.hours is not None and study.searched_seconds >= budget.hours * 3600
    return not out_of_time and study.trials_done + study.outcomes[None] < (budget.total_trials or math.inf)


def _next_of_trials(study: Snapshot, some: Iterable[Trial]) -> list[Start]:
    starts, by_trial = [], defaultdict(list)
    for run in study.runs:
        by_trial[run.phase, run.trial_id].append(run)
    for trial in some:
        own = by_trial["search", trial.id]
        being_drawn = trial.params is None and any(run.running for run in own)
        if not being_drawn:
            starts.append(
                _next_of("search", trial.slot, trial.id, own, racing.order(study.tasks, trial.slot))
            )
    return list(filter(None, starts))


def _next_of(
    phase: Phase, slot: int, trial_id: int | None, own: Sequence[Run], places: Iterable[tuple[TaskName, int]]
) -> Start | None:
    """A run that is to be tried again, else one that has yet to begin."""
    for run in own:
        if run.outcome is None and not run.running:
            return Start(phase, slot, trial_id, run.task, run.repeat, run.id)
    begun = {(run.task, run.repeat) for run in own}
    return next((Start(phase, slot, trial_id, *place) for place in places if place not in begun), None)


def _confirm(study: Snapshot) -> Step:
    if study.outcomes[None]:
        return Wait()
    if study.settings.confirm is None:
        return _end(study)
    rounds, schedule = rounds_of(study.runs, "confirm"), study.schedule
    choice = chooser(study.completed_runs, rounds, study.tasks, study.settings)
    winner = choice.winner()

    def seconds_for(trial: int | None) -> float:
        """A round may make its trial the winner."""
        return schedule.left - max(schedule.holdout_seconds(winner), schedule.holdout_seconds(trial))

    for round_ in rounds:
        for start in _unfinished_runs(study, [round_]):
            if schedule.run_seconds("confirm", round_.trial, start.task) < seconds_for(round_.trial):
                return replace(start, seconds=seconds_for(round_.trial))
    in_flight = Counter(round_.trial or 0 for round_ in rounds if any(run.running for run in round_.runs))
    left = study.life.confirm_rounds - len(rounds)
    if study.settings.budget.total_hours and study.settings.confirm.runs is None and _is_within_budget(study):
        left = max(left, 1)  # the deadline ended the search, and this is the best use of what it left over
    if left > 0:
        in_time = {
            trial
            for trial in {run.trial or 0 for run in study.completed_runs}
            if schedule.left == math.inf or schedule.round_seconds("confirm", trial) < seconds_for(trial)
        }
        if (number := choice.next_to_confirm(in_time, in_flight, left)) is not None:
            trial_id = next(run.trial_id for run in study.completed_runs if run.trial == number)
            return replace(_new_round(study, "confirm", trial_id), seconds=seconds_for(number))
    if in_flight:
        return Wait()
    return Move(replace(study.life, stage="holdout", winner=winner, confirm_rounds=len(rounds)))


def _holdout(study: Snapshot) -> Step:
    own = final_runs(study.runs, study.life.winner, study.settings)
    own += [run for run in study.runs if run.phase == "agent" and run.trial_id == study.winner_id]
    for start, seconds in _due_after_confirmation(study, own):
        if QUICKEST_SHARE * seconds < study.schedule.left:
            return replace(start, seconds=study.schedule.left)
    return _end(study, _why_no_holdout_score(study, rounds_of(own, "holdout")))


def _due_after_confirmation(study: Snapshot, own: Sequence[Run]) -> Iterator[tuple[Start, float]]:
    """Each with the time that it needs."""
    schedule, winner = study.schedule, study.life.winner
    begun = {phase: rounds_of(own, phase) for phase in LATER_PHASES}
    for phase, index in [*holdout_order(study.settings), *_spare_rounds(study)]:
        for start in _unfinished_runs(study, begun[phase][index : index + 1]):
            yield start, schedule.run_seconds(phase, winner, start.task)
        if index == len(begun[phase]):
            yield _new_round(study, phase, study.winner_id), schedule.round_seconds(phase, winner)
    busy = {run.task for run in own if run.running and run.phase != "baseline"}
    for task in study.lacking_agent if study.settings.keep.agents else ():
        if task not in busy:
            pending = [
                run for run in own if run.phase == "agent" and run.task == task and run.outcome is None
            ]
            slot = pending[0].slot if pending else _next_slot(study, "agent")
            start = Start("agent", slot, study.winner_id, task, run_id=pending[0].id if pending else None)
            yield start, schedule.run_seconds("agent", winner, task)


def _spare_rounds(study: Snapshot) -> list[tuple[Phase, int]]:
    """Grown runs that were quicker than planned leave time for one more turn, which narrows the interval."""
    confirm = study.settings.confirm
    if not (confirm and confirm.holdout and study.settings.budget.grows and _is_within_budget(study)):
        return []
    phases = list(holdout_rounds(study.settings))
    rounds = math.ceil(study.timing.workers / (len(phases) * len(study.tasks.names)))
    return [(phase, confirm.holdout + index) for index in range(rounds) for phase in phases]


def _end(study: Snapshot, reason: str | None = None) -> Step:
    running = any(run.running for run in study.runs)
    return Wait() if running else Move(replace(study.life, stage="ended", reason=reason))


def _unfinished_runs(study: Snapshot, rounds: Iterable[Round]) -> Iterator[Start]:
    places = [(task, 0) for task in study.tasks.names]
    starts = (_next_of(round_.phase, round_.slot, round_.trial_id, round_.runs, places) for round_ in rounds)
    return filter(None, starts)


def _new_round(study: Snapshot, phase: Phase, trial_id: int | None) -> Start:
    return Start(phase, _next_slot(study, phase), trial_id, study.tasks.names[0])


def _next_slot(study: Snapshot, phase: Phase) -> int:
    return max((run.slot for run in study.runs if run.phase == phase), default=-1) + 1


def _repeated_crash(study: Snapshot) -> str | None:
    recent = [trial for trial in study.last_ended if (trial.ended_at or 0) > study.life.crashes_since]
    return (
        recent[0].reason
        if [trial.outcome for trial in recent] == ["crashed"] * study.crashes_to_halt
        else None
    )


def _why_none_completed(study: Snapshot) -> str:
    counts = ", ".join(f"{study.outcomes[name]} {name}" for name in COUNTED if study.outcomes[name])
    if nearest := study.nearest_to_feasible:
        return f"No trial is feasible ({counts}). The nearest is {nearest.label}: {nearest.reason}"
    if study.schedule.left <= 0:
        return (
            f"No trial completed within budget.total_hours ({counts or 'none ended'}). "
            "Raise it, or shorten the runs."
        )
    last = "".join(f" The last: {trial.reason}" for trial in study.last_ended[:1])
    return f"No trial completed ({counts or 'none ran'}).{last}"


def _why_no_holdout_score(study: Snapshot, rounds: Sequence[Round]) -> str | None:
    over = [round_ for round_ in rounds if round_.is_over(study.tasks)]
    if not over or any(round_.is_completed(study.tasks) for round_ in over):
        return None
    failed = next(run for run in over[-1].runs if run.outcome != "completed")
    on_task = f" on every task. The last, on {failed.task}" if study.tasks.named else ". The last"
    return f"No holdout run of the winner, trial {study.life.winner}, gave a score{on_task}: {failed.reason}"
