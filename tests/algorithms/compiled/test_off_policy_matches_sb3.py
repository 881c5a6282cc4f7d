"""With the same weights, replay buffer and random draws, the off-policy algorithms do what SB3 does."""

import copy
from collections import deque
from operator import attrgetter

import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecNormalize

import tune.envs  # noqa: F401
from tests.algorithms.compiled.cases import Watch, assert_close, flat_weights, slow_after
from tests.algorithms.compiled.off_policy_cases import COMPILED, SEEDS, STOCK, OffPolicyCase, stored_arrays
from tests.algorithms.compiled.toy_envs import ACTION_SPACES
from tune.algorithms.compiled import layers
from tune.algorithms.compiled.kernels import draws, replay
from tune.algorithms.compiled.optimizer import FlatOptimizer
from tune.algorithms.compiled.program import Program

NEVER = 10**6


class Recorder:
    """Keeps what the kernels draw, for SB3 to draw again. It can scale the noise."""

    def __init__(self, monkeypatch, scale):
        self.samples, self.goals, self.noise, self.batches = (deque() for _ in range(4))
        kept = {
            replay.pick_uniformly: self.samples,
            replay.pick_from_whole_episodes: self.samples,
            replay.pick_goals: self.goals,
            draws.normal: self.noise,
        }
        call, sample = Program.call, ReplayBuffer.sample

        def call_and_record(program, kernel, *arguments):
            result, drawn = call(program, kernel, *arguments), arguments[-1]
            if kernel is draws.normal:
                program.call_python(np.multiply, drawn, scale, out=drawn)
            if kernel in kept:
                program.call_python(lambda: kept[kernel].append(drawn.copy()))
            return result

        def sample_and_record(buffer, *args, **kwargs):
            batch = sample(buffer, *args, **kwargs)
            if buffer.optimize_memory_usage:
                self.batches.append(batch)
            return batch

        monkeypatch.setattr(Program, "call", call_and_record)
        monkeypatch.setattr(ReplayBuffer, "sample", sample_and_record)

    def replay(self, stock, patch):
        buffer, indices = stock.replay_buffer, deque()

        def randint(*args, **kwargs):
            if not indices:
                indices.extend(divmod(self.samples.popleft(), buffer.n_envs))
            return indices.popleft()

        def choice(valid, size, replace):
            """SB3 relabels its first draws, and then puts them last."""
            assert np.isin(self.samples[0], valid).all()
            return np.roll(self.samples.popleft(), int(buffer.her_ratio * size))

        def sample_goals(*_):
            return buffer.next_observations["achieved_goal"][divmod(self.goals.popleft(), buffer.n_envs)]

        def normal(*args, **kwargs):
            return torch.tensor(self.noise.popleft(), dtype=torch.float32)

        def reset_noise():
            std = stock.actor.get_std()
            stock.actor.action_dist.exploration_mat = std * normal().view(std.shape)
            stock.actor.action_dist.exploration_matrices = torch.zeros(0)

        if self.goals:
            patch.setattr(np.random, "choice", choice)
            patch.setattr(HerReplayBuffer, "_sample_goals", sample_goals)
        elif self.samples:
            patch.setattr(np.random, "randint", randint)
        else:  # SB3's own code drew for both.
            patch.setattr(type(buffer), "sample", lambda *_, **__: self.batches.popleft())
        patch.setattr(torch.distributions.normal, "_standard_normal", normal)
        if self.noise:
            patch.setattr(torch.Tensor, "normal_", lambda _, mean, std: std * normal())
        if stock.use_sde:
            patch.setattr(stock.actor, "reset_noise", reset_noise)


def optimizers_of(model):
    names = [name for name in model._get_torch_save_params()[0] if name.endswith("optimizer")]
    return {name: attrgetter(name)(model) for name in names}


def assert_updates_match(stock, compiled, monkeypatch, noise_scale=1.0):
    # Each optimiser's gradients at each of its steps, after clipping.
    gradients = {o: [] for model in (stock, compiled) for o in optimizers_of(model).values()}
    step = FlatOptimizer.step

    def record_clipped(self):
        weights, limit = self._weights, getattr(compiled, "max_grad_norm", None) or np.inf
        scale = min(1, limit / (np.linalg.norm(weights.gradients) + 1e-6))
        gradients[self._optimizer].append([scale * weights.gradient(p) for p in weights.parameters])

    def record_and_step(self, program, *limit):
        program.call_python(record_clipped, self)
        step(self, program, *limit)

    def record(optimizer, *_):
        gradients[optimizer].append([p.grad.numpy().copy() for p in optimizer.param_groups[0]["params"]])

    monkeypatch.setattr(FlatOptimizer, "step", record_and_step)
    for optimizer in optimizers_of(stock).values():
        optimizer.register_step_pre_hook(record)
    compiled.replay_buffer, compiled._vec_normalize_env = stock.replay_buffer, stock._vec_normalize_env
    compiled.policy.load_state_dict(stock.policy.state_dict())
    start, recorder = flat_weights(stock), Recorder(monkeypatch, noise_scale)

    for progress_remaining, steps in [(0.9, 1), (0.5, 3)]:
        for model in (stock, compiled):
            model._current_progress_remaining = progress_remaining
            model.set_logger(Logger(None, []))
        compiled.set_random_seed(0)
        compiled.train(steps, compiled.batch_size)
        with monkeypatch.context() as patch:
            recorder.replay(stock, patch)
            stock.train(steps, stock.batch_size)
        assert not any(vars(recorder).values())
        logs, expected_logs = compiled.logger.name_to_value, stock.logger.name_to_value
        assert dict(logs) == pytest.approx(dict(expected_logs), rel=1e-4, abs=2e-5)

    for ours, theirs in zip(*(optimizers_of(model).values() for model in (compiled, stock)), strict=True):
        assert gradients[theirs]
        for actual, expected in zip(gradients[ours], gradients[theirs], strict=True):
            for actual_part, expected_part in zip(actual, expected, strict=True):
                tolerance = 1e-3 * np.abs(expected_part).max() + 1e-6
                np.testing.assert_allclose(actual_part, expected_part, rtol=0, atol=tolerance)
        for actual, expected in zip(*(o.state_dict()["state"].values() for o in (ours, theirs)), strict=True):
            assert set(actual) == set(expected)
            for name, value in expected.items():
                assert_close(actual[name], np.float32(np.asarray(value)), 1e-4, name)
    change, expected_change = flat_weights(compiled) - start, flat_weights(stock) - start
    assert np.linalg.norm(change - expected_change) < 1e-3 * np.linalg.norm(expected_change)
    assert_close(flat_weights(compiled), flat_weights(stock))


def check_updates(case, monkeypatch, prepare=None, noise_scale=1.0, **changes):
    stock = case.build(STOCK, learning_starts=NEVER, **changes).learn(48)
    if prepare:
        prepare(stock)
    assert_updates_match(stock, case.build(COMPILED, **changes), monkeypatch, noise_scale)


@pytest.mark.parametrize("seed", slow_after(12, SEEDS))
@pytest.mark.parametrize("algo", STOCK)
def test_losses_gradients_and_weights_match(algo, seed, monkeypatch):
    check_updates(OffPolicyCase(algo, seed), monkeypatch)


@pytest.mark.parametrize("seed", [1, 2, 8, 10])
def test_layers_that_go_through_blas_match(seed, monkeypatch):
    monkeypatch.setattr(layers, "blas_wins", lambda *_: True)
    check_updates(OffPolicyCase("sac", seed), monkeypatch)


@pytest.mark.parametrize("algo", ["sac", "dqn"])
def test_wide_layers_and_large_batches_match(algo, monkeypatch):
    case = OffPolicyCase(algo, 10)
    case.params["policy_kwargs"]["net_arch"] = [130, 140]
    check_updates(case, monkeypatch, batch_size=131)


def test_a_log_std_beyond_its_limit_has_no_gradient(monkeypatch):
    def widen(stock):
        stock.actor.log_std.bias.data[:] = torch.tensor([2.5, -1])

    case = OffPolicyCase("sac", 0)
    case.action_space = ACTION_SPACES["box"]
    case.params["policy_kwargs"]["net_arch"] = [7]
    # Small noise keeps a wide Gaussian off tanh's plateau, where float32 has no digits left to compare.
    check_updates(case, monkeypatch, widen, noise_scale=0.05)


@pytest.mark.parametrize("algo", ["sac", "dqn"])
def test_updates_from_a_buffer_that_saves_memory_match(algo, monkeypatch):
    buffer = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    case = OffPolicyCase(algo, 0)
    case.params |= buffer | {"n_steps": 1}
    check_updates(case, monkeypatch)


@pytest.mark.parametrize(("algo", "normalize"), [("sac", False), ("td3", True)])
def test_updates_with_hindsight_match(algo, normalize, monkeypatch):
    params = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 150, "batch_size": 20, "seed": 0}
    params |= {"policy_kwargs": {"net_arch": [16], "optimizer_kwargs": {"eps": 1e-5}}}
    params |= {"replay_buffer_kwargs": {"copy_info_dict": normalize}, "learning_starts": NEVER}
    env = make_vec_env("ReachGoal-v0", 2)
    stock, compiled = (
        classes[algo]("MultiInputPolicy", VecNormalize(env) if normalize else env, **copy.deepcopy(params))
        for classes in (STOCK, COMPILED)
    )
    assert_updates_match(stock.learn(220), compiled, monkeypatch)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_hindsight_picks_the_transitions_and_goals_that_sb3_picks(strategy):
    """The buffer has wrapped round, and holds an episode that has not ended and one partly overwritten."""
    kwargs = {
        "replay_buffer_class": HerReplayBuffer,
        "replay_buffer_kwargs": {"goal_selection_strategy": strategy},
    }
    env = make_vec_env("ReachGoal-v0", 2, wrapper_class=TimeLimit, wrapper_kwargs={"max_episode_steps": 4})
    model = COMPILED["td3"]("MultiInputPolicy", env, buffer_size=22, learning_starts=NEVER, seed=0, **kwargs)
    buffer, stream = model.learn(28).replay_buffer, model.generators.stream
    outcomes = buffer.next_observations["achieved_goal"]
    outcomes.reshape(22, -1)[:] = np.arange(22)[:, None]
    samples, goals = np.zeros((2, 20_000), np.int64)
    assert replay.pick_from_whole_episodes(stream, buffer.ep_length.ravel(), 22, samples)
    replay.pick_goals(
        stream, buffer.ep_start, buffer.ep_length, buffer.goal_selection_strategy.value, samples, goals
    )
    expected = np.random.choice(np.flatnonzero(buffer.ep_length), len(samples))
    expected_goals = buffer._sample_goals(*divmod(expected, 2))[:, 0].astype(int)
    ours, theirs = (
        np.bincount(22 * a + b, minlength=22**2) for a, b in [(samples, goals), (expected, expected_goals)]
    )
    np.testing.assert_array_equal(ours > 0, theirs > 0)
    np.testing.assert_allclose(ours, theirs, rtol=0.3)


@pytest.mark.parametrize("seed", SEEDS[:12])
@pytest.mark.parametrize("algo", ["sac", "td3", "dqn", "qrdqn"])
def test_buffers_env_actions_and_predictions_match(algo, seed):
    """With no random exploration. SAC's noise is turned right down, and TD3's is numpy's on both engines."""
    case, models = OffPolicyCase(algo, seed), []
    changes = {"learning_starts": 0, "gradient_steps": 0}
    if "dqn" in algo:
        changes |= {"exploration_initial_eps": 0.0, "exploration_final_eps": 0.0, "tau": 0.5}
    for classes in (STOCK, COMPILED):
        if algo == "td3":
            kind = [NormalActionNoise, OrnsteinUhlenbeckActionNoise][seed % 2]
            changes["action_noise"] = kind(*np.full((2, *case.action_space.shape), 0.5))
        model = case.build(classes, **changes)
        if algo == "sac":
            log_std = model.actor.log_std
            (log_std if model.use_sde else log_std.bias).data.fill_(-30)
        keys = set()
        models.append(
            (model.learn(40, Watch(lambda callback, keys=keys: keys.update(callback.locals))), keys)
        )

    (stock, stock_keys), (compiled, keys) = models
    assert keys >= stock_keys - {"kwargs"}
    assert_close(flat_weights(compiled), flat_weights(stock))
    actual, expected = stored_arrays(compiled.replay_buffer), stored_arrays(stock.replay_buffer)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], name=str(name))
    for name in ("pos", "full"):
        assert getattr(compiled.replay_buffer, name) == getattr(stock.replay_buffer, name)
    assert_close(*(model.env.get_attr("actions")[0] for model in (compiled, stock)))
    for observation in (stock.env.reset(), stock.observation_space.sample()):
        assert_close(*(model.predict(observation, deterministic=True)[0] for model in (compiled, stock)))


@pytest.mark.parametrize(("algo", "seed"), [("sac", 0), ("sac", 6), ("dqn", 0)])
@pytest.mark.parametrize("warming_up", [True, False])
def test_explored_actions_follow_sb3s_distribution(algo, seed, warming_up):
    case, samples = OffPolicyCase(algo, seed), []
    for classes in (STOCK, COMPILED):
        model = case.build(classes)
        model._last_obs, model.exploration_rate = np.ones((2, 5), np.float32), 0.5
        reset_noise = model._acting(2, "rollout").reset_noise if classes is COMPILED else None
        actions = []
        for _ in range(750):
            if model.use_sde:
                reset_noise() if reset_noise else model.actor.reset_noise(2)
            actions.extend(model._sample_action(int(warming_up), None, 2)[0].reshape(2, -1))
        samples.append(np.transpose(actions))
    for expected, actual in zip(*samples, strict=True):
        for threshold in np.quantile(expected, [0.05, 0.3, 0.5, 0.7, 0.95]):
            assert np.mean(actual <= threshold) == pytest.approx(np.mean(expected <= threshold), abs=0.07)
