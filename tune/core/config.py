"""A resolved config: everything that one run needs, and no distribution. Each trainer adds its own keys."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from tune.core.errors import KeyPath
from tune.core.objective import Constraint, Metric, Objective, ScoreRule
from tune.core.validation import Count, Number, Positive, Section, Seed

FORMAT_VERSION = 2


def _switch(value: Any) -> Any:
    try:
        return value if value == "auto" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"must be auto, true or false, not {value!r}") from None


Switch = Annotated[bool | Literal["auto"], BeforeValidator(_switch)]


class Scenario(Section):
    seed: Seed | None = None
    options: dict[str, Any] | None = None


class EvaluationSettings(Section):
    count: Annotated[Count, Field(le=1000)] = 10
    episodes: Annotated[Count, Field(le=100_000)] = 10
    deterministic: Switch = Field(
        "auto",
        description="Test the agent by its likeliest actions, and not by sampling. `auto` tries both, and takes "
        "sampling if that scores clearly better. An exported agent acts in the same way.",
    )
    score: ScoreRule = "best"
    seed: Seed = 1_000_000
    metric: Metric = Metric()
    record: list[Metric] = []
    constraints: list[Constraint] = []
    scenarios: list[Scenario] = []
    holdout_scenarios: list[Scenario] = []
    max_steps: Count | None = None

    @model_validator(mode="after")
    def _constraints_are_unambiguous(self) -> Self:
        measured = [*self.metrics.values(), *([] if self.metric.logged else [Metric()])]
        sources = {(metric.name, metric.info, metric.method) for metric in measured}
        for name in (constraint.metric.name for constraint in self.constraints):
            if sum(source[0] == name for source in sources) > 1:
                raise ValueError(f"a constraint is on {name!r}, but two different metrics have that name")
        return self

    @property
    def objective(self) -> Objective:
        return Objective(self.metric, self.score, self.constraints)

    @property
    def metrics(self) -> dict[KeyPath, Metric]:
        """All that each episode is measured by, each at the key that names it."""
        further = {
            "record": self.record,
            "constraints": [constraint.metric for constraint in self.constraints],
        }
        return {("evaluation", "metric"): self.metric} | {
            ("evaluation", key, index): metric for key in further for index, metric in enumerate(further[key])
        }


class RunBudget(Section):
    timesteps: Count = 100_000
    train_seconds: Positive | None = None  # a run turns it into timesteps before it trains
    stop_at_reward: Number | Literal["auto"] | None = None


class Config(Section):
    trainer: ClassVar[str]  # This is the name of its trainer's module under tune.trainers.

    format: Literal[2] = 2
    params: dict[str, Any] = {}
    budget: RunBudget = RunBudget()
    evaluation: EvaluationSettings = EvaluationSettings()
    files: list[str] = []
    seed: Seed = 0

    @property
    def method(self) -> str:
        """What trains, such as an algorithm's or a script's name."""
        raise NotImplementedError

    @property
    def problem(self) -> str:
        """What it is scored on. Scores on different problems do not share a scale."""
        return self.method

    @property
    def conditions(self) -> object:
        """What else must be equal for two scores on its problem to be compared."""
        return None

    @property
    def title(self) -> str:
        return self.method if self.problem == self.method else f"{self.method} on {self.problem}"

    @property
    def details(self) -> list[str]:
        """What else a person who watches the run would want to know."""
        return []

    @property
    def repairs(self) -> list[str]:
        """What a run had to change in its problem before it could train on it, in words."""
        return []

    def to_document(self) -> dict[str, Any]:
        """The config as a study file, which reads back as the same config."""
        raise NotImplementedError

    def with_timesteps(self, timesteps: int) -> Self:
        budget = self.budget.model_copy(update={"timesteps": timesteps, "train_seconds": None})
        return self.model_copy(update={"budget": budget})
