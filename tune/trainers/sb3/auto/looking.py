"""Play an env with random actions for a moment, in the form in which a run would train on it."""

import contextlib
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from tune.core.records import RunResult
from tune.trainers.sb3.auto.facts import EnvFacts, LookJob
from tune.trainers.sb3.auto.hidden_state import has_hidden_state
from tune.trainers.sb3.config import Normalize, SB3Config, with_env, with_normalize
from tune.trainers.sb3.envs.opening import open_envs
from tune.trainers.sb3.envs.single_env import make_bare_env
from tune.trainers.sb3.first_look import after_first_look
from tune.trainers.sb3.model.adjustments import spec_of
from tune.trainers.sb3.references import Untrained

STEPS = 3000  # It plays on beyond these only until an episode has ended.
ENDLESS_STEPS = 10_000  # Tests cut an episode that never ends at about this length.
LONGER_WHEN_TRAINED = 50  # An agent that has learnt to survive may last this many times as long.
AT_LIMIT_SHARE = 0.25  # If so many episodes share the greatest length, that is a limit.
SPARSE_SHARE = 0.05
MOST_VALUES = 256  # Larger observations are not searched for hidden state.
_GOAL_KEYS = {"observation", "achieved_goal", "desired_goal"}


@dataclass
class _Play:
    """It holds the first env's steps."""

    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    ends: list[bool] = field(default_factory=list)
    cuts: list[bool] = field(default_factory=list)  # These ends were truncations.
    seconds: float = 0.0  # The envs' own steps took so long.

    @property
    def episode_lengths(self) -> np.ndarray:
        return np.diff([-1, *np.flatnonzero(self.ends)])


def look(job: LookJob) -> RunResult:
    config = with_env(with_normalize(job.config, Normalize(obs=False, reward=False)), n_envs=1, stagger=0)
    config = after_first_look(config)[0]
    with contextlib.closing(open_envs(config)) as opened:
        envs, config = opened.train, opened.config
        space = envs.observation_space
        parts = dict(space) if isinstance(space, spaces.Dict) else {"": space}
        images = any(map(is_image_space, parts.values()))
        is_small = not images and spaces.flatdim(space) <= MOST_VALUES
        play = _play(envs, config, job.seconds, keep=is_small)
        limit = config.env.max_episode_steps or getattr(spec_of(envs), "max_episode_steps", None)
        is_discrete = not isinstance(envs.action_space, spaces.Box)
        masks = is_discrete and bool(config.masks) and envs.has_attr("action_masks")
        goals = parts.keys() >= _GOAL_KEYS and envs.has_attr("compute_reward")
    episode_steps, test_steps = _lengths(play, limit)
    facts = EnvFacts(
        actions=type(envs.action_space).__name__,
        dictionary=isinstance(space, spaces.Dict),
        images=images,
        masks=masks,
        goals=goals,
        sparse=_is_sparse(play),
        hidden_state=is_small and has_hidden_state(play.observations, play.actions, play.ends),
        one_instance=config.env.one_instance,
        episode_steps=episode_steps,
        test_steps=min(test_steps, config.evaluation.max_steps or test_steps),
        step_seconds=play.seconds / len(play.ends) / envs.num_envs,
        build_seconds=0.0 if config.env.one_instance else _build_seconds(config),
    )
    return RunResult("completed", result=facts)


def _play(envs: VecEnv, config: SB3Config, seconds: float, keep: bool) -> _Play:
    agent, play = Untrained(envs, None, bool(config.masks), 0, math.inf), _Play()
    envs.seed(0)
    envs.action_space.seed(0)
    observations, has_ended = envs.reset(), False
    deadline = time.monotonic() + seconds
    while not play.ends or (time.monotonic() < deadline and (len(play.ends) < STEPS or not has_ended)):
        actions = agent.predict()[0]
        if keep and len(play.ends) < STEPS:
            play.observations.append(spaces.flatten(envs.observation_space, _first(observations)))
            play.actions.append(spaces.flatten(envs.action_space, actions[0]))
        began = time.perf_counter()
        observations, rewards, ends, infos = envs.step(actions)
        play.seconds += time.perf_counter() - began
        play.rewards.append(float(rewards[0]))
        play.ends.append(bool(ends[0]))
        play.cuts.append(infos[0].get("TimeLimit.truncated", False))
        has_ended |= play.ends[-1]
    return play


def _first(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: part[0] for key, part in observations.items()}
    return observations[0]


def _is_sparse(play: _Play) -> bool:
    """A reward that is the same at every step still tells episodes apart, if their lengths differ."""
    usual, lengths = np.median(play.rewards), play.episode_lengths
    counts_steps = usual != 0 and len(lengths) > 2 and np.mean(lengths != np.median(lengths)) > 0.5
    return bool(np.mean(play.rewards != usual) < SPARSE_SHARE and not counts_steps)


def _lengths(play: _Play, limit: int | None) -> tuple[int, int]:
    """The steps of a random episode, and of a trained agent's."""
    lengths = play.episode_lengths
    if not len(lengths):
        return (limit or max(len(play.ends), ENDLESS_STEPS),) * 2
    usual = int(lengths.mean())
    if lengths.min() == lengths.max():
        return usual, usual
    limit = limit or _own_limit(play)
    most = min(limit or max(usual, ENDLESS_STEPS), LONGER_WHEN_TRAINED * usual)
    # Where most steps pay, an agent learns to last as long as it can. To expect that of every env would leave
    # too few test episodes to rank configs by.
    return usual, most if np.median(play.rewards) > 0 else (int(lengths.max()) + most) // 2


def _own_limit(play: _Play) -> int | None:
    """Many envs count their own steps, and some then say that the episode terminated."""
    lengths = play.episode_lengths
    longest = lengths == lengths.max()
    was_cut = np.array(play.cuts)[play.ends][longest].all()
    is_usual = longest.sum() > 1 and longest.mean() >= AT_LIMIT_SHARE
    return int(lengths.max()) if was_cut or is_usual else None


def _build_seconds(config: SB3Config) -> float:
    """The first build has paid for the imports, and a run pays this much for each further env."""
    began = time.perf_counter()
    make_bare_env(config.env, "env").close()
    return time.perf_counter() - began
