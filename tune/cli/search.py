"""Commands that run or end a search."""

import shlex
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

import tune
from tune.cli.options import Command, Overrides, Storage, StudyName, Workers
from tune.cli.output import say, show
from tune.core.errors import InputError

if TYPE_CHECKING:
    from tune.api.studies import Study


def start(
    study: Annotated[
        str | None,
        typer.Option("--study", metavar="NAME_OR_FILE", help="A study file, or a shipped or stored study."),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A Gymnasium id, or file.py:callable. It needs no study file."),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="LENGTH",
            help="End within this time, such as 90s or 1.5h. Default: 3m if only --env is given.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="The study's name. Default: the file's stem, or the env's name."
        ),
    ] = None,
    workers: Workers = None,
    trials: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The study's total of trials.")
    ] = None,
    timesteps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Training steps per trial.")
    ] = None,
    from_study: Annotated[
        str | None, typer.Option("--from", metavar="OLD", help="Try that study's best configs first.")
    ] = None,
    keep_trials: Annotated[
        bool,
        typer.Option("--keep-trials", help="With --from, carry its trials over without training them again."),
    ] = False,
    stored: Annotated[
        bool, typer.Option("--stored", help="Resume the stored study of this name, without reading a file.")
    ] = False,
    overrides: Overrides = None,
    storage: Storage = None,
) -> None:
    """Create or resume a study, and run it to its end."""
    from tune.api.studies import submitted, with_budget, with_env

    source, name, overrides = with_env(
        study, name, with_budget(overrides or [], trials, timesteps, time), env
    )
    with submitted(source, name, storage, workers, overrides, from_study, keep_trials, stored) as started:
        _run_to_end(started, workers, storage, "the same command resumes the study.")


def confirm(
    study: StudyName,
    runs: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Runs to add. Default: the study's confirm.runs.")
    ] = None,
    holdout: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The winner's new seeds in all.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="defaults|FILE", help="Also score this, and compare.")
    ] = None,
    timesteps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Train the holdout and baseline runs for this long."),
    ] = None,
    workers: Workers = None,
    storage: Storage = None,
) -> None:
    """Re-run the finalists on new seeds, and score the winner."""
    opened = tune.open_study(study, storage)
    opened.confirm(runs, holdout, baseline, workers=0, timesteps=timesteps)
    status = opened.status()
    # A winner that stays the winner keeps its holdout runs.
    say(
        f"{status.name}: at most {status.extra_runs - status.extra_runs_done} extra runs to confirm the winner."
    )
    same = ", with the same --storage" if storage else ""
    resuming = f"this resumes the confirmation{same}: tune confirm --study {shlex.quote(study)} --runs 0"
    _run_to_end(opened, workers, storage, resuming)


def _run_to_end(study: "Study", workers: int | None, storage: str | None, how_to_resume: str) -> None:
    from tune.api.studies import run_in_command
    from tune.cli.study_progress import following, headline
    from tune.core.findings import warning_lines
    from tune.results.summary import result_lines

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with following() as progress:
            failure = run_in_command(study, workers, progress)
    except KeyboardInterrupt:
        say(f"Stopped. Finished runs are kept, and {how_to_resume}")
        raise
    status = study.status()
    named = f"--study {shlex.quote(study.name)}"
    if not status.finished:
        commands = [f"worker {named}", f"status {named} --follow"]
    elif status.state == "stopped":
        commands = [f"start {named} --stored"] if status.stage == "search" else []
        commands += [f"confirm {named}", f"export {named}"] if status.best else []
    else:
        kept = study._stored().space
        watching = kept.trainer.using_agent("agent") if kept.settings.keep.agents and status.best else []
        commands = [
            f"export {named} -o best.yaml" + " --model agent" * bool(watching),
            *watching,
            "train best.yaml",
            f"report {named} -o report.html",
            "dashboard",
        ]
    lines = [headline(status), *result_lines(status), *warning_lines(status.warnings)]
    if failure:
        show("\n".join(lines))
        raise failure
    heading = "Next, with the same --storage:" if storage else "Next:"
    show("\n".join([*lines, "", heading, *(f"  tune {line}" for line in commands)]))
    if status.learnt_nothing:
        raise typer.Exit(1)


def worker(
    study: Annotated[
        str | None, typer.Option("--study", metavar="NAME", help="Default: every study, waiting for more.")
    ] = None,
    ignore_versions: Annotated[
        bool, typer.Option("--ignore-versions", help="Also run studies made with other library versions.")
    ] = False,
    managed: Annotated[bool, typer.Option("--managed", hidden=True)] = False,
    storage: Storage = None,
) -> None:
    """Work on one study until it ends, or serve every study."""
    from tune.api.services import managed_worker

    if managed:
        managed_worker(study, storage)
    else:
        tune.worker(study, storage, ignore_versions)


def stop(study: StudyName, storage: Storage = None) -> None:
    """End a study on every worker. `tune start` resumes it."""
    opened = tune.open_study(study, storage)
    opened.stop()
    show(f"{study} is {opened.status().state}.")


def delete(
    study: StudyName,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    storage: Storage = None,
) -> None:
    """Remove a study with its trials, agents and files."""
    opened = tune.open_study(study, storage)
    if not yes:
        say(f"Delete {study} and its {opened.status().trials_done} trials? This cannot be undone. [y/N]")
        answer = sys.stdin.readline()
        if not answer:
            raise InputError("Nobody answered, so nothing was deleted. Pass --yes to delete without asking.")
        if answer.strip().lower() not in ("y", "yes"):
            say("Nothing was deleted.")
            raise typer.Exit(1)
    opened.delete()
    show(f"Deleted {study}.")


COMMANDS: list[Command] = [start, worker, confirm, stop, delete]
