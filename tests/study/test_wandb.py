"""A W&B sweep is refused with the same search in a study file's terms."""

import textwrap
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
            "ent_coef: {distribution: log_uniform, min: -4.605, max: 0}",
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


def test_a_sweep_file_is_shown_as_a_study_that_loads():
    message = refusal(
        """
        program: train.py
        method: random
        run_cap: 12
        parameters:
          gamma: {min: 0.9, max: 0.99}
          n_steps: {value: 64}
          policy_kwargs:
            parameters:
              activation_fn: {values: [relu, tanh]}
        """
    )
    Path("s.yaml").write_text(textwrap.dedent(message.partition("\n")[2]))
    space = load_study("s.yaml").space
    assert list(space.distributions) == ["gamma", "policy_kwargs.activation_fn"]
    assert (space.settings.sampler.name, space.settings.budget.trials) == ("random", 12)
    assert space.probes()[0].params["n_steps"] == 64


def test_an_envs_own_argument_may_look_like_one():
    study = {"algo": "ppo", "env": {"id": "Mine-v0", "kwargs": {"wind": {"min": 0, "max": 3}}}, "params": {}}
    assert load_study(study).space.fixed_config().env.kwargs == {"wind": {"min": 0, "max": 3}}
