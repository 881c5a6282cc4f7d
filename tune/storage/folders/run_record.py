"""A run's evaluations so far and the agent of its best one, as the files of a run folder."""

import csv
import dataclasses
import io
import json
from typing import Any

from tune.core.config import EvaluationSettings
from tune.core.machine import library_versions
from tune.core.messages import Resolved
from tune.core.records import Evaluation
from tune.core.text import inert
from tune.storage.folders import run_folder
from tune.storage.folders.run_folder import Files


@dataclasses.dataclass
class RunRecord:
    settings: EvaluationSettings
    evaluations: list[Evaluation] = dataclasses.field(default_factory=list)
    best_agent: Files = dataclasses.field(default_factory=dict)
    resumed: bool = False
    train_cpu_seconds: float = 0.0
    began_at: int = 0  # the step, which is not 0 if it went on from another run
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # further keys for the summary

    @property
    def feasible_rewards(self) -> list[float]:
        return [each.score for each in self.evaluations if each.is_feasible(self.settings)]

    @property
    def cost(self) -> float:
        return self.settings.objective.cost_of(self.feasible_rewards)

    def would_be_best(self, evaluated: Evaluation) -> bool:
        """A tie goes to the later agent, which has trained for longer."""
        cost = self.settings.objective.as_cost(evaluated.score)
        leads = all(cost <= self.settings.objective.as_cost(other) for other in self.feasible_rewards)
        return leads and evaluated.is_feasible(self.settings)

    def files(self, resolved: Resolved) -> Files:
        summary = {
            "format": run_folder.FORMAT_VERSION,
            "finished": len(self.evaluations) == self.settings.count,
            "resumed": self.resumed,
            "engine_reason": resolved.engine_reason,
            "versions": self.notes.get("versions") or library_versions(),
            "train_cpu_seconds": self.train_cpu_seconds,
            **({"began_at": self.began_at} if self.began_at else {}),
            **self.notes,
            "evaluations": [evaluation.as_row() for evaluation in self.evaluations],
        }
        return self.best_agent | {
            run_folder.SUMMARY: json.dumps(summary, indent=2).encode(),
            run_folder.EVALUATIONS: self._table().encode(),
        }

    def restore(self, files: Files) -> None:
        summary = json.loads(files[run_folder.SUMMARY])
        self.evaluations = [Evaluation.from_row(row) for row in summary["evaluations"]]
        self.train_cpu_seconds = summary["train_cpu_seconds"]
        self.began_at = summary.get("began_at", 0)
        best = (run_folder.BEST_MODEL, run_folder.BEST_STATISTICS)
        self.best_agent = {name: files[name] for name in best if name in files}
        self.resumed = True

    def _table(self) -> str:
        further = list({name: None for row in self.evaluations for name in row.metrics})
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["evaluation", "timesteps", "mean_reward", "std_reward", *map(inert, further)])
        for row in self.evaluations:
            metrics = (row.metrics.get(name, 0.0) for name in further)
            writer.writerow([row.number, row.timesteps, row.score, row.std, *metrics])
        return text.getvalue()
