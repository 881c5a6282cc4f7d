"""Answer what the rest of tune asks of a trainer, for Stable-Baselines3. Importing this loads no torch."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from tune.core.config import Config
from tune.core.errors import KeyPath, SpecError
from tune.core.findings import Finding
from tune.core.messages import Emit
from tune.core.records import Job, RunResult
from tune.core.trainer import Document, Hint, Trainer, TryOut
from tune.storage.folders.run_folder import agent_paths
from tune.study.distributions import Choice, is_number
from tune.study.schema import Baseline
from tune.study.space import SearchSpace
from tune.study.tasks import TaskName
from tune.trainers.sb3 import baseline, sb2, sections
from tune.trainers.sb3.auto import study as auto
from tune.trainers.sb3.catalogue import ANY_ENV, AUTO, canonical_name, find_algorithm
from tune.trainers.sb3.checking import check_study
from tune.trainers.sb3.config import SB3Config, build_config
from tune.trainers.sb3.env_traits import with_searched_arguments
from tune.trainers.sb3.hints import hint_for
from tune.trainers.sb3.pace_job import run_seconds
from tune.trainers.sb3.python_export.job import script_of
from tune.trainers.sb3.reference_job import references_of
from tune.trainers.sb3.zoo.library_defaults import library_defaults

log = logging.getLogger("tune")


class SB3Trainer(Trainer[SearchSpace]):
    keys = ("env", "algo")
    config_type = SB3Config
    searchable = ("algo", "env", "test_env", "holdout_env", "params", "callbacks", "stages")
    libraries = ("stable-baselines3", "sb3-contrib", "gymnasium", "torch", "numpy", "numba")
    further_keys = ("params_by_algo",)
    task_keys = ("env", "test_env", "holdout_env", "evaluation")
    machine_keys = ("engine", "device")

    @classmethod
    def default_layer(cls, document: Document, layers: Sequence[Document]) -> Document:
        if document.get("algo", AUTO) == AUTO:
            return auto.default_layer(document)
        return {} if "params" in layers[0] else sections.shipped_params(document["algo"], layers)

    @classmethod
    def files(cls, document: Document, workdir: Path) -> Iterable[Path]:
        if not document.get("init_from"):
            return []
        model, statistics = agent_paths(Path(os.path.normpath(workdir / document["init_from"])))
        if not model.is_file():
            raise SpecError(("init_from",), f"{model} does not exist. Give a run folder or a .zip.")
        return [model, statistics] if statistics.is_file() else [model]

    @property
    def is_outline(self) -> bool:
        document = self.space.document
        return AUTO in (document.get("algo"), document.get("enqueue")) or auto.lacks_length(self.space)

    def written_out(self, workdir: Path, try_out: TryOut) -> Document:
        return auto.written_out(self.space, auto.look_at(self.space, workdir, try_out))

    def trees(self, parsed: Document) -> Document:
        sections.check_sections(self.space.document, parsed)
        if parsed["algo"] == AUTO:
            parsed["algo"] = Choice("algo", {ANY_ENV: ANY_ENV})
        parsed = with_searched_arguments(parsed, self.space)
        self._params = by_algo = sections.params_by_algo(self.space.document, parsed.pop("params", {}))
        if not isinstance(algo := parsed["algo"], Choice):
            return parsed | {"params": by_algo[canonical_name(algo)]}
        # The choice of the algorithm also chooses the parameters.
        options = {label: by_algo[canonical_name(name)] for label, name in algo.options.items()}
        return parsed | {"params": Choice(algo.name, options)}

    def build(self, values: Document) -> Config:
        return build_config(values)

    def implied_values(self, values: Document) -> Document:
        return {"env.n_envs": find_algorithm(values["algo"]).n_envs}

    def default_params(self, config: Config) -> Document:
        return library_defaults(config.method)

    def from_other_tool(self, name: str, value: Any) -> tuple[str, Any]:
        """RL Zoo samples one_minus_gamma and n_steps_pow."""
        if name.startswith("one_minus_") and is_number(value):
            return name.removeprefix("one_minus_"), 1 - value
        if name.endswith("_pow") and value in range(64):
            return name.removesuffix("_pow"), 2**value
        return name, value

    def hints(self) -> dict[str, Hint]:
        return {name: hint_for(name, list(self._params)) for name in self.space.distributions}

    def baseline(self, winner: Config, task: TaskName) -> Config:
        return baseline.baseline_config(self.space, self._params, cast(SB3Config, winner), task)

    def describe_baseline(self, document: Document, task: TaskName) -> str:
        confirm = self.space.settings.confirm
        return baseline.describe_baseline(
            (confirm and confirm.baseline) or Baseline(), document, self.untuned(task)
        )

    def untuned(self, task: TaskName) -> dict[KeyPath, str]:
        return baseline.untuned_in_baseline(self.space, task)

    def for_any_worker(self, config: Config) -> Config:
        if cast(SB3Config, config).device == "cpu":
            return config
        return config.model_copy(update={"device": self.space.document.get("device", "auto")})

    def check(self, workdir: Path, try_out: TryOut, thorough: bool) -> list[Finding]:
        drawn = map(self.space.values_of, self.space.corners if thorough else ())
        obsolete = {name for values in drawn for name in sb2.obsolete_arguments(values)}
        for name in sorted(obsolete):
            log.warning("Warning: %s no longer means anything and is ignored.", name)
        return check_study(self.space, workdir, try_out, thorough)

    def references(self, workdir: Path, try_out: TryOut) -> list[Document]:
        return references_of(self.space, workdir, try_out)

    def as_python(
        self,
        config: Config,
        comments: list[str],
        workdir: Path,
        files: Callable[[], str] | None,
        try_out: TryOut,
    ) -> str:
        return script_of(cast(SB3Config, config), comments, workdir, files, try_out)

    def run_seconds(self, workdir: Path, try_out: TryOut) -> list[float]:
        return run_seconds(self.space, workdir, try_out)

    def using_agent(self, folder: str) -> list[str]:
        return [] if self.space.tasks.named else [f"evaluate {folder}", f"record {folder}"]

    @classmethod
    def preload_key(cls, config: Config) -> str:
        """The algorithm whose kernels the job needs, if it needs any."""
        is_compiled = cast(SB3Config, config).engine != "sb3" and find_algorithm(config.method).compiled
        return config.method if is_compiled else ""

    @classmethod
    def preload(cls, key: str) -> None:
        from tune.trainers.sb3 import running

        running.preload(key)

    @classmethod
    def run(cls, job: Job, emit: Emit) -> RunResult:
        from tune.trainers.sb3 import running

        return running.run(job, emit)
