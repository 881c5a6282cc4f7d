import shlex
from pathlib import Path

import pytest
import yaml

from tests.trainers.sb3.zoo.zoo_files import commented_command
from tune.core.errors import InputError
from tune.study.merging import merge_values
from tune.trainers.sb3.config import build_config
from tune.trainers.sb3.zoo.python_strings import read_python
from tune.trainers.sb3.zoo.to_zoo import zoo_yaml


def exported(file="out.yml", workdir=None, **sections):
    config = build_config(merge_values({"algo": "ppo", "env": {"id": "CartPole-v1"}}, sections))
    return zoo_yaml(config, ["A comment"], file and Path(file), workdir)


def entry_of(**sections):
    (entry,) = yaml.safe_load(exported(**sections)).values()
    return entry


def test_small_numbers_stay_numbers_for_zoos_reader():
    entry = entry_of(params={"learning_rate": 1e-05, "ent_coef": 1e-07})
    assert (entry["learning_rate"], entry["ent_coef"]) == (1e-05, 1e-07)


def test_a_linear_schedule_of_a_default_value_spells_the_value_out():
    params = {"lr_schedule": "linear", "clip_range_schedule": "constant", "clip_range_vf_schedule": "linear"}
    assert entry_of(params=params) == {
        "n_envs": 8,
        "n_timesteps": 100_000,
        "policy": "MlpPolicy",
        "learning_rate": "lin_0.0003",
    }


def test_what_zoo_would_trip_over_is_left_out():
    config = build_config(
        {"algo": "ppo", "env": {"id": "A-v0"}, "params": {"clip_range_vf": None, "verbose": 1}}
    )
    assert yaml.safe_load(zoo_yaml(config, [], None))["A-v0"].keys() == {"n_envs", "n_timesteps", "policy"}
    assert "noise_std" not in entry_of(algo="td3", params={"noise_type": "none", "noise_std": 0.3})
    assert entry_of(algo="td3", params={"noise_type": "normal"})["noise_std"] == 0.1


def test_the_atari_preset_is_spelled_out():
    entry = entry_of(env={"id": "ALE/Pong-v5", "preset": "atari"})
    assert entry["env_wrapper"] == ["stable_baselines3.common.atari_wrappers.AtariWrapper"]
    assert (entry["frame_stack"], entry["env_kwargs"]) == (4, {"frameskip": 1})


def test_users_text_stays_text_in_python_strings_and_the_command():
    text = "it's \"odd\"; $(touch x)\n') + print('"
    kwargs = {"features_extractor_kwargs": {"label": text, "not a name": 1, "lambda": 2}}
    written = exported("my file.yml", env={"kwargs": {"label": text}}, params={"policy_kwargs": kwargs})
    entry = yaml.safe_load(written)["CartPole-v1"]
    assert read_python(entry["policy_kwargs"], "policy_kwargs") == kwargs
    assert entry["env_kwargs"] == {"label": text}
    words = shlex.split(commented_command(written))
    assert words[words.index("--conf-file") + 1] == "my file.yml"
    assert words[-2:] == ["--eval-env-kwargs", f"label:{text!r}"]


def test_differences_that_leave_the_model_alone_are_noted():
    plain = exported(params={"lr_schedule": "linear", "n_steps": 125})
    assert "counterpart" not in plain
    assert "below 0" not in plain
    noted = exported(params={"lr_schedule": "linear"}, test_env={"id": "B-v0"}, budget={"stop_at_reward": 5})
    assert "no counterpart of test_env.id, budget.stop_at_reward" in noted
    assert "below 0" in noted


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"algo": "acktr"}, "Zoo has no acktr"),
        ({"algo": "ppo_mask"}, "Zoo has no action masks"),
        (
            {"params": {"lr_schedule": "middle_drop"}},
            "lr_schedule: Zoo's schedules are constant or linear, not middle_drop",
        ),
        ({"algo": "ppo_lstm", "params": {"policy": "MlpLnLstmPolicy"}}, "MlpLnLstmPolicy"),
        ({"params": {"rollout_buffer_class": "RolloutBuffer"}}, "rollout_buffer_class"),
        ({"env": {"id": "maze.py:Maze"}}, "only registered envs"),
        ({"env": {"id": "CartPoleNoVel-v1", "max_episode_steps": 9}}, "cannot be given max_episode_steps"),
        ({"env": {"wrappers": ["a.b:Outer.Inner"]}}, "Outer.Inner"),
        ({"stages": [{"at": 0.5, "call": "harder"}]}, "stages"),
        ({"init_from": "runs/1"}, "init_from"),
        ({"file": "best.txt"}, "ends in .yml or .yaml"),
    ],
)
def test_what_zoo_cannot_express_is_refused_by_name(sections, cause):
    with pytest.raises(InputError) as refusal:
        exported(**sections)
    assert cause in str(refusal.value)
