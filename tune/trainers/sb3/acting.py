"""Settle `evaluation.deterministic: auto`: does the agent score best by its likeliest actions, or by sampling?

A run is tested in both ways, and reports the curve and keeps the agent of the better one. So its resolved
config, which names that way, trains to the same curve.
"""

import dataclasses
import json
import math

from sb3_contrib import ARS
from stable_baselines3 import TD3

from tune.core.records import Evaluation
from tune.storage.folders.run_folder import Files
from tune.storage.folders.run_record import RunRecord

WINS_TO_SETTLE = 2  # After this many, sampling is no longer tried, since it doubles the cost of a test.
STANDARD_ERRORS = 2  # Sampling must lead by this much, or its luck would be taken for skill.
_STATE, _OTHER = "acting.json", "other_"


def can_sample(algorithm: type) -> bool:
    return not issubclass(algorithm, TD3 | ARS)


class WaysOfActing:
    """`reported` is the run's own record, and always holds the way that leads."""

    def __init__(self, reported: RunRecord, deterministic: bool, tries_both: bool) -> None:
        self.reported = reported
        self.deterministic = deterministic
        self._other = self._empty_record() if tries_both else None

    def _empty_record(self) -> RunRecord:
        return dataclasses.replace(self.reported, evaluations=[], best_agent={})

    @property
    def records(self) -> dict[bool, RunRecord]:
        """Those that are still tested, by whether they act deterministically."""
        other = {not self.deterministic: self._other} if self._other else {}
        return {self.deterministic: self.reported} | other

    def add(self, evaluations: dict[bool, Evaluation]) -> str | None:
        """Record each way's next evaluation. If the other way now leads, it returns the reason."""
        for way, record in self.records.items():
            record.evaluations.append(
                dataclasses.replace(evaluations[way], number=len(record.evaluations) + 1)
            )
        if not self._other:
            return None
        greedy, sampled = self.records[True], self.records[False]
        reason = None
        if _clearly_leads(sampled, greedy) == self.deterministic:
            scores = (f"{_best(record).score:.6g}" for record in (sampled, greedy))
            reason = "sampled actions have scored {}, and the likeliest ones {}".format(*scores)
            self._swap(self._other)
        if self.deterministic and _greedy_wins(self.reported, self._other) >= WINS_TO_SETTLE:
            self._other = None
        return reason

    def _swap(self, other: RunRecord) -> None:
        own, self.deterministic = self.reported, not self.deterministic
        own.evaluations, other.evaluations = other.evaluations, own.evaluations
        own.best_agent, other.best_agent = other.best_agent, own.best_agent

    def files(self) -> Files:
        """What a checkpoint needs, beside the reported record."""
        other = self._other
        state = {
            "deterministic": self.deterministic,
            "other": other and [e.as_row() for e in other.evaluations],
        }
        agent = {_OTHER + name: content for name, content in other.best_agent.items()} if other else {}
        return agent | {_STATE: json.dumps(state).encode()}

    def restore(self, files: Files) -> None:
        state = json.loads(files.get(_STATE, "{}"))
        self.deterministic = state.get("deterministic", self.deterministic)
        self._other = None if state.get("other") is None else self._empty_record()
        if self._other:
            self._other.evaluations = list(map(Evaluation.from_row, state["other"]))
            self._other.best_agent = {
                name.removeprefix(_OTHER): content
                for name, content in files.items()
                if name.startswith(_OTHER)
            }


def _best(record: RunRecord) -> Evaluation:
    return min(record.evaluations, key=lambda each: record.settings.objective.as_cost(each.score))


def _clearly_leads(sampled: RunRecord, greedy: RunRecord) -> bool:
    if not (sampled.feasible_rewards and greedy.feasible_rewards):
        return bool(sampled.feasible_rewards)
    episodes = len(greedy.settings.scenarios) or greedy.settings.episodes
    error = math.hypot(_best(sampled).std, _best(greedy).std) / math.sqrt(episodes)
    return sampled.cost < greedy.cost - STANDARD_ERRORS * error


def _greedy_wins(greedy: RunRecord, sampled: RunRecord) -> int:
    """A tie counts too, unless no score has moved yet: then neither way has shown what it can do."""
    cost, first = greedy.settings.objective.as_cost, greedy.evaluations[0].score
    return len(
        {
            ours.timesteps
            for ours, theirs in zip(greedy.evaluations, sampled.evaluations, strict=True)
            if cost(ours.score) < cost(theirs.score) or ours.score == theirs.score != first
        }
    )
