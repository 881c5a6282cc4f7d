"""A worker's temporary folder, which a later worker removes if this one is killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

PREFIX = "tune-files-"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError), _locked(folder):
            # An empty one may be so new that its worker has yet to lock it.
            if folder.lstat().st_uid == os.getuid() and any(folder.iterdir()):
                shutil.rmtree(folder)
    with tempfile.TemporaryDirectory(prefix=PREFIX) as name, contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # on a file system without locks, nobody removes it either
            held.enter_context(_locked(Path(name), wait=True))
        yield Path(name)


@contextlib.contextmanager
def _locked(folder: Path, wait: bool = False) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)
