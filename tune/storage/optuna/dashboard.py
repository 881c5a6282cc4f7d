"""What we need of optuna-dashboard beyond its pages.

Its import takes over a second, and a worker writes the note under the study's lock. So notes are read and
written here, in the dashboard's own format: numbered pieces of text, and a version that each save raises.
"""

import json
import math
from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from tune.storage.database import Database
from tune.storage.optuna import tables, trials

_OUR_LINES = "tune:note"
_VERSION, _PIECE = "dashboard:note_ver", "dashboard:note_str:"
_PIECE_LENGTH = 2045


def read_note(db: Database, optuna_id: int) -> tuple[str, list[str] | None]:
    """A study's note, and the lines of it that tune last wrote. Older versions kept no record of those."""
    with db.reading():
        stored = db.optuna.get_study_system_attrs(optuna_id)
    return "".join(_pieces(stored)), stored.get(_OUR_LINES)


def save_note(db: Database, optuna_id: int, markdown: str, our_lines: list[str]) -> None:
    with db.transaction():
        stored = db.optuna.get_study_system_attrs(optuna_id)
        changes = {_VERSION: stored.get(_VERSION, 0) + 1, _OUR_LINES: our_lines}
        # Optuna cannot remove an attribute, so the further pieces of a longer note become empty.
        for index in range(max(math.ceil(len(markdown) / _PIECE_LENGTH), len(_pieces(stored)))):
            changes[f"{_PIECE}{index}"] = markdown[index * _PIECE_LENGTH : (index + 1) * _PIECE_LENGTH]
        for key, value in changes.items():
            db.optuna.set_study_system_attr(optuna_id, key, value)


def _pieces(stored: dict[str, Any]) -> list[str]:
    return [stored[f"{_PIECE}{index}"] for index in range(sum(key.startswith(_PIECE) for key in stored))]


def shown_trial(db: Database, optuna_id: int, number: int) -> dict[str, Any]:
    """In the form that the dashboard's pages read."""
    from optuna_dashboard._serializer import serialize_frozen_trial

    with db.reading():
        notes = db.optuna.get_study_system_attrs(optuna_id)
        return serialize_frozen_trial(optuna_id, trials.read(db, optuna_id, number), notes)


def texts_by_trial(
    db: Database, optuna_ids: Collection[int], key: str, trial_ids: Collection[int] | None = None
) -> dict[int, str]:
    """One attribute of these studies' trials, or of some of them, where it is not empty."""
    rows, trial = tables.user_attributes.c, tables.trials.c
    query = select(rows.trial_id, rows.value_json).where(
        rows.key == key, rows.trial_id == trial.trial_id, trial.study_id.in_(optuna_ids)
    )
    with db.reading() as connection:
        found = connection.execute(query if trial_ids is None else query.where(rows.trial_id.in_(trial_ids)))
        return {trial_id: str(value) for trial_id, text in found if (value := json.loads(text))}


def forget_importances() -> None:
    from optuna_dashboard._importance import param_importance_cache

    param_importance_cache.clear()
