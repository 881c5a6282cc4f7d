"""Which agents and checkpoints a study keeps."""

import math

from tune.core.ledger import Run
from tune.storage import runs, trials
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.studies import StoredStudy


def cost_to_keep(db: Database, study: StoredStudy, run: Run) -> float | None:
    """The cost up to which a run's agent is worth storing. None if it is not wanted, whatever it costs."""
    count = study.space.settings.keep.agents
    # Any member of a front may be the one that the user takes, and its search run's agent is seldom kept.
    if not count or run.repeat or (run.phase == "confirm" and not study.space.objective.others):
        return None
    if run.phase != "search":
        return math.inf
    best = trials.best(db, study.id, count)
    if len(best) < count or study.space.tasks.runs_per_trial > 1:
        return math.inf  # One run of several says too little about where its trial will end.
    return runs.of_trials(db, [best[-1].id])[0].cost


def tidy(db: Database, study: StoredStudy) -> None:
    """Under the study's lock."""
    holders = kept.holders(db, study.id)
    holding = runs.with_ids(db, set().union(*holders.values()))
    unfinished = trials.unfinished_ids(db, study.id) if study.life.stage != "ended" else set()

    def may_go_on(run: Run) -> bool:
        belongs = run.trial_id in unfinished if run.phase == "search" else run.trial_id is not None
        return run.running or (run.outcome is None and belongs and study.life.stage != "ended")

    with_agent = [run for run in holding if run.id in holders["agent"]]
    wanted = {run.id for run in holding if run.running} | _wanted_agents(db, study, with_agent, unfinished)
    kept.remove(db, "agent", holders["agent"] - wanted)
    kept.remove(db, "video", holders["video"] - wanted)
    kept.remove(db, "checkpoint", holders["checkpoint"] - {run.id for run in holding if may_go_on(run)})


def _wanted_agents(db: Database, study: StoredStudy, with_agent: list[Run], unfinished: set[int]) -> set[int]:
    """Those of the best, the unfinished and the winning trials, and all that were trained after the search."""
    leading = trials.best(db, study.id, study.space.settings.keep.agents)
    searched = unfinished | {trial.id for trial in [*leading, *trials.winners(db, study.id)]}
    return {
        run.id
        for run in with_agent
        if (run.trial_id in searched if run.phase == "search" else run.outcome == "completed")
    }
