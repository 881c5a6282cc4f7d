from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import yaml

from tests.trainers.sb3.zoo.zoo_files import entries_of, zoo_file
from tune.core.errors import InputError
from tune.study.loading import load_study
from tune.trainers.sb3.zoo.from_zoo import import_entry

FILE = Path("zoo.yml")


def config_from(path, env_id, algo):
    """Through the printed text, as a user gets it."""
    Path("study.yaml").write_text(import_entry(path, env_id, algo).as_yaml())
    return load_study("study.yaml").space.fixed_config()


def entry_with(*lines):
    FILE.write_text("Env-v0:\n  n_timesteps: !!float 1e3\n" + "".join(f"  {line}\n" for line in lines))
    return FILE


def test_an_entry_with_a_merge_schedules_and_a_python_string():
    config = config_from(zoo_file("ppo_lstm"), "CartPoleNoVel-v1", "PPO-LSTM")
    assert (config.algo, config.env.n_envs, config.budget.timesteps) == ("ppo_lstm", 8, 100_000)
    assert (config.params["learning_rate"], config.params["lr_schedule"]) == (0.001, "linear")
    assert (config.params["clip_range"], config.params["clip_range_schedule"]) == (0.2, "linear")
    assert config.params["policy_kwargs"]["activation_fn"] == "relu"
    merged = config_from(zoo_file("tqc"), "HopperBulletEnv-v0", "tqc")
    assert merged.env.id == "pybullet_envs_gymnasium:HopperBulletEnv-v0"
    assert merged.params["tau"] == entries_of("tqc")["HalfCheetahBulletEnv-v0"]["tau"]
    assert merged.params["top_quantiles_to_drop_per_net"] == 5


def test_an_entry_that_sets_nothing_has_one_env_and_the_librarys_defaults():
    config = config_from(entry_with(), "Env-v0", "ppo")
    assert (config.env.n_envs, config.params, config.env.normalize.obs) == (1, {}, False)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("true", (True, True, 10)),
        ("False", (False, False, 10)),
        ("yes", (True, True, 10)),
        ("null", (False, False, 10)),
        ("{}", (True, True, 10)),
        ("{norm_obs: no, clip_obs: 5}", (False, True, 5)),
        ("\"{'norm_obs': True, 'norm_reward': False}\"", (True, False, 10)),
        ("dict(norm_reward=False, gamma=0.99, epsilon=1e-8)", (True, False, 10)),
    ],
)
def test_every_form_of_normalize(written, expected):
    normalize = config_from(entry_with(f"normalize: {written}"), "Env-v0", "ppo").env.normalize
    assert (normalize.obs, normalize.reward, normalize.clip_obs) == expected


def test_env_arguments_keep_their_meaning():
    kwargs = "{wind: off, mode: 'off', none: null, pick: {choice: [1, 2]}, max_episode_steps: 50}"
    env = config_from(entry_with(f"env_kwargs: {kwargs}"), "mine:Env-v0", "ppo").env
    assert env.kwargs == {"wind": False, "mode": "off", "none": None, "pick": {"choice": [1, 2]}}
    assert (env.id, env.max_episode_steps) == ("mine:Env-v0", 50)


def test_wrappers_callbacks_noise_and_her():
    path = entry_with(
        "env_wrapper: [a.Plain, {rl_zoo3.wrappers.FrameSkip: {skip: 2}}]",
        "vec_env_wrapper: a.Vector",
        "callback: {a.Watch: {every: 3}}",
        "train_freq: [1, episode]",
        "noise_type: ' normal '",
        "noise_std: 0.2",
        "replay_buffer_class: HerReplayBuffer",
        "replay_buffer_kwargs: dict(n_sampled_goal=4)",
    )
    config = config_from(path, "Env-v0", "td3")
    assert config.env.wrappers == [{"a.Plain": {}}, {"rl_zoo3.wrappers.FrameSkip": {"skip": 2}}]
    assert (config.env.vec_wrappers, config.callbacks) == ([{"a.Vector": {}}], [{"a.Watch": {"every": 3}}])
    assert config.params == {
        "train_freq": [1, "episode"],
        "noise_type": "normal",
        "noise_std": 0.2,
        "replay_buffer_class": "HerReplayBuffer",
        "replay_buffer_kwargs": {"n_sampled_goal": 4},
    }
    assert "# rl_zoo3.wrappers.FrameSkip needs RL Zoo installed" in Path("study.yaml").read_text()


def test_atari_games_take_the_atari_entry():
    config = config_from(zoo_file("ppo"), "BreakoutNoFrameskip-v4", "ppo")
    assert (config.env.preset, config.env.wrappers, config.env.frame_stack) == ("atari", [], 4)
    assert not config.evaluation.deterministic
    with_arguments = config_from(zoo_file("ppo_lstm"), "ALE/Pong-v5", "ppo_lstm").env
    assert with_arguments.preset is None
    assert [*with_arguments.wrappers[0].values()] == [{"terminal_on_life_loss": False}]


def test_another_env_takes_the_default_entry_and_is_told():
    imported = import_entry(zoo_file("ppo_lstm"), "CartPoleNovel-v1", "ppo_lstm")
    assert "untuned `default`. Did you mean 'CartPoleNoVel-v1'?" in imported.notes[0]
    assert imported.document["params"] == {"policy": "MlpLstmPolicy"}


def test_another_algorithms_file_is_pointed_out():
    assert import_entry(zoo_file("sac"), "Pendulum-v1", "sac").notes == []
    assert import_entry(zoo_file("sac"), "Pendulum-v1", "tqc").notes == [
        "sac.yml is named for sac, and --algo is tqc."
    ]


def test_an_env_id_cannot_leave_its_comment():
    env_id = "Odd\nalgo: sac # -v0"
    config = config_from(zoo_file("ppo"), env_id, "ppo")
    assert (config.algo, config.env.id) == ("ppo", env_id)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("learning_rate: cos_0.1", "such as lin_0.001, not 'cos_0.1'"),
        ("gamma: 3", "gamma: must be less than or equal to 1"),
        ("n_envs: many", "n_envs: must be an integer"),
        ("normalize: {norm_rewards: true}", "Did you mean 'norm_reward'?"),
        ("normalize: {gamma: 0.5}", "only with gamma="),
        ("normalize: {gamma: 0.5}", "only with gamma=0.99"),
        ("normalize: [1]", "must be true, false or"),
        ("env_kwargs: dict(a=1)", "must be a mapping"),
        ("env_wrapper: [3]", "must be an import path"),
        ("noise_type: pink", "'pink'"),
        ("policy_kwargs: dict(a=print(1))", "nothing is run"),
        ("policy_kwargs: '[1]'", "must be a mapping"),
    ],
)
def test_a_fault_is_named_with_its_line(line, cause):
    with pytest.raises(InputError) as refusal:
        import_entry(entry_with(line), "Env-v0", "td3")
    assert str(refusal.value).startswith(f"zoo.yml, line 3: Env-v0: {line.partition(':')[0]}")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "env_id", "algo", "cause"),
    [
        ("Env-v0: {n_timesteps: 9}", "Env-v1", "ppo", "no `default` one. Did you mean 'Env-v0'?"),
        ("default: {n_timesteps: 9}", "ALE/Pong-v5", "ppo", "no `atari` one"),
        ("default: {n_timesteps: 9}", "default", "ppo", "is not an env"),
        ("Env-v0: {n_timesteps: 9}", "Env-v0", "acktr", "RL Zoo has no algorithm 'acktr'"),
        ("Env-v0: {gamma: 0.9}", "Env-v0", "ppo", "n_timesteps: this key is required"),
        ("Env-v0:", "Env-v0", "ppo", "must be a mapping"),
        ("", "Env-v0", "ppo", "not an RL Zoo file"),
        ("!!python/object/apply:collections.OrderedDict []", "Env-v0", "ppo", "is not allowed"),
    ],
)
def test_a_file_without_a_usable_entry_is_refused(text, env_id, algo, cause):
    FILE.write_text(text)
    with pytest.raises(InputError) as refusal:
        import_entry(FILE, env_id, algo)
    assert cause in str(refusal.value)


def test_a_python_file_is_not_run():
    Path("zoo.py").write_text("open('written', 'w')")
    with pytest.raises(InputError, match="never run"):
        import_entry(Path("zoo.py"), "Env-v0", "ppo")
    assert not Path("written").exists()


def test_the_config_that_zoo_saves_beside_an_agent():
    network = {"activation_fn": torch.nn.ReLU, "net_arch": [8]}
    saved = {
        "learning_rate": "lin_0.01",
        "n_timesteps": 500.0,
        "policy_kwargs": network,
        "train_freq": (1, "episode"),
    }
    FILE.write_text(yaml.dump(OrderedDict(saved)))  # as Zoo writes it
    config = config_from(FILE, "Pendulum-v1", "sac")
    assert (config.env.id, config.budget.timesteps) == ("Pendulum-v1", 500)
    assert config.params == {
        "learning_rate": 0.01,
        "lr_schedule": "linear",
        "policy_kwargs": {"activation_fn": "torch.nn.modules.activation.ReLU", "net_arch": [8]},
        "train_freq": [1, "episode"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (yaml.dump(OrderedDict(conf_file=None, n_timesteps=-1)), "Give the config.yml beside it"),
        (yaml.dump(OrderedDict(n_timesteps=5, gamma=7)), r"line 4: .*gamma"),
        ("n_timesteps: !!python/object/apply:os.getpid []", "is not allowed"),
    ],
)
def test_other_saved_files_are_refused(text, message):
    FILE.write_text(text)
    with pytest.raises(InputError, match=message):
        import_entry(FILE, "Env-v0", "ppo")
