"""The baseline is what a user would run untuned."""

import pytest

from tune.study.loading import load_study
from tune.trainers.sb3.config import with_deterministic


def baselines(source, baseline="defaults", *overrides):
    """The baseline of each corner of the space, as if that corner had won."""
    space = load_study(source, [f"confirm.baseline={baseline}", *overrides]).space
    return [space.baseline_for(winner) for winner in space.probes()]


@pytest.mark.parametrize("baseline", ["defaults", "{algo: td3}"])
def test_a_goal_env_keeps_her_without_its_searched_options(baseline):
    for config in baselines("sac-her", baseline):
        assert config.params == {"replay_buffer_class": "HerReplayBuffer"}


def test_an_on_policy_baseline_gets_no_replay_buffer_and_its_own_number_of_envs():
    assert {(str(each.params), each.env.n_envs) for each in baselines("sac-her", "{algo: ppo}")} == {
        ("{}", 8)
    }


def test_ppo2_has_its_own_defaults_and_only_a_policy_that_is_fixed():
    (fixed, *_), searched = (
        baselines("ppo2", "defaults", *more)
        for more in ([], ["params.policy={choice: [MlpLstmPolicy, MlpPolicy]}"])
    )
    assert (fixed.algo, fixed.params["policy"], fixed.params["n_epochs"]) == ("ppo_lstm", "MlpLstmPolicy", 4)
    assert {(each.algo, each.params.get("policy"), each.params["n_steps"]) for each in searched} == {
        ("ppo", None, 128)
    }


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("defaults", ("ppo", 16, True, "MaskablePPO")),
        ("{algo: dqn}", ("dqn", 1, "auto", None)),
        ("{algo: dqn, env: {n_envs: 2}}", ("dqn", 2, "auto", None)),
        ("{algo: a2c}", ("a2c", 8, "auto", None)),
    ],
)
def test_another_algorithm_inherits_neither_envs_nor_masks(baseline, expected):
    config = baselines("ppo-mask", baseline, "env.n_envs=16")[0]
    assert (config.algo, config.env.n_envs, config.masks, config.save_as) == expected


def test_it_chooses_its_own_way_of_acting():
    space = load_study("ppo", ["confirm.baseline=defaults"]).space
    assert space.baseline_for(with_deterministic(space.probes()[0], False)).evaluation.deterministic == "auto"
