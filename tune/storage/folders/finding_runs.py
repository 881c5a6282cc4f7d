"""The run folders that a path stands for: itself, those below it, or those in a downloaded .zip."""

import contextlib
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tune.core.errors import InputError
from tune.storage.folders import run_folder, tasks_folder
from tune.study.tasks import TaskName

_OF_A_RUN = {run_folder.CONFIG, tasks_folder.CONFIG}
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


def export_in(folder: Path) -> Path | None:
    """The config in the unpacked .zip of an export. It is None in that of a run."""
    names = _configs_among(path.name for path in folder.iterdir())
    return folder / names[0] if len(names) == 1 and not {*names} & _OF_A_RUN else None


def _configs_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith((".yaml", ".yml")) and "/" not in name]


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A temporary copy of a run folder or an export that the dashboard has packed. Any other path as it is."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        yield path
        return
    with contextlib.ExitStack() as stack:
        try:
            with zipfile.ZipFile(path) as archive:
                is_ours = bool(_configs_among(archive.namelist()))
            if is_ours:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-agent-")))
                with path.open("rb") as file:
                    run_folder.unpack_into(folder, file)
        except (zipfile.BadZipFile, run_folder.DamagedArchive) as error:
            raise InputError(f"{path} is damaged: {error}.") from error
        yield folder if is_ours else path
