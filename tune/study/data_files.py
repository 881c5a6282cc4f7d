"""The files that a study's `files` stands for. One that it names always travels. A folder or a pattern is filtered."""

import contextlib
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from tune.core.errors import SpecError

_SECRETS = GitIgnoreSpec.from_lines(
    """credentials credentials.* *[-_.]credentials.json secrets.json secrets.y*ml secrets.toml client_secret*.json
    service[-_]account*.json kaggle.json token.json *.env *.pem *.key *.p12 *.pfx id_rsa id_ecdsa id_ed25519""".split()  # noqa: SIM905
)
_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_FROZEN_COPY = re.compile(r"(.+_)?files-[0-9a-f]{8}(_\d+)?")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__pycache__"))


def is_secret(name: str) -> bool:
    return _SECRETS.match_file(name.lower())


def data_files(entries: Sequence[str], workdir: Path, left_behind: set[Path]) -> Iterator[Path]:
    for index, entry in enumerate(entries):
        if (workdir / entry).exists():
            base, matches = entry, [entry]
        else:
            fixed = itertools.takewhile(lambda part: not glob.has_magic(part), Path(entry).parts)
            base = str(Path(*fixed))
            matches = glob.glob(entry, root_dir=workdir, recursive=True)  # noqa: PTH207 (allows ..)
        if not matches:
            raise SpecError(("files", index), f"{entry} does not exist in {workdir}.")
        folder, *paths = (Path(os.path.normpath(workdir / name)) for name in (base, *matches))
        yield from _chosen(folder, paths, workdir, left_behind)


def _chosen(base: Path, matches: list[Path], workdir: Path, left_behind: set[Path]) -> Iterator[Path]:
    """Data is often kept out of git, so a .gitignore that would leave nothing of an entry does not apply to it."""
    above = [
        folder for folder in _folders_above(base, workdir) if not _Filter(base, [folder]).ignores(base, True)
    ]
    ignoring = [*above, base]
    for skipped in range(len(ignoring) + 1):
        chosen = _Filter(base, ignoring[skipped:])
        found = itertools.chain.from_iterable(map(chosen.files_in, matches))
        if first := next(found, None):
            yield from itertools.chain([first], found)
            break
    left_behind |= chosen.left_behind


def _folders_above(base: Path, workdir: Path) -> list[Path]:
    """From the top of its repository down, or else from the workdir. An export's copy has been filtered already."""
    chain = [base, *base.parents]
    tops = (folder for folder in chain if (folder / ".git").exists() or _FROZEN_COPY.fullmatch(folder.name))
    top = next(tops, workdir)
    return [folder for folder in reversed(base.parents) if folder.is_relative_to(top)]


class _Filter:
    """It follows the .gitignore files of the folders in `ignoring`, and of all those below `base`."""

    def __init__(self, base: Path, ignoring: list[Path]) -> None:
        self.left_behind: set[Path] = set()
        self._base = base
        self._ignoring = ignoring
        self._rules_in = functools.cache(_rules_in)
        self._travels = functools.cache(self._decide)

    def files_in(self, path: Path) -> Iterator[Path]:
        if not self._travels(path):
            return
        if path.is_file():
            yield path
        for child in sorted(path.glob("*")):
            if not is_hidden(child.name) and not (child.is_symlink() and child.is_dir()):
                yield from self.files_in(child)

    def _decide(self, path: Path) -> bool:
        if self._base not in path.parents:
            return True
        if not self._travels(path.parent) or path.name == "__pycache__":
            return False
        is_environment = any(os.path.exists(path / name) for name in _OF_AN_ENVIRONMENT)  # noqa: PTH110 (never raises)
        if is_environment or is_secret(path.name) or self.ignores(path, path.is_dir()):
            self.left_behind.add(path)
            return False
        return True

    def ignores(self, path: Path, is_folder: bool) -> bool:
        """The nearest .gitignore that speaks of it decides."""
        for folder in path.parents:
            if folder in self._ignoring or self._base in folder.parents:
                name = path.relative_to(folder).as_posix() + "/" * is_folder
                if (verdict := self._rules_in(folder).check_file(name).include) is not None:
                    return verdict
        return False


def _rules_in(folder: Path) -> GitIgnoreSpec:
    path = folder / ".gitignore"
    patterns: list[GitIgnoreSpecPattern] = []
    try:
        lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    except OSError as error:
        raise SpecError(("files",), f"cannot read {path}: {error.strerror}.") from error
    for line in lines:
        with contextlib.suppress(ValueError, re.error):  # Git also skips a line that is no pattern.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)
