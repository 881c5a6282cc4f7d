"""What the probes of a study's envs can find. docs/findings.md describes each code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Code = Literal[
    "unseeded-episodes",
    "learning-wrapper",
    "shared-state",
    "global-seed",
    "observation-space",
    "dropped-observation",
    "same-holdout",
    "score-scale",
    "identical-episodes",
    "vector-reset",
    "one-instance",
    "tuned-baseline",
    "slow-env",
    "failing-draws",
    "out-of-time",
    "nothing-learnt",
    "seed-ignored",
    "metric-unseen",
]
# The score would mislead, and only the user knows the cure. A new study runs only if `silence` names the code.
STOPS: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str  # what was seen, what it does to the result, and the line to write


def unsilenced(warnings: Sequence[dict[str, str]], silence: Sequence[str]) -> list[dict[str, str]]:
    return [warning for warning in warnings if warning["code"] not in silence]


def warning_lines(warnings: Sequence[dict[str, str]]) -> list[str]:
    return [f"Warning ({warning['code']}): {warning['message']}" for warning in warnings]
