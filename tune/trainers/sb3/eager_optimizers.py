"""Let torch's optimisers run without importing its compiler, which takes as long as importing torch.

They import it only to mark themselves as code not to be compiled. Compiling a policy or exporting one
still works. If torch changes these wrappers, nothing is replaced and start-up is slower.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.optim import Optimizer


def _is_wrapper(method: Any, qualified_name: str) -> bool:
    return hasattr(method, "__wrapped__") and method.__code__.co_qualname.startswith(f"{qualified_name}.")


def _eager(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def eager_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with torch.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return eager_step


def keep_optimizers_eager() -> None:
    """For a process of our own, before it builds an optimiser."""
    for kind in (Optimizer, *Optimizer.__subclasses__()):
        for name, method in list(vars(kind).items()):
            if not isinstance(method, FunctionType):
                continue
            if _is_wrapper(method, "_disable_dynamo"):
                setattr(kind, name, vars(method)["__wrapped__"])
            elif _is_wrapper(method, "_use_grad_for_differentiable"):
                setattr(kind, name, _eager(vars(method)["__wrapped__"]))
