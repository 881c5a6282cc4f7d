"""How long the rest of a study will take, and what fits before `total_hours`. docs/budgets.md gives the rules."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from tune.core.ledger import FINAL_PHASES, Phase, RoundLengths, Run, Timing
from tune.study.schema import Settings
from tune.study.tasks import TaskName, Tasks

# Kept back for the command to start and to end, and for a last run to be stopped.
SPARE_SHARE, SPARE_SECONDS, MOST_SPARE_SHARE = 0.02, 3.0, 0.1
MARGIN = 1.15  # on a run that has yet to begin. A holdout run is also scored and stored
QUICKEST_SHARE = 0.9  # A last run may take this share of its usual time, and trying it costs no other run.
FINISH_SHARE = 2 / 3  # of `total_hours`, at most, for all that is not the search
BASELINE_TRIAL_SHARE = 1 / 3  # likewise for the first run of the baseline


def holdout_rounds(settings: Settings) -> dict[Phase, int]:
    """How many rounds each phase of the holdout stage has."""
    if settings.confirm is None:
        return {}
    phases: list[Phase] = ["holdout", "baseline"] if settings.confirm.baseline else ["holdout"]
    return dict.fromkeys(phases, settings.confirm.holdout)


def holdout_order(settings: Settings) -> list[tuple[Phase, int]]:
    """Each round's phase and index. Before a deadline the sides take turns, once the winner has an interval."""
    order = [(phase, index) for phase, total in holdout_rounds(settings).items() for index in range(total)]
    return sorted(order, key=lambda round_: max(round_[1], 1)) if settings.budget.total_hours else order


class Schedule:
    """Times are in seconds from now. Without `total_hours` everything fits."""

    def __init__(self, settings: Settings, tasks: Tasks, timing: Timing, runs: Sequence[Run]) -> None:
        self._settings, self._tasks, self._timing = settings, tasks, timing
        self._ended = [
            run for run in runs if run.outcome and run.trial_id and run.timesteps == settings.final_timesteps
        ]
        self.total = 3600 * (settings.budget.total_hours or math.inf)
        spare = min(SPARE_SECONDS + SPARE_SHARE * self.total, MOST_SPARE_SHARE * self.total)
        self.usable = self.total - spare if settings.budget.total_hours else math.inf
        self.left = self.usable - timing.used
        spent = sum(timing.baseline.values()) / timing.workers  # on the baseline's first round
        self._most_for_finish = FINISH_SHARE * self.total - min(spent, BASELINE_TRIAL_SHARE * self.total)

    def lengths(self, phase: Phase, trial: int | None) -> RoundLengths:
        """Of a round's runs. A baseline that has not run is taken to cost as much as the trial."""
        known = self._timing.rounds | (self._timing.holdout if phase in FINAL_PHASES else {})
        own = known.get(-1 if trial is None else trial, {})
        return own | self._timing.baseline if phase == "baseline" else own

    def run_seconds(self, phase: Phase, trial: int | None, task: TaskName) -> float:
        return self.lengths(phase, trial).get(task, 0.0)

    def round_seconds(self, phase: Phase, trial: int | None) -> float:
        return self._in_turn([self.lengths(phase, trial)], math.inf)

    def holdout_seconds(self, trial: int | None) -> float:
        """What that trial would still need as the winner."""
        own = Counter(run.phase for run in self._ended if run.trial == trial or run.phase == "baseline")
        due = (
            self.lengths(phase, trial)
            for phase, index in holdout_order(self._settings)
            if index >= own[phase] // len(self._tasks.names)
        )
        return MARGIN * self._in_turn(due, self._most_for_finish / MARGIN)

    def finish_seconds(self, confirm_rounds: int) -> tuple[float, float]:
        """Of the confirmation and of the holdout, were the costliest of the leading trials to win."""
        leaders = self._timing.rounds
        holdout = max(map(self.holdout_seconds, leaders), default=0.0)
        rounds = itertools.islice(
            itertools.cycle(leaders.values()), confirm_rounds if len(leaders) > 1 else 0
        )
        return self._in_turn(rounds, self._most_for_finish - holdout), holdout

    def time_for_trials(self, confirm_rounds: int) -> float:
        """Until a trial is stopped. One that has begun may take half of the confirmation's time."""
        confirmation, holdout = self.finish_seconds(confirm_rounds)
        seconds = self.left - holdout - confirmation / 2
        # A run that has grown is longer than the leaders, and as the winner it must be run once more.
        is_repeated = self._settings.budget.grows and holdout_order(self._settings)
        return min(seconds, self.left / 2) if is_repeated else seconds

    def has_time_for_a_trial(self, confirm_rounds: int) -> bool:
        quickest = min((self.round_seconds("search", trial) for trial in self._timing.rounds), default=0.0)
        can_complete = quickest * self._tasks.seeds < self.time_for_trials(confirm_rounds)
        return can_complete and self.left > sum(self.finish_seconds(confirm_rounds))

    def _in_turn(self, rounds: Iterable[RoundLengths], limit: float) -> float:
        """When the workers would be through those rounds, leaving out each that would pass the limit."""
        free_at = [0.0] * self._timing.workers
        for lengths in rounds:
            after = list(free_at)
            for seconds in lengths.values():
                heapq.heapreplace(after, after[0] + seconds)
            if max(after) <= limit:
                free_at = after
        return max(free_at)
