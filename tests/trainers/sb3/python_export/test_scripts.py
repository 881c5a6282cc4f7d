"""An exported script needs no tune, passes ruff, and trains to the digits of `tune train` with `engine: sb3`."""

import ast
import contextlib
import io
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from stable_baselines3.common.save_util import load_from_zip_file

from tests.support.agents import AGENT_ENVS, PARAMS, command, drift, recorded_rewards, trained, user_code
from tests.support.fork_server import SHARED_SERVER, sharing
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune import InputError
from tune.core.forking import in_fork
from tune.runtime.lifecycle.check import TryingOut
from tune.study.loading import load_study

ODD = AGENT_ENVS.with_name("odd_envs.py")
SCALES = AGENT_ENVS.with_name("scale_envs.py")
PYPROJECT = Path(__file__).parents[4] / "pyproject.toml"
WITHOUT_TUNE = (
    "import runpy, sys; sys.modules['tune'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
)
HER = {"replay_buffer_class": "her", "replay_buffer_kwargs": {"n_sampled_goal": 2}}
NAMED = {
    "ppo": {
        "env": {"id": "Pendulum-v1", "normalize": True, "max_episode_steps": 40, "frame_stack": 2},
        "params": {"lr_schedule": "linear", "policy_kwargs": {"activation_fn": "relu"}},
    },
    "ppo_lstm": {"algo": "ppo_lstm", "env": {"id": "PendulumNoVel-v1", "max_episode_steps": 20}},
    "masked": {"env": {"id": "Knapsack-v0"}, "params": {"ent_coef": 0.01}},
    "sac with her": {
        "algo": "sac",
        "env": {"id": "ReachGoal-v0", "n_envs": 1},
        "params": PARAMS["sac"] | HER,
    },
    "dqn": {"algo": "dqn", "env": {"id": "CartPole-v1", "n_envs": 1}, "params": PARAMS["dqn"]},
}
CLASSES = {
    "ppo": "PPO",
    "ppo_lstm": "RecurrentPPO",
    "masked": "MaskablePPO",
    "sac with her": "SAC",
    "dqn": "DQN",
}


@pytest.fixture(autouse=True)
def shared_server():
    with sharing("tune.runtime.python_export"):
        yield


def assert_passes_ruff(script):
    for settings in (["--isolated"], ["--config", PYPROJECT, "--ignore=E501"]):
        ruff = [sys.executable, "-m", "ruff", "check", "--no-cache", *settings, script]
        checked = subprocess.run(ruff, capture_output=True, text=True)
        assert checked.returncode == 0, checked.stdout


def assert_trained_alike(printed, agents, run):
    scores = [float(score) for score in re.findall(r"steps: \S+ ([^,\s]+)", printed)]
    assert scores == recorded_rewards(run)
    for name in ("model.zip", "final.zip"):
        theirs, ours = (load_from_zip_file(Path(each, name), load_data=False)[1] for each in (agents, run))
        torch.testing.assert_close(theirs["policy"], ours["policy"], rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMED)
def test_a_studys_script_gives_the_rewards_of_tune_train_where_tune_cannot_be_imported(name, search):
    source = tiny(**NAMED[name], budget={"trials": 1})
    if "learning_starts" in source["params"]:
        del source["params"]["n_steps"], source["params"]["n_epochs"]
    study = search(source)
    study.export("best.yaml")
    study.export("train.py", format="python")
    assert f"model = {CLASSES[name]}(" in Path("train.py").read_text()
    assert_passes_ruff("train.py")
    assert command("train", "best.yaml", "--set", "engine=sb3", "--out", "run") is None
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TUNE, "train.py"], text=True)
    assert_trained_alike(printed, f"train_seed_{study.best_config()['seed']}", "run")


def odd(name, **kwargs):
    return {"id": f"{ODD}:{name}", "kwargs": kwargs}


def shaped(observations="box", actions="discrete", **more):
    return {"env": odd("Shaped", observations=observations, actions=actions) | more}


def dial(**kwargs):
    return {"id": f"{SCALES}:Dial", "kwargs": kwargs}


SAMPLED = {"evaluation": {"deterministic": False}}
KINDS = {
    "an env that reuses its array, with rescaled actions": {"params": {"clip_range_schedule": "middle_drop"}},
    "sampled actions and gSDE": SAMPLED | {"params": {"use_sde": True}},
    "dqn that explores in tests": SAMPLED | {"algo": "dqn", "env": {"id": "CartPole-v1", "frame_stack": 2}},
    "action noise": {"algo": "td3", "params": PARAMS["sac"] | {"noise_type": "ornstein-uhlenbeck"}},
    "ars": {"algo": "ars", "params": {"n_delta": 1}, "env": {"n_envs": 1}, "budget": {"timesteps": 96}},
    "acktr": SAMPLED | {"algo": "acktr", "params": PARAMS["a2c"], "env": {"id": "Knapsack-v0"}},
    "masks of several choices": {"env": drift(actions="multi"), "params": {"ent_coef": 0.01}},
    "masks and memory": {"algo": "ppo_lstm", "env": drift(actions="discrete", as_dict=True)},
    "a mask in the observation": {"env": {"id": f"{SCALES}:OtherBasket", "kwargs": {"place": "observation"}}},
    "a mask by name": {
        "env": odd("Masked")
        | {"wrappers": [{"sb3_contrib.common.wrappers.ActionMasker": {"action_mask_fn": "allowed"}}]}
    },
    "nested observations and actions": shaped("nested", "dict"),
    "a grid and a tuple of actions": shaped("grid", "tuple"),
    "shifted choices": shaped("multi start", "multi 2-d", normalize=False),
    "whole actions and tiny observations": {
        "env": dial(low=100, high=3000, actions="int64", size=1e-6, pay=1e-6) | {"normalize": "auto"}
    },
    "unbounded actions and whole observations": {"env": dial(low=2, high="inf", shown="int64", offset=900)},
    "a factory that normalises": {"env": odd("normalised_price") | {"normalize": False}},
    "a wrapper that pays": {"env": odd("Unpaid") | {"wrappers": [f"{ODD}:Pays", f"{ODD}:PeeksBelow"]}},
    "the API of old Gym": {"env": odd("OldQuiz")},
    "images": {"env": {"id": f"{AGENT_ENVS.with_name('envs.py')}:Pixels", "normalize": False}},
    "tensors": shaped("tensor"),
    "an env with a memory": {"env": odd("Calendar")},
    "a long episode": {"env": odd("Table", rows=1001), "evaluation": {"count": 1, "episodes": 1}},
    "own processes": {"env": odd("GlobalDice") | {"vectorize": "subprocess"}},
    "global dice": {"env": odd("GlobalDice")},
    "stages and callbacks": {
        "env": odd("Bonus"),
        "stages": [{"at": 0.5, "set": {"hint": 3}}, {"at": 0, "set": {"bonus": 2}}],
        "callbacks": [user_code("StopAt", steps=1000)],
    },
    "metrics, scenarios and a constraint": {
        "env": odd("Sometimes"),
        "evaluation": {
            "metric": {"info": "gain", "goal": "minimize"},
            "record": [{"method": "quotient"}],
            "constraints": [{"info": "won", "min": 0.5}],
            "scenarios": [{"options": {"value": value}} for value in (1, None, 4)],
        },
    },
    "atari": {
        "env": {"id": "BreakoutNoFrameskip-v4", "preset": "atari", "normalize": False},
        "evaluation": {"count": 1, "episodes": 2, "max_steps": 80},
        "budget": {"timesteps": 32},
    },
}


def script_of(source):
    study = load_study(source)
    config, try_out = study.space.fixed_config(), TryingOut(SHARED_SERVER)
    return study.space.trainer.as_python(config, [], study.workdir, lambda: str(study.workdir), try_out)


def run_in_a_fork(script, keeping_tune=False):
    """This process has imported torch already."""

    def run():
        for name in [] if keeping_tune else [name for name in sys.modules if name.split(".")[0] == "tune"]:
            sys.modules[name] = None
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(script, run_name="__main__")
        return printed.getvalue()

    return in_fork(run, 300)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_repair_and_option_is_carried(kind):
    run = trained(**KINDS[kind], engine="sb3")
    Path("train.py").write_text(script := script_of(run / "config.yaml"))
    assert_passes_ruff("train.py")
    imports = re.findall(r"(?:from|import) tune\b.*", script.split('"""', 2)[2])
    assert imports == ["from tune.algorithms.acktr import ACKTR"] * (kind == "acktr")
    assert ("imports that one class from tune" in script) == (kind == "acktr")
    assert_trained_alike(run_in_a_fork("train.py", kind == "acktr"), "train_seed_0", run)


@pytest.mark.slow
def test_a_first_agent_and_a_target_are_carried():
    trained(out="first")
    run = trained(init_from="first", engine="sb3", budget={"stop_at_reward": -1e6})
    Path("train.py").write_text(script_of(run / "config.yaml"))
    assert_passes_ruff("train.py")
    assert re.findall(r"steps: reward (\S+)", run_in_a_fork("train.py")) == [str(recorded_rewards(run)[0])]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (odd("native_cartpole"), "cannot test a vector env"),
        (odd("Quiz") | {"one_instance": True}, "take turns on one instance"),
        ({"id": "mine.py:shipped"}, "in a plain script it failed: NameNotFound"),
        (
            odd("Quiz") | {"wrappers": ["mine.py:KnowsTune"]},
            "in a plain script its training steps differ",
        ),
    ],
)
def test_what_cannot_be_carried_is_refused(env, reason):
    Path("mine.py").write_text(
        "import gymnasium as gym\n"
        "class KnowsTune(gym.RewardWrapper):\n"
        "    def reward(self, reward):\n"
        "        return reward + self.env.__module__.count('tune')\n"
        "def shipped():\n"
        "    return gym.make('CartPoleNoVel-v1')\n"
    )
    with pytest.raises(InputError, match=f"No script was written: .*{reason}"):
        script_of({"algo": "ppo", "env": env | {"n_envs": 1}, "params": {}})


@pytest.mark.slow
def test_a_script_moves_with_its_files_and_users_text_stays_text(scripted, sqlite_url, capfd):
    text = "\"\"\" ''' \\ \n{{ 7 * 7 }} \u202e\nimport os  # é"
    Path("my code").mkdir()
    Path("my code/my-env.py").write_text(
        ODD.read_text() + "class Echo(Quiz):\n    def __init__(self, **given):\n        print(ascii(given))\n"
    )
    given = {text: text, "class": [1e30, None]}
    env = {"id": "my code/my-env.py:Echo", "kwargs": given, "n_envs": 1}
    scripted(tiny(env=env, budget={"trials": 1, "timesteps": 64}), name := 'coding: utf-7 """ é')
    export = ["export", "--study", name, f"--storage={sqlite_url}", "--format=python", "-o", "out/a b.py"]
    for _ in range(2):
        command(*export)
    assert "Next: python 'out/a b.py'" in capfd.readouterr().err
    shutil.rmtree("my code")
    script = Path("out").rename("moved") / "a b.py"
    assert_passes_ruff(script)
    assert f"# Study: {name}\n" in script.read_text()
    assert "It does not need tune" in ast.get_docstring(ast.parse(script.read_bytes()))
    assert run_in_a_fork(str(script)).splitlines()[0] == ascii(given)


def test_a_script_study_and_several_tasks_are_refused_before_anything_is_written(scripted):
    Path("a.csv").touch()
    tasks = {name: {"env": {"kwargs": {"mass": mass}}, "range": [0, 9]} for mass, name in enumerate("ab")}
    with pytest.raises(InputError, match="Choose one of the study's tasks with --task"):
        scripted(paying(1, tasks=tasks, files=["a.csv"])).export("train.py", format="python")
    with pytest.raises(InputError, match=r"runs mine\.sh, which needs no script from tune"):
        script_of({"command": "sh mine.sh", "evaluation": {"metric": "score"}})
    assert not list(Path().glob("train*"))
