"""What one trial does, through a real worker and its children."""

import math
from statistics import fmean

import optuna
import pytest
from stable_baselines3 import PPO

from tests.support.envs import read_log
from tests.support.studies import ENVS, tiny, toy_env
from tune import TuneError


def one_trial(search, **changes):
    changes["budget"] = {"trials": 1} | changes.get("budget", {})
    (trial,) = search(tiny(**changes)).trials()
    return trial


def test_optuna_sees_negated_rewards_and_real_values(searcher_on, any_url):
    params = {"gamma": {"near_one": [0.9, 0.999]}, "n_steps": {"pow2": [16, 64]}}
    params["policy_kwargs"] = {"net_arch": {"choice": {"small": [8], "wide": [16, 16]}}}
    study = searcher_on(any_url)(tiny(params=params, evaluation={"count": 3}))

    stored = optuna.load_study(
        study_name="study", storage=any_url.replace("postgresql:", "postgresql+psycopg2:")
    )
    assert stored.direction == optuna.study.StudyDirection.MINIMIZE
    assert stored.metric_names == ["cost (negated best reward)"]
    assert len({trial.seed for trial in study.trials()}) == 3
    for ours, theirs in zip(study.trials(), stored.trials, strict=True):
        assert theirs.intermediate_values == {k + 1: -reward for k, reward in enumerate(ours.rewards)}
        assert len(ours.rewards) == 3
        assert theirs.value == ours.cost == -max(ours.rewards)
        assert theirs.params["gamma"] == ours.config["params"]["gamma"]
        assert theirs.params["n_steps"] in (16, 32, 64)
        assert theirs.params["policy_kwargs.net_arch"] in ("small", "wide")
        assert (ours.config["engine"], ours.config["device"], ours.config["seed"]) == (
            "compiled",
            "cpu",
            ours.seed,
        )
    assert study.status().best.cost == stored.best_value


@pytest.mark.parametrize(
    ("score", "expected"), [("last", lambda r: r[-1]), ("tail", lambda r: fmean(r[-3:])), ("mean", fmean)]
)
def test_other_scores(search, score, expected):
    trial = one_trial(search, evaluation={"count": 4, "score": score})
    assert trial.cost == pytest.approx(-expected(trial.rewards))


@pytest.mark.parametrize("engine", ["compiled", "sb3"])
def test_a_huge_learning_rate_diverges_and_the_worker_goes_on(search, engine):
    study = search(
        tiny(
            env="Pendulum-v1",
            params={"learning_rate": {"choice": [1e-3, 1e3]}, "n_epochs": 10},
            enqueue=[{"learning_rate": 1e3}, {"learning_rate": 1e-3}],
            budget={"trials": 2},
            engine=engine,
        )
    )
    diverged, completed = study.trials()
    assert (diverged.outcome, diverged.state, diverged.cost) == ("diverged", "PRUNED", None)
    assert "diverged" in diverged.reason
    assert completed.outcome == "completed"
    assert study.status().best.trial == 1


@pytest.mark.parametrize("vectorize", ["sync", "subprocess"])
def test_nan_observations_are_an_env_fault_and_three_halt_the_study(search, vectorize):
    study = search(tiny(env=toy_env("Toy", fault="nan") | {"vectorize": vectorize}, budget={"trials": 10}))
    assert [(trial.outcome, trial.state) for trial in study.trials()] == [("crashed", "FAIL")] * 3
    assert "env fault" in study.trials()[0].reason
    with pytest.raises(TuneError, match=r"halted: 3 trials in a row crashed.*observation"):
        study.run(workers=0)


@pytest.mark.parametrize("vectorize", ["sync", "subprocess"])
@pytest.mark.slow
def test_an_exception_a_segfault_and_a_hang_each_end_one_trial_and_point_at_the_env(search, vectorize):
    faults = ["none", "exception", "segfault", "hang", "none"]
    study = search(
        tiny(
            env=toy_env("Toy", fault={"choice": faults[:4]}) | {"vectorize": vectorize},
            enqueue=[{"env.kwargs.fault": fault} for fault in faults],
            budget={"trials": 5, "trial_seconds": 3},
        )
    )
    trials = study.trials()
    assert [trial.outcome for trial in trials] == [
        "completed",
        "crashed",
        "crashed",
        "timed_out",
        "completed",
    ]
    for trial, cause in zip(trials[1:4], ["RuntimeError", "SIGSEGV", "3 seconds"], strict=True):
        assert cause in trial.reason
        assert "envs.py, line" in trial.reason
        assert "in fail" in trial.reason


def test_a_memory_limit_ends_only_that_trial(search):
    study = search(
        tiny(
            env=toy_env("Toy", fault={"choice": ["leak", "none"]}),
            enqueue=[{"env.kwargs.fault": "leak"}, {"env.kwargs.fault": "none"}],
            budget={"trials": 2, "memory_mb": 300},
        )
    )
    assert [trial.outcome for trial in study.trials()] == ["crashed", "completed"]
    assert "memory_mb (300)" in study.trials()[0].reason


@pytest.mark.parametrize("engine", ["compiled", "sb3"])
@pytest.mark.parametrize(("drawn", "used"), [((65, 64), (65, 65)), ((1, 1), (2, 2)), ((32, 1024), (32, 32))])
def test_unusable_batches_are_adjusted_and_recorded(search, drawn, used, engine):
    params = dict(zip(("n_steps", "batch_size"), drawn, strict=True)) | {"n_epochs": 1}
    trial = one_trial(search, env={"n_envs": 1}, params=params, budget={"timesteps": 130}, engine=engine)
    assert trial.outcome == "completed"
    assert all(map(math.isfinite, trial.rewards))
    assert (trial.config["params"]["n_steps"], trial.config["params"]["batch_size"]) == used


def test_a_rollout_past_the_budget_is_shortened_and_scored_after_its_update(search):
    study = search(
        tiny(
            params={"n_steps": {"choice": [32, 4096]}},
            enqueue=[{"n_steps": 32}, {"n_steps": 4096}],
            budget={"trials": 2},
        )
    )
    short, long = study.trials()
    assert (short.timesteps, long.timesteps) == (256, 256)
    assert len(short.rewards) == len(long.rewards) == 2
    assert (long.config["params"]["n_steps"], study.load_agent(trial=1).model.n_steps) == (4096, 128)
    assert long.rewards[0] == long.rewards[1]  # one update passed both marks
    assert study.load_agent(trial=1).model._n_updates > 0


def test_off_policy_agents_are_not_scored_before_learning_starts(search):
    params = {"n_steps": None, "n_epochs": None, "learning_starts": 200, "buffer_size": 1000}
    study = search(tiny(algo="dqn", params=params, budget={"trials": 1}, evaluation={"count": 4}))
    assert len(set(study.trials()[0].rewards[:3])) == 1
    assert study.load_agent().model.num_timesteps > 200


@pytest.mark.parametrize("engine", ["compiled", "sb3"])
@pytest.mark.slow
def test_the_time_limit_stops_a_trial_inside_an_update(search, engine):
    params = {"n_steps": 2048, "batch_size": 8, "n_epochs": 20_000}
    budget = {"timesteps": 2048, "trial_seconds": 3}
    trial = one_trial(search, algo="ppo_lstm", env={"n_envs": 1}, params=params, budget=budget, engine=engine)
    assert (trial.outcome, trial.state, trial.rewards) == ("timed_out", "PRUNED", [])


def test_reward_scaling_uses_the_trials_gamma(search, tmp_path):
    log = tmp_path / "log"
    search(
        tiny(
            env={"normalize": True},
            params={"gamma": {"choice": [0.9, 0.999]}},
            callbacks=[{f"{ENVS}:Spy": {"log": str(log)}}],
            enqueue=[{"gamma": 0.9}, {"gamma": 0.999}],
            budget={"trials": 2},
        )
    )
    assert {(seen["gamma"], seen["scaling_gamma"]) for seen in read_log(log)} == {(0.9, 0.9), (0.999, 0.999)}


@pytest.mark.parametrize("schedule", ["linear", "double_linear_con", "middle_drop", "double_middle_drop"])
def test_training_past_the_budget_never_makes_the_rate_negative(search, schedule):
    params = {"n_steps": 512, "learning_rate": 0.01, "lr_schedule": schedule}
    study = search(tiny(env={"n_envs": 1}, params=params, budget={"trials": 1, "timesteps": 600}))
    study.export_model("run")
    final = PPO.load("run/final.zip")
    # The last update reads its schedule as of the rollout before, which ended at step 512.
    left = 1 - 512 / 600
    last_factor = {"linear": left, "middle_drop": 0.075}.get(schedule, 0.125)
    assert final.num_timesteps == 1024
    assert final.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.01 * last_factor)


def test_both_envs_get_the_fixed_and_the_drawn_arguments(search, tmp_path):
    log = tmp_path / "log"
    env = toy_env("Toy", log=str(log), fee=0.01, width={"choice": [4, 16]}, split="train")
    trial = one_trial(search, env=env, test_env={"kwargs": {"split": "test"}})
    opened = read_log(log, "open")[-4:]
    width = trial.params["env.kwargs.width"]
    assert [(e["split"], e["fee"], e["width"]) for e in opened] == [
        (split, 0.01, width) for split in ("train", "train", "test", "test")
    ]


def test_endless_episodes_are_capped_with_a_warning(search, caplog):
    trial = one_trial(search, env=toy_env("Toy", length=0), evaluation={"count": 1, "episodes": 1})
    assert trial.rewards == [10_000]
    assert "cut at the cap of 10,000 steps" in caplog.text


@pytest.mark.slow
def test_the_scores_do_not_depend_on_the_number_of_test_envs_or_evaluations(search):
    def rewards(name, test_env, count):
        changes = {
            "test_env": test_env,
            "evaluation": {"count": count, "episodes": 5},
            "budget": {"trials": 1},
        }
        return search(tiny(env={"normalize": True}, **changes), name).trials()[0].rewards

    one = rewards("one", {"n_envs": 1}, 4)
    assert rewards("three", {"n_envs": 3, "vectorize": "subprocess"}, 4) == one
    assert rewards("rarely", {"n_envs": 5}, 1) == one[-1:]


@pytest.mark.slow
def test_sampled_evaluation_leaves_training_as_it_was(search):
    def last(name, count):
        evaluation = {"count": count, "deterministic": False}
        return search(tiny(evaluation=evaluation, budget={"trials": 1}), name).trials()[0].rewards[-1]

    assert last("often", 4) == last("once", 1)


def test_test_rewards_are_raw(search):
    env = toy_env("Toy", pay=3) | {"normalize": True, "wrappers": [{f"{ENVS}:ScaleReward": {"factor": 100}}]}
    assert one_trial(search, env=env).rewards == [15, 15]


def test_stop_at_reward_completes_early_with_every_value(search):
    budget = {"timesteps": 100_000, "stop_at_reward": 5}
    trial = one_trial(search, env=toy_env("Toy"), budget=budget, evaluation={"count": 100})
    assert (trial.outcome, trial.rewards, trial.timesteps) == ("completed", [5] * 100, 1024)


def test_stop_at_reward_auto_is_the_envs_threshold(search):
    assert one_trial(search, budget={"stop_at_reward": "auto"}).config["budget"]["stop_at_reward"] == 475


@pytest.mark.slow
@pytest.mark.parametrize("pruner", ["auto", "median", "halving", "hyperband"])
def test_bad_trials_are_pruned_and_have_no_cost(search, pruner):
    pays = [9, 8, 9, 8, 9, 1, 1, 1, 1, 1]
    study = search(
        tiny(
            env=toy_env("Toy", pay={"int": [1, 9]}),
            enqueue=[{"env.kwargs.pay": pay} for pay in pays],
            budget={"trials": 10, "timesteps": 640},
            evaluation={"count": 10},
            pruner=pruner,
        )
    )
    trials = study.trials()
    pruned = [trial for trial in trials if trial.outcome == "pruned"]
    assert any(trial.number >= 5 for trial in pruned)
    assert all(trial.cost is None and len(trial.rewards) < 10 for trial in pruned)
    assert all(trial.outcome == "completed" for trial in trials if trial.params["env.kwargs.pay"] == 9)
    assert study.status().best.trial == 0  # the tie goes to the lower number


def test_a_trial_whose_one_update_ends_its_training_is_neither_pruned_nor_overlong(search):
    study = search(
        tiny(
            env=toy_env("Toy", pay={"int": [1, 9]}, levels=[1]) | {"n_envs": 8},
            params={"n_steps": 4096},
            enqueue=[{"env.kwargs.pay": pay} for pay in (9, 8, 1)],
            budget={"timesteps": 500},
            evaluation={"count": 10},
            pruner="auto",
        )
    )
    assert [(trial.outcome, trial.timesteps) for trial in study.trials()] == [("completed", 504)] * 3
    assert study.best_config()["env"]["kwargs"]["levels"] == [1]  # although the env appends to it


def test_a_fault_after_the_last_evaluation_does_not_cost_the_result(search, caplog):
    trial = one_trial(search, env=toy_env("FailsToClose"))
    assert (trial.outcome, trial.cost) == ("completed", -5)
    assert "Its agent was not saved" in caplog.text
