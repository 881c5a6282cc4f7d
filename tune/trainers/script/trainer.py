"""Answer what the rest of tune asks of a trainer, for a command or a function."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from tune.core.config import Config
from tune.core.errors import KeyPath, SpecError
from tune.core.findings import Finding
from tune.core.messages import Emit, FolderJob
from tune.core.records import Job, RunResult, RunSpec
from tune.core.trainer import Document, Trainer, TryOut
from tune.core.versions import installed_versions
from tune.study.distributions import Choice, Verbatim, distributions_in, draw_tree
from tune.study.merging import merge_values
from tune.study.space import SearchSpace
from tune.study.sweeps import refuse_sweep_values
from tune.study.tasks import TaskName
from tune.trainers.script import checking, command, keeping
from tune.trainers.script.config import (
    ScriptConfig,
    build_config,
    refuse_inapplicable_keys,
    require_clear_goal,
    with_params,
)
from tune.trainers.script.sources import Sources


class ScriptTrainer(Trainer[SearchSpace]):
    keys = ("command", "function")
    config_type = ScriptConfig
    task_keys = ("params",)
    fixed_length = False

    @classmethod
    def default_layer(cls, document: Document, layers: Sequence[Document]) -> Document:
        refuse_inapplicable_keys(document)  # Only here is it known which keys the user wrote.
        evaluation = document.get("evaluation", {})
        if "function" not in document or not isinstance(evaluation, dict) or "objectives" in evaluation:
            return {}
        metric = evaluation.get("metric", {})
        is_unnamed = isinstance(metric, dict) and metric.keys() <= {"goal"}
        return {"evaluation": {"metric": {"name": "score"}}} if is_unnamed else {}

    @classmethod
    def files(cls, document: Document, workdir: Path) -> Iterable[Path]:
        for program in command.split(document.get("command", []))[:1]:
            if (
                not Path(program).is_absolute()
                and (workdir / program).parent.with_name("pyvenv.cfg").exists()
            ):
                problem = f"a virtual environment cannot travel. Write {workdir / program}, or activate it."
                raise SpecError(("command",), problem)
        return Sources(document, workdir).files

    def trees(self, parsed: Document) -> Document:
        self._params = params = parsed.get("params", {})
        if not isinstance(params, dict):
            raise SpecError(("params",), "must map each parameter's name to a value or a distribution.")
        refuse_sweep_values(self.space.document.get("params"), ("params",))
        require_clear_goal(self.space.objective.metric, ("evaluation", "metric"))
        self._names = set(_names_in(params))
        searched = {found.name for found in distributions_in(params)}
        for task, changes in self.space.tasks.by_name.items():
            own = dict(command.flattened(changes.params, groups=True))
            self._names |= own.keys()
            for name in searched & own.keys():
                raise SpecError(
                    ("tasks", str(task), "params"), f"{name} is searched, so a task cannot set it."
                )
        return parsed

    def build(self, values: Document) -> Config:
        config = build_config(values)
        # An export with tasks keeps the placeholders of the options that its trial did not take.
        if self.space.distributions or not self.space.tasks.named:
            command.require_known(config.command or (), self._names)
        is_told = not config.command or "timesteps" in command.placeholders(config.command)
        if self.space.settings.final_timesteps and (not is_told or "timesteps" in self._names):
            cure = "Set it in budget.timesteps, and pass it with {timesteps}."
            raise SpecError(("confirm", "timesteps"), f"the script is never told its length. {cure}")
        return with_params(config, config.command, config.params)

    def baseline(self, winner: Config, task: TaskName) -> Config:
        """The script chooses the searched parameters. The fixed ones stay, since they may define the problem."""
        params = merge_values(_fixed_part(self._params), self._baseline_params())
        params = merge_values(params, self.space.tasks.by_name[task].params)
        try:
            return with_params(
                cast(ScriptConfig, winner), command.split(self.space.document.get("command")), params
            )
        except SpecError as error:
            raise SpecError((), f"{error.problem} Give its default under confirm.baseline.params.") from error

    def describe_baseline(self, document: Document, task: TaskName) -> str:
        given = ", ".join(
            f"{name} {json.dumps(value)}" for name, value in command.flattened(self._baseline_params())
        )
        return f"{self.space.probes(task)[0].method} with {given or 'its own defaults'}"

    def _baseline_params(self) -> Document:
        confirm = self.space.settings.confirm
        return (confirm and confirm.baseline and confirm.baseline.params) or {}

    def check(self, workdir: Path, try_out: TryOut, thorough: bool) -> list[Finding]:
        return checking.Check(self.space, workdir, try_out, thorough).findings()

    @classmethod
    def preload(cls, key: str) -> None:
        installed_versions(["rl-tune"])

    @classmethod
    def run(cls, job: Job, emit: Emit) -> RunResult:
        if isinstance(job, checking.BriefRun):
            return checking.run_briefly(job)
        if isinstance(job, FolderJob):
            return keeping.train_into_folder(job, emit)
        assert isinstance(job, RunSpec)
        return keeping.train_for_study(job, emit)


def _names_in(tree: Any, path: KeyPath = ()) -> Iterator[str]:
    """The dotted name of each value that any draw may have."""
    if isinstance(tree, Choice):
        for option in tree.options.values():
            yield from _names_in(option, path)
    elif isinstance(tree, Verbatim):
        yield from _names_in(tree.value, path)
    elif isinstance(tree, dict):
        for key, item in tree.items():
            yield ".".join(map(str, (*path, key)))
            yield from _names_in(item, (*path, key))


def _fixed_part(tree: dict[str, Any]) -> Document:
    fixed = {}
    for key, item in tree.items():
        if not any(distributions_in(item)):
            fixed[key] = draw_tree(item, lambda found: None)
        elif isinstance(item, dict) and (part := _fixed_part(item)):
            fixed[key] = part
    return fixed
