"""Fill in the report's template."""

import shlex
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from tune.config.files.writing import versions_comment
from tune.protocol.run_folder import write_atomically
from tune.search.results import summary
from tune.search.results.advice import advise
from tune.storage.database import Database
from tune.storage.studies import StoredStudy
from tune.text import number, printable
from tune.web.report import figures, parameters, plotting
from tune.web.report.findings import Findings, read_findings
from tune.web.report.importances import MIN_TRIALS, importances

_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


def write_report(db: Database, study: StoredStudy, path: Path) -> None:
    # A label may hold a lone surrogate, which UTF-8 cannot.
    write_atomically(path, render(read_findings(db, study)).encode(errors="replace"))


def render(findings: Findings) -> str:
    study, status = findings.study, findings.status
    total_cpu = findings.total_cpu
    unit, unit_seconds = next((unit for unit in _UNITS if total_cpu >= 2 * unit[1]), _UNITS[-1])
    shares = importances(findings)
    searched = sorted(study.space.distributions.values(), key=lambda found: -shares.get(found.name, 0))
    by_parameter = {found.name: parameters.score_against(findings, found) for found in searched}

    configs = [config for task in study.space.tasks.names for config in study.space.probes_by_algo(task)]
    configs += study.space.probes()

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tune.web.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "value": parameters.shown_value,
        "printable": printable,
        "shell": shlex.quote,
        "cpu": lambda seconds: f"{seconds / unit_seconds:,.1f} {unit}",
    }
    return environment.get_template("page.html.jinja").render(
        findings=findings,
        study=study,
        status=status,
        envs=sorted({config.env.id for config in configs}),
        timesteps=sorted({config.budget.timesteps for config in configs}),
        outcomes=summary.outcome_counts(status),
        verdict=status.confirmed
        and summary.confirmation_lines(status.confirmed, status.metric, status.measure),
        advice=advise(study.space, status.outcomes, findings.best_first),
        holdout=figures.holdout(findings),
        finalists=figures.finalists(findings),
        curves=figures.learning_curves(findings),
        progress=figures.progress(findings, unit, unit_seconds),
        importances=shares,
        min_trials=MIN_TRIALS,
        by_parameter={name: drawn for name, drawn in by_parameter.items() if drawn},
        most={
            "finalists": figures.MAX_FINALISTS,
            "curves": figures.MAX_CURVES,
            "points": parameters.MAX_POINTS,
        },
        colors=plotting,
        versions=versions_comment(study.versions),
        now=datetime.now(UTC),
        plotly_js=get_plotlyjs(),
    )
