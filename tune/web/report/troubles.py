"""What went wrong in a study's runs, in the words of its trainer."""

from collections import Counter
from dataclasses import dataclass

from tune.storage import attempts, runs
from tune.storage.database import Database
from tune.storage.optuna.dashboard import texts_by_trial
from tune.web.report.findings import Findings

MAX_FAILURES = 10
MAX_NOTICES = 5


@dataclass(frozen=True)
class Failure:
    outcome: str
    reason: str
    count: int
    run: str  # This names the latest such run.
    details: str | None  # It is the end of that run's output, or else its traceback.


@dataclass(frozen=True)
class Troubles:
    notices: list[tuple[str, int]]  # Each has the count of the trials and later runs that gave it.
    failures: list[Failure]  # These are the most frequent.
    reasons: int


def read_troubles(db: Database, findings: Findings) -> Troubles:
    study = findings.study
    mirrors = [each for each in (study.optuna_id, study.confirmation_id) if each is not None]
    tried = attempts.all_of(db, study.id)
    failed = [each for each in tried if each.outcome not in (None, "completed", "pruned")]
    counts = Counter((each.outcome, each.reason) for each in failed)
    latest = {(each.outcome, each.reason): each for each in failed}
    shown = [(latest[kind], count) for kind, count in counts.most_common(MAX_FAILURES)]
    ids = [each.optuna_id for each, _ in shown]
    details = texts_by_trial(db, mirrors, "traceback", ids) | texts_by_trial(db, mirrors, "output", ids)
    notices, own = texts_by_trial(db, mirrors, "warning"), {each.optuna_id for each in tried}
    by_id = {run.id: run for run in runs.with_ids(db, [each.run_id for each, _ in shown])}
    return Troubles(
        Counter(text for trial, text in notices.items() if trial in own).most_common(MAX_NOTICES),
        [
            Failure(
                str(each.outcome),
                each.reason or "",
                count,
                by_id[each.run_id].label(each.number),
                details.get(each.optuna_id),
            )
            for each, count in shown
        ],
        len(counts),
    )
