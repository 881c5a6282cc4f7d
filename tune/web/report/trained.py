"""The values that the winner really trained with, which need not be those that were drawn."""

from dataclasses import dataclass
from typing import Any

from tune.core.errors import KeyPath
from tune.core.privacy import Disclosure
from tune.storage import runs
from tune.storage.database import Database
from tune.study.distributions import draw_tree, parse_tree
from tune.study.places import holds, value_in
from tune.study.tasks import TaskName
from tune.web.report.findings import Findings
from tune.web.report.parameters import shown_value


@dataclass(frozen=True)
class Setting:
    name: str
    trained: str
    drawn: str | None  # if that reads otherwise
    searched_over: str


def trained_settings(db: Database, findings: Findings, shown: Disclosure) -> list[Setting]:
    """Each searched value, and any other parameter that was changed before training."""
    if findings.winner is None:
        return []
    space, params = findings.study.space, findings.winner.params or {}
    drawn = space.values_of(params)
    first_runs = {run.task: run for run in reversed(findings.search_runs[findings.winner.id])}
    documents = {task: runs.details(db, run.id).config for task, run in reversed(first_runs.items())}
    trained = {task: _plain(document) for task, document in documents.items() if document}

    places = space.searched_places(params)
    for config in trained.values():
        for name, value in config.get("params", {}).items():
            searched = any(place[:2] == ("params", name) for place in places)
            is_default_policy = name == "policy" and name not in drawn["params"]  # every config is given one
            if not searched and not is_default_policy and value != drawn["params"].get(name):
                places["params", name] = name
    if space.settings.budget.train_seconds:
        places["budget", "timesteps"] = "budget.timesteps"

    settings = []
    for place, name in places.items():
        is_timed = place == ("budget", "timesteps") and name not in params  # Its steps were never written.
        own = shown_value(value_in(drawn, place)) if holds(drawn, place) and not is_timed else None
        value = _in_words(trained, place) or own or ""
        label = shown_value(params[name]) if name in params else own
        searched_over = space.distributions[name].describe() if name in params else ""
        drawn_as = None if label in (None, value) else shown.ours(str(label))
        if shown.audience != "guest":
            settings.append(Setting(name, shown.ours(value), drawn_as, searched_over))
        elif name in params:  # A choice's label may stand for a secret, and any other value may be one.
            settings.append(Setting(name, str(label), None, searched_over))
    return settings


def _plain(document: dict[str, Any]) -> dict[str, Any]:
    """Without the `{value: ...}` in which a study file wraps some values."""
    return dict(draw_tree(parse_tree(document, (), ()), lambda found: None))


def _in_words(trained: dict[TaskName, dict[str, Any]], place: KeyPath) -> str:
    """Empty if no config holds it, as when it is a default or has been translated."""
    values = {
        task: shown_value(value_in(config, place)) for task, config in trained.items() if holds(config, place)
    }
    if len(set(values.values())) > 1:
        return ", ".join(f"{value} on {task}" for task, value in values.items())
    return next(iter(values.values()), "")
