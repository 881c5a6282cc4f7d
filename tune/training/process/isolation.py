"""Use a saved agent in a forked process, so that what its env prints and imports stays there.

Two run folders may each hold their own `env.py`, and one process could import only the first.
"""

import logging
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import torch._dynamo  # noqa: F401 (every fork would import it again for its optimiser, which takes 1.5 s)

from tune.agents.agent import Agent, load_agent_and_study
from tune.errors import TuneError
from tune.training.user_code import describe_error, describe_exit

log = logging.getLogger("tune")
Result = TypeVar("Result")
_NO_RESULT = object()


def print_to_stderr() -> None:
    """For the rest of this process. Standard output is for results, whatever an env prints."""
    os.dup2(2, 1)
    sys.stdout = sys.stderr


def with_agent(source: Path, overrides: Sequence[str], use: Callable[[Agent], Result]) -> Result:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(source, overrides, use, theirs))
    process.start()
    theirs.close()
    try:
        # Not recv alone: a dead child's env processes may still hold the pipe open.
        while process.is_alive() and not ours.poll(0.2):
            pass
        result: Any = ours.recv() if ours.poll() else _NO_RESULT
    except EOFError:
        result = _NO_RESULT
    except KeyboardInterrupt:
        process.terminate()
        raise
    finally:
        ours.close()
        process.join()
    if result is _NO_RESULT:
        raise TuneError(f"{source}: the agent's process {describe_exit(process.exitcode or 0)}.")
    if isinstance(result, TuneError):
        raise result
    return result


def _serve(source: Path, overrides: Sequence[str], use: Callable[[Agent], Any], parent: Connection) -> None:
    print_to_stderr()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on as SIGTERM
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # which closes envs and removes partial files
    try:
        agent, study = load_agent_and_study(source, overrides)
        with study.places.locating():
            result = use(agent)
    except Exception as error:
        log.debug("%s", traceback.format_exc())
        result = error if isinstance(error, TuneError) else TuneError(f"{source}: {describe_error(error)}")
    parent.send(result)
