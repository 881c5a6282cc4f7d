"""The files of a run folder, and their packed form."""

import contextlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tune.core.errors import InputError, TuneError

FORMAT_VERSION = 1
CONFIG = "config.yaml"
SUMMARY = "run.json"
EVALUATIONS = "evaluations.csv"
BEST_MODEL, BEST_STATISTICS = "model.zip", "vecnormalize.pkl"
FINAL_MODEL, FINAL_STATISTICS = "final.zip", "final_vecnormalize.pkl"

Files = dict[str, bytes]


def agent_paths(source: Path) -> tuple[Path, Path]:
    """The model and the normalisation statistics of a run folder, or of one .zip."""
    if source.suffix != ".zip":
        return source / BEST_MODEL, source / BEST_STATISTICS
    return source, source.with_name(FINAL_STATISTICS if source.name == FINAL_MODEL else BEST_STATISTICS)


@contextlib.contextmanager
def new_archive(file: IO[bytes], files: Files) -> Iterator[zipfile.ZipFile]:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        yield archive


def pack(path: Path, files: Files) -> Path:
    with writing_atomically(path) as file, new_archive(file, files):
        return path


def unpack_into(folder: Path, packed: IO[bytes]) -> None:
    with zipfile.ZipFile(packed) as archive:
        for name in archive.namelist():
            with archive.open(name) as member, writing_atomically(folder / Path(name).name) as file:
                shutil.copyfileobj(member, file)


@contextlib.contextmanager
def writing_atomically(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TuneError(f"Cannot write {path}: {error.strerror}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file() and not path.is_dir():  # such as /dev/stdout
        path.write_bytes(content)
        return
    with writing_atomically(path) as file:
        file.write(content)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not empty. Choose another folder, or remove it.")


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty for a run that has not got as far as writing one."""
    path = folder / SUMMARY
    if not path.is_file():
        return {}
    try:
        summary: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = summary["format"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    if is_newer:
        raise InputError(
            f"{folder} has format {summary['format']}, newer than this tune reads. Upgrade tune."
        )
    return summary


def require_run_folder(folder: Path) -> None:
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {CONFIG}.")
    read_summary(folder)
