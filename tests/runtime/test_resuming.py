"""Starting a stored study again: what is refused, what changes, and what stays."""

import logging
from pathlib import Path

import pytest

import tune
from tests.support.by_hand import run_next, take
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune import InputError
from tune.storage.artifacts import kept
from tune.study import schema
from tune.study.yaml_io import dump_yaml


@pytest.fixture(autouse=True)
def show_changes(caplog):
    caplog.set_level(logging.INFO, "tune")


def settings_of(study):
    return study._stored().space.settings


def test_starting_again_adds_nothing_and_raising_trials_adds_the_difference(scripted):
    assert len(scripted(tiny()).trials()) == 3
    assert (
        len(scripted(tiny(sampler="auto", engine="auto")).trials()) == 3
    )  # defaults spelt out are no change
    assert scripted(tiny(budget={"trials": 2})).status().budget == 3
    assert len(scripted(tiny(budget={"trials": 5})).trials()) == 5


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (
            {"params": {"n_steps": {"choice": [16, 32, 64]}}},
            'n_steps: {"choice": [16, 32]} -> {"choice": [16, 32, 64]}',
        ),
        (
            {"env": "Acrobot-v1", "params": {"n_steps": {"choice": [16, 32]}}},
            'env.id: "CartPole-v1" -> "Acrobot-v1"',
        ),
    ],
)
def test_a_changed_study_is_refused_with_the_difference_and_the_way_forward(scripted, change, shown):
    study = scripted.submit(tiny(params={"n_steps": {"choice": [16, 32]}}))
    with pytest.raises(InputError) as refusal:
        scripted.submit(tiny(**change))
    assert shown in str(refusal.value)
    assert "--name NEW" in str(refusal.value)
    assert study.trials() == []


def test_a_flag_that_shapes_the_trials_cannot_be_left_out(scripted):
    scripted.submit("ppo", overrides=["budget.timesteps=512"])
    with pytest.raises(InputError, match=r"budget\.timesteps: 512 -> "):
        scripted.submit("ppo")


def test_reordering_a_choices_labels_changes_nothing(scripted):
    scripted(tiny(params={"gamma": {"choice": {"a": 0.9, "b": 0.99}}}, budget={"trials": 1}))
    study = scripted(tiny(params={"gamma": {"choice": {"b": 0.99, "a": 0.9}}}, budget={"trials": 2}))
    assert study.status().outcomes["completed"] == 2


def test_leaving_out_flags_lowers_nothing_and_deletes_nothing(scripted, caplog):
    source = tiny(env=paying()["env"], budget={"trials": 5}, confirm={"holdout": 1})
    flags = ["budget.trials=12", "keep.agents=10", "confirm.baseline=defaults", "budget.memory_mb=500"]
    study = scripted.submit(source, overrides=flags)
    run_next(scripted, 8)
    scripted.submit(source)
    settings = settings_of(study)
    assert (study.status().stage, settings.budget.trials, settings.keep.agents) == ("search", 12, 10)
    assert len(kept.holders(scripted.db, 1)["agent"]) == 8
    assert "budget.trials stays at 12" in caplog.text
    assert "add --set keep.agents=3" in caplog.text
    assert "budget.memory_mb: 500 -> null" in caplog.text  # which lowers nothing
    assert scripted(source).status().confirmed.baseline is not None


def test_a_flag_or_an_edit_changes_a_setting_and_says_so(scripted, caplog):
    study = scripted.submit(tiny(budget={"trials": 20}, confirm=True), overrides=["keep.agents=10"])
    scripted.submit(
        tiny(budget={"trials": 10}, confirm=True), overrides=["keep.agents=2", "confirm.baseline=defaults"]
    )
    assert (settings_of(study).budget.trials, settings_of(study).keep.agents) == (10, 2)
    for change in ("budget.trials: 20 -> 10", "keep.agents: 10 -> 2", 'confirm.baseline: null -> "defaults"'):
        assert change in caplog.text


@pytest.mark.parametrize(
    ("in_file", "flag", "stays"),
    [
        ({"budget": {"trials": 5}}, "budget.trials=2", False),
        ({"budget": {"trials": None}}, "budget.hours=2", True),  # without it, 30 trials would end the search
        ({"budget": {"hours": 1}}, "budget={hours: 2}", True),
        ({"confirm": False}, "confirm.holdout=2", True),
        ({"confirm": False}, "confirm=true", True),
        ({"confirm": True}, "confirm=false", False),
        ({"confirm": {"runs": 1}}, "confirm.runs=4", True),
        ({}, "keep.tensorboard=logs", True),
        ({}, "keep.video=true", True),
    ],
)
def test_a_flag_outlasts_its_command_where_the_file_gives_less(scripted, in_file, flag, stays):
    plain = settings_of(scripted.submit(tiny(**in_file), "plain"))
    flagged = settings_of(scripted.submit(tiny(**in_file), overrides=[flag]))
    assert flagged != plain
    for _ in range(2):
        assert settings_of(scripted.submit(tiny(**in_file))) == (flagged if stays else plain)


def test_what_confirm_was_given_outlasts_the_next_start(scripted):
    study = scripted(paying(1, 2))
    study.confirm(holdout=2, baseline="defaults", workers=0)
    confirmed = scripted(paying(1, 2)).status().confirmed
    assert (confirmed.scores, len(confirmed.baseline.scores)) == ([2, 2], 2)


def test_a_default_that_has_moved_neither_refuses_nor_changes_a_stored_study(scripted, monkeypatch, tmp_path):
    source = {"algo": "a2c", "env": "CartPole-v1", "budget": {"trials": 1}, "confirm": False}
    searched = scripted(source)._stored().space.distributions

    Path("a2c.yaml").write_text(
        dump_yaml({"algo": "a2c", "env": "X", "params": {"gamma": {"choice": [0.5, 0.6]}}})
    )
    monkeypatch.setattr("tune.study.loading.shipped_studies", lambda: {"a2c": tmp_path / "a2c.yaml"})
    monkeypatch.setattr(schema.Settings.model_fields["sampler"], "default", schema.Sampler(name="random"))
    schema.Settings.model_rebuild(force=True)
    try:
        assert settings_of(scripted.submit(source, "new")).sampler.name == "random"
        resumed = scripted(source, overrides=["budget.trials=2"])
        assert (settings_of(resumed).sampler.name, resumed.status().trials_done) == ("auto", 2)
        assert resumed._stored().space.distributions == searched
    finally:
        monkeypatch.undo()
        schema.Settings.model_rebuild(force=True)


def test_from_on_a_study_that_exists_says_so(scripted, sqlite_url, caplog):
    scripted(paying(1), "old")
    scripted.submit(paying(1))
    with pytest.raises(InputError, match="No study named 'missing'"):
        tune.start("study", stored=True, from_study="missing", storage=sqlite_url, workers=0)
    tune.start("study", stored=True, from_study="old", storage=sqlite_url, workers=0)
    assert "study exists already, so --from adds nothing" in caplog.text
    assert take(scripted).trial.slot == 0
