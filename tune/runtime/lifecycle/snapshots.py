"""Read what the planner needs of a study. The caller holds the study's lock."""

from tune.core.ledger import PHASES_WITH_AGENTS, Timing, Trial
from tune.search.snapshot import CRASHES_TO_HALT, Snapshot
from tune.storage import lengths, runs, trials
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.studies import StoredStudy
from tune.storage.timing import read_timing
from tune.study.tasks import TaskName

CRASHES_TO_HALT_IF_FORESEEN = 20  # The check saw some draws fail, and others work.


def read_snapshot(db: Database, study: StoredStudy) -> Snapshot:
    """It reads only what the present stage needs, so that a claim stays quick among thousands of trials."""
    space, life = study.space, study.life
    outcomes, unfinished = trials.count_outcomes(db, study.id), trials.unfinished(db, study.id)
    winner = None if life.winner is None else trials.numbered(db, study.id, life.winner)
    foreseen = any(warning["code"] == "failing-draws" for warning in study.warnings)
    crashes_to_halt = CRASHES_TO_HALT_IF_FORESEEN if foreseen else CRASHES_TO_HALT
    return Snapshot(
        space.settings,
        space.tasks,
        life,
        outcomes,
        lengths.searched_seconds(db, study.id) if space.settings.budget.hours else 0.0,
        unfinished,
        runs.in_play(db, study.id, [trial.id for trial in unfinished]),
        () if outcomes["completed"] else trials.last_ended(db, study.id, crashes_to_halt),
        None if outcomes["completed"] else trials.nearest_to_feasible(db, study.id),
        runs.of_completed_trials(db, study.id) if life.stage == "confirm" else (),
        winner.id if winner else None,
        _lacking_agent(db, study, winner) if winner else (),
        crashes_to_halt,
        trials.count_outcomes(db, study.id, carried=True)["completed"],
        study.confirm_every,
        read_timing(db, study, life.stage == "confirm") if space.settings.budget.total_hours else Timing(),
        grown=[t for t in trials.all_of(db, study.id) if t.seconds] if space.settings.budget.grows else (),
        setup_seconds=study.setup_seconds,
    )


def _lacking_agent(db: Database, study: StoredStudy, winner: Trial) -> list[TaskName]:
    """An agent that could not be stored once would not be the next time."""
    holders = kept.holders(db, study.id)["agent"]
    own = runs.of_trials(db, [winner.id], PHASES_WITH_AGENTS)
    settled = {run.task for run in own if run.id in holders or run.agent_failed}
    return [task for task in study.space.tasks.names if task not in settled]
