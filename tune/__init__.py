"""Hyperparameter search for reinforcement learning. docs/python-api.md describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

from tune.errors import InputError, TuneError

if TYPE_CHECKING:
    from tune.api.agents import evaluate, load_agent, onnx, record
    from tune.api.studies import Study, open_study, start
    from tune.api.training import train

__all__ = [
    "InputError",
    "Study",
    "TuneError",
    "evaluate",
    "load_agent",
    "onnx",
    "open_study",
    "record",
    "start",
    "train",
]

_NAMES_BY_MODULE = {
    "agents": ("evaluate", "load_agent", "onnx", "record"),
    "studies": ("Study", "open_study", "start"),
    "training": ("train",),
}


def __getattr__(name: str) -> Any:
    # On first use, so that the command's help and the training processes do not import Optuna.
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"tune.api.{module}"), name)
    raise AttributeError(f"module 'tune' has no attribute {name!r}")
