"""Hand a worker its next run, or end the study, in one transaction under the study's lock."""

from typing import Any

from optuna.trial import TrialState
from sqlalchemy import select

from tune.config.resolved import to_document
from tune.config.seeds import training_seed
from tune.config.space import read_config
from tune.search.lifecycle import plan as planning
from tune.search.lifecycle.plan import End, Start
from tune.search.results.note import write_note
from tune.storage import runs, studies
from tune.storage.database import Database
from tune.storage.runs import Run, column, of_phase
from tune.storage.studies import StoredStudy


def claim(db: Database, study_id: int, worker_id: str) -> tuple[StoredStudy, Run] | None:
    with db.transaction() as connection:
        study = studies.find_study(db, study_id, lock=True)
        if study is None:
            return None
        # An earlier claim may have been committed although its reply never arrived.
        for run in runs.find_runs(db, column.outcome.is_(None), column.worker_id == worker_id):
            if run.study_id == study_id:
                return study, run
        step = advance(db, study)
        if not isinstance(step, Start):
            return None
        studies.update_study(db, study, claimed_at=connection.scalar(select(db.now())))
        return study, _open(db, study, step, worker_id)


def advance(db: Database, study: StoredStudy) -> Start | None:
    """Under the study's lock: the next run, if there is one. Ends the study when it is over."""
    step = planning.next_step(db, study) if study.state == "running" else None
    if isinstance(step, End):
        studies.update_study(db, study, state=step.state, reason=step.reason)
        write_note(db, studies.require_study(db, study.name))
    return step if isinstance(step, Start) else None


def _open(db: Database, study: StoredStudy, step: Start, worker_id: str) -> Run:
    values: dict[str, Any]
    if retry := step.retry:
        runs.update_run(db, retry, awaits_retry=False)
        losses = retry.losses + (retry.outcome == "lost")
        values = {"slot": retry.slot, "retry_of": retry.number, "losses": losses}
        values |= {"params": retry.params, "config": retry.config}
    else:
        slot = runs.next_slot(db, study.id, step.phase)
        values = {"slot": slot} | ({} if step.phase == "search" else _repeat_of(db, study, step, slot))
    trial_id = _start_optuna_trial(db, study, step, values["slot"])
    return runs.open_run(
        db, study, trial_id, phase=step.phase, subject=step.subject, worker_id=worker_id, **values
    )


def _repeat_of(db: Database, study: StoredStudy, step: Start, slot: int) -> dict[str, Any]:
    """The subject trial's config, or its baseline, on a new seed."""
    (subject,) = runs.find_runs(db, of_phase(study.id, "search"), column.number == step.subject)
    config, params = read_config(subject.config or {}), subject.params
    if step.phase == "baseline":
        config, params = study.space.baseline_for(config) or config, {}
    settings = study.space.settings
    seed = training_seed(settings.seed, step.phase, slot, settings.evaluation)
    if config.device != "cpu":  # the worker that takes the run may have no GPU
        config = config.model_copy(update={"device": study.document.get("device", "auto")})
    return {"params": params, "config": to_document(config.model_copy(update={"seed": seed}))}


def _start_optuna_trial(db: Database, study: StoredStudy, step: Start, slot: int) -> int:
    if step.phase != "search":
        optuna_id = studies.optuna_id_of(db, study.confirmation_name)
        if optuna_id is None:
            optuna_id = studies.create_optuna_study(db, study.confirmation_name, study.space.objective_name)
        return db.optuna.create_new_trial(optuna_id)
    if not step.retry and slot >= len(study.queue):
        # Trials that another Optuna client has enqueued.
        for waiting in db.optuna.get_all_trials(study.optuna_id, deepcopy=False, states=[TrialState.WAITING]):
            trial_id = db.optuna.get_trial_id_from_study_id_trial_number(study.optuna_id, waiting.number)
            db.optuna.set_trial_state_values(trial_id, TrialState.RUNNING)
            return trial_id
    return db.optuna.create_new_trial(study.optuna_id)
