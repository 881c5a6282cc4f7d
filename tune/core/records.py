"""What a trainer is given for a run, and what it gives back."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from tune.core.config import Config, EvaluationSettings
from tune.core.errors import KeyPath

OwnConfig = TypeVar("OwnConfig", bound=Config)


@dataclass(frozen=True)
class Job(Generic[OwnConfig]):
    """Work for a config's trainer, to be done in a process of its own."""

    config: OwnConfig
    workdir: Path  # The study's code and data are here.


@dataclass(frozen=True)
class RunSpec(Job[OwnConfig]):
    """One run of a study. The config holds its task, its seed and its length."""

    outbox: Path  # The run leaves its checkpoints, its agent and its video here.
    checkpoint: Path | None = None
    checkpoint_seconds: float | None = None
    keep_below_cost: float | None = None  # The agent is wanted unless the run costs more than this.
    video: bool = False
    holdout: bool = False
    on_the_clock: bool = False  # Its `train_seconds` are to pass on the clock, and are not CPU time.
    tensorboard: Path | None = None
    untuned: dict[KeyPath, str] = field(default_factory=dict)  # A baseline leaves these values out.
    references: dict[str, Any] | None = None  # A holdout run is compared with these, from the study's check.


@dataclass(frozen=True)
class Evaluation:
    """One point of a run's curve."""

    number: int  # The first is 1.
    timesteps: int
    score: float
    std: float
    metrics: dict[str, float] = field(default_factory=dict)
    replayed: bool = False  # It was read from a checkpoint.

    def is_feasible(self, settings: EvaluationSettings) -> bool:
        return not settings.objective.violation(self.score, self.metrics)

    def as_row(self) -> dict[str, Any]:
        """As a run folder stores it, where the score is called `reward`."""
        return {"reward" if key == "score" else key: value for key, value in asdict(self).items()}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        return cls(**{"score" if key == "reward" else key: value for key, value in dict(row).items()})


@dataclass(frozen=True)
class RunResult:
    """How a job ended. A run's curve has gone ahead of it, one evaluation at a time, so that it can be pruned."""

    outcome: str
    reason: str | None = None
    traceback: str | None = None
    fault_path: KeyPath | None = None  # The study file is at fault here, whatever was drawn.
    agent: Path | None = None  # It is a zipped run folder.
    video: Path | None = None
    holdout_score: float | None = None
    holdout_metrics: dict[str, float] = field(default_factory=dict)
    references: dict[str, float] | None = (
        None  # Agents that learnt nothing score this on the holdout episodes.
    )
    result: Any = None  # A job that is no run gives its answer here.
    packages: dict[str, str] = field(
        default_factory=dict
    )  # A check found that scores depend on these versions.
    memory_mb: float = (
        0.0  # A check expects a whole run to need this much. The launcher adds what it did use.
    )
    out_of_memory: bool = False  # The launcher fills this in.
    cpu_seconds: float = 0.0  # The launcher fills this in, for the job and all its processes.
