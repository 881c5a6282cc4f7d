"""The files of a run folder, and their packed form."""

import contextlib
import json
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tune.core.errors import InputError, TuneError
from tune.study.bundling import make_executable

FORMAT_VERSION = 1
CONFIG = "config.yaml"
SUMMARY = "run.json"
EVALUATIONS = "evaluations.csv"
BEST_MODEL, BEST_STATISTICS = "model.zip", "vecnormalize.pkl"
FINAL_MODEL, FINAL_STATISTICS = "final.zip", "final_vecnormalize.pkl"

LOCK = ".tune-lock"

Files = dict[str, bytes]


class DamagedArchive(TuneError):
    pass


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
    """The files appear only once all of them have been read and found sound."""
    try:
        with zipfile.ZipFile(packed) as archive, contextlib.ExitStack() as written:
            for member in archive.infolist():
                parts = [part for part in Path(member.filename).parts if part not in ("/", "..")]
                if member.is_dir():  # A study's own folder is empty if all its files lie elsewhere.
                    folder.joinpath(*parts).mkdir(parents=True, exist_ok=True)
                    continue
                partial = written.enter_context(replacing(folder.joinpath(*parts)))
                with archive.open(member) as source, partial.open("wb") as file:
                    shutil.copyfileobj(source, file)
                if member.external_attr >> 16 & 0o100:
                    make_executable(partial)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DamagedArchive(str(error)) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty file that takes the place of `path` if the block ends well. For a user's path, see outputs.py."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial{path.suffix}")  # Machines share process ids.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TuneError(f"Cannot write {path}: {error.strerror}.") from error


@contextlib.contextmanager
def writing_atomically(path: Path) -> Iterator[IO[bytes]]:
    with replacing(path) as partial, partial.open("wb") as file:
        yield file


def write_atomically(path: Path, content: bytes) -> None:
    with writing_atomically(path) as file:
        file.write(content)


def is_unused(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and all(path.name == LOCK for path in folder.iterdir()))


def require_unused(folder: Path) -> None:
    if not is_unused(folder):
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
