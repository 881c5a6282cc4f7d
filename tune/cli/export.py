"""The command that writes a study's best config and agent."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tune.cli.options import Command, Storage, StudyName
from tune.cli.output import say

if TYPE_CHECKING:
    from tune.api.studies import Study


def export(
    study: StudyName,
    trial: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Default: the confirmed winner, else the best trial."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    format_: Annotated[
        Literal["tune", "zoo"], typer.Option("--format", help="A study file, or an entry for RL Zoo.")
    ] = "tune",
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write its trained agent, as a run folder.")
    ] = None,
    storage: Storage = None,
) -> None:
    """Write the best config as YAML, and its trained agent."""
    from tune.api import studies as api

    opened = api.open_study(study, storage)
    # First, so that a config that Zoo cannot express is refused before anything is written.
    if format_ == "zoo":
        _export_to_zoo(opened, trial, output)
    if model:
        say(f"Wrote the agent of {opened.export_model(model, trial)}, to {model}.")
    if format_ == "tune" and output:
        say(f"Wrote {opened.export(output, trial)}, to {output}. Next: tune train {shlex.quote(str(output))}")
    elif format_ == "tune":
        _print_config(opened, trial)


def _print_config(study: "Study", trial: int | None) -> None:
    from tune.config.files.writing import config_yaml
    from tune.search.results.export import choose_export

    chosen, workdir = choose_export(study._db, study._stored(), trial), _unpack_files(study)
    if workdir:
        say(f"The study's files are in {workdir}. With -o they go beside the export.")
    say(f"This is {chosen.description}.")
    print(config_yaml(chosen.config, chosen.comments, str(workdir) if workdir else None), end="")


def _export_to_zoo(study: "Study", trial: int | None, output: Path | None) -> None:
    from tune.config.compat.zoo.to_zoo import zoo_yaml
    from tune.protocol.run_folder import write_atomically
    from tune.search.results.export import choose_export

    chosen, workdir = choose_export(study._db, study._stored(), trial), _unpack_files(study)
    text = zoo_yaml(chosen.config, chosen.facts, output, workdir)
    if workdir:
        say(f"The study's files are in {workdir}, where Zoo has to run.")
    if output:
        write_atomically(output, text.encode())
        say(
            f"Wrote {chosen.description}, to {output}. Its comments give the command that trains it in RL Zoo."
        )
    else:
        say(f"This is {chosen.description}.")
        print(text, end="")


def _unpack_files(study: "Study") -> Path | None:
    """A folder that holds the study's own code and data, if it has any."""
    from tune.storage.studies import stored_bundle
    from tune.storage.url import DEFAULT_SQLITE

    bundle = stored_bundle(study._db, study._stored())
    if not bundle.manifest.hashes:
        return None
    return bundle.unpack(DEFAULT_SQLITE.parent.resolve() / "files" / bundle.manifest.digest[:16])


COMMANDS: list[Command] = [export]
