"""Envs that have one right reading train as they are, and their agents act in the env's own terms."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import PPO

import tune
from tests.support.agents import command
from tests.support.odd_envs import ACTIONS, OBSERVATIONS, Shaped
from tests.support.quizzes import (
    ODD_ENVS,
    OFF_POLICY,
    config_in,
    evaluate,
    mostly_slow,
    played_by_act,
    quiz,
    train,
)
from tune.study.loading import load_study
from tune.trainers.sb3.agents.onnx_export import export_onnx, open_session
from tune.trainers.sb3.config import build_config
from tune.trainers.sb3.envs.opening import open_envs
from tune.trainers.sb3.envs.space_repair import Needs, SpaceRepair, plan_repair
from tune.trainers.sb3.loop import TrainingRun

BRIEF = {"timesteps": 64}


def shaped(observations="box", actions="discrete", **changes):
    return quiz("Shaped", {"observations": observations, "actions": actions}, **changes)


def weights(result):
    return tune.load_agent(Path(result.out, "final.zip")).model.policy.state_dict()


@pytest.mark.parametrize(
    "observations",
    mostly_slow(
        [
            "discrete start",
            "multi start",
            "multi 2-d",
            "scalar",
            "tuple",
            "nested",
            "odd keys",
            "list",
            "column",
            "tensor",
        ]
    ),
)
def test_every_kind_of_observation_is_learnt_from(observations):
    result = train(shaped(observations))
    assert result.rewards[-1] == played_by_act(result.out) == 10


@pytest.mark.parametrize(
    "actions", mostly_slow(["discrete start", "multi start", "multi 2-d", "binary 2-d", "tuple", "dict"])
)
def test_every_kind_of_action_reaches_the_env_inside_its_space(actions):
    result = train(shaped(actions=actions, budget={"timesteps": 2048}))
    assert result.rewards[-1] == played_by_act(result.out) == 10
    assert config_in(result.out).env.repairs in (
        ["actions are shifted to their start"],
        ["actions are flattened"],
    )


@pytest.mark.parametrize("name", ["tuple", "nested", "multi 2-d", "discrete start"])
def test_a_flattened_observation_is_gymnasiums(name):
    space = spaces.Tuple([OBSERVATIONS[name][0]])
    repair = SpaceRepair.from_document(plan_repair(space, spaces.Discrete(2), Needs()).to_document())
    space.seed(0)
    for sample in (space.sample() for _ in range(20)):
        np.testing.assert_array_equal(repair.observation(sample), spaces.flatten(space, sample))
        assert repair.observation_space(space).contains(repair.observation(sample))


def test_a_repaired_agent_loads_in_plain_sb3_with_gymnasiums_wrapper():
    model = PPO.load(Path(train(shaped("tuple", "discrete start")).out, "model.zip"))
    env, total = FlattenObservation(Shaped("tuple", "discrete start")), 0
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        action = model.predict(observation, deterministic=True)[0] + env.action_space.start
        observation, reward, *_ = env.step(action)
        total += reward
    assert total == 10


@pytest.mark.parametrize(
    ("algo", "observations", "env"),
    mostly_slow(
        [
            ("ppo_lstm", "multi", {"normalize": True}),
            ("acktr", "tuple", {"vectorize": "subprocess"}),
            ("ppo", "discrete start", {"frame_stack": 2, "normalize": True}),
            ("ppo", "nested", {"vectorize": "subprocess", "normalize": True}),
            ("ppo", "tuple", {"vec_wrappers": ["stable_baselines3.common.vec_env.VecMonitor"]}),
            ("ppo", "grid", {}),
            ("ppo", "small image", {}),
            ("dqn", "grid", {"normalize": True}),
            ("dqn", "discrete start", {"normalize": {"obs": False}}),
            ("dqn", "tuple", {"normalize": True, "frame_stack": 3}),
            ("dqn", "image", {"normalize": True, "frame_stack": 2}),
            ("dqn", "tuple with image", {"normalize": True}),
        ]
    ),
)
def test_a_repaired_run_retrains_evaluates_and_acts_alike(algo, observations, env):
    params = OFF_POLICY if algo == "dqn" else {"n_steps": 8}
    study = shaped(observations, algo=algo, params=params, env=env | {"n_envs": 2}, budget=BRIEF)
    result = train(study | {"evaluation": {"count": 2, "episodes": 1}})
    assert evaluate(result.out).mean_reward == played_by_act(result.out) == max(result.rewards)
    torch.testing.assert_close(weights(train(result.out)), weights(result), rtol=0, atol=0)


def test_an_off_policy_buffer_holds_raw_stacks_which_are_normalised_when_sampled():
    env = {"id": "Pendulum-v1", "normalize": True, "frame_stack": 2, "max_episode_steps": 10}
    values = {"algo": "sac", "env": env, "params": OFF_POLICY, "budget": {"timesteps": 32}, "engine": "sb3"}
    with TrainingRun(build_config(values), lambda message: None) as run:
        run.train()
    stored, following = (
        run.model.replay_buffer.observations[:32, 0],
        run.model.replay_buffer.next_observations[:32, 0],
    )
    np.testing.assert_allclose(
        following[:, 3] ** 2 + following[:, 4] ** 2, 1, atol=1e-4
    )  # a cosine and a sine
    np.testing.assert_allclose(following[:, :3], stored[:, 3:], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "changes", "policy", "normalize"),
    [
        ("image", {}, "CnnPolicy", (False, None)),
        ("tuple with image", {}, "MultiInputPolicy", (True, ["1"])),
        ("image", {"policy": "MlpPolicy"}, "MlpPolicy", (True, None)),
        ("small image", {"policy": "CnnPolicy"}, "MlpPolicy", (True, None)),
    ],
)
def test_normalising_leaves_images_to_a_cnn(observations, changes, policy, normalize):
    params = {"n_steps": 4, "n_epochs": 1} | changes
    result = train(shaped(observations, params=params, env={"normalize": True}, budget={"timesteps": 16}))
    config, model = config_in(result.out), tune.load_agent(result.out).model
    assert (config.env.normalize.obs, config.env.normalize.obs_keys, config.env.normalize.reward) == (
        *normalize,
        True,
    )
    assert config.params["policy"] == policy
    assert ("Conv2d" in str(model.policy)) == (policy != "MlpPolicy")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "observations", "actions", "env"),
    [
        ("ppo", "multi start", "discrete start", {}),
        ("ppo", "nested", "tuple", {"normalize": True}),
        ("sac", "tuple", "dict", {"normalize": True, "frame_stack": 2}),
    ],
)
def test_onnx_and_video_take_and_give_the_envs_own_values(algo, observations, actions, env):
    changes = {"params": OFF_POLICY, "budget": BRIEF} if algo == "sac" else {}
    result = train(
        shaped(observations, actions, algo=algo, env=env, evaluation={"deterministic": True}, **changes)
    )
    agent, env = tune.load_agent(result.out), Shaped(observations, actions)
    exported = export_onnx(agent, Path("model.onnx"), pytest.fail)
    session = open_session(Path("model.onnx").read_bytes())
    for seed in range(4):
        observation = env.reset(seed=seed)[0]
        inputs = {"frames": np.zeros((1, 8), np.float32)} if algo == "sac" else {}
        for given in exported.inputs:
            if given.name.startswith("observation"):
                dtype = {"float": np.float32}.get(given.type, given.type)
                inputs[given.name] = np.array([part(observation, given.name)], dtype)
        agent.reset()
        expected = agent.act(observation)
        for output, values in zip(exported.outputs, session.run(None, inputs), strict=True):
            if output.name.startswith("action"):
                np.testing.assert_allclose(values[0], part(expected, output.name), atol=1e-5)
        assert ACTIONS[actions][0].contains(expected)
    assert command("record", result.out) is None
    assert evaluate(result.out, trajectories="steps.npz").mean_reward == max(result.rewards)
    with np.load("steps.npz") as steps:
        saved = {name.replace("actions", "action") for name in steps if name.startswith("actions")}
    assert saved == {output.name for output in exported.outputs} - {"next_frames"}


def part(value, name):
    for key in name.split(".")[1:]:
        value = value[int(key) if key.isdigit() else key]
    return value


@pytest.mark.parametrize("form", mostly_slow(["array", "tensor", "list", "decimal", "bool"]))
def test_a_reward_in_any_form_is_learnt_from(form):
    env = {"vectorize": "subprocess", "n_envs": 2} if form == "array" else {}
    assert train(quiz("PaysIn", {"form": form}, env=env)).rewards[-1] == 10


def test_two_rewards_are_refused_with_their_value():
    with pytest.raises(tune.TuneError, match=r"reward must be one number, not \[[01].0, [01].0\]"):
        train(quiz("PaysIn", {"form": "pair"}))


@pytest.mark.parametrize("engine", mostly_slow(["sb3", "compiled"]))
@pytest.mark.parametrize(
    "wrappers",
    [[], [{"gymnasium.wrappers.FrameStackObservation": {"stack_size": 2}}]],
    ids=["bare", "stacked"],
)
def test_arrays_changed_in_place_change_nothing(engine, wrappers):
    def trained(in_place, vectorize):
        env = {"vectorize": vectorize, "n_envs": 2, "wrappers": wrappers}
        return weights(train(quiz("Thrifty", {"in_place": in_place}, env=env, engine=engine, budget=BRIEF)))

    expected = trained(False, "sync")
    for vectorize in ("sync", "subprocess"):
        torch.testing.assert_close(trained(True, vectorize), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("algo", "name", "wrapper"),
    mostly_slow(
        [
            ("ppo", "Quiz", "gymnasium.wrappers.RecordEpisodeStatistics"),
            ("ppo", "Quiz", f"{ODD_ENVS}:PeeksBelow"),
            (
                "ppo_mask",
                "Masked",
                {"sb3_contrib.common.wrappers.ActionMasker": {"action_mask_fn": "allowed"}},
            ),
            (
                "ppo_mask",
                "Masked",
                {"sb3_contrib.common.wrappers.ActionMasker": {"action_mask_fn": f"{ODD_ENVS}:allowed_in"}},
            ),
        ]
    ),
)
def test_wrappers_work_as_they_do_on_the_bare_env(algo, name, wrapper):
    budget = BRIEF if algo == "ppo_mask" else {}  # only the right answer is allowed
    assert train(quiz(name, algo=algo, env={"wrappers": [wrapper]}, budget=budget)).rewards[-1] == 10


def test_callbacks_reach_the_envs_attributes_through_our_wrappers():
    def opened(**env):
        envs = open_envs(
            load_study(quiz("Bonus", env={"vectorize": "sync"} | env)).space.fixed_config()
        ).train
        envs.reset()
        return envs

    bare, wrapped = opened(), opened(wrappers=[f"{ODD_ENVS}:Scaled"])
    assert bare.envs[0].env.bonus == 1
    bare.envs[0].env.bonus = 50
    wrapped.set_attr("factor", 20)
    assert [envs.step(np.zeros(4, int))[1][0] for envs in (bare, wrapped)] == pytest.approx([5, 2], abs=0.03)


def test_an_export_that_normalised_the_images_of_its_dict_still_does():
    params = {"policy": "MultiInputPolicy", "n_steps": 4, "n_epochs": 1}
    study = shaped("tuple with image", params=params, env={"normalize": True}, budget={"timesteps": 16})
    result = train(study | {"format": 1, "engine": "sb3", "device": "cpu"})
    assert config_in(result.out).env.normalize.obs_keys is None


WATCHER = """
from stable_baselines3.common.callbacks import BaseCallback

class Watcher(BaseCallback):
    def _on_step(self):
        return {} is not None
"""


@pytest.mark.parametrize(
    ("reading", "asked", "engine"),
    [("vars(self)['locals']['obs_tensor']", "auto", "sb3"), ("self.locals['infos']", "compiled", "compiled")],
)
def test_a_callback_gets_the_locals_that_it_reads(reading, asked, engine):
    Path("watcher.py").write_text(WATCHER.format(reading))
    result = train(quiz(callbacks=["watcher.py:Watcher"], engine=asked, budget={"timesteps": 256}))
    assert (result.engine, result.timesteps) == (engine, 256)


def test_a_path_that_the_caller_passes_is_the_callers():
    Path("prices.csv").write_text("1")
    Path("test").mkdir()
    run = train(quiz("Reads", {"csv": "prices.csv"}, files=["prices.csv"], budget=BRIEF)).out
    Path("prices.csv").write_text("2")
    Path("today.csv").write_text("3")
    agent = tune.load_agent(run)
    given = [{}, {"csv": "prices.csv"}, {"csv": "today.csv"}, {"csv": Path("today.csv")}]
    assert [agent.make_env(**kwargs).pay for kwargs in given] == [1, 2, 3, 3]
    assert agent.make_env(split="test").split == "test"
    assert evaluate(run, overrides=["test_env.kwargs.csv=today.csv"]).mean_reward == pytest.approx(
        30, abs=0.1
    )
