"""Studies with several objectives, from the first trial to the export."""

import json
from pathlib import Path

import pytest

from tests.support.scripted import paying
from tune.core.errors import InputError
from tune.core.records import RunResult
from tune.results.summary import result_lines
from tune.study.loading import load_study
from tune.study.space import read_config

OBJECTIVES = ["reward", {"info": "energy", "goal": "minimize"}]
ENERGY = {1: 1, 2: 9, 3: 3, 4: 2, 5: 7, 6: 8, 9: 20}  # By the pay, which is the reward.


def trading(*pays, **changes):
    evaluation = {"objectives": OBJECTIVES} | changes.pop("evaluation", {})
    return paying(*pays, evaluation=evaluation, **changes)


def spending(config, evaluation):
    pay = config.env.kwargs["pay"]
    return pay, {"energy": ENERGY[pay]}


def front_of(study):
    return [(each.trial, *each.scores.values()) for each in study.status().front]


def test_the_front_drops_a_lucky_member_and_its_best_in_the_first_objective_wins(scripted):
    seen = set()

    def lucky_at_first(config, at):
        pay, metrics = spending(config, at)
        seen.add((pay, config.seed))
        is_lucky = pay == 2 and sum(other == 2 for other, _ in seen) == 1
        return (50, {"energy": 5}) if is_lucky else (pay + config.seed % 7 / 100, metrics)

    scripted.launcher.script = lucky_at_first
    study = scripted(trading(1, 2, 4, 9, 3, confirm={"runs": 8, "holdout": 2}))
    status = study.status()
    assert (status.best.trial, status.confirmed.trial) == (1, 3)
    assert [(each.trial, each.scores["energy"]) for each in status.front] == [(3, 20), (2, 2), (0, 1)]
    assert status.objectives == {"reward": "maximize", "energy": "minimize"}
    for member in status.front:
        low, high = member.intervals["reward"]
        assert member.seeds and low < member.scores["reward"] < high
    assert status.confirmed.metrics == {"energy": 20}
    assert "trial 2: reward 4" in "\n".join(result_lines(status))
    assert [trial.value for trial in scripted.db.optuna.get_all_trials(study._stored().optuna_id)][1] == -50

    config = read_config(study.best_config(trial=0))
    assert config.env.kwargs["pay"] == 1 and config.evaluation.objective.others[0].goal == "minimize"
    study.export_model("agent", trial=0)  # It is not among the three best, whose agents the search keeps.
    assert json.loads(Path("agent/model.zip").read_text())["kwargs"]["pay"] == 1


def test_a_member_that_fails_on_new_seeds_is_dropped(scripted):
    def fails_later(config, at):
        is_rerun = len(scripted.launcher.jobs) > 2
        return RunResult("diverged") if is_rerun and config.env.kwargs["pay"] == 9 else spending(config, at)

    scripted.launcher.script = fails_later
    study = scripted(trading(4, 9, confirm={"runs": 3, "holdout": 1}))
    assert (front_of(study), study.status().confirmed.trial) == ([(0, 4, 2)], 0)


def test_all_scores_come_from_one_feasible_evaluation(scripted):
    curve = {1: (5, 50, 0), 2: (9, 70, 11), 3: (7, float("nan"), 0), 4: (1, 10, 0)}
    scripted.launcher.script = lambda config, at: (
        curve[at][0],
        {"energy": curve[at][1], "risk": curve[at][2]},
    )
    study = scripted(trading(1, evaluation={"count": 4, "constraints": [{"info": "risk", "max": 10}]}))
    assert front_of(study) == [(0, 5, 50)]
    assert "The front, not confirmed:" in result_lines(study.status())


def test_a_run_with_no_number_for_an_objective_has_no_score(scripted):
    scripted.launcher.script = lambda config, at: (1, {"energy": float("nan")})
    status = scripted(trading(1)).status()
    assert not status.front and "no evaluation had a number for the objective energy" in status.reason


@pytest.mark.parametrize("tasks", [{}, {"tasks": {"a": {}, "b": {}}}], ids=["plain", "tasks"])
def test_pruning_spares_a_trial_that_is_poor_in_only_one_objective(scripted, tasks):
    scripted.launcher.script = spending
    study = scripted(trading(5, 6, 1, 2, pruner="auto", evaluation={"count": 3}, **tasks))
    assert [trial.outcome for trial in study.trials()] == ["completed"] * 3 + ["pruned"]
    assert front_of(study) == [(1, 6, 8), (0, 5, 7), (2, 1, 1)]


def test_tasks_aggregate_each_objective_in_its_own_direction_and_scale_only_the_first(scripted):
    scripted.launcher.script = lambda config, at: (size := config.env.kwargs["size"], {"energy": 3 * size})
    tasks = {
        name: {"env": {"kwargs": {"size": size}}, "range": [0, 10]} for name, size in (("a", 2), ("b", 5))
    }
    assert front_of(scripted(trading(1, tasks=tasks, aggregate="min"))) == [(0, 0.2, 15)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"evaluation": {"objectives": ["reward"]}}, "two or three"),
        ({"evaluation": {"objectives": ["reward", {"info": "energy"}]}}, "goal: minimize"),
        ({"evaluation": {"objectives": ["reward", {"info": "reward", "goal": "minimize"}]}}, "same name"),
        ({"evaluation": {"objectives": [{"inf": "x"}, "reward"]}}, r"objectives\W0\W+inf: unknown key"),
        ({"evaluation": {"metric": {"info": "speed"}}}, "not both"),
        ({"evaluation": {"record": [{"method": "energy"}]}}, "two different metrics"),
        ({"pruner": "median"}, "only the first objective"),
    ],
)
def test_objectives_that_would_mislead_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        load_study(trading(1, **changes))


@pytest.mark.slow
def test_a_function_has_a_front_too(search):
    Path("f.py").write_text(
        "def main(x, seed):\n    return {'loss': (x - 2) ** 2, 'size': x + seed % 2 / 99}"
    )
    objectives = [{"name": name, "goal": "minimize"} for name in ("loss", "size")]
    source = {"function": "f.py:main", "params": {"x": {"int": [1, 3]}}, "budget": {"trials": 3}}
    source |= {"enqueue": [{"x": x} for x in (1, 2, 3)], "confirm": {"runs": 3, "holdout": 1}}
    study = search(source | {"evaluation": {"objectives": objectives}})
    assert [(trial, loss) for trial, loss, _ in front_of(study)] == [(1, 0), (0, 1)]
    assert study.best_config()["evaluation"] == {"objectives": objectives, "count": 10, "score": "best"}
