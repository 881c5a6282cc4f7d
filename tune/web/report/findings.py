"""Everything that the report says about a study, read from the ledger."""

import dataclasses
from collections import Counter
from functools import cached_property

from tune.config.schema import Evaluation
from tune.config.scores import as_reward
from tune.search.methods.rounds import rounds_of
from tune.search.results.listing import Ledger, read_ledger
from tune.search.results.status import Status, read_status
from tune.storage.database import Database
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy
from tune.storage.trials import Trial

FAILURES = ("diverged", "timed_out", "infeasible", "crashed")


@dataclasses.dataclass(frozen=True)
class Finalist:
    trial: Trial
    reruns: list[float]  # its confirmation rounds' scores
    failed: int


@dataclasses.dataclass(frozen=True)
class Findings:
    study: StoredStudy
    status: Status
    ledger: Ledger

    @property
    def evaluation(self) -> Evaluation:
        return self.study.space.settings.evaluation

    @cached_property
    def _search_runs(self) -> dict[int | None, list[Run]]:
        by_trial: dict[int | None, list[Run]] = {trial.id: [] for trial in self.ledger.trials}
        for run in self.ledger.runs:
            if run.phase == "search":
                by_trial[run.trial_id].append(run)
        return by_trial

    @cached_property
    def trials(self) -> list[Trial]:
        """One that is still on its only run holds its rewards so far."""
        alone = self.study.space.tasks.is_plain
        return [
            dataclasses.replace(trial, rewards=own[0].rewards)
            if alone and (own := self._search_runs[trial.id])
            else trial
            for trial in self.ledger.trials
        ]

    @cached_property
    def best_first(self) -> list[Trial]:
        completed = (trial for trial in self.trials if trial.outcome == "completed")
        return sorted(completed, key=lambda trial: (trial.cost, trial.mean_cost, trial.number))

    @cached_property
    def winner(self) -> Trial | None:
        """The trial that `tune export` gives."""
        confirmed = self.status.confirmed
        return next(
            (trial for trial in self.best_first if not confirmed or trial.number == confirmed.trial), None
        )

    def score(self, trial: Trial) -> float:
        """A completed trial's score. For another with at least one evaluation, the best that it reached."""
        if trial.cost is not None:
            return as_reward(trial.cost, self.evaluation)
        return max(trial.rewards or [], key=lambda reward: self.evaluation.metric.sign * reward)

    def cpu(self, *some: Trial) -> float:
        """Of their runs in the search."""
        own = (run for trial in some for run in self._search_runs[trial.id])
        return sum(attempt.cpu_seconds or 0.0 for run in own for attempt in self.ledger.attempts[run.id])

    @cached_property
    def total_cpu(self) -> float:
        return sum(attempt.cpu_seconds or 0.0 for tries in self.ledger.attempts.values() for attempt in tries)

    @cached_property
    def finalists(self) -> list[Finalist]:
        """The trials that ran again, the winner first."""
        tasks = self.study.space.tasks
        over = [each for each in rounds_of(self.ledger.runs, "confirm") if each.is_over(tasks)]
        found = []
        for trial in sorted(self.best_first, key=lambda trial: trial is not self.winner):
            own = [each for each in over if each.trial_id == trial.id]
            if own or (over and trial is self.winner):
                scores = [
                    tasks.combined(
                        (run.task, as_reward(run.cost or 0.0, self.evaluation)) for run in each.runs
                    )
                    for each in own
                    if each.is_completed(tasks)
                ]
                found.append(Finalist(trial, scores, len(own) - len(scores)))
        return found

    def _share_trained(self, trial: Trial) -> float:
        evaluations = sum(len(run.rewards or []) for run in self._search_runs[trial.id])
        return evaluations / (self.evaluation.count * self.study.space.tasks.runs_per_trial)

    @cached_property
    def pruned(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome == "pruned" and self._share_trained(trial)]

    @property
    def skipped_share(self) -> float:
        """The share of the ended trials' training that pruning left out."""
        return sum(1 - self._share_trained(trial) for trial in self.pruned) / max(self.status.trials_done, 1)

    @property
    def saved_cpu_seconds(self) -> float:
        """An estimate: each pruned trial would have gone on at its own pace."""
        return sum(self.cpu(trial) * (1 / self._share_trained(trial) - 1) for trial in self.pruned)

    @property
    def failures(self) -> Counter[tuple[str | None, str | None]]:
        """By outcome and reason."""
        every = (attempt for tries in self.ledger.attempts.values() for attempt in tries)
        return Counter(
            (each.outcome, each.reason) for each in every if each.outcome not in (None, "completed", "pruned")
        )


def read_findings(db: Database, study: StoredStudy) -> Findings:
    with db.reading():
        status = read_status(db, study)  # first, so that every trial which it names is in the ledger
        return Findings(study, status, read_ledger(db, study))
