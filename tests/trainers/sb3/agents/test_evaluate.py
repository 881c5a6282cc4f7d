import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.agent_envs import Drift
from tests.support.agents import command, command_json, drift, recorded_rewards, trained, write_config
from tests.support.commands import tune, tune_json
from tests.support.studies import ENVS, tiny
from tune import InputError


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(out=tmp_path_factory.mktemp("evaluate") / "run", env={"frame_stack": 2})


@pytest.mark.slow
def test_the_best_trials_stored_agent_gives_its_score_in_a_new_process(searcher_on, postgres_url):
    """Case 9."""
    study = searcher_on(postgres_url)(tiny(env=drift(noisy=True) | {"normalize": True}))
    tune("export", "--study=study", "--model=best", "--storage", postgres_url)
    result = tune_json("evaluate", "best", "--json")
    assert result.pop("std_reward") > 0
    assert result == {"mean_reward": study.status().best.reward, "episodes": 2}


def test_the_best_and_the_final_agent_give_their_recorded_scores(run, capfd):
    best, final = command_json(capfd, "evaluate", run, run / "final.zip")
    rewards = recorded_rewards(run)
    assert (best["mean_reward"], final["mean_reward"]) == (max(rewards), rewards[-1])


def test_other_episodes_can_be_chosen(run, capfd):
    def mean(*options):
        return command_json(capfd, "evaluate", run, *options)["mean_reward"]

    both = mean("--episodes=2", "--seed=7")
    assert both == pytest.approx((mean("--episodes=1", "--seed=7") + mean("--episodes=1", "--seed=8")) / 2)
    scenarios = "--set=evaluation.scenarios=[{seed: 1, options: {bonus: 10}}]"
    assert mean(scenarios, "--episodes=2", "--seed=7") == pytest.approx(both + 12 * 10)
    assert mean("--set=evaluation.metric={info: age}", "--set=test_env.kwargs.length=5") == 5


@pytest.mark.parametrize("vectorize", ["sync", "subprocess"])
def test_trajectories_replay_in_the_plain_env(run, capfd, vectorize):
    options = ["--episodes=5", "--seed=3", f"--set=env.vectorize={vectorize}", "--trajectories=steps.npz"]
    result = command_json(capfd, "evaluate", run, *options)
    with np.load("steps.npz") as file:
        steps = dict(file)
    assert steps["episode"].tolist() == [episode for episode in range(5) for _ in range(12)]
    assert steps["rewards"].sum() / 5 == pytest.approx(result["mean_reward"])
    env, terminated = Drift(), True
    for row, episode in enumerate(steps["episode"]):
        if terminated:
            observation, _ = env.reset(seed=3 + int(episode))
        assert (steps["observations"][row] == observation).all()
        observation, reward, terminated, truncated, _ = env.step(steps["actions"][row])
        assert (steps["next_observations"][row] == observation).all()
        assert steps["rewards"][row] == pytest.approx(reward)
        assert (steps["terminated"][row], steps["truncated"][row]) == (terminated, truncated)


def test_tables_keep_names_as_text(run, capfd):
    name = "=a|*b*\x1b_c_d"
    shutil.copytree(run, name)
    command("evaluate", name, "--format=csv")
    (row,) = csv.DictReader(io.StringIO(capfd.readouterr().out))
    assert (row["run"], row["algorithm"], row["episodes"]) == (r"'=a|*b*\x1b_c_d", "ppo", "3")
    assert float(row["mean"]) == max(recorded_rewards(run))
    command("evaluate", name, run / "final.zip")
    headings, _, first, second = capfd.readouterr().out.splitlines()
    assert headings.replace("|", " ").split() == list(row)
    assert first.startswith(r"| =a\|\*b\*\\x1b_c_d ")
    assert "| 128 " in second


def test_folders_whose_modules_share_a_name_each_use_their_own(capfd):
    for pay in (1, 2):
        Path(f"project{pay}").mkdir()
        Path(f"project{pay}/task.py").write_text(ENVS.read_text().replace("pay=1.0", f"pay={pay}"))
        command("train", write_config(path=f"project{pay}/c.yaml", env={"id": "task:Toy"}), f"--out=run{pay}")
    assert [result["mean_reward"] for result in command_json(capfd, "evaluate", "run1", "run2")] == [5, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["."], "is not a run folder"),
        (["--set=env.normalize=false"], "cannot change env.normalize"),
        (["--set=params.gamma=0.5"], "cannot change params"),
        ([f"--set=test_env.id={ENVS}:Pixels"], r"shape \(36, 36, 2\), but the train env's .* shape \(4,\)"),
        (["--trajectories=model.zip"], r"must end in \.npz"),
        (["--json", "--format=csv"], "not both"),
    ],
)
def test_bad_input_names_its_cause(run, options, message):
    with pytest.raises(InputError, match=message):
        command("evaluate", run, *options)


@pytest.mark.parametrize("name", ["model.zip", "vecnormalize.pkl", "run.json"])
def test_a_damaged_file_is_named(run, name):
    shutil.copytree(run, "copy")
    path = Path("copy", name)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        command("evaluate", "copy")
