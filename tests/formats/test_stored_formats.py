"""What each version stored still opens whole. scripts/sample_formats.py makes the samples."""

import dataclasses
import json
import zipfile
from pathlib import Path

import pytest

import tune
from tests.support.agents import command, command_json, recorded_rewards

SAMPLES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(params=SAMPLES, ids=[path.stem for path in SAMPLES], autouse=True)
def sample(request, empty_folder):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall()


def only_keys_of(old, new):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return {key: only_keys_of(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return pytest.approx(new) if isinstance(new, float) else new


def test_the_database_gives_the_same_results_and_its_study_goes_on(searcher_on, capfd):
    study = tune.open_study("sample")
    found = {"status": dataclasses.asdict(study.status()), "trials": [*map(vars, study.trials())]}
    for name, new in found.items():
        old = json.loads(Path(f"{name}.json").read_text())
        assert old == only_keys_of(old, new)

    best = study.status().best
    study.export_model("agent", best.trial)
    assert command_json(capfd, "evaluate", "agent")["mean_reward"] == pytest.approx(best.reward, rel=1e-4)
    resumed = searcher_on("sqlite:///.tune/tune.db")("sample.yaml", "sample", overrides=["budget.trials=4"])
    assert (resumed.status().state, resumed.status().trials_done) == ("finished", 4)


def test_the_export_trains_and_the_run_folders_evaluate_and_resume(capfd):
    rewards = recorded_rewards("finished")
    assert command_json(capfd, "evaluate", "finished")["mean_reward"] == pytest.approx(max(rewards), rel=1e-4)
    assert command_json(capfd, "train", "export.yaml")["timesteps"] == 96
    before = recorded_rewards("unfinished")
    assert command("train", "unfinished", "--resume") is None
    assert before == recorded_rewards("unfinished")[:1]
    summary = json.loads(Path("unfinished/run.json").read_text())
    assert (summary["resumed"], summary["finished"]) == (True, True)
