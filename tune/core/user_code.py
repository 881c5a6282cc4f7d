"""Import what a study names, and say where in that code a fault lies."""

import contextlib
import errno
import hashlib
import importlib
import importlib.util
import inspect
import re
import signal
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tune.core.errors import KeyPath, SpecError, TuneError, nearest
from tune.core.records import RunResult

MAX_TRACEBACK = 6000
UNNAMED_MODULE = "study_code_"  # and a hash, for a file whose own name is taken
_LIBRARIES = {"tune", "torch", "stable_baselines3", "sb3_contrib", "gymnasium", "numpy", "numba", "scipy"}
# How libraries fail on an env whose step gives four values, or whose reset gives one or takes no seed.
_OLD_GYM_SYMPTOM = re.compile(
    r"values to unpack \(expected (5, got 4|2)|cannot unpack non-iterable"
    r"|reset\(\) got an unexpected|must inherit from the gymnasium.Env"
)
_DUMPED_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


@contextlib.contextmanager
def inside(workdir: Path) -> Iterator[None]:
    """Run as the study's author did: in its folder, with its modules importable."""
    folder = str(workdir.resolve())
    sys.path.insert(0, folder)
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        sys.path.remove(folder)


def load_reference(reference: str, path: KeyPath) -> Any:
    """The object behind `package.module:Name`, `package.module.Name` or `file.py:Name`."""
    source, _, name = reference.rpartition(":" if ":" in reference else ".")
    if not source or not name:
        raise SpecError(
            path, f"{reference!r} is not an import path such as package.module:Name or file.py:Name."
        )
    found: Any = load_module(source, path)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise SpecError(path, f"{source} has no {part!r}. {nearest(part, public)[:300]}")
        found = getattr(found, part)
    if not callable(found):
        raise SpecError(path, f"{reference} is a {type(found).__name__}, not a class or a function.")
    return found


def load_module(source: str, path: KeyPath) -> ModuleType:
    if source.endswith(".py") and not Path(source).is_file():
        raise SpecError(
            path,
            f"there is no file {source}. Paths start in the study file's folder, if there is one.",
        )
    try:
        return (
            _import_file(Path(source).resolve())
            if source.endswith(".py")
            else importlib.import_module(source)
        )
    except (Exception, SystemExit) as error:
        old_gym = isinstance(error, ModuleNotFoundError) and error.name == "gym"
        hint = f" {OLD_GYM_ADVICE}" if old_gym else ""
        raise SpecError(path, f"importing {source} failed with {describe_error(error)}.{hint}") from error


OLD_GYM_ADVICE = (
    "This looks like the old Gym API. Write `import gymnasium as gym` and subclass gym.Env; "
    "reset(self, *, seed=None, options=None) must return (observation, info), "
    "and step must return (observation, reward, terminated, truncated, info)."
)


def _import_file(file: Path) -> ModuleType:
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # for the modules beside it
    importlib.invalidate_caches()
    # Under its own name where that is free, so that its neighbours and saved models find the same module.
    found = importlib.util.find_spec(file.stem) if file.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == file:
        return importlib.import_module(file.stem)
    name = f"{UNNAMED_MODULE}{hashlib.sha256(file.read_bytes()).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def describe_error(error: BaseException) -> str:
    """Such as `ValueError: no prices (market.py, line 12, in step)`."""
    if isinstance(error, TuneError):
        return str(error)
    place = place_of_error(error)
    text = f"{type(error).__name__}: {error}".removesuffix(": ").removesuffix(".")
    if isinstance(error, FileNotFoundError) and "\\" in str(error.filename):
        text += ". Its path has a backslash, which parts folders only on Windows. Write / in its place"
    elif isinstance(error, FileNotFoundError):
        text += ". If the study needs this file, list it under `files:`"
    if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
        text += ". If each env needs its own port, name the argument that sets it under env.instance_arg"
    if not place and isinstance(error, ValueError | TypeError) and _OLD_GYM_SYMPTOM.search(str(error)):
        text += f". {OLD_GYM_ADVICE.removesuffix('.')}"
    return f"{text} ({place})" if place else text


def crash_of(error: BaseException) -> RunResult:
    return RunResult(
        "crashed",
        error.problem if isinstance(error, SpecError) else describe_error(error),
        traceback="".join(traceback.format_exception(error))[-MAX_TRACEBACK:],
        fault_path=error.path if isinstance(error, SpecError) else None,
    )


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {known.value: known.name for known in signal.Signals}  # real-time signals have none
    return f"was killed by {names.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})"


def place_of_error(error: BaseException) -> str | None:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return _innermost_user_frame((frame.filename, frame.lineno, frame.name) for frame in frames)


def place_in_dump(dump: str) -> str | None:
    """The user's line in a stack dump written by `faulthandler`."""
    return _innermost_user_frame(_DUMPED_FRAME.findall(dump))


def _innermost_user_frame(frames: Iterable[tuple[str, Any, str]]) -> str | None:
    for file, line, function in frames:
        if not is_library(Path(file)):
            return f"{Path(file).name}, line {line}, in {function}"
    return None


def is_library(file: Path) -> bool:
    if file.name.startswith("<") or file.is_relative_to(Path(__file__).parent.parent):
        return True
    if "site-packages" in file.parts:
        return file.parts[file.parts.index("site-packages") + 1] in _LIBRARIES
    return file.is_relative_to(sysconfig.get_path("stdlib"))


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A class or a method that is written in C may have no signature, and is then taken to accept anything."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return inspect.signature(lambda **kwargs: None).parameters
