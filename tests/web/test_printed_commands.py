"""Every command that a page prints is run, in each state in which it is printed."""

import html
import re
import shlex
from pathlib import Path

import pytest

import tune as api
from tests.support.browser import fetch
from tests.support.by_hand import run_next
from tests.support.commands import tune
from tests.support.scripted import paying
from tests.support.studies import tiny, toy_env
from tune.core.records import RunResult

pytestmark = pytest.mark.slow
NAME = "-it's  $(x) <a>"


@pytest.fixture(autouse=True)
def same_storage(empty_folder, monkeypatch, sqlite_url):
    monkeypatch.setenv("TUNE_STORAGE", sqlite_url)


def commands_in(page):
    """Each one's arguments, by its name."""
    lines = [shlex.split(html.unescape(line)) for line in re.findall(r"<code[^>]*>tune (.*?)</code>", page)]
    return {line[0]: line for line in lines}


def printed(study):
    return commands_in(study.report().read_text().partition("<main>")[2].partition("</main>")[0])


def run_with_scripted_workers(command, scripted):
    tune(*command, "--workers", 0)
    scripted.work(NAME)


def test_a_study_that_waits_and_then_has_no_confirmation(search, scripted):
    study = search.submit(tiny(env=toy_env("Toy"), budget={"trials": 1, "timesteps": 64}), NAME)
    (worker,) = printed(study).values()
    tune(*worker)
    assert study.status().state == "finished"

    commands = printed(study)
    assert commands.keys() == {"confirm", "export"}
    tune(*commands["export"])
    assert "the best of the search" in Path("best.yaml").read_text()
    run_with_scripted_workers(commands["confirm"], scripted)
    assert len(study.status().confirmed.scores) == 5


@pytest.mark.parametrize(
    ("runs_done", "command", "trials"), [(2, "start", 4), (2, "confirm", 2), (5, "start", 4)]
)
def test_a_stopped_study_that_was_started_with_flags(scripted, runs_done, command, trials):
    flags = ["budget.trials=4", "budget.timesteps=512"]
    study = scripted.submit(paying(1, 2, confirm={"runs": 2, "holdout": 2}), NAME, flags)
    run_next(scripted, runs_done, NAME)
    study.stop()
    commands = printed(study)
    assert commands.keys() == {"start", "export"} | ({"confirm"} if runs_done < 4 else set())
    run_with_scripted_workers(commands[command], scripted)
    status = study.status()
    assert (status.state, status.budget, status.trials_done, status.extra_runs_done) == (
        "finished",
        4,
        trials,
        4,
    )


def test_a_failed_study_with_many_reasons(scripted):
    scripted.launcher.script = lambda *_: RunResult("crashed", "the licence server is down")
    study = scripted(paying(budget={"trials": 16}), NAME)
    (resume,) = printed(study).values()
    jobs = scripted.launcher.jobs
    scripted.launcher.script = lambda *_: RunResult("crashed", f"reason {len(jobs)}") if len(jobs) > 4 else 1
    run_with_scripted_workers(resume, scripted)
    assert study.status().state == "finished"
    assert "reason 16" in tune(*printed(study)["runs"]).stdout


def test_the_empty_start_page(scripted, dashboard_on):
    (start,) = commands_in(fetch(f"{dashboard_on(scripted.db)}/").body.decode()).values()
    tune(*start, "--workers", 0)
    assert [study.name for study in api.list_studies()] == ["ppo-lstm"]
