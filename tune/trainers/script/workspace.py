"""A run's own folder, with a copy of the files that travel, so that no run sees what another writes."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

# Beyond these, the larger files are linked, so that a data set adds no time to a run.
COPIED_BYTES = 32 * 2**20
COPIED_FILES = 500
MAX_LEFT_BYTES = 100 * 2**20
WORK = "work"


class Workspace:
    def __init__(self, folder: Path, workdir: Path, files: set[Path], empty: Iterable[str] = ()) -> None:
        root = Path(os.path.commonpath([workdir, *(file.parent for file in files)]))
        self.folder = folder
        self.out = folder / "out"
        self.cwd = folder / WORK / workdir.relative_to(root)
        self.params = folder / "params.json"
        self.reports = folder / "reports.jsonl"
        self.out.mkdir(parents=True)
        self.cwd.mkdir(parents=True)
        self.reports.touch()
        self._inputs: set[Path] = set()
        sizes, copied = {file: file.stat().st_size for file in files}, 0
        # Code comes first, since Python would look for a linked script's neighbours beside the original.
        for file in sorted(files, key=lambda file: (file.suffix != ".py", sizes[file], file)):
            target = folder / WORK / file.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            self._inputs.add(target)
            copied += sizes[file]
            if copied > COPIED_BYTES or len(self._inputs) > COPIED_FILES:
                target.symlink_to(file)
            else:
                content = file.read_bytes()
                if (content.startswith(b"#!") or file.suffix in (".sh", ".bash")) and b"\0" not in content:
                    content = content.replace(b"\r\n", b"\n")  # A shell cannot read Windows's line ends.
                target.write_bytes(content)
                target.chmod(0o755 if _is_program(file) else 0o644)
        for name in empty:
            with contextlib.suppress(OSError):  # It may be a file's name, or no name at all.
                (self.cwd / name).mkdir(parents=True)

    def written(self, below: Path | None = None) -> Iterator[Path]:
        """The files that the run has made."""
        for parent, folders, names in os.walk(below or self.folder):
            folders[:] = [name for name in folders if name != "__pycache__"]
            yield from (path for name in names if (path := Path(parent, name)) not in self._inputs)

    def saved(self) -> dict[str, Path]:
        """What the run wrote into {out}, by its name in a run folder."""
        return {
            path.relative_to(self.out).as_posix(): path for path in self.written(self.out) if path.is_file()
        }

    def left(self) -> dict[str, Path]:
        """What it wrote into its working folder, likewise."""
        files = filter(Path.is_file, self.written(self.folder / WORK))
        return {path.relative_to(self.folder).as_posix(): path for path in files}


def _is_program(file: Path) -> bool:
    with file.open("rb") as opened:
        return os.access(file, os.X_OK) or opened.read(4).startswith((b"#!", b"\x7fELF"))
