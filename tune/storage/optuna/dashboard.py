"""What we need of optuna-dashboard beyond its pages. It is slow to import, and most workers never need it."""

import optuna

from tune.storage.database import Database


def save_note(db: Database, optuna_id: int, markdown: str) -> None:
    import optuna_dashboard

    with db.transaction():
        name = db.optuna.get_study_name_from_id(optuna_id)
        optuna_dashboard.save_note(optuna.load_study(study_name=name, storage=db.optuna), markdown)


def forget_importances() -> None:
    from optuna_dashboard._importance import param_importance_cache

    param_importance_cache.clear()
