"""Actions, observations and rewards of any size are learnt from by default, and scored in their own units."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml

import tune
from tests.support.agents import command
from tests.support.quizzes import LEARNS, config_in, evaluate, mostly_slow, played_by_act, train
from tune.study.loading import load_study
from tune.trainers.sb3.agents.onnx_export import open_session
from tune.trainers.sb3.first_look import after_first_look
from tune.trainers.sb3.zoo.to_zoo import zoo_yaml

SCALE_ENVS = Path(__file__).parents[2] / "support/scale_envs.py"
SAC = {"learning_starts": 200, "batch_size": 32, "learning_rate": 0.01, "gamma": 0.5}
PARAMS = {"ppo": LEARNS | {"gamma": 0.5}, "sac": SAC | {"policy_kwargs": {"net_arch": [32]}}}
WIDE = {"low": 100, "high": 3000, "middle": 1500, "swing": 1000}
FAR_FROM_ONE = {
    "wide actions": WIDE,
    "tiny actions": {"low": -1e-4, "high": 1e-4, "swing": 5e-5},
    "integer actions": {"low": 0, "high": 40, "middle": 20, "swing": 10, "actions": "int64"},
    "actions bounded below": {"low": 100, "high": "inf", "middle": 250, "swing": 100},
    "actions bounded above": {"low": "-inf", "high": 0, "middle": -2, "swing": 1},
    "unbounded actions": {"low": "-inf", "high": "inf", "swing": 2},
    "large observations": {"offset": 1e6, "size": 1},
    "tiny observations": {"size": 1e-7},
    "integer observations": {"offset": 5000, "size": 100, "shown": "int64"},
    "large observations in a dict": {"offset": 1e4, "size": 100, "nested": True},
    "holes marked by -9999": {"hole": -9999},
    "large rewards": {"pay": 1e6},
    "tiny rewards": {"pay": 1e-7},
}


def dial(kwargs, algo="ppo", timesteps=None, **env):
    return {
        "algo": algo,
        "env": {"id": f"{SCALE_ENVS}:Dial", "kwargs": kwargs} | env,
        "params": PARAMS[algo],
        "budget": {"timesteps": timesteps or {"ppo": 6144, "sac": 2000}[algo]},
        "evaluation": {"count": 2, "episodes": 3},
    }


@pytest.mark.parametrize(("kind", "algo"), mostly_slow([(kind, a) for a in PARAMS for kind in FAR_FROM_ONE]))
def test_it_learns_and_acts_in_the_envs_own_units(kind, algo):
    kwargs = FAR_FROM_ONE[kind]
    result, pay = train(dial(kwargs, algo)), kwargs.get("pay", 1)
    assert 8.5 < max(result.rewards) / pay <= 10  # No fixed action scores 7.
    assert 8.5 < played_by_act(result.out) / pay <= 10
    assert "auto" not in Path(result.out, "config.yaml").read_text().replace("# ", "").split()


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "FrozenLake-v1", "ReachGoal-v0"])
def test_an_ordinary_env_is_not_normalised(env):
    config, lines = after_first_look(
        load_study({"algo": "ppo", "env": env, "params": {}}).space.fixed_config()
    )
    assert (config.to_document()["env"]["normalize"], lines) == (False, [])


def test_auto_changes_no_digit_on_an_ordinary_env():
    study = dial({}, timesteps=512) | {"env": {"id": "Pendulum-v1"}}
    by_hand = study | {"env": {"id": "Pendulum-v1", "normalize": False, "rescale_actions": False}}
    assert train(study).rewards == train(by_hand).rewards


@pytest.mark.parametrize(
    ("kwargs", "normalised"),
    [
        ({"hole": -9999}, False),
        ({"hole": "nan"}, False),
        ({"hole": "inf", "size": 1e4}, True),
        ({"hole": -9999, "size": 1e-6}, True),
        ({"hole": 0, "offset": 1e4, "nested": True}, True),
    ],
    ids=str,
)
def test_a_hole_in_the_data_does_not_decide_its_scale(kwargs, normalised):
    config = after_first_look(load_study(dial(kwargs)).space.fixed_config())[0]
    assert config.env.normalize.obs == normalised


def test_one_switch_can_be_left_open():
    study = dial({"size": 1e4, "pay": 1e4}, normalize={"obs": False, "reward": "auto"})
    config = after_first_look(load_study(study).space.fixed_config())[0]
    assert config.to_document()["env"]["normalize"] == {"obs": False, "reward": True}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["integer actions", "actions bounded below"])
def test_the_config_retrains_and_the_agent_and_its_onnx_file_act_as_in_the_test(kind):
    first = train(dial(FAR_FROM_ONE[kind] | {"size": 1e-7, "pay": 1e6}, timesteps=1024))
    assert train(first.out).rewards == first.rewards
    assert evaluate(first.out).mean_reward == pytest.approx(max(first.rewards))
    command("onnx", first.out)
    session, agent = open_session(Path(first.out, "model.onnx").read_bytes()), tune.load_agent(first.out)
    for observation in np.array([[-1e-7], [1e-7]], np.float32):
        ((action,),) = session.run(None, {"observation": observation[None]})
        assert agent.make_env().action_space.contains(action)
        assert action == pytest.approx(agent.act(observation), rel=1e-4)


@pytest.mark.slow
def test_an_action_means_the_same_in_a_test_env_with_other_bounds():
    result = train(dial(WIDE) | {"test_env": {"kwargs": {"high": 30_000}}})
    assert max(result.rewards) > 8.5


@pytest.mark.slow
def test_an_agent_that_trains_on_keeps_its_scales():
    first = train(dial(WIDE | {"size": 1e4}), out="first")
    tuned = train(dial(WIDE | {"size": 15}, timesteps=256) | {"init_from": "first"})
    assert config_in(tuned.out).env.normalize.obs
    assert min(train("first", more=256).rewards) > 0.9 * first.rewards[-1]
    with pytest.raises(tune.TuneError, match="trained with rescaled actions"):
        train(dial(WIDE, timesteps=256, rescale_actions=False) | {"init_from": "first"})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_the_zoo_export_rescales_alike_or_says_that_it_cannot():
    study = dial({}, timesteps=256) | {"env": {"id": f"{SCALE_ENVS}:WideDial-v0"}}
    agent = tune.load_agent(train(study, out="wide").out)
    ((wrapper,),) = (
        entry["env_wrapper"] for entry in yaml.safe_load(zoo_yaml(config_in("wide"), [], None)).values()
    )
    env = gym.wrappers.RescaleAction(agent.make_env(), **wrapper["gymnasium.wrappers.RescaleAction"])
    observation = env.reset(seed=0)[0]
    assert env.action_space == agent.model.action_space
    assert env.action(agent.model.predict(observation, deterministic=True)[0]) == pytest.approx(
        agent.act(observation, deterministic=True), rel=1e-5
    )
    study["env"]["kwargs"] = {"actions": "int64"}
    with pytest.raises(tune.InputError, match="rounded to integers"):
        zoo_yaml(config_in(train(study).out), [], None)
