"""The keys of a study file, with their types and defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tune.core.errors import KeyPath, nearest
from tune.core.findings import Code

FORMAT_VERSION = 1


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def _single_entry(entry: Any) -> Any:
    entry = {entry: {}} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or len(entry) != 1:
        raise ValueError(f"must be an import path, alone or with its arguments indented below, not {entry!r}")
    return {reference: {} if kwargs is None else kwargs for reference, kwargs in entry.items()}


def _check_device(device: str) -> str:
    kind, _, index = device.partition(":")
    if device not in ("auto", "cpu", "mps", "cuda") and not (kind == "cuda" and index.isdigit()):
        raise ValueError(f"must be auto, cpu, cuda, cuda:N or mps, not {device!r}")
    return device


def _expand(key: str) -> BeforeValidator:
    """Let a plain word stand for a mapping with that one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _expand_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


NotBool = BeforeValidator(_refuse_bool)
Count = Annotated[int, NotBool, Field(ge=1, le=10**12)]
SmallCount = Annotated[int, NotBool, Field(ge=1, le=100_000)]
Positive = Annotated[float, NotBool, Field(gt=0, allow_inf_nan=False)]
Aggregate = Literal["mean", "min", "iqm"]
Seed = Annotated[int, NotBool, Field(ge=0, lt=2**31)]
Component = Annotated[dict[str, dict[str, Any]], BeforeValidator(_single_entry)]  # {import path: kwargs}
Components = Annotated[list[Component], BeforeValidator(_expand_list)]


class UnknownKey(ValueError):
    def __init__(self, key: str, valid: list[str]) -> None:
        super().__init__(f"unknown key. {nearest(key, valid)}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise UnknownKey(key, list(cls.model_fields))
        return data


class Normalize(Section):
    obs: bool = True
    reward: bool = True
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0
    obs_keys: list[str] | None = None


def _expand_normalize(value: Any) -> Any:
    return value if isinstance(value, dict | Normalize) else {"obs": value, "reward": value}


class Env(Section):
    id: str = Field(min_length=1)
    kwargs: dict[str, Any] = {}
    preset: Literal["atari"] | None = None
    wrappers: Components = []
    vec_wrappers: Components = []
    n_envs: Annotated[Count, Field(le=4096)] = 1
    normalize: Annotated[Normalize, BeforeValidator(_expand_normalize)] = Normalize(obs=False, reward=False)
    frame_stack: Annotated[Count, Field(le=1024)] | None = None
    max_episode_steps: Count | None = None
    vectorize: Literal["auto", "sync", "subprocess"] = "auto"
    instance_arg: Annotated[str, Field(min_length=1)] | None = None
    one_instance: bool = False
    repairs: list[str] = []  # what was done to its spaces; each run writes it anew


class Metric(Section):
    """With neither `info` nor `method`, the episode's reward."""

    info: str | None = None
    method: str | None = None
    goal: Literal["maximize", "minimize"] = "maximize"

    @model_validator(mode="before")
    @classmethod
    def _expand_reward(cls, data: Any) -> Any:
        return {} if data == "reward" else data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.info and self.method:
            raise ValueError("give either info or method, not both")
        return self

    @property
    def name(self) -> str:
        return self.info or self.method or "reward"

    @property
    def sign(self) -> int:
        """Multiply by this to make higher better."""
        return 1 if self.goal == "maximize" else -1


class Constraint(Section):
    """Bounds on a metric's mean over an evaluation's episodes."""

    info: str | None = None
    method: str | None = None
    min: Annotated[float, NotBool, Field(allow_inf_nan=False)] | None = None
    max: Annotated[float, NotBool, Field(allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.info and self.method:
            raise ValueError("give either info or method, not both")
        if self.min is None and self.max is None:
            raise ValueError("a constraint needs min or max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self

    @property
    def metric(self) -> Metric:
        return Metric(info=self.info, method=self.method)

    def describe(self) -> str:
        bounds = [
            f"at {side} {bound:g}"
            for side, bound in (("least", self.min), ("most", self.max))
            if bound is not None
        ]
        return f"{self.metric.name} {' and '.join(bounds)}"


class Scenario(Section):
    seed: Seed | None = None
    options: dict[str, Any] | None = None


class Evaluation(Section):
    count: Annotated[Count, Field(le=1000)] = 10
    episodes: SmallCount = 10
    deterministic: bool = True
    score: Literal["best", "last", "tail", "mean"] = "best"
    seed: Seed = 1_000_000
    metric: Metric = Metric()
    record: list[Metric] = []
    constraints: list[Constraint] = []
    scenarios: list[Scenario] = []
    holdout_scenarios: list[Scenario] = []
    max_steps: Count | None = None

    @model_validator(mode="after")
    def _constraints_are_unambiguous(self) -> Self:
        sources = {(metric.name, metric.info, metric.method) for metric in [Metric(), *self.metrics.values()]}
        for name in (constraint.metric.name for constraint in self.constraints):
            if sum(source[0] == name for source in sources) > 1:
                raise ValueError(f"a constraint is on {name!r}, but two different metrics have that name")
        return self

    @property
    def metrics(self) -> dict[KeyPath, Metric]:
        """All that each episode is measured by, each at the key that names it."""
        further = {
            "record": self.record,
            "constraints": [constraint.metric for constraint in self.constraints],
        }
        return {("evaluation", "metric"): self.metric} | {
            ("evaluation", key, index): metric for key in further for index, metric in enumerate(further[key])
        }


class RunBudget(Section):
    timesteps: Count = 100_000
    train_seconds: Positive | None = None  # a run turns it into timesteps before it trains
    stop_at_reward: Annotated[float, NotBool, Field(allow_inf_nan=False)] | Literal["auto"] | None = None


class Budget(RunBudget):
    trials: Annotated[Count, Field(le=1_000_000)] | None = None
    hours: Positive | None = None
    total_hours: Positive | None = None
    trial_seconds: Positive | None = None
    memory_mb: Count | None = None
    checkpoint_seconds: Positive = 300

    @property
    def total_trials(self) -> int | None:
        """None when only the clock ends the search."""
        return self.trials or (None if self.hours or self.total_hours else 30)


class Stage(Section):
    at: Annotated[float, NotBool, Field(ge=0, le=1)]
    call: str | None = None
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    set: dict[str, Any] = {}

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.call and not self.set:
            raise ValueError("a stage needs call (a method of the env) or set (its attributes)")
        return self


class Config(Section):
    """A resolved config: everything that one training run needs, and no distribution."""

    format: Literal[1] = 1
    algo: str
    env: Env
    test_env: dict[str, Any] = {}
    holdout_env: dict[str, Any] = {}
    params: dict[str, Any] = {}
    masks: bool = False
    callbacks: Components = []
    budget: RunBudget = RunBudget()
    evaluation: Evaluation = Evaluation()
    stages: list[Stage] = []
    init_from: str | None = None
    files: list[str] = []
    engine: Literal["auto", "sb3", "compiled"] = "auto"
    device: Annotated[str, AfterValidator(_check_device)] = "auto"
    seed: Seed = 0


class Sampler(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")  # further keys go to the sampler's class
    name: Literal["auto", "tpe", "random", "qmc", "gp"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _name_by_options(cls, data: Any) -> Any:
        """Files that give TPE's options and no name are from when it was the default."""
        is_for_tpe = isinstance(data, dict) and data.keys() - {"n_startup_trials", "cost_weight"}
        return {"name": "tpe"} | data if is_for_tpe else data


class Pruner(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    name: Literal["auto", "median", "hyperband", "halving", "none"] = "auto"


class Baseline(Section):
    """What replaces the winner's settings. Empty, it stands for the library's defaults."""

    algo: str | None = None
    params: dict[str, Any] | None = None
    env: dict[str, Any] = {}


class Confirm(Section):
    runs: Annotated[int, NotBool, Field(ge=0, le=100_000)] | None = None
    holdout: Annotated[int, NotBool, Field(ge=0, le=1000)] = 5
    baseline: Annotated[
        Baseline | None,
        BeforeValidator(lambda value: {} if value in ("defaults", "default") else _expand_switch(value)),
    ] = None


def _expand_switch(value: Any) -> Any:
    if value in (False, "no", "off"):
        return None
    return {} if value in (True, "yes", "on") else value


class Keep(Section):
    agents: Annotated[int, NotBool, Field(ge=0, le=100)] = 3
    video: bool = False
    tensorboard: str | None = None


class Settings(Section):
    """The keys that steer the search and are the same for every trial."""

    budget: Budget = Budget()
    evaluation: Evaluation = Evaluation()
    sampler: Annotated[Sampler, _expand("name")] = Sampler()
    pruner: Annotated[Pruner, _expand("name")] = Pruner()
    confirm: Annotated[Confirm | None, BeforeValidator(_expand_switch)] = Confirm()
    enqueue: list[dict[str, Any]] = []
    keep: Keep = Keep()
    silence: Annotated[list[Code], BeforeValidator(_expand_list)] = []
    aggregate: Aggregate = "mean"
    seeds_per_trial: Annotated[Count, Field(le=100)] = 1
    seed: Seed = 0


STUDY_KEYS = sorted(
    {*Config.model_fields, *Settings.model_fields, "params_by_algo", "tasks", "require", "extends", "workdir"}
)
