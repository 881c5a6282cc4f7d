"""Write Python. Users' values become literals, and each name that the code uses is imported or copied in."""

import ast
import importlib
import inspect
import keyword
import math
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tune.core.errors import TuneError

WIDTH = 88  # This is ruff's default.
LIBRARIES = ("gymnasium", "stable_baselines3", "sb3_contrib", "torch")


class Code(str):
    """An expression, as opposed to a user's text."""


@dataclass(frozen=True)
class Call:
    function: str
    arguments: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)


def is_name(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def written(value: Any, indent: int = 0, taken: int = 0) -> str:
    """On one line if that fits after `taken` columns, and else with a line for each item."""
    if hasattr(value, "tolist"):  # It is numpy's.
        value = value.tolist()
    if not isinstance(value, Call | dict | list | tuple):
        return _plain(value)
    opening, items, closing = _parts_of(value)
    inner = ", ".join(lead + written(item, 0, -sys.maxsize) for lead, item in items)
    line = opening + inner + "," * (isinstance(value, tuple) and len(value) == 1) + closing
    if indent + taken + len(line) <= WIDTH or not items:
        return line
    rows = (
        f"{' ' * (indent + 4)}{lead}{written(item, indent + 4, len(lead) + 1)},\n" for lead, item in items
    )
    return f"{opening}\n{''.join(rows)}{' ' * indent}{closing}"


def _parts_of(value: Call | dict | list | tuple) -> tuple[str, list[tuple[str, Any]], str]:
    if isinstance(value, dict):
        return "{", [(f"{written(key)}: ", item) for key, item in value.items()], "}"
    if not isinstance(value, Call):
        opening, closing = "[]" if isinstance(value, list) else "()"
        return opening, [("", item) for item in value], closing
    odd = {key: item for key, item in value.keywords.items() if not is_name(key)}
    named = [(f"{key}=", item) for key, item in value.keywords.items() if key not in odd]
    items = [*(("", item) for item in value.arguments), *named, *[("**", odd)] * bool(odd)]
    return f"{value.function}(", items, ")"


def _plain(value: Any) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        text = ascii(value)
        return text if '"' in value or text[0] == '"' else f'"{text[1:-1]}"'
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' * (value < 0)}np.{abs(value)}"
    if type(value) is int and abs(value) >= 10_000:
        return f"{value:_}"
    if value is None or isinstance(value, int | float):
        return repr(value).replace("e+", "e")
    raise TuneError(f"a {type(value).__name__} cannot be written as Python")


def statement(lead: str, value: Any, indent: int = 0) -> str:
    """The first line's indent is left to the template."""
    return lead + written(value, indent, len(lead))


def as_comments(lines: Iterable[str]) -> str:
    """No line break or control character in them can end the comment."""
    shown = ("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines)
    rows = (row for line in shown for row in textwrap.wrap(line, WIDTH - 2, subsequent_indent="  "))
    return "\n".join(f"# {row}" for row in rows)


class Names:
    """Where the names in a script come from."""

    def __init__(self, known: str) -> None:
        """`known` imports whatever the script may use. What it would import from tune is copied in."""
        self._bindings = dict(_bindings_in(ast.parse(known)))
        self._imports: set[tuple[str, str, str | None]] = set()
        self._copies: dict[str, str] = {}

    def of(self, found: Any, copying: bool = True) -> Code:
        """The name of a class or a function of a library's, or of ours."""
        name, parts = found.__name__, found.__module__.split(".")
        packages = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        module = next(each for each in packages if vars(sys.modules[each]).get(name) is found)
        if parts[0] == "torch":
            return Code(f"{module}.{name}")
        if parts[0] == "gymnasium":
            return Code(f"gym{module.removeprefix('gymnasium')}.{name}")
        if copying:
            self._bindings[name] = (module, name, None)
        else:
            self._imports.add((module, name, None))
        return Code(name)

    def supply(self, code: str) -> tuple[str, str]:
        """The imports that `code` needs, and the definitions."""
        tree = ast.parse(code)
        own = dict(_bindings_in(tree))
        self._supply(tree, {name: each for name, each in self._bindings.items() if name not in own}, [])
        return _sorted_imports(self._imports), "\n\n\n".join(self._copies.values())

    def _supply(self, node: ast.AST, bindings: dict[str, Any], lines: list[str]) -> None:
        for name in _names_in(node):
            found = bindings.get(name)
            if isinstance(found, ast.stmt) and name not in self._copies:
                self._copies[name] = ""  # It may refer to itself.
                self._supply(found, bindings, lines)
                first = min(each.lineno for each in (found, *getattr(found, "decorator_list", ())))
                del self._copies[name]  # It must come after all that it needs.
                self._copies[name] = "\n".join(lines[first - 1 : found.end_lineno])
            elif isinstance(found, tuple) and found[0].partition(".")[0] == "tune":
                source = inspect.getsource(importlib.import_module(found[0]))
                self._supply(ast.Name(found[1]), dict(_bindings_in(ast.parse(source))), source.splitlines())
            elif isinstance(found, tuple):
                self._imports.add(found)


def _names_in(node: ast.AST) -> list[str]:
    """But for those that are some function's own."""
    nodes = list(ast.walk(node))
    local = {each.arg for each in nodes if isinstance(each, ast.arg)}
    return [each.id for each in nodes if isinstance(each, ast.Name) and each.id not in local]


def _bindings_in(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    """Each name at the top of a module, with its definition or its (module, name, alias)."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from ((each.asname or each.name, (each.name, "", each.asname)) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                (each.asname or each.name, (node.module, each.name, each.asname)) for each in node.names
            )
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            yield from ((name, node) for name in _names_in(target))


def _sorted_imports(imports: set[tuple[str, str, str | None]]) -> str:
    """In ruff's order."""
    names = defaultdict(list)
    for module, name, alias in imports:
        names[module.partition(".")[0] not in sys.stdlib_module_names, bool(name), module].append(
            (name or module) + (f" as {alias}" if alias else "")
        )
    sections = defaultdict(list)
    for (is_installed, is_from, module), each in sorted(names.items()):
        each.sort(key=lambda name: (not name.isupper(), not name[0].isupper(), name.lower()))
        line = f"{f'from {module} ' * is_from}import {', '.join(each)}"
        rows = "".join(f"    {name},\n" for name in each)
        sections[is_installed].append(line if len(line) <= WIDTH else f"from {module} import (\n{rows})")
    return "\n\n".join(map("\n".join, sections.values()))
