"""Tell from a callback's source whether it may need what only SB3's own loop gives it."""

import ast
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tune.core.user_code import is_library
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.envs.single_env import load_components

# The compiled loop's, and those that `learn` passes on either engine.
GIVEN_LOCALS = {
    *(
        "env",
        "rollout_buffer",
        "n_steps",
        "actions",
        "clipped_actions",
        "new_obs",
        "rewards",
        "dones",
        "infos",
    ),
    *("self", "callback", "total_timesteps", "log_interval", "tb_log_name", "reset_num_timesteps"),
}


def why_callbacks_need_sb3(config: SB3Config) -> str | None:
    for make in load_components(config.callbacks, ("callbacks",)):
        for file in _own_files(make.func):  # type: ignore[attr-defined]
            for use in _uses_of_sb3(ast.parse(file.read_bytes())):
                return f"a callback's {use} (in {file.name})"
    return None


def _own_files(maker: Any) -> list[Path]:
    """Of its class, that class's parents, and whatever their modules have imported from outside the libraries."""
    modules = {inspect.getmodule(owner) for owner in getattr(maker, "__mro__", [maker])}
    own = [module for module in modules if _own_file(module)]
    imported = {_module_of(value) for module in own for value in vars(module).values()}
    return sorted(filter(None, map(_own_file, {*own, *imported})))


def _module_of(value: Any) -> ModuleType | None:
    if isinstance(value, ModuleType):
        return value
    return sys.modules.get(value.__module__) if inspect.isclass(value) or inspect.isfunction(value) else None


def _own_file(module: ModuleType | None) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file if file.suffix == ".py" and not is_library(file) else None


def _uses_of_sb3(tree: ast.AST) -> Iterator[str]:
    keys = {}  # by the node of each `x.locals` that is only asked for one key
    for node in ast.walk(tree):
        match node:
            case (
                ast.Subscript(value=owner, slice=ast.Constant(value=key))
                | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(value=key), *_])
            ):
                keys[owner] = key
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="locals") if keys.get(node) not in GIVEN_LOCALS:
                yield f"use of locals[{keys[node]!r}]" if node in keys else "use of SB3's locals"
            case ast.Attribute(attr=name) if name.startswith("register_") and name.endswith("_hook"):
                yield f"use of {name}"
