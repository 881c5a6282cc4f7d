"""The summary that the dashboard shows as a study's note."""

import logging
import re

from tune.config.findings import warning_lines
from tune.errors import TuneError
from tune.search.results.advice import MAX_LEADERS, advise
from tune.search.results.status import read_status
from tune.search.results.summary import outcome_counts, result_lines
from tune.storage import trials
from tune.storage.database import Database
from tune.storage.optuna.dashboard import save_note
from tune.storage.outages import translating_errors
from tune.storage.studies import StoredStudy, confirmation_id

log = logging.getLogger("tune")
_ON_CONFIRMATION = (
    "These are the search's finalists, run again on new seeds. A run's `phase` and `of_trial` say what it repeats. "
    "Trial numbers below are those of the search."
)


def write_note(db: Database, study: StoredStudy) -> None:
    """It runs in the transaction that ends a study, so only a fault of the database may raise."""
    try:
        with translating_errors(db.name):
            body = _markdown(db, study)
    except TuneError:
        raise
    except Exception as error:
        log.warning("The dashboard's note on %s was not written: %r", study.name, error)
        return
    save_note(db, study.optuna_id, body)
    if (optuna_id := confirmation_id(db, study)) is not None:
        save_note(db, optuna_id, f"{_ON_CONFIRMATION}\n\n{body}")


def _markdown(db: Database, study: StoredStudy) -> str:
    status = read_status(db, study)
    lines = [*result_lines(status), f"Trials: {outcome_counts(status)}.", *filter(None, [status.reason])]
    lines += warning_lines(status.warnings)
    paragraphs = ["## Result", *map(_as_plain_markdown, lines)]
    if advice := advise(study.space, status.outcomes, trials.best(db, study.id, MAX_LEADERS)):
        paragraphs += ["## Advice", *map(_as_plain_markdown, advice)]
    return "\n\n".join(paragraphs)


def _as_plain_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#|~$!])", r"\\\1", " ".join(text.split()))
