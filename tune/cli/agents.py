"""Commands that use a trained agent: score it, film it and export it."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import tune
from tune.api.arguments import MAX_EPISODES, MAX_SEED
from tune.cli.options import AsJson, Overrides
from tune.cli.output import say, show, show_csv, show_json, table
from tune.core.api_results import Score
from tune.core.errors import InputError
from tune.core.text import counted, markdown_table, printable

_SOURCE_HELP = (
    "A run folder, for its best agent, or a .zip in one, such as DIR/final.zip, or a downloaded agent.zip."
)
Source = Annotated[Path, typer.Argument(metavar="DIR", help=_SOURCE_HELP)]
FirstSeed = Annotated[
    int | None,
    typer.Option(
        "--seed",
        min=0,
        max=MAX_SEED,
        metavar="N",
        help="Episode i resets with N + i. Default: the run's seeds.",
    ),
]
_JSON_KEYS = ("mean_reward", "std_reward", "episodes")


def evaluate(
    sources: Annotated[
        list[Path], typer.Argument(metavar="DIR", help=f"{_SOURCE_HELP} Or a folder of runs.")
    ],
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
    from tune.storage.folders.tasks_folder import aggregate_line

    if as_json and table_format:
        raise InputError("Give either --json or --format, not both.")
    scores = tune.evaluate(
        sources, episodes=episodes, seed=seed, overrides=overrides or [], trajectories=trajectories
    )
    assert isinstance(scores, list)
    if trajectories:
        say(f"Wrote {trajectories}.")
    if as_json:
        results = [
            {key: getattr(score, key) for key in _JSON_KEYS} | ({"task": score.task} if score.task else {})
            for score in scores
        ]
        show_json(results if len(scores) > 1 or scores[0].run != str(sources[0]) else results[0])
    elif table_format or len(scores) > 1:
        _show_table(scores, as_csv=table_format == "csv")
        for source in sources if table_format is None else ():
            own = {score.task: score.mean_reward for score in scores if Path(score.run).parent == source}
            if line := aggregate_line(source, own):
                show(f"\n{line}")
    else:
        _show_score(scores[0])


def _show_score(score: Score) -> None:
    show(printable(f"{score.algorithm} on {score.env}, after {score.steps:,} training steps"))
    spread = f"{score.mean_reward:.6g} ± {score.std_reward:.3g}"
    show(printable(f"Mean {score.metric}: {spread} over {counted(score.episodes, 'episode')}"))
    for name, mean in score.metrics.items():
        show(printable(f"Mean {name}: {mean:.6g}"))


def _show_table(scores: list[Score], as_csv: bool) -> None:
    headings = ["run", "algorithm", "env", "steps", "episodes", "metric", "mean", "std"]
    rows: list[list[str | float]] = [
        [
            each.run,
            each.algorithm,
            each.env,
            each.steps,
            each.episodes,
            each.metric,
            each.mean_reward,
            each.std_reward,
        ]
        for each in scores
    ]
    if as_csv:
        show_csv(headings, rows)
    else:
        show(markdown_table(headings, [list(map(_cell, row)) for row in rows]))


def _cell(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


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
    video = tune.record(source, output, episodes=episodes, seed=seed, overrides=overrides or [])
    show(
        f"Wrote {video.output}: {counted(episodes, 'episode')}, {video.frames / video.fps:.1f} s, "
        f"mean reward {sum(video.rewards) / episodes:.6g}."
    )


def onnx(
    source: Source,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: DIR/model.onnx.")
    ] = None,
) -> None:
    """Export a trained agent's policy to ONNX. Its normalisation is inside."""
    model = tune.onnx(source, output)
    rows = [
        [role, value.name, value.type, f"({', '.join(map(str, value.shape))})"]
        for role, values in (("input", model.inputs), ("output", model.outputs))
        for value in values
    ]
    show(f"Wrote {model.output}.\n")
    show(table(["", "name", "type", "shape"], rows))
