"""Make a finished run's last agent ready to train on, as `tune train --more` does."""

import contextlib
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from tune.algorithms.overriding import replaced
from tune.config.schema import Config
from tune.training.model.arguments import schedules_of, values_in_use


def config_going_on(config: Config, planned: int) -> Config:
    """`config` has the new total of steps. What was set for a share of the `planned` ones stays at that step."""
    shrink, values = planned / config.budget.timesteps, values_in_use(config)
    params = dict(config.params)
    if "exploration_fraction" in values:
        params["exploration_fraction"] = values["exploration_fraction"] * shrink
    stages = [stage.model_copy(update={"at": stage.at * shrink}) for stage in config.stages]
    return config.model_copy(update={"params": params, "stages": stages})


def refill_steps(model: Any, config: Config, done: int) -> int:
    """As many as the buffer held, but no more than the run adds, unless its first update needs more."""
    needed = max(model.learning_starts, model.batch_size)
    return int(max(min(model.buffer_size, done, config.budget.timesteps - done), needed))


def refill_replay_buffer(model: Any, steps: int) -> None:
    """With the agent's own episodes. Updates on a nearly empty buffer would undo what it has learnt."""
    model.replay_buffer.reset()
    _, callback = model._setup_learn(0, reset_num_timesteps=False)
    with _standing_still(model):
        calls = TrainFreq(-(-steps // model.n_envs), TrainFrequencyUnit.STEP)
        model.collect_rollouts(model.env, callback, calls, model.replay_buffer, model.action_noise)


@contextlib.contextmanager
def _standing_still(model: Any) -> Iterator[None]:
    """The step count, the schedules and the target network do not move."""
    timesteps = model.num_timesteps
    with (
        replaced(model, "_on_step", lambda: None),
        replaced(model, "_update_current_progress_remaining", lambda *_: None),
    ):
        yield
    model.num_timesteps = timesteps


def describe_schedules(config: Config, done: int) -> list[str]:
    remaining = 1 - done / config.budget.timesteps
    return [
        f"{name} follows its {schedule.name} schedule over all {config.budget.timesteps:,} steps, "
        f"so it goes on from {schedule(remaining):.3g}."
        for name, schedule in schedules_of(config).items()
        if schedule.name != "constant"
    ]
