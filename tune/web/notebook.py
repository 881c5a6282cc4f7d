"""A study's summary, as a notebook shows it."""

from tune.core.findings import warning_lines
from tune.core.text import duration
from tune.results.status import Status
from tune.results.summary import outcome_counts, result_lines
from tune.web.report.standing import standing
from tune.web.templating import render


def summary_html(status: Status) -> str:
    left = "" if status.seconds_left is None else f" About {duration(status.seconds_left)} left."
    lines = [standing(status).sentence + left, f"Trials: {outcome_counts(status)}.", *result_lines(status)]
    return render("notebook", name=status.name, lines=[*lines, *warning_lines(status.warnings)]).decode()
