"""Envs whose instances share a world, need a port each, or cannot be built twice."""

from pathlib import Path

import pytest

import tune
from tests.support.odd_envs import Quiz
from tests.support.quizzes import OFF_POLICY, config_in, evaluate, findings, mostly_slow, quiz, train
from tune.trainers.sb3.envs.instances import claim_numbers, taking_turns

pytestmark = pytest.mark.slow


def on_a_port(**changes):
    return quiz("OnAPort", {"folder": str(Path.cwd())}, **changes)


@pytest.mark.parametrize("name", mostly_slow(["SharedBoard", "OnePerProcess"]))
def test_instances_that_cannot_share_a_process_get_their_own(name):
    result = train(quiz(name))
    assert (result.rewards[-1], config_in(result.out).env.vectorize) == (10, "subprocess")
    assert evaluate(result.out).mean_reward == 10


def test_a_test_env_does_not_replace_the_train_envs_data():
    study = quiz("LastBuiltWins", test_env={"kwargs": {"pay": 2}}, budget={"timesteps": 64})
    assert config_in(train(study).out).env.vectorize == "subprocess"


@pytest.mark.parametrize("name", mostly_slow(["Quiz", "GlobalDice", "Calendar"]))
def test_other_envs_stay_in_one_process_and_the_experiment_leaves_no_trace(name):
    auto, sync = (
        train(quiz(name, env={"vectorize": how}, budget={"timesteps": 256})) for how in ("auto", "sync")
    )
    assert (config_in(auto.out), auto.rewards) == (config_in(sync.out), sync.rewards)


@pytest.mark.parametrize("vectorize", mostly_slow(["auto", "sync", "subprocess"]))
def test_a_second_instance_that_fails_points_to_instance_arg(vectorize):
    with pytest.raises(tune.InputError, match=r"second beside it fails with BlockingIOError.*instance_arg"):
        findings(on_a_port(env={"vectorize": vectorize}))


@pytest.mark.parametrize("vectorize", mostly_slow(["auto", "subprocess"]))
def test_runs_at_once_each_get_their_own_numbers(vectorize):
    study = on_a_port(env={"instance_arg": "port", "vectorize": vectorize, "n_envs": 2})
    results = train(study, seed=[1, 2], workers=2)
    assert [result.rewards[-1] for result in results] == [10, 10]
    assert len(list(Path().glob("port-*"))) >= 4
    agent = tune.load_agent(results[0].out)
    envs = [agent.make_env(), agent.make_env(), agent.make_env(port=7777)]
    assert len({env.port for env in envs}) == 3 and envs[2].port == 7777


def test_numbers_count_up_from_the_arguments_own_value_and_are_used_again():
    first, pair = claim_numbers(2, 61_000)
    second, single = claim_numbers(1, 61_000)
    pair.close()
    third, again = claim_numbers(1, 61_000)
    single.close()
    again.close()
    assert (first, second, third) == (61_000, 61_002, 61_000)


def test_a_misspelt_instance_arg_is_refused():
    with pytest.raises(tune.InputError, match=r"instance_arg.*Did you mean 'port'"):
        train(on_a_port(env={"instance_arg": "prot"}))


@pytest.mark.parametrize(
    "env", mostly_slow([{"one_instance": True}, {"n_envs": 1}]), ids=["asked for", "found"]
)
def test_a_single_instance_is_trained_and_scored_in_turns(env):
    result = train(on_a_port(env=env, evaluation={"count": 8}))
    assert (result.rewards[-1], evaluate(result.out).mean_reward) == (10, 10)
    assert config_in(result.out).env.one_instance


def test_a_study_on_a_single_instance_is_told_so_and_has_a_holdout(search):
    changes = {"algo": "dqn", "params": OFF_POLICY, "budget": {"timesteps": 64}, "silence": "nothing-learnt"}
    study = search(on_a_port(env={"n_envs": 1}, confirm={"runs": 0, "holdout": 1}, **changes))
    assert [warning["code"] for warning in study.status().warnings] == ["one-instance"]
    assert len(study.status().confirmed.scores) == 1


def test_a_simulator_that_never_starts_twice_is_scored_on_the_holdout_too(search):
    evaluation = {"holdout_scenarios": [{"seed": 9}]}
    confirm = {"runs": 0, "holdout": 1}
    study = search(quiz("OnePerProcess", env={"one_instance": True}, evaluation=evaluation, confirm=confirm))
    assert (study.status().confirmed.scores, study.status().warnings) == ([10], [])


def test_training_does_not_go_on_from_the_tests_seed():
    training, test = taking_turns(Quiz(), seed=0)
    starts = []
    for _ in range(3):
        seen = training.reset()[0]
        test.reset(seed=1)
        assert training.step(0)[:4] == (seen, 0, False, True)
        starts.append(float(training.reset()[0][0]))
    assert len(set(starts)) == 3
