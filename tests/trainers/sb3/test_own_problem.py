"""Users' own envs, metrics, policies and training plans."""

import inspect
import shutil
from pathlib import Path

import pytest

from tests.support.envs import is_an_experiment, read_log
from tests.support.studies import ENVS, tiny, toy_env
from tune import InputError, TuneError
from tune.study.yaml_io import dump_yaml

pytestmark = pytest.mark.slow

ONE = {"trials": 1}
REGISTERING_MODULE = """
import gymnasium as gym
from parts.base import Priced

gym.register("Priced-v0", entry_point=Priced)
"""
PRICED_ENV = """
from pathlib import Path
from toys import Toy

class Priced(Toy):
    def __init__(self, path):
        super().__init__(pay=float(Path(path).read_text()))
"""


@pytest.fixture
def project(tmp_path):
    """A study with a module, a package that it imports, and data one folder up."""
    folder = tmp_path / "project" / "study"
    (folder / "parts").mkdir(parents=True)
    (folder / "market.py").write_text(REGISTERING_MODULE)
    (folder / "parts" / "base.py").write_text(PRICED_ENV)
    shutil.copy(ENVS, folder / "toys.py")
    (folder.parent / "price.txt").write_text("7")
    env = {"id": "market:Priced-v0", "kwargs": {"path": "../price.txt"}, "vectorize": "subprocess"}
    (folder / "s.yaml").write_text(dump_yaml(tiny(env=env, files=["../price.txt"], budget=ONE)))
    return folder


def test_code_and_data_travel_in_the_database_and_with_the_export(searcher_on, any_url, project):
    search = searcher_on(any_url)
    study = search.submit(project / "s.yaml")
    shutil.rmtree(project.parent)
    search.work()
    assert study.trials()[0].rewards == [35, 35]

    study.export("first/best.yaml")
    Path("first").rename("moved")
    assert (
        search("moved/best.yaml", "again", overrides=["budget.trials=1", "confirm=false"])
        .status()
        .best.reward
        == 35
    )


def test_a_changed_file_is_a_changed_study(search, project):
    search.submit(project / "s.yaml")
    (project.parent / "price.txt").write_text("8")
    with pytest.raises(InputError, match=r"the file price\.txt has changed"):
        search.submit(project / "s.yaml")


def test_a_failed_import_shows_its_own_error_before_any_trial(search, project):
    (project / "parts" / "base.py").write_text("\nimport no_such_library")
    with pytest.raises(InputError, match=r"s\.yaml, line 3: env\.id: .*'no_such_library' \(base\.py, line 2"):
        search.submit(project / "s.yaml")


def test_data_that_is_not_listed_is_noticed(search, project):
    with pytest.raises(InputError, match=r"price\.txt.*list it under `files:`"):
        search.submit(project / "s.yaml", overrides=["files=[]"])


def test_a_file_named_like_a_library_module_is_still_the_users(search):
    shutil.copy(ENVS, "code.py")
    assert search(tiny(env="code.py:Toy", budget=ONE)).status().best.reward == 5


def test_arguments_of_wrappers_extractors_and_callbacks_are_searched(search, tmp_path):
    log, size = str(tmp_path / "log"), {"int": [3, 9]}
    extractor = {"features_extractor_class": f"{ENVS}:Extractor", "features_extractor_kwargs": {"size": size}}
    study = search(
        tiny(
            env={"vec_wrappers": [{f"{ENVS}:NoteVecWrapper": {"log": log, "size": size}}]},
            params={"policy_kwargs": extractor},
            callbacks=[{f"{ENVS}:Spy": {"log": log, "tag": {"choice": ["a", "b"]}}}],
            budget=ONE,
        )
    )
    (trial,) = study.trials()
    assert read_log(log, "vec_wrapper")[-1]["size"] == trial.params["env.vec_wrappers.NoteVecWrapper.size"]
    assert read_log(log, "rollout")[-1]["tag"] == trial.params["callbacks.Spy.tag"]
    drawn = trial.params["policy_kwargs.features_extractor_kwargs.size"]
    assert study.load_agent().model.policy.features_extractor.features_dim == drawn
    assert trial.config["engine"] == "sb3"
    assert "extractor" in trial.engine_reason


def test_a_metric_to_minimise_is_not_negated(search):
    evaluation = {"metric": {"info": "risk", "goal": "minimize"}, "record": [{"method": "sharpe_ratio"}]}
    study = search(
        tiny(
            env=toy_env("Toy", pay={"choice": [2, 6]}),
            enqueue=[{"env.kwargs.pay": 6}, {"env.kwargs.pay": 2}],
            evaluation=evaluation,
            budget={"trials": 2},
            confirm={"runs": 0, "holdout": 1},
        )
    )
    assert [trial.cost for trial in study.trials()] == [12, 4]
    assert study.trials()[1].metrics == {"reward": [10, 10], "sharpe_ratio": [0.5, 0.5]}
    status = study.status()
    assert (status.best.trial, status.best.reward, status.confirmed.trial, status.confirmed.mean) == (
        1,
        4,
        1,
        4,
    )


@pytest.mark.parametrize("test_env", [{"n_envs": 1}, {"n_envs": 2, "vectorize": "subprocess"}, {"n_envs": 8}])
def test_each_scenario_runs_exactly_once(search, tmp_path, test_env):
    log = tmp_path / "log"
    scenarios = [{"seed": seed, "options": {"bonus": seed}} for seed in (1, 2, 6)]
    test_env = test_env | {"kwargs": {"log": str(log), "split": "test"}}
    study = search(
        tiny(
            env=toy_env("Toy"),
            test_env=test_env,
            evaluation={"count": 2, "scenarios": scenarios, "deterministic": True},
            budget=ONE,
        )
    )
    assert study.trials()[0].rewards == [5 * (1 + 3)] * 2
    events = read_log(log)
    in_trial = events[max(index for index, event in enumerate(events) if event["event"] == "open") :]
    assert sorted(event["seed"] for event in in_trial if event["event"] == "reset") == [1, 1, 2, 2, 6, 6]


def test_stages_change_the_train_envs_on_time(search, tmp_path):
    log = tmp_path / "log"
    stages = [{"at": 0.75, "call": "set_difficulty", "args": [3]}]
    stages.append({"at": 0.5, "set": {"level": 9}, "call": "set_difficulty", "kwargs": {"level": 2}})
    search(tiny(env=toy_env("Toy", log=str(log)), stages=stages, budget=ONE))
    seen = [(event["level"], event["attribute"], event["steps"]) for event in read_log(log, "stage")]
    assert seen == [(2, 9, 64)] * 2 + [(3, 9, 96)] * 2


def test_init_from_starts_from_the_saved_weights_and_statistics(search):
    first = search(tiny(env={"normalize": True}, budget=ONE, evaluation={"count": 1}), "first")
    first.export_model("agent")
    second = search(
        tiny(env={"normalize": True}, params={"learning_rate": 0}, init_from="agent", budget=ONE), "second"
    )
    before, after = first.load_agent(), second.load_agent()
    for name, weights in before.model.policy.state_dict().items():
        assert (after.model.policy.state_dict()[name] == weights).all()
    assert after._statistics.obs_rms.count > before._statistics.obs_rms.count + 100

    with pytest.raises(InputError, match="does not fit this config"):
        search.submit(
            tiny(env={"normalize": True}, params={"policy_kwargs": {"net_arch": [3]}}, init_from="agent")
        )
    with pytest.raises(InputError, match="trained with normalised observations"):
        search.submit(tiny(env={"normalize": False}, init_from="agent"))


@pytest.mark.parametrize(
    ("algo", "as_dict", "policy"),
    [("ppo", False, "CnnPolicy"), ("ppo_lstm", False, "CnnLstmPolicy"), ("ppo", True, "MultiInputPolicy")],
)
def test_images_get_their_policy_and_are_learned(search, algo, as_dict, policy):
    env = toy_env("Pixels", as_dict=as_dict) | {"frame_stack": 2, "n_envs": 4}
    params = {"n_steps": 16, "n_epochs": 4, "learning_rate": 1e-3}
    params["policy_kwargs"] = {"lstm_hidden_size": 16} if algo == "ppo_lstm" else {}
    budget = ONE | {"timesteps": 2560, "stop_at_reward": 4}
    study = search(
        tiny(algo=algo, env=env, params=params, budget=budget, evaluation={"count": 20, "episodes": 8})
    )
    (trial,) = study.trials()
    assert (trial.config["params"]["policy"], trial.config["engine"], trial.cost) == (policy, "sb3", -4)


def test_the_atari_preset_scores_whole_games_in_points(search):
    env = {"id": "ALE/SpaceInvaders-v5", "preset": "atari", "n_envs": 1}
    evaluation = {"count": 1, "episodes": 1, "deterministic": False, "record": [{"info": "lives"}]}
    study = search(
        tiny(
            env=env,
            params={"n_steps": 8, "learning_rate": 1e-4},
            budget=ONE | {"timesteps": 8},
            evaluation=evaluation,
        )
    )
    (trial,) = study.trials()
    assert trial.metrics["lives"] == [0]
    assert trial.rewards[0] >= 5
    assert trial.rewards[0] % 5 == 0  # the game pays in fives, where training sees ones
    assert study.load_agent().model.observation_space.shape == (4, 84, 84)


def test_a_worker_unpacks_again_the_files_that_vanish_under_it(search, tmp_path, caplog):
    (tmp_path / "prices.txt").touch()
    (tmp_path / "tidy.py").write_text(
        "import os\nfrom stable_baselines3.common.callbacks import BaseCallback\n"
        "class Tidy(BaseCallback):\n"
        "    def _on_step(self):\n"
        "        if self.num_timesteps == 200:\n"
        "            os.remove('prices.txt')\n"
        "        return True\n"
    )
    study = search(tiny(files=["prices.txt"], callbacks=["tidy.py:Tidy"]))
    assert [trial.outcome for trial in study.trials()] == ["completed"] * 3
    assert caplog.text.count("files are gone") >= 2


def test_a_worker_whose_machine_goes_bad_stops_claiming_and_says_why(search, tmp_path):
    mount = tmp_path / "mount"
    mount.touch()
    (tmp_path / "reader.py").write_text(
        "import os, traceback\nfrom stable_baselines3.common.callbacks import BaseCallback\n"
        f"{inspect.getsource(is_an_experiment)}"
        "class Reader(BaseCallback):\n"
        "    def _on_step(self):\n"
        "        if self.num_timesteps == 2:\n"
        f"            os.stat({str(mount)!r})\n"
        "        if self.num_timesteps == 200 and not is_an_experiment():\n"
        f"            os.remove({str(mount)!r})\n"
        "        return True\n"
    )
    study = search.submit(tiny(budget={"trials": 30}, callbacks=["reader.py:Reader"]))
    with pytest.raises(TuneError, match=r"This worker cannot run 'study'.*mount"):
        search.work()
    assert [trial.outcome for trial in study.trials()] == ["completed"] + ["crashed"] * 4
    assert study.status().state == "running"
