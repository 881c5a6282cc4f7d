"""The command that writes a study's best config and agent."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tune.cli.options import Command, Storage, StudyName
from tune.cli.output import say

if TYPE_CHECKING:
    from tune.api import Study


def export(
    study: StudyName,
    trial: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Default: the confirmed winner, else the best trial."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write its trained agent, as a run folder.")
    ] = None,
    storage: Storage = None,
) -> None:
    """Write the best config as YAML, and its trained agent."""
    from tune import api

    opened = api.open_study(study, storage)
    if model:
        say(f"Wrote the agent of {opened.export_model(model, trial)}, to {model}.")
    if output:
        say(f"Wrote {opened.export(output, trial)}, to {output}. Next: tune train {shlex.quote(str(output))}")
    else:
        _print_config(opened, trial)


def _print_config(study: "Study", trial: int | None) -> None:
    from tune.search.exports import choose_export
    from tune.spec.exporting import config_yaml
    from tune.storage.studies import stored_bundle
    from tune.storage.url import DEFAULT_SQLITE

    stored = study._stored()
    chosen, bundle = choose_export(study._db, stored, trial), stored_bundle(study._db, stored)
    workdir = None
    if bundle.manifest.hashes:  # there is no file for them to go beside
        workdir = os.fspath(
            bundle.unpack(DEFAULT_SQLITE.parent.resolve() / "files" / bundle.manifest.digest[:16])
        )
        say(f"The study's files are in {workdir}. With -o they go beside the export.")
    say(f"This is {chosen.description}.")
    print(config_yaml(chosen.config, chosen.comments, workdir), end="")


COMMANDS: list[Command] = [export]
