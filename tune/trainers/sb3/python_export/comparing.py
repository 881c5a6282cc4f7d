"""Play a script beside tune's own run, so that no script is handed out that would score otherwise."""

import contextlib
import hashlib
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from tune.core.forking import in_fork
from tune.core.user_code import describe_error
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.envs.learning_wrappers import attach_states
from tune.trainers.sb3.first_look import START_SECONDS, time_limit
from tune.trainers.sb3.loop import TrainingRun

STEPS, EPISODES = 256, 2
SECONDS = 10.0  # A slow env plays only as much of each as fits into this time.


@dataclass
class _Play:
    steps: list[bytes]  # Each is a digest.
    score: str | None = None

    def difference(self, other: "_Play") -> str | None:
        if any(ours != theirs for ours, theirs in zip(self.steps, other.steps, strict=False)):
            return "its training steps differ"
        is_comparable = self.score and other.score and len(self.steps) == len(other.steps)
        return "its test scores differ" if is_comparable and self.score != other.score else None


def difference(config: SB3Config, script: str) -> str | None:
    """An env that never plays the same way twice need only run."""
    found = in_fork(partial(_scripts_play, script), START_SECONDS) or "its process ended, or hung"
    if isinstance(found, str):
        return f"it failed: {found}"
    ours = partial(in_fork, partial(_our_play, config), START_SECONDS)
    if (expected := ours()) is None:
        return "it could not be compared, since tune's own run failed here"
    differs = expected.difference(found)
    return differs if differs and not expected.difference(ours() or expected) else None


def _our_play(config: SB3Config) -> _Play:
    episodes = evaluation_episodes(config.evaluation)[:EPISODES]
    fewer = config.evaluation.model_copy(update={"scenarios": episodes})
    with TrainingRun(config.model_copy(update={"evaluation": fewer}), lambda message: None) as run:

        def score() -> float:
            attach_states(run.model, run.config.env)
            return run.score(bool(config.evaluation.deterministic)).score

        return _play(run.model, score)


def _scripts_play(script: str) -> _Play | str:
    names: dict[str, Any] = {"__name__": "script", "__file__": str(Path("script.py").resolve())}
    for spec in [spec for spec in gym.registry.values() if str(spec.entry_point).startswith("tune.")]:
        del gym.registry[spec.id]  # The script will not have them.
    try:
        exec(compile(script, "<script>", "exec"), names)  # We wrote it, and users' values are its literals.
        names["EPISODES"] = names["EPISODES"][:EPISODES]
        model, test_envs = names["prepare"]()
        with contextlib.closing(test_envs), contextlib.closing(model.get_env()):
            return _play(model, lambda: names["test"](model, test_envs)[names["METRIC"]])
    except Exception as error:
        return describe_error(error)


def _play(model: BaseAlgorithm, score: Callable[[], float]) -> _Play:
    envs: Any = model.get_env()
    is_masked = "action_masks" in inspect.signature(model.predict).parameters and envs.has_attr(
        "action_masks"
    )
    play, observations, deadline = _Play([]), envs.reset(), time.monotonic() + SECONDS
    while len(play.steps) < STEPS and time.monotonic() < deadline:
        masks: Any = {"action_masks": np.stack(envs.env_method("action_masks"))} if is_masked else {}
        observations, rewards, dones, infos = envs.step(model.predict(observations, **masks)[0])
        last = [info["terminal_observation"] for info in infos if "terminal_observation" in info]
        seen = hashlib.sha256()
        for value in (observations, rewards, dones, *last):
            for part in value.values() if isinstance(value, dict) else [value]:
                seen.update(np.asarray(part, np.float64).tobytes())
        play.steps.append(seen.digest())
    with contextlib.suppress(TimeoutError), time_limit(SECONDS):
        play.score = repr(float(score()))
    return play
