"""Random actions and the best fixed action, and the studies that do no better."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import tune
from tests.support.commands import TUNE
from tests.support.studies import tiny
from tune.results.references import why_all_are_alike, why_nothing_was_learnt
from tune.storage.runs import Run
from tune.study.loading import load_study
from tune.study.yaml_io import dump_yaml
from tune.trainers.sb3.references import MAX_ACTIONS, fixed_actions

LEVERS = """
import gymnasium as gym
import numpy as np

class Levers(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(3)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.worn, self.cue = 0, 0, self.np_random.integers(2)
        return np.array([2 * self.cue - 1], np.float32), {}

    def step(self, action):
        self.steps, self.worn = self.steps + 1, self.worn + (action == 2)
        reward = {"action": action, "cue": action == self.cue, "noise": self.np_random.normal()}[self.pay]
        self.cue = self.np_random.integers(2)
        return np.array([2 * self.cue - 1], np.float32), float(reward), self.steps == 10, False, {"wear": self.worn}
"""


def levers(pay, **changes):
    Path("levers.py").write_text(LEVERS)
    own = {
        "env": {"id": "levers.py:Levers", "kwargs": {"pay": pay}},
        "budget": {"trials": 2},
        "evaluation": {"episodes": 10},
        "confirm": {"holdout": 2},
        "silence": [],
    }
    return tiny(**own | changes)


@pytest.mark.parametrize(
    ("evaluation", "constant"),
    [
        ({}, 20),
        ({"metric": {"info": "wear", "goal": "minimize"}}, 0),
        ({"constraints": [{"info": "wear", "max": 6}]}, 10),
    ],
)
def test_the_fixed_action_is_the_best_for_the_goal_within_the_constraints(search, evaluation, constant):
    references = search.submit(levers("action", evaluation=evaluation | {"episodes": 10})).status().references
    assert references.constant == constant
    assert references.random == pytest.approx(10 / 3 if "metric" in evaluation else 10, abs=2)


def test_an_agent_that_beats_both_is_confirmed(search):
    params = {"learning_rate": {"uniform": [0.01, 0.02]}, "gamma": 0.1}
    status = search(levers("cue", params=params, budget={"trials": 2, "timesteps": 1024})).status()
    assert status.confirmed.mean == 10 and not status.learnt_nothing
    assert status.references.random < 5 and status.references.constant < 7


def test_a_silenced_study_keeps_its_winner(search):
    assert search(levers("noise", silence=["nothing-learnt"])).status().confirmed.scores


@pytest.mark.slow
def test_start_fails_without_a_winner_and_the_best_trial_is_still_exported():
    Path("noise.yaml").write_text(dump_yaml(levers("noise")))
    started = subprocess.run(
        [*TUNE, "start", "--study=noise.yaml", "--workers=1"], capture_output=True, text=True
    )
    assert started.returncode == 1 and "Confirmed winner" not in started.stdout
    assert "Give it more time" in started.stdout
    study = tune.open_study("noise")
    assert study.status().confirmed is None and study.status().learnt_nothing
    assert "not confirmed" in study.export("best.yaml")


def holdout(own, other):
    """A run for each row of episodes' scores."""
    return [
        Run(
            *(index, 1, 0, "holdout", index),
            holdout_score=ours.mean(),
            references={
                "episodes": len(ours),
                "random": theirs.mean(),
                "random_variance": np.var(ours - theirs),
            },
        )
        for index, (ours, theirs) in enumerate(zip(own, other, strict=True))
    ]


@pytest.mark.parametrize("shape", [(1, 10), (3, 2), (5, 1), (5, 10)])
def test_chance_alone_names_a_winner_about_5_times_in_100(shape):
    space, random = load_study(tiny()).space, np.random.default_rng(0)
    crowned = [
        not why_nothing_was_learnt(holdout(*random.normal(size=(2, *shape))), space) for _ in range(2000)
    ]
    assert np.mean(crowned) == pytest.approx(0.05, abs=0.015)


def test_a_small_lead_counts_although_episodes_differ_widely_or_a_seed_fails():
    space, days = load_study(tiny()).space, np.random.default_rng(0).normal(0, 1000, (3, 10))
    assert why_nothing_was_learnt(holdout(days + np.array([[1], [1], [0]]), days), space) is None
    assert "for random actions" in why_nothing_was_learnt(holdout(days, days), space)


def test_trials_that_all_score_alike_have_no_winner():
    space = load_study(tiny()).space
    runs = [Run(index, index, index, "search", index, outcome="completed", cost=-3.0) for index in range(3)]
    assert "the same reward, 3," in why_all_are_alike(runs, space)
    assert why_all_are_alike([*runs, Run(3, 3, 3, "search", 3, outcome="pruned")], space) is None
    assert why_all_are_alike(runs[:1], space) is None


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(500),
        spaces.MultiDiscrete([3, 40]),
        spaces.MultiBinary(9),
        spaces.Box(0, np.inf, (2, 3)),
        spaces.Box(5, 9, (1,)),
    ],
)
def test_fixed_actions_are_few_and_within_their_space(space):
    actions = fixed_actions(space)
    assert 1 < len(actions) <= MAX_ACTIONS and all(map(space.contains, actions))
