"""Options that several commands take."""

from collections.abc import Callable
from typing import Annotated

import typer

Command = Callable[..., None]
Storage = Annotated[
    str | None,
    typer.Option(
        "--storage", metavar="URL", help="The database. Default: TUNE_STORAGE, else SQLite in .tune/."
    ),
]
StudyName = Annotated[
    str, typer.Option("--study", metavar="NAME", help="The study's name, as `tune list` shows it.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="a.b=VALUE", help="Override a key. May be repeated.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="Local workers. Default: one per core. 0 leaves the work to a fleet."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
