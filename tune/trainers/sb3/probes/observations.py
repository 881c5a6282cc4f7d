"""Do an env's observations fit the space that it declares?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from tune.core.config import Scenario
from tune.core.errors import KeyPath, dotted
from tune.core.findings import Finding, Misleading
from tune.trainers.sb3.config import Env
from tune.trainers.sb3.envs.conforming import ARRAY_SPACES, Conformed, as_numbers, plain_space, same_axes
from tune.trainers.sb3.envs.layers import layers_of
from tune.trainers.sb3.envs.space_repair import children_of
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.probes.replay import replay

_ROUNDING = 1e-5


def observation_finding(env: Env, section: str, episodes: list[Scenario]) -> Finding | None:
    """Call it in a fork."""
    misfits: dict[type[Finding], str] = {}
    with make_lone_env(env, section) as made:
        uncast = next(layer.env for layer in layers_of(made) if isinstance(layer, Conformed))
        plain = plain_space(uncast.observation_space)

        def watch(observation: Any) -> None:
            for kind, misfit in _misfits(plain, observation, ()):
                misfits.setdefault(kind, misfit)

        for index, episode in enumerate(episodes):
            if Misleading not in misfits:
                replay(uncast, episode, action_seed=index, watch=watch)
    if not misfits:
        return None
    kind = Misleading if Misleading in misfits else Finding
    return kind(
        "observation-space",
        f"An observation of {env.id} in {section} does not fit its space: {misfits[kind]}.",
    )


def _misfits(space: Any, value: Any, path: KeyPath) -> Iterator[tuple[type[Finding], str]]:
    """Each tells what was seen, what follows from it, and the cure. It misleads if the agent gets a changed value."""
    it = f"its part {dotted(path)}" if path else "it"
    if isinstance(space, spaces.Dict) and (extra := [key for key in value if key not in space.spaces]):
        yield (
            Finding,
            f"{it} has the key {extra[0]!r}, which the agent never sees. Add the key to observation_space",
        )
    for key, child in children_of(space) or ():
        yield from _misfits(child, value[key], (*path, key))
    if not isinstance(space, ARRAY_SPACES):
        return
    array, shape = as_numbers(value), space.shape or ()
    if not same_axes(array.shape, shape):
        yield (
            Misleading,
            (
                f"{it} has the shape {array.shape}, and is repeated to fill {shape}. "
                f"Declare `shape={array.shape}`, or return the whole array"
            ),
        )
        return
    array, dtype = array.reshape(shape), np.dtype(space.dtype)
    if not np.isfinite(array).all():
        yield (
            Misleading,
            (
                f"{it} holds {array[~np.isfinite(array)][0]}, as a hole in the data gives. Runs that come to it would "
                "crash, and the others be scored without it. Fill or drop the missing values"
            ),
        )
        return
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    lost = ~np.isfinite(cast) if dtype.kind == "f" else cast != array
    if lost.any():
        yield (
            Misleading,
            (
                f"{it} holds {array[lost][0]:.6g}, which the space's type, {dtype}, turns into {cast[lost][0]:.6g}. "
                f"The agent sees the changed value. Declare a Box with `dtype=np.{_wider(dtype)}`"
            ),
        )
        return
    low, high = (np.broadcast_to(bound, shape).astype(np.float64) for bound in _bounds(space))
    slack = _ROUNDING * np.maximum(1, np.abs(array.astype(np.float64)))
    if (outside := (array < low - slack) | (array > high + slack)).any():
        seen = f"{it} holds {array[outside][0]:.6g}, outside {low[outside][0]:g} to {high[outside][0]:g}"
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            yield (
                Finding,
                (
                    f"{seen}. The agent gets the value as it is, but wrappers that scale by the bounds go wrong. "
                    "Declare bounds that hold, as in `Box(-np.inf, np.inf, ...)`, or mend the value"
                ),
            )
        else:
            yield (
                Misleading,
                f"{seen}. The agent cannot be told such a value. Declare the space's true size and `start`",
            )


def _wider(dtype: np.dtype) -> str:
    return "float64" if dtype == np.float32 else "float32"


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
