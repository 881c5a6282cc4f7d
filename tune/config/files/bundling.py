"""The local code and data that travel with a study."""

import ast
import glob
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from tune.config.files.references import FILE_REFERENCE, MODULE_REFERENCE, strings_in
from tune.errors import SpecError, TuneError
from tune.protocol.run_folder import agent_paths

MAX_BYTES = 256 * 1024 * 1024
MAX_FILES = 10_000
_UNPACKED = "study"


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
    read: Callable[[str], bytes]  # a file's content by its hash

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
            for name, expected in self.manifest.hashes.items():
                target, content = _inside(staging, name), self.read(expected)
                if hashlib.sha256(content).hexdigest() != expected:
                    raise TuneError(f"The stored copy of {name} does not match its hash.")
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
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


def collect_bundle(document: dict[str, Any], workdir: Path) -> Bundle:
    paths: set[Path] = set()
    for found in (*code_files(document, workdir), *_agent_files(document, workdir)):
        paths.add(_normalised(found))
    for found in _data_files(document, workdir):
        paths.add(_normalised(found))
        if len(paths) > MAX_FILES:
            break
    size = sum(path.stat().st_size for path in paths)
    if size > MAX_BYTES or len(paths) > MAX_FILES:
        raise SpecError(
            ("files",),
            f"{len(paths):,} files of {size / 2**20:,.0f} MB are past the limit of {MAX_BYTES >> 20} MB and "
            f"{MAX_FILES:,} files. Mount the data on every worker and give the env its absolute path.",
        )
    root = Path(os.path.commonpath([workdir, *(path.parent for path in paths)]))
    contents = {path.relative_to(root).as_posix(): _read(path) for path in sorted(paths)}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    by_hash = {hashes[name]: content for name, content in contents.items()}
    return Bundle(Manifest(hashes, str(workdir), workdir.relative_to(root).as_posix()), by_hash.__getitem__)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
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


def _agent_files(document: dict[str, Any], workdir: Path) -> list[Path]:
    if not document.get("init_from"):
        return []
    model, statistics = agent_paths(workdir / document["init_from"])
    if not model.is_file():
        raise SpecError(("init_from",), f"{_normalised(model)} does not exist. Give a run folder or a .zip.")
    return [model, statistics] if statistics.is_file() else [model]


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
        tree = ast.parse(_read(path))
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
