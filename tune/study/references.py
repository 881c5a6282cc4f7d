"""Find the places where a study names code or data."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tune.core.errors import SpecError

FILE_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>[\w./-]+)")
MODULE_REFERENCE = re.compile(r"(?P<module>[^\W\d][\w.]*)[:.][\w/-]+")


def strings_in(value: Any) -> Iterator[str]:
    """Keys as well, since a wrapper's import path is the key of its arguments."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings_in(item)


def rebase_references(document: dict[str, Any], written_in: Path, workdir: Path) -> dict[str, Any]:
    """Make the paths of code, `files` and `init_from` relative to `workdir`, which travels to workers.

    A path that was typed on Windows gets this system's separator.
    """

    def rebased(path: str) -> str:
        path = path if os.path.exists(written_in / path) else path.replace("\\", "/")  # noqa: PTH110 (any length)
        expanded = os.path.expanduser(path)  # noqa: PTH111 (Path's raises on a name such as ~old.csv)
        return Path(os.path.relpath(written_in / expanded, workdir)).as_posix()

    def visit(value: Any) -> Any:
        if isinstance(value, str) and (match := FILE_REFERENCE.fullmatch(value)):
            return f"{rebased(match['file'])}:{match['name']}"
        if isinstance(value, dict):
            return {visit(key): visit(item) for key, item in value.items()}
        return [visit(item) for item in value] if isinstance(value, list) else value

    result: dict[str, Any] = visit(document)
    if isinstance(result.get("init_from"), str):
        result["init_from"] = rebased(result["init_from"])
    files = [result["files"]] if isinstance(result.get("files"), str) else result.get("files")
    if isinstance(files, list) and all(isinstance(path, str) for path in files):
        for index, path in enumerate(files):
            if Path(path).is_absolute():
                raise SpecError(
                    ("files", index),
                    f"{path} is absolute, and a worker unpacks files into a folder of its own. "
                    "Give the path relative to the study file, here and in the env's arguments.",
                )
        result["files"] = [rebased(path) for path in files]
    return result
