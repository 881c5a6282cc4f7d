"""Call a study's function, and report what it returns or yields. It runs as a program of its own."""

import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def load(reference: str) -> Any:
    source, _, name = reference.rpartition(":" if ":" in reference else ".")
    sys.argv = [source]
    sys.path.insert(0, str(Path.cwd()))
    if source.endswith(".py"):
        file = Path(source).absolute()
        if not file.is_file():
            sys.exit(f"there is no file {source}. Paths start in the study file's folder.")
        # A file in a package is imported as part of it, so that its relative imports work.
        root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        sys.path[:0] = [str(file.parent), str(root)]
        source = ".".join(file.relative_to(root).with_suffix("").parts)
        sys.modules.pop(source, None)  # It may share its name with a module of Python's own.
    found = importlib.import_module(source)
    for part in name.split("."):
        if not hasattr(found, part):
            defined = [name for name, each in vars(found).items() if inspect.isfunction(each)]
            sys.exit(f"{source} has no {part}. Its functions: {', '.join(defined) or 'none'}")
        found = getattr(found, part)
    return found


def main(reference: str, timesteps: str, origin: str) -> None:
    reports = runpy.run_path(str(Path(__file__).with_name("tune_reports.py")))
    function, params = load(reference), reports["params"]()
    named = inspect.signature(function).parameters
    if not any(each.kind == each.VAR_KEYWORD for each in named.values()):
        for name in params.keys() - named.keys():
            sys.exit(f"it does not take the parameter {name}. It takes: {', '.join(named) or 'nothing'}")
    own = {"seed": int(os.environ["TUNE_SEED"]), "out": os.environ["TUNE_OUT"], "timesteps": int(timesteps)}
    own = {name: value for name, value in own.items() if name in named and name not in params}
    reports["report"](uses=["call", *own])
    if "out" in own and "Path" in str(named["out"].annotation):
        own["out"] = Path(str(own["out"]))
    if (
        "timesteps" in own
        and origin == "default"
        and named["timesteps"].default is not inspect.Parameter.empty
    ):
        del own["timesteps"]
    result = function(**params, **own)
    for score in result if isinstance(result, Iterator) else [result]:
        if (values := reports["plain"](score)) is None:
            sys.exit(f"it gave {score!r:.100}, and a score is a number or a mapping of metrics")
        reports["report"](values=values if isinstance(values, dict) else [values], **{"from": "function"})


if __name__ == "__main__":
    main(*sys.argv[1:])
