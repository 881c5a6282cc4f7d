"""ACKTR's interface: policies, spaces, arguments, seeds and saving."""

import copy
import inspect
import io
import itertools

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from tests.algorithms.acktr.toy_envs import (
    SMALL_LSTM,
    SMALL_MLP,
    SPACES,
    Recall,
    make_noise_env,
    same_weights,
)
from tune.algorithms.acktr import ACKTR, why_not_covered
from tune.algorithms.acktr.batch import whole_rollout
from tune.algorithms.acktr.losses import fisher_loss
from tune.algorithms.schedules import FACTORS

N_STEPS = 4
ROLLOUT = 2 * N_STEPS


def make_model(policy="MlpPolicy", observations="vector", actions="discrete", policy_kwargs=None, **params):
    sizes = dict(SMALL_LSTM if "Lstm" in policy else SMALL_MLP)
    if observations == "image":
        sizes["features_extractor_kwargs"] = {"features_dim": 8}
        # The convolutions' factors are large: decompose them once.
        params["kfac_update"] = 10
    env = make_noise_env(SPACES[observations], SPACES[actions])
    params = {"n_steps": N_STEPS, "seed": 0, "lr_schedule": "constant", "device": "cpu", **params}
    return ACKTR(policy, env, policy_kwargs=sizes | (policy_kwargs or {}), **params)


class AfterRollout(BaseCallback):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.action()


def test_defaults_are_the_references():
    reference = {
        "gamma": 0.99,
        "n_steps": 20,
        "ent_coef": 0.01,
        "vf_coef": 0.25,
        "vf_fisher_coef": 1.0,
        "learning_rate": 0.25,
        "max_grad_norm": 0.5,
        "kfac_clip": 0.001,
        "kfac_update": 1,
        "lr_schedule": "linear",
        "gae_lambda": None,
    }
    parameters = inspect.signature(ACKTR).parameters
    assert {name: parameters[name].default for name in reference} == reference


@pytest.mark.parametrize(
    ("policy", "observations", "actions", "policy_kwargs"),
    [
        ("MlpPolicy", "vector", "vector", {}),
        ("MlpPolicy", "discrete", "multi_discrete", {}),
        ("MlpPolicy", "multi_binary", "multi_binary", {}),
        ("CnnPolicy", "image", "discrete", {}),
        ("MultiInputPolicy", "dict", "vector", {}),
        ("MlpLstmPolicy", "vector", "vector", {"n_lstm_layers": 2}),
        ("MlpLstmPolicy", "vector", "multi_binary", {"shared_lstm": True, "enable_critic_lstm": False}),
        ("MlpLstmPolicy", "discrete", "discrete", {"enable_critic_lstm": False}),
        ("MlpLstmPolicy", "vector", "discrete", {"lstm_hidden_size": 65}),
        ("CnnLstmPolicy", "image", "discrete", {}),
        ("MultiInputLstmPolicy", "dict", "multi_discrete", {}),
        ("MlpLnLstmPolicy", "vector", "vector", {"n_lstm_layers": 2}),
        ("CnnLnLstmPolicy", "image", "discrete", {}),
        ("MultiInputLnLstmPolicy", "dict", "discrete", {}),
    ],
)
def test_every_weight_takes_natural_steps(policy, observations, actions, policy_kwargs):
    model = make_model(policy, observations, actions, policy_kwargs, learning_rate=0.01).learn(11 * ROLLOUT)
    before = copy.deepcopy(model.policy.state_dict())

    model.learn(2 * ROLLOUT, reset_num_timesteps=False)

    assert model._n_updates == 13
    assert [name for name, now in model.policy.named_parameters() if torch.equal(now, before[name])] == []
    optimizer = model.policy.optimizer
    factored = [
        parameter
        for block in optimizer.layers.blocks
        if "input_basis" in optimizer.state[block.parameters[0]]
        for parameter in block.parameters
    ]
    assert {id(p) for p in factored} >= {id(p) for p in model.policy.parameters() if p.dim() > 1}
    action, state = model.predict(SPACES[observations].sample(), deterministic=True)
    assert SPACES[actions].contains(np.asarray(action, SPACES[actions].dtype))
    assert (state is not None) == ("Lstm" in policy)


@pytest.mark.parametrize(
    ("policy", "compiled"),
    [*itertools.product(["MlpPolicy", "MlpLstmPolicy"], [True, False]), ("MlpLnLstmPolicy", False)],
)
def test_the_update_replays_the_rollout(policy, compiled):
    model, checked = make_model(policy, actions="vector", compiled_rollouts=compiled), []

    def compare():
        buffer = model.rollout_buffer
        with model.policy.optimizer.recording():
            values, log_probs, _ = model.policy.evaluate_actions(*whole_rollout(buffer).policy_inputs)
        np.testing.assert_allclose(values.detach().flatten(), buffer.values.T.flatten(), atol=1e-4)
        np.testing.assert_allclose(log_probs.detach(), buffer.log_probs.T.flatten(), atol=1e-4)
        checked.append(True)

    model.learn(14 * ROLLOUT, AfterRollout(compare))
    assert len(checked) == 14


@pytest.mark.parametrize(("actions", "standardised"), [("discrete", False), ("vector", True)])
def test_the_logged_losses_are_those_of_a2c(actions, standardised):
    model = make_model(actions=actions, vf_coef=0.3, ent_coef=0.2).learn(ROLLOUT)

    buffer, logged = model.rollout_buffer, model.logger.name_to_value
    advantages = buffer.advantages
    if standardised:
        advantages = (advantages - advantages.mean()) / advantages.std()
    policy_loss, value_loss = -(advantages * buffer.log_probs).mean(), (buffer.advantages**2).mean()
    entropy = 1.5 * np.log(2 * np.pi * np.e) if standardised else np.log(3)
    assert logged["train/policy_loss"] == pytest.approx(policy_loss, abs=1e-4)
    assert logged["train/value_loss"] == pytest.approx(value_loss, abs=1e-4)
    assert logged["train/loss"] == pytest.approx(policy_loss + 0.3 * value_loss - 0.2 * entropy, abs=1e-3)


def test_vf_fisher_coef_scales_the_noise_at_the_value():
    torch.manual_seed(0)
    values = torch.full((10_000,), 50.0, requires_grad=True)
    fisher_loss(values, torch.zeros(10_000), vf_fisher_coef=3.0).backward()
    assert (10_000 * values.grad).square().mean().item() == pytest.approx((2 * 3.0) ** 2, rel=0.05)


@pytest.mark.parametrize("gae_lambda", [None, 0.0])
def test_returns_are_n_step_or_gae(gae_lambda):
    env = make_vec_env(lambda: Recall(delay=2), 8)
    model = ACKTR("MlpPolicy", env, n_steps=3, gamma=0.5, gae_lambda=gae_lambda, seed=0).learn(24)

    buffer = model.rollout_buffer
    assert buffer.rewards[2].any()
    expected = 0.25 * buffer.rewards[2] if gae_lambda is None else 0.5 * buffer.values[1]
    np.testing.assert_allclose(buffer.returns[0], expected, atol=1e-6)


@pytest.mark.parametrize("name", FACTORS)
def test_schedules_set_the_rate_even_past_the_budget(name):
    model, rates = make_model(lr_schedule=name, learning_rate=0.1), []

    def note_rate():
        rates.append(model.policy.optimizer.param_groups[0]["lr"])

    model.learn(5 * ROLLOUT - 4, AfterRollout(note_rate))
    note_rate()

    progress = [min(update * ROLLOUT / (5 * ROLLOUT - 4), 1) for update in range(6)]
    assert rates == pytest.approx([0.1 * FACTORS[name](p) for p in progress])


def test_a_function_as_learning_rate_replaces_the_schedule():
    model = make_model(learning_rate=lambda remaining: 0.1 + remaining, lr_schedule="linear")
    assert model.lr_schedule(0.5) == pytest.approx(0.6)


def test_a_rollout_of_one_sample_trains():
    model = ACKTR("MlpPolicy", make_noise_env(SPACES["vector"], SPACES["vector"], 1), n_steps=1, seed=0)
    assert model.learn(15)._n_updates == 15


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_a_seed_fixes_the_run_and_saving_does_not_disturb_it(policy):
    plain = make_model(policy).learn(14 * ROLLOUT)
    saving = make_model(policy)
    saving.learn(14 * ROLLOUT, AfterRollout(lambda: saving.save(io.BytesIO())))

    assert same_weights(plain, saving)
    assert not same_weights(plain, make_model(policy, seed=1).learn(14 * ROLLOUT))


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy", "MlpLnLstmPolicy"])
def test_a_loaded_model_trains_on_as_the_original_does(policy, tmp_path):
    original = make_model(policy, actions="vector", kfac_update=3).learn(13 * ROLLOUT)
    original.save(tmp_path / "model.zip")
    loaded = ACKTR.load(tmp_path / "model.zip")

    for model in (original, loaded):
        model.set_env(make_noise_env(SPACES["vector"], SPACES["vector"]))
        model.set_random_seed(1)
        model.learn(3 * ROLLOUT, reset_num_timesteps=False)

    assert loaded._n_updates == 16
    assert same_weights(original, loaded)


def test_load_takes_new_hyperparameters():
    make_model().learn(12 * ROLLOUT).save(file := io.BytesIO())
    model = ACKTR.load(file, lr_schedule="linear", learning_rate=0.1, kfac_clip=0.5)
    assert model.lr_schedule(0.5) == pytest.approx(0.05)
    assert model.policy.optimizer.kl_clip == 0.5


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_weights_loaded_into_a_policy_are_the_ones_it_acts_with(policy):
    trained = make_model(policy, actions="vector").learn(3 * ROLLOUT)
    fresh, observation = make_model(policy, actions="vector", seed=1), np.ones(3, np.float32)
    fresh.predict(observation)

    fresh.policy.load_state_dict(trained.policy.state_dict())

    expected, _ = trained.policy.predict(observation, deterministic=True)
    np.testing.assert_allclose(fresh.predict(observation, deterministic=True)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("policy", "wish", "compiled"),
    [("MlpLstmPolicy", None, True), ("MlpLstmPolicy", False, False), ("MlpLnLstmPolicy", None, False)],
)
def test_training_and_predict_leave_torch_where_the_engine_covers_the_policy(policy, wish, compiled):
    model, calls = make_model(policy, compiled_rollouts=wish), []
    model.policy.action_net.register_forward_hook(lambda *_: calls.append(True))

    model.learn(ROLLOUT).predict(np.ones(3, np.float32))

    assert model.uses_compiled_rollouts == compiled
    assert len(calls) == (0 if compiled else N_STEPS + 2)


def test_compiled_rollouts_are_refused_with_the_reason():
    both_spaces = SPACES["vector"], SPACES["discrete"]
    assert why_not_covered({"policy": "MlpLstmPolicy", "device": "cpu"}, *both_spaces) is None
    assert "MlpLnLstmPolicy" in why_not_covered({"policy": "MlpLnLstmPolicy", "device": "cpu"}, *both_spaces)
    with pytest.raises(ValueError, match="does not cover image observations"):
        make_model("CnnPolicy", "image", compiled_rollouts=True)


def test_a_callback_stops_training():
    model = make_model().learn(1000, lambda local, _: local["self"].num_timesteps < 20)
    assert (model.num_timesteps, model._n_updates) == (20, 2)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"lr_schedule": "cosine"}, "middle_drop.*'cosine'"),
        ({"kfac_update": 0}, "kfac_update"),
        ({"n_steps": 2.5}, "n_steps"),
        ({"kfac_clip": 0}, "kfac_clip"),
        ({"policy_kwargs": {"optimizer_class": torch.optim.Adam}}, "optimizer_class"),
    ],
)
def test_bad_arguments_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        make_model(**params)
