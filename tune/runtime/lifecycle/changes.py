"""What may change when a stored study is resumed, and what may not."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tune.core.config import FORMAT_VERSION
from tune.core.errors import KeyPath, dotted
from tune.search.choosing import planned_rounds
from tune.storage.studies import StoredStudy
from tune.study.bundling import Manifest
from tune.study.distributions import is_distribution
from tune.study.loading import StudyFile, value_at
from tune.study.merging import merge_documents
from tune.study.schema import Settings
from tune.study.space import SearchSpace

log = logging.getLogger("tune")
# These do not change what a trial is, so trials before and after stay comparable.
CHANGEABLE = (
    *("budget.trials", "budget.hours", "budget.total_hours"),
    *("budget.memory_mb", "budget.checkpoint_seconds"),
    *("confirm", "confirm.runs", "confirm.holdout", "confirm.timesteps", "confirm.baseline"),
    *("keep.agents", "keep.video", "keep.tensorboard"),
)
_PATHS = {name: tuple(name.split(".")) for name in CHANGEABLE}
_UNSET = "(not set)"


def present_defaults(space: SearchSpace) -> dict[str, Any]:
    """Stored with a new study, so that it keeps them when a later version has others."""
    fixed: dict[str, Any] = {"pruner": True, "seed": True, "budget": set(), "evaluation": {"count", "score"}}
    if space.trainer.fixed_length:  # A script sets its own length and runs its own episodes.
        fixed["budget"] |= {"timesteps"}
        fixed["evaluation"] |= {"episodes", "deterministic", "seed"}
    defaults = Settings().model_dump(include=fixed)
    defaults["budget"] |= {} if space.distributions else {"trials": 1}  # There is only one config to try.
    return defaults | {"sampler": {"name": space.settings.sampler.name}, "format": FORMAT_VERSION}


def flagged_by(overrides: Sequence[dict[str, Any]]) -> list[str]:
    """The changeable settings that these overrides set or delete."""

    def touches(tree: Any, path: KeyPath) -> bool:
        return (
            not path or not isinstance(tree, dict) or (path[0] in tree and touches(tree[path[0]], path[1:]))
        )

    return [name for name, path in _PATHS.items() if any(touches(override, path) for override in overrides)]


def written_in(file: StudyFile) -> list[Any]:
    """All that the user wrote about what a trial is. While it stays the same, so does the study."""
    layers = [
        _fixed_part(layer) if isinstance(layer, dict) else layer for layer in [*file.layers, *file.overrides]
    ]
    return [layer for layer in layers if layer]


def _fixed_part(document: dict[str, Any]) -> dict[str, Any]:
    fixed = {key: value for key, value in document.items() if key not in ("confirm", "keep", "silence")}
    if isinstance(budget := fixed.pop("budget", None), dict):
        budget = {key: value for key, value in budget.items() if f"budget.{key}" not in CHANGEABLE}
    return fixed | ({"budget": budget} if budget else {})


def refused_changes(
    study: StoredStudy, document: dict[str, Any], written: list[Any] | None, manifest: Manifest
) -> Iterator[str]:
    if written is None or written != study.written:
        before, after = _leaves(study.space), _leaves(study.space_of(document))
        for path in dict.fromkeys([*before, *after]):
            old, new = before.get(path, _UNSET), after.get(path, _UNSET)
            if old != new and not any(path[: len(free)] == free for free in [*_PATHS.values(), ("silence",)]):
                yield f"{dotted(path)}: {_shown(old)} -> {_shown(new)}"
    old_files = study.manifest["hashes"]
    for name in sorted(old_files.keys() | manifest.hashes.keys()):
        if old_files.get(name) != manifest.hashes.get(name) and not manifest.leaves_behind(name):
            change = (
                "is new" if name not in old_files else "has changed" if name in manifest.hashes else "is gone"
            )
            yield f"the file {name} {change}"


def _leaves(space: SearchSpace) -> dict[KeyPath, Any]:
    """Every value by its path, with the settings' defaults filled in, so that spelling one out is no change."""

    def leaves(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        if (
            isinstance(value, dict)
            and not is_distribution(value)
            and (value or len(path) != 2 or path[0] != "tasks")
        ):
            for key, item in value.items():
                yield from leaves(item, (*path, key))
        else:
            yield path, value

    fields = space.trainer.config_type.model_fields
    defaults = {key: field.default for key, field in fields.items() if isinstance(field.default, str | int)}
    return dict(leaves(defaults | space.document | space.settings.model_dump(), ()))


def _shown(value: Any) -> str:
    return value if value is _UNSET else json.dumps(value, ensure_ascii=False)[:120]


def flagged_earlier(study: StoredStudy) -> Sequence[str]:
    return CHANGEABLE if study.flagged is None else study.flagged


def changed_document(
    study: StoredStudy, given: dict[str, Any], flagged: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """The stored document with the given one's changeable settings, and the names of those that flags now hold.

    All else stays as stored, down to the order of a choice's labels, which Optuna depends on.
    """
    offered = _with_settings(study.document, given, CHANGEABLE)
    offered = merge_documents(offered, {"silence": given.get("silence")})
    held = _still_held(study, offered, [name for name in flagged_earlier(study) if name not in flagged])
    document = _with_settings(offered, study.document, held)
    stays, asked = (_values(study.space_of(each).settings) for each in (document, offered))
    for name in held:
        if name in asked and stays.get(name) != asked[name]:
            log.warning(
                "%s stays at %s, since leaving out a flag lowers nothing. To change it, add --set %s=%s.",
                *(name, _shown(stays.get(name)), name, _shown(asked[name])),
            )
    return document, [*held, *flagged]


def _still_held(study: StoredStudy, offered: dict[str, Any], left_out: Sequence[str]) -> list[str]:
    """A flag that is left out holds its setting, unless the file gives at least as much of everything without it."""

    def amounts(holding: Sequence[str]) -> dict[str, float]:
        return _amounts(study.space_of(_with_settings(offered, study.document, holding)).settings)

    held = [name for name in CHANGEABLE if name in left_out]
    file_confirms = SearchSpace(offered).settings.confirm is not None
    for name in [name for name in reversed(held) if file_confirms or not name.startswith("confirm.")]:
        others = [other for other in held if other != name]
        without_it = amounts(others)
        if all(without_it.get(key, 0) >= amount for key, amount in amounts(held).items()):
            held = others
    return held


def _with_settings(document: dict[str, Any], source: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    confirms = SearchSpace(source).settings.confirm is not None
    for name in names:
        section, _, key = name.partition(".")
        value = value_at(source, _PATHS[name])
        if name == "confirm":
            own = document.get("confirm")
            document = document | {"confirm": confirms and (own if isinstance(own, dict) else {})}
        elif value != value_at(document, _PATHS[name]) and (section != "confirm" or confirms):
            without = merge_documents(
                document, {section: {key: None}}
            )  # a baseline replaces the last one whole
            document = merge_documents(without, {section: {key: value}})
    return document


def _amounts(settings: Settings) -> dict[str, float]:
    """How much a study gives of each thing. With no limit, it is infinite."""
    budget, confirm, keep = settings.budget, settings.confirm, settings.keep
    amounts = {
        "trials": budget.total_trials or math.inf,
        "hours": budget.hours or math.inf,
        "total hours": budget.total_hours or math.inf,
        "memory": budget.memory_mb or math.inf,
        "agents": keep.agents,
        "video": keep.video,
        f"logs in {keep.tensorboard}": keep.tensorboard is not None,
    }
    if confirm:
        rounds = planned_rounds(settings, budget.total_trials or 0)
        amounts |= {"confirm": 1, "rounds": rounds, "holdout": confirm.holdout}
        amounts["final length"] = confirm.timesteps or 0
        amounts[f"baseline {confirm.baseline!r}"] = confirm.baseline is not None
    return amounts


def _values(settings: Settings) -> dict[str, Any]:
    dumped = settings.model_dump(exclude_none=True)
    values = {name: value_at(dumped, path) for name, path in _PATHS.items()}
    values |= {"budget.trials": settings.budget.total_trials, "confirm": settings.confirm is not None}
    if values["confirm.baseline"] == {"env": {}}:
        values["confirm.baseline"] = "defaults"
    return {
        name: value for name, value in values.items() if settings.confirm or not name.startswith("confirm.")
    }


def announce_changes(before: Settings, after: Settings) -> None:
    old, new = _values(before), _values(after)
    for name in CHANGEABLE:
        if name in new and old.get(name, new[name]) != new[name]:
            log.info("%s: %s -> %s", name, _shown(old.get(name)), _shown(new[name]))
