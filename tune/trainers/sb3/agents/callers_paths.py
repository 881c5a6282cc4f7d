"""An agent's env is built in its run folder, but a path that the caller passes starts in the caller's."""

import os
from pathlib import Path
from typing import Any


def with_callers_paths(given: Any, studys: Any, workdir: Path) -> Any:
    """`given` with each path of the caller's made absolute. `studys` is what the study has in its place."""
    if isinstance(given, dict):
        own = studys if isinstance(studys, dict) else {}
        return {key: with_callers_paths(value, own.get(key), workdir) for key, value in given.items()}
    if type(given) in (list, tuple):
        first = studys[0] if isinstance(studys, list) and studys else None
        return type(given)(with_callers_paths(value, first, workdir) for value in given)
    if isinstance(given, Path):
        return given if _exists(workdir, given) and not _exists(Path(), given) else given.absolute()
    if not isinstance(given, str) or not _exists(Path(), given):
        return given
    # A plain word, such as `split="test"`, may be a folder's name by chance.
    is_path = "/" in given or Path(given).suffix or (isinstance(studys, str) and _exists(workdir, studys))
    return os.path.join(Path.cwd(), given) if is_path else given  # noqa: PTH118 (keeps a trailing slash)


def _exists(folder: Path, name: str | Path) -> bool:
    return bool(name) and os.path.exists(folder / name)  # noqa: PTH110 (Path.exists raises on a long text)
