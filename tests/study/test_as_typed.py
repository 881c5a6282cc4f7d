"""Study files as people really write them, and those that would take too long to read."""

from pathlib import Path

import pytest

from tune import InputError
from tune.core.user_code import describe_error
from tune.study.bundling import collect_bundle
from tune.study.loading import load_study
from tune.study.space import read_config
from tune.study.yaml_io import parse_yaml

BASE = {"algo": "ppo", "env": {"id": "A"}, "params": {}}


def test_only_the_envs_own_normalize_is_spelt_out():
    env = {"id": "A", "normalize": False, "kwargs": {"normalize": True}}
    overrides = ["env.kwargs.normalize={by: 2}", "env.normalize.obs=true"]
    config = load_study(BASE | {"env": env}, overrides).space.fixed_config()
    assert config.env.kwargs == {"normalize": {"by": 2}}
    assert (config.env.normalize.obs, config.env.normalize.reward) == (True, False)


def test_a_literal_under_stages_is_unwrapped_and_reads_back():
    stage = {"at": 0.5, "set": {"limit": {"value": None}, "table": {"value": {"choice": [1]}}}}
    config = read_config(BASE | {"stages": [stage]})
    assert config.stages[0].set == {"limit": None, "table": {"choice": [1]}}
    assert read_config(config.to_document()) == config


def test_format_1_keeps_what_it_meant():
    old = BASE | {
        "format": 1,
        "sampler": {"multivariate": True},
        "stages": [{"at": 0, "set": {"x": {"value": 1}}}],
    }
    space = load_study(old).space
    assert (space.settings.sampler.name, space.fixed_config().stages[0].set) == ("tpe", {"x": {"value": 1}})


def test_paths_typed_on_windows_are_found_or_the_backslash_is_named():
    Path("data").mkdir()
    for name, text in {"prices.csv": "1", "env.py": "", "base.yaml": "algo: ppo\nparams: {}"}.items():
        Path("data", name).write_text(text)
    Path("study.yaml").write_text(
        "extends: data\\base.yaml\nenv: data\\env.py:Market\nfiles: [data\\prices.csv]"
    )
    file = load_study("study.yaml")
    assert list(collect_bundle(file.space.document, file.workdir).manifest.hashes) == [
        "data/env.py",
        "data/prices.csv",
    ]
    with pytest.raises(FileNotFoundError) as missing:
        Path("data\\prices.csv").read_text()
    assert "backslash" in describe_error(missing.value)


def test_many_rules_on_many_tasks_are_not_all_tried_on_every_draw(monkeypatch):
    from tune.study.rules import Rule

    calls, holds = [], Rule.holds
    monkeypatch.setattr(Rule, "holds", lambda *arguments: calls.append(1) or holds(*arguments))
    study = BASE | {
        "params": {"gamma": {"uniform": [0.5, 1]}},
        "tasks": {f"t{index}": {"env": {"kwargs": {"size": index}}} for index in range(100)},
        "require": [
            *(f"gamma < env.kwargs.size + {index + 2}" for index in range(99)),
            "gamma > 2 + env.kwargs.size",
        ],
    }
    with pytest.raises(InputError, match="meets 'gamma > 2"):
        load_study(study)
    assert len(calls) < 50_000


def test_a_long_text_that_is_aliased_many_times_is_refused():
    Path("study.yaml").write_text(
        f"algo: ppo\nenv: {{id: &a {'x' * 100_000}, kwargs: {{y: [{'*a, ' * 5000}]}}}}"
    )
    with pytest.raises(InputError, match="more than 1 MB of text"):
        load_study("study.yaml")


@pytest.mark.parametrize(
    "rule", ["-" * 380 + "gamma < 1", "not " * 95 + "gamma < 1", "1+" * 190 + "gamma < 1"]
)
def test_a_rule_that_nests_too_deep_is_refused(rule):
    with pytest.raises(InputError, match="nested more than"):
        load_study(BASE | {"params": {"gamma": 0.9}, "require": [rule]})


def test_a_placeholder_in_a_list_of_words_needs_no_quotes():
    assert parse_yaml("command: [run, --seed, {seed}, {args}]", "").data == {
        "command": ["run", "--seed", "{seed}", "{args}"]
    }
