import math
import statistics
import subprocess
import sys
from dataclasses import replace

import pytest

from tune.core.errors import InputError
from tune.core.ledger import Trial
from tune.search.merits import merits
from tune.search.rehearsal import rehearse
from tune.search.samplers import StudySampler
from tune.study.loading import load_study
from tune.study.space import SearchSpace

UNIT = {"uniform": [0, 1]}


def space_of(params, **keys):
    return SearchSpace({"algo": "own:Algorithm", "env": {"id": "X"}, "params": params} | keys)


def ended(outcome, rewards=(), number=0, params=None, **values):
    cost = -max(rewards) if outcome == "completed" else None
    return Trial(number, params or {"x": 0.5}, outcome, list(rewards), cost, **values)


def search(space, count, play):
    sampler, trials = StudySampler(space), []
    for slot in range(count):
        params = sampler.draw(trials, slot, {})
        trials.append(replace(play(params), number=slot, params=params))
    return [trial.params for trial in trials]


def share(drawn, condition):
    return statistics.fmean(map(condition, drawn))


def test_it_is_the_default_and_names_a_misspelt_option():
    space = load_study({"algo": "ppo", "env": "CartPole-v1", "sampler": {"n_startup_trails": 3}}).space
    assert space.settings.sampler.name == "auto"
    with pytest.raises(InputError, match="Did you mean 'n_startup_trials'"):
        rehearse(space)


def test_merit_orders_every_way_to_end():
    best_first = [
        ended("completed", [1e308] * 10),
        ended("completed", [9] * 10),
        ended("pruned", [8] * 4),
        *(ended("pruned", [1, 1]) for _ in range(3)),
        ended("pruned"),  # by racing
        ended("infeasible", [99] * 10, violation=0.1),
        ended("infeasible", [99] * 10, violation=2.0),
        ended("diverged", [99, 99]),
    ]
    trials = [*best_first, ended("lost", [5]), ended(None, [5])]
    found = merits(
        [replace(trial, number=number) for number, trial in enumerate(trials)], space_of({}).objective
    )
    ordered = [found[number] for number in range(len(best_first))]
    assert len(found) == len(best_first)
    assert ordered == sorted(ordered, reverse=True) and len(set(ordered)) == len(ordered) - 2


def test_a_poor_trial_is_still_poor_when_most_reach_the_ceiling():
    trials = [ended("completed", [500 if number else 20] * 10, number) for number in range(10)]
    found = merits(trials, space_of({}).objective)
    assert found[0] < -1 < found[1] == found[9]


def test_it_learns_from_pruned_trials_which_parameter_matters():
    def play(params):
        return ended("pruned", [-abs(params["x"] - 0.8)] * 2)

    drawn = search(space_of(dict.fromkeys("abcx", UNIT)), 50, play)
    assert statistics.median(abs(params["x"] - 0.8) for params in drawn[30:]) < 0.1  # 0.3 at random


@pytest.mark.parametrize(
    ("sampler", "outcome"),
    [("auto", "diverged"), ("auto", "infeasible"), ("auto", "timed_out"), ("gp", "diverged")],
)
def test_it_leaves_a_region_that_fails_however_well_it_began(sampler, outcome):
    def play(params):
        return ended(outcome, [100, 100]) if params["x"] > 0.4 else ended("completed", [params["x"]] * 10)

    drawn = search(space_of({"x": UNIT}, sampler=sampler), 24, play)[12:]
    assert share(drawn, lambda params: params["x"] > 0.5) <= 1 / 4  # the best lies at its edge


def test_it_finds_the_good_branch_and_the_good_values_below_it():
    kinds = {"choice": {"a": {"x": UNIT}, "b": {"y": UNIT}, "c": {"size": {"choice": [64, 8, 16]}}}}
    space = space_of({"kind": kinds})
    (y,) = (name for name in space.distributions if name.endswith("y"))
    drawn = search(space, 50, lambda params: ended("completed", [params.get(y, -1)] * 10))[30:]
    assert share(drawn, lambda params: params.get(y, 0) > 0.6) > 0.8


def test_of_equal_configs_it_takes_the_cheaper_unless_told_not_to():
    def costly_share(**options):
        space = space_of({"x": UNIT, "work": {"pow2": [1, 64]}}, sampler={"name": "auto"} | options)
        drawn = search(space, 40, lambda params: ended("completed", [1] * 10, cpu_seconds=params["work"]))
        return share(drawn[10:], lambda params: params["work"] > 4)

    assert costly_share() < 0.1 < 0.3 < costly_share(cost_weight=0)


def test_a_costly_config_that_is_better_is_still_taken():
    def play(params):
        return ended("completed", [math.log2(params["work"])] * 10, cpu_seconds=params["work"])

    drawn = search(space_of({"x": UNIT, "work": {"pow2": [1, 64]}}), 30, play)
    assert share(drawn[10:], lambda params: params["work"] >= 32) > 0.8


def test_workers_that_ask_together_get_different_configs():
    space = space_of({"a": {"choice": [1, 2, 3, 4]}, "b": {"choice": ["p", "q"]}})
    drawn = search(space, 6, lambda params: ended(None))
    assert len({tuple(params.values()) for params in drawn}) == 6


@pytest.mark.parametrize(("algo", "usual"), [("ppo", 1e-3), ("acktr", 0.1)])
def test_its_first_learning_rates_are_near_the_algorithms_usual_one(algo, usual):
    sampler = StudySampler(space_of({"learning_rate": {"log_uniform": [1e-8, 100]}}, algo=algo))
    decades = [math.log10(sampler.draw([], slot, {})["learning_rate"] / usual) for slot in range(100)]
    assert abs(statistics.median(decades)) < 0.4 and max(map(abs, decades)) > 3


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_trials_that_only_guide_are_learnt_from(sampler):
    guides = [
        ended("pruned", number=step, params={"x": step / 40}, guide_merit=(step - 20) / 12)
        for step in range(40)
    ]
    drawing = StudySampler(space_of({"x": UNIT}, sampler=sampler))
    assert statistics.median(drawing.draw(guides, slot, {})["x"] for slot in range(10)) > 0.8


def test_its_first_trials_reach_a_corner_that_the_hints_lean_away_from():
    def reaches(seed):
        params = {"learning_rate": {"log_uniform": [1e-5, 1e-2]}, "tau": {"log_uniform": [0.001, 0.1]}}
        space = space_of(params | {"gamma": {"near_one": [0.9, 0.999]}}, algo="sac", seed=seed)
        drawn = search(space, 10, lambda _: ended("completed", [0] * 10))
        return any(each["learning_rate"] > 2e-3 and each["tau"] > 0.03 for each in drawn)

    assert share(range(40), reaches) > 0.7  # Ten uniform draws reach it less than half of the time.


def test_it_keeps_to_require_and_to_fixed_values():
    space = space_of({"x": UNIT, "y": UNIT}, require=["x + y < 0.3"])
    assert all(sum(params.values()) < 0.3 for params in search(space, 15, lambda _: ended("pruned", [1])))
    assert StudySampler(space).draw([], 0, {"x": 0.25})["x"] == 0.25


def test_it_needs_no_torch():
    code = "import sys, tune.search.samplers.auto; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_it_stays_near_the_leaders_only_once_runs_have_grown():
    names = "abcdefgh"
    sampler = StudySampler(space_of(dict.fromkeys(names, UNIT)))
    short = [
        ended("completed", [n], n, dict.fromkeys(names, (n + 1) / 13), id=n + 1, seconds=1) for n in range(12)
    ]
    grown = [*short, Trial(12, short[-1].params, id=13, seconds=3, shorter_id=12)]

    def kept(trials):
        drawn = [sampler.draw(trials, slot, {}) for slot in range(20, 30)]
        return [sum(value in (10 / 13, 11 / 13, 12 / 13) for value in each.values()) for each in drawn]

    assert not any(kept(short)) and statistics.fmean(kept(grown)) > 2
