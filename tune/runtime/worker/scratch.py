"""A worker's temporary folder, which a later worker removes if this one is killed."""

import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

PREFIX = "tune-work-"
_LOCK, _HOST = ".tune-lock", ".tune-host"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            _require_abandoned(folder)
            shutil.rmtree(folder)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True) as name,
        contextlib.ExitStack() as held,
    ):
        with contextlib.suppress(OSError):  # On a file system without locks, nobody removes it either.
            held.enter_context(_lock(Path(name)))
            Path(name, _HOST).write_text(socket.gethostname())
        yield Path(name)


def _require_abandoned(folder: Path) -> None:
    """Only its own machine judges a folder, since NFS may be mounted so that locks are local to each."""
    if (folder / _LOCK).stat().st_uid != os.getuid() or (folder / _HOST).read_text() != socket.gethostname():
        raise PermissionError
    with _lock(folder):  # It is let go before the removal, as NFS cannot remove an open file.
        pass


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / _LOCK, blocking=False, fallback_to_soft=False)
