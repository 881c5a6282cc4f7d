"""The summary that the dashboard shows as a study's note, above whatever people have added to it."""

import logging
import re

from tune.core.errors import TuneError
from tune.core.findings import warning_lines
from tune.results.advice import read_advice
from tune.results.status import read_status
from tune.results.summary import outcome_counts, result_lines
from tune.storage.database import Database
from tune.storage.optuna.dashboard import read_note, save_note
from tune.storage.outages import translating_errors
from tune.storage.studies import StoredStudy, confirmation_id

log = logging.getLogger("tune")
_ON_CONFIRMATION = (
    "These are the search's finalists, run again on new seeds. A run's `phase` and `of_trial` say what it repeats. "
    "Trial numbers below are those of the search."
)
_RUNNING = "The study is running. Its result is written here when it ends."
# How the lines begin that name a result, in a note from before tune kept a record of its own.
_RESULT_LINE = re.compile(
    r"## Result|(Best trial|Confirmed winner|Baseline|Trials): |Tuning (helped|did not help)|The data cannot tell"
    r"|These are the search's finalists"
)


def write_note(db: Database, study: StoredStudy) -> None:
    """It runs in the transaction that ends, pauses or resumes a study, so only a fault of the database may raise."""
    try:
        with translating_errors(db.name):
            lines = _markdown_lines(db, study)
    except TuneError:
        raise
    except Exception as error:
        log.warning("The dashboard's note on %s was not written: %r", study.name, error)
        return
    _replace_our_lines(db, study.optuna_id, lines)
    if (optuna_id := confirmation_id(db, study)) is not None:
        _replace_our_lines(db, optuna_id, [_ON_CONFIRMATION, *lines])


def _replace_our_lines(db: Database, optuna_id: int, lines: list[str]) -> None:
    note, earlier = read_note(db, optuna_id)
    theirs = "\n".join(
        line
        for line in note.splitlines()
        if not (_RESULT_LINE.match(line) if earlier is None else line in earlier)
    ).strip("\n")
    save_note(db, optuna_id, "\n\n".join(filter(None, [*lines, theirs])), lines)


def _markdown_lines(db: Database, study: StoredStudy) -> list[str]:
    if study.life.state == "running":
        return [_RUNNING]
    status = read_status(db, study)
    lines = [*result_lines(status), f"Trials: {outcome_counts(status)}.", *filter(None, [status.reason])]
    lines += warning_lines(status.warnings)
    paragraphs = ["## Result", *map(_as_plain_markdown, lines)]
    if advice := read_advice(db, study, status):
        paragraphs += ["## Advice", *map(_as_plain_markdown, advice)]
    return paragraphs


def _as_plain_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#|~$!])", r"\\\1", " ".join(text.split()))
