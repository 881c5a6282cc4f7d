"""Ask for a config's script. It is written in a process of its own, since that builds the study's envs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tune.core.errors import InputError
from tune.core.messages import CheckJob
from tune.core.trainer import TryOut
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.python_export.source import written

SECONDS = 900.0
_FILES = "\nFILES = SCRIPT.parent"


@dataclass(frozen=True)
class ScriptJob(CheckJob[SB3Config]):
    comments: list[str]
    has_files: bool


def script_of(
    config: SB3Config, comments: list[str], workdir: Path, files: Callable[[], str] | None, try_out: TryOut
) -> str:
    if config.engine == "compiled":
        comments = [
            *comments,
            "Those scores are from the compiled engine. SB3's differ, as another seed's do.",
        ]
    job = ScriptJob(config.model_copy(update={"engine": "sb3"}), workdir, comments, bool(files))
    ended = try_out(job, SECONDS, lambda message: None)
    if ended.outcome != "completed":
        reason = str(ended.reason).removesuffix(".")
        raise InputError(f"No script was written: {reason}. `--format tune` holds all of this config.")
    script: str = ended.result
    return script.replace(f"{_FILES}\n", f"{_FILES} / {written(files())}\n", 1) if files else script
