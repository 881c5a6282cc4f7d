"""What `algo: auto` writes for an env of which it knows these facts."""

import dataclasses

import pytest

from tune.api.arguments import hours_in
from tune.core.errors import InputError
from tune.study.loading import load_study
from tune.study.space import SearchSpace
from tune.study.yaml_io import parse_yaml
from tune.trainers.sb3.auto import sizing
from tune.trainers.sb3.auto.facts import EnvFacts, of_all_tasks
from tune.trainers.sb3.auto.study import written_out
from tune.trainers.sb3.auto.text import study_text

FLAGS = ("dictionary", "images", "masks", "goals", "sparse", "hidden_state", "one_instance")
PLAIN = EnvFacts(
    "Box",
    **dict.fromkeys(FLAGS, False),
    episode_steps=200,
    test_steps=200,
    step_seconds=3e-5,
    build_seconds=0.001,
)


def written(study=None, overrides=(), **facts):
    outline = load_study({"env": "X"} | (study or {}), overrides).space
    assert outline.trainer.is_outline
    space = SearchSpace(written_out(outline, dataclasses.replace(PLAIN, **facts)))
    space.validate()
    assert not space.trainer.is_outline
    return space


def starters(space):
    def config(queued):
        return space.config_of(space.draw(lambda found: queued.get(found.name, found.samples()[0])), None)

    return [config(queued) for queued in space.settings.enqueue]


@pytest.mark.parametrize(
    ("facts", "algorithms"),
    [
        ({}, {"ppo", "ppo_lstm", "sac", "td3"}),
        ({"actions": "Discrete"}, {"ppo", "ppo_lstm", "dqn"}),
        ({"actions": "Discrete", "masks": True}, {"ppo", "ppo_lstm"}),
        ({"actions": "MultiDiscrete"}, {"ppo", "ppo_lstm"}),
        ({"actions": "Discrete", "images": True}, {"ppo"}),
    ],
)
def test_it_starts_with_unlike_configs_of_every_algorithm_that_can_work(facts, algorithms):
    configs = starters(written(**facts))
    assert {config.algo for config in configs} == algorithms
    assert len({config.params["gamma"] for config in configs}) >= 3
    assert len({config.model_dump_json() for config in configs}) == len(configs) <= 12


def test_starters_fix_every_value_that_their_algorithm_searches():
    for facts in ({}, {"actions": "Discrete", "hidden_state": True}, {"images": True}):
        space = written(**facts)
        for queued in space.settings.enqueue:
            assert space.draw(lambda found, queued=queued: queued[found.name]) == queued


@pytest.mark.parametrize("actions", ["Box", "Discrete"])
def test_a_goal_env_starts_with_hindsight_replay(actions):
    first = starters(written(actions=actions, goals=True, dictionary=True, test_steps=400))[0]
    assert first.params["replay_buffer_class"] == "HerReplayBuffer" and "n_steps" not in first.params
    assert first.params["learning_starts"] >= 400


@pytest.mark.parametrize(
    ("sparse", "own", "normalises"),
    [(False, {}, True), (True, {}, False), (True, {"normalize_advantage": True}, True)],
)
def test_advantages_are_left_as_they_are_where_rewards_are_rare(sparse, own, normalises):
    configs = starters(written({"params": own}, actions="Discrete", sparse=sparse))
    found = {
        (each.algo, each.params.get("normalize_advantage", True)) for each in configs if each.algo != "dqn"
    }
    assert found == {("ppo", normalises), ("ppo_lstm", normalises)}


def test_hidden_state_starts_with_stacked_frames_and_an_lstm():
    stacked, recurrent, *_ = starters(written(hidden_state=True))
    assert (stacked.env.frame_stack, recurrent.algo) == (4, "ppo_lstm")


def test_an_env_that_is_slow_to_build_or_to_step_gets_one_copy_and_reuses_its_steps():
    space = written({"budget": {"total_hours": 1}}, build_seconds=2, step_seconds=0.005)
    configs = starters(space)
    assert {config.env.n_envs for config in configs} == {1} and configs[0].algo == "sac"
    assert space.settings.budget.train_seconds >= 2000 * 0.005


def test_the_default_is_three_minutes_of_growing_runs():
    settings = written().settings
    assert (settings.budget.total_hours, settings.budget.grows, settings.budget.total_trials) == (
        0.05,
        True,
        None,
    )


def test_the_users_own_keys_win():
    own = {"params": {"gamma": 0.5}, "evaluation": {"count": 7, "episodes": 3}, "confirm": False}
    space = written(own | {"env": {"id": "X", "normalize": False}, "enqueue": [{"learning_rate": 0.004}]})
    configs = starters(space)
    assert {(each.params["gamma"], each.env.normalize.obs, each.evaluation.count) for each in configs} == {
        (0.5, False, 7)
    }
    assert configs[0].params["learning_rate"] == 0.004
    assert space.settings.budget.grow == ["train_seconds"] and space.settings.confirm is None


def test_a_parameter_of_some_algorithms_chooses_those():
    assert {config.algo for config in starters(written({"params": {"clip_range": 0.1}}))} == {
        "ppo",
        "ppo_lstm",
    }
    with pytest.raises(InputError, match="say which algorithm"):
        written({"params": {"n_quantiles": 5}})


def test_given_timesteps_or_trials_are_kept():
    budget = written(overrides=["budget.timesteps=5000", "budget.trials=4"]).settings.budget
    assert (budget.timesteps, budget.trials, budget.train_seconds, budget.total_hours) == (
        5000,
        4,
        None,
        None,
    )


def test_a_deadline_sizes_the_runs_of_a_named_algorithm_too_unless_the_file_is_of_format_1():
    study = {"algo": "a2c", "env": "X", "budget": {"total_hours": 0.1}}
    space = written(study)
    assert space.settings.budget.grows and not space.settings.enqueue
    assert not load_study(study | {"format": 1}).space.trainer.is_outline


def test_too_little_time_is_refused_with_the_time_that_would_do():
    slow = {"step_seconds": 0.05}
    with pytest.raises(
        InputError, match=r"about 2 min to show anything.*take 6 min, and a search takes 24 min"
    ):
        written(**slow)
    assert written({"budget": {"total_hours": 0.11}}, **slow).settings.budget.train_seconds == 100


@pytest.mark.parametrize("test_steps", [10, 200, 1000, 4000])
def test_tests_take_a_sixth_of_a_run_at_most(test_steps):
    facts = dataclasses.replace(PLAIN, test_steps=test_steps)
    tests = sizing.tests_within(facts, 22, None, None)
    assert tests.count >= 2 and tests.count * tests.episodes * sizing.episode_seconds(facts) <= 22 / 6


def test_several_tasks_get_what_suits_them_all():
    other = dataclasses.replace(PLAIN, actions="Discrete", goals=True, step_seconds=1.0)
    both = of_all_tasks([PLAIN, other])
    assert (both.actions, both.goals, both.step_seconds) == ("mixed", False, 1.0)


def test_the_file_that_init_writes_is_the_same_study_and_can_be_edited():
    space = written()
    document = parse_yaml(study_text(space.document | {"enqueue": "auto"}), "study.yaml").data
    assert written(document).document == space.document
    narrowed = written(document, ["params.gamma=0.9", "algo=ppo"])
    assert {(config.algo, config.params["gamma"]) for config in starters(narrowed)} == {("ppo", 0.9)}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("3m", 180), ("1.5h", 5400), ("1h30m", 5400), ("2 Days", 172_800), ("3 min", 180)],
)
def test_a_time_is_read_as_people_write_it(text, seconds):
    assert hours_in(text) == seconds / 3600


@pytest.mark.parametrize("text", ["3", "0m", "-3m", "3ms", "1,5h", "m", "", "3m later", "1:30"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(InputError, match="such as 90s"):
        hours_in(text)
