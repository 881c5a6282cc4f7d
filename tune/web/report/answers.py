"""What a visitor asks first: is it learning, when will it end, and what should I do now?"""

from dataclasses import dataclass, field

from tune.core.ledger import FAILURES, Trial
from tune.core.text import duration, number
from tune.results.advice import many_failed
from tune.results.references import NAMES
from tune.results.status import Status
from tune.results.summary import baseline_leads
from tune.storage.studies import StoredStudy
from tune.web.report.standing import Standing, command


@dataclass(frozen=True)
class Answer:
    headline: str
    detail: str
    commands: dict[str, str] = field(default_factory=dict)  # They are by what each does.
    links: dict[str, str] = field(default_factory=dict)  # These are the page's sections, by their words.


def is_it_learning(study: StoredStudy, status: Status, best: Trial | None) -> Answer:
    """It is "Yes" only on the holdout's evidence, since the best of many trials can lead by luck alone."""
    references, confirmed = status.references, status.confirmed
    without = references.describe(status.measure) if references else ""
    if status.best is None or best is None:
        return Answer(
            "Unknown" if status.finished else "Too early to tell", f"No trial has completed. {without}"
        )
    score, held_out = status.best.reward, confirmed and confirmed.mean is not None
    detail = f"Trial {best.number} has {status.measure} {number(score)} in the search, which may be luck."
    if confirmed and confirmed.mean is not None:
        score, baseline = confirmed.mean, confirmed.baseline.mean if confirmed.baseline else None
        rival = "" if baseline is None else f", and the baseline {number(baseline)}"
        after = f", after {confirmed.timesteps:,} steps" if confirmed.timesteps else ""
        detail = f"On new seeds{after}, trial {confirmed.trial} has {status.measure} {number(score)}{rival}."
    if status.learnt_nothing:
        return Answer("No", f"{detail} {without}")
    if not references or not without:
        curve = [] if held_out else best.rewards or []
        began = f" Its curve began at {number(curve[0])}." if curve[1:] else ""
        return Answer(f"{status.measure} {number(score)}", detail + began)
    sign, rivals = study.space.tasks.sign, [getattr(references, name) for name in NAMES]
    if any(rival is not None and sign * score <= sign * rival for rival in rivals):
        headline = "Not clearly" if status.finished else "Not yet"
    elif held_out and "nothing-learnt" not in study.space.settings.silence:
        headline = "Yes"
    else:
        headline = "Ahead, but unconfirmed"
    return Answer(headline, f"{detail} {without}")


def when_will_it_end(status: Status, standing: Standing) -> str:
    if standing.state != "running":
        return {
            "waiting": "Not without a worker",
            "stopped": "It was stopped",
            "failed": "It has failed",
            "finished": "It has finished",
        }[standing.state]
    if status.seconds_left is None:
        return "Too early to tell"
    return "Any moment" if status.seconds_left < 2 else f"In about {duration(status.seconds_left)}"


def what_to_do(study: StoredStudy, status: Status, standing: Standing) -> Answer:
    failed, confirmed = sum(status.outcomes[outcome] for outcome in FAILURES), status.confirmed
    reasons = {"See why runs failed": "failures"} if failed else {}
    if standing.state == "waiting":
        return Answer("Start a worker", "", standing.commands)
    if standing.state == "stopped":
        return Answer("Resume it", "", standing.commands)
    if standing.state == "failed" or (standing.state == "running" and many_failed(status.outcomes)):
        return Answer(
            "Mend the cause", f"{failed} of {status.trials_done} trials failed.", standing.commands, reasons
        )
    if standing.state == "running":
        return Answer("Wait", "It needs nothing from you, and goes on if you close this page.")
    if status.learnt_nothing:
        return Answer("Change the study", "It has no winner. The warning below says what to try.")
    if confirmed is None or confirmed.mean is None:
        detail = "The best trial of a search is usually a lucky one, so expect worse on a new seed."
        measure = {"To measure it": command(status, "confirm", "--holdout", "5")}
        return Answer("Confirm the best trial", detail, measure, reasons)
    if confirmed.verdict == "worse":
        return Answer("Use the baseline", "It beats the search's winner.", links={"Get it": "winner"})
    if status.front[1:]:
        detail = f"{len(status.front)} trials are on it. Trial {confirmed.trial} leads in {status.measure}."
        return Answer("Choose from the front", detail, links={"See it": "front"})
    if baseline_leads(confirmed, study.space.tasks.sign):
        detail = f"It scored better than trial {confirmed.trial}, though luck may explain that."
        return Answer("Use the baseline", detail, links={"Get it": "winner"})
    if confirmed.decline:
        detail = "It does worse when it is trained for longer."
        return Answer(
            f"Use trial {confirmed.trial}, at the search's length", detail, links={"Get it": "winner"}
        )
    detail = {
        "better": "It beats the baseline.",
        "unclear": "The baseline may be as good.",
    }.get(confirmed.verdict or "", "")
    return Answer(f"Use trial {confirmed.trial}", detail, links={"Get it": "winner"})
