"""The planner, on snapshots written by hand."""

from collections import Counter
from dataclasses import replace

import pytest

from tune import InputError
from tune.core.ledger import LifeCycle, Run, Trial
from tune.search.plan import Move, Start, Wait, next_step, on_confirm, on_resume, on_stop
from tune.search.snapshot import Snapshot
from tune.study.space import SearchSpace

CONFIRMING = LifeCycle("confirm", confirm_rounds=2)
HOLDING_OUT = LifeCycle("holdout", confirm_rounds=2, winner=1)


def snapshot(life=None, outcomes=(), study=(), **known):
    space = SearchSpace({"algo": "ppo", "env": {"id": "X"}, "budget": {"trials": 10}} | dict(study))
    life = life or LifeCycle()
    winner_id = None if life.winner is None else 100 + life.winner
    return Snapshot(space.settings, space.tasks, life, Counter(dict(outcomes)), winner_id=winner_id, **known)


def trial(slot, outcome=None, **values):
    return Trial(slot, {}, outcome, id=100 + slot, slot=slot, **values)


def run(phase, slot, of_trial, outcome="completed", reward=1.0, **values):
    return Run(500 + slot, 100 + of_trial, of_trial, phase, slot, outcome=outcome, rewards=[reward], **values)


SEARCHED = {
    "outcomes": {"completed": 2, "pruned": 8},
    "completed_runs": [run("search", 0, 0, reward=1), run("search", 1, 1, reward=5)],
}


def test_trials_start_until_the_open_ones_fill_the_budget():
    assert next_step(snapshot()) == Start("search", 0, None)
    held = {"unfinished": [trial(9)], "runs": [run("search", 9, 9, None, running=True)]}
    assert next_step(snapshot(outcomes={"pruned": 8, None: 1}, **held)) == Start("search", 9, None)
    assert next_step(snapshot(outcomes={"pruned": 9, None: 1}, **held)) == Wait()


def test_a_trial_that_was_handed_back_comes_before_a_new_one_and_only_within_the_budget():
    waiting = {"unfinished": [trial(3, "lost")], "runs": [run("search", 3, 3, None)]}
    step = next_step(snapshot(outcomes={"completed": 5, "lost": 1}, **waiting))
    assert step == Start("search", 3, 103, run_id=503)
    assert next_step(snapshot(outcomes={"completed": 10, "lost": 1}, **waiting)).to.stage == "confirm"


@pytest.mark.parametrize(("seconds", "kind"), [(3599, Start), (3600, Move)])
def test_hours_end_the_search(seconds, kind):
    study = {"budget": {"hours": 1}}
    assert (
        type(next_step(snapshot(outcomes={"completed": 99}, study=study, searched_seconds=seconds))) is kind
    )


def test_the_search_leads_to_confirmation_or_to_the_end():
    assert next_step(snapshot(**SEARCHED)) == Move(CONFIRMING)
    assert next_step(snapshot(**SEARCHED, study={"confirm": False})) == Move(LifeCycle("ended"))
    last = [trial(9, "diverged", reason="NaN")]
    ended = next_step(snapshot(outcomes={"diverged": 10}, last_ended=last)).to
    assert (ended.stage, ended.reason) == ("ended", "No trial completed (10 diverged). The last: NaN")


def test_three_crashes_halt_a_study_once():
    crashes = [trial(slot, "crashed", reason="boom", ended_at=50.0) for slot in range(3)]
    halted = next_step(snapshot(outcomes={"crashed": 3}, last_ended=crashes)).to
    assert (halted.state, halted.stage) == ("halted", "search")
    resumed = on_resume(snapshot(halted, {"crashed": 3}), now=60.0).to
    assert next_step(snapshot(resumed, {"crashed": 3}, last_ended=crashes)) == Start("search", 3, None)


def test_confirmation_runs_its_rounds_and_then_names_the_winner():
    first, second = run("confirm", 0, 1, reward=5), run("confirm", 1, 0, None)
    assert next_step(snapshot(CONFIRMING, **SEARCHED)).phase == "confirm"
    assert next_step(snapshot(CONFIRMING, **SEARCHED, runs=[first, second])) == Start(
        "confirm", 1, 100, run_id=501
    )
    assert next_step(snapshot(CONFIRMING, **SEARCHED, runs=[first, replace(second, running=True)])) == Wait()
    done = [first, replace(second, outcome="completed")]
    assert next_step(snapshot(CONFIRMING, **SEARCHED, runs=done)) == Move(HOLDING_OUT)


def test_only_the_present_winners_holdout_runs_count():
    study = {"confirm": {"holdout": 1, "baseline": "defaults"}}
    earlier, own, baseline = run("holdout", 0, 0), run("holdout", 1, 1), run("baseline", 0, 1)
    steps = [
        next_step(snapshot(HOLDING_OUT, study=study, runs=runs))
        for runs in ([earlier], [earlier, own], [own, baseline])
    ]
    assert steps == [
        Start("holdout", 1, 101),
        Start("baseline", 0, 101),
        Move(replace(HOLDING_OUT, stage="ended")),
    ]


def test_a_winner_with_no_agent_is_trained_again_unless_none_is_kept():
    study = {"confirm": {"holdout": 0}}
    assert next_step(snapshot(HOLDING_OUT, study=study, lacking_agent=[None])) == Start("agent", 0, 101)
    keeping_none = study | {"keep": {"agents": 0}}
    assert next_step(snapshot(HOLDING_OUT, study=keeping_none, lacking_agent=[None])).to.stage == "ended"


@pytest.mark.parametrize("life", [LifeCycle(), CONFIRMING, HOLDING_OUT])
def test_a_stop_keeps_the_stage_and_resuming_returns_to_it(life):
    stopped = on_stop(snapshot(life)).to
    assert (stopped.state, next_step(snapshot(stopped))) == ("stopped", Wait())
    assert on_resume(snapshot(stopped, **SEARCHED), now=0).to == life


def test_more_trials_reopen_the_search():
    ended = replace(HOLDING_OUT, stage="ended")
    assert on_stop(snapshot(ended)).to == ended
    reopened = on_resume(snapshot(ended, study={"budget": {"trials": 11}}, **SEARCHED), now=0).to
    assert reopened == LifeCycle("search", confirm_rounds=2)


@pytest.mark.parametrize(
    ("life", "rounds", "other_changes", "expected"),
    [
        (CONFIRMING, 3, False, replace(CONFIRMING, confirm_rounds=5)),
        (replace(CONFIRMING, pause="stopped"), None, False, CONFIRMING),
        (replace(CONFIRMING, pause="stopped"), 0, False, CONFIRMING),
        (HOLDING_OUT, 1, False, replace(CONFIRMING, confirm_rounds=3)),
        (replace(HOLDING_OUT, stage="ended"), None, True, HOLDING_OUT),
        (replace(HOLDING_OUT, stage="ended"), 0, False, HOLDING_OUT),
        (replace(HOLDING_OUT, stage="ended"), None, False, replace(CONFIRMING, confirm_rounds=4)),
        (LifeCycle(pause="stopped"), None, False, CONFIRMING),
    ],
)
def test_what_confirm_adds(life, rounds, other_changes, expected):
    assert on_confirm(snapshot(life, **SEARCHED), "s", rounds, other_changes) == Move(expected)


def test_confirm_needs_a_search_that_is_over_and_has_a_result():
    with pytest.raises(InputError, match="still searching"):
        on_confirm(snapshot(**SEARCHED), "s", 1, False)
    with pytest.raises(InputError, match="no completed trial"):
        on_confirm(snapshot(LifeCycle("ended")), "s", 1, False)
