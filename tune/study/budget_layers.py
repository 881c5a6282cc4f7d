"""Which of a budget's rival keys holds, when the layers of a study file give both."""

from collections.abc import Sequence
from typing import Any

from tune.core.errors import SpecError
from tune.study.merging import merge_documents


def with_budget_settled(document: dict[str, Any], own_layers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`own_layers` are the user's files and flags, the last on top, without any shipped study below them."""
    if not isinstance(budget := document.get("budget"), dict):
        return document
    given = [
        {key for key, value in layer["budget"].items() if value is not None}
        for layer in own_layers
        if isinstance(layer.get("budget"), dict)
    ]
    dropped = []
    if "total_hours" in budget and not any("trials" in keys for keys in given):
        dropped.append("trials")  # a shipped study's would end it long before its time
    lengths = [found for keys in given if (found := keys & {"timesteps", "train_seconds"})]
    if "train_seconds" in budget and lengths:
        if len(lengths[-1]) > 1:
            raise SpecError(
                ("budget", "train_seconds"), "it takes the place of timesteps. Give only one of them."
            )
        dropped += {"timesteps", "train_seconds"} - lengths[-1]
    return merge_documents(document, {"budget": dict.fromkeys(dropped)}) if dropped else document
