"""An evaluation that breaks a constraint gives neither the score nor the agent."""

import statistics
from pathlib import Path

import optuna
import pytest

import tune
from tests.support.agents import command
from tests.support.scripted import paying
from tests.support.studies import tiny, toy_env
from tune import TuneError
from tune.core.records import RunResult
from tune.study.yaml_io import dump_yaml

CAPPED = {"count": 5, "constraints": [{"info": "risk", "max": 10}]}


def risky(config, evaluation):
    """The risk is twice the pay, so the best feasible pay is 5."""
    return config.env.kwargs["pay"], {"risk": 2 * config.env.kwargs["pay"]}


@pytest.fixture(autouse=True)
def known_scores(scripted):
    scripted.launcher.script = risky


@pytest.mark.parametrize("pruner", ["auto", "median", "halving"])
def test_an_infeasible_trial_neither_wins_nor_prunes_the_feasible(scripted, pruner):
    study = scripted(
        paying(9, 8, 9, 7, 6, 4, 5, evaluation=CAPPED, pruner=pruner, confirm={"runs": 1, "holdout": 2})
    )
    assert [trial.outcome for trial in study.trials()] == ["infeasible"] * 5 + ["completed"] * 2
    first = study.trials()[0]
    assert (first.state, first.cost, study.status().trials_done) == ("PRUNED", None, 7)
    assert "the nearest had 18 where it needs risk at most 10" in first.reason
    assert (
        study.status().confirmed.trial
        == optuna.load_study(study_name="study", storage=scripted.db.optuna).best_trial.number
        == 6
    )


@pytest.mark.parametrize(("score", "expected"), [("best", 3), ("last", 2), ("mean", 2), ("tail", 2)])
def test_only_feasible_evaluations_give_the_score(scripted, score, expected):
    rewards, risks = [1, 50, 3, 2, 60], [0, 11, 10, 0, float("nan")]
    scripted.launcher.script = lambda _, at: (rewards[at - 1], {"risk": risks[at - 1]})
    (trial,) = scripted(paying(1, evaluation=CAPPED | {"score": score})).trials()
    assert (trial.cost, trial.rewards, trial.best_reward) == (-expected, rewards, 3)


def test_breaking_a_constraint_early_is_no_help_in_confirmation(scripted):
    def script(config, at):
        pay = config.env.kwargs["pay"]
        return pay * at, {"risk": 99 * (pay == 8 and 0 < at < 10)}

    scripted.launcher.script = script
    study = scripted(paying(8, 10, evaluation=CAPPED | {"count": 10}, confirm={"runs": 2, "holdout": 1}))
    assert study.status().confirmed.trial == 1


def test_holdout_runs_that_were_never_feasible_are_named_as_such(scripted):
    study = scripted(paying(4, evaluation=CAPPED, confirm={"holdout": 2}))
    scripted.launcher.script = lambda config, at: (4, {"risk": 99})
    study.confirm(holdout=3, baseline="defaults", workers=0)
    scripted.work()
    confirmed, text = study.status().confirmed, study.export_text()
    assert (confirmed.failed, confirmed.infeasible, confirmed.baseline.infeasible) == (1, 1, 3)
    assert "1 further runs never kept within the constraints" in text
    assert "2 of 3 runs kept risk at most 10. Its mean over the 2 that have a score was 8." in text
    assert "seed noise" not in text


def test_a_baseline_that_timed_out_is_not_said_to_have_broken_a_constraint(scripted):
    scripted.launcher.script = lambda config, at: (
        risky(config, at) if config.params else RunResult("timed_out")
    )
    study = scripted(paying(4, evaluation=CAPPED, confirm={"holdout": 2, "baseline": "defaults"}))
    baseline, text = study.status().confirmed.baseline, study.export_text()
    assert (baseline.failed, baseline.infeasible, baseline.constraints[0].runs) == (2, 0, 0)
    assert "2 further runs timed out" in text and "0 of 2" not in text


def test_the_sampler_learns_to_keep_within_the_constraints(scripted):
    env = {"id": "Scripted", "kwargs": {"pay": {"uniform": [0, 100]}}}  # one draw in twenty is feasible
    study = scripted(paying(env=env, evaluation=CAPPED | {"count": 1}, budget={"trials": 40}))
    assert statistics.median(trial.params["env.kwargs.pay"] for trial in study.trials()[20:]) < 12
    assert 3 < study.status().best.reward <= 5


def test_with_nothing_feasible_the_nearest_is_shown(scripted):
    study = scripted(paying(9, 6, 7, evaluation=CAPPED, confirm=True))
    with pytest.raises(
        TuneError, match=r"No trial is feasible \(3 infeasible\). The nearest is trial 1: .* had 12 "
    ):
        study.run(workers=0)


def test_the_holdout_says_how_many_runs_kept_within_each_constraint(scripted):
    risks = iter([8, 12, 10])
    scripted.launcher.script = lambda config, at: (4, {"risk": next(risks)}) if at == 0 else risky(config, at)
    constraints = [*CAPPED["constraints"], {"min": 1}]
    study = scripted(paying(4, evaluation={"constraints": constraints}, confirm={"holdout": 3}))
    risk, reward = study.status().confirmed.constraints
    assert (risk.metric, risk.values, risk.mean, risk.within, risk.runs) == ("risk", [8, 12, 10], 10, 2, 3)
    assert (reward.metric, reward.within) == ("reward", 3)
    assert "2 of 3 runs kept risk at most 10. Its mean was 10." in study.export_text()


def fading(**evaluation):
    """Each evaluation of its one test env pays more than the last, at more risk."""
    env = toy_env("Escalating") | {"n_envs": 1}
    constraints = {"constraints": [{"info": "risk", "max": 2.5}]}
    return tiny(
        env=env,
        params={"learning_rate": 1e-3},
        evaluation={"count": 4, "episodes": 1, "deterministic": True} | constraints | evaluation,
        silence=["nothing-learnt", "unseeded-episodes"],
    )


def test_the_kept_agent_is_from_the_best_feasible_evaluation(search):
    study = search(fading(), overrides=["budget={trials: 1, stop_at_reward: 15}", "confirm.holdout=1"])
    (trial,) = study.trials()
    assert (trial.rewards, trial.metrics["risk"], trial.cost) == ([5, 10, 15, 20], [1, 2, 3, 4], -10)
    assert study.load_agent().model.num_timesteps == 128
    assert study.status().confirmed.constraints[0].values == [1]


def test_train_scores_the_same_way_and_says_when_nothing_is_feasible(capfd):
    Path("config.yaml").write_text(dump_yaml(fading()))
    assert command("train", "config.yaml", "--out", "run") is None
    assert capfd.readouterr().out.split()[-2:] == ["10", "-10"]
    for arguments in (
        ["config.yaml", "--out", "none", "--set", "evaluation.constraints=[{info: risk, max: 0}]"],
        ["none", "--resume"],
    ):
        with pytest.raises(
            tune.TuneError, match=r"no evaluation kept within the constraints, so it has only final\.zip"
        ):
            command("train", *arguments)
    assert not Path("none/model.zip").exists()
