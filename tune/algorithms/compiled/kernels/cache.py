"""Where compiled kernels are kept between runs."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from llvmlite import binding as llvm
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserProvidedCacheLocator
from numba.core.runtime import rtsys


class _ForEveryInstall(UserProvidedCacheLocator):
    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        """Numba would name it after the install. Our folder is named after the source, so installs can share."""
        return "kernels"


class _Files(CompileResultCacheImpl):
    _locator_classes = [_ForEveryInstall]


class QuickCache(FunctionCache):
    """Numba's cache would first import all of its compiler, and scipy, which loading a kernel does not need."""

    _impl_class = _Files

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # a power cut leaves empty files, and a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()  # or saving the new kernel would read the same index
            return None


def _fingerprint() -> str:
    """Numba checks only a kernel's own file, not those of the kernels it inlines, so hash them all."""
    digest = hashlib.sha256(f"{numba.__version__} {sys.version}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _private_temporary_folder() -> Path:
    """The cache holds code that will be run, so in a shared place only its owner may write to it."""
    if not hasattr(os, "getuid"):
        return Path(tempfile.gettempdir())
    folder = Path(tempfile.gettempdir()) / f"tune-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {folder}")
    return folder


def cache_folder() -> Path | None:
    """The first writable folder under NUMBA_CACHE_DIR, the user's cache and the temporary folder."""
    for root in (
        lambda: Path(os.environ["NUMBA_CACHE_DIR"]),
        lambda: Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"),
        _private_temporary_folder,
    ):
        try:
            folder = root() / "tune-kernels" / _fingerprint()
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except (KeyError, OSError, RuntimeError):  # RuntimeError: the user has no home
            continue
        return folder
    return None


@contextmanager
def kernel_cache(names: list[str]) -> Iterator[bool]:
    """Point numba at our cache while these kernels are made ready, and yield whether there is one.

    Of the workers that start together one compiles, and the others wait and then load its work.
    After that no lock is taken, or the many workers of one machine would load in single file.
    """
    folder = cache_folder()
    if folder is None:
        yield False
        return
    # Numba keeps a copy for each kind of CPU, and a cluster's machines may share one home folder.
    wanted = f"{names} {llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"
    ready = folder / f"ready-{hashlib.sha256(wanted.encode()).hexdigest()[:16]}"
    with nullcontext() if ready.exists() else FileLock(folder / "lock"):
        settings = vars(numba.config)
        previous = settings["CACHE_DIR"]
        # Compiling makes numba read its settings again if the environment has changed. Get that done first.
        numba.config.reload_config()
        settings["CACHE_DIR"] = str(folder)
        try:
            yield True
        finally:
            settings["CACHE_DIR"] = previous
    with suppress(OSError):  # a full disk
        ready.touch()
