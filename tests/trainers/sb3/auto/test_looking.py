"""What random play shows of real envs."""

from pathlib import Path

import gymnasium as gym
import pytest

import tune
from tune.study.loading import load_study
from tune.trainers.sb3.auto.facts import LookJob
from tune.trainers.sb3.auto.looking import _lengths, _Play, look


def facts_of(env):
    return look(LookJob(load_study({"env": env}).space.probes()[0], Path(), 60)).result


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("CartPole-v1", {"actions": "Discrete", "hidden_state": False}),
        ("CartPoleNoVel-v1", {"hidden_state": True}),
        ("Pendulum-v1", {"actions": "Box", "hidden_state": False, "sparse": False, "test_steps": 200}),
        ("CartPole-v1", {"sparse": False}),
        ("MountainCar-v0", {"sparse": True, "hidden_state": False, "episode_steps": 200}),
        ("FrozenLake-v1", {"sparse": True, "hidden_state": False, "dictionary": False}),
        ("ReachGoal-v0", {"goals": True, "dictionary": True}),
        ("Knapsack-v0", {"masks": True}),
    ],
)
def test_the_facts_of_an_env(env, expected):
    facts = facts_of(env)
    assert {name: getattr(facts, name) for name in expected} == expected


def test_an_agent_that_must_survive_is_expected_to_last_to_the_time_limit():
    facts = facts_of("CartPole-v1")
    assert facts.episode_steps < 30 and facts.test_steps == 500


@pytest.mark.parametrize(("lengths", "expected"), [((10, 30), (20, 65)), ((10, 100), (55, 100))])
def test_elsewhere_tests_last_halfway_from_the_longest_random_episode_to_the_limit(lengths, expected):
    ends = [step == length - 1 for length in lengths for step in range(length)]
    assert _lengths(_Play(rewards=[-1.0] * len(ends), ends=ends), 100) == expected


class Walk(gym.Env):
    """It ends by chance, or when it has counted 40 steps. No time limit is registered for it."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, chance, truncates):
        self.chance, self.truncates = chance, truncates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        is_late = self.steps == 40
        has_ended = self.np_random.random() < self.chance or (is_late and not self.truncates)
        return 0, 1.0, has_ended, is_late and not has_ended, {}


@pytest.mark.parametrize(
    ("chance", "truncates", "expected"),
    [(0.08, True, 40), (0.01, True, 40), (0.01, False, 40), (0.4, True, 100)],
)
def test_an_env_that_counts_its_own_steps_has_a_limit_once_random_play_reaches_it(
    chance, truncates, expected
):
    facts = facts_of({"id": f"{__name__}:Walk", "kwargs": {"chance": chance, "truncates": truncates}})
    assert facts.test_steps == expected


@pytest.mark.slow
def test_init_writes_hindsight_replay_for_a_goal_env(tmp_path):
    assert "HerReplayBuffer" in tune.init(tmp_path / "study.yaml", "ReachGoal-v0").read_text()
    assert "sac.gradient_steps" in tune.check(tmp_path / "study.yaml").searched


@pytest.mark.slow
def test_init_leaves_an_env_that_cannot_be_built_to_auto(tmp_path, caplog):
    assert "algo: auto\n" in tune.init(tmp_path / "study.yaml", "NoSuchEnv-v0").read_text()
    assert "could not be tried" in caplog.text
