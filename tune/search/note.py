"""The summary that the dashboard shows as a study's note."""

import re

import optuna

from tune.search.results import read_status
from tune.search.summary import outcome_counts, result_lines
from tune.storage.database import Database
from tune.storage.studies import StoredStudy


def write_note(db: Database, study: StoredStudy) -> None:
    from optuna_dashboard import save_note  # only the worker that ends a study needs it

    status = read_status(db, study)
    lines = [*result_lines(status), f"Trials: {outcome_counts(status)}.", *filter(None, [study.reason])]
    body = "\n\n".join(["## Result", *map(_as_plain_markdown, lines)])
    with db.transaction():
        save_note(optuna.load_study(study_name=study.name, storage=db.optuna), body)


def _as_plain_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#|~$!])", r"\\\1", " ".join(text.split()))
