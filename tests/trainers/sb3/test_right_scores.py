"""An env as people write it gets the score that its author means, with no key."""

import io
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import tune
from tests.support.odd_envs import OldSubclass
from tests.support.quizzes import (
    ODD_ENVS,
    OFF_POLICY,
    Player,
    always,
    evaluate,
    opened,
    played,
    played_by_act,
    quiz,
    train,
)
from tune.core.config import EvaluationSettings
from tune.storage.folders.run_folder import FINAL_MODEL
from tune.trainers.sb3.envs.learning_wrappers import states_in, teach
from tune.trainers.sb3.evaluation import further_metrics, scores_of
from tune.trainers.sb3.global_generators import restoring_globals, seed_globals

slow = pytest.mark.slow
CLIP = {"gymnasium.wrappers.ClipReward": {"max_reward": 0.5}}


def wrapped(name, kwargs, *wrappers, **env):
    own = [f"{ODD_ENVS}:{each}" if isinstance(each, str) and "." not in each else each for each in wrappers]
    return quiz(name, kwargs, env={"wrappers": own} | env)


def rewards(study, choose=None):
    return [result.reward for result in played(study, choose)]


@pytest.mark.parametrize(
    ("study", "score"),
    [
        (wrapped("Unpaid", {}, "Pays"), 10),
        (wrapped("Unpaid", {"placeholder": {"value": None}}, "Pays"), 10),
        (wrapped("Unpaid", {"placeholder": "nan"}, "PeeksBelow", "Pays", CLIP), 10),
        (wrapped("NeverPays", {}, "AddsPay", "Scaled"), 10),
        (wrapped("Unpaid", {"placeholder": -1}, "Pays", reward_from="Pays"), 10),
        (wrapped("Jackpot", {}, "AddsPay"), 1),
        (wrapped("Quiz", {}, CLIP), 10),
        (quiz("normalised_price", env={"stateful": []}), 10),
    ],
    ids=["zero", "none", "among others", "added to nothing", "named", "shaping", "clipping", "in a factory"],
)
def test_the_score_is_the_reward_of_whatever_pays_and_has_no_shaping(study, score):
    with opened(study) as envs:
        questions = lambda _: np.array([each > 0 for each in envs.test.get_attr("number")], int)  # noqa: E731
        assert [result.reward for result in Player(envs, questions).play()] == [score] * 3


@pytest.mark.parametrize(
    ("key", "values", "score"),
    [
        ("success", [False, True, False], 1),
        ("is_success", [1.0, 0.0], 1),
        ("passed", [0, 1, 0], 1),
        ("passed", ["absent", True, "absent"], 1),
        ("success", [False], 0),
        ("alive", [True, False], 0),
        ("stock", [0, 1, 2, 0], 0),
        ("level", [3, 5, "absent"], 5),
    ],
)
def test_a_flag_counts_at_any_step_and_a_number_at_the_last(key, values, score):
    study = quiz("Tells", {"key": key, "values": values}, evaluation={"metric": {"info": key}})
    assert [result.metrics[key] for result in played(study)] == [score] * 3


@pytest.mark.parametrize(
    ("metric", "scores"),
    [
        ({"method": "ratio"}, [2, 4]),
        ({"method": "quotient"}, [2, 4]),
        ({"info": "gain"}, [2, 4]),
        ({"info": "won"}, [1, 0, 1]),
    ],
)
def test_episodes_with_no_value_are_left_out_and_counted(metric, scores):
    evaluation = {"metric": metric, "scenarios": [{"options": {"value": value}} for value in (2, None, 4)]}
    results, settings = played(quiz("Sometimes", evaluation=evaluation)), EvaluationSettings(**evaluation)
    assert scores_of(results, settings).tolist() == scores
    assert further_metrics(results, settings).get("episodes_left_out", 0) == 3 - len(scores)


@slow
def test_a_run_outlives_evaluations_with_no_value_and_fails_only_if_all_have_none():
    changes = {"env": {"stateful": []}, "evaluation": {"metric": {"method": "ratio"}, "count": 4}}
    assert train(quiz("Sometimes", {"silent": 2}, **changes)).rewards == pytest.approx([3] * 4)
    with pytest.raises(tune.TuneError, match="no episode gave ratio a finite value"):
        train(quiz("Sometimes", {"silent": 1000}, **changes))


@pytest.mark.parametrize(("n_envs", "vectorize"), [(4, "sync"), (4, "subprocess"), (1, "sync")])
def test_training_sees_every_part_of_a_table_that_is_longer_than_its_budget(n_envs, vectorize):
    env = {"n_envs": n_envs, "vectorize": vectorize, "normalize": False}
    with opened(quiz("Table", {"rows": 4000}, env=env, budget={"timesteps": 400})) as envs:
        envs.train.reset()
        rows = [envs.train.step(np.zeros(n_envs, int))[0] for _ in range(400 // n_envs)]
    assert np.histogram(rows, 8, (0, 4000))[0] == pytest.approx([50] * 8, abs=2)


def test_short_episodes_all_begin_at_their_start():
    with opened(quiz("Table", {"rows": 900})) as envs:
        assert (envs.train.reset().tolist(), envs.config.env.stagger) == ([[0]] * 4, 0)


@slow
@pytest.mark.parametrize(
    ("kwargs", "length", "capped"),
    [({}, 12_000, False), ({"risky": True}, 12_000, False), ({"loops": True}, 10_000, True)],
)
def test_a_long_episode_is_played_whole_and_an_endless_one_is_cut(kwargs, length, capped):
    (result,) = played(quiz("Table", {"rows": 12_000} | kwargs, evaluation={"episodes": 1}), always(0))
    assert (result.length, result.capped) == (length, capped)


@pytest.mark.parametrize("env", [{"n_envs": 1}, {"n_envs": 4}, {"vectorize": "subprocess"}])
def test_every_evaluation_is_on_the_same_days(env):
    with opened(quiz("Calendar", env=env)) as envs:
        assert [[result.reward for result in Player(envs).play()] for _ in range(2)] == [[10, 20, 30]] * 2


def test_a_wrapper_that_picks_the_day_does_not_go_on_from_trainings():
    with opened(wrapped("Quiz", {}, "TurnsPages")) as envs:
        first, second = (Player(envs, always(1)).play() for _ in range(2))
        assert (first, envs.config.env.stateful) == (second, ["env"])


@slow
@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("Price", {"wrappers": ["gymnasium.wrappers.NormalizeObservation"]}),
        ("Price", {"wrappers": [f"{ODD_ENVS}:Centres"], "vectorize": "subprocess", "n_envs": 2}),
        ("Price", {"vec_wrappers": ["stable_baselines3.common.vec_env.VecNormalize"]}),
        ("normalised_price", {}),
    ],
    ids=["gymnasium's", "own", "sb3's", "in a factory"],
)
def test_a_wrapper_that_learns_is_tested_with_what_it_learnt_in_training(name, env):
    """Every test number is positive, so statistics that were learnt from them would put half below the mean."""
    study = quiz(name, env=env | {"normalize": False}, test_env={"kwargs": {"positive": 1}})
    result = train(study | {"budget": {"timesteps": 2048}})
    assert result.rewards[-1] == evaluate(result.out).mean_reward == 10
    assert "vec_wrappers" in env or played_by_act(result.out) == 10


@pytest.mark.parametrize(
    ("name", "kwargs", "left_out"),
    [
        ("Bonus", {"bonus": {"int": [2, 9]}}, ["bonus"]),
        ("Jackpot", {"prize": {"uniform": [2, 9]}}, ["prize"]),
        ("Bonus", {"bonus": {"int": [2, 9]}, "hint": {"uniform": [0.1, 0.5]}}, ["bonus"]),
        ("Shaped", {"observations": {"choice": ["list", "nested"]}}, []),
        ("NeedsSize", {"size": {"int": [2, 9]}}, []),
    ],
    ids=["bonus", "rare bonus", "beside a view", "another space", "no default"],
)
def test_a_searched_argument_that_could_buy_a_score_is_for_training_only(name, kwargs, left_out):
    with opened(quiz(name, kwargs)) as envs:
        assert envs.config.test_env.get("kwargs", {}) == dict.fromkeys(left_out)
        for key in left_out:
            assert (min(envs.train.get_attr(key)) >= 2, envs.test.get_attr(key)[0]) == (True, 1)


def test_an_env_that_holds_statistics_gives_the_test_env_those_and_not_its_data():
    with opened(quiz("HoldsStatistics", test_env={"kwargs": {"positive": 1}})) as envs:
        envs.train.reset()
        teach(envs.test, states_in(envs.train, envs.config.env.stateful), frozen=True)
        in_training, in_test = (each.get_attr("obs_rms")[0].mean for each in (envs.train, envs.test))
        assert (in_test, envs.test.get_attr("data")[0]) == (in_training, [1]) and in_test > 90


def test_silence_keeps_a_searched_argument_in_the_tests():
    assert min(rewards(quiz("Bonus", {"bonus": {"int": [5, 9]}}, silence=["score-scale"]))) > 4.9


@slow
def test_a_run_with_a_bonus_is_exported_as_it_was_scored(search):
    study = search(quiz("Bonus", {"bonus": {"int": [5, 9]}}, budget={"timesteps": 64}))
    study.export("best.yaml")
    assert train("best.yaml").rewards == study.trials()[0].rewards == pytest.approx([1, 1], abs=0.01)


@pytest.mark.parametrize("name", ["OldQuiz", "OldSubclass", "FourValues", "BareReset"])
def test_an_env_with_gyms_old_methods_is_played_by_its_seed(name):
    assert rewards(quiz(name, env={"max_episode_steps": 8})) == [8] * 3
    assert len({tuple(rewards(quiz(name), always(1))) for _ in range(2)}) == 1


def test_an_old_env_may_be_registered_and_its_time_limit_is_no_termination():
    gym.register("OldSubclass-v0", OldSubclass, max_episode_steps=50)
    with opened(quiz(env={"id": "OldSubclass-v0"})) as envs:
        envs.train.seed(0)
        envs.train.reset()
        *_, (_, _, dones, infos) = (envs.train.step(np.zeros(4, int)) for _ in range(10))
    assert dones.all() and infos[0]["TimeLimit.truncated"]


@slow
def test_a_file_that_imports_gym_runs_without_it():
    source = ODD_ENVS.read_text()
    old = source[source.index("class OldQuiz:") : source.index("class OldSubclass")]
    head = "import gym\nimport numpy as np\nfrom gym import spaces\nfrom gym.spaces import Box\n"
    Path("old.py").write_text(head + old.replace("OldQuiz", "Old(gym.Env)").replace("box(1)", "Box(-1, 1)"))
    assert train(quiz(env={"id": "old.py:Old"})).rewards[-1] == 10


@slow
def test_a_subclass_of_a_space_is_learnt_and_stays_out_of_the_model():
    result = train(quiz("Subclassed"))
    assert result.rewards[-1] == 10
    assert type(tune.load_agent(result.out).model.observation_space) is gym.spaces.Box


@slow
def test_tests_serve_the_ball_after_a_lost_life_as_training_does():
    study = quiz(env={"id": "ALE/Breakout-v5", "preset": "atari", "n_envs": 1})
    evaluation = {"episodes": 1, "max_steps": 1000, "record": [{"info": "lives"}]}
    (result,) = played(study | {"evaluation": evaluation}, always(0))
    assert (result.capped, result.metrics["lives"]) == (False, 0)


@slow
@pytest.mark.parametrize("how", ["ale", "sb3", "apart"])
def test_an_atari_factory_is_scored_by_whole_games_in_points(how):
    study = quiz("atari", {"how": how}, env={"n_envs": 1}, evaluation={"episodes": 1})
    (result,) = played(study, always(1))
    # Standing still and firing lasts three lives, and each invader is worth 5 to 30 points.
    assert result.reward >= 100 and result.reward % 5 == 0 and result.length > 500


@slow
@pytest.mark.parametrize(("algo", "params"), [("sac", OFF_POLICY), ("ppo", {"n_steps": 16, "n_epochs": 1})])
def test_the_number_of_evaluations_does_not_change_what_gsde_learns(algo, params):
    def weights(count):
        changes = {"engine": "sb3", "budget": {"timesteps": 256}, "evaluation": {"count": count}}
        result = train(quiz("Target", algo=algo, params=params | {"use_sde": True}, **changes))
        with zipfile.ZipFile(Path(result.out, FINAL_MODEL)) as model:
            return torch.load(io.BytesIO(model.read("policy.pth")))

    torch.testing.assert_close(weights(1), weights(4), rtol=0, atol=0)


def test_a_file_of_an_earlier_release_trains_and_is_tested_as_it_was():
    old = {"format": 1}
    with opened(quiz("Table", {"rows": 4000}) | old) as envs:
        assert envs.train.reset().tolist() == [[0]] * 4
    assert min(rewards(quiz("Bonus", {"bonus": {"int": [5, 9]}}) | old)) > 4.9


def test_a_gpus_own_generator_is_seeded_for_a_test_and_then_restored(monkeypatch):
    """Generators on the CPU stand for those of the GPUs, behind torch's functions for each kind of device."""
    real = torch.Generator
    generators = {name: real().manual_seed(1) for name in ("cuda:0", "cuda:1", "mps")}
    for module in (torch.cuda, torch.mps):
        monkeypatch.setattr(module, "get_rng_state", lambda device: generators[str(device)].get_state())
        monkeypatch.setattr(
            module, "set_rng_state", lambda state, device: generators[str(device)].set_state(state)
        )
    monkeypatch.setattr(torch, "Generator", lambda device: real())
    for name in ("cuda:1", "mps"):
        with restoring_globals(torch.device(name)):
            seed_globals(7, torch.device(name))
            assert torch.rand(1, generator=generators[name]) == torch.rand(1, generator=real().manual_seed(7))
    assert all(
        torch.equal(each.get_state(), real().manual_seed(1).get_state()) for each in generators.values()
    )
