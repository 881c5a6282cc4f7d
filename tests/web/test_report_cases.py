"""What the report says and draws, read from its text. The studies are scripted."""

import html
import json
import random
import re
from pathlib import Path

import pytest

from tests.support.by_hand import end, run_next, take
from tests.support.lifelike import fill_ledger, learning, lifelike
from tests.support.scripted import paying
from tests.support.studies import tiny, toy_env
from tune.core.errors import InputError
from tune.core.records import RunResult
from tune.storage import runs, studies, workers
from tune.web.report.page import study_page


def report_on(db):
    """The page's words, and each figure's traces by their names. Its layout is under "layout"."""
    page = (
        study_page(db, studies.require_study(db, "study"))
        .decode()
        .partition("<body>")[2]
        .partition("</footer>")[0]
    )
    plots = re.findall(r'aria-label="(.*?)".*\n<script type="application/json">(.*)</script>', page)
    figures = {
        html.unescape(label): {trace["name"]: trace for trace in figure["data"]}
        | {"layout": figure["layout"]}
        for label, figure in ((label, json.loads(data)) for label, data in plots)
    }
    words = re.sub(r"<script.*</script>|<[^>]*>", " ", page)
    return " ".join(html.unescape(words).split()), figures


def test_a_study_from_its_submission_to_its_stop(scripted_on, postgres_url):
    search = scripted_on(postgres_url)
    study = search.submit(paying())
    words, figures = report_on(search.db)
    assert "No worker is on this study. It waits in the search, with 0 of 3 trials done." in words
    assert "No trial has completed" in words
    assert figures == {}

    claimed = take(search)
    workers.beat(search.db, "worker", host="here", pid=1, grace_seconds=600, refusals={}, timesteps=1234)
    runs.update(search.db, claimed.run.id, rewards=[7.0], steps=[130])
    words, figures = report_on(search.db)
    assert "This study is in the search" in words
    assert "worker trial 0 1,234" in words
    assert [figures["Running curves"]["trial 0"][axis] for axis in "xy"] == [[130, None], [7, None]]

    study.stop()
    end(search, claimed, "interrupted", "the study was stopped")
    words, _ = report_on(search.db)
    assert "This study was stopped in the search, with 0 of 3 trials done." in words
    assert "1 interrupted the study was stopped" in words


def test_a_study_in_confirmation_counts_its_runs(scripted):
    scripted.submit(paying(1, 2, confirm={"runs": 2, "holdout": 3}))
    run_next(scripted, 3)
    assert (
        "waits in confirmation, with 2 of 2 trials and 1 of 5 runs on new seeds done"
        in report_on(scripted.db)[0]
    )


def test_a_halted_study_gives_its_cause(scripted):
    scripted.launcher.script = lambda *_: RunResult("crashed", "the <b>market\x1b[31m closed")
    scripted(paying())
    words, figures = report_on(scripted.db)
    assert "This study failed, with 3 of 3 trials done. 3 trials in a row crashed" in words
    assert r"the <b>market\x1b[31m closed" in words
    assert len(figures["learning_rate"]["failed"]["x"]) == 3


def test_curves_and_savings_follow_the_recorded_steps(scripted):
    study = scripted(paying(2, 3, 1, evaluation={"count": 5}, budget={"timesteps": 1000}, pruner="auto"))
    late = runs.all_of(scripted.db, 1)[2]
    assert (late.outcome, late.rewards) == ("pruned", [1])
    runs.update(scripted.db, late.id, steps=[400])  # its first update came after the first mark, at 200

    words, figures = report_on(scripted.db)
    assert "The best of the search is trial 1" in words
    assert "This score is not confirmed" in words
    assert "There is too little to tell" in words
    assert "Scores on new seeds" not in figures
    assert [figures["Learning curves"]["pruned"][axis] for axis in "xy"] == [[400, None], [1, None]]
    assert "Trials pruned 1 of 3 20% of all training steps were skipped" in words
    assert "CPU time saved, about 3.0 seconds" in words  # 2 s for 400 steps of 1,000
    best = figures["Best score against CPU time"]["best so far"]
    assert (best["x"], best["y"]) == ([2, 4, 6], [2, 3, 3])

    with pytest.raises(InputError, match="is a folder"):
        study.report(Path.cwd())


@pytest.mark.slow
def test_the_winners_values_are_those_that_it_trained_with(search):
    network = {"net_arch": {"choice": {"deep": [8, 8, 8]}}}
    params = {"batch_size": {"choice": [512]}, "policy_kwargs": network}
    study = search(tiny(env=toy_env("Toy"), params=params, budget={"trials": 1, "timesteps": 64}))
    assert study.best_config()["params"]["batch_size"] == 64
    words, _ = report_on(search.db)
    assert "batch_size 64 (drawn as 512)" in words
    assert "policy_kwargs.net_arch [8, 8, 8] (drawn as deep)" in words


def test_a_baseline_that_wins_leads_the_result(scripted):
    scripted.launcher.script = lambda config, _: config.env.kwargs.get("pay", 100) + config.seed % 7 / 10
    scripted(paying(9, 10, confirm={"runs": 0, "holdout": 3, "baseline": {"env": {"kwargs": {"pay": 100}}}}))
    words, _ = report_on(scripted.db)
    assert "The baseline beats the search's winner, trial 1 Tuning did not help" in words
    assert "Use the baseline rather than the winner" in words


def test_without_holdout_runs_nothing_is_claimed_of_new_seeds(scripted):
    scripted(paying(9, 10, confirm={"runs": 0, "holdout": 0, "baseline": "defaults"}))
    words, _ = report_on(scripted.db)
    assert "This score is not confirmed" in words
    assert "seed noise" not in words


def test_a_winner_whose_first_evaluation_was_its_best_has_hardly_trained(scripted):
    scripted.launcher.script = lambda _, evaluation: 10 - evaluation
    scripted(paying(1, evaluation={"count": 4}))
    assert (
        "The agent of trial 0 is from its first evaluation, so it has hardly trained"
        in report_on(scripted.db)[0]
    )


def test_tasks_constraints_and_recorded_metrics_each_have_their_place(scripted):
    scripted.launcher.script = learning
    study = scripted(
        lifelike(
            tasks={
                "big": {"range": [0, 500]},
                "small": {
                    "env": {"kwargs": {"scale": 0.1}},
                    "range": [0, 50],
                    "budget": {"timesteps": 20_000},
                },
            },
            evaluation={"record": [{"info": "turnover"}], "constraints": [{"info": "drawdown", "max": 0.25}]},
            enqueue=[{"learning_rate": rate} for rate in (1e-4, 1e-3, 1e-2)],
            budget={"trials": 3},
            pruner="none",
            confirm={"runs": 0, "holdout": 2},
        )
    )
    words, figures = report_on(scripted.db)
    assert "The winner is trial 1" in words
    assert re.search(r"On new seeds, with 95% interval big 500 500 .*small 50 50 ", words)
    assert "Mean turnover: 0.5." in words
    for task in ("big", "small"):
        (run,) = (run for run in study.runs() if (run.phase, run.trial, run.task) == ("search", 1, task))
        curve = figures[f"Learning curves on {task}"]["trial 1, the winner"]
        assert (curve["x"][:-1], curve["y"][:-1]) == (run.steps, run.rewards)
        assert (
            figures[f"Recorded turnover on {task}"]["trial 1, the winner"]["y"][:-1]
            == run.metrics["turnover"]
        )

    against = figures["Score against drawdown"]
    assert min(against["outside a constraint"]["x"]) > 0.25 > max(against["within them"]["x"])
    assert against["trial 1, the winner"]["y"] == [1, 1]
    assert [line["x0"] for line in against["layout"]["shapes"]] == [0.25]


def test_thousands_of_trials_are_sampled_on_one_scale_and_their_importances_are_right(scripted):
    """Only gamma matters, and a third of the trials drew a width."""
    shape = {"choice": {"plain": 2, "wide": {"int": [3, 9]}}}
    source = tiny(env={"kwargs": {"width": shape}}, params={"gamma": {"near_one": [0.9, 0.9999]}})
    scripted.submit(source, overrides=["budget.trials=3000"])
    generator, trials = random.Random(0), []
    for number in range(3000):
        nines = generator.uniform(1, 4)
        params = {"gamma": 1 - 10**-nines, "learning_rate": 10 ** generator.uniform(-4, -2)}
        params["env.kwargs.width"] = "plain" if number % 3 else "wide"
        params |= {} if number % 3 else {"env.kwargs.width.wide": generator.randint(3, 9)}
        trials.append((params, "completed", [nines] * 2) if nines > 2.5 else (params, "pruned", [nines]))
    fill_ledger(scripted.db, "study", trials)

    words, figures = report_on(scripted.db)
    assert int(re.search(r"any other from chance\. gamma (\d+)% Each parameter", words)[1]) > 90
    assert "gamma is at the high end of near_one [0.9, 0.9999] in 20 of the 20 best trials" in words
    assert figures["Learning curves"]["completed"]["y"].count(None) == 100
    assert len(figures["gamma"]["completed"]["x"]) == 200
    assert set(figures["env.kwargs.width.wide"]["completed"]["x"]) == set(range(3, 10))
    assert "env.kwargs.width.wide in 1,000 of 3,000 trials" in words
    assert figures["env.kwargs.width.wide"]["layout"]["yaxis"] == figures["gamma"]["layout"]["yaxis"]
    top = max(rewards[0] for _, _, rewards in trials)
    assert figures["gamma"]["winner"]["y"] == [top]
    assert figures["gamma"]["winner"]["x"] == pytest.approx([10**-top])

    timed = [(2 + number % 7, trial[2][0]) for number, trial in enumerate(trials) if trial[1] == "completed"]
    unbeaten = [(cpu, score) for cpu, score in timed if not any(c <= cpu and s > score for c, s in timed)]
    front = figures["Score against CPU cost"]["none cheaper is better"]
    assert list(zip(front["x"], front["y"], strict=True)) == sorted(unbeaten)


def test_a_notebook_shows_a_study_and_pandas_takes_its_runs(scripted):
    import pandas

    study = scripted(paying(1, 2, confirm={"runs": 0, "holdout": 2}), "<b>$x$</b>")
    assert "&lt;b&gt;$x$&lt;/b&gt;" in study._repr_html_()
    assert "Confirmed winner: trial 1, reward 2 on 2 new seeds" in study._repr_html_()
    table = pandas.DataFrame(study.runs())
    assert table.groupby("phase")["score"].mean().to_dict() == {"holdout": 2, "search": 1.5}
    assert table.explode(["steps", "rewards"])["steps"].tolist() == [128, 256] * 4
