"""What the probes of a study's envs can find. docs/findings.md describes each code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Code = Literal[
    "unseeded-episodes",
    "learning-wrapper",
    "wrapper-reward",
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
    "repaired",
]


@dataclass(frozen=True)
class Finding:
    """A note: the score is right all the same. With the code `repaired`, it tells what tune does to make it so."""

    code: Code
    message: str  # It tells what was seen, what that does to the result, and the line to write.


class Misleading(Finding):
    """A stop: only the user knows the cure. A new study runs only if `silence` names the code."""


def unsilenced(warnings: Sequence[dict[str, str]], silence: Sequence[str]) -> list[dict[str, str]]:
    """A study stores its repairs among its warnings, and they are left out here."""
    return [warning for warning in warnings if warning["code"] not in (*silence, "repaired")]


def repairs_in(warnings: Sequence[dict[str, str]]) -> list[str]:
    return [warning["message"] for warning in warnings if warning["code"] == "repaired"]


def repair_lines(repairs: Sequence[str]) -> list[str]:
    return [f"Repaired: {repair}." for repair in repairs]


def warning_lines(warnings: Sequence[dict[str, str]]) -> list[str]:
    return [f"Warning ({warning['code']}): {warning['message']}" for warning in warnings]
