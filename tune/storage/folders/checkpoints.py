"""A checkpoint: one zip of a run folder's files, and of what else training needs to go on.

A replay buffer may fill most of the memory, so it is written and read a piece at a time.
"""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tune.core.errors import TuneError
from tune.storage.folders.run_folder import FINAL_MODEL, SUMMARY, Files, new_archive, writing_atomically

REPLAY_BUFFER = "replay_buffer.pkl"
_PIECE_BYTES = 2**20


class DamagedCheckpoint(TuneError):
    pass


class _InPieces(io.RawIOBase):
    """Pickle hands over a whole array in one call, and zipfile would copy it."""

    def __init__(self, member: IO[bytes]) -> None:
        self._member = member

    def readable(self) -> bool:
        return self._member.readable()

    def writable(self) -> bool:
        return self._member.writable()

    def readinto(self, target: Any) -> int:
        piece = self._member.read(min(len(target), _PIECE_BYTES))
        target[: len(piece)] = piece
        return len(piece)

    def write(self, content: Any) -> int:
        return self._member.write(content[:_PIECE_BYTES])


def write(path: Path, files: Files, save_replay_buffer: Callable[[IO[bytes]], None] | None) -> None:
    with writing_atomically(path) as file, new_archive(file, files) as archive:
        if save_replay_buffer:
            with (
                archive.open(REPLAY_BUFFER, "w", force_zip64=True) as member,
                io.BufferedWriter(_InPieces(member)) as writer,
            ):
                save_replay_buffer(writer)


def read(path: Path) -> Files:
    """All but the replay buffer, once the whole is known to be sound."""
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)
            names = [name for name in archive.namelist() if name != REPLAY_BUFFER]
            files = {Path(name).name: archive.read(name) for name in names}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        raise DamagedCheckpoint(
            f"its checkpoint is {'damaged' if path.stat().st_size else 'empty'}"
        ) from error
    if not files.keys() >= {SUMMARY, FINAL_MODEL}:
        raise DamagedCheckpoint("its checkpoint holds no agent")
    return files


def has_replay_buffer(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return REPLAY_BUFFER in archive.namelist()


@contextlib.contextmanager
def open_replay_buffer(path: Path) -> Iterator[io.BufferedReader]:
    with zipfile.ZipFile(path) as archive, archive.open(REPLAY_BUFFER) as member:
        yield io.BufferedReader(_InPieces(member))
