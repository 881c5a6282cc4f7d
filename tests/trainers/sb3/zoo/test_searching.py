import pytest

from tune.study.space import SearchSpace
from tune.trainers.sb3.zoo.search_space import searching_from


def space_from(algo, params):
    space = SearchSpace({"algo": algo, "env": {"id": "A-v0"}} | searching_from(algo, params))
    space.validate()
    return space


@pytest.mark.parametrize(
    ("algo", "name", "value", "kind"),
    [
        ("ppo", "n_steps", 2**15, "pow2"),
        ("ppo", "n_steps", 100, "log_int"),
        ("ppo", "gamma", 0.99999, "near_one"),
        ("ppo", "learning_rate", 1e-9, "log_uniform"),
    ],
)
def test_a_range_is_widened_to_the_value(algo, name, value, kind):
    space = space_from(algo, {name: value})
    assert (space.distributions[name].kind, space.settings.enqueue[0][name]) == (kind, value)


@pytest.mark.parametrize(
    ("algo", "name", "value"),
    [("ppo", "ent_coef", 0.0), ("ppo", "gamma", 1.0), ("td3", "train_freq", [1, "episode"])],
)
def test_a_value_that_no_range_reaches_becomes_a_choice_beside_it(algo, name, value):
    space = space_from(algo, {name: value})
    assert space.distributions[name].options["zoo"] == value
    assert space.settings.enqueue[0][name] == "zoo"
    assert f"{name}.shipped" in space.distributions


def test_a_shipped_option_is_queued_by_its_label():
    queued = space_from("ppo", {"policy_kwargs": {"net_arch": [64, 64]}}).settings.enqueue[0]
    assert queued["policy_kwargs.net_arch"] == "small"
