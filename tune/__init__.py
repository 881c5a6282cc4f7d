"""Hyperparameter search for reinforcement learning. docs/python-api.md describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

from tune.errors import InputError, TuneError

if TYPE_CHECKING:
    from tune.api.agents import load_agent
    from tune.api.studies import Study, open_study, start

__all__ = ["InputError", "Study", "TuneError", "load_agent", "open_study", "start"]

_NAMES_BY_MODULE = {
    "agents": ("load_agent",),
    "studies": ("Study", "open_study", "start"),
}


def __getattr__(name: str) -> Any:
    # On first use, so that the command's help and the training processes do not import Optuna.
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"tune.api.{module}"), name)
    raise AttributeError(f"module 'tune' has no attribute {name!r}")
