"""The pruners that a study can name."""

from typing import Any, Protocol

from optuna import pruners

from tune.core.ledger import History, Run
from tune.search import curve_pruner, front_pruner, racing
from tune.search.options import with_options
from tune.search.optuna_adapter import OptunaPruner
from tune.study.space import SearchSpace


class Pruner(Protocol):
    def should_prune(self, run: Run, history: History) -> bool:
        """It is asked after each evaluation. What it adds to `run.pruner_notes` is stored with the run."""
        ...


class AutoPruner:
    def __init__(self, space: SearchSpace) -> None:
        self.space = space

    def should_prune(self, run: Run, history: History) -> bool:
        space, gains = self.space, self.space.objective.gains
        count = curve_pruner.whole_length(space, history, run.task)
        if count is None or not curve_pruner.is_judged_at(len(run.rewards or []), count):
            return False
        if space.objective.others:
            return racing.is_judged_now(run, space, count) and front_pruner.should_prune(
                run, history.runs(), space.tasks, space.objective, count
            )
        # Peers show where a run stands only if it is all of its trial, and if none of them can be infeasible.
        if space.tasks.runs_per_trial > 1 or space.objective.constraints:
            return racing.is_judged_now(run, space, count) and self._loses_the_race(run, history, count)
        # One that failed to run, or waits to be tried again, is no peer.
        peers = (
            gains(other.rewards or [])
            for other in history.runs()
            if other.id != run.id and (other.running or other.outcome not in (None, "crashed"))
        )
        return curve_pruner.should_prune(gains(run.rewards or []), peers, count)

    def _loses_the_race(self, run: Run, history: History, count: int) -> bool:
        completed = [trial for trial in history.trials() if trial.id and trial.outcome == "completed"]
        completed.sort(key=lambda trial: (trial.cost, trial.mean_cost, trial.number))
        leaders = {trial.id for trial in completed[: racing.LEADERS]}
        runs = [other for other in history.runs() if other.outcome == "completed"]
        done = [other for other in runs if other.trial_id == run.trial_id]
        return racing.falls_behind(
            run, done, [each for each in runs if each.trial_id in leaders], self.space, count
        )


def make_pruner(space: SearchSpace) -> Pruner:
    section, count = space.settings.pruner, space.settings.evaluation.count
    if section.name == "auto":
        return with_options(AutoPruner, {"space": space}, section, "pruner")
    choices: dict[str, tuple[type[pruners.BasePruner], dict[str, Any]]] = {
        "median": (pruners.MedianPruner, {"n_startup_trials": 5, "n_warmup_steps": count // 3}),
        "hyperband": (pruners.HyperbandPruner, {"min_resource": 1, "max_resource": count}),
        "halving": (
            pruners.SuccessiveHalvingPruner,
            {"min_resource": max(count // 5, 1), "reduction_factor": 2},
        ),
        "none": (pruners.NopPruner, {}),
    }
    return OptunaPruner(space, with_options(*choices[section.name], section, "pruner"))
