"""The keys of a study with `command` or `function`, and how plain values become its resolved config."""

import re
import shlex
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from tune.core.config import Config
from tune.core.errors import KeyPath, SpecError
from tune.core.objective import Metric
from tune.core.validation import validated
from tune.study.goals import higher_is_better
from tune.study.merging import as_document
from tune.trainers.script import command

_NO_EPISODES = "the script runs its own episodes, and tune only reads the metric that it reports."
_INAPPLICABLE: dict[KeyPath, str] = {
    **{
        ("evaluation", key): _NO_EPISODES
        for key in ("episodes", "deterministic", "seed", "scenarios", "holdout_scenarios", "max_steps")
    },
    (
        "budget",
        "train_seconds",
    ): "tune cannot turn seconds into a script's steps. budget.trial_seconds limits a run.",
    (
        "budget",
        "checkpoint_seconds",
    ): "tune cannot save a script's state, so a run that is lost starts again.",
    ("keep", "video"): "tune cannot film a script's agent. A video that it writes into {out} is kept.",
    ("confirm", "baseline", "algo"): "a script's baseline has only params.",
    ("confirm", "baseline", "env"): "a script's baseline has only params.",
}
_LAUNCHER = re.compile(r"env|(ba|z|da)?sh|python[\d.]*|uv|run|node|julia|Rscript|perl|ruby|-.*|\w+=.*")
Words = Annotated[list[str], BeforeValidator(command.split), Field(min_length=1)]


class ScriptConfig(Config):
    trainer = "script"

    command: Words | None = Field(
        default=None,
        description="The program to run, as text or a list of words. No shell reads it. `{args}`, `{NAME}`, `{seed}`, "
        "`{timesteps}` and `{out}` are filled in for each run.",
    )
    function: str | None = Field(
        default=None,
        description="A Python function, as `train.py:main`. It gets the parameters as keyword arguments, and `seed`, "
        "`out` and `timesteps` if it names them. It returns a score, or yields one for each evaluation.",
    )
    wandb: bool | None = Field(
        default=None,
        description="Whether tune stands in for the `wandb` package, so that `wandb.config` holds the parameters "
        "and `wandb.log` reports the metric. By default it does if the script imports it.",
    )
    _has_other_length: bool = False  # It is true of a run that is to be longer or shorter than its trial's.

    @property
    def method(self) -> str:
        if self.function:
            return PurePath(self.function).name
        words = [PurePath(word).name for word in self.command or () if re.fullmatch(r"[^\s{}]+", word)]
        return next(
            (word for word in words if not _LAUNCHER.fullmatch(word)), words[0] if words else "command"
        )

    @property
    def length(self) -> int | None:
        """The steps of a whole run, if the study says."""
        return self.budget.timesteps if "timesteps" in self.budget.model_fields_set else None

    def with_timesteps(self, timesteps: int) -> Self:
        config = super().with_timesteps(timesteps)
        config._has_other_length = bool(self.function) and timesteps != self.length
        return config

    def to_document(self) -> dict[str, Any]:
        values = self.model_dump(exclude_defaults=True) | self.model_dump(
            include={"format", "params", "seed"}
        )
        if self.command:
            plain = " ".join(
                word if re.fullmatch(r"[\w{}=./:+-]+", word) else shlex.quote(word) for word in self.command
            )
            values["command"] = self.command if "\\\n" in plain else plain
        metric = self.evaluation.metric
        values["evaluation"] = values.get("evaluation", {}) | self.evaluation.model_dump(
            include={"count", "score"}
        )
        if not self.evaluation.objectives:
            values["evaluation"]["metric"] = {"name": metric.name, "goal": metric.goal}
        values["budget"] = values.get("budget", {}) | ({"timesteps": self.length} if self.length else {})
        return as_document(values, self.trainer)


def build_config(values: dict[str, Any]) -> ScriptConfig:
    config = validated(ScriptConfig, values)
    if bool(config.command) == bool(config.function):
        raise SpecError(("function",), "a study has either command or function, not both.")
    if config.function and not re.fullmatch(r".+\.py:[\w.]+|[\w.]+[:.]\w[\w.]*(?<!\.py)", config.function):
        raise SpecError(
            ("function",), f"{config.function!r} is not like train.py:main or package.module:main."
        )
    if config.budget.stop_at_reward == "auto":
        raise SpecError(
            ("budget", "stop_at_reward"), "auto is an env's own threshold. For a script, give a number."
        )
    for path, metric in config.evaluation.metrics.items():
        if metric.info or metric.method:
            raise SpecError(
                path, f"a script has no env to ask. Write {{name: {metric.name}}}, as it reports it."
            )
    if "timesteps" in command.placeholders(config.command or ()) and "timesteps" not in config.params:
        return config.with_timesteps(config.budget.timesteps)
    return config


def with_params(config: ScriptConfig, words: list[str] | None, params: dict[str, Any]) -> ScriptConfig:
    """`words` are the study's. The config's own have no placeholder for a parameter that it lacks."""
    return config.model_copy(
        update={"command": words and command.without_absent(words, params), "params": params}
    )


def refuse_inapplicable_keys(document: dict[str, Any]) -> None:
    for path, reason in _INAPPLICABLE.items():
        value: Any = document
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None and (path != ("keep", "video") or value):
            raise SpecError(path, f"this key applies only to a study with env: {reason}")


def require_clear_goal(metric: Metric, path: KeyPath) -> None:
    if "goal" not in metric.model_fields_set and not higher_is_better(metric.name):
        raise SpecError(
            path,
            f"the goal is unclear: {metric.name} may not be better when it is higher. "
            f"Write {{name: {metric.name}, goal: minimize}}, or goal: maximize.",
        )
