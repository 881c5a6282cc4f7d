"""The local code and data that travel with a study."""

import ast
import contextlib
import functools
import glob
import hashlib
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from tune.core.errors import SpecError, TuneError
from tune.core.trainer import trainer_for
from tune.study.references import FILE_REFERENCE, MODULE_REFERENCE, strings_in

MAX_BYTES = 32 * 2**30
MAX_FILES = 10_000
_UNPACKED = "study"
_PIECE_BYTES = 2**20


@dataclass(frozen=True)
class Manifest:
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256 by path below the bundle's root
    origin: str = "."  # the author's workdir, where a study with no files runs if that folder exists
    workdir: str = "."  # below the root when the study reaches up, as in ../data

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.hashes, self.workdir], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    read: Callable[[str], Iterable[bytes]]  # a file's content in pieces, by its hash
    sizes: dict[str, int] = field(default_factory=dict)  # by hash, of one that was collected here

    def verified(self, name: str) -> Iterator[bytes]:
        """It raises after the last piece if they were not the right ones."""
        expected, found = self.manifest.hashes[name], hashlib.sha256()
        for piece in self.read(expected):
            found.update(piece)
            yield piece
        if found.hexdigest() != expected:
            raise TuneError(
                f"{name} changed while it was being copied. Try again once it is whole."
                if self.sizes
                else f"The stored copy of {name} does not match its hash."
            )

    def workdir_under(self, scratch: Path) -> Path:
        """Where the study's code runs on this machine."""
        if self.manifest.hashes:
            return self.unpack(scratch / _UNPACKED)
        origin = Path(self.manifest.origin)
        return origin if os.access(origin, os.X_OK) else Path.cwd()

    def is_whole_under(self, scratch: Path) -> bool:
        return all((scratch / _UNPACKED / name).exists() for name in self.manifest.hashes)

    def unpack(self, folder: Path) -> Path:
        """Fill `folder`, whole or not at all, and return the workdir inside it."""
        workdir = _inside(folder, self.manifest.workdir)
        if folder.exists():
            return workdir
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
            staging = Path(scratch) / "files"
            _inside(staging, self.manifest.workdir).mkdir(parents=True)
            for name in self.manifest.hashes:
                target = _inside(staging, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    file.writelines(self.verified(name))
            try:
                staging.rename(folder)
            except OSError:
                if not folder.is_dir():  # otherwise another process has just unpacked the same files
                    raise
        return workdir


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise TuneError(f"Refusing to unpack {name!r}: it leads outside the study's folder.")
    return folder / path


def collect_bundle(document: dict[str, Any], workdir: Path, max_bytes: int = MAX_BYTES) -> Bundle:
    paths: set[Path] = set()
    trainer = trainer_for(document)
    for found in (*code_files(document, workdir), *(trainer.files(document, workdir) if trainer else ())):
        paths.add(_normalised(found))
    for found in _data_files(document, workdir):
        paths.add(_normalised(found))
        if len(paths) > MAX_FILES:
            break
    size = sum(path.stat().st_size for path in paths)
    if size > max_bytes or len(paths) > MAX_FILES:
        larger = ", or set TUNE_ARTIFACTS, which allows more" if max_bytes < size <= MAX_BYTES else ""
        raise SpecError(
            ("files",),
            f"{len(paths):,} files of {size / 2**20:,.0f} MB are past the limit of {max_bytes >> 20:,} MB and "
            f"{MAX_FILES:,} files. Mount the data on every worker and give the env its absolute path{larger}.",
        )
    root = Path(os.path.commonpath([workdir, *(path.parent for path in paths)]))
    hashes, sizes = {}, {}
    for path in sorted(paths):
        with _opened(path) as file:
            sha256 = hashes[path.relative_to(root).as_posix()] = hashlib.file_digest(
                file, "sha256"
            ).hexdigest()
            sizes[sha256] = file.tell()
    names = {sha256: name for name, sha256 in hashes.items()}

    def read(sha256: str) -> Iterator[bytes]:
        with _opened(root / names[sha256]) as file:
            yield from pieces_of(file)

    return Bundle(Manifest(hashes, str(workdir), workdir.relative_to(root).as_posix()), read, sizes)


def pieces_of(file: BinaryIO) -> Iterator[bytes]:
    return iter(functools.partial(file.read, _PIECE_BYTES), b"")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise SpecError(("files",), f"cannot read {path}: {error.strerror}.") from error


def _normalised(path: Path) -> Path:
    # Not resolve(): a link travels as a file under the name that the study uses.
    return Path(os.path.normpath(path))


def _data_files(document: dict[str, Any], workdir: Path) -> Iterator[Path]:
    for index, pattern in enumerate(document.get("files", [])):
        exact = [pattern] if (workdir / pattern).exists() else []
        matches = exact or glob.glob(pattern, root_dir=workdir, recursive=True)  # noqa: PTH207 (allows ..)
        if not matches:
            raise SpecError(("files", index), f"{pattern} does not exist in {workdir}.")
        for match in (workdir / name for name in matches):
            for path in match.rglob("*") if match.is_dir() else [match]:
                below = path.relative_to(match).parts
                if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in below):
                    yield path


def code_files(document: dict[str, Any], workdir: Path) -> set[Path]:
    """The files that the study names, and the local modules that they import in turn."""
    pending: list[tuple[Path, Path]] = []
    for text in strings_in({key: value for key, value in document.items() if key != "files"}):
        if match := FILE_REFERENCE.fullmatch(text):
            path = workdir / match["file"]
            pending += [(path, path.parent)] if os.path.isfile(path) else []  # noqa: PTH113 (any length)
        elif match := MODULE_REFERENCE.fullmatch(text):
            pending += [(path, workdir) for path in _module_files(match["module"], workdir)]
    found: set[Path] = set()
    while pending:
        path, root = pending.pop()
        if _normalised(path) in found:
            continue
        found.add(_normalised(path))
        for module, level in _modules_used(path):
            for folder in [path.parents[level - 1]] if level else [root, workdir]:
                pending += [(imported, root) for imported in _module_files(module, folder)]
    return found


def _module_files(module: str, folder: Path) -> Iterator[Path]:
    parts = module.split(".")
    if parts[0] == "tune":  # a checkout of this package may be the workdir
        return
    for part in filter(None, parts):
        folder /= part
        yield from filter(os.path.isfile, [folder / "__init__.py", folder.with_name(f"{part}.py")])


def _modules_used(path: Path) -> Iterator[tuple[str, int]]:
    """Imported modules with their relative level, and those in strings such as an entry point."""
    try:
        with _opened(path) as file:
            tree = ast.parse(file.read())
    except (SyntaxError, ValueError):
        return  # importing the file reports this, with its line
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module or ''}.{alias.name}", node.level) for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and ":" in node.value:
            match = MODULE_REFERENCE.fullmatch(node.value)
            yield from [(match["module"], 0)] if match else []
