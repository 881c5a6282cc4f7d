"""The baseline's config, and the holdout runs as folders for a paper."""

import pytest

import tune
from tests.support.agents import command
from tests.support.scripted import paying
from tune import InputError, TuneError
from tune.study.loading import load_study

SCRIPT = """#!/bin/sh
echo "score=$((${2:-1} * ${3:-1} * 100 + $1 % 7))"
echo weights > "$TUNE_OUT/model.txt"
"""
TASKS = {
    "light": {"env": {"kwargs": {"mass": 1}}, "range": [0, 10]},
    "heavy": {"env": {"id": "Other", "max_episode_steps": 9}, "budget": {"timesteps": 512}, "range": [0, 20]},
}


def test_the_baselines_config_is_the_one_that_it_was_trained_with(scripted, sqlite_url, capfd):
    study = scripted(paying(1, 2, confirm={"holdout": 2, "baseline": {"params": {"gamma": 0.5}}}))
    command("export", "--study=study", f"--storage={sqlite_url}", "--baseline", "-o", "baseline.yaml")
    assert "Wrote baseline run" in capfd.readouterr().err
    config = load_study("baseline.yaml").space.fixed_config()
    assert config in [job.config for job in scripted.launcher.jobs]
    assert (config.params["gamma"], "n_epochs" in config.params) == (0.5, False)
    with pytest.raises(InputError, match="either --trial or --baseline"):
        study.export("baseline.yaml", trial=0, baseline=True)
    with pytest.raises(InputError, match="has no baseline"):
        scripted(paying(1), "other").best_config(baseline=True)
    with pytest.raises(TuneError, match="no holdout run yet"):
        tune.open_study("other", sqlite_url).export_runs("runs")


def test_the_baseline_of_a_study_with_tasks_keeps_them(scripted):
    study = scripted(paying(1, 2, tasks=TASKS, confirm={"holdout": 2, "baseline": "defaults"}))
    study.export("baseline.yaml", baseline=True)
    space = load_study("baseline.yaml").space
    assert {name: task.range for name, task in space.tasks.by_name.items()} == {
        "light": (0, 10),
        "heavy": (0, 20),
    }
    for task, config in space.fixed_configs().items():
        assert config.to_document() == study.best_config(task=task, baseline=True)
