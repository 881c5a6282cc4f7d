"""The holdout is on other episodes than the search, and the baseline has nothing of the winner's tuning."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.quizzes import evaluate, quiz, train
from tune.core.config import EvaluationSettings
from tune.results.summary import result_lines
from tune.study.seeds import evaluation_episodes, holdout_episodes

BRIEF = {"timesteps": 64}
HOLDOUT = {"runs": 0, "holdout": 2}
SCENARIOS = [{"seed": 1, "options": {"period": "first"}}, {"seed": 2, "options": {"period": "second"}}]
SEEDS = st.integers(0, 2**31 - 1)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(SEEDS, SEEDS)
def test_holdout_seeds_fit_a_signed_integer_and_are_new(run_seed, test_seed):
    for first_test in (test_seed, holdout_episodes(EvaluationSettings(), run_seed)[3].seed):
        evaluation = EvaluationSettings(seed=first_test)
        seeds = {episode.seed for episode in holdout_episodes(evaluation, run_seed)}
        assert len(seeds) == 10 and all(0 <= seed < 2**31 for seed in seeds)
        assert seeds.isdisjoint(episode.seed for episode in evaluation_episodes(evaluation))
        assert seeds.isdisjoint(range(run_seed, run_seed + 4096))


@pytest.mark.slow
def test_an_env_that_takes_signed_seeds_gets_no_other(search):
    study = search(quiz("NarrowSeed", budget=BRIEF, evaluation={"seed": 2**31 - 1}, confirm=HOLDOUT))
    assert (len(study.status().confirmed.scores), study.status().confirmed.failed) == (2, 0)
    assert train(quiz("NarrowSeed", budget=BRIEF), seed=2**31 - 1).timesteps >= 64


@pytest.mark.slow
def test_holdout_scenarios_choose_the_holdouts_episodes(search):
    evaluation = {"scenarios": SCENARIOS, "holdout_scenarios": [{"options": {"period": "last"}}]}
    status = search(
        quiz("Periods", budget=BRIEF, evaluation=evaluation, confirm=HOLDOUT, silence="nothing-learnt")
    ).status()
    assert (status.best.reward, status.confirmed.mean, status.warnings) == (pytest.approx(1), 100, [])


def test_evaluate_says_when_an_override_changes_nothing(caplog):
    run = train(quiz("Periods", budget=BRIEF, evaluation={"scenarios": SCENARIOS})).out
    last = "test_env.kwargs.period=last"
    assert evaluate(run, overrides=[last, "evaluation.scenarios=null"]).mean_reward == 100
    assert "changes nothing" not in caplog.text
    assert evaluate(run, overrides=[last]).mean_reward == pytest.approx(1)
    assert "--set changes nothing in the test episodes" in caplog.text


def with_baseline(name, kwargs, enqueued, **env):
    confirm = HOLDOUT | {"baseline": "defaults"}
    changes = {
        "budget": BRIEF,
        "enqueue": [enqueued],
        "confirm": confirm,
        "silence": ["score-scale", "nothing-learnt"],
    }
    return quiz(name, kwargs, env={"n_envs": 1, "searched": []} | env, **changes)


@pytest.mark.slow
def test_a_baseline_has_the_envs_defaults_and_is_named(search):
    enqueued = {"env.kwargs.bonus": 32, "env.frame_stack": 3}
    source = with_baseline(
        "Bonus", {"bonus": {"pow2": [1, 32]}, "hint": 0.5}, enqueued, frame_stack={"int": [1, 4]}
    )
    status = search(source).status()
    assert (status.confirmed.mean, status.confirmed.baseline.mean) == pytest.approx((32, 1), abs=0.02)
    assert (status.confirmed.verdict, status.warnings) == ("better", [])
    assert (
        "The baseline was ppo with the default parameters, env.kwargs.bonus at its default, "
        "env.frame_stack at its default." in result_lines(status)
    )


@pytest.mark.slow
def test_a_value_without_a_default_stays_the_winners_and_the_result_says_so(search):
    enqueued = {"env.kwargs.size": 5, "env.kwargs.bonus": 8}
    status = search(
        with_baseline("NeedsSize", {"size": {"int": [1, 9]}, "bonus": {"int": [1, 9]}}, enqueued)
    ).status()
    assert status.confirmed.baseline.mean == pytest.approx(1, abs=0.02)
    assert status.confirmed.baseline.description.endswith(
        "env.kwargs.size 5, env.kwargs.bonus at its default"
    )
    (warning,) = status.warnings
    assert warning["code"] == "tuned-baseline" and "the winner's env.kwargs.size," in warning["message"]
