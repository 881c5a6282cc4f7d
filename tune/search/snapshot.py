"""What the planner needs to know of a study, read from the ledger under the study's lock."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tune.search.finalists import TRIALS_PER_RUN
from tune.search.schedule import Schedule
from tune.search.timing import Timing, read_timing
from tune.storage import lengths, runs, trials
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.outcomes import count_settled
from tune.storage.runs import Run
from tune.storage.studies import LifeCycle, StoredStudy
from tune.storage.trials import Trial
from tune.study.schema import Settings
from tune.study.tasks import TaskName, Tasks

CRASHES_TO_HALT = 3
CRASHES_TO_HALT_IF_FORESEEN = 20  # the check saw some draws fail, and others work


@dataclass(frozen=True)
class Snapshot:
    settings: Settings
    tasks: Tasks
    life: LifeCycle
    outcomes: Counter[str | None] = field(default_factory=Counter)  # of trials. None counts the open ones
    searched_seconds: float = 0.0
    unfinished: Sequence[Trial] = ()  # open, or handed back
    runs: Sequence[Run] = ()  # of those trials, any that is running, and all that came after the search
    last_ended: Sequence[Trial] = ()  # the latest first, while no trial has completed
    nearest_to_feasible: Trial | None = None  # likewise
    completed_runs: Sequence[Run] = ()  # the completed trials', in the confirm stage
    winner_id: int | None = None
    lacking_agent: Sequence[TaskName] = ()  # the tasks for which the winner has none
    crashes_to_halt: int = CRASHES_TO_HALT
    carried: int = 0  # completed trials from another study, which are in none of the counts
    confirm_every: int = TRIALS_PER_RUN
    timing: Timing = field(default_factory=Timing)  # only for a study with `total_hours`

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.settings, self.tasks, self.timing, self.runs)

    @property
    def completed(self) -> int:
        return self.outcomes["completed"] + self.carried

    @property
    def trials_done(self) -> int:
        return count_settled(self.outcomes)


def read_snapshot(db: Database, study: StoredStudy) -> Snapshot:
    """It reads only what the present stage needs, so that a claim stays quick among thousands of trials."""
    space, life = study.space, study.life
    outcomes, unfinished = trials.count_outcomes(db, study.id), trials.unfinished(db, study.id)
    winner = None if life.winner is None else trials.numbered(db, study.id, life.winner)
    foreseen = any(warning["code"] == "failing-draws" for warning in study.warnings)
    crashes_to_halt = CRASHES_TO_HALT_IF_FORESEEN if foreseen else CRASHES_TO_HALT
    return Snapshot(
        space.settings,
        space.tasks,
        life,
        outcomes,
        lengths.searched_seconds(db, study.id) if space.settings.budget.hours else 0.0,
        unfinished,
        runs.in_play(db, study.id, [trial.id for trial in unfinished]),
        () if outcomes["completed"] else trials.last_ended(db, study.id, crashes_to_halt),
        None if outcomes["completed"] else trials.nearest_to_feasible(db, study.id),
        runs.of_completed_trials(db, study.id) if life.stage == "confirm" else (),
        winner.id if winner else None,
        _lacking_agent(db, study, winner) if winner else (),
        crashes_to_halt,
        trials.count_outcomes(db, study.id, carried=True)["completed"],
        study.confirm_every,
        read_timing(db, study, life.stage == "confirm") if space.settings.budget.total_hours else Timing(),
    )


def _lacking_agent(db: Database, study: StoredStudy, winner: Trial) -> list[TaskName]:
    """An agent that could not be stored once would not be the next time."""
    holders = kept.holders(db, study.id)["agent"]
    own = runs.of_trials(db, [winner.id], runs.PHASES_WITH_AGENTS)
    settled = {run.task for run in own if run.id in holders or run.agent_failed}
    return [task for task in study.space.tasks.names if task not in settled]
