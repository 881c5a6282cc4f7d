"""A factory's vector env gives the transitions and the test episodes that single envs would."""

import contextlib

import numpy as np
import pytest

import tune
from tests.support.quizzes import (
    OFF_POLICY,
    Player,
    config_in,
    evaluate,
    mostly_slow,
    opened,
    played_by_act,
    quiz,
    train,
)
from tune.core.user_code import inside
from tune.study.loading import load_study
from tune.trainers.sb3.curriculum import Curriculum
from tune.trainers.sb3.envs.opening import open_envs

KINDS = ["sb3", "NextStep", "SameStep", "Disabled", "async"]


def transitions(study, steps=25):
    file = load_study(study)
    with inside(file.workdir), contextlib.closing(open_envs(file.space.fixed_config())) as envs:
        envs.train.seed(0)
        rows = [envs.train.reset().tolist()]
        for _ in range(steps):
            observations, rewards, dones, infos = envs.train.step(np.zeros(3, int))
            ends = [
                (info["terminal_observation"].tolist(), bool(info["TimeLimit.truncated"]), info.get("age"))
                if done
                else None
                for info, done in zip(infos, dones, strict=True)
            ]
            rows.append((observations.tolist(), rewards.tolist(), ends))
    return rows


def three_envs(name, kwargs=None, **env):
    return quiz(name, kwargs, env={"n_envs": 3, "vectorize": "sync"} | env)


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("kind", [*KINDS, "pool"])
def test_training_sees_what_it_would_on_single_envs(kind, limit):
    name, kwargs = ("Pool", {}) if kind == "pool" else ("vector", {"kind": kind})
    actual = transitions(three_envs(name, kwargs, max_episode_steps=limit))
    if kind != "pool":  # which has been stepped already, to see whether it can reset one env alone
        assert actual == transitions(three_envs("Walk", max_episode_steps=limit))
    ages = np.array(actual[0])[:, 1]
    for observations, rewards, ends in actual[1:]:
        for index, ((start, age), end) in enumerate(zip(observations, ends, strict=True)):
            assert (end[0] if end else [start, age]) == [rewards[index], ages[index] + 1]
            assert not end or (age == 0 and (limit or end[1] == end[2] % 2))
            ages[index] = age
        assert ages.max() < (limit or 5)


@pytest.mark.parametrize("kind", ["stubborn", "async without shared memory"])
def test_a_step_spent_on_a_reset_is_an_episode_of_its_own_that_leads_nowhere(kind):
    rows = transitions(three_envs("vector", {"kind": kind}))[1:]
    first_env = [(observations[0], rewards[0], ends[0]) for observations, rewards, ends in rows]
    ends = [step for step, (_, reward, end) in enumerate(first_env[:-1]) if end and reward]
    assert len(ends) > 3
    for step in ends:
        last = first_env[step][2][0]
        (_, age), reward, end = first_env[step + 1]
        assert (first_env[step][0], age, reward, end[:2]) == (last, 0, 0, (last, True))


@pytest.fixture(scope="module")
def single_envs_score(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("single")):
        return train(walk("Walk")).rewards


def walk(name, kwargs=None, **changes):
    return quiz(name, kwargs, budget={"timesteps": 64}, evaluation={"episodes": 7}, **changes)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    mostly_slow(
        [
            *(("three", {"kind": kind}) for kind in [*KINDS, "stubborn", "async without shared memory"]),
            ("Pool", {}),
        ]
    ),
)
def test_the_test_episodes_are_those_of_single_envs(name, kwargs, single_envs_score):
    result = train(walk(name, kwargs))
    assert result.rewards == pytest.approx(single_envs_score)
    assert config_in(result.out).env.n_envs == (4 if name == "Pool" else 3)


@pytest.mark.parametrize(
    ("kind", "member", "env"),
    mostly_slow(
        [
            ("sb3", {"member": "Quiz"}, {"normalize": True, "vectorize": "subprocess"}),
            ("NextStep", {"member": "Shaped", "observations": "tuple", "actions": "tuple"}, {}),
            ("sb3", {"member": "Shaped", "observations": "tuple", "actions": "tuple"}, {}),
            ("SameStep", {"member": "Shaped", "observations": "nested", "actions": "discrete start"}, {}),
        ]
    ),
)
def test_a_vector_env_is_learnt_and_its_agent_acts(kind, member, env):
    result = train(quiz("vector", {"kind": kind} | member, env=env, budget={"timesteps": 2048}))
    assert result.rewards[-1] == evaluate(result.out).mean_reward == played_by_act(result.out) == 10


@pytest.mark.parametrize("kind", ["sb3", "NextStep"])
def test_a_stage_reaches_each_env_once(kind):
    config = load_study(
        quiz("three", {"kind": kind}, stages=[{"at": 0, "call": "grow"}])
    ).space.fixed_config()
    with contextlib.closing(open_envs(config)) as envs:
        Curriculum(config, envs.train).advance_to(0)
        assert envs.train.get_attr("size") == [1, 1, 1]


@pytest.mark.parametrize(("kind", "algo"), mostly_slow([("sb3", "ppo_mask"), ("NextStep", "ppo")]))
def test_masks_reach_through_a_vector(kind, algo):
    study = quiz(
        "three", {"kind": kind, "member": "OwnMasks"}, algo=algo, masks=True, budget={"timesteps": 64}
    )
    assert train(study).rewards == [10, 10]


def test_gymnasiums_native_vector_trains_off_policy_too():
    result = train(quiz("native_cartpole", algo="dqn", params=OFF_POLICY, budget={"timesteps": 200}))
    assert evaluate(result.out).mean_reward == max(result.rewards) >= 8


@pytest.mark.parametrize(
    ("kind", "source"), mostly_slow([("sb3", {"info": "age"}), ("NextStep", {"method": "age_now"})])
)
def test_a_metric_is_read_before_the_reset(kind, source):
    study = walk("three", {"kind": kind}) | {"evaluation": {"metric": source}}
    assert train(study).rewards == train(walk("Walk") | {"evaluation": {"metric": source}}).rewards


@pytest.mark.parametrize("kind", ["NextStep", "SameStep"])
@pytest.mark.parametrize("name", ["recorded", "listed"])
def test_gymnasiums_vector_wrappers_count_each_members_own_episodes(name, kind):
    with opened(three_envs(name, {"kind": kind}) | {"evaluation": {"metric": {"info": "episode.l"}}}) as envs:
        envs.train.reset()
        infos = [
            info for _ in range(20) for info in envs.train.step(np.zeros(3, int))[3] if "episode" in info
        ]
        results = Player(envs).play()
    assert len(infos) > 9 and [info["episode"]["l"] for info in infos] == [info["age"] for info in infos]
    assert [result.metrics["episode.l"] for result in results] == [result.length for result in results]


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    mostly_slow(
        [
            (
                "sb3",
                {"evaluation": {"metric": {"method": "age_now"}}},
                "has reset before age_now can be read",
            ),
            (
                "sb3",
                {"env": {"wrappers": ["gymnasium.wrappers.FlattenObservation"]}},
                "Wrap them in the factory",
            ),
            ("stubborn", {"env": {"max_episode_steps": 3}}, "Set the time limit in its factory"),
        ]
    ),
)
def test_what_a_vector_env_cannot_do_is_refused(kind, changes, message):
    with pytest.raises(tune.InputError, match=message):
        train(quiz("three", {"kind": kind}, **changes))
