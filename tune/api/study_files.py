"""Write, convert and check study files."""

import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tune.api import PathLike
from tune.api.arguments import as_list
from tune.core.errors import InputError
from tune.core.findings import repairs_in, unsilenced
from tune.core.objective import SCORE_MEANINGS
from tune.runtime.process.launcher import ForkServer
from tune.storage.folders.run_folder import write_atomically
from tune.study.loading import load_study
from tune.study.references import rebase_references
from tune.study.shipped import shipped_studies
from tune.trainers.sb3.auto.text import study_text
from tune.trainers.sb3.catalogue import AUTO
from tune.trainers.sb3.template import study_template

if TYPE_CHECKING:
    from tune.results.references import References

log = logging.getLogger("tune")


@dataclass(frozen=True)
class Checked:
    warnings: list[dict[str, str]]
    searched: dict[str, str]
    """Each parameter's distribution, in words."""
    files: list[str]
    """Those that travel with the study."""
    references: "References | None"
    objective: str
    """What trials are ranked by, in words."""
    repairs: list[str]


def check(study: PathLike | dict[str, Any], overrides: Sequence[str] = ()) -> Checked:
    """Validate a study, and try its envs or its script briefly. Raises InputError if it cannot run."""
    from tune.results.references import references_of
    from tune.runtime.lifecycle.check import bundle_of, check_study, written_out  # imports Optuna
    from tune.storage.artifacts.stores import configured_location

    file = load_study(study if isinstance(study, dict) else os.fspath(study), as_list(overrides)[0])
    bundle = bundle_of(file, configured_location())
    log.info("Checking %s.", file.name)
    with contextlib.closing(ForkServer()) as server:
        file = written_out(file, bundle, server)
        found = check_study(file, bundle, server)
    searched = {name: each.describe() for name, each in file.space.distributions.items()}
    warnings = unsilenced(found.warnings, file.space.settings.silence)
    metric, rule = file.space.objective.metric, SCORE_MEANINGS[file.space.objective.rule]
    objective = (
        f"{'Higher' if metric.sign > 0 else 'Lower'} {metric.name} is better, and a run scores {rule}."
    )
    references = references_of(found.references, file.space)
    files = list(bundle.manifest.hashes)
    return Checked(warnings, searched, files, references, objective, repairs_in(found.warnings))


def init(
    file: PathLike = "study.yaml", env: str | None = None, algo: str = AUTO, overrides: Sequence[str] = ()
) -> Path:
    """Write a commented study file. With `env` and no `algo`, it is the study that `start` would run on that env."""
    path = Path(file)
    if path.exists():
        raise InputError(f"{path} already exists. Give another name.")
    if algo == AUTO:
        document = _auto_study(env, as_list(overrides)[0])
        text = study_text(rebase_references(document, Path.cwd(), path.parent.resolve()))
    elif overrides:
        raise InputError(
            "--set is for an env that tune is to look at. With --algo, edit the file afterwards."
        )
    else:
        text = study_template(algo, env, path.parent)
    write_atomically(path, text.encode())
    return path


def _auto_study(env: str | None, overrides: list[str]) -> dict[str, Any]:
    from tune.runtime.lifecycle.check import bundle_of, written_out

    outline = load_study({"env": env or "CartPole-v1"}, overrides)
    try:
        if env:
            own = {"enqueue": outline.space.document.get("enqueue", AUTO)}
            return written_out(outline, bundle_of(outline)).space.document | own
    except InputError as error:  # The file is the place to give the env what it lacks.
        log.warning("Warning: the env could not be tried, so the file says `algo: auto`. %s", error)
    return outline.space.document


def spaces() -> dict[str, str]:
    """The text of each study that ships with tune, by its name."""
    return {name: path.read_text() for name, path in shipped_studies().items()}


def import_zoo(file: PathLike, env: str, algo: str, search: bool = False) -> str:
    """The text of a study file made from an entry of RL Zoo's."""
    from tune.trainers.sb3.zoo.from_zoo import import_entry

    imported = import_entry(Path(file), env, algo, search)
    for note in imported.notes:
        log.warning("%s", note)
    return imported.as_yaml()
