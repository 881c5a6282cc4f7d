"""A run that is shorter than its rollout still learns, and its config keeps the values that were asked for."""

import pytest
from stable_baselines3 import PPO

from tests.support.quizzes import LEARNS, config_in, quiz, train
from tune.study.loading import load_study
from tune.trainers.sb3.model.arguments import schedules_of

LONG_ROLLOUT = LEARNS | {"n_steps": 512, "batch_size": 2048, "n_epochs": 20, "lr_schedule": "linear"}


def sizes_in(folder):
    model = PPO.load(f"{folder}/final.zip")
    return model.n_steps, model.batch_size


def test_its_one_update_learns_and_a_longer_run_has_the_rollout_that_was_asked_for():
    short = train(quiz(params=LONG_ROLLOUT, budget={"timesteps": 1024}))
    assert (short.rewards[-1], short.timesteps, sizes_in(short.out)) == (10, 1024, (256, 1024))
    assert config_in(short.out).params.items() >= LONG_ROLLOUT.items()
    assert sizes_in(train(short.out, overrides=["budget.timesteps=4096"]).out) == (512, 2048)
    assert sizes_in(train(short.out, more=2048).out) == (512, 2048)


def test_an_off_policy_config_keeps_its_warm_up():
    result = train(quiz(algo="dqn", params={"learning_starts": 5000}, budget={"timesteps": 64}))
    assert config_in(result.out).params["learning_starts"] == 5000


@pytest.mark.parametrize(
    ("algo", "params", "rates"),
    [
        ("ppo", {"n_steps": 500, "lr_schedule": "linear"}, {0.5: 1, 0: 0.5}),
        ("dqn", {"train_freq": 1000, "lr_schedule": "linear"}, {0: 1}),
        ("acktr", {"n_steps": 1000}, {0: 1}),  # Its schedule is linear by default.
        ("ppo", {"n_steps": 50, "lr_schedule": "linear"}, {0.5: 0.5, 0: 0}),  # A long run follows SB3.
    ],
)
def test_no_update_of_a_short_run_has_a_rate_of_zero(algo, params, rates):
    study = quiz(
        algo=algo, params=params | {"learning_rate": 1}, env={"n_envs": 1}, budget={"timesteps": 1000}
    )
    schedule = schedules_of(load_study(study).space.fixed_config())["learning_rate"]
    assert {remaining: schedule(remaining) for remaining in rates} == rates
