"""What the API's `train`, `evaluate`, `record` and `onnx` return. Reading them needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainResult:
    rewards: list[float]
    cost: float
    timesteps: int
    engine: str | None
    train_cpu_seconds: float
    out: str
    task: str | None = None


@dataclass(frozen=True)
class Score:
    mean_reward: float  # of the study's metric
    std_reward: float
    episodes: int
    run: str
    algorithm: str
    env: str
    steps: int  # of training
    metric: str
    metrics: dict[str, float]  # the means of the further ones
    capped: int  # episodes that were cut at the step cap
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
