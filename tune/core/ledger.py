"""The ledger's records, which storage reads and writes, and from which the search decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

# An agent run trains the winner's trial again, when no other run of it has kept an agent.
Phase = Literal["search", "confirm", "holdout", "baseline", "agent"]
LATER_PHASES: tuple[Phase, ...] = ("confirm", "holdout", "baseline", "agent")
FINAL_PHASES: tuple[Phase, ...] = ("holdout", "baseline")  # These give the scores that are reported.
# The agents of these are trained with their trial's config.
PHASES_WITH_AGENTS: tuple[Phase, ...] = ("search", "confirm", "holdout", "agent")
Stage = Literal["search", "confirm", "holdout", "ended"]
Pause = Literal["stopped", "halted"]
State = Literal["running", "finished", "stopped", "halted"]

FAILURES = ("diverged", "timed_out", "infeasible", "crashed")
COUNTED = ("completed", "pruned", *FAILURES)  # These outcomes use the budget.
RETRIED = ("lost", "interrupted")  # After these the run is tried again.

RoundLengths = dict[str | None, float]  # These are the seconds that a run takes on each task.


def count_settled(by_outcome: Mapping[Any, int]) -> int:
    return sum(by_outcome[outcome] for outcome in COUNTED)


@dataclass(frozen=True)
class Trial:
    """One drawn config. Its outcome is None while it is open, and one of RETRIED while it waits for a worker."""

    number: int
    params: dict[str, Any] | None = None
    outcome: str | None = None
    rewards: list[float] | None = None  # This is its curve, in the metric's units.
    cost: float | None = None
    mean_cost: float | None = None
    violation: float | None = None
    reason: str | None = None
    was_winner: bool = False
    ended_at: float | None = None
    other_curves: list[list[float | None]] | None = None  # These are of the objectives after the first.
    seconds: float | None = None  # Under `budget.grow`, each of its runs is to take so long.
    shorter_id: int | None = None  # It repeats that trial's config.
    # A trial that only Optuna's tables hold has none of these four.
    id: int = 0
    study_id: int = 0
    slot: int = 0
    optuna_id: int = 0
    # Only a History fills in these two.
    cpu_seconds: float | None = None
    guide_merit: float | None = None  # It comes from another study, where it stood so high among the trials.

    @property
    def label(self) -> str:
        return f"trial {self.number}"


@dataclass(frozen=True)
class Run:
    """One training of a config on one task with one seed. Its outcome is None until an attempt settles it."""

    id: int
    trial_id: int | None
    trial: int | None  # This is that trial's number.
    phase: Phase
    slot: int
    task: str | None = None
    repeat: int = 0
    running: bool = False
    outcome: str | None = None
    reason: str | None = None
    rewards: list[float] | None = None
    violations: list[float] | None = None
    cost: float | None = None
    mean_cost: float | None = None
    holdout_score: float | None = None
    holdout_metrics: dict[str, float | None] | None = None
    agent_failed: bool = False
    references: dict[str, float] | None = None
    pruner_notes: dict[str, Any] | None = None
    timesteps: int | None = None  # This is its planned length, unless it is as long as the search's runs.
    other_curves: list[list[float | None]] | None = None  # These are of the objectives after the first.

    def label(self, number: int) -> str:
        """`number` is that of the Optuna trial which shows it."""
        place = [*filter(None, [self.task]), *([f"seed {self.repeat + 1}"] if self.repeat else [])]
        if self.phase not in ("search", "baseline"):
            place.insert(0, f"trial {self.trial}")
        name = f"trial {number}" if self.phase == "search" else f"{self.phase} run {number}"
        return f"{name} ({', '.join(place)})" if place else name


class History(Protocol):
    """A study's search so far, with the trials that other Optuna clients have added."""

    def trials(self) -> Sequence[Trial]: ...

    def runs(self) -> Sequence[Run]: ...


@dataclass(frozen=True)
class LifeCycle:
    """Where a study stands. A pause leaves its stage as it is."""

    stage: Stage = "search"
    pause: Pause | None = None
    reason: str | None = None  # This is why it halted, or ended without a result.
    confirm_rounds: int = 0
    winner: int | None = None  # This is a trial's number.
    crashes_since: float = 0.0

    @property
    def state(self) -> State:
        return self.pause or ("finished" if self.stage == "ended" else "running")


@dataclass(frozen=True)
class Timing:
    """What a study's runs have cost so far, in seconds on the clock."""

    used: float = 0.0  # So much of `total_hours` has passed.
    workers: int = 1
    rounds: dict[int, RoundLengths] = field(default_factory=dict)  # They are by trial number, the best first.
    leader_id: int | None = None
    baseline: RoundLengths = field(default_factory=dict)  # It has the tasks on which the baseline has begun.
    holdout: dict[int, RoundLengths] = field(default_factory=dict)  # These differ under `confirm.timesteps`.
