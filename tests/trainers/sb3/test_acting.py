"""An agent is tested, exported and used in the way that it scores best: by sampling, or not."""

from pathlib import Path

import numpy as np
import pytest

import tune
from tests.support.agents import command, recorded_rewards, user_code
from tests.support.quizzes import LEARNS, config_in, evaluate, mostly_slow, played_by_act, train
from tune.core.config import EvaluationSettings
from tune.core.records import Evaluation
from tune.results.summary import result_lines
from tune.storage.folders.run_record import RunRecord
from tune.study.merging import merge_documents
from tune.study.yaml_io import dump_yaml
from tune.trainers.sb3.acting import WaysOfActing
from tune.trainers.sb3.agents.onnx_export import open_session

SCALE_ENVS = Path(__file__).parents[2] / "support/scale_envs.py"
SMALL = {"learning_starts": 64, "batch_size": 8, "train_freq": 8, "policy_kwargs": {"net_arch": [8]}}
PARAMS = {"dqn": SMALL | {"exploration_final_eps": 0.8}, "sac": SMALL}


def locks(algo="ppo", continuous=False, **changes):
    study = {
        "algo": algo,
        "env": {"id": f"{SCALE_ENVS}:Locks", "kwargs": {"continuous": continuous}, "n_envs": 4},
        "params": PARAMS.get(algo, LEARNS | {"learning_rate": 1e-3}),
        "budget": {"timesteps": 512},
        "evaluation": {"count": 4},
    }
    return merge_documents(study, changes)


def contest(greedy, sampled, std=0.0, **settings):
    """The curve that is reported, whether it is the deterministic one, and how often sampling was tried."""
    record, tried = RunRecord(EvaluationSettings(**settings)), 0
    ways = WaysOfActing(record, True, tries_both=True)
    for step, scores in enumerate(zip(sampled, greedy, strict=True)):
        tried += False in ways.records
        ways.add({bool(way): Evaluation(0, step, score, std) for way, score in enumerate(scores)})
    return [each.score for each in record.evaluations], ways.deterministic, tried


def test_the_better_ways_whole_curve_is_reported_and_a_losing_way_is_soon_dropped():
    assert contest([-30, -30, -30], [-9, -8, -8]) == ([-9, -8, -8], False, 3)
    assert contest([9, 200, 500, 500], [22, 90, 400, 500]) == ([9, 200, 500, 500], True, 3)
    assert contest([0, 0, 0, 0], [0, 0, 0, 1]) == ([0, 0, 0, 1], False, 4)  # A sparse reward comes late.
    assert contest([10, 10], [12, 13], std=5)[:2] == ([10, 10], True)  # That lead may be luck.
    assert contest([5, 5], [2, 2], metric={"info": "cost", "goal": "minimize"})[:2] == ([2, 2], False)


@pytest.mark.parametrize(
    ("algo", "continuous"), mostly_slow([("ppo", False), ("ppo", True), ("dqn", False), ("sac", True)])
)
def test_an_agent_that_needs_chance_samples_everywhere(algo, continuous):
    result = train(locks(algo, continuous))
    assert min(result.rewards) > -15 and config_in(result.out).evaluation.deterministic is False
    assert train(result.out).rewards == result.rewards
    assert evaluate(result.out).mean_reward == pytest.approx(max(result.rewards))
    assert np.mean([played_by_act(result.out, seed) for seed in range(4)]) > -20


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{}, {"continuous": True}, {"algo": "dqn"}, {"algo": "sac", "continuous": True}, {"algo": "ppo_lstm"}],
    ids=str,
)
def test_its_onnx_file_samples_as_the_agent_does(changes):
    run = train(locks(**changes)).out
    command("onnx", run)
    session, model = open_session(Path(run, "model.onnx").read_bytes()), tune.load_agent(run).model
    inputs = {each.name: np.zeros((2000, *each.shape[1:]), np.float32) for each in session.get_inputs()}
    ours = session.run(None, inputs)[0]
    theirs = np.array([model.predict(np.zeros(1, np.float32))[0] for _ in range(1000)])
    assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.12)


@pytest.mark.slow
def test_a_stopped_run_goes_on_in_the_way_that_led():
    stop = user_code("SignalAt", steps=300, once=str(Path("once").resolve()))
    Path("locks.yaml").write_text(dump_yaml(locks(callbacks=[stop])))
    assert command("train", "locks.yaml", "--out", "run") == 130
    assert command("train", "locks.yaml", "--out", "run", "--resume") is None
    assert len(recorded_rewards("run")) == 4 and min(recorded_rewards("run")) > -15


@pytest.mark.slow
def test_a_study_scores_confirms_and_exports_the_sampling_agent(search):
    confirm = {"runs": 0, "holdout": 2, "baseline": {"params": LEARNS}}
    study = search(locks(budget={"trials": 1}, confirm=confirm, silence="nothing-learnt"))
    (trial,), confirmed = study.trials(), study.status().confirmed
    assert len(trial.rewards) == 4 and min(*trial.rewards, confirmed.mean, confirmed.baseline.mean) > -15
    assert "tested with sampled actions" in result_lines(study.status())[-1]
    study.export("best.yaml")
    assert "deterministic: false" in Path("best.yaml").read_text()
    assert train("best.yaml").rewards == trial.rewards


@pytest.mark.slow
def test_a_curve_that_began_by_sampling_is_revised_once_the_likeliest_actions_lead(search):
    changes = {"callbacks": [f"{SCALE_ENVS}:LeansLate"], "masks": False, "confirm": False}
    source = locks(params={"learning_rate": 0}, budget={"trials": 1}, **changes)
    source["env"] = {"id": f"{SCALE_ENVS}:Basket", "n_envs": 4}
    (trial,) = search(source).trials()
    assert (trial.rewards, trial.config["evaluation"]["deterministic"]) == ([0, 0, 12, 12], True)
    result = train(source)
    assert result.rewards == [0, 0, 12, 12] and config_in(result.out).evaluation.deterministic is True
    assert evaluate(result.out).mean_reward == 12
