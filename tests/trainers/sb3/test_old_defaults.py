"""A file of format 1 keeps the defaults of its day, and any other gets today's."""

import pytest

from tune.study.loading import load_study
from tune.trainers.sb3.config import keys_left_open

ENVS = [
    {"env": "Pendulum-v1"},
    {"env": {"choice": [{"id": "Pendulum-v1"}, {"id": "Pendulum-v1", "n_envs": 2}]}},
    {"env": {"choice": {"few": {"id": "Pendulum-v1", "n_envs": {"int": [1, 2]}}}}},
    {"tasks": {"one": {"env": "Pendulum-v1"}}},
]


def space_of(**keys):
    return load_study({"algo": "ppo", "params": {}} | keys).space


@pytest.mark.parametrize("keys", ENVS)
def test_nothing_of_format_1_is_left_to_auto(keys):
    old, new = space_of(format=1, **keys), space_of(**keys)
    assert [each.samples() for each in old.distributions.values()] == [
        each.samples() for each in new.distributions.values()
    ]
    for config in old.probes():
        env = config.env
        assert (env.normalize.obs, env.normalize.reward, env.rescale_actions, config.masks) == (False,) * 4
        assert (config.evaluation.deterministic, keys_left_open(config)) == (True, [])
    assert all(len(keys_left_open(config)) == 4 for config in new.probes())


def test_what_format_1_wrote_stays():
    task = {"env": {"id": "Knapsack-v0", "normalize": {"clip_obs": 5}}}
    (config,) = space_of(
        format=1, tasks={"one": task}, masks=True, evaluation={"deterministic": False}
    ).probes()
    assert (config.env.normalize.obs, config.masks, config.evaluation.deterministic) == (True, True, False)
