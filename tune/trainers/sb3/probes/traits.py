"""Settle how a run's envs must be handled, by a few experiments in forks that are then thrown away."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from tune.core.config import Scenario
from tune.core.forking import in_fork
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.config import SB3Config, evaluation_env_of, with_env
from tune.trainers.sb3.envs.layers import time_limit_of
from tune.trainers.sb3.envs.random_play import episode_length
from tune.trainers.sb3.envs.single_env import find_env_maker, is_vector, vector_arguments
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.probes.rewards import paying_wrapper
from tune.trainers.sb3.probes.scales import is_for_training_only, with_default_in_tests
from tune.trainers.sb3.probes.seeding import Run, stateful_layers
from tune.trainers.sb3.probes.sharing import SECONDS, members_share_a_world

LONG_EPISODE = 1000  # Shorter ones pass so often that each update sees all of their parts soon enough.


def _in_a_fork(experiment: Callable[[], Any]) -> Any:
    return in_fork(experiment, SECONDS)


def settled(config: SB3Config, run: Run = _in_a_fork) -> SB3Config:
    """It has no `auto` left under `reward_from`, `stateful` and `stagger`, and no `searched`."""
    env, test_env = config.env, evaluation_env_of(config)
    episode = evaluation_episodes(config.evaluation)[0]
    for section, each in (("env", env), ("test_env", test_env)):
        find_env_maker(each, section)  # This imports its code once, and not again in each fork.
    if env.reward_from == "auto":
        found = test_env.wrappers and run(partial(paying_wrapper, test_env, "test_env", episode))
        config = with_env(config, reward_from=found or "env")
    if env.stateful == "auto":
        is_own = ":" in test_env.id or test_env.wrappers or test_env.vec_wrappers
        names = is_own and run(partial(stateful_layers, evaluation_env_of(config), episode))
        config = with_env(config, stateful=names or [])
    if env.stagger == "auto":
        config = with_env(config, stagger=(":" in env.id and run(partial(_long_episode, config))) or 0)
    for path in map(tuple, [] if env.one_instance else env.searched):
        if (plain := with_default_in_tests(config, path)) and is_for_training_only(config, plain, run):
            config = plain
    is_sized = env.n_envs > 1 and "num_envs" in vector_arguments(test_env, "test_env")
    if is_sized and run(partial(members_share_a_world, test_env, env.n_envs)):
        kwargs = config.test_env.get("kwargs", {}) | {"num_envs": env.n_envs}
        config = config.model_copy(update={"test_env": config.test_env | {"kwargs": kwargs}})
    return with_env(config, searched=[])


def _long_episode(config: SB3Config) -> int:
    """Its length, or 0 if it is short or never ends."""
    with contextlib.closing(make_lone_env(config.env, "env")) as made:
        limit = time_limit_of(made)
        if is_vector(made) or (limit and limit <= LONG_EPISODE):
            return 0
        length = episode_length(made, Scenario(seed=config.seed), limit or config.budget.timesteps) or 0
    return length if length > LONG_EPISODE else 0
