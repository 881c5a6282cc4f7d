"""Which methods and lengths of run a study tried, and where its CPU time went."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from tune.core.errors import InputError
from tune.core.ledger import LATER_PHASES, Trial
from tune.core.text import number
from tune.study.distributions import Choice
from tune.web.report import plotting
from tune.web.report.figures import MAX_POINTS, star
from tune.web.report.findings import Findings
from tune.web.report.plotting import Figure, Point, as_text, dots, figure, log_axis, score_axis, thinned

_LOOKS = (
    (plotting.COMPLETED, "circle"),
    (plotting.RUNNING, "square"),
    (plotting.FAILED, "diamond"),
    ("#d4a017", "triangle-up"),
    (plotting.INK, "cross"),
)
_PHASES = {"confirm": "confirmation", "holdout": "holdout", "baseline": "baseline", "agent": "the agent"}


@dataclass(frozen=True)
class Group:
    """The ended trials of one method that were given one length."""

    method: str
    seconds: float | None  # Each run was given this long, where the study gives a time in place of steps.
    trials: list[Trial]
    steps: list[int]  # These are of the ones that trained to their end, in order.
    best: Trial | None
    cpu_seconds: float


@dataclass(frozen=True)
class Effort:
    groups: list[Group]
    later: dict[str, float]  # These are the CPU seconds of what came after the search.
    methods: dict[int, str]  # They are by the trial's id.
    steps: dict[int, int]  # The longest run of each such trial took so many.

    @property
    def cpu_seconds(self) -> float:
        return sum(group.cpu_seconds for group in self.groups) + sum(self.later.values())


def read_effort(findings: Findings, methods: Sequence[str]) -> Effort | None:
    """It is None for a study whose trials all have one method and one number of steps."""
    budget = findings.study.space.settings.budget
    if len(methods) < 2 and not budget.train_seconds:
        return None
    by_trial = _methods_of(findings) if methods[1:] else {trial.id: methods[0] for trial in findings.ended}
    steps = {
        trial.id: max(ends)
        for trial in findings.scored
        if (ends := [findings.steps(run)[-1] for run in findings.search_runs[trial.id] if run.rewards])
    }
    alike: dict[tuple[float | None, str], list[Trial]] = {}
    for trial in (trial for trial in findings.ended if trial.id in by_trial):
        alike.setdefault((trial.seconds or budget.train_seconds, by_trial[trial.id]), []).append(trial)
    ranks = {trial.id: rank for rank, trial in enumerate(findings.scored)}
    groups = [
        Group(
            method,
            seconds,
            own,
            sorted(steps[trial.id] for trial in own if trial.id in steps),
            min((trial for trial in own if trial.id in ranks), key=lambda each: ranks[each.id], default=None),
            findings.cpu(*(trial for trial in own if trial.slot >= 0)),
        )
        for (seconds, method), own in alike.items()
    ]
    groups.sort(key=lambda group: (group.seconds or 0, ranks[group.best.id] if group.best else len(ranks)))
    later = {
        _PHASES[phase]: seconds
        for phase in LATER_PHASES
        if (
            seconds := sum(findings.cpu_seconds.get(run.id, 0) for run in findings.runs if run.phase == phase)
        )
    }
    return Effort(groups, later, by_trial, steps) if groups else None


def _methods_of(findings: Findings) -> dict[int, str]:
    """Only choices can decide the method, so one config is built for all the trials that chose alike."""
    space, known, found = findings.study.space, dict[str, str](), {}
    choices = [name for name, each in space.distributions.items() if isinstance(each, Choice)]
    for trial in (trial for trial in findings.ended if trial.params):
        key = repr([(trial.params or {}).get(name) for name in choices])
        if key not in known:
            with contextlib.suppress(InputError):  # A draw that cannot be built has crashed for that reason.
                known[key] = space.config_of(trial.params or {}, space.tasks.names[0]).method
        found[trial.id] = known.get(key, "not trained")
    return found


def score_by_length(findings: Findings, effort: Effort, methods: Sequence[str]) -> Figure | None:
    """`methods` are all that the study can draw, so that each keeps its colour as trials come in."""
    drawn = [trial for trial in findings.scored if effort.steps.get(trial.id) and trial.id in effort.methods]
    lengths = {effort.steps[trial.id] for trial in drawn}
    if len(lengths) < 2:
        return None

    def point(trial: Trial) -> Point:
        steps, score, method = effort.steps[trial.id], findings.score(trial), effort.methods[trial.id]
        return (
            steps,
            score,
            f"{findings.label_of(trial)}: {number(score)}, {as_text(method)} for {steps:,} steps",
        )

    traces = []
    for index, method in enumerate(methods):
        own = thinned([trial for trial in drawn if effort.methods[trial.id] == method], MAX_POINTS)
        color, symbol = _LOOKS[index % len(_LOOKS)]
        traces.append(dots(as_text(method), list(map(point, own)), color, symbol=symbol, size=9))
    traces.append(star(findings, [point(trial) for trial in drawn if trial is findings.winner]))
    x = log_axis(min(lengths), max(lengths), "log_int", "training steps of a run")
    return figure(traces, x, score_axis(findings.status.measure, traces), 320)
