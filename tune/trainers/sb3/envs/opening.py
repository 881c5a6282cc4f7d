"""Open a run's train and test envs, and settle what the config leaves to them."""

import contextlib
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from tune.core.errors import SpecError
from tune.core.user_code import describe_error
from tune.trainers.sb3.config import (
    Env,
    SB3Config,
    evaluation_env_of,
    holdout_env_of,
    with_env,
    with_normalize,
)
from tune.trainers.sb3.env_traits import handling_of
from tune.trainers.sb3.envs.instances import SecondInstanceFailed, taking_turns
from tune.trainers.sb3.envs.normalizing import usable_normalize
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.envs.single_env import is_vector, make_bare_env
from tune.trainers.sb3.envs.space_repair import Needs
from tune.trainers.sb3.envs.vec_envs import (
    has_own_network,
    make_test_envs,
    needs_of,
    normalised_and_stacked,
    raw_train_envs,
    require_same_spaces,
)
from tune.trainers.sb3.model.arguments import algorithm_class, values_in_use
from tune.trainers.sb3.probes.sharing import needs_own_processes
from tune.trainers.sb3.probes.traits import settled


@dataclass(frozen=True)
class RunEnvs:
    train: VecEnv
    test: VecEnv
    config: SB3Config
    adjustments: list[str]
    instance: gym.Env | None  # the only one there can be, for further test envs

    def close(self) -> None:
        with contextlib.closing(self.train):
            self.test.close()


def open_envs(config: SB3Config, repairing: bool = True) -> RunEnvs:
    """Without `repairing`, for a model that was trained on the env as it is."""
    config = settled(config)
    notes = handling_of(config)
    if config.env.vectorize == "auto":
        reason = repairing and not config.env.one_instance and needs_own_processes(config)
        config = with_env(config, vectorize="subprocess" if reason else "sync")
        notes += [f"env.vectorize auto -> subprocess, since {reason}"] if reason else []
    try:
        return _opened(config, repairing, notes)
    except SecondInstanceFailed:
        if config.env.n_envs > 1 or not same_instance_serves(config):
            raise
    note = "env.one_instance false -> true, since a second instance cannot be built"
    return _opened(with_env(config, one_instance=True, vectorize="sync"), repairing, [*notes, note])


def same_instance_serves(config: SB3Config, holdout: bool = False) -> bool:
    def construction(env: Env) -> Any:
        return env.id, env.kwargs, env.preset, env.max_episode_steps

    return construction(config.env) == construction(
        (holdout_env_of if holdout else evaluation_env_of)(config)
    )


def _opened(config: SB3Config, repairing: bool, notes: list[str]) -> RunEnvs:
    needs = needs_of(config) if repairing else None
    for_training, for_tests = _one_instance(config) if config.env.one_instance else (None, None)
    raw = raw_train_envs(with_env(config, n_envs=1) if for_training else config, needs, for_training)
    repairs = repair_of(raw).notes
    if raw.num_envs != config.env.n_envs:
        notes = [*notes, f"env.n_envs {config.env.n_envs} -> {raw.num_envs}"]
    config = with_env(config, n_envs=raw.num_envs, repairs=repairs)
    normalize = usable_normalize(config.env.normalize, raw.observation_space, _has_cnn(config))
    if repairing and normalize != config.env.normalize:
        kept = ", ".join(normalize.obs_keys or []) if normalize.obs else "no observation"
        notes = [*notes, f"env.normalize applies to {kept}: it leaves out images and discrete values"]
        config = with_normalize(config, normalize)
    train = normalised_and_stacked(raw, config.env, config, gamma=values_in_use(config).get("gamma", 0.99))
    try:
        test = make_test_envs(config, needs, instance=for_tests)
    except BaseException as error:
        train.close()
        if isinstance(error, Exception) and not isinstance(error, SpecError | SecondInstanceFailed):
            _blame_the_train_env(config, needs, error)
        raise
    envs = RunEnvs(train, test, config, [*notes, *(f"the env: {repair}" for repair in repairs)], for_tests)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(envs.close)
        require_same_spaces(train, test, "test_env")
        on_failure.pop_all()
    return envs


def _one_instance(config: SB3Config) -> tuple[gym.Env, gym.Env]:
    path = ("env", "one_instance")
    if not same_instance_serves(config):
        problem = (
            "test_env cannot build another env beside it. Let evaluation.scenarios' options choose the test."
        )
        raise SpecError(path, problem)
    if is_vector(bare := make_bare_env(config.env, "env")):
        bare.close()
        raise SpecError(path, "this is for one env, and the factory gives a vector env.")
    return taking_turns(bare, config.seed)


def _blame_the_train_env(config: SB3Config, needs: Needs | None, error: Exception) -> None:
    """If a test env can be built now that the train envs are closed."""
    try:
        make_test_envs(config.model_copy(update={"test_env": config.test_env | {"n_envs": 1}}), needs).close()
    except Exception:
        return
    raise SecondInstanceFailed(describe_error(error)) from error


def _has_cnn(config: SB3Config) -> bool:
    policy = config.params.get("policy") or " ".join(algorithm_class(config).policy_aliases)
    in_a_dict = "MultiInput" in policy and config.engine != "compiled"  # That engine has no CNN.
    return ("Cnn" in policy or in_a_dict) and not has_own_network(config)
