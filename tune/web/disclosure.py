"""Apply the rule of core/privacy.py to what the pages and optuna-dashboard's API hold."""

import dataclasses
from typing import Any

from tune.core.privacy import HIDDEN, Audience, Disclosure
from tune.results.status import Status
from tune.storage.studies import StoredStudy
from tune.study.distributions import Choice

OWNER_ONLY = "This needs the link that `tune dashboard` printed, which holds its key."
# A guest reads these attributes of a trial. Any other may quote the study's file, its code or its data.
_PUBLIC_ATTRIBUTES = frozenset(
    {"outcome", "phase", "of_trial", "retry_of", "resumed", "task", "tasks", "seed", "worker"}
    | {"timesteps", "cpu_seconds", "holdout_score", "metrics"}
)


def disclosure_of(study: StoredStudy, audience: Audience) -> Disclosure:
    searched = study.space.distributions.values()
    labels = {str(label) for each in searched if isinstance(each, Choice) for label in each.options}
    names = {study.name, study.space.settings.evaluation.metric.name, *study.manifest["hashes"]}
    return Disclosure(audience, study.document, labels | names)


def disclosed(status: Status, shown: Disclosure) -> Status:
    confirmed = status.confirmed
    if confirmed and (baseline := confirmed.baseline):
        baseline = dataclasses.replace(baseline, description=shown.theirs(baseline.description))
        confirmed = dataclasses.replace(confirmed, baseline=baseline)
    return dataclasses.replace(
        status,
        reason=status.reason and shown.theirs(status.reason),
        confirmed=confirmed,
        warnings=[warning | {"message": shown.theirs(warning["message"])} for warning in status.warnings],
        repairs=list(map(shown.theirs, status.repairs)),
        workers=[
            dataclasses.replace(worker, refusal=worker.refusal and shown.theirs(worker.refusal))
            for worker in status.workers
        ],
    )


def for_guests(record: dict[str, Any]) -> dict[str, Any]:
    """One of optuna-dashboard's studies or trials, whichever program wrote it."""
    record = record | {
        "user_attrs": [
            each if each["key"] in _PUBLIC_ATTRIBUTES else each | {"value": HIDDEN}
            for each in record["user_attrs"]
        ]
    }
    record.pop("form_widgets", None)
    if record.get("note", {}).get("body"):
        record["note"] = record["note"] | {"body": OWNER_ONLY}
    for key in record.keys() & {"artifacts", "plotly_graph_objects"}:
        record[key] = []
    for key in record.keys() & {"trials", "best_trials"}:
        record[key] = [for_guests(trial) for trial in record[key]]
    return record
