"""Make a finished run's last agent ready to train on, as `tune train --more` does."""

import json
from pathlib import Path
from typing import Any

from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from tune.algorithms.overriding import replaced
from tune.core.messages import GoingOn
from tune.storage.folders import checkpoints, run_folder
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.model.arguments import SCHEDULED, values_in_use


def config_going_on(config: SB3Config, source: GoingOn) -> SB3Config:
    """`config` has the new total of steps. What was set for a share of the earlier total stays at its step."""
    shrink, values = source.planned / config.budget.timesteps, values_in_use(config)
    params = dict(config.params)
    if "exploration_fraction" in values:
        params["exploration_fraction"] = min(values["exploration_fraction"] * shrink, 1.0)
    moved = (stage.model_copy(update={"at": stage.at * shrink}) for stage in config.stages)
    return config.model_copy(update={"params": params, "stages": [stage for stage in moved if stage.at <= 1]})


def write_first_checkpoint(path: Path, source: GoingOn) -> None:
    """The last agent, with no evaluation and no replay buffer."""
    paths = (source.folder / name for name in (run_folder.FINAL_MODEL, run_folder.FINAL_STATISTICS))
    files = {each.name: each.read_bytes() for each in paths if each.is_file()}
    summary = {"evaluations": [], "train_cpu_seconds": 0.0, "began_at": source.done}
    checkpoints.write(path, files | {run_folder.SUMMARY: json.dumps(summary).encode()}, None)


def describe(config: SB3Config, source: GoingOn) -> list[str]:
    total = config.budget.timesteps
    schedules = [
        f"{key} ({config.params[key]}) now spans all {total:,} steps, and goes on from {source.done / total:.0%}."
        for key in SCHEDULED
        if config.params.get(key, "constant") != "constant"
    ]
    return [f"going on from the last agent at step {source.done:,}, with its optimiser.", *schedules]


def refill_steps(model: Any, config: SB3Config) -> int:
    """As many as the buffer held, but no more than the run adds, unless an update needs more."""
    held, added = min(model.buffer_size, model.num_timesteps), config.budget.timesteps - model.num_timesteps
    return int(max(min(held, added), model.learning_starts, model.batch_size))


def refill_replay_buffer(model: Any, steps: int) -> None:
    """With the agent's own episodes. Updates on a nearly empty buffer would undo what it has learnt."""
    timesteps, calls = model.num_timesteps, TrainFreq(-(-steps // model.n_envs), TrainFrequencyUnit.STEP)
    _, callback = model._setup_learn(0, reset_num_timesteps=False)
    # Neither the schedules nor the target network move meanwhile.
    with (
        replaced(model, "_on_step", lambda: None),
        replaced(model, "_update_current_progress_remaining", lambda *_: None),
    ):
        model.collect_rollouts(model.env, callback, calls, model.replay_buffer, model.action_noise)
    model.num_timesteps = timesteps
