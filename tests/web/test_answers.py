"""The three answers at the top of the live page, and what it shows of a search across algorithms."""

import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from tests.runtime.test_growing_runs import finished
from tests.runtime.test_objectives import spending, trading
from tests.support.browser import figure, traces_in
from tests.support.by_hand import run_next
from tests.support.scripted import paying
from tune.core.records import RunResult
from tune.core.text import duration
from tune.storage import runs, studies, trials, workers
from tune.study.loading import load_study

pytestmark = pytest.mark.slow


def with_references(scripted, source, random, constant):
    study = scripted.submit(source | {"silence": []})
    references = [{"task": None, "random": random, "constant": constant}]
    studies.update_study(scripted.db, study._stored(), references=references)
    return study


@pytest.mark.parametrize("sign", [1, -1], ids=["maximize", "minimize"])
def test_the_answers_follow_a_study_from_its_submission_to_its_winner(scripted, visit, sign):
    baseline = {"env": {"kwargs": {"pay": 30 * sign}}}
    confirm = {"runs": 0, "holdout": 2, "baseline": baseline}
    evaluation = {"metric": {"goal": "maximize" if sign > 0 else "minimize"}}
    source = paying(15 * sign, 50 * sign, 40 * sign, confirm=confirm, evaluation=evaluation)
    study = with_references(scripted, source, 10 * sign, 20 * sign)
    page = visit()
    answers = page.locator(".answer")
    expect(answers).to_have_text(["Too early to tell", "Not without a worker", "Start a worker"])

    run_next(scripted)
    workers.beat(scripted.db, "idle", host="h", pid=1, grace_seconds=600, refusals={})
    expect(answers).to_contain_text(["Not yet", "", "Wait"])  # It beats random actions only.
    assert study.status().seconds_left is not None
    expect(answers.nth(1)).to_have_text(re.compile("In about|Any moment"))
    run_next(scripted)
    expect(answers.first).to_have_text("Ahead, but unconfirmed")

    scripted.work()
    expect(answers).to_have_text(["Yes", "It has finished", "Use trial 1"])
    expect(page.locator("#learning")).to_contain_text(
        f"trial 1 has reward {50 * sign}, and the baseline {30 * sign}. Without learning, reward is: "
        f"random actions {10 * sign}, the best fixed action {20 * sign}."
    )
    drawn = traces_in(figure(page, "Learning curves"))
    levels = {
        "random actions": 10,
        "the best fixed action": 20,
        "the baseline": 30,
        "trial 1, the winner": 50,
    }
    assert {name: {*drawn[name]["y"]} for name in levels} == {
        name: {level * sign, None} for name, level in levels.items()
    }


@pytest.mark.parametrize("sign", [1, -1], ids=["maximize", "minimize"])
@pytest.mark.parametrize(
    ("baseline", "answer", "download"),
    [
        ([55, 57, 56], "Use the baseline", "the baseline"),
        ([45, 47, 46], "Use trial 1", "the export"),
        ([50, 50, 50], "Use trial 1", "the export"),
        ([55, 57, None], "Use trial 1", "the export"),
    ],
    ids=["ahead", "behind", "level", "ahead but failing"],
)
def test_an_unclear_verdict_recommends_the_better_bet(scripted, visit, sign, baseline, answer, download):
    scores, by_seed = iter(baseline), {}

    def script(config, _):
        if pay := config.env.kwargs["pay"]:
            return pay
        if config.seed not in by_seed:
            by_seed[config.seed] = next(scores)
        return sign * by_seed[config.seed] if by_seed[config.seed] else RunResult("diverged", "NaN")

    scripted.launcher.script = script
    confirm = {"runs": 0, "holdout": 3, "baseline": {"env": {"kwargs": {"pay": 0}}}}
    evaluation = {"metric": {"goal": "maximize" if sign > 0 else "minimize"}}
    study = scripted(paying(10 * sign, 50 * sign, confirm=confirm, evaluation=evaluation))
    assert study.status().confirmed.verdict == "unclear"
    page = visit()
    expect(page.locator("#to-do .answer")).to_have_text(answer)
    expect(page.locator("#downloads a").first).to_have_text(f"Download {download}")


def test_it_says_to_mend_a_study_whose_trials_fail_while_it_runs(scripted, visit):
    scripted.launcher.script = lambda config, _: config.env.kwargs["pay"] or RunResult("diverged", "NaN")
    scripted.submit(paying(0, 1, 0, 1))
    run_next(scripted, 3)
    workers.beat(scripted.db, "idle", host="h", pid=1, grace_seconds=600, refusals={})
    page = visit()
    expect(page.locator("#to-do")).to_contain_text("Mend the cause 2 of 3 trials failed.")
    page.get_by_role("link", name="See why runs failed").click()
    expect(page.get_by_text("2 diverged NaN")).to_be_in_viewport()


def test_each_algorithm_has_its_trials_its_lengths_and_its_time(scripted, visit):
    drawn = [("a2c", 1), ("ppo", 5), ("a2c", 3), ("ppo", 4), ("ppo", 2)]
    source = paying(*[0] * 5, algo={"choice": ["ppo", "a2c"]}, confirm={"runs": 0, "holdout": 2})
    source |= {"params": {}, "enqueue": [{"algo": algo, "env.kwargs.pay": pay} for algo, pay in drawn]}
    scripted(source)
    for run, (_, pay) in zip(runs.all_of(scripted.db, 1), drawn, strict=False):
        runs.update(scripted.db, run.id, steps=[500 * pay, 1000 * pay])

    page = visit()
    rows = [
        "ppo 2,000 to 5,000 3 5 trial 1 6 s 43%",
        "a2c 1,000 to 3,000 2 3 trial 2 4 s 29%",
        "holdout 4 s 29%",
    ]
    assert [" ".join(row.split()) for row in page.locator("#effort tr").all_inner_texts()[1:]] == rows
    traces = traces_in(figure(page, "Score against length"))
    assert sorted(
        (algo, steps, score)
        for algo in ("ppo", "a2c")
        for steps, score in zip(traces[algo]["x"], traces[algo]["y"], strict=True)
    ) == sorted((algo, 1000 * pay, pay) for algo, pay in drawn)


def test_a_study_whose_runs_grow_shows_every_length_and_claims_no_other(scripted, visit):
    study = finished(scripted)
    lengths = Counter(trial.seconds for trial in trials.all_of(scripted.db, 1))
    page = visit()
    expect(page.locator("header")).to_contain_text("in runs that grow")
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#effort tr").all()[1:-1]]
    assert [(row[1], int(row[3])) for row in rows] == [
        (duration(each), lengths[each]) for each in sorted(lengths)
    ]
    assert not any("none completed" in row[4] for row in rows)
    assert len(traces_in(figure(page, "Score against length"))["ppo"]["x"]) == len(study.trials())
    expect(page.locator("#winning-parameters")).not_to_contain_text("written as")
    expect(page.locator("#pruning, #cost, #progress")).to_have_count(0)


def test_a_front_is_drawn_at_its_members_scores_and_each_can_be_downloaded(scripted, visit):
    scripted.launcher.script = spending
    scripted(trading(1, 2, 4, 9, 3, confirm={"runs": 8, "holdout": 2}))
    page = visit()
    expect(page.locator("#to-do .answer")).to_have_text("Choose from the front")
    traces = traces_in(figure(page, "reward against energy"))
    drawn = {name: sorted(zip(trace["x"], trace["y"], strict=True)) for name, trace in traces.items()}
    assert drawn == {
        "in the search": [(1, 1), (2, 4), (3, 3), (9, 2), (20, 9)],
        "the front, on new seeds": [(1, 1), (2, 4), (20, 9)],
        "trial 3, the winner": [(20, 9)],
    }
    with page.expect_download() as download:
        page.locator("#front tr").nth(2).get_by_role("link").click()
    assert load_study(download.value.path()).space.document["env"]["kwargs"]["pay"] == 4
