"""Commands that use a trained agent: score it, film it and export it."""

import csv
import importlib.util
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tune.cli.options import AsJson, Overrides
from tune.cli.output import say, show, show_json, table
from tune.errors import InputError, missing_extra
from tune.machine import loading_libraries
from tune.text import inert, printable

if TYPE_CHECKING:
    from tune.agents.evaluate import Score

_SOURCE_HELP = "A run folder, for its best agent, or a .zip in one, such as DIR/final.zip."
Source = Annotated[Path, typer.Argument(metavar="DIR", help=_SOURCE_HELP)]
FirstSeed = Annotated[
    int | None,
    typer.Option(
        "--seed",
        min=0,
        max=2**31 - 1,
        metavar="N",
        help="Episode i resets with N + i. Default: the run's seeds.",
    ),
]
MAX_EPISODES = 100_000


def evaluate(
    sources: Annotated[list[Path], typer.Argument(metavar="DIR...", help=_SOURCE_HELP)],
    episodes: Annotated[
        int | None, typer.Option(min=1, max=MAX_EPISODES, metavar="N", help="Default: as many as in the run.")
    ] = None,
    seed: FirstSeed = None,
    overrides: Overrides = None,
    table_format: Annotated[
        Literal["markdown", "csv"] | None,
        typer.Option("--format", help="Print a table. Several folders give markdown by default."),
    ] = None,
    trajectories: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Save every step of the episodes.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score trained agents. By default, on their runs' own test episodes."""
    if as_json and table_format:
        raise InputError("Give either --json or --format, not both.")
    if trajectories and len(sources) > 1:
        raise InputError("--trajectories takes one run folder at a time.")
    if trajectories:
        trajectories = _output_path(trajectories, ".npz")
    _require_run_folders(sources)
    with loading_libraries():
        from tune.agents.evaluate import score_agent
        from tune.training.process.isolation import with_agent

    scores = []
    for source in sources:
        score = with_agent(
            source, overrides or [], lambda agent: score_agent(agent, episodes, seed, trajectories)
        )
        scores.append(score)
        if score.capped:
            say(f"{source}: {score.capped} of the episodes did not end, and were cut at the step cap.")
    if trajectories:
        say(f"Wrote {trajectories}.")
    if as_json:
        results = [{"mean_reward": s.mean, "std_reward": s.std, "episodes": s.episodes} for s in scores]
        show_json(results if len(sources) > 1 else results[0])
    elif table_format or len(sources) > 1:
        _show_table(sources, scores, as_csv=table_format == "csv")
    else:
        _show_score(scores[0])


def _show_score(score: "Score") -> None:
    show(printable(f"{score.algo} on {score.env}, after {score.steps:,} training steps"))
    show(printable(f"Mean {score.metric}: {score.mean:.6g} ± {score.std:.3g} over {_count(score.episodes)}"))
    for name, mean in score.further.items():
        show(printable(f"Mean {name}: {mean:.6g}"))


def _count(episodes: int) -> str:
    return f"{episodes:,} episode{'s' * (episodes != 1)}"


def _show_table(sources: list[Path], scores: list["Score"], as_csv: bool) -> None:
    headings = ["run", "algorithm", "env", "steps", "episodes", "metric", "mean", "std"]
    rows = [
        [printable(text) for text in (str(source), score.algo, score.env)]
        + [score.steps, score.episodes, printable(score.metric), score.mean, score.std]
        for source, score in zip(sources, scores, strict=True)
    ]
    if as_csv:
        csv.writer(sys.stdout, lineterminator="\n").writerows([headings, *(map(inert, row) for row in rows)])
        return
    cells = [headings, *([_markdown_cell(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    show("\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells))


def _markdown_cell(cell: object) -> str:
    if isinstance(cell, str):
        # An underscore between two letters or digits, as in ppo_1, is never emphasis.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:.6g}"


def record(
    source: Source,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="An .mp4 or a .gif. Default: DIR/model.mp4."),
    ] = None,
    episodes: Annotated[
        int, typer.Option(min=1, max=MAX_EPISODES, metavar="N", help="How many to film.")
    ] = 1,
    seed: FirstSeed = None,
    overrides: Overrides = None,
) -> None:
    """Film a trained agent, without a screen."""
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise missing_extra("tune record", "video")
    _require_run_folders([source])
    output = _output_path(output or _beside_model(source, ".mp4"), ".mp4", ".gif")
    with loading_libraries():
        from tune.agents.video import record_video
        from tune.training.process.isolation import with_agent

    film = with_agent(source, overrides or [], lambda agent: record_video(agent, output, episodes, seed))
    show(
        f"Wrote {output}: {_count(episodes)}, {film.frames / film.fps:.1f} s, "
        f"mean reward {sum(film.rewards) / episodes:.6g}."
    )


def onnx(
    source: Source,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: DIR/model.onnx.")
    ] = None,
) -> None:
    """Export a trained agent's policy to ONNX. Its normalisation is inside."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("tune onnx", "onnx")
    _require_run_folders([source])
    output = _output_path(output or _beside_model(source, ".onnx"), ".onnx")
    with loading_libraries():
        from tune.agents.onnx_export import export_onnx
        from tune.training.process.isolation import with_agent

    signature = with_agent(source, [], lambda agent: export_onnx(agent, output))
    show(f"Wrote {output}.\n")
    show(table(["", "name", "type", "shape"], signature))


def _require_run_folders(sources: list[Path]) -> None:
    """Before torch is imported, and before any of several is evaluated."""
    from tune.protocol.folder_plan import folder_of
    from tune.protocol.run_folder import require_run_folder

    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist.")
        require_run_folder(folder_of(source))


def _beside_model(source: Path, suffix: str) -> Path:
    from tune.protocol.run_folder import BEST_MODEL

    return (source / BEST_MODEL if source.is_dir() else source).with_suffix(suffix)


def _output_path(path: Path, *suffixes: str) -> Path:
    """The suffix also keeps a slip of the hand from replacing a model or a config."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    return path
