"""Change how the dashboard's pages see a trial. Nothing stored changes."""

from collections.abc import Callable
from typing import Any

_SHOWN_FIRST = ("outcome", "reason")  # a trial's page shows six attributes without scrolling


def readable_trials(view: Callable[..., Any]) -> Callable[..., Any]:
    """A Bottle plugin."""

    def changed_view(**arguments: Any) -> Any:
        answer = view(**arguments)
        for trial in answer.get("trials", []) if isinstance(answer, dict) else []:
            trial["user_attrs"].sort(key=lambda attribute: attribute["key"] not in _SHOWN_FIRST)
            reached = [
                step["value"] for step in trial["intermediate_values"] if isinstance(step["value"], float)
            ]
            # Only completed trials have a cost, but the pages draw no curve for a trial without a value.
            if trial["state"] == "Pruned" and reached:
                trial.setdefault("values", reached[-1:])
        return answer

    return changed_view
