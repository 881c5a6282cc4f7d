"""Agents that share a world share one policy, and each acts for itself in tests."""

from pathlib import Path

import numpy as np
import pytest

import tune
from tests.support.quizzes import OFF_POLICY, config_in, evaluate, findings, opened, played, quiz, train

TEAMS = Path(__file__).parents[2] / "support" / "teams.py"


def team(name="Relay", kwargs=None, **changes):
    study = quiz("Quiz", kwargs, **changes)
    return study | {"env": study["env"] | {"id": f"{TEAMS}:{name}"}}


@pytest.mark.parametrize(
    ("name", "kwargs", "score"),
    [
        ("pair", {}, 10),
        ("ByHand", {}, 10),
        ("Relay", {}, 10),
        ("Relay", {"stays": [2, 10, 6]}, 6),
        ("Relay", {"uneven": True}, 10),
        ("in_turns", {"parallelizable": True}, 10),
        ("recipe", {}, 10),
        ("recipe", {"monitored": True}, 10),
        pytest.param("recipe", {"cpus": 2}, 10, marks=pytest.mark.slow),
    ],
)
def test_every_agent_acts_on_what_it_sees_itself(name, kwargs, score):
    assert [result.reward for result in played(team(name, kwargs))] == pytest.approx([score] * 3)


def test_a_factory_whose_size_is_the_number_of_players_is_tested_at_that_size():
    with opened(team("ByHand")) as envs:
        assert envs.test.num_envs == envs.train.num_envs == 4
    with opened(quiz("vector", {"kind": "sb3"})) as envs:
        assert envs.test.num_envs == 1


def test_an_agent_that_has_left_waits_in_episodes_that_lead_nowhere():
    with opened(team(kwargs={"stays": [2, 4]}, env={"n_envs": 3})) as envs:
        assert envs.config.env.n_envs == 4
        envs.train.reset()
        steps = [envs.train.step(np.zeros(4, int)) for _ in range(5)]
    assert [dones[:2].tolist() for _, _, dones, _ in steps] == [[0, 0], [1, 0], [1, 0], [1, 1], [0, 0]]
    assert [infos[0].get("TimeLimit.truncated") for *_, infos in steps[1:4]] == [False, True, True]
    assert steps[1][0][0] == steps[2][0][0] == steps[3][3][0]["terminal_observation"]


def test_a_time_limit_and_a_metric_apply_to_the_whole_world():
    study = team(env={"max_episode_steps": 4}, evaluation={"metric": {"method": "steps_taken"}})
    assert [result.metrics["steps_taken"] for result in played(study)] == [4] * 3


def test_agents_that_take_turns_are_refused():
    with pytest.raises(tune.InputError, match="its agents take turns"):
        played(team("in_turns"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kwargs"), [("Relay", {"stays": [10, 10, 4]}), ("recipe", {}), ("pair", {})]
)
def test_a_team_is_learnt_and_has_no_finding(name, kwargs):
    study = team(name, kwargs, budget={"timesteps": 3000})
    result = train(study)
    assert result.rewards[-1] == evaluate(result.out).mean_reward == pytest.approx(8 if kwargs else 10)
    assert findings(study) == {}


@pytest.mark.slow
def test_masks_reach_each_agent_and_the_agent_plays_in_pettingzoos_loop():
    result = train(team(kwargs={"masks": True}, budget={"timesteps": 64}))
    assert (result.rewards, config_in(result.out).masks) == ([10, 10], True)
    agent = tune.load_agent(result.out)
    env, total = agent.make_env(), 0
    seen, infos = env.reset(seed=0)
    while env.agents:
        actions = {
            name: agent.act(seen[name], action_masks=infos[name]["action_mask"]) for name in env.agents
        }
        seen, rewards, _, _, infos = env.step(actions)
        total += rewards[0]
    assert total == 10


@pytest.mark.slow
def test_an_mpe_env_with_unequal_agents_trains_off_policy_and_is_filmed():
    env = {"id": "mpe2.simple_adversary_v3:parallel_env", "frame_stack": 2}
    result = train(quiz(algo="dqn", params=OFF_POLICY, env=env, budget={"timesteps": 120}))
    assert evaluate(result.out).mean_reward == max(result.rewards)
    assert tune.record(result.out, "film.mp4").frames == 26
