"""The keys of a study with `env`, and how plain values become its resolved config."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tune.core.config import Config, Switch
from tune.core.errors import InputError, SpecError
from tune.core.validation import Count, NotBool, OneOrMore, Positive, Section, validated
from tune.study.merging import as_document, merge_env
from tune.trainers.sb3 import sb2
from tune.trainers.sb3.catalogue import ALGORITHMS, canonical_name, find_algorithm
from tune.trainers.sb3.env_traits import handling_of
from tune.trainers.sb3.param_rules import checked_params

RESCALED = "actions are rescaled from [-1, 1]"  # This is its entry in `env.repairs`.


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


Component = Annotated[dict[str, dict[str, Any]], BeforeValidator(_single_entry)]  # {import path: kwargs}
Components = Annotated[list[Component], OneOrMore]


class Normalize(Section):
    obs: bool = Field(default=True, description="Normalise observations. It may also be `auto`.")
    reward: bool = Field(default=True, description="Scale the rewards in training. It may also be `auto`.")
    clip_obs: Positive = Field(default=10.0, description="The largest size of a normalised observation.")
    clip_reward: Positive = Field(default=10.0, description="The largest size of a scaled reward.")
    obs_keys: list[str] | None = Field(
        default=None, description="The keys of a Dict to normalise. By default, every Box that is no image."
    )
    images: bool = Field(default=False, description="Normalise images too. They then lose their CNN.")
    epsilon: Positive = Field(
        default=1e-8, description="It is added to each variance. `auto` lowers it for tiny values."
    )
    auto: list[Literal["obs", "reward"]] = Field(
        default=[],
        description="The switches that were written as `auto`. tune fills it in, and each run settles them.",
    )


def _expand_normalize(value: Any) -> Any:
    if isinstance(value, Normalize):
        return value
    value = value if isinstance(value, dict) else {"obs": value, "reward": value}
    auto = [key for key in ("obs", "reward") if value.get(key) == "auto"]
    return value | dict.fromkeys(auto, False) | {"auto": auto} if auto else value


class Env(Section):
    id: str = Field(
        min_length=1,
        description="A Gymnasium id, `module:Id`, `package.module:callable` or `file.py:callable`. `env: ID` is "
        "short for this.",
    )
    kwargs: dict[str, Any] = Field(default={}, description="The arguments of the env's constructor.")
    preset: Literal["atari"] | None = Field(
        default=None, description="SB3's `AtariWrapper`, with four stacked frames."
    )
    wrappers: Components = Field(
        default=[],
        description="Import paths, each alone or with arguments: `- gymnasium.wrappers.ClipReward: {max_reward: "
        "1}`.",
    )
    vec_wrappers: Components = Field(
        default=[],
        description="The same for SB3's vector wrappers. They come before normalisation, and frame stacking after "
        "it.",
    )
    n_envs: Annotated[Count, Field(le=4096)] = Field(
        default=1, description="Parallel train envs. On-policy algorithms take 8 unless it is set."
    )
    normalize: Annotated[Normalize, BeforeValidator(_expand_normalize)] = Field(
        default=Normalize(**_expand_normalize("auto")),
        description="Keep observations and rewards near 1 by their running statistics: `auto`, `true`, `false`, "
        "or options. `auto` normalises those that are very large or small. Scores stay in the env's units.",
    )
    rescale_actions: Switch = Field(
        default="auto",
        description="Let the policy act from -1 to 1, while the env gets its own units. `auto` does so for a Box "
        "that is far from that range, holds integers or lacks a bound.",
    )
    frame_stack: Annotated[Count, Field(le=1024)] | None = Field(
        default=None, description="How many observations to stack."
    )
    max_episode_steps: Count | None = Field(
        default=None, description="A time limit, in place of the env's own."
    )
    vectorize: Literal["auto", "sync", "subprocess"] = Field(
        default="auto",
        description="`subprocess` gives each env a process, which pays for slow envs. `auto` does so only if "
        "instances disturb each other.",
    )
    instance_arg: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description="An argument that gets a number of its own in each instance, such as a port.",
    )
    one_instance: bool = Field(default=False, description="Build one instance, and test on it too.")
    reward_from: str = Field(
        default="auto",
        description="Whose reward is the score: `env`, or the class name of one of `wrappers`. "
        "`auto` takes the env's, unless it leaves the reward to a wrapper.",
    )
    stateful: Literal["auto"] | list[str] = Field(
        default="auto",
        description="What carries state between episodes: the class names of wrappers, whose state tests take "
        "from training, and `env`, which is then built anew for each evaluation. `auto` tries the env.",
    )
    stagger: Literal["auto"] | Annotated[int, NotBool, Field(ge=0)] = Field(
        default="auto",
        description="The length of an episode over which the train envs' first steps are spread, or 0 for none. "
        "`auto` does so for an env of your own whose episodes last over 1,000 steps.",
    )
    searched: list[list[str]] = Field(
        default=[],
        description="The searched arguments that tests may leave at their defaults, so that none buys a score. "
        "tune fills it in, and `[]` keeps them all in the tests.",
    )
    repairs: list[str] = Field(
        default=[],
        description="What was done to the env's spaces. Each run writes it anew, so setting it does nothing.",
    )


class Stage(Section):
    at: Annotated[float, NotBool, Field(ge=0, le=1)] = Field(
        description="The share of training after which the stage begins."
    )
    call: str | None = Field(default=None, description="A method of each train env.")
    args: list[Any] = Field(default=[], description="Its positional arguments.")
    kwargs: dict[str, Any] = Field(default={}, description="Its named arguments.")
    set: dict[str, Any] = Field(default={}, description="Attributes to set on each train env.")

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.call and not self.set:
            raise ValueError("a stage needs call (a method of the env) or set (its attributes)")
        return self


class SB3Config(Config):
    trainer = "sb3"

    algo: str = Field(
        description="An algorithm, a `choice` of them, or the import path of an SB3 class. Left out, it is `auto`."
    )
    env: Env = Field(description="The train envs.")
    test_env: dict[str, Any] = Field(
        default={}, description="Merged over `env` for the envs that score trials."
    )
    holdout_env: dict[str, Any] = Field(
        default={}, description="Merged over `test_env` for the winner's final score."
    )
    masks: Switch = Field(
        default="auto",
        description="Take only the actions that the env's mask allows. `auto` does so if the env offers a mask, "
        "by `action_masks()` or as `action_mask` in its observation or info.",
    )
    save_as: Literal["MaskablePPO"] | None = Field(
        default=None,
        description="Save the agent as this class, which obeys masks without tune. `algo: ppo_mask` sets it.",
    )
    callbacks: Components = Field(default=[], description="SB3 callbacks, written like `env.wrappers`.")
    stages: list[Stage] = Field(default=[], description="A curriculum.")
    init_from: str | None = Field(
        default=None, description="A run folder or `.zip` whose weights and statistics each run starts from."
    )
    engine: Literal["auto", "sb3", "compiled"] = Field(
        default="auto", description="`auto` takes the compiled engine where it covers the config."
    )
    device: Annotated[str, AfterValidator(_check_device)] = Field(
        default="auto",
        description="`cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a GPU only for images or layers of 1,024 units "
        "or more.",
    )

    @property
    def method(self) -> str:
        return self.algo

    @property
    def problem(self) -> str:
        return evaluation_env_of(self).id

    @property
    def conditions(self) -> object:
        env = evaluation_env_of(self)
        return env.kwargs, env.max_episode_steps

    @property
    def details(self) -> list[str]:
        sampled = ["tested with sampled actions"] * (not self.evaluation.deterministic)
        return [f"{self.engine} engine", self.device, *sampled]

    @property
    def repairs(self) -> list[str]:
        return self.env.repairs + handling_of(self)

    def to_document(self) -> dict[str, Any]:
        """Keys whose default shapes the run are written out."""
        values = self.model_dump(exclude_defaults=True)
        env = values["env"] | {
            "n_envs": self.env.n_envs,
            "normalize": _normalize_document(self.env.normalize),
        }
        evaluation = self.evaluation.model_dump(
            include={"count", "episodes", "deterministic", "score", "seed"}
        )
        not_in_use = {"timesteps"} if self.budget.train_seconds else set()
        values |= self.model_dump(include={"format", "params", "engine", "device", "seed"}) | {
            "env": env,
            "budget": self.budget.model_dump(exclude_none=True, exclude=not_in_use),
            "evaluation": evaluation | values.get("evaluation", {}),
        }
        return as_document(values, self.trainer)


def build_config(values: dict[str, Any]) -> SB3Config:
    config = validated(SB3Config, values)
    algo = canonical_name(config.algo)
    env = config.env
    if "n_envs" not in env.model_fields_set:
        env = env.model_copy(update={"n_envs": find_algorithm(algo).n_envs})
    # A user's own class may give a familiar name another meaning.
    params = checked_params(config.params) if algo in ALGORITHMS else config.params
    algo, params = sb2.translate(algo, params, env.n_envs)
    config = config.model_copy(update={"algo": algo, "env": env, "params": params})
    if algo == "ppo_mask":
        config = config.model_copy(update={"algo": "ppo", "masks": True, "save_as": "MaskablePPO"})
    if config.save_as and not (config.algo == "ppo" and config.masks):
        raise SpecError(("save_as",), "a MaskablePPO needs `algo: ppo` and masks.")
    holdout_env_of(config)
    if config.budget.stop_at_reward == "auto" and config.evaluation.metric.name != "reward":
        raise SpecError(("budget", "stop_at_reward"), "auto is a reward, so with a metric give a number.")
    for path, metric in config.evaluation.metrics.items():
        if metric.logged:
            problem = f"an env's metric is reward, {{info: {metric.name}}} or {{method: {metric.name}}}."
            raise SpecError(path, problem)
    return config


def of_an_env(config: Config) -> SB3Config:
    """For what can be done only with an agent that this trainer made."""
    if not isinstance(config, SB3Config):
        raise InputError(f"This works only for a study with `env`, and this one runs {config.method}.")
    return config


def evaluation_env_of(config: SB3Config) -> Env:
    return _overlaid(config.env, config.test_env, "test_env")


def holdout_env_of(config: SB3Config) -> Env:
    return _overlaid(evaluation_env_of(config), config.holdout_env, "holdout_env")


def _overlaid(base: Env, overlay: dict[str, Any], section: str) -> Env:
    env = validated(Env, merge_env(base.model_dump(), overlay), (section,))
    if env.normalize.obs != base.normalize.obs:
        raise SpecError((section, "normalize"), "test observations are always normalised as in training.")
    return env


def keys_left_open(config: SB3Config) -> list[str]:
    is_open = {
        "env.normalize": config.env.normalize.auto,
        "env.rescale_actions": config.env.rescale_actions == "auto",
        "masks": config.masks == "auto",
        "evaluation.deterministic": config.evaluation.deterministic == "auto",
    }
    return [key for key in is_open if is_open[key]]


def with_env(config: SB3Config, **changes: Any) -> SB3Config:
    return config.model_copy(update={"env": config.env.model_copy(update=changes)})


def with_normalize(config: SB3Config, normalize: Normalize) -> SB3Config:
    """For the test envs too."""
    overlays = {
        section: {key: value for key, value in getattr(config, section).items() if key != "normalize"}
        for section in ("test_env", "holdout_env")
    }
    return with_env(config.model_copy(update=overlays), normalize=normalize)


def with_deterministic(config: SB3Config, deterministic: bool) -> SB3Config:
    evaluation = config.evaluation.model_copy(update={"deterministic": deterministic})
    return config.model_copy(update={"evaluation": evaluation})


def _normalize_document(normalize: Normalize) -> Any:
    options = normalize.model_dump(exclude_defaults=True, exclude={"obs", "reward", "auto"})
    switches = {
        key: "auto" if key in normalize.auto else getattr(normalize, key) for key in ("obs", "reward")
    }
    return switches | options if options or switches["obs"] != switches["reward"] else switches["obs"]
