"""`require`, `step`, and what a study file may say about its tasks."""

import re
from pathlib import Path

import pytest

from tune import InputError
from tune.core.ledger import Trial
from tune.search.samplers import StudySampler
from tune.study.loading import load_study
from tune.study.rules import read_rules
from tune.study.yaml_io import dump_yaml

AVERAGES = {"id": "X", "kwargs": {"short": {"int": [2, 30]}, "long": {"int": [2, 30]}, "days": 40}}


def space_of(**keys):
    Path("s.yaml").write_text(dump_yaml({"algo": "ppo", "env": AVERAGES, "params": {}} | keys))
    return load_study("s.yaml").space


def draws(space, count, fixed=()):
    sampler, trials = StudySampler(space), []
    for slot in range(count):
        params = sampler.draw(trials, slot, dict(fixed))
        trials.append(Trial(slot, params, "completed", cost=slot % 7))
    return [trial.params for trial in trials]


def assert_refused(keys, line_holds, message):
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        space_of(**keys)
    line = int(re.match(r"s\.yaml, line (\d+):", str(refusal.value))[1])
    assert line_holds in Path("s.yaml").read_text().splitlines()[line - 1]


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("a < b <= 3", True),
        ("a.lambda * 2 + 1 == -b ** 2 + 20", True),
        ("(a + b) / 2 > 2.5", False),
        ("b % a == 1 and b // a == 1", True),
        ("not (a < b) or name == 'a < b'", True),
        ('name != "a < b"', False),
        ("flag == true and 1e-3 < a", True),
        ("a / (b - 3) > 0", False),
        ("b ** b ** b ** b ** b > 0", False),  # it overflows at once
        ("absent < a", True),  # another branch of a choice was drawn
    ],
)
def test_what_a_rule_means(text, holds):
    (rule,) = read_rules(text)
    assert rule.holds({"a": 2, "b": 3, "a.lambda": 5, "name": "a < b", "flag": True}) is holds


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('touch ran') == 0",
        "open('ran', 'w') != 1",
        "(1).__class__ == 1",
        "[x for x in (1,)] == 1",
        "(lambda: 1)() == 1",
        "(x := 1) < 2",
        "env.kwargs.short << 99 > 1",
        "f'{open(1)}' == 1",
        "'a' * 999999999 == 1",
        "1j < 2",
        "env.kwargs.short = 1",
        "env.kwargs.short + 1",
        "(" * 190 + "1",
        "1 < 2" + " + 1" * 200,
        7,
    ],
)
def test_a_rule_is_never_run_as_python(text):
    with pytest.raises(InputError, match=r"s\.yaml, line \d+: require\.0: "):
        space_of(require=[text])
    assert not Path("ran").exists()


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
def test_every_draw_meets_the_rules(sampler):
    rules = [
        "env.kwargs.short + 20 < env.kwargs.long",
        "env.kwargs.long * env.n_envs <= env.kwargs.days * 5.5",
    ]
    space = space_of(require=rules, sampler=sampler)
    pairs = [(params["env.kwargs.short"], params["env.kwargs.long"]) for params in draws(space, 16)]
    assert all(short + 20 < long <= 27 for short, long in pairs)
    assert len(set(pairs)) > 4
    assert all(config.env.kwargs["short"] + 20 < config.env.kwargs["long"] for config in space.probes())
    assert {params["env.kwargs.short"] for params in draws(space, 3, {"env.kwargs.short": 6})} == {6}


def test_a_rule_sees_the_value_that_a_task_puts_in_place_of_a_drawn_one():
    tasks = {"drawn": {}, "fixed": {"env": {"kwargs": {"long": 5}}}}
    drawn = draws(space_of(require=["env.kwargs.short < env.kwargs.long"], tasks=tasks), 8)
    assert all(each["env.kwargs.short"] < min(each["env.kwargs.long"], 5) for each in drawn)


def test_timesteps_from_a_flag_name_the_tasks_that_keep_their_own(caplog):
    load_study("ppo-suite", ["budget.timesteps=1000"])
    assert "keep their own timesteps: cartpole, pendulum" in caplog.text


def test_a_choice_is_compared_by_its_label_or_its_value_and_a_rule_holds_in_every_task():
    params = {"n_steps": {"choice": {"few": 8, "some": 64, "many": 512}}, "batch_size": {"pow2": [8, 4096]}}
    rules = ["batch_size <= n_steps * env.n_envs", "n_steps != 'some'"]
    space = space_of(params=params, require=rules, tasks={"wide": {}, "narrow": {"env": {"n_envs": 2}}})
    drawn = {(each["n_steps"], each["batch_size"]) for each in draws(space, 20)}
    assert {label for label, _ in drawn} == {"few", "many"}
    assert all(batch <= {"few": 16, "many": 1024}[label] for label, batch in drawn)


@pytest.mark.parametrize(
    ("keys", "line_holds", "message"),
    [
        ({"require": ["env.kwargs.shrt < 5"]}, "shrt", "Did you mean 'env.kwargs.short'"),
        (
            {"require": ["env.kwargs.short > 30"]},
            "> 30",
            "none of 20,000 draws meets 'env.kwargs.short > 30'",
        ),
        ({"require": "env.id < 3"}, "require", "env.id can be 'X', which is not a number"),
        (
            {"params": {"policy": {"choice": ["MlpPolicy"]}}, "require": ["policy == 'Mlp'"]},
            "==",
            "never 'Mlp'",
        ),
        (
            {"require": ["env.kwargs.short < env.kwargs.long"], "enqueue": [{"env.kwargs.long": 2}]},
            "long: 2",
            "`require`",
        ),
        (
            {"params": {"n_steps": {"int": [8, 64], "step": 2.5}}},
            "n_steps",
            "step must be a whole number above 0",
        ),
        ({"params": {"n_steps": {"int": [8, 64], "step": 100}}}, "n_steps", "a step of 100 does not suit"),
        ({"params": {"gamma": {"uniform": [0, 1], "step": 0}}}, "gamma", "step must be a number above 0"),
        (
            {"params": {"gamma": {"log_uniform": [0.1, 1], "step": 0.1}}},
            "gamma",
            "step goes with uniform or int",
        ),
        ({"params": {"n_steps": {"int": [8, 64], "stpe": 8}}}, "n_steps", "int takes no other key than step"),
        ({"tasks": {"a": {"env": "A", "range": [0, 1]}, "b": {"env": "B"}}}, "b:", "it needs a range"),
        ({"tasks": {"a": {"test_env": "A"}, "b": {}}}, "a:", "it needs a range"),
        ({"tasks": {"a": {"range": [0, 1]}, "b": {}}}, "b:", "since another task has one"),
        ({"tasks": {"a": {}, "b": None}}, "b:", "no such task to remove"),
        (
            {"evaluation": {"metric": {"info": "x"}, "constraints": [{"method": "x", "max": 1}]}},
            "evaluation",
            "two different",
        ),
        ({"tasks": {"a": {"range": [5, 1]}}}, "a:", "low below high"),
        ({"tasks": {"a": {"params": {"gamma": 1}}}}, "params", "can change only env"),
        ({"tasks": {"a": {"budget": {"trials": 3}}}}, "trials", "unknown key"),
        ({"tasks": {"a": {"env": {"n_envs": 0}}}}, "n_envs", "tasks.a.env.n_envs: must be greater"),
        ({"tasks": {"a": {"env": {"kwargs": {"x": {"int": [1, 2]}}}}}}, "a:", "cannot be searched"),
        ({"tasks": ["a", "b"]}, "tasks", "must map each task's name"),
        ({"tasks": {f"t{index}": {} for index in range(101)}}, "tasks", "100 tasks, not 101"),
        ({"tasks": {"a/b": {}, "A_b": {}}}, "A_b", "its run folder would be that of 'a/b'"),
        ({"env": {"n_envs": 2}, "tasks": {"a": {"env": "A"}, "b": {}}}, "b:", "env.id: this key is required"),
        ({"aggregate": "median"}, "aggregate", "must be 'mean', 'min' or 'iqm'"),
        ({"evaluation": {"constraints": [{"info": "risk"}]}}, "risk", "needs min or max"),
        ({"evaluation": {"constraints": [{"min": 2, "max": 1}]}}, "m", "min (2) is above max (1)"),
    ],
)
def test_refused_with_the_line_and_the_cause(keys, line_holds, message):
    assert_refused(keys, line_holds, message)


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
def test_a_step_gives_only_its_own_values(sampler):
    params = {"n_steps": {"int": [64, 300], "step": 64}, "clip_range": {"uniform": [0.1, 0.4], "step": 0.1}}
    drawn = draws(space_of(params=params, sampler=sampler), 24)
    assert {each["n_steps"] for each in drawn} == {64, 128, 192, 256}
    assert {each["clip_range"] for each in drawn} == {0.1, 0.2, 0.3, 0.4}


def test_a_mapping_that_only_has_a_key_named_step_stays_plain():
    kwargs = {"a": {"step": 3}, "b": {"int": 1, "step": 2}, "c": {"value": 1, "step": 2}}
    assert space_of(env={"id": "X", "kwargs": kwargs}).fixed_config().env.kwargs == kwargs


def test_an_override_reaches_into_a_task_and_null_removes_one():
    space_of(env={"id": "X"}, tasks={"a": {"env": "A", "range": [0, 1]}, "b": {"range": [0, 1]}})
    configs = load_study("s.yaml", ["tasks.a.env.kwargs.x=1", "tasks.b=null"]).space.fixed_configs()
    assert {name: (config.env.id, config.env.kwargs) for name, config in configs.items()} == {
        "a": ("A", {"x": 1})
    }
