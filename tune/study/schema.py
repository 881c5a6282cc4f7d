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
    trials: Annotated[Count, Field(le=1000000)] | None = Field(
        default=None,
        description="The study's total, over all workers and restarts. It is 30 unless `hours` or `total_hours` is "
        "set, and 1 if nothing is searched.",
    )
    hours: Positive | None = Field(
        default=None,
        description="Start no trial once trials have been running for this long. Confirmation comes on top.",
    )
    total_hours: Positive | None = Field(
        default=None, description="End by then, with a confirmed winner. `--time` sets it."
    )
    trial_seconds: Positive | None = Field(default=None, description="End a run that takes longer.")
    memory_mb: Count | None = Field(
        default=None,
        description="End a run whose processes use more, not counting the libraries that they share.",
    )
    checkpoint_seconds: Positive = Field(default=300, description="How often a run saves a checkpoint.")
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
    name: Literal[SAMPLERS] = Field(  # type: ignore[valid-type]
        default="auto",
        description="`sampler: tpe` is short for this. Further keys are the sampler's options: `n_startup_trials` "
        "and `cost_weight` for `auto`, and Optuna's for the others.",
    )


class Pruner(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    name: Literal["auto", "median", "hyperband", "halving", "none"] = Field(
        default="auto",
        description="`pruner: none` is short for this. Further keys are options of Optuna's class.",
    )


class Baseline(Section):
    """What replaces the winner's settings. Empty, it stands for the library's defaults."""

    algo: str | None = Field(default=None, description="By default, the winner's.")
    params: dict[str, Any] | None = Field(
        default=None, description="By default, the library's or the script's own."
    )
    env: dict[str, Any] = Field(default={}, description="Merged over the study's `env`.")


class Confirm(Section):
    runs: Annotated[int, NotBool, Field(ge=0, le=100000)] | None = Field(
        default=None,
        description="The runs on new seeds that the finalists share. By default it is a tenth of the trials, and 2 "
        "for 10 to 29. A deadline fills the time instead, and a front takes more.",
    )
    holdout: Annotated[int, NotBool, Field(ge=0, le=1000)] = Field(
        default=5,
        description="The winner's runs. Each one's best agent is scored on new episodes of `holdout_env`. `algo: "
        "auto` makes it 4.",
    )
    timesteps: Count | None = Field(
        default=None,
        description="The length of the holdout and baseline runs, on every task. Schedules stretch to it. "
        "By default they are as long as the search's runs.",
    )
    baseline: Annotated[
        Baseline | None,
        BeforeValidator(lambda value: {} if value in ("defaults", "default") else _expand_switch(value)),
    ] = Field(
        default=None,
        description="`defaults`, or a config file. It gets as many runs as the winner. Searched values under `env`, "
        "`test_env` and `callbacks` go back to their defaults.",
    )


def _expand_switch(value: Any) -> Any:
    if value in (False, "no", "off"):
        return None
    return {} if value in (True, "yes", "on") else value


class Keep(Section):
    agents: Annotated[int, NotBool, Field(ge=0, le=100)] = Field(
        default=3,
        description="How many of the best trials keep their agent. The winner and every holdout and baseline run do "
        "too.",
    )
    video: bool = Field(
        default=False, description="Also keep a film of up to 300 frames, which plays in the dashboard."
    )
    tensorboard: str | None = Field(
        default=None,
        description="A folder on each worker for TensorBoard logs, with a folder inside it for each study.",
    )


class Settings(Section):
    """The keys that steer the search and are the same for every trial."""

    budget: Budget = Budget()
    evaluation: EvaluationSettings = EvaluationSettings()
    sampler: Annotated[Sampler, short_for("name")] = Sampler()
    pruner: Annotated[Pruner, short_for("name")] = Pruner()
    confirm: Annotated[Confirm | None, BeforeValidator(_expand_switch)] = Field(
        default=Confirm(), description="`false` turns confirmation and the holdout off."
    )
    enqueue: Annotated[
        list[dict[str, Any]], BeforeValidator(lambda value: [] if value == "auto" else value)
    ] = Field(
        default=[],
        description="Configs to try first, by parameter name: `[{learning_rate: 0.001}]`. The rest of each is "
        "sampled. `auto` takes the first configs of `algo: auto`.",
    )
    keep: Keep = Keep()
    silence: Annotated[list[Code], OneOrMore] = Field(
        default=[], description="The codes of findings that are neither to show nor to stop the study."
    )
    aggregate: Aggregate = Field(
        default="mean",
        description="How the tasks' scores combine, after `range`. `min` takes the worst task. `iqm` drops the best "
        "and the worst quarter, rounded down.",
    )
    seeds_per_trial: Annotated[Count, Field(le=100)] = Field(
        default=1, description="A task's score is the mean over this many runs. It needs no `tasks`."
    )
    seed: Seed = Field(
        default=0,
        description="Each trial's training seed is derived from it. In an export it is that training seed.",
    )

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
