"""A checkpoint's replay buffer comes back whole, and its unused part takes no memory."""

import io

import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3 import DQN, SAC, HerReplayBuffer

from tune.storage.folders import checkpoints
from tune.trainers.sb3.replay_buffers import load_replay_buffer, save_replay_buffer


def wide_dqn():
    space = gym.spaces.Box(-np.inf, np.inf, (512,))
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda row: np.resize(row, 512), space)
    return DQN("MlpPolicy", env, buffer_size=200_000, learning_starts=10**6)  # It spans 800 MB.


def her_sac():
    options = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 150_000, "learning_starts": 10**6}
    return SAC("MultiInputPolicy", gym.make("tune.envs:ReachGoal-v0"), **options)


def test_a_resumed_buffer_holds_the_same_steps_in_the_same_memory(tmp_path):
    first, resumed, path = wide_dqn().learn(1500), wide_dqn(), tmp_path / "checkpoint.bin"
    before = psutil.Process().memory_info().rss
    checkpoints.write(path, {}, lambda file: save_replay_buffer(first, file))
    with checkpoints.open_replay_buffer(path) as file:
        load_replay_buffer(resumed, file)
    assert psutil.Process().memory_info().rss - before < 50e6  # Its steps take 6 MB.
    assert resumed.replay_buffer.pos == 1500
    for name in ("observations", "next_observations", "actions", "rewards", "dones"):
        saved, loaded = (getattr(model.replay_buffer, name) for model in (first, resumed))
        assert saved.shape == loaded.shape and np.array_equal(saved[:3000], loaded[:3000])


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize("save", [save_replay_buffer, SAC.save_replay_buffer], ids=["ours", "plain pickle"])
def test_a_her_buffer_goes_on_sampling(save):
    first, resumed, file = her_sac().learn(130), her_sac(), io.BytesIO()
    save(first, file)
    load_replay_buffer(resumed, io.BytesIO(file.getvalue()))
    for key, saved in first.replay_buffer.observations.items():
        assert saved.any() and np.array_equal(saved, resumed.replay_buffer.observations[key])
    assert len(resumed.replay_buffer.sample(8).rewards) == 8
