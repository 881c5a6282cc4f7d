"""The keys of a study file, with their types and defaults."""

import pkgutil
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from tune.core.config import EvaluationSettings, RunBudget
from tune.core.findings import Code
from tune.core.validation import Count, NotBool, OneOrMore, Positive, Section, Seed, short_for
from tune.study.goals import higher_is_better

Aggregate = Literal["mean", "min", "iqm"]
# The samplers are listed and not imported, since every run reads this schema and none needs Optuna.
SAMPLERS = tuple(
    each.name for each in pkgutil.iter_modules([str(Path(__file__).parents[1] / "search/samplers")])
)


class Budget(RunBudget):
    trials: Annotated[Count, Field(le=1_000_000)] | None = None
    hours: Positive | None = None
    total_hours: Positive | None = None
    trial_seconds: Positive | None = None
    memory_mb: Count | None = None
    checkpoint_seconds: Positive = 300
    grow: Annotated[list[Literal["train_seconds", "episodes"]], OneOrMore] = Field(
        default=[],
        description="With `train_seconds` here, that is only the least length of a run: the first runs are short, "
        "and the better configs run again for longer, to fill `total_hours`. With `episodes` too, short runs "
        "play fewer test episodes.",
    )

    @property
    def grows(self) -> bool:
        """Runs grow only where they are sized by time, and there is a deadline to size them by."""
        return bool("train_seconds" in self.grow and self.train_seconds and self.total_hours)

    @property
    def total_trials(self) -> int | None:
        """None when only the clock ends the search."""
        return self.trials or (None if self.hours or self.total_hours else 30)


class Sampler(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")  # further keys go to the sampler's class
    name: Literal[SAMPLERS] = "auto"  # type: ignore[valid-type]


class Pruner(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    name: Literal["auto", "median", "hyperband", "halving", "none"] = "auto"


class Baseline(Section):
    """What replaces the winner's settings. Empty, it stands for the library's defaults."""

    algo: str | None = None
    params: dict[str, Any] | None = None
    env: dict[str, Any] = {}


class Confirm(Section):
    runs: Annotated[int, NotBool, Field(ge=0, le=100_000)] | None = None
    holdout: Annotated[int, NotBool, Field(ge=0, le=1000)] = 5
    timesteps: Count | None = Field(
        default=None,
        description="The length of the holdout and baseline runs, on every task. Schedules stretch to it. "
        "By default they are as long as the search's runs.",
    )
    baseline: Annotated[
        Baseline | None,
        BeforeValidator(lambda value: {} if value in ("defaults", "default") else _expand_switch(value)),
    ] = None


def _expand_switch(value: Any) -> Any:
    if value in (False, "no", "off"):
        return None
    return {} if value in (True, "yes", "on") else value


class Keep(Section):
    agents: Annotated[int, NotBool, Field(ge=0, le=100)] = 3
    video: bool = False
    tensorboard: str | None = None


class Settings(Section):
    """The keys that steer the search and are the same for every trial."""

    budget: Budget = Budget()
    evaluation: EvaluationSettings = EvaluationSettings()
    sampler: Annotated[Sampler, short_for("name")] = Sampler()
    pruner: Annotated[Pruner, short_for("name")] = Pruner()
    confirm: Annotated[Confirm | None, BeforeValidator(_expand_switch)] = Confirm()
    enqueue: Annotated[
        list[dict[str, Any]], BeforeValidator(lambda value: [] if value == "auto" else value)
    ] = []
    keep: Keep = Keep()
    silence: Annotated[list[Code], OneOrMore] = []
    aggregate: Aggregate = "mean"
    seeds_per_trial: Annotated[Count, Field(le=100)] = 1
    seed: Seed = 0

    @field_validator("evaluation")
    @classmethod
    def _goals_are_clear(cls, evaluation: EvaluationSettings) -> EvaluationSettings:
        for each in evaluation.objectives:
            if "goal" not in each.model_fields_set and not higher_is_better(each.name):
                source = next(iter(each.model_dump(exclude_none=True)))
                raise ValueError(
                    f"the goal of the objective {each.name} is unclear. "
                    f"Write {{{source}: {each.name}, goal: minimize}}, or goal: maximize"
                )
        return evaluation

    @field_validator("pruner")
    @classmethod
    def _sees_every_objective(cls, pruner: Pruner, info: ValidationInfo) -> Pruner:
        evaluation = info.data.get("evaluation")
        if evaluation and evaluation.objectives and pruner.name not in ("auto", "none"):
            raise ValueError(
                f"{pruner.name} sees only the first objective, and would stop trials that are good in the others. "
                "Use auto or none"
            )
        return pruner

    @property
    def final_timesteps(self) -> int | None:
        """The length of the holdout and baseline runs, unless it is that of the search's runs."""
        return self.confirm.timesteps if self.confirm else None
