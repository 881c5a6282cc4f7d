"""Let agents in one process each run their own code, though their modules and env ids share names."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from tune.core.user_code import UNNAMED_MODULE, inside, is_library
from tune.study.references import FILE_REFERENCE, strings_in
from tune.trainers.sb3.config import SB3Config

_IMPORT_STATE = threading.RLock()  # the cwd, sys.path and sys.modules belong to the whole process


class OwnCode:
    """Names that were free stay bound afterwards. Those that were taken go back to their owner."""

    def __init__(self, config: SB3Config, workdir: Path) -> None:
        self._workdir = workdir.resolve()
        named = filter(None, map(FILE_REFERENCE.fullmatch, strings_in(config.model_dump())))
        folders = [(self._workdir / match["file"]).parent.resolve() for match in named]
        self._roots = [*dict.fromkeys([self._workdir, *filter(Path.is_dir, folders)])]
        self._modules: dict[str, Any] = {}
        self._env_specs: dict[str, Any] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with _IMPORT_STATE:
            contested = self._names_taken_by_others()
            others = {name: sys.modules.pop(name) for name in _modules_under(contested)}
            sys.modules.update(self._modules)
            specs_before = dict(gym.registry)
            gym.registry.update(self._env_specs)
            beside_files = list(map(str, self._roots[1:]))
            sys.path[:0] = beside_files
            try:
                with inside(self._workdir):
                    yield
            finally:
                for folder in beside_files:
                    sys.path.remove(folder)
                    sys.path += [] if folder in sys.path else [folder]  # for imports in `step`
                self._modules |= {name: sys.modules[name] for name in _modules_under(self._names_held())}
                for name in _modules_under(contested):
                    del sys.modules[name]
                sys.modules.update(others)
                self._env_specs |= {
                    name: spec for name, spec in gym.registry.items() if spec is not specs_before.get(name)
                }
                gym.registry.update(specs_before)

    def _names_taken_by_others(self) -> set[str]:
        loaded = self._loaded_names()
        return {name for name, file in loaded.items() if not (self._holds(file) or is_library(file))}

    def _names_held(self) -> set[str]:
        return {name for name, file in self._loaded_names().items() if self._holds(file)}

    def _holds(self, file: Path) -> bool:
        return file.parent.resolve() in self._roots

    def _loaded_names(self) -> dict[str, Path]:
        """The file or folder of each loaded top-level module whose name this agent's code could take."""
        offered = {path.stem: path for root in self._roots for path in root.glob("*") if not path.suffix}
        offered = {name: path for name, path in offered.items() if name in sys.modules and _has_code(path)}
        names = {*offered, *(path.stem for root in self._roots for path in root.glob("*.py"))}
        names |= {name for name in list(sys.modules) if name.startswith(UNNAMED_MODULE)}
        places = {name: _place_of(sys.modules.get(name)) for name in names - {"__main__", "tune"}}
        return {name: Path(place).absolute() for name, place in places.items() if place}


def _has_code(folder: Path) -> bool:
    return folder.is_dir() and any(folder.rglob("*.py"))


def _place_of(module: Any) -> str | None:
    return next(iter(getattr(module, "__path__", ())), getattr(module, "__file__", None))


def _modules_under(top_names: set[str]) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] in top_names]
