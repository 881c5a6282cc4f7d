"""Action masks on both engines. `MaskedToyEnv` fails at any action that its masks forbid."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

from tests.algorithms.compiled.cases import (
    MASKED_COMPILED,
    MASKED_STOCK,
    Watch,
    arrays,
    assert_close,
    collect,
    draw_masked_case,
    flat_weights,
)
from tests.algorithms.compiled.toy_envs import ACTION_SPACES, MaskedToyEnv, ToyEnv
from tune.algorithms.acktr import ACKTR
from tune.algorithms.compiled import CompiledMaskablePPO, CompiledPPO
from tune.algorithms.masks import MaskedPPO, uses_masks

every_action_space = pytest.mark.parametrize("seed", [0, 1, 2])


def play(model, env, steps=20):
    observations, state, starts = env.reset(), None, None
    for step in range(steps):
        masks = np.stack(env.env_method("action_masks"))
        actions, state = model.predict(observations, state, starts, step % 2 == 0, action_masks=masks)
        observations, _, starts, _ = env.step(actions)


@every_action_space
@pytest.mark.parametrize("classes", [MASKED_STOCK, MASKED_COMPILED], ids=["sb3", "compiled"])
@pytest.mark.parametrize("algo", MASKED_STOCK)
def test_no_forbidden_action_is_taken_in_training_or_after_loading(algo, classes, seed):
    case = draw_masked_case(algo, seed)
    model, other_envs = case.build(classes), case.env()
    model.learn(40, Watch(lambda callback: play(callback.model, other_envs, 1)))
    model.save(file := io.BytesIO())
    loaded = type(model).load(file, case.env())
    assert uses_masks(loaded)
    play(loaded.learn(20), other_envs)


@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "multi_binary"])
@pytest.mark.parametrize(
    ("policy", "compiled"), [("MlpPolicy", True), ("MlpLstmPolicy", True), ("MlpLnLstmPolicy", False)]
)
def test_acktr_takes_no_forbidden_action(policy, compiled, actions):
    sizes = {"net_arch": [8]} | ({"lstm_hidden_size": 4} if "Lstm" in policy else {})
    env = MaskedToyEnv(action_space=ACTION_SPACES[actions])
    model = ACKTR(policy, env, n_steps=4, policy_kwargs=sizes, compiled_rollouts=compiled, masks=True, seed=0)
    play(model.learn(56), model.env)


@every_action_space
@pytest.mark.parametrize("algo", MASKED_STOCK)
def test_rollouts_and_predictions_match(algo, seed):
    case = draw_masked_case(algo, seed)
    stock, compiled = case.build(MASKED_STOCK), case.build(MASKED_COMPILED)
    collect(compiled)
    taken = iter(compiled.rollout_buffer.actions)
    stock.policy.action_dist.sample = lambda: (mode := stock.policy.action_dist.mode()).new(
        next(taken).reshape(mode.shape).tolist()
    )
    collect(stock)
    actual, expected = arrays(compiled.rollout_buffer), arrays(stock.rollout_buffer)
    for name in expected:
        assert_close(*(np.float32(found[name]) for found in (actual, expected)), name=name)
    masks = np.stack(stock.env.env_method("action_masks"))
    assert_close(
        *(m.predict(stock._last_obs, deterministic=True, action_masks=masks)[0] for m in (compiled, stock))
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_masked_ppo_updates_as_sb3_contribs_maskable_ppo_does(seed):
    theirs, ours = (draw_masked_case(algo, seed).build(MASKED_STOCK) for algo in ("ppo_mask", "ppo"))
    ours.policy.load_state_dict(theirs.policy.state_dict())
    collect(theirs)
    vars(ours.rollout_buffer).update(copy.deepcopy(vars(theirs.rollout_buffer)))
    ours.rollout_buffer.action_masks = ours.rollout_buffer.action_masks.astype(bool)
    before = flat_weights(ours)
    for model in (ours, theirs):
        np.random.seed(0)
        model.train()
    assert_close(flat_weights(ours), flat_weights(theirs), 1e-6)
    assert not np.allclose(flat_weights(ours), before)


@pytest.mark.parametrize("algorithm", [MaskedPPO, CompiledPPO])
def test_a_dimension_with_nothing_allowed_learns_nothing(algorithm):
    env = ToyEnv(action_space=ACTION_SPACES["multi_discrete"])
    env.action_masks = lambda: np.arange(9) >= 2
    model = algorithm("MlpPolicy", env, n_steps=16, batch_size=16, ent_coef=0.1, masks=True, seed=0).learn(16)
    assert (model.policy.action_net.bias != 0).tolist() == [False] * 2 + [True] * 7


@pytest.mark.parametrize(
    ("ours", "theirs", "params"),
    [
        (CompiledMaskablePPO, MaskablePPO, {}),
        (CompiledPPO, PPO, {"masks": True}),
        (MaskedPPO, PPO, {"masks": True}),
    ],
)
def test_saved_agents_train_on_in_plain_sb3(ours, theirs, params):
    kind = MaskedToyEnv if theirs is MaskablePPO else ToyEnv
    env = MaskedToyEnv(action_space=ACTION_SPACES["discrete"])
    model = ours("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, **params).learn(16)
    model.save(file := io.BytesIO())
    loaded = theirs.load(file, kind(action_space=ACTION_SPACES["discrete"]))
    np.testing.assert_array_equal(flat_weights(loaded), flat_weights(model))
    assert loaded.learn(16, reset_num_timesteps=False)._n_updates == 2


@pytest.mark.parametrize("algorithm", [MaskedPPO, CompiledPPO, ACKTR])
def test_masks_that_cannot_work_are_named(algorithm):
    with pytest.raises(ValueError, match="masks need Discrete"):
        algorithm("MlpPolicy", ToyEnv(), masks=True).learn(1)
    env = ToyEnv(action_space=ACTION_SPACES["discrete"])
    model = algorithm("MlpPolicy", env, masks=True)
    with pytest.raises(ValueError, match=r"needs an env with an action_masks\(\) method"):
        model.learn(1)
    env.action_masks = lambda: [True] * 4
    with pytest.raises(ValueError, match="need 3 flags"):
        model.learn(1)
    with pytest.raises(ValueError, match="action masks for"):
        model.predict(np.ones((2, 5)), action_masks=[True] * 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_a_policy_copied_during_a_rollout_is_a_policy_of_its_own(duplicate):
    env, copies = MaskedToyEnv(action_space=ACTION_SPACES["discrete"]), []
    model = ACKTR("MlpPolicy", env, n_steps=2, masks=True, compiled_rollouts=False, seed=0)
    model.learn(2, Watch(lambda callback: copies.append(duplicate(callback.model.policy))))
    copies[0].value_net.bias.data.fill_(100)
    assert copies[0](torch.zeros(4, 5))[1].flatten().tolist() == [100] * 4
