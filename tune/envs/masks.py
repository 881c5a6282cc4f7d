"""Give `action_masks()` to an env that offers its mask in another way."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np

Place = Literal["observation", "info", "attribute"]


class OfferedMasks(gym.Wrapper):
    """`name` is a key of the observation or the info, or an attribute or a method of the env."""

    def __init__(self, env: gym.Env, place: Place, name: str) -> None:
        super().__init__(env)
        self._place, self._name = place, name
        self._mask: Any = None

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        observation, info = self.env.reset(**arguments)
        self._note(observation, info)
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._note(observation, info)
        return observation, reward, terminated, truncated, info

    def _note(self, observation: Any, info: dict) -> None:
        if self._place == "attribute":
            return
        given = (observation if self._place == "observation" else info or {}).get(self._name)
        # A step that names no mask forbids nothing.
        self._mask = np.ones_like(self._mask) if given is None else flat_mask(given)

    def action_masks(self) -> np.ndarray:
        if self._place == "attribute":
            return flat_mask(self.env.get_wrapper_attr(self._name))
        return self._mask


def flat_mask(given: Any) -> np.ndarray:
    """Gymnasium's masks for MultiDiscrete actions are a tuple of arrays, which may differ in length."""
    given = given() if callable(given) else given
    return np.concatenate([np.ravel(part) for part in given]) if isinstance(given, tuple) else np.ravel(given)
