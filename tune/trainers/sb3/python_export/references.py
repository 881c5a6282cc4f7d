"""Name, in a script, the classes and functions that a study names by their import paths."""

import functools
import os
from pathlib import Path
from typing import Any

from tune.core.user_code import load_reference
from tune.trainers.sb3.python_export.source import LIBRARIES, Code, Names, is_name, written


class References:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.folders: list[str] = []  # The study's own modules are imported from these.
        self.own_count = 0

    def module(self, source: str) -> Code:
        if source.endswith(".py"):
            folder, source = os.path.dirname(source), Path(source).stem  # noqa: PTH120 (gives "" for none)
            self.folders += {folder} - {"", *self.folders}
        self.own_count += 1
        return Code(f"import_module({written(source)})")

    def to(self, reference: str, found: Any = None) -> Code:
        """`found` is what it stands for, where that is known already."""
        found = found or load_reference(reference, ())
        if str(getattr(found, "__module__", "")).partition(".")[0] in (*LIBRARIES, "tune"):
            return self.names.of(found)
        source, _, name = reference.rpartition(":" if ":" in reference else ".")
        return functools.reduce(_attribute, name.split("."), self.module(source))


def _attribute(owner: Code, name: str) -> Code:
    return Code(f"{owner}.{name}" if is_name(name) else f"getattr({owner}, {written(name)})")
