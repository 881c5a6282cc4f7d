"""What a config needs of the machine that trains it: the packages that hold its envs, and memory."""

import math
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from tune.core.versions import installed_versions
from tune.trainers.sb3.config import SB3Config, evaluation_env_of, holdout_env_of
from tune.trainers.sb3.model.arguments import values_in_use

# Those of the trainer count in any case. The rest are tools that envs import, which decide no reward.
_NOT_AN_ENV = {
    *("tune", "gymnasium", "stable_baselines3", "sb3_contrib", "torch", "numpy", "numba", "scipy", "pandas"),
    *("matplotlib", "imageio", "pygame", "PIL", "cv2", "yaml", "tqdm", "rich", "psutil", "pydantic"),
    *("packaging", "typing_extensions", "requests", "cloudpickle", "gymnasium_notices", "__main__"),
    *sys.stdlib_module_names,
}


def env_packages(config: SB3Config, workdir: Path) -> dict[str, str]:
    """The versions of the packages that define its envs and wrappers, and of those that these import directly.

    Call it once the envs' code has been imported.
    """
    sections = (config.env, evaluation_env_of(config), holdout_env_of(config))
    names = {section.id.partition(":")[0] for section in sections if ":" in section.id}
    names = {name for name in names if not name.endswith(".py")}  # A file travels with the study.
    names |= {
        kind.__module__ for base in (gym.Env, gym.vector.VectorEnv, VecEnv) for kind in _subclasses(base)
    }
    folder = f"{workdir.resolve()}/"
    own = {name for name, module in list(sys.modules.items()) if _file_of(module).startswith(folder)}
    sources = {name for name in names if name.startswith("gymnasium.envs.") or _top(name) not in _NOT_AN_ENV}
    imported = {name for source in (sources | own) & sys.modules.keys() for name in _imported_by(source)}
    packages = set(map(_top, (sources | imported) - own)) - _NOT_AN_ENV
    # This reads every installed package's list of files, so it is left out where it can be.
    holders = metadata.packages_distributions() if packages else {}
    return installed_versions(sorted({name for top in packages for name in holders.get(top, [top])}))


def _subclasses(base: type) -> Iterator[type]:
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield kind
        yield from _subclasses(kind)


def _top(module: str) -> str:
    return module.partition(".")[0]


def _file_of(module: object) -> str:
    """It reads no attribute, since that would load a lazy module."""
    return str(vars(module).get("__file__")) if type(module) is ModuleType else ""


def _imported_by(module: str) -> Iterator[str]:
    for value in list(vars(sys.modules[module]).values()):
        if issubclass(type(value), ModuleType):
            yield value.__name__
        elif callable(value) and isinstance(origin := getattr(value, "__module__", None), str):
            yield origin


def buffer_megabytes(config: SB3Config, observations: gym.Space) -> float:
    """What the observations in a whole run's buffer will take. Each is held twice, as the next one or a copy."""
    values = values_in_use(config)
    rows = values.get("buffer_size") or (values.get("n_steps") or 0) * config.env.n_envs
    parts = observations.values() if isinstance(observations, gym.spaces.Dict) else [observations]
    row_bytes = sum(math.prod(part.shape or ()) * part.dtype.itemsize for part in parts if part.dtype)
    return 2 * row_bytes * min(rows, config.budget.timesteps) / 2**20
