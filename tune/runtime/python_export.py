"""Have a study's trainer write an exported config as a Python script."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from tune.core.errors import InputError
from tune.results.export import Export
from tune.runtime.lifecycle.check import TryingOut
from tune.runtime.process.launcher import ForkServer
from tune.storage.database import Database
from tune.storage.studies import StoredStudy, stored_bundle
from tune.study.space import read_config


def python_script(db: Database, study: StoredStudy, chosen: Export, unpack: Callable[[], object]) -> str:
    """It runs the study's code in another process, for some seconds, to see that the script plays alike.

    `unpack` is called only then, and gives the place of the study's files, starting from the script's folder.
    """
    if "tasks" in chosen.document:
        raise InputError("A script trains one agent. Choose one of the study's tasks with --task.")
    bundle = stored_bundle(db, study)
    with (
        contextlib.closing(ForkServer()) as launcher,
        tempfile.TemporaryDirectory(prefix="tune-export-") as folder,
    ):
        return study.space.trainer.as_python(
            read_config(chosen.document),
            chosen.facts,
            bundle.workdir_under(Path(folder)),
            (lambda: str(unpack())) if bundle.manifest.hashes else None,
            TryingOut(launcher),
        )
