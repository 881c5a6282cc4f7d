"""What we need of optuna-dashboard beyond its pages. It is slow to import, and most workers never need it."""

from typing import Any

import optuna

from tune.storage.database import Database
from tune.storage.optuna import trials

_OUR_LINES = "tune:note"


def read_note(db: Database, optuna_id: int) -> tuple[str, list[str] | None]:
    """A study's note, and the lines of it that tune last wrote. Older versions kept no record of those."""
    import optuna_dashboard

    with db.reading():
        ours = db.optuna.get_study_system_attrs(optuna_id).get(_OUR_LINES)
        return optuna_dashboard.get_note(_load(db, optuna_id)), ours


def save_note(db: Database, optuna_id: int, markdown: str, our_lines: list[str]) -> None:
    import optuna_dashboard

    with db.transaction():
        optuna_dashboard.save_note(_load(db, optuna_id), markdown)
        db.optuna.set_study_system_attr(optuna_id, _OUR_LINES, our_lines)


def shown_trial(db: Database, optuna_id: int, number: int) -> dict[str, Any]:
    """In the form that the dashboard's pages read."""
    from optuna_dashboard._serializer import serialize_frozen_trial

    with db.reading():
        notes = db.optuna.get_study_system_attrs(optuna_id)
        return serialize_frozen_trial(optuna_id, trials.read(db, optuna_id, number), notes)


def _load(db: Database, optuna_id: int) -> optuna.Study:
    return optuna.load_study(study_name=db.optuna.get_study_name_from_id(optuna_id), storage=db.optuna)


def forget_importances() -> None:
    from optuna_dashboard._importance import param_importance_cache

    param_importance_cache.clear()
