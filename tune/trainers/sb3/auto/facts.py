"""What random play shows of an env, from which its study is written."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from tune.core.messages import CheckJob
from tune.core.text import duration
from tune.trainers.sb3.config import SB3Config


@dataclass(frozen=True)
class LookJob(CheckJob[SB3Config]):
    seconds: float  # It plays for so long at most.


@dataclass(frozen=True)
class EnvFacts:
    actions: str  # This is the name of their space's class.
    dictionary: bool  # Its observations have named parts.
    images: bool
    masks: bool
    goals: bool  # It has what hindsight experience replay needs.
    sparse: bool  # Its reward seldom or never varied.
    hidden_state: bool  # Earlier observations tell more than the present one does.
    one_instance: bool
    episode_steps: int  # A random episode has about so many.
    test_steps: int  # A trained agent's episode is expected to have so many.
    step_seconds: float
    build_seconds: float

    def describe(self) -> str:
        kinds = {"Box": "continuous", "Discrete": "discrete"}
        found = {
            "images": self.images,
            "action masks": self.masks,
            "goals": self.goals,
            "a sparse reward": self.sparse,
            "hidden state": self.hidden_state,
        }
        parts = [
            f"{kinds.get(self.actions, self.actions)} actions",
            *(name for name in found if found[name]),
            f"episodes of about {self.episode_steps:,} random steps",
        ]
        if self.step_seconds > 1:
            return f"{', '.join(parts)}, and steps of {duration(self.step_seconds)}"
        return f"{', '.join(parts)}, and {float(f'{1 / self.step_seconds:.2g}'):,.0f} steps a second"


def of_all_tasks(each: Sequence[EnvFacts]) -> EnvFacts:
    """A study must suit its most demanding task."""
    most: dict[str, Any] = {
        field.name: max(getattr(facts, field.name) for facts in each) for field in fields(EnvFacts)
    }
    kinds = {facts.actions for facts in each}
    most |= {"actions": kinds.pop() if len(kinds) == 1 else "mixed", "goals": all(one.goals for one in each)}
    return EnvFacts(**most)
