"""What the planner needs to know of a study, read from the ledger under the study's lock."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tune.core.ledger import LifeCycle, Run, Timing, Trial, count_settled
from tune.search.finalists import TRIALS_PER_RUN
from tune.search.schedule import Schedule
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

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.settings, self.tasks, self.timing, self.runs)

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
