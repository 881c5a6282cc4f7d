import pytest

from tune import InputError
from tune.study.space import read_config


def translated(algo="ppo2", **params):
    config = read_config({"algo": algo, "env": {"id": "X", "n_envs": 8}, "params": params})
    return config.algo, config.params


def test_ppo2_has_its_own_defaults():
    defaults = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4, "ent_coef": 0.01}
    assert translated() == ("ppo", defaults | {"vf_coef": 0.25, "clip_range": 0.2, "clip_range_vf": 0.2})


def test_old_names_become_new_ones():
    algo, params = translated(
        policy="CnnLstmPolicy", lam=0.9, n_steps=10, nminibatches=2, vf_coef=1, n_lstm=32
    )
    assert (algo, params["gae_lambda"], params["batch_size"], params["vf_coef"]) == ("ppo_lstm", 0.9, 40, 0.5)
    assert params["policy_kwargs"]["lstm_hidden_size"] == 32


@pytest.mark.parametrize(
    ("given", "used"), [({}, 0.3), ({"cliprange_vf": 5}, 5), ({"cliprange_vf": -1}, None)]
)
def test_value_clipping(given, used):
    assert translated(cliprange=0.3, **given)[1].get("clip_range_vf") == used


def test_acktr_takes_the_old_policy_arguments_and_drops_the_obsolete():
    old = {"act_fun": "tf.tanh", "net_arch": [128, {"pi": [16], "vf": [32]}]}
    new = {"activation_fn": "tanh", "net_arch": {"pi": [128, 16], "vf": [128, 32]}}
    assert translated("acktr", policy_kwargs=old, async_eigen_decomp=True) == (
        "acktr",
        {"policy_kwargs": new},
    )


def test_both_names_at_once_are_refused():
    with pytest.raises(InputError, match="lam is the old name of gae_lambda"):
        translated(lam=0.9, gae_lambda=0.8)
