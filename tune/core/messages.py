"""What a caller, a supervisor and its child say to each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tune.core.errors import KeyPath
from tune.core.findings import Finding
from tune.core.scores import violation_of
from tune.study.schema import Config, Evaluation, Keep


@dataclass(frozen=True)
class TrainJob:
    config: Config
    workdir: Path
    outbox: Path  # where it leaves its checkpoints, its agent and its video
    checkpoint: Path | None = None
    checkpoint_seconds: float | None = None
    keep_below_cost: float | None = None  # send the agent back unless the run costs more than this
    video: bool = False
    holdout: bool = False
    tensorboard: Path | None = None
    untuned: dict[KeyPath, str] = field(
        default_factory=dict
    )  # a baseline's values to leave out, and their names


@dataclass(frozen=True)
class ProbeOptions:
    seconds: float
    holdout: bool  # whether holdout runs will be made
    variants: dict[str, list[Config]]  # for each searched value of the env, configs that differ in it alone


@dataclass(frozen=True)
class CheckJob:
    config: Config
    workdir: Path
    build: bool  # without it, only names and imports are checked
    keep: Keep = field(default_factory=Keep)
    untuned: dict[KeyPath, str] = field(default_factory=dict)
    probe: ProbeOptions | None = None  # with it, the child sends each Finding


@dataclass(frozen=True)
class GoingOn:
    """The finished run whose last agent trains on."""

    folder: Path
    done: int  # steps
    planned: int


@dataclass(frozen=True)
class FolderJob:
    """Train into a run folder. When it is stopped, it saves a checkpoint there first."""

    config: Config
    workdir: Path
    folder: Path
    checkpoint_seconds: float
    resuming: bool
    tensorboard: bool
    index: int  # among the caller's runs, which it spreads over the GPUs
    going_on: GoingOn | None = None


AgentUse = Literal["evaluate", "record", "onnx"]


@dataclass(frozen=True)
class AgentJob:
    use: AgentUse
    cwd: Path  # the caller's, where its paths start
    source: Path
    overrides: list[str]
    output: Path | None
    episodes: int | None
    seed: int | None


Job = TrainJob | CheckJob | FolderJob | AgentJob


@dataclass(frozen=True)
class Limits:
    """For the supervisor. The job itself goes straight to the child."""

    seconds: float | None
    memory_mb: int | None
    grace_seconds: float


@dataclass(frozen=True)
class Stop:
    grace_seconds: float  # from SIGTERM to SIGKILL


@dataclass(frozen=True)
class Resolved:
    config: Config
    engine_reason: str
    adjustments: list[str]


@dataclass(frozen=True)
class Progress:
    timesteps: int


@dataclass(frozen=True)
class Evaluated:
    number: int  # from 1
    timesteps: int
    reward: float  # the mean of the study's metric
    std: float
    metrics: dict[str, float] = field(default_factory=dict)
    replayed: bool = False  # read from a checkpoint

    def is_feasible(self, settings: Evaluation) -> bool:
        return not violation_of(self.reward, self.metrics, settings)


@dataclass(frozen=True)
class Overhead:
    """The CPU seconds so far that were not training. They are sent as they grow, since a run may be cut off."""

    startup_seconds: float
    evaluation_seconds: float


@dataclass(frozen=True)
class Checkpoint:
    path: Path  # removed once there is a later one, so a worker on a slow link skips it


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Ended:
    outcome: str
    reason: str | None = None
    traceback: str | None = None
    fault_path: KeyPath | None = None  # set when the study file is at fault, whatever was drawn
    agent: Path | None = None  # a zipped run folder
    video: Path | None = None
    holdout_score: float | None = None
    holdout_metrics: dict[str, float] = field(default_factory=dict)  # the further ones
    result: Any = None  # of an AgentJob


@dataclass(frozen=True)
class Exited:
    """The supervisor's last word on a child."""

    cpu_seconds: float
    verdict: Ended | None  # set when the child passed a limit or died without a word


Message = Resolved | Progress | Evaluated | Overhead | Checkpoint | Notice | Finding | Ended
