"""The jobs that only this trainer has."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tune.core.config import Config
from tune.core.errors import KeyPath
from tune.core.messages import CheckJob
from tune.core.records import Job
from tune.study.schema import Keep
from tune.trainers.sb3.config import SB3Config

AgentUse = Literal["evaluate", "record", "onnx"]


@dataclass(frozen=True)
class ProbeOptions:
    seconds: float
    holdout: bool  # Whether holdout runs will be made.
    variants: dict[str, list[SB3Config]]  # For each searched value of the env, these differ in it alone.
    tasks: dict[str | None, SB3Config]  # The holdout of each of these is compared with the tests of all.


@dataclass(frozen=True)
class DryRun(CheckJob[SB3Config]):
    build: bool  # Without it, only names and imports are checked.
    keep: Keep = field(default_factory=Keep)
    untuned: dict[KeyPath, str] = field(default_factory=dict)
    probe: ProbeOptions | None = None  # With it, the child sends each Finding.


@dataclass(frozen=True)
class AgentJob(Job[Config]):
    """Its `workdir` is the caller's, where the other paths start."""

    use: AgentUse
    source: Path
    overrides: list[str]
    output: Path | None
    episodes: int | None
    seed: int | None
