"""The list of commands, and what all of them share: logging, errors and exit codes."""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tune.cli import export, results, search, study_files, train, web
from tune.cli.options import Storage
from tune.cli.output import configure_logging, say
from tune.core.errors import InputError, TuneError
from tune.core.machine import single_threaded
from tune.core.privacy import without_passwords


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:  # It repeats a stray argument, which may be the database's URL.
            error.message = without_passwords(error.message)
            if "extra argument" in error.message and ctx.invoked_subcommand == "start":
                error.message += ". Name an env with --env, or a study with --study."
            raise


app = typer.Typer(
    cls=_Commands,
    help="Hyperparameter search for reinforcement learning. Try: tune start --env CartPole-v1 --time 1m",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for module in (search, study_files, results, web, export, train):
    for command in module.COMMANDS:
        app.command(command.__name__.strip("_").replace("_", "-"))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"tune {metadata.version('rl-tune')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    storage: Storage = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show tracebacks. It may follow any command.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    if storage:
        os.environ["TUNE_STORAGE"] = storage


def main() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    debug = "--debug" in sys.argv[1:]
    configure_logging(logging.DEBUG if debug else logging.INFO)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it for its background jobs.
    os.environ.update(single_threaded())  # This must come before numpy and torch load.
    gc.set_threshold(50_000)  # At the usual 700, a sixth of the time to import goes on collections.
    atexit.register(gc.freeze)  # Collecting the libraries' objects on the way out takes up to a second.
    try:
        app(arguments, prog_name="tune")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if debug:
            import traceback

            say(traceback.format_exc().rstrip())
        expected = isinstance(error, TuneError)
        say(
            f"Error: {error}" if expected else f"Error: {type(error).__name__}: {error}. --debug shows where."
        )
        sys.exit(2 if isinstance(error, InputError) else 1)
