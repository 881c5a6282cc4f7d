"""The parameters of a claimed trial, and the config of a claimed run. The same claim always gives the same config."""

import logging
import math
from typing import Any

from tune.core.config import TRAINING_SHARE, Config
from tune.core.errors import nearest
from tune.core.ledger import Run
from tune.runtime.lifecycle.claim import Claim
from tune.runtime.worker.served_study import ServedStudy
from tune.search import growth
from tune.storage import lengths, runs, studies
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials
from tune.study.seeds import training_seed
from tune.study.space import read_config

log = logging.getLogger("tune")


def draw_params(claim: Claim, served: ServedStudy) -> dict[str, Any]:
    slot, queue = claim.trial.slot, claim.study.queue
    enqueued = optuna_trials.enqueued_params(served.db, claim.trial.optuna_id)
    _warn_of_unusable(served.db, claim, enqueued)
    fixed = claim.study.space.completed(queue[slot] if slot < len(queue) else enqueued)
    # The first draws would otherwise repeat those of the study whose trials it was given.
    return served.sampler.draw(served.history.trials(), served.history.drawn_before + slot, fixed)


def _warn_of_unusable(db: Database, claim: Claim, enqueued: dict[str, Any]) -> None:
    """Another Optuna client can enqueue anything."""
    searched = claim.study.space.distributions
    for name, value in enqueued.items():
        if name not in searched:
            problem = f"is not a searched parameter, and is ignored. {nearest(name, searched)}"
        elif not searched[name].holds(value):
            problem = f"is {value!r}, outside {searched[name].describe()}, so it was drawn anew."
        else:
            continue
        message = f"{claim.trial.label.capitalize()} was enqueued through Optuna, but its {name!r} {problem}"
        log.warning("Warning: %s", message)
        studies.add_warning(db, claim.study, "enqueued", message)


def config_of(db: Database, claim: Claim, params: dict[str, Any]) -> Config:
    run, space = claim.run, claim.study.space
    seed = training_seed(space.settings.seed, run.phase, run.slot, space.evaluations, run.repeat)
    if run.phase == "search":
        config = _with_fewer_episodes(space.config_of(params, run.task, seed), claim)
        return _with_known_timesteps(db, run, _as_long_as_its_trial(db, claim, config))
    config = searched_config(db, run)
    if run.phase == "baseline":
        config = _as_long_as_its_trial(db, claim, space.baseline_for(config, run.task) or config)
    config = config.with_timesteps(run.timesteps) if run.timesteps else _with_known_timesteps(db, run, config)
    config = space.trainer.for_any_worker(config)
    return config if run.phase == "agent" else config.model_copy(update={"seed": seed})


def _as_long_as_its_trial(db: Database, claim: Claim, config: Config) -> Config:
    """A config that has run before has shown its pace on the clock, which is better than timing it again."""
    seconds, run = claim.trial.seconds, claim.run
    if not (seconds and config.budget.train_seconds):
        return config
    shorter_id = claim.trial.shorter_id if run.phase == "search" else None
    for shorter in lengths.of_trials(db, [shorter_id]) if shorter_id else ():
        if shorter.task == run.task and shorter.timesteps and shorter.seconds:
            return config.with_timesteps(math.ceil(shorter.timesteps * seconds / shorter.seconds))
    budget = config.budget.model_copy(update={"train_seconds": TRAINING_SHARE * seconds})
    return config.model_copy(update={"budget": budget})


def _with_fewer_episodes(config: Config, claim: Claim) -> Config:
    space = claim.study.space
    if not (claim.trial.seconds and "episodes" in space.settings.budget.grow):
        return config
    episodes = growth.episodes_for(claim.trial.seconds * space.tasks.runs_per_trial, space.settings)
    return config.model_copy(
        update={"evaluation": config.evaluation.model_copy(update={"episodes": episodes})}
    )


def searched_config(db: Database, run: Run) -> Config:
    """The config with which a later run's trial was first trained on its task."""
    searched = next(other for other in runs.of_trials(db, [run.trial_id or 0]) if other.task == run.task)
    return read_config(runs.details(db, searched.id).config or {})


def _with_known_timesteps(db: Database, run: Run, config: Config) -> Config:
    """Under `train_seconds` a config is timed once on each task. Its other seeds, and a retry, keep those steps."""
    same = runs.of_trials(db, [run.trial_id or 0], (run.phase,)) if config.budget.train_seconds else []
    for other in sorted(same, key=lambda other: other.id != run.id):
        budget = (runs.details(db, other.id).config or {}).get("budget")
        if other.task == run.task and not other.timesteps and budget and "train_seconds" not in budget:
            return config.with_timesteps(budget["timesteps"])
    return config
