"""Learning curves, at the steps that each run recorded."""

import itertools
from collections.abc import Sequence

from tune.core.text import number
from tune.results.references import NAMES
from tune.results.status import Status
from tune.search.rounds import final_runs
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy
from tune.storage.trials import Trial
from tune.study.tasks import TaskName
from tune.web.report import plotting
from tune.web.report.findings import FAILURES, Findings
from tune.web.report.plotting import (
    Figure,
    Point,
    Trace,
    as_text,
    axis,
    dots,
    figure,
    lines,
    score_axis,
    thinned,
)

MAX_CURVES, MAX_SMALL_CURVES = 100, 30  # of each outcome, in a wide and in a small figure
MAX_POINTS = 50  # of each curve but the winner's
HOVER_POINTS = 150
_BROKEN = ", which breaks a constraint"
_FINAL = (("baseline", "the baseline", plotting.RUNNING), ("holdout", "a holdout run", plotting.WINNER))
_STYLES = {
    "pruned": (("pruned",), plotting.MUTED, 1.5, 0.7),
    "failed": (FAILURES, plotting.FAILED, 1.5, 0.8),
    "interrupted": (("interrupted", "lost"), plotting.INK, 1, 0.4),
    "completed": (("completed",), plotting.COMPLETED, 1.5, 0.6),
}


def curve(
    label: str, steps: Sequence[int], values: Sequence[float | None], violations: Sequence[float] | None
) -> list[Point]:
    broken = violations or [0.0] * len(values)
    return [
        (step, value, f"{as_text(label, 80)}: {number(value)} at step {step:,}{_BROKEN * bool(violation)}")
        for step, value, violation in zip(steps, values, broken, strict=False)
        if value is not None
    ]


def steps_axis(study: StoredStudy) -> dict[str, object]:
    """A script's steps are whatever it counts, or else the number of each value that it reports."""
    return axis("training steps" if study.space.trainer.fixed_length else "step", rangemode="tozero")


def broken_marks(traces: Sequence[Trace]) -> Trace:
    """A cross on each evaluation of these curves that breaks a constraint, and so cannot give a score."""
    points = [
        point
        for trace in traces
        if trace["mode"] != "markers"
        for point in zip(trace["x"], trace["y"], trace["hovertext"], strict=True)
        if point[2].endswith(_BROKEN)
    ]
    return dots("breaks a constraint", points, plotting.BROKEN, symbol="x", size=9, opacity=1)


def reference_lines(status: Status, task: TaskName, traces: Sequence[Trace]) -> list[Trace]:
    """What agents that learnt nothing score, as wide as the traces. Without `task`, over all the tasks."""
    end = max((x for trace in traces for x in trace["x"] if x is not None), default=None)
    if status.references is None or end is None:
        return []
    scores = vars(status.references) if task is None else status.references.tasks.get(task, {})
    return [
        lines(
            words,
            [[(end * part / 20, score, f"{words}: {number(score)}") for part in range(21)]],
            plotting.INK,
            1.5,
            dash=dash,
        )
        for (name, words), dash in zip(NAMES.items(), ("dot", "dashdot"), strict=True)
        if (score := scores.get(name)) is not None
    ]


def of_trials(findings: Findings) -> Figure | None:
    """The main figure. With several runs to a trial, each completed trial's aggregate."""
    if findings.study.space.tasks.is_plain:
        return of_runs(findings, None, findings.status.metric)

    def aggregate(trial: Trial) -> list[Point]:
        """Tasks may train for different lengths, so their aggregate has no one count of steps."""
        own, label = findings.search_runs[trial.id], findings.label_of(trial)
        broken = {mark for run in own for mark, violation in enumerate(run.violations or [], 1) if violation}
        count = max(len(trial.rewards or []), findings.whole_curve)
        return [
            (
                100 * mark / count,
                reward,
                f"{label}: {number(reward)} at evaluation {mark}{_BROKEN * (mark in broken)}",
            )
            for mark, reward in enumerate(trial.rewards or [], 1)
        ]

    others = thinned([trial for trial in findings.best_first if trial is not findings.winner], MAX_CURVES)
    traces = [
        lines("completed", [_shortened(aggregate(trial)) for trial in others], *_STYLES["completed"][1:]),
        *_winners(findings, [aggregate(findings.winner)] if findings.winner else []),
    ]
    traces += [broken_marks(traces), *reference_lines(findings.status, None, traces)]
    drawn = figure(
        traces, axis("% of training", rangemode="tozero"), score_axis(findings.status.measure, traces), 380
    )
    return drawn if drawn["data"] else None


def of_runs(findings: Findings, task: TaskName, metric: str, small: bool = False) -> Figure | None:
    """One task's runs in the trials that have ended, by how the trial ended, and the baseline's."""

    def own(trial: Trial) -> list[Run]:
        return [run for run in findings.search_runs[trial.id] if run.task == task and run.rewards]

    def drawn(run: Run, label: str) -> list[Point]:
        return curve(label, findings.steps(run), findings.values_of(run, metric), run.violations)

    traces, most = [], MAX_SMALL_CURVES if small else MAX_CURVES
    for name, (outcomes, color, width, opacity) in _STYLES.items():
        ended = findings.best_first if name == "completed" else findings.trials
        chosen = [
            run
            for trial in ended
            if trial.outcome in outcomes and trial is not findings.winner
            for run in own(trial)
        ]
        some = [_shortened(drawn(run, run.label(run.trial or 0))) for run in thinned(chosen, most)]
        traces.append(lines(name, list(filter(None, some)), color, width, opacity))
    settings = findings.study.space.settings
    final = [
        run for run in final_runs(findings.runs, findings.study.life.winner, settings) if run.task == task
    ]
    # Longer runs of the baseline would look better than the search, without the winner's own beside them.
    for phase, name, color in _FINAL[: 2 if settings.final_timesteps else 1]:
        some = [_shortened(drawn(run, name)) for run in thinned([r for r in final if r.phase == phase], most)]
        traces.append(lines(name, list(filter(None, some)), color, 1.5, dash="dash"))
    if findings.winner:
        traces += _winners(findings, [drawn(run, findings.winner_label) for run in own(findings.winner)])
    traces.append(broken_marks(traces))
    if metric == findings.status.metric:
        traces += reference_lines(findings.status, task, traces)
    x = steps_axis(findings.study)
    whole = figure(traces, x, score_axis(metric, traces), 240 if small else 380, legend=not small)
    return whole if whole["data"] else None


def _shortened(points: list[Point]) -> list[Point]:
    return [*thinned(points[:-1], MAX_POINTS - 1), *points[-1:]]


def _winners(findings: Findings, curves: Sequence[list[Point]]) -> list[Trace]:
    """plotly names the nearest point, not the nearest line. So unseen points lie all along the winner's."""
    along: list[Point] = []
    for points in curves:
        parts = max(HOVER_POINTS // max(len(points), 1), 1)
        for (x0, y0, hint0), (x1, y1, hint1) in itertools.pairwise(points):
            assert x0 is not None and x1 is not None and y0 is not None and y1 is not None
            for share in (part / parts for part in range(parts)):
                along.append(
                    (x0 + share * (x1 - x0), (1 - share) * y0 + share * y1, hint0 if share < 0.5 else hint1)
                )
        along += points[-1:]
    group = {"legendgroup": plotting.WINNERS}
    return [
        lines(findings.winner_label, list(filter(None, curves)), plotting.WINNER, 3.5) | group,
        dots("along the winner", along, plotting.WINNER, size=1, opacity=0) | {"showlegend": False} | group,
    ]
