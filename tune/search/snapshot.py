"""What the planner needs to know of a study, read from the ledger under the study's lock."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tune.core.ledger import LifeCycle, Run, Timing, Trial, count_settled
from tune.search import growth
from tune.search.finalists import TRIALS_PER_RUN
from tune.search.schedule import Schedule, holdout_order
from tune.study.schema import Settings
from tune.study.tasks import TaskName, Tasks

CRASHES_TO_HALT = 3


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
    grown: Sequence[Trial] = ()  # These are all its own trials, if it has `budget.grow`.
    setup_seconds: float = 0.0

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.settings, self.tasks, self.timing, self.runs)

    @cached_property
    def next_length(self) -> growth.Length | None:
        """Only for a study whose runs grow."""
        settings, schedule, confirm = self.settings, self.schedule, self.settings.confirm
        # A holdout of another length has its time set aside, and does not limit the trials' length.
        set_aside = schedule.finish_seconds(0)[1] if settings.final_timesteps else 0.0
        rounds = 0 if settings.final_timesteps else len(holdout_order(settings))
        clock = growth.Clock(
            schedule.usable - self.setup_seconds - set_aside,
            schedule.left - set_aside,
            self.timing.workers,
            self.tasks.runs_per_trial,
            (rounds + ((confirm and confirm.runs) or 0)) * len(self.tasks.names),
        )
        least = settings.budget.train_seconds or 0.0
        return growth.next_length(self.grown, least, clock, settings.evaluation.objective)

    def without(self, run_ids: Collection[int]) -> "Snapshot":
        """As if other workers held these runs, which this one cannot do."""
        trial_ids = {run.trial_id for run in self.runs if run.id in run_ids and run.outcome is None}
        held = [trial for trial in self.unfinished if trial.id in trial_ids and trial.outcome]
        return replace(
            self,
            outcomes=self.outcomes - Counter(trial.outcome for trial in held) + Counter({None: len(held)}),
            unfinished=[
                replace(trial, outcome=None) if trial in held else trial for trial in self.unfinished
            ],
            runs=[
                replace(run, running=run.outcome is None) if run.id in run_ids else run for run in self.runs
            ],
        )

    @property
    def completed(self) -> int:
        return self.outcomes["completed"] + self.carried

    @property
    def trials_done(self) -> int:
        return count_settled(self.outcomes)
