"""What a caller, a supervisor and its child say to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic

from tune.core.findings import Finding
from tune.core.records import Evaluation, Job, OwnConfig, RunResult


@dataclass(frozen=True)
class CheckJob(Job[OwnConfig]):
    """Try a config briefly, before any trial. A trainer adds the fields that it needs."""

    # Other machines will run the study, so hardware that this one lacks is no fault.
    for_other_machines: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class GoingOn:
    """The finished run whose last agent trains on."""

    folder: Path
    done: int  # These two count steps.
    planned: int


@dataclass(frozen=True)
class FolderJob(Job[OwnConfig]):
    """Train into a run folder. When it is stopped, it saves a checkpoint there first."""

    folder: Path
    checkpoint_seconds: float
    resuming: bool
    tensorboard: bool
    index: int  # The caller numbers its runs, to spread them over the GPUs.
    going_on: GoingOn | None = None


@dataclass(frozen=True)
class Limits:
    """For the supervisor. The job itself goes straight to the child."""

    seconds: float | None
    memory_mb: int | None
    grace_seconds: float
    worker_index: str | None  # It chooses the GPU, and workers may share a fork server.


@dataclass(frozen=True)
class Stop:
    grace_seconds: float  # SIGKILL comes this long after SIGTERM.


@dataclass(frozen=True)
class Resolved(Generic[OwnConfig]):
    config: OwnConfig
    engine_reason: str | None
    adjustments: list[str]


@dataclass(frozen=True)
class Progress:
    timesteps: int


@dataclass(frozen=True)
class Overhead:
    """The CPU seconds so far that were not training. They are sent as they grow, since a run may be cut off."""

    startup_seconds: float
    evaluation_seconds: float


@dataclass(frozen=True)
class Checkpoint:
    path: Path  # It is removed once there is a later one, so a worker on a slow link skips it.


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Output:
    """The end of what a run printed. It is sent even by a run that is stopped."""

    text: str


@dataclass(frozen=True)
class Exited:
    """The supervisor's last word on a child."""

    cpu_seconds: float
    peak_mb: float
    oom_killed: bool  # The kernel killed a process for its memory just before the child ended.
    verdict: RunResult | None  # It is set when the child passed a limit or died without a word.


Message = Resolved | Progress | Evaluation | Overhead | Checkpoint | Notice | Finding | Output | RunResult
Emit = Callable[[Message], None]
