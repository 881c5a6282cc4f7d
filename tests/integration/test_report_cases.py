"""The report on studies that are unfinished, failed, unconfirmed or very large."""

import html
import json
import math
import random
import re
from pathlib import Path

import pytest

from tests.support.by_hand import end, take
from tests.support.studies import tiny, toy_env
from tune.errors import InputError
from tune.storage import runs, studies, tables
from tune.web.report import write_report

pytestmark = pytest.mark.slow


def report_on(db):
    """The page's words, and each figure's traces by their names."""
    write_report(db, studies.require_study(db, "study"), Path("report.html"))
    page = Path("report.html").read_text().partition("<body>")[2].partition("</footer>")[0]
    plots = re.findall(r'aria-label="(.*?)".*\n<script type="application/json">(.*)</script>', page)
    figures = {label: {trace["name"]: trace for trace in json.loads(data)["data"]} for label, data in plots}
    words = re.sub(r"<script.*</script>|<[^>]*>", " ", page)
    return " ".join(html.unescape(words).split()), figures


def test_a_study_from_its_submission_to_its_stop(searcher_on, postgres_url):
    search = searcher_on(postgres_url)
    study = search.submit(tiny(env=toy_env("Toy")))
    words, figures = report_on(search.db)
    assert "still running, with 0 of 3 trials done" in words
    assert "No trial has completed" in words
    assert figures == {}

    claimed = take(search)
    runs.update(search.db, claimed.run.id, rewards=[7.0])
    assert report_on(search.db)[1]["Learning curves"]["running"]["y"] == [7, None]

    study.stop()
    end(search, claimed, "interrupted", "the study was stopped")
    words, _ = report_on(search.db)
    assert "tune start --study study resumes it" in words
    assert "1 interrupted the study was stopped" in words


def test_a_halted_study_gives_its_cause(search):
    search(tiny(env=toy_env("Toy", fault="exception", fault_at=100)))
    words, figures = report_on(search.db)
    assert "This study failed. 3 trials in a row crashed" in words
    assert "3 of 3 trials crashed" in words
    assert r"=the [bold]market\x1b[31m closed" in words
    assert len(figures["learning_rate"]["failed"]["x"]) == 3


def test_an_unconfirmed_study_says_so_and_counts_what_pruning_saved(search):
    study = search(
        tiny(
            env=toy_env("Toy", pay={"uniform": [0, 10]}),
            enqueue=[{"env.kwargs.pay": pay} for pay in (2, 3, 1)],
            evaluation={"count": 5},
            budget={"timesteps": 320},
            pruner="auto",
        )
    )
    words, figures = report_on(search.db)
    assert "The best of the search is trial 1" in words
    assert "This score is not confirmed" in words
    assert "There is too little to tell" in words
    assert "Scores on new seeds" not in figures
    assert figures["Learning curves"]["pruned"]["y"] == [5, None]

    cpu = [trial.cpu_seconds for trial in study.trials()]
    assert "Trials pruned 1 of 3 27% of all training steps were skipped" in words
    assert f"CPU time saved, about {4 * cpu[2]:.1f} seconds" in words
    best = figures["Best score against CPU time"]["best so far"]
    assert best["y"] == [10, 15, 15]
    assert best["x"] == pytest.approx([cpu[0], sum(cpu[:2]), sum(cpu)])

    with pytest.raises(InputError, match="is a folder"):
        study.report(Path.cwd())


def test_thousands_of_trials_are_sampled_and_their_importances_are_right(search):
    """The ledger is filled in directly. Only gamma matters, and a third of the trials drew a width."""
    shape = {"choice": {"plain": 2, "wide": {"int": [3, 9]}}}
    source = tiny(env=toy_env("Toy", width=shape), params={"gamma": {"near_one": [0.9, 0.9999]}})
    search.submit(source, overrides=["budget.trials=3000"])
    generator, rows = random.Random(0), []
    for number in range(3000):
        nines = generator.uniform(1, 4)
        params = {
            "gamma": 1 - 10**-nines,
            "learning_rate": 10 ** generator.uniform(-4, -2),
            "env.kwargs.width": "plain",
        }
        if number % 3 == 0:
            params |= {"env.kwargs.width": "wide", "env.kwargs.width.wide": generator.randint(3, 9)}
        completed = nines > 2.5
        rows.append(
            dict.fromkeys(
                ("id", "slot", "optuna_id", "number", "trial_id", "run_id", "started_at", "ended_at"),
                number + 1,
            )
            | dict.fromkeys(("cost", "mean_cost"), -nines if completed else None)
            | {"outcome": "completed" if completed else "pruned", "rewards": [nines] * (1 + completed)}
            | {"study_id": 1, "phase": "search", "worker_id": "a worker", "params": params}
        )
    with search.db.transaction() as connection:
        for table in (tables.trials, tables.runs, tables.attempts):
            connection.execute(
                table.insert(), [{key: row[key] for key in row if key in table.c} for row in rows]
            )

    words, figures = report_on(search.db)
    assert int(re.search(r"\(PED-ANOVA\)\. gamma (\d+)%", words)[1]) > 90
    assert "gamma is at the high end of near_one [0.9, 0.9999] in 20 of the 20 best trials" in words
    assert figures["Learning curves"]["completed"]["y"].count(None) == 100
    assert len(figures["gamma"]["completed"]["x"]) == 200
    assert set(figures["env.kwargs.width.wide"]["completed"]["x"]) == set(range(3, 10))
    top = max(row["rewards"][0] for row in rows)
    assert figures["gamma"]["winner"]["y"] == [top]
    assert figures["gamma"]["winner"]["x"] == pytest.approx([top * math.log2(10)])
