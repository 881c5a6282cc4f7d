"""What the rest of tune asks of a trainer. docs/architecture.md shows how to add one."""

import abc
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from tune.core.config import Config
from tune.core.errors import InputError, KeyPath, SpecError
from tune.core.findings import Finding
from tune.core.messages import CheckJob, Emit
from tune.core.records import Job, RunResult

Space = TypeVar("Space")
Document = dict[str, Any]
# It runs a job for at most so many seconds, and passes on the job's messages.
TryOut = Callable[[CheckJob, float, Emit], RunResult]


@dataclass(frozen=True)
class Hint:
    """What is known of a searched value before any trial has run."""

    usual: Sequence[float] = ()  # Good values lie near one of these.
    decades: float | None = None  # They spread this far, or else over a share of the searched range.
    matters: bool = False  # A small change in it often changes the score.


class Trainer(abc.ABC, Generic[Space]):
    """One is made for each study's space. Only `preload` and `run` may import a heavy library."""

    keys: ClassVar[tuple[str, ...]]  # A study that has one of these keys is this trainer's.
    config_type: ClassVar[type[Config]]
    searchable: ClassVar[tuple[str, ...]] = ("params",)  # These sections may hold distributions.
    further_keys: ClassVar[tuple[str, ...]] = ()  # A study may have these, and a resolved config has none.
    task_keys: ClassVar[tuple[str, ...]] = ()  # A task may change these, beside its length and its range.
    # Scores depend on these packages, so workers must agree on their versions.
    libraries: ClassVar[tuple[str, ...]] = ()
    # Whether each whole curve has `evaluation.count` points over `budget.timesteps`.
    fixed_length: ClassVar[bool] = True
    machine_keys: ClassVar[tuple[str, ...]] = ()  # These say how to compute a run, and not what it is.

    def __init__(self, space: Space) -> None:
        self.space = space

    @classmethod
    def default_layer(cls, document: Document, layers: Sequence[Document]) -> Document:
        """What goes beneath the user's own layers, which merge to `document`."""
        return {}

    @classmethod
    def files(cls, document: Document, workdir: Path) -> Iterable[Path]:
        """What must travel with the study, beside its `files` and the code that it names by import path."""
        return ()

    @property
    def is_outline(self) -> bool:
        """Whether the study leaves its space to `written_out`."""
        return False

    def written_out(self, workdir: Path, try_out: TryOut) -> Document:
        """The whole study that an outline stands for. It is this that is checked and stored."""
        raise NotImplementedError

    def trees(self, parsed: Document) -> Document:
        """The sections from which configs are drawn, given the `searchable` ones."""
        return parsed

    @abc.abstractmethod
    def build(self, values: Document) -> Config:
        """The config of one draw's plain values. It raises SpecError if they cannot be used."""

    def implied_values(self, values: Document) -> Document:
        """The defaults that a rule may name although the study leaves them out."""
        return {}

    def default_params(self, config: Config) -> Document:
        """The values that a run has for the parameters that it is not given, where they are known."""
        return {}

    def from_other_tool(self, name: str, value: Any) -> tuple[str, Any]:
        """A parameter of a plain Optuna study, as this trainer names it."""
        return name, value

    def hints(self) -> dict[str, Hint]:
        """For the sampler, by the name of the searched value."""
        return {}

    @abc.abstractmethod
    def baseline(self, winner: Config, task: str | None) -> Config:
        """The config that the winner is compared with, in a study that has a baseline."""

    @abc.abstractmethod
    def describe_baseline(self, document: Document, task: str | None) -> str:
        """What the baseline was, given the config that it was trained with."""

    def untuned(self, task: str | None) -> dict[KeyPath, str]:
        """The searched values that a baseline's run is to leave out if it can, by their place."""
        return {}

    def for_any_worker(self, config: Config) -> Config:
        """A trial's resolved config, without what was chosen only to suit the worker that ran it."""
        return config

    @abc.abstractmethod
    def check(self, workdir: Path, try_out: TryOut, thorough: bool) -> list[Finding]:
        """Raise a SpecError unless the study can run. Submitting is thorough, and a worker's check is not."""

    def references(self, workdir: Path, try_out: TryOut) -> list[Document]:
        """For each task, what agents that learn nothing score: its name as `task`, `random` and `constant`."""
        return []

    def as_python(
        self,
        config: Config,
        comments: list[str],
        workdir: Path,
        files: Callable[[], str] | None,
        try_out: TryOut,
    ) -> str:
        """A script that trains the config without tune. `files` gives the place where it will find `workdir`."""
        raise InputError(
            f"This study runs {config.method}, which needs no script from tune. "
            "Without --format, the export gives its command or function, and the values to call it with."
        )

    def run_seconds(self, workdir: Path, try_out: TryOut) -> list[float]:
        """How long the runs of a few configs would take, if that can be told from their first moments."""
        return []

    def using_agent(self, folder: str) -> list[str]:
        """The commands of tune's that show what the agent in that folder does."""
        return []

    @classmethod
    def preload_key(cls, config: Config) -> str:
        """A word that says what `preload` must load for this config."""
        return ""

    @classmethod
    def preload(cls, key: str) -> None:
        """Load what many runs share, in the process from which each is forked."""
        return

    @classmethod
    @abc.abstractmethod
    def run(cls, job: Job, emit: Emit) -> RunResult:
        """Do a RunSpec, a FolderJob or one of its own checks, in a supervised process."""


@functools.cache
def trainers() -> dict[str, type[Trainer[Any]]]:
    """Each module or package under tune.trainers is one, so adding a trainer changes no other file."""
    modules = pkgutil.iter_modules(importlib.import_module("tune.trainers").__path__)
    return {each.name: importlib.import_module(f"tune.trainers.{each.name}").TRAINER for each in modules}


def trainer_for(document: Document) -> type[Trainer[Any]] | None:
    """It is None for a document that names no trainer, such as a file that is only extended."""
    found = {kind: key for kind in trainers().values() for key in kind.keys if key in document}
    if len(found) > 1:
        first, second, *_ = found.values()
        raise SpecError((second,), f"a study has either {first} or {second}, not both.")
    return next(iter(found), None)
