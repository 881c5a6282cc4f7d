"""PettingZoo's parallel envs as a vector env with a member for each agent, so that all share one policy."""

import contextlib
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor

from tune.core.errors import SpecError
from tune.trainers.sb3.envs.conforming import Step, conformer, copied, plain_space
from tune.trainers.sb3.envs.layers import all_layers, name_of
from tune.trainers.sb3.envs.own_vector import FINAL, VectorStep, own_vector, rows_of, stacked
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv, VectorForTraining

_MASK = "action_mask"  # PettingZoo gives it under this key of an agent's observation or info.


def has_several_agents(made: Any) -> bool:
    return callable(getattr(made, "action_space", None))


def as_parallel(made: Any, section: str) -> Any:
    if not hasattr(made, "agent_iter"):
        return made
    if not made.metadata.get("is_parallelizable"):
        raise SpecError(
            (section, "id"), "its agents take turns, and tune runs only PettingZoo's parallel envs."
        )
    return importlib.import_module("pettingzoo.utils").aec_to_parallel(made)


def without_supersuit(made: Any, for_tests: bool) -> Any:
    """SuperSuit's vector envs keep neither SB3's API nor Gymnasium's, so the envs in them are taken out."""
    for layer in all_layers(made):
        if not isinstance(layer, VecEnvWrapper) or _is_supersuits(layer):
            break
        if _is_supersuits(layer.venv):
            if layer is made and isinstance(layer, VecMonitor):
                return without_supersuit(layer.venv, for_tests)
            layer.venv = VectorForTraining(without_supersuit(layer.venv, False), None)
    if not _is_supersuits(made):
        return made
    vector = vars(made).get("venv", made)
    parts = vars(vector).get("vec_envs", [vector])
    if any(name_of(part) != "MarkovVectorEnv" for part in parts):
        return own_vector(vector)  # Its envs are in other processes.
    return Worlds([part.par_env for part in parts[: 1 if for_tests else None]], None, not for_tests)


def _is_supersuits(made: Any) -> bool:
    return type(made).__module__.startswith("supersuit.")


class Padded:
    """A parallel env whose agents all have the largest of their spaces. Observations are filled up with zeros."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._own = {agent: plain_space(env.action_space(agent)) for agent in env.possible_agents}
        seen = [plain_space(env.observation_space(agent)) for agent in env.possible_agents]
        self._observation_space, self._action_space = _largest(seen), _largest(list(self._own.values()))
        self._pads = any(space.shape != seen[0].shape for space in seen)

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env if hasattr(self.env, name) else self.env.unwrapped, name)

    def observation_space(self, agent: Any = None) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: Any = None) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._padded(observations), infos

    def step(self, actions: dict[Any, Any]) -> Any:
        fitted = {agent: self._fitted(self._own[agent], action) for agent, action in actions.items()}
        observations, *rest = self.env.step(fitted)
        return self._padded(observations), *rest

    def _padded(self, observations: dict[Any, Any]) -> dict[Any, Any]:
        if not self._pads:
            return observations
        size = math.prod(self._observation_space.shape or ())
        return {
            agent: np.pad(np.ravel(value), (0, size - np.size(value))).astype(np.float32)
            for agent, value in observations.items()
        }

    def _fitted(self, own: Any, action: Any) -> Any:
        if isinstance(own, spaces.Discrete):
            return int(own.start + (action - own.start) % own.n)
        if isinstance(own, spaces.Box) and own is not self._action_space:
            return np.clip(np.ravel(action)[: own.low.size].reshape(own.shape), own.low, own.high)
        return action


def _largest(each: list[Any]) -> spaces.Space:
    if all(space == each[0] for space in each):
        return each[0]
    if all(isinstance(space, spaces.Discrete) for space in each):
        return max(each, key=lambda space: space.n)
    if not all(isinstance(space, spaces.Box) for space in each):
        kinds = " and ".join(dict.fromkeys(map(str, each)))
        raise SpecError(
            ("env",), f"one policy cannot serve agents whose spaces are {kinds}. Wrap them alike."
        )
    if len({space.shape for space in each}) == 1:
        low, high = np.min([space.low for space in each], 0), np.max([space.high for space in each], 0)
        return spaces.Box(low, high, dtype=each[0].dtype)
    size = max(space.low.size for space in each)
    bounds = [np.pad(bound.ravel(), (0, size - bound.size)) for box in each for bound in (box.low, box.high)]
    return spaces.Box(np.min(bounds, 0).astype(np.float32), np.max(bounds, 0).astype(np.float32))


class _World:
    """It has a row for each possible agent. An absent agent keeps its last observation, in episodes of one step."""

    def __init__(self, env: Any, time_limit: int | None) -> None:
        self.env, self.agents, self._time_limit = Padded(env), list(env.possible_agents), time_limit
        self._conform = conformer(self.env.observation_space())

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        observations, self.infos = self.env.reset(seed, options)
        self.seen = dict.fromkeys(self.agents, copied(self._conform(next(iter(observations.values())))))
        self._look(observations)
        self.live, self._length = set(self.env.agents), 0

    def _look(self, observations: dict[Any, Any]) -> None:
        for agent in self.seen.keys() & observations.keys():
            self.seen[agent] = copied(self._conform(observations[agent]))

    def step(self, actions: list[Any]) -> list[tuple[float, bool, bool, dict[str, Any]]]:
        acted = {agent: act for agent, act in zip(self.agents, actions, strict=True) if agent in self.live}
        observations, rewards, terminated, truncated, self.infos = self.env.step(acted)
        self._look(observations)
        self._length += 1
        gone = {agent for flags in (terminated, truncated) for agent, flag in flags.items() if flag}
        self.live = set() if self._length == self._time_limit else set(self.env.agents) - gone
        rows = []
        for agent in self.agents:
            ends = agent not in acted or agent not in self.live
            dies = agent in acted and bool(terminated.get(agent))
            info = dict(self.infos.get(agent) or {}) | ({FINAL: self.seen[agent]} if ends else {})
            rows.append((float(rewards.get(agent, 0)), dies, ends and not dies, info))
        return rows

    def mask_of(self, agent: Any) -> Any:
        holders = (self.seen[agent], self.infos.get(agent))
        return next((each[_MASK] for each in holders if isinstance(each, dict) and _MASK in each), None)


class Worlds:
    """It is an OwnVector. One for tests stays at an episode's end, so that a metric can be read."""

    follows_reset_seed = True
    needs_resets = False

    def __init__(self, envs: list[Any], time_limit: int | None, resets_at_once: bool) -> None:
        self.worlds = [_World(env, time_limit) for env in envs]
        self.resets_at_once, self.made, first = resets_at_once, self, self.worlds[0].env
        self._rows = [(world, agent) for world in self.worlds for agent in world.agents]
        self.size, self.metadata = len(self._rows), getattr(first, "metadata", {})
        self.observation_space, self.action_space = first.observation_space(), first.action_space()

    def inner_layers(self) -> list[Any]:
        return [getattr(world.env.env, "unwrapped", world.env.env) for world in self.worlds]

    def _observations(self) -> Any:
        return stacked(world.seen[agent] for world, agent in self._rows)

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        for index, world in enumerate(self.worlds):
            world.reset(None if seed is None else seed + index, options)
        return self._observations()

    def step(self, actions: Any) -> VectorStep:
        rows: list[Any] = []
        for world in self.worlds:
            rows += world.step([rows_of(actions, len(rows) + index) for index in range(len(world.agents))])
            if self.resets_at_once and not world.live:
                world.reset(None, None)
        rewards, terminated, truncated, infos = zip(*rows, strict=True)
        return self._observations(), np.array(rewards), np.array(terminated), np.array(truncated), list(infos)

    def can_reset_some(self) -> bool:
        return False

    def reset_some(self, members: np.ndarray) -> Any:
        raise NotImplementedError("an agent cannot be reset without its world")

    def has(self, name: str) -> bool:
        world = self.worlds[0]
        if name != "action_masks":
            return hasattr(world.env, name)
        if not hasattr(world, "seen"):
            world.reset(0, None)
        return isinstance(self.action_space, spaces.Discrete) and any(
            world.mask_of(agent) is not None for agent in world.agents
        )

    def attribute(self, name: str) -> list[Any]:
        return [None if name == "action_masks" else getattr(world.env, name) for world, _ in self._rows]

    def call(self, name: str, members: list[int], *args: Any, **kwargs: Any) -> list[Any]:
        """A method is called once in each world."""
        rows = [self._rows[index] for index in members]
        if name == "action_masks":
            return [self._mask(world, agent) for world, agent in rows]

        def method(env: Padded) -> Callable[..., Any]:
            core = getattr(env.env, "unwrapped", env.env)
            return core.__setattr__ if name == "set_wrapper_attr" else getattr(env, name)

        results = {world: method(world.env)(*args, **kwargs) for world in dict(rows)}
        return [results[world] for world, _ in rows]

    def _mask(self, world: _World, agent: Any) -> np.ndarray:
        size, given = spaces.flatdim(self.action_space), world.mask_of(agent)
        if agent not in world.live or given is None or not np.any(given):
            return np.ones(size, bool)
        return np.pad(np.asarray(given, bool), (0, size - len(given)))

    def render(self) -> list[Any]:
        return [self.worlds[0].env.render()]

    def close(self) -> None:
        for world in self.worlds:
            world.env.close()


class WorldAsOneEnv(VectorAsOneEnv):
    """An episode lasts until every agent has left, and its reward is their mean."""

    def __init__(self, vector: Worlds) -> None:
        super().__init__(vector)
        vector.resets_at_once, self.world = False, vector.worlds[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.observations = self.vector.reset(seed, options)
        return rows_of(self.observations, 0), {}

    def step(self, action: Any) -> Step:
        rewards, _, truncated, infos = self._step_all(action)
        agents, over = len(self.world.agents), not self.world.live
        cut = over and bool(truncated[:agents].all())
        return rows_of(self.observations, 0), rewards[:agents].mean(), over and not cut, cut, _joined(infos)


def _joined(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """A flag is raised if any agent's is, and a number is the mean of the agents'."""
    joined = {}
    for key in {key for info in infos for key in info} - {FINAL, _MASK}:
        values = [info[key] for info in infos if key in info]
        with contextlib.suppress(TypeError, ValueError):
            joined[key] = (
                any(values) if np.asarray(values).dtype == bool else np.asarray(values, float).mean()
            )
    return joined
