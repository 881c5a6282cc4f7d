"""Everything that the report says about a study, read from the ledger of runs."""

import dataclasses
import json
from collections import Counter
from functools import cached_property

from optuna.trial import TrialState
from sqlalchemy import column, select, table

from tune.config.schema import Evaluation
from tune.config.scores import as_reward
from tune.search.results.status import Status, read_status
from tune.storage import runs
from tune.storage.database import Database
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy

# Read directly, because Optuna takes seconds to load thousands of trials whole.
_attributes = table("trial_user_attributes", column("trial_id"), column("key"), column("value_json")).c


@dataclasses.dataclass(frozen=True)
class Finalist:
    trial: Run
    reruns: list[float]  # its confirmation runs' scores
    failed: int


@dataclasses.dataclass(frozen=True)
class Findings:
    study: StoredStudy
    status: Status
    all_runs: list[Run]  # of every phase; those still running hold their rewards so far
    cpu_seconds: dict[int, float]  # by Optuna's trial id

    @property
    def evaluation(self) -> Evaluation:
        return self.study.space.settings.evaluation

    @cached_property
    def trials(self) -> list[Run]:
        return [run for run in self.all_runs if run.phase == "search"]

    @cached_property
    def best_first(self) -> list[Run]:
        completed = (run for run in self.trials if run.outcome == "completed")
        return sorted(completed, key=lambda run: (run.cost, run.mean_cost, run.number))

    @cached_property
    def winner(self) -> Run | None:
        """The trial that `tune export` gives."""
        confirmed = self.status.confirmed
        return next((run for run in self.best_first if not confirmed or run.number == confirmed.trial), None)

    def score(self, run: Run) -> float:
        """A completed run's score. For another with at least one evaluation, the best that it reached."""
        if run.cost is not None:
            return as_reward(run.cost, self.evaluation)
        return max(run.rewards or [], key=lambda reward: self.evaluation.metric.sign * reward)

    def cpu(self, *some: Run) -> float:
        return sum(self.cpu_seconds.get(run.trial_id, 0.0) for run in some)

    @cached_property
    def finalists(self) -> list[Finalist]:
        """The trials that ran again, the winner first."""
        again: dict[int | None, list[Run]] = {}
        for run in self.all_runs:
            if run.phase == "confirm" and run.outcome in runs.COUNTED:
                again.setdefault(run.subject, []).append(run)
        found = []
        for trial in sorted(self.best_first, key=lambda run: run is not self.winner):
            reruns = again.get(trial.number, [])
            if reruns or (again and trial is self.winner):
                scores = [self.score(run) for run in reruns if run.outcome == "completed"]
                found.append(Finalist(trial, scores, len(reruns) - len(scores)))
        return found

    @cached_property
    def pruned(self) -> list[Run]:
        return [run for run in self.trials if run.outcome == "pruned" and run.rewards]

    @property
    def skipped_share(self) -> float:
        """The share of the ended trials' training that pruning left out."""
        skipped = sum(1 - len(run.rewards or []) / self.evaluation.count for run in self.pruned)
        return skipped / max(self.status.trials_done, 1)

    @property
    def saved_cpu_seconds(self) -> float:
        """An estimate: each pruned trial would have gone on at its own pace."""
        return sum(
            self.cpu(run) * (self.evaluation.count / len(run.rewards or []) - 1) for run in self.pruned
        )

    @property
    def failures(self) -> Counter[tuple[str | None, str | None]]:
        """By outcome and reason."""
        failed = (run for run in self.all_runs if run.outcome not in (None, "completed", "pruned"))
        return Counter((run.outcome, run.reason) for run in failed)


def read_findings(db: Database, study: StoredStudy) -> Findings:
    in_study = runs.column.study_id == study.id
    cpu_query = select(_attributes.trial_id, _attributes.value_json).where(
        _attributes.key == "cpu_seconds",
        _attributes.trial_id.in_(select(runs.column.trial_id).where(in_study)),
    )
    with db.reading() as connection:
        status = read_status(db, study)  # first, so that every trial which it names is among the runs
        all_runs = runs.find_runs(db, in_study)
        cpu_seconds = {trial_id: json.loads(text) for trial_id, text in connection.execute(cpu_query)}
        running = db.optuna.get_all_trials(study.optuna_id, deepcopy=False, states=[TrialState.RUNNING])
    evaluation = study.space.settings.evaluation
    so_far = {
        trial.number: [as_reward(cost, evaluation) for _, cost in sorted(trial.intermediate_values.items())]
        for trial in running
    }
    all_runs = [
        dataclasses.replace(run, rewards=so_far.get(run.number))
        if run.phase == "search" and run.outcome is None
        else run
        for run in all_runs
    ]
    return Findings(study, status, all_runs, cpu_seconds)
