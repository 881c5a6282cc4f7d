"""The local code and data that travel with a study."""

import ast
import contextlib
import functools
import hashlib
import io
import itertools
import json
import logging
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from tune.core.errors import SpecError, TuneError
from tune.core.text import counted, printable
from tune.core.trainer import trainer_for
from tune.study.data_files import data_files, is_hidden
from tune.study.references import FILE_REFERENCE, MODULE_REFERENCE, strings_in

log = logging.getLogger("tune")
MAX_BYTES = 32 * 2**30
MAX_FILES = 10_000
_LISTED = 30
_UNPACKED = "study"
_PIECE_BYTES = 2**20


@dataclass(frozen=True)
class Manifest:
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256 by path below the bundle's root
    origin: str = "."  # the author's workdir, where a study with no files runs if that folder exists
    workdir: str = "."  # below the root when the study reaches up, as in ../data
    executable: list[str] = field(default_factory=list)
    left_behind: list[str] = field(
        default_factory=list
    )  # Files and folders that `files` covers, named as above.

    @property
    def digest(self) -> str:
        parts = [self.hashes, self.workdir, *filter(None, [self.executable])]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def leaves_behind(self, name: str) -> bool:
        return name not in self.hashes and any(map(PurePosixPath(name).is_relative_to, self.left_behind))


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

    def describe(self) -> list[str]:
        """What travels and what does not, for the user to see before anything is stored."""
        names, left = list(self.manifest.hashes), self.manifest.left_behind
        size = sum(self.sizes.values()) / 2**20
        travel = f"Files that travel with the study ({len(names):,}, {size:,.1f} MB): {_listed(names)}"
        stay = (
            f"Ignored files, secrets and environments stay behind, unless `files` names them: {_listed(left)}"
        )
        return [travel] * bool(names) + [stay] * bool(left)

    def workdir_under(self, scratch: Path) -> Path:
        """Where the study's code runs on this machine."""
        if self.manifest.hashes:
            return self.unpack(scratch / _UNPACKED)
        origin = Path(self.manifest.origin)
        return origin if os.access(origin, os.X_OK) else Path.cwd()

    def is_whole_under(self, scratch: Path) -> bool:
        return all((scratch / _UNPACKED / name).exists() for name in self.manifest.hashes)

    def unpack(self, folder: Path) -> Path:
        """Fill `folder`, or a numbered one beside it if someone has changed that. Returns the workdir inside."""
        numbered = (folder.with_name(f"{folder.name}_{number}") for number in itertools.count(2))
        chosen = next(
            each for each in itertools.chain([folder], numbered) if not each.exists() or self._is_in(each)
        )
        if chosen != folder:
            log.warning(
                "%s has been changed, and stays as it is. The study's own files are in %s.", folder, chosen
            )
        if not chosen.exists():
            self._fill(chosen)
        return _inside(chosen, self.manifest.workdir)

    def _is_in(self, folder: Path) -> bool:
        hashes = self.manifest.hashes
        found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
        return (
            found >= hashes.keys()
            and all(any(map(is_hidden, name.split("/"))) for name in found - hashes.keys())
            and all(_hash_of(folder / name) == sha256 for name, sha256 in hashes.items())
            and all(_is_executable(folder / name) for name in self.manifest.executable)
        )

    def _fill(self, folder: Path) -> None:
        """Whole or not at all."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
            staging = Path(scratch) / "files"
            _inside(staging, self.manifest.workdir).mkdir(parents=True)
            for name in self.manifest.hashes:
                target = _inside(staging, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    file.writelines(self.verified(name))
            for name in self.manifest.executable:
                make_executable(_inside(staging, name))
            try:
                staging.rename(folder)
            except OSError:
                if not folder.is_dir():  # otherwise another process has just unpacked the same files
                    raise


def make_executable(path: Path) -> None:
    """For those who may read it."""
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def _hash_of(path: Path) -> str:
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listed(names: list[str]) -> str:
    """A long list names each folder once, so that a large one cannot hide the rest."""
    if len(names) > _LISTED:
        tops = Counter("".join(name.partition("/")[:2]) for name in names)
        names = [
            f"{top} ({counted(count, 'file')})" if top.endswith("/") else top for top, count in tops.items()
        ]
    more = f", and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return printable(", ".join(names[:_LISTED])) + more


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise TuneError(f"Refusing to unpack {name!r}: it leads outside the study's folder.")
    return folder / path


def travelling_files(
    document: dict[str, Any], workdir: Path, left_behind: set[Path] | None = None
) -> set[Path]:
    trainer = trainer_for(document)
    code = (*code_files(document, workdir), *(trainer.files(document, workdir) if trainer else ()))
    paths = set(map(_normalised, code))
    for found in data_files(
        document.get("files", []), workdir, set() if left_behind is None else left_behind
    ):
        paths.add(found)
        if len(paths) > MAX_FILES:
            break
    return paths


def collect_bundle(document: dict[str, Any], workdir: Path, max_bytes: int = MAX_BYTES) -> Bundle:
    left: set[Path] = set()
    paths = travelling_files(document, workdir, left)
    size = sum(path.stat().st_size for path in paths)
    if size > max_bytes or len(paths) > MAX_FILES:
        larger = ", or set TUNE_ARTIFACTS, which allows more" if max_bytes < size <= MAX_BYTES else ""
        raise SpecError(
            ("files",),
            f"{len(paths):,} files of {size / 2**20:,.0f} MB are past the limit of {max_bytes >> 20:,} MB and "
            f"{MAX_FILES:,} files. Mount the data on every worker and give the env its absolute path{larger}.",
        )
    root = Path(os.path.commonpath([workdir, *(path.parent for path in paths)]))
    by_name = {path.relative_to(root).as_posix(): path for path in sorted(paths)}
    hashes = {name: _hash_of(path) for name, path in by_name.items()}
    sizes = {hashes[name]: path.stat().st_size for name, path in by_name.items()}
    names = {sha256: name for name, sha256 in hashes.items()}

    def read(sha256: str) -> Iterator[bytes]:
        with _opened(root / names[sha256]) as file:
            yield from pieces_of(file)

    executable = [name for name, path in by_name.items() if _is_executable(path)]
    left_behind = sorted(os.path.relpath(path, root) for path in left - paths)
    manifest = Manifest(hashes, str(workdir), workdir.relative_to(root).as_posix(), executable, left_behind)
    return Bundle(manifest, read, sizes)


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


def code_files(document: dict[str, Any], workdir: Path) -> set[Path]:
    """The files that the study names, and the local modules that they import in turn."""
    pending: list[tuple[Path, Path]] = []
    for text in strings_in({key: value for key, value in document.items() if key != "files"}):
        if match := FILE_REFERENCE.fullmatch(text):
            path = workdir / match["file"]
            pending += [(path, path.parent)] if os.path.isfile(path) else []  # noqa: PTH113 (any length)
        elif match := MODULE_REFERENCE.fullmatch(text):
            pending += [(path, workdir) for path in module_files(match["module"], workdir)]
    return _with_imports(pending, workdir)


def imported_files(paths: Iterable[Path], workdir: Path) -> set[Path]:
    """These Python files, and the local modules that they import in turn."""
    return _with_imports([(path, path.parent) for path in paths], workdir)


def _with_imports(pending: list[tuple[Path, Path]], workdir: Path) -> set[Path]:
    """Each file comes with the folder from which it imports."""
    found: set[Path] = set()
    while pending:
        path, root = pending.pop()
        if _normalised(path) in found:
            continue
        found.add(_normalised(path))
        for module, level in _modules_used(path):
            for folder in [path.parents[level - 1]] if level else [root, workdir]:
                pending += [(imported, root) for imported in module_files(module, folder)]
    return found


def module_files(module: str, folder: Path) -> Iterator[Path]:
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
