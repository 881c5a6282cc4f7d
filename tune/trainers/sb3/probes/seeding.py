"""Does a seed give the same episode twice, and does the env leave the global generators alone?"""

from collections.abc import Callable
from contextlib import closing
from typing import Any, cast
from unittest import mock

import gymnasium as gym
import numpy as np
import torch

from tune.core.config import Scenario
from tune.core.findings import Finding
from tune.trainers.sb3.config import Env
from tune.trainers.sb3.envs.single_env import layers_of, vector_arguments
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv
from tune.trainers.sb3.probes.replay import Trace, replay

Run = Callable[[Callable[[], Any]], Any]  # carries out an experiment in a fork
_FEW_STEPS = 32
_STATISTICS = ("obs_rms", "ret_rms", "return_rms")
_SEED_IT = "In reset, call `super().reset(seed=seed)` and draw only from `self.np_random`"
_SEED_THE_VECTOR = "Let the factory take a seed and pass it on, as in `def make(num_envs, seed):`"


def seed_finding(env: Env, section: str, episode: Scenario, run: Run) -> Finding | None:
    """For an env that gives scores."""
    used = run(lambda: _in_a_used_instance(env, section, episode))
    if used is None:
        return None
    first, culprit, from_globals = used
    new = run(lambda: _in_a_new_instance(env, section, episode))
    repeatable = new is None or first.matches(new)
    if repeatable and not culprit and not from_globals:
        return None
    kind, name = culprit or ("env", env.id)
    if kind == "wrapper" and repeatable:
        return Finding(
            "learning-wrapper",
            f"The wrapper {name} keeps learning while {section} is scored: the same episode came out differently "
            "the second time. The agent is then tested on inputs that are scaled unlike its training inputs, and "
            "each score depends on the episodes before it. Remove the wrapper. To normalise, write "
            "`env: {normalize: true}`, which tests with the training statistics, frozen.",
        )
    if culprit and repeatable:
        seen, cure = (
            "a used instance gave another episode than a new one",
            (
                f"{_SEED_IT}, and carry nothing over from the last episode. To test on given days or levels, read them "
                "from reset's options and write `evaluation: {scenarios: [{options: {day: 1}}, {options: {day: 2}}]}`"
            ),
        )
    elif repeatable:
        seen, cure = "the episode changed with the global random generators", _SEED_IT
    else:
        seen, cure = "two new instances gave different episodes", _SEED_IT
    cure = _SEED_THE_VECTOR if kind == "vector" else cure
    return Finding(
        "unseeded-episodes",
        f"The episodes of {name} in {section} do not follow their seed: with one seed and the same actions, {seen}. "
        "Evaluations and trials are then scored on different episodes, so a curve can rise, or a trial win, "
        f"whatever the agent does. {cure}.",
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


def _in_a_used_instance(
    env: Env, section: str, episode: Scenario
) -> tuple[Trace, tuple[str, str] | None, bool]:
    """Its first episode; what made it differ later, if it did; and whether the global generators change it."""
    with closing(make_lone_env(env, section, vec_wrappers=True)) as made:
        first = replay(made, episode)
        if not _repeats(made, episode, first):
            return first, _culprit(made, env, section, episode), False
        return first, None, not first.matches(replay(made, episode, global_seed=1))


def _repeats(made: gym.Env, episode: Scenario, first: Trace) -> bool:
    if not first.matches(replay(made, episode)):
        return False
    replay(made, episode.model_copy(update={"seed": (episode.seed or 0) + 1}), action_seed=1)
    return first.matches(replay(made, episode))


def _culprit(made: Any, env: Env, section: str, episode: Scenario) -> tuple[str, str]:
    """The kind and the name of the innermost layer that does not repeat an episode."""
    layers = layers_of(made)
    if env.vec_wrappers:
        layers += layers_of(made.vector.made.unwrapped.envs[0])
    failing = (layer for layer in reversed(layers) if not _repeats(layer, episode, replay(layer, episode)))
    layer = next(failing, layers[-1])
    if isinstance(layer, gym.Wrapper):
        return "wrapper", type(layer).__name__
    if not isinstance(layer, VectorAsOneEnv):
        return "env", env.id
    if learner := _holder_of_statistics(layer.vector.made):
        return "wrapper", type(learner).__name__
    if layer is not layers[-1]:
        return "wrapper", "under vec_wrappers"
    is_given_a_seed = layer.vector.follows_reset_seed or "seed" in vector_arguments(env, section)
    return "env" if is_given_a_seed else "vector", env.id


def _holder_of_statistics(vector: Any) -> Any:
    while vector is not None and vars(vector).keys().isdisjoint(_STATISTICS):
        vector = vars(vector).get("venv") or vars(vector).get("env")
    return vector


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
