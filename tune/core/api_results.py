"""What the API's `train`, `evaluate`, `record` and `onnx` return. Reading them needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainResult:
    rewards: list[float]
    """The score at each evaluation."""
    cost: float
    timesteps: int
    engine: str | None
    train_cpu_seconds: float
    """It leaves out start-up, evaluation and checkpoints."""
    out: str
    """The run folder."""
    task: str | None = None


@dataclass(frozen=True)
class Score:
    mean_reward: float
    """The mean of the study's metric."""
    std_reward: float
    """Its deviation over the episodes."""
    episodes: int
    run: str
    algorithm: str
    env: str
    steps: int
    """How long the agent had trained."""
    metric: str
    metrics: dict[str, float]
    """The means of the further metrics."""
    capped: int
    """Episodes that were cut at `evaluation.max_steps`."""
    task: str | None = None


@dataclass(frozen=True)
class Video:
    output: str
    frames: int
    fps: float
    rewards: list[float]


@dataclass(frozen=True)
class OnnxValue:
    name: str
    type: str
    shape: list[int | str]


@dataclass(frozen=True)
class OnnxModel:
    output: str
    inputs: list[OnnxValue]
    outputs: list[OnnxValue]
