"""Write a file that the user named, under one rule: tune replaces and deletes only what it wrote and nobody changed.

Each such file holds a checksum of the rest, so it is recognised wherever it is moved. A format with no place
for one has it in a hidden file beside it.
"""

import contextlib
import hashlib
import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tune.core.errors import InputError
from tune.storage.folders.run_folder import replacing

log = logging.getLogger("tune")
_NOTE = b"tune writes over this file only while it matches its checksum: "
_DIGITS = 16
_LENGTH = len(_NOTE) + _DIGITS


@dataclass(frozen=True)
class Kind:
    """A file format. Its readers skip what stands between `before` and `after`."""

    noun: str
    example: str  # A file's name, for messages.
    before: bytes = b""
    after: bytes = b""
    beside: bool = False
    first: bool = False  # The checksum then stands before the content.
    # Whether a file looks like one of a release that wrote no checksum. Edits to it cannot be seen, so it is kept.
    looks_earlier: Callable[[bytes], bool] = lambda content: False

    def checksum(self, content: bytes) -> bytes:
        return self.before + _NOTE + hashlib.sha256(content).hexdigest()[:_DIGITS].encode() + self.after

    def with_checksum(self, content: bytes) -> bytes:
        checksum = b"" if self.beside else self.checksum(content)
        return checksum + content if self.first else content + checksum


def _is_page(content: bytes) -> bool:
    policy = (
        b"\"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:\""
    )
    return content.startswith(b"<!DOCTYPE html>") and policy in content[:1000]


def _is_table(content: bytes) -> bool:
    return content.startswith((b"| Config ", b"config,task,", b"% Needs "))


def _is_figure(content: bytes) -> bool:
    return b"Matplotlib v" in content and b"<dc:date>" not in content and b"/CreationDate" not in content


EXPORT = Kind("an export", "best.yaml", b"# ", b"\n")
ZOO_EXPORT = replace(EXPORT, first=True)  # Its last comment is the command to run.
PAGE = Kind("a page", "report.html", b"\n<!-- ", b" -->\n", looks_earlier=_is_page)
TABLE = Kind("a table", "table.md", after=b"\n", beside=True, looks_earlier=_is_table)
BY_SUFFIX = {
    ".svg": Kind("a figure", "curves.svg", b"<!-- ", b" -->\n", looks_earlier=_is_figure),
    ".pdf": Kind("a figure", "curves.pdf", b"% ", b"\n", looks_earlier=_is_figure),
    ".mp4": Kind("a video", "model.mp4", (8 + _LENGTH).to_bytes(4) + b"free"),  # a box of free space
    ".gif": Kind("a video", "model.gif"),  # after the trailer
    ".onnx": Kind(
        "a model", "model.onnx", b"\x72%c\x0a\x04tune\x12%c" % (8 + _LENGTH, _LENGTH)
    ),  # an entry of metadata_props
    ".npz": Kind("a recording", "steps.npz", after=b"\n", beside=True),
}


def write(path: Path, kind: Kind, content: bytes, is_known: Callable[[bytes], bool] | None = None) -> None:
    """`is_known` says whether a file with no checksum is exactly what an earlier release wrote."""
    if path.exists() and not path.is_file() and not path.is_dir():  # such as /dev/stdout
        path.write_bytes(kind.with_checksum(content))
        return
    with writing(path, kind, is_known or content.__eq__) as partial:
        partial.write_bytes(content)


@contextlib.contextmanager
def writing(path: Path, kind: Kind, is_known: Callable[[bytes], bool] | None = None) -> Iterator[Path]:
    """Yields a file for any process to fill, which then takes the place of `path`."""
    require_room(path, kind, is_known)
    target = Path(os.path.realpath(path))  # A link stays a link.
    with replacing(target) as partial:
        yield partial
        checksum = kind.checksum(partial.read_bytes())
        if target.exists():
            shutil.copymode(target, partial)
        if require_room(path, kind, is_known):  # again, since filling it may have taken minutes
            _set_aside(target)
        if kind.beside:
            _beside(target).write_bytes(checksum)
        elif kind.first:
            partial.write_bytes(checksum + partial.read_bytes())
        else:
            with partial.open("ab") as file:
                file.write(checksum)


def require_room(path: Path, kind: Kind, is_known: Callable[[bytes], bool] | None = None) -> bool:
    """Raise unless `path` may be written. Returns whether the file that is there must be set aside first."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / kind.example}.")
    content = _read(path)
    if not content or is_ours(path, kind) or (is_known and is_known(content)):
        return False
    if _NOTE not in (_read(_beside(path)) if kind.beside else content) and kind.looks_earlier(content):
        return True
    raise InputError(
        f"{path} exists and is not {kind.noun} that tune wrote, or has been changed since. "
        "It was left as it is. Give another name, or remove it first."
    )


def is_ours(path: Path, kind: Kind) -> bool:
    content = _read(path)
    if kind.beside:
        return _read(_beside(path)) == kind.checksum(content)
    size = len(kind.checksum(b""))
    return content[-size:] == kind.checksum(content[:-size]) or content[:size] == kind.checksum(
        content[size:]
    )


def remove_stale(path: Path, kind: Kind) -> None:
    """Any other file of that name stays."""
    if is_ours(path, kind):
        path.unlink()
    elif _NOTE not in (content := _read(path)) and kind.looks_earlier(content):
        _set_aside(path)


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    log.warning("An earlier release of tune seems to have written %s. That file is now %s.", path.name, kept)


def _beside(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.checksum")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise InputError(f"Cannot read {path}, which is in the way: {error.strerror}.") from error
