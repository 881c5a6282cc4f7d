"""Store an attempt's agent, video or checkpoint. Failing to never costs a result."""

import logging

from tune.errors import TuneError
from tune.search.lifecycle.claim import Claim
from tune.storage import attempts
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway, DatabaseFull, patiently
from tune.text import as_file_name

log = logging.getLogger("tune")
# An upload that breaks the connection every time, as by exhausting the server's memory, is given up.
MAX_UPLOADS = 3


def upload(db: Database, claim: Claim, kind: kept.Kind, content: bytes | None) -> bool:
    """Whether it is stored."""
    if content is None:
        return False
    stem = "agent" if claim.run.task is None else f"agent_{as_file_name(claim.run.task)}"
    for _ in range(MAX_UPLOADS):
        patiently(lambda: attempts.is_wanted(db, claim.attempt))  # an outage uses up no try
        try:
            kept.save(db, claim.attempt, kind, content, stem)
            return True
        except TuneError as error:
            problem = error
            if isinstance(error, DatabaseFull) or not isinstance(error, DatabaseAway):
                break
    log.warning("The %s of %s was not stored: %s", kind, claim.label, problem)
    return False
