"""Does the env give the reward, or does one of the study's wrappers?"""

import ast
import contextlib
import inspect
import math
import textwrap
from typing import Any

import gymnasium as gym

from tune.core.config import Scenario
from tune.core.findings import Finding, Misleading
from tune.trainers.sb3.config import Env
from tune.trainers.sb3.envs.conforming import SeeThrough, Step
from tune.trainers.sb3.envs.layers import is_from_a_library, layers_of, name_of
from tune.trainers.sb3.envs.random_play import RandomActions, begin
from tune.trainers.sb3.envs.single_env import apply_wrappers, make_bare_env, study_layers

STEPS = 200


def paying_wrapper(env: Env, section: str, episode: Scenario) -> str:
    """The wrapper that computes the reward which the env leaves out, or else `env`. Call it in a fork.

    One that adds to the reward of an env that has not paid yet is taken for shaping: that reward may be rare.
    """
    with contextlib.closing(make_bare_env(env, section)) as bare:
        own = _own_wrappers(bare, env, section)
        if not own or _pays(bare, episode):
            return "env"
        if _never_pays(bare):
            return name_of(next((layer for layer in own if _pays(layer, episode)), own[-1]))
        return next((name_of(layer) for layer in own if _discards_reward(layer, episode)), "env")


def reward_finding(env: Env, section: str, episode: Scenario) -> Finding | None:
    """For a study that is scored by a reward, and does not say whose. Call it in a fork."""
    with contextlib.closing(make_bare_env(env, section)) as bare:
        own = _own_wrappers(bare, env, section)
        if replacing := next((name_of(layer) for layer in own if _discards_reward(layer, episode)), None):
            return Misleading(
                "wrapper-reward",
                f"The wrapper {replacing} throws away the reward that {env.id} pays, and gives its own. Agents "
                f"would be trained for one and scored by the other. Write `env: {{reward_from: {replacing}}}` to "
                "score by the wrapper's, or `env: {reward_from: env}` to score by the env's.",
            )
        if env.vec_wrappers and _never_pays(bare):
            return Misleading(
                "wrapper-reward",
                f"{env.id} never pays, and a score is taken below `vec_wrappers`, so every score would be 0. "
                "Compute the reward in a wrapper under `env.wrappers`.",
            )
    return None


def _own_wrappers(bare: gym.Env, env: Env, section: str) -> list[gym.Env]:
    made = apply_wrappers(bare, env.model_copy(update={"reward_from": "env"}), section)
    return [layer for layer in study_layers(made) if not is_from_a_library(layer)]


def _rewards(env: gym.Env, episode: Scenario) -> Any:
    """It yields those of a fixed number of steps, so that every run comes to the same answer."""
    actions = RandomActions(env, 0)
    begin(env, episode)
    for _ in range(STEPS):
        _, reward, terminated, truncated, _ = env.step(actions.draw())
        yield reward
        if terminated or truncated:
            return


def _pays(env: gym.Env, episode: Scenario) -> bool:
    return any(reward and not math.isnan(reward) for reward in _rewards(env, episode))


class _Untouchable:
    """It is a reward that fails whoever computes with it or compares it."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


class _PaysUntouchable(SeeThrough):
    def step(self, action: Any) -> Step:
        observation, _, terminated, truncated, info = self.env.step(action)
        reward: Any = _Untouchable()
        return observation, reward, terminated, truncated, info


def _discards_reward(layer: Any, episode: Scenario) -> bool:
    below, layer.env = layer.env, _PaysUntouchable(layer.env)
    try:
        return not any(isinstance(reward, _Untouchable) for reward in _rewards(layer, episode))
    except Exception:  # The wrapper has touched it.
        return False
    finally:
        layer.env = below


def _never_pays(bare: gym.Env) -> bool:
    """It is so if the reward is spelt 0 or None wherever its step returns. Play cannot tell that from a rare one."""
    own = next((layer for layer in layers_of(bare) if not is_from_a_library(layer)), bare.unwrapped)
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(own.step)))))
    except (OSError, TypeError, SyntaxError):
        return False

    def is_nothing(node: ast.expr | None) -> bool:
        if not isinstance(node, ast.Name):
            return isinstance(node, ast.Constant) and not node.value
        stores = [each for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
        values = {
            id(target): each.value
            for each in nodes
            if isinstance(each, ast.Assign)
            for target in each.targets
        }
        given = [values.get(id(each)) for each in stores if each.id == node.id]
        return bool(given) and all(isinstance(value, ast.Constant) and not value.value for value in given)

    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return bool(returned) and all(
        isinstance(value, ast.Tuple) and len(value.elts) > 1 and is_nothing(value.elts[1])
        for value in returned
    )
