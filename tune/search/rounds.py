"""A round trains one config with one seed on every task. Confirmation and holdout count in rounds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tune.core.ledger import FINAL_PHASES, Phase, Run
from tune.core.objective import Objective, late_mean
from tune.search.finalists import Curve
from tune.study.schema import Settings
from tune.study.space import SearchSpace
from tune.study.tasks import Tasks


@dataclass(frozen=True)
class Round:
    phase: Phase
    slot: int
    trial_id: int | None
    trial: int | None
    runs: list[Run]

    def is_over(self, tasks: Tasks) -> bool:
        return sum(run.outcome is not None for run in self.runs) == len(tasks.names)

    def is_completed(self, tasks: Tasks) -> bool:
        return sum(run.outcome == "completed" for run in self.runs) == len(tasks.names)

    def curve(self, tasks: Tasks, objective: Objective) -> Curve:
        """Its gains, by which finalists are ranked. There are none if a run failed."""
        if not self.is_completed(tasks):
            return []
        curves = {
            run.task: objective.for_confirmation(run.rewards or [], run.violations) for run in self.runs
        }
        if not tasks.named:
            return curves[None]
        scores = {task: objective.as_score(-late_mean(curve)) for task, curve in curves.items()}
        return objective.gains([tasks.combined(scores)])


def rounds_of(runs: Iterable[Run], phase: Phase) -> list[Round]:
    """In the order of their slots, and of the seeds within a trial."""
    rounds: dict[tuple[int, int], Round] = {}
    for run in runs:
        if run.phase == phase:
            rounds.setdefault(
                (run.slot, run.repeat), Round(phase, run.slot, run.trial_id, run.trial, [])
            ).runs.append(run)
    return [rounds[place] for place in sorted(rounds)]


def final_runs(runs: Iterable[Run], winner: int | None, settings: Settings) -> list[Run]:
    """The holdout and baseline runs that count. Those of an earlier winner, baseline or length do not."""
    own = (run for run in runs if run.phase in FINAL_PHASES and run.timesteps == settings.final_timesteps)
    return [run for run in own if winner is not None and run.trial == winner]


def task_scores(own_runs: Iterable[Run], space: SearchSpace) -> dict[str, float]:
    """Each task's mean score over a trial's completed runs, in its own units."""
    means = space.tasks.means(
        (run.task, space.objective.as_score(run.cost)) for run in own_runs if run.cost is not None
    )
    return {name: score for name, score in means.items() if name is not None}


def evidence(
    completed_runs: Iterable[Run], confirmation: Sequence[Round], tasks: Tasks, objective: Objective
) -> tuple[dict[int, Curve], dict[int, list[Curve]]]:
    """Each completed trial's first curve, and its further ones, by its number."""
    first: dict[int, Curve] = {}
    further: dict[int, list[Curve]] = {}
    for round_ in [*rounds_of(completed_runs, "search"), *confirmation]:
        number = round_.trial or 0
        if number not in first:
            first[number] = round_.curve(tasks, objective)
        elif round_.is_over(tasks):
            further.setdefault(number, []).append(round_.curve(tasks, objective))
    return first, further
