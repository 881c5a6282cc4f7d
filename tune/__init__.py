"""Hyperparameter search for reinforcement learning. docs/python-api.md describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

from tune.spec.errors import InputError, TuneError

if TYPE_CHECKING:
    from tune.api import Study, load_agent, open_study, start

__all__ = ["InputError", "Study", "TuneError", "load_agent", "open_study", "start"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command's help and the training processes do not import Optuna.
    if name in __all__:
        return getattr(importlib.import_module("tune.api"), name)
    raise AttributeError(f"module 'tune' has no attribute {name!r}")
