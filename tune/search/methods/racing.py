"""Racing: stop a trial whose first runs are clearly behind those of the leading trials, on the same tasks.

docs/selection.md gives the reasons for the rule.
"""

import math
from collections.abc import Sequence

from tune.config.schema import Settings
from tune.config.scores import as_reward, feasible
from tune.config.space import SearchSpace
from tune.config.tasks import TaskName, Tasks
from tune.search.methods.curve_pruner import STAGES, is_checkpoint
from tune.storage.runs import Run

LEADERS = 3
MIN_LEADERS = 2  # one lucky trial is no reason to stop


def order(tasks: Tasks, slot: int) -> list[tuple[TaskName, int]]:
    """A trial's tasks and seeds. Each trial begins with another task, so that no one task picks the field."""
    names = tasks.names
    turned = names[slot % len(names) :] + names[: slot % len(names)]
    return [(name, repeat) for repeat in range(tasks.seeds) for name in turned]


def is_possible(settings: Settings, completed_trials: int) -> bool:
    return settings.pruner.name != "none" and completed_trials >= MIN_LEADERS


def is_behind(
    done: Sequence[Run], leaders_runs: Sequence[Run], space: SearchSpace, current: Run | None = None
) -> bool:
    """Whether a trial with these completed runs, and perhaps one under way, trails every leader."""
    evaluation, tasks = space.settings.evaluation, space.tasks
    by_leader: dict[int | None, list[Run]] = {}
    for run in leaders_runs:
        by_leader.setdefault(run.trial_id, []).append(run)
    step = len(current.rewards or []) if current else 0
    if not is_possible(space.settings, len(by_leader)) or (
        current and not is_checkpoint(step, evaluation.count)
    ):
        return False

    def score(run: Run) -> tuple[TaskName, float]:
        return run.task, as_reward(run.cost or 0.0, evaluation)

    def level(run: Run) -> tuple[TaskName, float]:
        """Its best reward in the last stage. What it gained outside the constraints sets no bar for others."""
        start, rewards = step - math.ceil(evaluation.count / STAGES), run.rewards or []
        violations = None if run is current else (run.violations or [])[start:step]
        recent = feasible(rewards[start:step], violations) or [
            min(rewards, key=lambda reward: tasks.sign * reward)
        ]
        return run.task, max(recent, key=lambda reward: tasks.sign * reward)

    def standing(runs: Sequence[Run]) -> float:
        """On the same tasks and as many seeds as the trial has had."""
        at = {(run.task, run.repeat): run for run in runs}
        finished = [score(at[run.task, run.repeat]) for run in done]
        under_way = [level(at[current.task, current.repeat])] if current else []
        return tasks.sign * tasks.combined(finished + under_way)

    return standing([*done, *filter(None, [current])]) < min(map(standing, by_leader.values()))
