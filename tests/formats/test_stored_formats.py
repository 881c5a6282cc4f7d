"""What each version stored still opens whole. scripts/sample_formats.py makes the samples."""

import concurrent.futures
import dataclasses
import json
import zipfile
from pathlib import Path

import pytest
from sqlalchemy import inspect

import tune
from tests.support.agents import command, command_json, recorded_rewards
from tune.storage import tables
from tune.storage.connecting import open_database
from tune.study.formats import upgraded

SAMPLES = sorted(Path(__file__).parent.glob("*.zip"))
HALF_RUN = [path for path in SAMPLES if "postgres/dump.sql" in zipfile.ZipFile(path).namelist()]
WITH_TASKS = [path for path in SAMPLES if "suite.yaml" in zipfile.ZipFile(path).namelist()]
SQLITE = "sqlite:///.tune/tune.db"
PASSING = ("seconds_left", "workers")  # these depend on the time of asking


def unpack(path):
    with zipfile.ZipFile(path) as archive:
        archive.extractall()


@pytest.fixture(params=SAMPLES, ids=[path.stem for path in SAMPLES])
def sample(request, empty_folder):
    unpack(request.param)


@pytest.fixture(
    params=[(path, kind) for path in HALF_RUN for kind in ("sqlite", "postgres")],
    ids=lambda param: f"{param[0].stem}-{param[1]}",
)
def half_run(request, empty_folder):
    """The URL of a database of studies at every stage, and the folder of what that version said of them."""
    path, kind = request.param
    unpack(path)
    if kind == "sqlite":
        return SQLITE, Path(kind)
    postgres, url = request.getfixturevalue("postgres"), request.getfixturevalue("postgres_url")
    statements = [
        line for line in Path("postgres/dump.sql").read_text().splitlines() if not line.startswith("\\")
    ]
    postgres.sql("\n".join(statements), url.rpartition("/")[2])
    return url, Path(kind)


def only_keys_of(old, new):
    """Later versions may add keys."""
    if isinstance(old, dict):
        if (
            old.get("interval") and new["interval"]
        ):  # It may since have been cut off at what the score can be.
            (low, high), (new_low, new_high) = old["interval"], new["interval"]
            assert low - 1e-9 <= new_low <= old["mean"] <= new_high <= high + 1e-9
            new = new | {"interval": old["interval"]}
        return {key: only_keys_of(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return pytest.approx(new) if isinstance(new, float) else new


def assert_same_results(study, folder):
    status = json.loads((folder / "status.json").read_text())
    status = {key: value for key, value in status.items() if key not in PASSING}
    assert status == only_keys_of(status, dataclasses.asdict(study.status()))
    for old, new in zip(json.loads((folder / "trials.json").read_text()), study.trials(), strict=True):
        # A config may be given in today's format, with the same meaning.
        old, new = (
            each | {"config": each["config"] and upgraded(each["config"])} for each in (old, vars(new))
        )
        assert old == only_keys_of(old, new)


def test_studies_at_every_stage_say_the_same_after_four_processes_open_them_at_once(half_run):
    url, said = half_run
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: open_database(url).close(), range(4)))
    found = tune.list_studies(url)
    assert {study.name for study in found} == {path.name for path in said.iterdir() if path.is_dir()}
    for study in found:
        assert_same_results(study, said / study.name)
    stages = {study.name: study.status().stage for study in found}
    assert (stages["sample"], stages["confirming"], stages["holding-out"]) == ("ended", "confirm", "holdout")
    with open_database(url) as db, db.reading() as connection:
        for table in tables.metadata.sorted_tables:
            assert {column["name"] for column in inspect(connection).get_columns(table.name)} == {
                *table.c.keys()
            }


@pytest.mark.slow
def test_half_run_studies_go_on_from_their_checkpoints_to_their_exact_budget(
    half_run, searcher_on, monkeypatch
):
    monkeypatch.setenv("TUNE_HEARTBEAT_SECONDS", "0.25")
    search = searcher_on(half_run[0])
    for name in ("searching", "killed", "confirming", "holding-out"):
        study = search("sample.yaml", name)
        listed = study.runs()
        assert [run.phase for run in listed] == ["search"] * 3 + ["confirm"] * 2 + ["holdout"] * 2
        assert {run.outcome for run in listed} == {"completed"}
        assert sorted(run.attempts for run in listed) == [1] * 6 + [2]
        assert any(trial.resumed for trial in study.trials()) == (name in ("searching", "killed"))
        assert study.load_agent().model.num_timesteps > 0
    assert search("sample.yaml", "halted", overrides=["budget.trials=4"]).status().outcomes["completed"] == 1
    default_then = "auto" if Path("timed.yaml").exists() else "tpe"
    assert search.submit("ppo-lstm", "submitted")._stored().space.settings.sampler.name == default_then
    for study in tune.list_studies(half_run[0]):
        study.delete()
    assert search.db.optuna.get_all_studies() == []


def test_the_database_gives_the_same_results_and_its_study_goes_on(sample, searcher_on, capfd):
    study = tune.open_study("sample")
    assert_same_results(study, Path("sqlite/sample") if Path("sqlite").exists() else Path())

    best = study.status().best
    study.export_model("agent", best.trial)
    assert command_json(capfd, "evaluate", "agent")["mean_reward"] == pytest.approx(best.reward, rel=1e-4)
    resumed = searcher_on(SQLITE)("sample.yaml", "sample", overrides=["budget.trials=4"])
    assert (resumed.status().state, resumed.status().trials_done) == ("finished", 4)


def test_the_export_trains_and_the_run_folders_evaluate_and_resume(sample, capfd):
    rewards = recorded_rewards("finished")
    assert command_json(capfd, "evaluate", "finished")["mean_reward"] == pytest.approx(max(rewards), rel=1e-4)
    assert command_json(capfd, "train", "export.yaml")["timesteps"] == 96
    before = recorded_rewards("unfinished")
    assert command("train", "unfinished", "--resume") is None
    assert before == recorded_rewards("unfinished")[:1]
    summary = json.loads(Path("unfinished/run.json").read_text())
    assert (summary["resumed"], summary["finished"]) == (True, True)


@pytest.mark.parametrize("path", WITH_TASKS, ids=lambda path: path.stem)
def test_a_study_of_tasks_keeps_an_agent_and_a_run_folder_for_each(path, empty_folder, capfd):
    unpack(path)
    tune.open_study("suite").export_model("agents")
    for folder in ("agents", "suite-runs"):
        best = {task: max(recorded_rewards(f"{folder}/{task}")) for task in ("light", "heavy")}
        scores = {score["task"]: score["mean_reward"] for score in command_json(capfd, "evaluate", folder)}
        assert scores == pytest.approx(best, rel=1e-4)
