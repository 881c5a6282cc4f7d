"""Film an agent's test episodes. They are played by the evaluation's own code, so they are the scored ones."""

import contextlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tune.core.api_results import Video
from tune.core.config import Scenario
from tune.core.errors import InputError, TuneError, missing_extra
from tune.trainers.sb3.agents.agent import Agent, chosen_episodes, open_test_envs
from tune.trainers.sb3.agents.ffmpeg import Encoder
from tune.trainers.sb3.envs.conforming import Step
from tune.trainers.sb3.envs.episodes import EpisodeResult
from tune.trainers.sb3.envs.rendering import MUJOCO_ADVICE
from tune.trainers.sb3.evaluation import play_episodes

DEFAULT_FPS = 30
SHORT_FRAMES = 300
SHORT_SIDE = 400  # pixels

TakeFrame = Callable[[np.ndarray, float], None]  # a frame, and the env's frames per second


class _LongEnough(Exception):
    pass


def record_video(agent: Agent, path: Path, count: int = 1, seed: int | None = None) -> Video:
    with Encoder(path) as encoder:
        results = _film(agent, chosen_episodes(agent._config.evaluation, count, seed), encoder.add)
    return Video(str(path), encoder.frames, encoder.fps, [result.reward for result in results])


def short_video(agent: Agent, path: Path) -> Path:
    """An MP4 of the start of the first test episode, small enough to keep."""
    with Encoder(path, SHORT_SIDE) as encoder, contextlib.suppress(_LongEnough):

        def take(frame: np.ndarray, fps: float) -> None:
            encoder.add(frame, fps)
            if encoder.frames == SHORT_FRAMES:
                raise _LongEnough

        _film(agent, chosen_episodes(agent._config.evaluation, 1, None), take)
    return path


def _film(agent: Agent, episodes: list[Scenario], take: TakeFrame) -> list[EpisodeResult]:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*render_mode")  # Gymnasium's hint of what our error says
        try:
            envs = stack.enter_context(
                open_test_envs(agent, observer=Camera, alone=True, render_mode="rgb_array")
            )
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            raise _cannot_render("its constructor takes no render_mode") from error
        envs.env_method("send_frames_to", take)
        return play_episodes(agent.model, envs, episodes, agent.deterministic)


class Camera(gym.Wrapper):
    """Sits below the vector env, which would reset before an episode's last frame could be drawn."""

    def send_frames_to(self, take: TakeFrame) -> None:
        self._take = take

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        result = self.env.reset(seed=seed, options=options)
        self._shoot()
        return result

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self._shoot()
        return result

    def _shoot(self) -> None:
        try:
            frame: Any = self.env.render()
        except NotImplementedError as error:
            raise _cannot_render("it has no render()") from error
        except gym.error.DependencyNotInstalled as error:
            if "pygame" not in str(error):
                raise
            raise missing_extra("Drawing this env", "video") from error
        except Exception as error:
            if hasattr(self.unwrapped, "mujoco_renderer"):
                raise TuneError(f"{MUJOCO_ADVICE} It said: {error}") from error
            raise
        if not isinstance(frame, np.ndarray):
            raise _cannot_render(f"its render() gave {'nothing' if frame is None else type(frame).__name__}")
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
            raise _cannot_render(f"its render() gave {frame.dtype} values of shape {frame.shape}")
        self._take(frame[..., :3], self.metadata.get("render_fps") or DEFAULT_FPS)


def _cannot_render(cause: str) -> InputError:
    return InputError(
        f'The env cannot be filmed: {cause}. It must accept render_mode="rgb_array", '
        "and its render() must then return a uint8 array of shape (height, width, 3)."
    )
