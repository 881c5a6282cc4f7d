"""Change drawn values that cannot be used as they are."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.model.arguments import values_in_use
from tune.trainers.sb3.model.families import family_of

ENDLESS_STEPS = 10**9


def spec_of(envs: VecEnv) -> Any:
    return envs.get_attr("spec", indices=0)[0] if envs.has_attr("spec") else None


def adjusted(config: SB3Config, envs: VecEnv, to_budget: bool) -> tuple[SB3Config, list[str]]:
    """The config with usable params, and a line about each change.

    A resolved config is not cut `to_budget`, so that a longer run of it has the values that were asked for.
    """
    values = values_in_use(config)
    time_limit = config.env.max_episode_steps or getattr(spec_of(envs), "max_episode_steps", None)
    run = config if to_budget else config.with_timesteps(max(ENDLESS_STEPS, config.budget.timesteps))
    usable = family_of(config).usable_params(values, run, time_limit)
    changes = {name: value for name, value in usable.items() if name in values and value != values[name]}
    lines = [f"{name} {values[name]} -> {value}" for name, value in changes.items()]
    return config.model_copy(update={"params": config.params | changes}), lines
