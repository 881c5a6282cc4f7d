"""The curves of the runs that are training now."""

from tune.results.status import Status
from tune.storage import runs, trials
from tune.storage.database import Database
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy
from tune.web.report import plotting
from tune.web.report.curves import broken_marks, curve, reference_lines, steps_axis
from tune.web.report.findings import run_measure, steps_of
from tune.web.report.plotting import Figure, Point, as_text, figure, lines, score_axis

MAX_NAMED = 8
_COLORS = (plotting.RUNNING, plotting.COMPLETED, plotting.FAILED, "#d4a017")


def running_curves(db: Database, study: StoredStudy, status: Status) -> Figure | None:
    """Beside the best trial's. While the study runs there is always a figure, so that a zoom lasts between trials."""
    if status.finished:
        return None
    tasks = study.space.tasks
    best = [] if tasks.named else [trial.id for trial in trials.best(db, study.id, 1)]
    in_play = [run for run in runs.in_play(db, study.id, best) if run.rewards]
    running = [run for run in in_play if run.running]
    to_beat = [run for run in in_play if run.phase == "search" and run.trial_id in best]
    curves = runs.curves(db, study.id, [run.id for run in [*running, *to_beat]])

    def points(run: Run) -> list[Point]:
        values = [tasks.scaled(run.task, reward) for reward in run.rewards or []]
        return curve(_name(run), steps_of(study, run, curves[run.id]), values, run.violations)

    name = f"trial {to_beat[0].trial}, the best" if to_beat else ""
    traces = [
        lines(name, list(map(points, to_beat)), plotting.WINNER, 2, 0.5) | {"legendgroup": plotting.WINNERS}
    ]
    if len(running) > MAX_NAMED:
        traces.append(lines("running", list(map(points, running)), plotting.RUNNING, 2))
    else:
        for run in running:
            color = _COLORS[run.id % len(_COLORS)]  # So it lasts when another run ends.
            traces.append(lines(as_text(_name(run)), [points(run)], color, 2.5) | {"mode": "lines+markers"})
    traces += [broken_marks(traces), *([] if tasks.named else reference_lines(status, None, traces))]
    shown = {"showticklabels": bool(running or to_beat)}
    return figure(traces, steps_axis(study) | shown, score_axis(run_measure(study), traces) | shown, 260)


def _name(run: Run) -> str:
    if run.phase == "search":
        return run.label(run.trial or 0)
    of_trial = "" if run.phase == "baseline" else f" of trial {run.trial}"
    return f"{run.phase} run{of_trial}{f' ({run.task})' if run.task else ''}"
