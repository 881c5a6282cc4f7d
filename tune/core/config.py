"""A resolved config: everything that one run needs, and no distribution. Each trainer adds its own keys."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    model_serializer,
    model_validator,
)

from tune.core.errors import KeyPath
from tune.core.objective import Constraint, Metric, Objective, ScoreRule
from tune.core.validation import Count, Number, Positive, Section, Seed

FORMAT_VERSION = 2
# These two hold under `budget.grow`.
NOMINAL_LONGEST_SHARE = 1 / 8  # A run of this share of the study's time plays all the test episodes.
TRAINING_SHARE = 0.85  # The rest of a run goes to its start and its tests.


def _switch(value: Any) -> Any:
    try:
        return value if value == "auto" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"must be auto, true or false, not {value!r}") from None


Switch = Annotated[bool | Literal["auto"], BeforeValidator(_switch)]


class Scenario(Section):
    seed: Seed | None = Field(default=None, description="The episode's seed.")
    options: dict[str, Any] | None = Field(default=None, description="They are passed to the env's `reset`.")


class EvaluationSettings(Section):
    count: Annotated[Count, Field(le=1000)] = Field(
        default=10, description="Evaluations in a run. `algo: auto` sizes it to their cost."
    )
    episodes: Annotated[Count, Field(le=100000)] = Field(
        default=10, description="Test episodes in an evaluation. `algo: auto` sizes it to their cost."
    )
    deterministic: Switch = Field(
        default="auto",
        description="Test the agent by its likeliest actions, and not by sampling. `auto` tries both, and takes "
        "sampling if that scores clearly better. An exported agent acts in the same way.",
    )
    score: ScoreRule = Field(
        default="best",
        description="Which evaluations give a run's score. `tail` is the mean of the last three.",
    )
    seed: Seed = Field(
        default=1_000_000, description="Test episode i resets with this seed + i, in every trial."
    )
    metric: Metric = Field(
        default=Metric(), description="What is scored. By default it is the episode's reward."
    )
    objectives: list[Metric] = Field(
        default=[],
        description="Two or three metrics to trade off, in place of `metric`, each with its goal. The study finds "
        "the trials that no other beats in all of them. The first names the winner, and is the cost.",
    )
    record: list[Metric] = Field(
        default=[], description="Further metrics to store and show, each written like `metric`."
    )
    constraints: list[Constraint] = Field(
        default=[], description="Bounds on metrics, such as `[{info: drawdown, max: 0.25}]`."
    )
    scenarios: list[Scenario] = Field(
        default=[], description="These episodes, once each, in place of `episodes`."
    )
    holdout_scenarios: list[Scenario] = Field(
        default=[],
        description="The holdout's episodes, written like `scenarios`. One without a `seed` gets a new one in each "
        "run.",
    )
    max_steps: Count | None = Field(
        default=None,
        description="Cut a longer test episode, with a warning. By default, an env that never ends is cut at 10,000 "
        "steps, and an Atari game at 27,000.",
    )

    @model_validator(mode="before")
    @classmethod
    def _first_objective_is_the_metric(cls, data: Any) -> Any:
        objectives = data.get("objectives") if isinstance(data, dict) else None
        if not isinstance(objectives, list) or not objectives or "metric" in data:
            return data
        try:
            return data | {"metric": Metric.model_validate(objectives[0])}
        except ValidationError:  # It is reported at the key that the user wrote.
            return data

    @model_validator(mode="after")
    def _objectives_differ(self) -> Self:
        names = [each.name for each in self.objectives]
        if names and not 2 <= len(names) <= 3:
            raise ValueError(f"objectives takes two or three metrics, not {len(names)}. For one, use metric")
        if len(set(names)) < len(names):
            raise ValueError(f"two objectives have the same name: {', '.join(names)}")
        if names and self.metric.model_dump() != self.objectives[0].model_dump():
            raise ValueError("give either metric or objectives, not both")
        return self

    @model_serializer(mode="wrap")
    def _objectives_in_place_of_the_metric(self, dump: SerializerFunctionWrapHandler) -> Any:
        values = dump(self)
        if values.get("objectives"):
            values.pop("metric", None)
            written = [each.model_dump(exclude_none=True) for each in self.objectives]
            values["objectives"] = ["reward" if each == {"goal": "maximize"} else each for each in written]
        return values

    @model_validator(mode="after")
    def _names_are_unambiguous(self) -> Self:
        measured = [*self.metrics.values(), *([] if self.metric.logged else [Metric()])]
        sources = {(metric.name, metric.info, metric.method) for metric in measured}
        for what, some in (("a constraint", self.constraints), ("an objective", self.objectives)):
            for name in (each.name for each in some):
                if sum(source[0] == name for source in sources) > 1:
                    raise ValueError(f"{what} is on {name!r}, but two different metrics have that name")
        return self

    @property
    def objective(self) -> Objective:
        return Objective(self.metric, self.score, self.constraints, self.objectives[1:])

    @property
    def recorded(self) -> list[Metric]:
        """Those that are shown beside the score."""
        return list({each.name: each for each in [*self.objectives[1:], *self.record]}.values())

    @property
    def metrics(self) -> dict[KeyPath, Metric]:
        """All that each episode is measured by, each at the key that names it."""
        further = {
            "objectives": self.objectives,
            "record": self.record,
            "constraints": [constraint.metric for constraint in self.constraints],
        }
        first: dict[KeyPath, Metric] = {} if self.objectives else {("evaluation", "metric"): self.metric}
        return first | {
            ("evaluation", key, index): metric for key in further for index, metric in enumerate(further[key])
        }


class RunBudget(Section):
    timesteps: Count = Field(
        default=100_000,
        description="Training steps in a run. The last rollout may pass it. Under `total_hours`, the default is to "
        "fit the time.",
    )
    train_seconds: Positive | None = Field(
        default=None, description="In place of `timesteps`: the same CPU time for every run."
    )
    stop_at_reward: Number | Literal["auto"] | None = Field(
        default=None,
        description="Complete a run once its score reaches this. `auto` is the env's own threshold.",
    )


class Config(Section):
    trainer: ClassVar[str]  # This is the name of its trainer's module under tune.trainers.

    format: Literal[2] = Field(
        default=2,
        description="The version of this format. A file that says 1 keeps the defaults of that version.",
    )
    params: dict[str, Any] = Field(
        default={},
        description="The arguments of the algorithm, the script or the function. An algorithm's default is its "
        "shipped space, and `{}` means the library's defaults.",
    )
    budget: RunBudget = RunBudget()
    evaluation: EvaluationSettings = EvaluationSettings()
    files: list[str] = Field(
        default=[], description="Files, folders or patterns of data that travel with the study."
    )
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
