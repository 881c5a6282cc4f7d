"""`tune report` on a confirmed study, read in a real browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, new_page
from tests.support.commands import tune
from tests.support.studies import tiny, toy_env
from tune.core.text import number
from tune.storage.studies import require_study

NAME = "</title><script>alert(1)</script> & co"
LABEL = "<b>x</b>&amp;"
FEE = "</script>%{y}"


@pytest.mark.slow
def test_the_page_shows_the_winner_of_a_metric_to_minimise(search, sqlite_url):
    # The reward is five times the pay, plus noise. The best trials crowd the low end of its range.
    pays = [1.5, 1.2, 1.1, 1.3, 1.4, 5, 6, 7, 8, 9]
    env = toy_env(
        "Toy", pay={"uniform": [1, 9]}, noise=0.1, kind={"choice": {LABEL: {FEE: {"int": [1, 9]}}, "b": 0}}
    )
    study = search(
        tiny(
            env=env,
            enqueue=[{"env.kwargs.pay": pay, "env.kwargs.kind": LABEL if pay < 7 else "b"} for pay in pays],
            budget={"trials": len(pays), "timesteps": 64},
            evaluation={"metric": {"goal": "minimize"}},
            confirm={"runs": 1, "holdout": 6, "baseline": {"params": {"n_steps": 32, "n_epochs": 1}}},
        ),
        NAME,
    )
    confirmed = study.status().confirmed
    assert pays[confirmed.trial] < 2
    tune("report", "--study", NAME, "-o", "out/page.html", "--storage", sqlite_url)

    with chromium() as browser:
        page = new_page(browser, offline=True)
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.goto(Path("out/page.html").resolve().as_uri())

        def traces(label):
            plot = page.get_by_role("figure", name=label, exact=True)
            expect(plot.locator(".trace").first).to_be_attached()
            return {trace["name"]: trace for trace in plot.evaluate("plot => plot.data")}

        expect(page.locator("h1")).to_have_text(NAME)
        expect(page.locator("header")).to_contain_text("Lower reward is better")
        low, high = confirmed.interval
        for text in (
            f"The baseline beats the search's winner, trial {confirmed.trial}",  # its pay is the default, 1
            f"{number(low)} to {number(high)}",
            "Baseline: ",
            LABEL,
        ):
            expect(page.locator("#winner")).to_contain_text(text)
        holdout = traces("Scores on new seeds")
        assert holdout["one new seed"]["x"] == confirmed.scores + confirmed.baseline.scores
        assert holdout["mean and 95% interval"]["error_x"]["array"][0] == pytest.approx(high - confirmed.mean)
        assert holdout["mean and 95% interval"]["error_x"]["arrayminus"][0] == pytest.approx(
            confirmed.mean - low
        )

        finalists, costs = traces("Finalists"), [trial.cost for trial in study.trials()]
        assert finalists["in the search"]["x"][0] == costs[confirmed.trial]
        assert len(finalists["a confirmation run"]["x"]) == 1
        assert traces("Learning curves")["completed"]["y"].count(None) == len(pays) - 1  # the winner is apart
        best = traces("Best score against CPU time")["best so far"]["y"]
        assert (best, best[-1]) == (sorted(best, reverse=True), min(costs))

        expect(page.locator("#advice")).to_contain_text("env.kwargs.pay is at the low end of uniform [1, 9]")
        assert len(traces(f"env.kwargs.kind.{LABEL}.{FEE}")["completed"]["x"]) == 7
        ticks = page.get_by_role("figure", name="env.kwargs.kind", exact=True).locator(".xtick")
        expect(ticks).to_have_text([LABEL, "b"])
        expect(ticks.first).to_be_visible()
        expect(page.locator("#pruning")).to_contain_text("No trial was pruned")
        assert (page.errors, page.requested) == ([], [page.url])

    attributes = search.db.optuna.get_study_system_attrs(require_study(search.db, NAME).optuna_id)
    assert r"env.kwargs.pay is at the low end of uniform \[1, 9\]" in attributes["dashboard:note_str:0"]
