"""Everything that the report says about a study's trials, read from the ledger."""

import dataclasses
import statistics
from functools import cached_property

from tune.core.config import EvaluationSettings
from tune.core.objective import feasible, mean
from tune.results.recorded import metrics_at_score
from tune.results.status import Status
from tune.search.rounds import rounds_of
from tune.storage import attempts, runs, trials
from tune.storage.database import Database
from tune.storage.outcomes import COUNTED
from tune.storage.runs import Curves, Run
from tune.storage.studies import StoredStudy
from tune.storage.trials import Trial

FAILURES = ("diverged", "timed_out", "infeasible", "crashed")


def run_measure(study: StoredStudy) -> str:
    """What the scores of single runs are called, once they are on one scale."""
    scaled = any(task.range for task in study.space.tasks.by_name.values())
    return f"{'scaled ' * scaled}{study.space.settings.evaluation.metric.name}"


def _planned_steps(study: StoredStudy, run: Run) -> int:
    return study.space.tasks.by_name[run.task].budget.timesteps or study.space.settings.budget.timesteps


def steps_of(study: StoredStudy, run: Run, curves: Curves) -> list[int]:
    """One for each reward. Where none were recorded, those at which the evaluations were due."""
    count, due = len(run.rewards or []), study.space.settings.evaluation.count
    if curves.steps and len(curves.steps) >= count:
        return curves.steps[:count]
    return [_planned_steps(study, run) * mark // due for mark in range(1, count + 1)]


@dataclasses.dataclass(frozen=True)
class Finalist:
    trial: Trial
    reruns: list[float]  # its confirmation rounds' scores
    failed: int


@dataclasses.dataclass(frozen=True)
class Findings:
    study: StoredStudy
    status: Status
    runs: list[Run]
    trials: list[Trial]
    curves: dict[int, Curves]  # by the run's id
    cpu_seconds: dict[int, float]  # likewise

    @property
    def evaluation(self) -> EvaluationSettings:
        return self.study.space.settings.evaluation

    @cached_property
    def search_runs(self) -> dict[int | None, list[Run]]:
        """By the trial's id."""
        by_trial: dict[int | None, list[Run]] = {trial.id: [] for trial in self.trials}
        for run in self.runs:
            if run.phase == "search":
                by_trial[run.trial_id].append(run)
        return by_trial

    def steps(self, run: Run) -> list[int]:
        return steps_of(self.study, run, self.curves[run.id])

    def values_of(self, run: Run, metric: str) -> list[float | None]:
        """One for each evaluation."""
        if metric == self.evaluation.metric.name:
            return list(run.rewards or [])
        return (self.curves[run.id].metrics or {}).get(metric) or [None] * len(run.rewards or [])

    @cached_property
    def scored(self) -> list[Trial]:
        """The trials that trained to their end, the best first. Shorter ones count as pruned once runs have grown."""
        whole = (trial for trial in self.trials if trial.cost is not None)
        return sorted(whole, key=lambda trial: (trial.cost, trial.mean_cost, trial.number))

    @cached_property
    def best_first(self) -> list[Trial]:
        return [trial for trial in self.scored if trial.outcome == "completed"]

    @cached_property
    def winner(self) -> Trial | None:
        """The trial that `tune export` gives."""
        named = self.status.confirmed or self.status.best
        return next((trial for trial in self.best_first if named and trial.number == named.trial), None)

    @property
    def winner_label(self) -> str:
        role = "the winner" if self.status.confirmed else "the best"
        return f"{self.winner.label}, {role}" if self.winner else role

    def label_of(self, trial: Trial) -> str:
        return self.winner_label if trial is self.winner else trial.label

    @cached_property
    def whole_curve(self) -> float:
        """How many evaluations a run has by its end. A script reports as many as it likes."""
        lengths = [len(run.rewards) for run in self.runs if run.outcome == "completed" and run.rewards]
        is_fixed = self.study.space.trainer.fixed_length or not lengths
        return self.evaluation.count if is_fixed else statistics.median(lengths)

    def recorded(self, trial: Trial) -> dict[str, float]:
        """Its further metrics where it was scored, as the mean of its runs. Tasks may differ in their units."""
        by_run = [
            metrics_at_score(
                self.evaluation.objective,
                run.rewards or [],
                run.violations,
                self.curves[run.id].metrics or {},
            )
            for run in self.search_runs[trial.id]
            if not self.study.space.tasks.named
        ]
        names = dict.fromkeys(name for each in by_run for name in each)
        return {name: mean([each[name] for each in by_run if name in each]) for name in names}

    def score(self, trial: Trial) -> float:
        """A completed trial's."""
        return self.evaluation.objective.as_score(trial.cost or 0.0)

    @cached_property
    def reached(self) -> dict[int, float]:
        """The best evaluation within the constraints, by the id of each pruned trial that is a single run."""
        best = max if self.evaluation.metric.sign > 0 else min
        return {
            trial.id: best(rewards)
            for trial in self.trials
            if trial.outcome == "pruned" and self.study.space.tasks.is_plain
            for run in self.search_runs[trial.id]
            if (rewards := feasible(run.rewards or [], run.violations))
        }

    def cpu(self, *some: Trial) -> float:
        """Of their runs in the search."""
        return sum(self.cpu_seconds.get(run.id, 0.0) for trial in some for run in self.search_runs[trial.id])

    @property
    def later_cpu(self) -> float:
        """Of the confirmation, holdout and baseline runs."""
        return sum(self.cpu_seconds.get(run.id, 0.0) for run in self.runs if run.phase != "search")

    @cached_property
    def finalists(self) -> list[Finalist]:
        """The trials that ran again, the winner first."""
        tasks = self.study.space.tasks
        over = [each for each in rounds_of(self.runs, "confirm") if each.is_over(tasks)]
        found = []
        for trial in sorted(self.best_first, key=lambda trial: trial is not self.winner):
            own = [each for each in over if each.trial_id == trial.id]
            if own or (over and trial is self.winner):
                scores = [
                    tasks.combined(
                        (run.task, self.evaluation.objective.as_score(run.cost or 0.0)) for run in each.runs
                    )
                    for each in own
                    if each.is_completed(tasks)
                ]
                found.append(Finalist(trial, scores, len(own) - len(scores)))
        return found

    def _steps_trained(self, trial: Trial) -> int:
        return sum(self.steps(run)[-1] for run in self.search_runs[trial.id] if run.rewards)

    def share_evaluated(self, trial: Trial) -> float:
        """Of the evaluations that it would have had by its end."""
        done = sum(len(run.rewards or []) for run in self.search_runs[trial.id])
        return min(done / (self.whole_curve * self.status.runs_per_trial), 1.0)

    def share_trained(self, trial: Trial) -> float:
        """Of the steps that it would have taken to complete."""
        tasks, budget = self.study.space.tasks, self.study.space.settings.budget
        if budget.train_seconds or not self.study.space.trainer.fixed_length:
            # Each config has its own count of steps, over which its evaluations are spread.
            return self.share_evaluated(trial)
        planned = tasks.seeds * sum(
            task.budget.timesteps or budget.timesteps for task in tasks.by_name.values()
        )
        return min(self._steps_trained(trial) / planned, 1.0)

    @cached_property
    def ended(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome in COUNTED]

    @cached_property
    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome in FAILURES]

    @cached_property
    def own(self) -> list[Trial]:
        """Those that were not carried over from another study, and so took this one's time."""
        return [trial for trial in self.trials if trial.slot >= 0]

    @cached_property
    def pruned(self) -> list[Trial]:
        """By this study."""
        return [trial for trial in self.own if trial.outcome == "pruned" and self._steps_trained(trial)]

    @property
    def skipped_share(self) -> float:
        """The share of the ended trials' steps that pruning left out."""
        skipped = sum(
            self._steps_trained(trial) * (1 / self.share_trained(trial) - 1) for trial in self.pruned
        )
        trained = sum(self._steps_trained(trial) for trial in self.own if trial.outcome in COUNTED)
        return skipped / (skipped + trained)

    @property
    def saved_cpu_seconds(self) -> float:
        """An estimate: each pruned trial would have gone on at its own pace."""
        return sum(self.cpu(trial) * (1 / self.share_trained(trial) - 1) for trial in self.pruned)


def read_findings(db: Database, study: StoredStudy, status: Status) -> Findings:
    """In this order, so that whatever one part names is in the next, although workers go on writing."""
    with db.reading():
        return Findings(
            study,
            status,
            runs.all_of(db, study.id),
            trials.all_of(db, study.id),
            runs.curves(db, study.id),
            attempts.cpu_by_run(db, study.id),
        )
