"""Faults that need the libraries to be found are refused before any trial, with their line."""

import re
from pathlib import Path

import pytest

from tests.support.studies import ENVS, tiny, toy_env
from tune import InputError
from tune.storage.studies import list_studies
from tune.study.yaml_io import dump_yaml

NO_PPO_PARAMS = {"n_steps": None, "n_epochs": None}


@pytest.mark.parametrize(
    ("changes", "line_holds", "message"),
    [
        (
            {"env": "CartPol-v1"},
            "CartPol-v1",
            "no env is registered as 'CartPol-v1'. Did you mean 'CartPole-v1'",
        ),
        ({"env": "nowhere:Env-v0"}, "nowhere", "No module named 'nowhere'"),
        ({"env": "gone.py:Env"}, "gone.py", "there is no file gone.py"),
        ({"env": toy_env("Tooy")}, "Tooy", "Did you mean 'Toy'"),
        ({"env": toy_env("Pixels", as_dic=1)}, "as_dic", "Did you mean 'as_dict'"),
        ({"env": {"wrappers": ["gymnasium.wrappers.ClipRewad"]}}, "ClipRewad", "Did you mean 'ClipReward'"),
        ({"env": "collections:OrderedDict"}, "collections", "An env has observation_space"),
        (
            {"env": {"wrappers": ["gymnasium.wrappers.RecordEpisodeStatistics"], "reward_from": "Record"}},
            "reward_from",
            "no wrapper is named 'Record'",
        ),
        ({"params": {"learning_rat": 0.1}}, "learning_rat:", "Did you mean 'learning_rate'"),
        ({"params": {"cliprange": 0.1}}, "cliprange", "`algo: ppo2` accepts"),
        ({"params": {"policy_kwargs": {"netarch": [4]}}}, "netarch", "Did you mean 'net_arch'"),
        (
            {"params": {"policy_kwargs": {"activation_fn": {"choice": ["tanh", "relu", "elu", "rellu"]}}}},
            "activation_fn",
            "unknown name 'rellu'. Did you mean 'ReLU'",
        ),
        ({"params": {"use_sde": True}}, "params", "can only be used with continuous actions"),
        (
            {"algo": "ppo_mask", "params": {"policy": "MlpLstmPolicy"}},
            "policy",
            "acktr, which take `masks: true`",
        ),
        ({"algo": "ppo_mask"}, "algo", "need an action_masks"),
        ({"masks": True}, "masks", "need an action_masks"),
        (
            {"masks": True, "algo": "trpo", "params": NO_PPO_PARAMS, "env": {"id": "Knapsack-v0"}},
            "masks",
            "trpo cannot use action masks",
        ),
        ({"params": {"masks": True}}, "masks", "Write masks at the top level"),
        (
            {"algo": "sac", "params": NO_PPO_PARAMS},
            "algo",
            "Algorithms that can: ppo, ppo_lstm, a2c, acktr",
        ),
        ({"algo": "collections:Counter"}, "algo", "not a subclass"),
        (
            {"algo": "trpo", "params": NO_PPO_PARAMS, "engine": "compiled"},
            "engine",
            "trpo has no compiled version",
        ),
        (
            {"env": toy_env("Toy", width=3), "test_env": {"kwargs": {"width": 5}}},
            "test_env",
            "shape (5,), but the train env's is a Box of shape (3,)",
        ),
        ({"env": toy_env("Toy"), "holdout_env": {"kwargs": {"width": 5}}}, "holdout_env", "shape (5,)"),
        (
            {"env": toy_env("Toy"), "evaluation": {"metric": {"info": "risc"}}},
            "metric",
            "Did you mean 'risk'",
        ),
        ({"evaluation": {"metric": {"method": "sharpe"}}}, "metric", "no method 'sharpe'"),
        ({"stages": [{"at": 0.5, "call": "harder"}]}, "at:", "no method or attribute 'harder'"),
        ({"env": "Pendulum-v1", "budget": {"stop_at_reward": "auto"}}, "stop_at", "no reward threshold"),
        (
            {"env": {"id": "FrozenLake-v1", "normalize": {"obs_keys": ["a"]}}},
            "normalize",
            "must name Box keys",
        ),
        ({"env": toy_env("OnlyText")}, "env", "hold no array of numbers"),
        ({"sampler": {"name": "tpe", "n_startup_trial": 3}}, "n_startup", "Did you mean 'n_startup_trials'"),
        ({"sampler": {"name": "tpe", "n_startup_trials": "few"}}, "n_startup", "must be an integer"),
        ({"sampler": {"name": "tpe", "gamma": 0.25}}, "sampler", "Optuna fails with these options"),
        (
            {"pruner": {"name": "hyperband", "reduction_factor": 1}},
            "pruner",
            "Optuna fails with these options",
        ),
        (
            {"confirm": {"baseline": {"params": {"ent_coef": "auto"}}}},
            "baseline",
            "it fails in its first steps",
        ),
        ({"pruner": {"name": "median", "n_warmup_steps": -1}}, "pruner", "cannot be negative"),
    ],
)
def test_refused_with_the_line_and_the_cause(search, changes, line_holds, message):
    text = dump_yaml(tiny(**changes))
    Path("s.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        search.submit("s.yaml")
    line = int(re.match(r"s\.yaml, line (\d+):", str(refusal.value))[1])
    assert line_holds in text.splitlines()[line - 1]
    assert list_studies(search.db) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (toy_env("Toy", fault="segfault", fault_at=2), f"SIGSEGV.*{ENVS.name}, line"),
        ({"id": "CartPole-v1", "kwargs": {"gravty": 1}}, "unexpected keyword argument 'gravty'"),
    ],
)
def test_an_env_that_fails_at_once_is_refused(search, env, message):
    with pytest.raises(InputError, match=message):
        search.submit(tiny(env=env))


def test_an_env_that_fails_for_some_draws_gets_a_warning_and_is_not_halted_by_them(search):
    faults = [{"env.kwargs.fault": fault} for fault in ["exception"] * 3 + ["none"]]
    env = toy_env("Toy", fault={"choice": ["none", "exception"]}, fault_at=2)
    status = search(tiny(env=env, enqueue=faults, budget={"trials": 4})).status()
    assert "Some drawn values will make their trials fail: RuntimeError" in status.warnings[0]["message"]
    assert (status.state, status.outcomes["crashed"], status.outcomes["completed"]) == ("finished", 3, 1)
