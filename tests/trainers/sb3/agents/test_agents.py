import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.agents import command, drift, recorded_rewards, trained
from tests.support.studies import tiny, toy_env
from tune import TuneError, load_agent
from tune.trainers.sb3.agents.evaluate import score_agent

PLAIN_SB3 = """
import json, sys
sys.modules["tune"] = None  # importing it now fails
import sb3_contrib, stable_baselines3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

scores = {}
for folder, name in json.loads(sys.argv[1]).items():
    algorithm = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    scores[folder] = []
    for model_file, statistics in [("model.zip", "vecnormalize.pkl"), ("final.zip", "final_vecnormalize.pkl")]:
        env = make_vec_env("Pendulum-v1", env_kwargs={"max_episode_steps": 20})
        env = VecNormalize.load(f"{folder}/{statistics}", env)
        env.training = False
        model = algorithm.load(f"{folder}/{model_file}", env)
        env.seed(1_000_000)
        scores[folder].append(evaluate_policy(model, env, n_eval_episodes=1)[0])
    model.learn(32)
print(json.dumps(scores))
"""


@pytest.mark.slow
def test_saved_agents_score_the_same_and_train_on_in_plain_sb3():
    cases = [
        ("ppo", "PPO", "compiled", {"lr_schedule": "linear", "clip_range_schedule": "middle_drop"}),
        ("ppo", "PPO", "sb3", {"lr_schedule": "double_linear_con"}),
        ("ppo_lstm", "RecurrentPPO", "compiled", {"lr_schedule": "middle_drop"}),
        ("ppo_lstm", "RecurrentPPO", "sb3", {"lr_schedule": "linear"}),
        ("a2c", "A2C", "compiled", {"lr_schedule": "linear"}),
        ("sac", "SAC", "sb3", {"lr_schedule": "linear"}),
    ]
    task = {
        "env": {"id": "Pendulum-v1", "max_episode_steps": 20},
        "evaluation": {"episodes": 1, "deterministic": True},
    }
    classes = {
        str(trained(algo, f"{algo}-{engine}", engine=engine, params=params, **task)): name
        for algo, name, engine, params in cases
    }
    # SB3 only warns when it cannot unpickle a schedule or a class.
    strict = ["-W", "error:Could not deserialize"]
    done = subprocess.run(
        [sys.executable, *strict, "-c", PLAIN_SB3, json.dumps(classes)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for folder in classes:
        rewards = recorded_rewards(folder)
        assert json.loads(done.stdout)[folder] == pytest.approx([max(rewards), rewards[-1]], rel=1e-5), folder


@pytest.mark.parametrize(
    ("algo", "changes"),
    [
        ("ppo_lstm", {"env": {"frame_stack": 3}, "engine": "compiled"}),
        ("ppo_lstm", {"env": {"frame_stack": 3}, "engine": "sb3"}),
        ("ppo", {"env": toy_env("Pixels", as_dict=True) | {"normalize": False, "frame_stack": 2}}),
    ],
    ids=["compiled", "sb3", "pictures"],
)
def test_act_plays_the_episodes_that_the_evaluation_does(algo, changes):
    run = trained(algo, **changes)
    agent = load_agent(run)
    env, totals = agent.make_env(), []
    for seed in range(1_000_000, 1_000_003):
        observation, total, done = env.reset(seed=seed)[0], 0.0, False
        agent.reset()
        while not done:
            observation, reward, done, _, _ = env.step(agent.act(observation))
            total += reward
        totals.append(total)
    assert np.std(totals) == pytest.approx(score_agent(agent, run, None, None, None).std_reward, abs=1e-4)
    assert np.mean(totals) == pytest.approx(max(recorded_rewards(run)), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_stochastic_evaluation_with_gsde_repeats_and_leaves_training_alone(algo):
    def train(name, count):
        evaluation = {"deterministic": False, "count": count}
        return trained(algo, name, engine="sb3", params={"use_sde": True}, evaluation=evaluation)

    often, once = train("often", 4), train("once", 1)
    assert recorded_rewards(often)[-1] == recorded_rewards(once)[-1]
    assert score_agent(load_agent(often), often, None, None, None).mean_reward == max(recorded_rewards(often))


def test_trials_can_write_tensorboard_logs(search):
    study = search(tiny(env=drift(), budget={"trials": 2}, keep={"tensorboard": "logs"}))
    folders = sorted(path.parent for path in Path("logs").rglob("events.out.*"))
    for folder, trial in zip(folders, study.trials(), strict=True):
        logged = EventAccumulator(str(folder)).Reload().Scalars("eval/mean_reward")
        assert [event.value for event in logged] == pytest.approx(trial.rewards)


@pytest.mark.parametrize("device", ["mps", "cuda:99"])
def test_an_agent_from_a_device_that_is_not_here_runs_on_the_cpu_and_does_not_train(device):
    config = trained() / "config.yaml"
    config.write_text(config.read_text().replace("device: cpu", f"device: {device}"))
    assert load_agent("run").model.device.type == "cpu"
    with pytest.raises(TuneError, match=f"{device} was asked for"):
        command("train", config, "--out", "again")


@pytest.mark.slow
def test_an_agent_trains_on_box2d():
    pytest.importorskip("Box2D", reason="Box2D has no wheel for this platform")
    assert len(recorded_rewards(trained(env={"id": "LunarLanderNoVel-v3", "max_episode_steps": 10}))) == 4
