"""Compare run folders, in tables and figures for a paper."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from tune.api import PathLike
from tune.api.arguments import as_list, one_of
from tune.core.errors import InputError
from tune.core.objective import SCORE_MEANINGS
from tune.results.paper import tables
from tune.results.paper.comparison import Comparison, Range, compare
from tune.results.paper.reading import read_runs
from tune.storage.folders import outputs

_FORMATS_BY_SUFFIX = {".md": "markdown", ".csv": "csv", ".tex": "latex"}
_FIGURE_FORMATS = ("svg", "pdf")
_FIGURES = ("curves", "scores", "improvement")


class Report(Comparison):
    """Configs compared by their runs. In a notebook it shows its table."""

    def table(self, format: str = "markdown") -> str:
        """The tables as `markdown`, `csv` or `latex`."""
        return tables.FORMATS[one_of("format", format, tables.FORMATS)](self)

    def write(self, path: PathLike, format: str | None = None) -> Path:
        """The tables if `format` or the file's suffix names a format for them, and else a web page."""
        from tune.web.runs_page import runs_page

        path = Path(path)
        if path.suffix.lower().removeprefix(".") in _FIGURE_FORMATS:
            raise InputError(
                f"There are several figures, so {path} cannot hold them. "
                f"Give --figures FOLDER --figure-format {path.suffix[1:].lower()}."
            )
        if format := format or _FORMATS_BY_SUFFIX.get(path.suffix.lower()):
            outputs.write(path, outputs.TABLE, self.table(format).encode())
        else:
            outputs.write(path, outputs.PAGE, runs_page(self))
        return path

    def write_figures(self, folder: PathLike, format: str = "svg") -> list[Path]:
        """Write them as `svg` or `pdf`. Earlier figures in the other format are drawn again, so none is stale."""
        from tune.results.paper.figures import draw

        def kind_of(path: Path) -> outputs.Kind:
            return outputs.BY_SUFFIX[path.suffix]

        asked = f".{one_of('format', format, _FIGURE_FORMATS)}"
        known = [Path(folder, f"{name}.{suffix}") for name in _FIGURES for suffix in _FIGURE_FORMATS]
        ours = [path for path in known if outputs.is_ours(path, kind_of(path))]
        files = {
            path: content
            for suffix in {asked, *(path.suffix for path in ours)}
            for name, content in draw(self, suffix[1:]).items()
            if (path := Path(folder, name + suffix)) in ours or suffix == asked
        }
        for path, content in files.items():
            outputs.require_room(path, kind_of(path), content.__eq__)
        for path, content in files.items():
            outputs.write(path, kind_of(path), content)
        for path in set(known) - set(files):
            outputs.remove_stale(path, kind_of(path))
        return [path for path in files if path.suffix == asked]

    def _repr_markdown_(self) -> str:
        """For a notebook."""
        return self.table()


def report(
    folders: PathLike | Sequence[PathLike],
    *,
    score: str | None = None,
    labels: Sequence[str] = (),
    ranges: Mapping[str, Range] | None = None,
) -> Report:
    """Group the runs in these folders by config and task, and compare the configs. It trains and plays nothing.

    `labels` names the config in each folder. `ranges` gives a poor and a good score for tasks that have no range.
    """
    paths, names = as_list(folders)[0], as_list(labels)[0]
    if not paths:
        raise InputError("Give one or more run folders.")
    if names and (
        len(names) != len(paths) or not all(isinstance(name, str) and name.strip() for name in names)
    ):
        raise InputError(f"Give a label that is not empty for each of the {len(paths)} folders, or for none.")
    for task, (low, high) in (ranges or {}).items():
        if not 0 < high - low < math.inf:
            raise InputError(
                f"The range of {task} needs its low end below its high one, not {low:g}:{high:g}."
            )
    runs = [
        run
        for path, name in zip(paths, names or [None] * len(paths), strict=True)
        for run in read_runs(Path(path), name)
    ]
    return Report(**vars(compare(runs, score and one_of("score", score, SCORE_MEANINGS), ranges or {})))
