"""Does a seed give the same episode twice, and does the env leave the global generators alone?"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, cast
from unittest import mock

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv
from stable_baselines3.common.vec_env import SubprocVecEnv

from tune.core.config import Scenario
from tune.core.findings import Finding, Misleading
from tune.trainers.sb3.config import Env
from tune.trainers.sb3.env_traits import carries_state
from tune.trainers.sb3.envs.conforming import SeeThrough, Step
from tune.trainers.sb3.envs.layers import all_layers, name_of
from tune.trainers.sb3.envs.learning_wrappers import States, Taught, states_in
from tune.trainers.sb3.envs.single_env import vector_arguments
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv
from tune.trainers.sb3.probes.replay import MIN_STEPS, Trace, digest, replay

Run = Callable[[Callable[[], Any]], Any]  # It carries out an experiment in a fork.
_FEW_STEPS = 32
_SEED_IT = "In reset, call `super().reset(seed=seed)` and draw only from `self.np_random`"
_SEED_THE_VECTOR = "Let the factory take a seed and pass it on, as in `def make(num_envs, seed):`"


def stateful_layers(env: Env, episode: Scenario) -> list[str]:
    """The wrappers that learn from what they see, and `env` if more carries over. Call it in a fork."""
    with closing(make_lone_env(env, "test_env", vec_wrappers=True)) as made:
        names = list(dict.fromkeys(name_of(layer) for layer in all_layers(made) if "obs_rms" in vars(layer)))
        untaught = states_in(made, names)
        while not _repeats(taught := Taught(made, untaught), episode):
            layer = _culprit(made, episode, untaught)
            if name_of(layer) in names or not _changes_only_observations(layer, episode):
                break
            names.append(name_of(layer))
            untaught |= states_in(taught, names[-1:])
        else:
            return names
    try:
        make_lone_env(env, "test_env").close()
    except Exception:  # A process can build it only once.
        return names
    return names if env.one_instance else [*names, "env"]


def _repeats(made: gym.Env, episode: Scenario) -> bool:
    return replay(made, episode).matches(replay(made, episode))


def _culprit(made: gym.Env, episode: Scenario, states: States) -> gym.Env:
    """The innermost layer that does not repeat an episode."""
    layers = [layer for layer in all_layers(made) if isinstance(layer, gym.Env)]
    return next((layer for layer in layers[::-1] if not _repeats(Taught(layer, states), episode)), made)


class _Watched(SeeThrough):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._seen: list[np.ndarray] = []

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self._seen.append(digest(self.env.observation_space, result[0]))
        return result


def _changes_only_observations(layer: gym.Env, episode: Scenario) -> bool:
    """A wrapper that picks the next day changes what happens below it, and one that keeps statistics does not."""
    if not isinstance(layer, gym.Wrapper):
        return False
    below, plays = layer.env, []
    for _ in range(2):
        layer.env = watched = _Watched(below)
        plays.append((replay(layer, episode, steps=MIN_STEPS).totals, watched._seen))
    layer.env = below
    return data_equivalence(plays[0], plays[1])


def own_statistics_finding(env: Env, episode: Scenario) -> Finding | None:
    """For an env that carries state. One that moves on to another day also pays otherwise. Call it in a fork."""
    with closing(make_lone_env(env, "test_env", vec_wrappers=True)) as made:
        first, second = replay(made, episode), replay(made, episode)
    steps = min(len(first.totals), len(second.totals))
    rewards, again = (np.diff([0, *trace.totals[:steps]]).round(9) for trace in (first, second))
    if len(set(rewards)) < 2 or not np.array_equal(rewards, again) or first.looks_like(second):
        return None
    return Misleading(
        "learning-wrapper",
        f"{env.id} shows the same episode differently the second time, as an env does that keeps running statistics. "
        "Tests would scale their inputs by the test data, and training by its own. Return raw observations and "
        "write `env: {normalize: true}`, or move the statistics into a wrapper. If it keeps none, write "
        "`env: {stateful: [env]}`.",
    )


def seed_finding(env: Env, section: str, episode: Scenario, run: Run) -> Finding | None:
    """For a settled env that gives scores."""
    used = run(lambda: _in_a_used_instance(env, section, episode))
    if used is None:
        return None
    first, repeats, from_globals, vector = used
    if vector and vector.hides_statistics:
        return Misleading(
            "learning-wrapper",
            f"The envs of {env.id} normalise their observations in other processes, where tests cannot be given "
            "the training statistics. The agent would be tested on inputs that are scaled by the test data. "
            "Remove that wrapper, and write `env: {normalize: true}`.",
        )
    new = run(lambda: _in_a_new_instance(env, section, episode))
    lead = (
        f"The episodes of {env.id} in {section} do not follow their seed: with one seed and the same actions,"
    )
    if new is not None and not first.matches(new):
        seen = "two new instances gave different episodes"
    elif from_globals:
        seen = "the episode changed with the global random generators"
    elif repeats:
        return None
    else:
        return Misleading(
            "unseeded-episodes",
            f"{lead} a later episode differed from the first, and a new test env for each evaluation cannot mend "
            "that here. Each evaluation would be on other episodes, so a curve could rise whatever the agent does. "
            f"{_SEED_IT}, and carry nothing over in the env, its class or its wrappers. To test on given days, read "
            "them from reset's options and write `evaluation: {scenarios: [{options: {day: 1}}, ...]}`.",
        )
    cure = _SEED_THE_VECTOR if vector and not vector.is_given_a_seed else _SEED_IT
    return Finding(
        "unseeded-episodes",
        f"{lead} {seen}. Trials are then scored on different draws, which adds noise to their ranking. {cure}.",
    )


def train_seed_finding(env: Env, episode: Scenario, run: Run) -> Finding | None:
    """A train env may walk through its data as it likes, as long as each run walks the same way."""
    first, second = (run(lambda: _in_a_new_instance(env, "env", episode)) for _ in range(2))
    if first is None or second is None or first.matches(second):
        return None
    return Finding(
        "unseeded-episodes",
        f"The episodes of {env.id} in env do not follow their seed: with one seed and the same actions, two new "
        f"instances gave different episodes. An export then does not retrain to its trial's rewards. {_SEED_IT}.",
    )


def _in_a_new_instance(env: Env, section: str, episode: Scenario) -> Trace:
    with closing(make_lone_env(env, section, vec_wrappers=True)) as made:
        return replay(made, episode)


@dataclass(frozen=True)
class _Vector:
    is_given_a_seed: bool
    hides_statistics: bool


def _in_a_used_instance(
    env: Env, section: str, episode: Scenario
) -> tuple[Trace, bool, bool, _Vector | None]:
    """Its first episode, whether a later evaluation repeats it, and whether the global generators change it."""
    with ExitStack() as opened:
        made = opened.enter_context(make_lone_env(env, section, vec_wrappers=True))

        def as_in_the_next_evaluation(global_seed: int) -> bool:
            nonlocal made
            if carries_state(env):
                opened.close()
                made = opened.enter_context(make_lone_env(env, section, vec_wrappers=True))
            return first.matches(replay(made, episode, global_seed=global_seed))

        first, vector = replay(made, episode), None
        if not env.vec_wrappers and isinstance(core := made.unwrapped, VectorAsOneEnv):
            is_seeded = core.vector.follows_reset_seed or "seed" in vector_arguments(env, section)
            is_apart = any(isinstance(each, SubprocVecEnv | AsyncVectorEnv) for each in all_layers(core))
            vector = _Vector(is_seeded, is_apart and core.vector.has("obs_rms"))
        repeats = as_in_the_next_evaluation(0)
        replay(made, episode.model_copy(update={"seed": (episode.seed or 0) + 1}), action_seed=1)
        repeats = repeats and as_in_the_next_evaluation(0)
        return first, repeats, repeats and not as_in_the_next_evaluation(1), vector


def global_seed_finding(env: Env, episode: Scenario) -> Finding | None:
    """Call it in a fork. Training's resets have no seed, so these have none."""
    calls = {"numpy": "np.random.seed", "torch": "torch.manual_seed"}
    with closing(make_lone_env(env, "env")) as made:
        replay(made, episode, steps=1)
        ends: list[tuple[Any, bool]] = []
        for global_seed in (1, 2):
            replay(made, Scenario(), global_seed=global_seed, steps=_FEW_STEPS)
            ends.append((cast(Any, np.random.get_state())[1], torch.initial_seed() == global_seed))
        # Seeding with None, or with a value that changes, leaves a state that tells nothing. The call does.
        with mock.patch.object(np.random, "seed", wraps=np.random.seed) as numpy_seed:
            replay(made, Scenario(), steps=_FEW_STEPS)
    seeded = {
        "numpy": np.array_equal(ends[0][0], ends[1][0]) or numpy_seed.call_count > 1,  # one call is replay's
        "torch": not all(kept for _, kept in ends),
    }
    if not (name := next(filter(seeded.get, calls), None)):
        return None
    return Finding(
        "global-seed",
        f"{env.id} seeds {name}'s global generator at each episode, as `{calls[name]}` does. Stable-Baselines3 "
        "draws its exploration and its minibatches from there, so on the sb3 engine the agent learns less, or "
        "its run cannot be repeated. Use a generator of the env's own, such as `self.np_random` or "
        "`np.random.default_rng(42)`.",
    )
