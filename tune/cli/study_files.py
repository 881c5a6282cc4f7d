"""Commands for writing a study file."""

import contextlib
import shlex
from pathlib import Path
from typing import Annotated

import typer

from tune.cli.options import Command, Overrides
from tune.cli.output import say, show, table
from tune.errors import InputError


def init(
    file: Annotated[Path | None, typer.Argument(help="Where to write it. Default: study.yaml.")] = None,
    env: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A Gymnasium id, or file.py:callable. Default: the shipped study's."),
    ] = None,
    algo: Annotated[str, typer.Option(metavar="NAME", help="The algorithm.")] = "ppo",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same as FILE.")] = None,
) -> None:
    """Write a commented study file for an env and an algorithm."""
    from tune.config.files.template import study_template
    from tune.protocol.run_folder import write_atomically

    path = output or file or Path("study.yaml")
    text = study_template(algo, env, path.parent)
    if path.exists():
        raise InputError(f"{path} already exists. Give another name.")
    write_atomically(path, text.encode())
    quoted = shlex.quote(str(path))
    show(f"Wrote {path}.\n\nNext:\n  tune check {quoted}\n  tune start --study {quoted}")


def spaces(name: Annotated[str | None, typer.Argument(help="Print this one's file.")] = None) -> None:
    """List the studies that ship with tune."""
    from tune.config.catalogue import shipped_studies
    from tune.errors import nearest

    texts = {study: path.read_text() for study, path in shipped_studies().items()}
    if name is None:
        rows = [[study, text.partition("\n")[0].removeprefix("# ")] for study, text in texts.items()]
        show(table(["study", "what it searches"], rows))
    elif name in texts:
        show(texts[name].rstrip())
    else:
        raise InputError(f"No shipped study is named {name!r}. {nearest(name, texts)}")


def check(
    file: Annotated[str, typer.Argument(help="A study file, or a shipped study.")],
    overrides: Overrides = None,
) -> None:
    """Validate a study, build its envs and train a few steps."""
    from tune.config.files.loading import load_study
    from tune.protocol.launcher import ForkServer
    from tune.search.lifecycle.submit import bundle_of, check_file

    study = load_study(file, overrides or [])
    bundle = bundle_of(study)
    say(f"Checking {study.name}.")
    with contextlib.closing(ForkServer()) as server:
        check_file(study, bundle, server)
    searched = [[name, found.describe()] for name, found in study.space.distributions.items()]
    show(f"{file} is OK: its envs build, their spaces match, and it trains.")
    show(table(["searched", "from"], searched) if searched else "It searches nothing.")
    if bundle.manifest.hashes:
        show(f"Files that travel with it: {', '.join(list(bundle.manifest.hashes)[:20])}")


COMMANDS: list[Command] = [init, spaces, check]
