"""A W&B sweep is read as a study, and its syntax is refused inside a study's own keys."""

from pathlib import Path

import pytest

from tune import InputError
from tune.study.loading import load_study


def refusal(text):
    Path("s.yaml").write_text(text)
    with pytest.raises(InputError) as raised:
        load_study("s.yaml")
    return str(raised.value)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("gamma: {values: [0.9, 0.99]}", "gamma: {choice: [0.9, 0.99]}"),
        ("gamma: {min: 0.9, max: 0.99}", "gamma: {uniform: [0.9, 0.99]}"),
        ("n_epochs: {min: 1, max: 9}", "n_epochs: {int: [1, 9]}"),
        ("n_steps: {distribution: q_uniform, min: 8, max: 64, q: 8}", "n_steps: {int: [8, 64], step: 8}"),
        (
            "ent_coef: {distribution: log_uniform_values, min: 1e-5, max: 0.1}",
            "ent_coef: {log_uniform: [1e-05, 0.1]}",
        ),
        (
            "ent_coef: {distribution: log_uniform, min: -4.60517, max: 0}",
            "ent_coef: {log_uniform: [0.01, 1.0]}",
        ),
    ],
)
def test_a_line_under_params_is_shown_in_our_terms(theirs, ours):
    head = "algo: ppo\nenv: CartPole-v1\nparams:\n  "
    message = refusal(head + theirs)
    assert message.startswith("s.yaml, line 4: ") and f"`{ours}`" in message
    Path("s.yaml").write_text(head + ours)
    assert len(load_study("s.yaml").space.distributions) == 1


def sweep(**keys):
    usual = {"program": "train.py", "metric": {"name": "loss"}, "parameters": {"x": {"values": [1, 2]}}}
    return load_study(usual | keys).space


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"distribution": "categorical", "values": ["a", "b", "a"]}, 'choice ["a", "b"]'),
        ({"values": [1, 2, 3], "probabilities": [0.5, 0, 0.5]}, "choice [1, 3]"),
        ({"min": 1, "max": 2.0}, "uniform [1, 2]"),
        ({"distribution": "int_uniform", "min": 1, "max": 4}, "int [1, 4]"),
        (
            {"distribution": "q_uniform", "min": 0.1, "max": 1.1, "q": 0.25},
            "uniform [0.25, 1] in steps of 0.25",
        ),
        ({"distribution": "log_uniform", "min": 0, "max": 1}, "log_uniform [1, 2.71828]"),
        ({"distribution": "inv_log_uniform", "min": 0, "max": 1}, "log_uniform [0.367879, 1]"),
        ({"distribution": "inv_log_uniform_values", "min": 0.1, "max": 5}, "log_uniform [0.1, 5]"),
        ({"distribution": "q_log_uniform", "min": 0, "max": 3}, "log_int [1, 20]"),
        ({"distribution": "q_log_uniform_values", "min": 8, "max": 35, "q": 8}, "choice [8, 16, 24, 32]"),
        ({"distribution": "normal", "mu": 5, "sigma": 0.5}, "uniform [4, 6]"),
        ({"distribution": "q_normal", "mu": 10, "sigma": 2, "q": 2}, "int [6, 14] in steps of 2"),
        ({"distribution": "log_normal", "sigma": 0.5}, "log_uniform [0.367879, 2.71828]"),
        ({"distribution": "q_log_normal", "mu": 2}, "log_int [1, 54]"),
        ({"distribution": "beta"}, "uniform [0, 1]"),
        ({"distribution": "q_beta", "a": 20, "b": 20, "q": 0.1}, "uniform [0.4, 0.6] in steps of 0.1"),
    ],
)
def test_every_distribution_of_a_sweep_is_searched(theirs, ours):
    space = sweep(parameters={"group": {"parameters": {"x": theirs, "y": {"value": None}}}})
    assert {name: each.describe() for name, each in space.distributions.items()} == {"group.x": ours}
    assert space.probes()[0].params["group"]["y"] is None


def test_a_sweep_keeps_its_own_defaults_and_takes_a_studys_keys():
    plain = sweep(name="n", project="p")
    assert plain.probes()[0].command == ["python", "train.py", "{args}"]
    assert (plain.objective.metric.goal, plain.settings.pruner.name) == ("minimize", "none")
    more = sweep(
        method="random",
        run_cap=7,
        early_terminate={"type": "hyperband", "min_iter": 3},
        command=["${env}", "A=${envvar:B}", "${interpreter}", "${program}", 3, "${args_no_hyphens}"],
        budget={"trial_seconds": 9},
    )
    assert " ".join(more.probes()[0].command) == "env A={envvar:B} python train.py 3 {args_no_hyphens}"
    settings = more.settings
    assert (settings.sampler.name, settings.pruner.name) == ("random", "auto")
    assert (settings.budget.trials, settings.budget.trial_seconds) == (7, 9)


def test_a_sweeps_program_is_beside_it_or_where_tune_is_started():
    Path("sweeps").mkdir()
    Path("sweeps/s.yaml").write_text("program: t.py\nmetric: {name: loss}\nparameters: {x: {values: [1, 2]}}")
    for folder in (Path.cwd(), Path.cwd() / "sweeps"):
        (folder / "t.py").touch()
        assert load_study("sweeps/s.yaml").workdir == folder


def test_a_grid_tries_each_point_once():
    space = sweep(
        method="grid", run_cap=50, parameters={"a": {"values": [[1], [2]]}, "b": {"min": 1, "max": 3}}
    )
    tried = [space.config_of(point, None).params for point in space.settings.enqueue]
    assert tried == [{"a": [a], "b": b} for a in (1, 2) for b in (1, 2, 3)]
    assert space.settings.budget.trials == 6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("metric: {name: accuracy}", "the goal is unclear"),
        ("metric: {name: loss, goal: down}", "must be 'maximize' or 'minimize'"),
        ("method: bayesian", "Did you mean 'bayes'"),
        ("method: grid", "x is a range"),
        ("parameters: {x: {distribution: unifrom}}", "Did you mean 'uniform'"),
        ("parameters: {x: {min: 2, max: 1}}", "low <= high"),
        ("parameters: {x: {distribution: log_uniform, min: 1, max: 1000}}", "takes logarithms"),
        ("parameters: {x: [1, 2]}", "has value, values"),
    ],
)
def test_a_sweeps_fault_is_shown_at_its_line(line, message):
    usual = ["program: t.py", "metric: {name: loss}", "parameters: {x: {min: 0.1, max: 1}}"]
    others = [each for each in usual if each.split(":")[0] != line.split(":")[0]]
    refused = refusal("\n".join([line, *others]))
    assert refused.startswith("s.yaml, line 1: ") and message in refused


def test_an_envs_own_argument_may_look_like_one():
    study = {"algo": "ppo", "env": {"id": "Mine-v0", "kwargs": {"wind": {"min": 0, "max": 3}}}, "params": {}}
    assert load_study(study).space.fixed_config().env.kwargs == {"wind": {"min": 0, "max": 3}}
