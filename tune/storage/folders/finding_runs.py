"""The run folders that a path stands for: itself, those below it, or those in a downloaded .zip."""

import contextlib
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from tune.core.errors import InputError
from tune.storage.folders import run_folder, tasks_folder
from tune.study.tasks import TaskName

MAX_DEPTH = 4  # so that a slip such as `/` is refused quickly


def runs_in(path: Path) -> list[tuple[TaskName, Path]]:
    """Each with its task. A path that holds none is given back, for the caller to say what is wrong with it."""
    return list(_below(path, MAX_DEPTH)) or [(None, path)]


def _below(path: Path, depth: int) -> Iterator[tuple[TaskName, Path]]:
    if tasks_folder.is_tasks_folder(path):
        yield from tasks_folder.run_folders_in(path).items()
    elif (path / run_folder.CONFIG).is_file() and (path / run_folder.SUMMARY).is_file():
        yield None, path
    elif depth and path.is_dir():
        for child in sorted(path.glob("[!.]*/")):
            yield from _below(child, depth - 1)


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A temporary copy of a run folder that is packed, as the dashboard gives it. Any other path as it is."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        yield path
        return
    with contextlib.ExitStack() as stack:
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
            if {run_folder.CONFIG, tasks_folder.CONFIG} & set(archive.namelist()):
                archive.extractall(
                    folder := stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-agent-"))
                )
                path = Path(folder)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error
        yield path
