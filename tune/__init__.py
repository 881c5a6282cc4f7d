"""Hyperparameter search for reinforcement learning. docs/reference/python.md describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

from tune.core.errors import InputError, TuneError

if TYPE_CHECKING:
    from tune.api.agents import evaluate, load_agent, onnx, record
    from tune.api.reports import report
    from tune.api.services import dashboard, worker
    from tune.api.studies import Study, list_studies, open_study, start
    from tune.api.study_files import check, import_zoo, init, spaces
    from tune.api.training import train

__all__ = [
    "InputError",
    "Study",
    "TuneError",
    "check",
    "dashboard",
    "evaluate",
    "import_zoo",
    "init",
    "list_studies",
    "load_agent",
    "onnx",
    "open_study",
    "record",
    "report",
    "spaces",
    "start",
    "train",
    "worker",
]

_NAMES_BY_MODULE = {
    "agents": ("evaluate", "load_agent", "onnx", "record"),
    "reports": ("report",),
    "services": ("dashboard", "worker"),
    "studies": ("Study", "list_studies", "open_study", "start"),
    "study_files": ("check", "import_zoo", "init", "spaces"),
    "training": ("train",),
}


def __getattr__(name: str) -> Any:
    # On first use, so that the command's help and the training processes do not import Optuna.
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"tune.api.{module}"), name)
    raise AttributeError(f"module 'tune' has no attribute {name!r}")
