"""A study's page: written to a file as the report, or served as its live page."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

from tune.core.config import RunBudget
from tune.core.objective import SCORE_MEANINGS
from tune.core.privacy import Audience, Disclosure
from tune.results import summary
from tune.results.advice import read_advice
from tune.results.front import searched_scores
from tune.results.status import Status, read_status
from tune.results.winner import agent_runs
from tune.search.rounds import task_scores
from tune.storage import trials
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.folders.writing import versions_comment
from tune.storage.studies import StoredStudy
from tune.web.disclosure import disclosed, disclosure_of
from tune.web.report import answers, curves, effort, figures, front, parameters, plotting
from tune.web.report.findings import Findings, read_findings
from tune.web.report.importances import MIN_TRIALS, importances
from tune.web.report.standing import command, standing
from tune.web.report.trained import trained_settings
from tune.web.report.troubles import read_troubles
from tune.web.report.workers import running_curves
from tune.web.templating import render

MAX_LEADERS = 10
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


def study_page(
    db: Database, study: StoredStudy, audience: Audience = "reader", known: str | None = None
) -> bytes:
    """The results take far longer to read than the status. They are left out if `known` is still their version."""
    space, shown = study.space, disclosure_of(study, audience)
    configs = [
        config for task in space.tasks.names for config in space.probes_by_method(task)
    ] + space.probes()
    methods = list(dict.fromkeys(config.method for config in configs))
    with db.reading():
        status = disclosed(read_status(db, study), shown)
        version = f"{audience}-{_version(study, status)}"
        running = running_curves(db, study, status)
        best = trials.numbered(db, study.id, status.best.trial) if status.best else None
        results = {} if version == known else _results(db, read_findings(db, study, status), shown, methods)
    stands = standing(status)
    return render(
        "study",
        live=audience != "reader",
        audience=audience,
        shown=shown,
        study=study,
        status=status,
        standing=stands,
        learning=answers.is_it_learning(study, status, best),
        end=answers.when_will_it_end(status, stands),
        to_do=answers.what_to_do(study, status, stands),
        command=functools.partial(command, status),
        summary=summary,
        methods=methods,
        problems=sorted({config.problem for config in configs} - {*methods}),
        length=_length([config.budget for config in configs if _has_length(study, config.budget)]),
        grows=space.settings.budget.grows,
        refusals=_refusals(status),
        running=running,
        version=version,
        versions=versions_comment(study.versions),
        **results,
    )


def _refusals(status: Status) -> dict[str, list[str]]:
    """The workers, by why they refuse."""
    found: dict[str, list[str]] = {}
    for worker in status.workers:
        if worker.refusal:
            found.setdefault(worker.refusal, []).append(worker.id)
    return found


def _has_length(study: StoredStudy, budget: RunBudget) -> bool:
    """A script runs for as long as it likes, unless the study gives it a length."""
    return study.space.trainer.fixed_length or "timesteps" in budget.model_fields_set


def _length(budgets: Sequence[RunBudget]) -> str:
    """How long a run trains. A task may give steps where the study gives seconds."""
    steps = sorted({budget.timesteps for budget in budgets if not budget.train_seconds})
    parts = [
        f"{seconds:g} CPU seconds" for seconds in {budget.train_seconds for budget in budgets} if seconds
    ]
    if steps:
        parts.append(f"{steps[0]:,}{f' to {steps[-1]:,}' if steps[1:] else ''} steps")
    return " or ".join(parts)


def _version(study: StoredStudy, status: Status) -> str:
    facts = (
        study.token,
        study.life,
        study.document,
        status.outcomes,
        status.extra_runs_done,
        status.confirmed,
        status.learnt_nothing,
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _results(db: Database, findings: Findings, shown: Disclosure, methods: list[str]) -> dict[str, Any]:
    study, status, winner = findings.study, findings.status, findings.winner
    space, evaluation = study.space, findings.evaluation
    spent = findings.cpu(*findings.own)
    unit, unit_seconds = next((unit for unit in _UNITS if spent >= 2 * unit[1]), _UNITS[-1])
    shares, tried = importances(findings), effort.read_effort(findings, methods)
    agents = agent_runs(db, study, winner) if winner else {}
    filmed = kept.holders(db, study.id)["video"]
    small = [(task, status.metric) for task in space.tasks.names if not space.tasks.is_plain]
    recorded = [(task, metric.name) for metric in evaluation.record for task in space.tasks.names]

    def by_task(pairs: list[tuple[Any, str]]) -> list[tuple[Any, str, plotting.Figure]]:
        drawn = ((task, metric, curves.of_runs(findings, task, metric, small=True)) for task, metric in pairs)
        return [(task, metric, figure) for task, metric, figure in drawn if figure]

    return {
        "findings": findings,
        "effort": tried,
        "score_by_length": tried and effort.score_by_length(findings, tried, methods),
        "troubles": read_troubles(db, findings),
        "leaders": [(trial, findings.recorded(trial)) for trial in findings.best_first[:MAX_LEADERS]],
        "suffix": "zip" if study.manifest["hashes"] else "yaml",
        "spent": spent,
        "score": SCORE_MEANINGS[evaluation.score],
        "settings": trained_settings(db, findings, shown),
        "task_scores": task_scores(findings.search_runs[winner.id], space) if winner else {},
        "has_agent": agents.keys() >= set(space.tasks.names),
        "videos": {task: run.id for task, run in reversed(agents.items()) if run.id in filmed},
        "advice": read_advice(db, study, status),
        "front": front.figures(findings, searched_scores(db, study)),
        "holdout": figures.holdout(findings),
        "finalists": figures.finalists(findings),
        "curves": curves.of_trials(findings),
        "task_curves": by_task(small),
        "recorded": by_task(recorded),
        "constraints": [
            (bounds, drawn)
            for bounds in evaluation.constraints
            if (drawn := figures.constraint(findings, bounds))
        ],
        # Where runs grow, only the last few are completed, and all of those took the same time.
        "progress": None if space.settings.budget.grows else figures.progress(findings, unit, unit_seconds),
        "cost": None if space.settings.budget.grows else figures.cost(findings),
        "cpu": lambda seconds: f"{seconds / unit_seconds:,.1f} {unit}",
        "importances": shares,
        "min_trials": MIN_TRIALS,
        "panels": parameters.panels(
            findings, sorted(space.distributions, key=lambda name: -shares.get(name, 0))
        ),
        "most": {"finalists": figures.MAX_FINALISTS, "curves": curves.MAX_SMALL_CURVES},
        "colors": plotting,
    }
