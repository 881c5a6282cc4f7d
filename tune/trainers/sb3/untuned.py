"""Take a baseline's searched env values back to their defaults, wherever the env has any."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

from tune.core.config import Scenario
from tune.core.errors import InputError, KeyPath
from tune.core.findings import Finding
from tune.core.forking import in_fork
from tune.core.messages import Message
from tune.trainers.sb3.config import SB3Config, build_config, evaluation_env_of
from tune.trainers.sb3.envs.single_env import load_components
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.probes.replay import replay
from tune.trainers.sb3.probes.sharing import SECONDS


def untuned(config: SB3Config, searched: dict[KeyPath, str], emit: Callable[[Message], None]) -> SB3Config:
    """Without as many of the searched values as its envs and callbacks can do without."""
    if not searched:
        return config
    if plain := _working_without(config, list(searched)):
        return plain
    kept = []
    for path, name in searched.items():
        plain = _working_without(config, [path]) if len(searched) > 1 else None
        config = plain or config
        kept += [] if plain else [name]
    if kept:
        message = (
            f"The baseline has the winner's {', '.join(kept)}, for want of a default that works. It is then partly "
            "tuned, and tuning seems to help less than it does. Give it a value of its own, as in "
            "`confirm: {baseline: {env: {kwargs: {NAME: VALUE}}}}`."
        )
        emit(Finding("tuned-baseline", message))
    return config


def _working_without(config: SB3Config, paths: list[KeyPath]) -> SB3Config | None:
    values: Any = config.model_dump()
    for path in paths:
        with contextlib.suppress(LookupError, TypeError):  # it has gone already
            del functools.reduce(operator.getitem, path[:-1], values)[path[-1]]
    try:
        plain = build_config(values)
    except InputError:
        return None
    return plain if in_fork(lambda: _works(plain), SECONDS) else None


def _works(config: SB3Config) -> bool:
    for section, env in (("env", config.env), ("test_env", evaluation_env_of(config))):
        with make_lone_env(env, section, vec_wrappers=True) as made:
            replay(made, Scenario(seed=config.seed), steps=2)
    return all(make() for make in load_components(config.callbacks, ("callbacks",)))
