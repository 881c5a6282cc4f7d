"""Every entry that RL Zoo ships converts or is refused, and those for classic control train."""

import functools
import math
import re
from pathlib import Path

import pytest

from tests.support.commands import tune
from tests.trainers.sb3.zoo.zoo_files import entries_of, zoo_file
from tune.core.errors import InputError
from tune.study.merging import merge_values
from tune.study.space import SearchSpace, read_config
from tune.study.yaml_io import parse_yaml, read_yaml
from tune.trainers.sb3.config import build_config
from tune.trainers.sb3.loop import TrainingRun
from tune.trainers.sb3.model.arguments import values_in_use
from tune.trainers.sb3.zoo import entries, search_space
from tune.trainers.sb3.zoo.from_zoo import import_entry
from tune.trainers.sb3.zoo.library_defaults import library_defaults
from tune.trainers.sb3.zoo.vocabulary import ZOO_ALGORITHMS

CLASSIC_CONTROL = re.compile("CartPole|Pendulum|MountainCar|Acrobot")


@pytest.fixture(autouse=True)
def parse_each_file_once(monkeypatch):
    for module in (entries, search_space):
        monkeypatch.setattr(module, "read_yaml", functools.cache(read_yaml))


def flattened(params):
    inner = {f"policy_kwargs.{name}": value for name, value in params.get("policy_kwargs", {}).items()}
    return {name: value for name, value in params.items() if name != "policy_kwargs"} | inner


def test_these_tests_cover_every_file():
    assert {path.stem for path in zoo_file("ppo").parent.glob("*.yml")} == {*ZOO_ALGORITHMS, "her"}


@pytest.mark.parametrize("algo", ZOO_ALGORITHMS)
@pytest.mark.slow
def test_every_entry_converts_and_is_the_first_trial_of_its_search(algo):
    for env_id, entry in entries_of(algo).items():
        printed = import_entry(zoo_file(algo), env_id, algo).as_yaml()
        config = read_config(parse_yaml(printed, env_id).data)
        assert config.env.id.endswith(env_id)
        assert config.budget.timesteps == entry["n_timesteps"]
        space = SearchSpace(import_entry(zoo_file(algo), env_id, algo, search=True).document)
        space.validate()
        drawn = space.draw(lambda distribution, queued=space.settings.enqueue[0]: queued[distribution.name])
        first = space.config_of(drawn, space.tasks.names[0])
        defaults = library_defaults(algo)
        assert defaults | flattened(first.params) == defaults | flattened(config.params), env_id
        assert (first.env, first.budget) == (config.env, config.budget)


@pytest.mark.parametrize("algo", ["her", "tqc"])
def test_the_obsolete_her_file_is_refused(algo):
    for env_id in entries_of("her"):
        with pytest.raises(InputError, match=r"her\.yml is obsolete"):
            import_entry(zoo_file("her"), env_id, algo)


def with_changes(config, **changes):
    return build_config(merge_values(config.model_dump(), changes))


def shortened(config):
    """Only the amount of work changes."""
    less = {"n_steps": 8, "n_epochs": 1, "learning_starts": 30, "gradient_steps": 1, "batch_size": 8}
    less |= {"train_freq": 32, "buffer_size": 100}
    return with_changes(
        config,
        params={name: value for name, value in less.items() if name in values_in_use(config)},
        env={"max_episode_steps": 10},
        budget={"timesteps": 64},
        evaluation={"count": 1, "episodes": 1},
    )


@pytest.mark.parametrize("algo", ZOO_ALGORITHMS)
@pytest.mark.slow
def test_the_classic_control_entries_train(algo):
    env_ids = list(filter(CLASSIC_CONTROL.match, entries_of(algo)))
    assert env_ids
    for env_id in env_ids:
        config = shortened(read_config(import_entry(zoo_file(algo), env_id, algo).document))
        with TrainingRun(config, emit=lambda message: None) as run:
            run.train()
        assert run.model._n_updates > 0, env_id
        assert math.isfinite(run.record.feasible_rewards[0]), env_id


@pytest.mark.slow
def test_a_search_begins_with_the_entry(search):
    done = tune("import-zoo", zoo_file("a2c"), "--env", "Pendulum-v1", "--algo", "a2c", "--search")
    Path("study.yaml").write_text(done.stdout)
    brief = ["budget={trials: 2, timesteps: 128}", "evaluation={count: 1, episodes: 1}", "confirm=false"]
    first, second = search("study.yaml", overrides=brief).trials()
    entry = entries_of("a2c")["Pendulum-v1"]
    for name in ("gamma", "gae_lambda", "n_steps", "ent_coef", "vf_coef", "use_sde"):
        assert first.config["params"][name] == entry[name]
    assert first.config["params"]["lr_schedule"] == "linear"
    assert first.outcome == "completed"
    assert second.params["gamma"] != entry["gamma"]


def test_the_command_explains_itself_on_standard_error():
    unlisted = tune("import-zoo", zoo_file("sac"), "--env", "Mine-v0", "--algo", "sac")
    assert "Mine-v0 has no entry of its own" in unlisted.stderr
    assert parse_yaml(unlisted.stdout, "output").data["env"]["id"] == "Mine-v0"
    missing = tune("import-zoo", "nowhere.yml", "--env", "Mine-v0", "--algo", "sac", expect=2)
    assert (missing.stdout, missing.stderr) == (
        "",
        "Error: Cannot read nowhere.yml: No such file or directory.\n",
    )
