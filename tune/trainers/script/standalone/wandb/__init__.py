"""Stand in for Weights & Biases: `config` holds the trial's parameters, and `log` reports to tune.

Whatever else a script asks of it does nothing. No account is needed, and nothing is sent anywhere.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tune_reports

__version__ = "0.99.0"


class _InertType(type):
    def __getattr__(cls, name: str) -> Any:
        return _inert(name)


class _Inert(metaclass=_InertType):
    """It can be called, subclassed and entered, and has every attribute."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return _inert(name)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: object) -> None:
        pass


def _inert(name: str) -> Any:
    if name.startswith("__") or name == "item":
        raise AttributeError(name)
    if name in ("generate_id", "get_url", "project_name"):  # Scripts put these into paths and text.
        return lambda *arguments: "tune"
    return type(name, (_Inert,), {})


@functools.lru_cache(None)
def _report_once(used: str) -> None:
    tune_reports.report(uses=[used])


def _as_dict(values: Any) -> dict[str, Any]:
    if isinstance(values, (str, Path)):
        import yaml

        loaded = yaml.safe_load(Path(values).read_text()) or {}
        return {
            key: item["value"] if isinstance(item, dict) and "value" in item else item
            for key, item in loaded.items()
        }
    return dict(values or {}) if values is None or hasattr(values, "keys") else dict(vars(values))


def _overlaid(base: Any, over: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    return {**base, **{key: _overlaid(base.get(key), item) for key, item in over.items()}}


class _Values(MutableMapping):
    """Its items are attributes too."""

    def __init__(self) -> None:
        vars(self)["_items"] = {}

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._items[key] = value

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)

    def __getattr__(self, key: str) -> Any:
        if key not in vars(self).get("_items", ()):
            raise AttributeError(f"wandb.{type(self).__name__.lower()} has no {key!r}")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def update(self, values: Any = None, allow_val_change: Any = None, **more: Any) -> None:  # type: ignore[override]
        super().update(_as_dict(values), **more)

    def setdefaults(self, values: Any) -> None:
        self.update({key: _overlaid(item, self.get(key, item)) for key, item in _as_dict(values).items()})

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


class Config(_Values):
    """As in a sweep, the script cannot change a value that the trial has chosen."""

    def __init__(self) -> None:
        super().__init__()
        self.update(_params)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, _overlaid(value, _params.get(key, value)))

    def __getitem__(self, key: str) -> Any:
        _report_once("wandb.config")
        return super().__getitem__(key)


class Summary(_Values):
    def __setitem__(self, key: str, value: Any) -> None:
        log({key: value})


class Run(_Inert):
    def __init__(self, name: str | None) -> None:
        self.id = os.environ["TUNE_SEED"]
        self.name = name or f"tune-{self.id}"
        self.project = self.entity = self.sweep_id = "tune"
        self.dir = os.environ["TUNE_OUT"]
        self.url = self.path = ""
        self.step, self.resumed, self.tags = 0, False, ()
        self.config, self.summary, self.log = config, summary, log


def init(*arguments: Any, **options: Any) -> Run:
    global run
    defaults = Path("config-defaults.yaml")
    config.update(defaults if defaults.is_file() else None)
    config.update(options.get("config"))
    _report_once("wandb")
    run = Run(options.get("name"))
    return run


def log(data: Mapping[str, Any], step: Any = None, commit: Any = None, sync: Any = None) -> None:
    summary._items.update(data)
    if run:
        run.step = run.step + (commit is not False) if step is None else int(step)
    values = tune_reports.plain(data)
    tune_reports.report(values=values, step=None if step is None else int(step), **{"from": "wandb"})


def agent(
    sweep_id: Any = None, function: Callable[[], Any] | None = None, *arguments: Any, **options: Any
) -> None:
    """The process is one trial, so a script that starts its own agent trains once."""
    if function:
        function()


def __getattr__(name: str) -> Any:
    return _inert(name)


class _Submodules:
    """The finder and loader of every module below this one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_ours = name.startswith("wandb.")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(__getattr__=_inert, Run=Run, Config=Config)
        if module.__name__.endswith(".sb3"):  # SB3 stops training unless its callback is a real one.
            callbacks = importlib.import_module("stable_baselines3.common.callbacks")
            vars(module)["WandbCallback"] = lambda *arguments, **options: callbacks.CallbackList([])


_params = tune_reports.params()
run: Run | None = None
config, summary = Config(), Summary()
sys.meta_path.insert(0, _Submodules())
