import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tune.core.ledger import Run
from tune.search.curve_pruner import should_prune
from tune.search.pruners import make_pruner
from tune.search.rehearsal import MemoryHistory
from tune.study.space import SearchSpace

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def flat(*levels, count=10):
    return [[float(level)] * count for level in levels]


def pruning_steps(curve, others):
    count = len(curve)
    return [step for step in range(count + 1) if should_prune(curve[:step], others, count)]


@pytest.mark.parametrize(
    ("count", "steps"),
    [(1, []), (2, [1]), (3, [1, 2]), (7, [2, 3, 5, 6]), (10, [2, 4, 6, 8]), (100, [20, 40, 60, 80])],
)
def test_a_poor_trial_is_judged_at_each_fifth_and_never_at_the_end(count, steps):
    assert pruning_steps([0.0] * count, flat(1, 2, 3, count=count)) == steps


def test_a_tie_is_never_pruned():
    assert pruning_steps([-200.0] * 10, flat(*[-200] * 50)) == []
    assert pruning_steps([0.1] * 10, flat(*[0.1] * 50)) == []


def test_it_takes_two_peers_ahead():
    assert pruning_steps([0.0] * 10, []) == []
    assert pruning_steps([0.0] * 10, flat(1e9, 0, 0)) == []
    assert pruning_steps([0.0] * 10, flat(1, 1)) == [2, 4, 6, 8]


def test_only_peers_that_got_as_far_count():
    assert pruning_steps([0.0] * 10, flat(1, 1, 1, count=5)) == [2, 4]


def test_the_floor_is_safe_for_a_third_of_training_while_most_peers_share_it():
    assert pruning_steps([0.0] * 10, flat(0, 0, 0, 0, 5, 5)) == [4, 6, 8]


@pytest.mark.parametrize(("ahead", "steps"), [(4, []), (5, [2]), (6, [2]), (7, [2, 4, 6, 8])])
def test_a_trial_above_the_mean_may_trail_two_fifths_of_its_peers_early_and_three_later(ahead, steps):
    assert pruning_steps([0.0] * 10, flat(*[1] * ahead, *[-9] * (10 - ahead))) == steps


def test_one_terrible_peer_does_not_shelter_a_poor_trial():
    assert pruning_steps([0.0] * 10, flat(-1e9, 1, 2)) == [2, 4, 6, 8]


def test_one_bad_evaluation_is_forgiven_but_a_collapse_is_not():
    assert not should_prune([9, 9, 9, 0], flat(5, 5, 5), 10)
    assert should_prune([9, 9, 0, 0], flat(5, 5, 5), 10)


def test_a_quick_learner_is_not_lost_in_the_dip_that_comes_first():
    """The shapes are those of SAC on Pendulum, with three learning rates."""
    slow = [-1317, -1066, -1207, -1169, -1147, -1309, -1383, -1556, -1678, -1700]
    middling = [-1217, -1242, -1261, -1500, -1645, -1731, -1730, -1718, -1674, -1607]
    quick = [-1292, -1696, -1700, -1558, -1467, -1350, -553, -609, -810, -736]
    assert pruning_steps(quick, [slow, middling, middling]) == []


@pytest.mark.parametrize(("fallen", "steps"), [(2, [2, 4, 6, 8]), (3, [])])
def test_it_is_a_dip_only_if_most_trials_are_below_their_start(fallen, steps):
    assert pruning_steps([0.0] * 10, [[9.0] + [5.0] * 9] * fallen + flat(5)) == steps


curves = st.lists(st.integers(-5, 5), max_size=10)


@seeded
@given(curves, st.lists(curves, min_size=4, max_size=12), st.integers(1, 1000), st.integers(-1000, 1000))
def test_reward_units_and_peer_order_do_not_matter(curve, others, scale, shift):
    moved = [[scale * reward + shift for reward in each] for each in [curve, *reversed(others)]]
    assert should_prune(moved[0], moved[1:], 10) == should_prune(curve, others, 10)


def verdicts(peers, rewards, fixed_length=True, goal="maximize"):
    """The evaluations after which the default pruner would stop a run."""
    space = SearchSpace({"algo": "ppo", "env": {"id": "X"}, "evaluation": {"metric": {"goal": goal}}})
    space.trainer.fixed_length, history = fixed_length, MemoryHistory()
    for number, peer in enumerate(peers):
        history.add({}, Run(number, number, number, "search", number, **peer))
    so_far = (Run(99, 99, 99, "search", 99, rewards=rewards[:step]) for step in range(1, len(rewards) + 1))
    return [len(run.rewards) for run in so_far if make_pruner(space).should_prune(run, history)]


@pytest.mark.parametrize("state", [{"outcome": "completed"}, {"outcome": "pruned"}, {"running": True}])
def test_the_default_pruner_stops_runs_that_trail_by_the_studys_goal(state):
    peers = [state | {"rewards": curve} for curve in flat(5, 6)]
    assert verdicts(peers, [1.0] * 10) == verdicts(peers, [9.0] * 10, goal="minimize") == [2, 4, 6, 8]
    assert verdicts(peers, [9.0] * 10) == verdicts(peers, [1.0] * 10, goal="minimize") == []


@pytest.mark.parametrize("outcome", ["crashed", None])
def test_a_run_that_crashed_or_waits_for_a_worker_is_no_peer(outcome):
    assert verdicts([{"outcome": outcome, "rewards": curve} for curve in flat(5, 6, 7)], [1.0] * 10) == []


@pytest.mark.parametrize(("outcome", "steps"), [("completed", [20, 40, 60, 80]), ("pruned", [])])
def test_a_scripts_completed_runs_say_how_long_a_curve_is(outcome, steps):
    peers = [{"outcome": outcome, "rewards": curve} for curve in flat(5, 6, count=100)]
    assert verdicts(peers, [1.0] * 100, fixed_length=False) == steps


def test_the_first_to_enter_a_dip_is_not_stopped_by_peers_that_fall_later():
    slow = [-1150, -960, -1030, -1090, -1250, -1410, -1580, -1670, -1710, -1730]
    quick = [-1110, -1615, -1500, -1290, -1160, -720, -520, -400, -360, -360]
    assert pruning_steps(quick, [slow] * 3) == []
    steady = [-1150] + [-960] * 9
    assert pruning_steps(quick, [steady] * 3)[0] == 2
