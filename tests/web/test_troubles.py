"""What the live page says went wrong, or was changed, in real runs."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import fetch, figure, traces_in, without_key
from tests.support.by_hand import run_next
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune.storage import workers

pytestmark = pytest.mark.slow
OFFSET = """
import gymnasium as gym

def make():
    env = gym.wrappers.TransformAction(gym.make("MountainCar-v0"), lambda action: action + 1, None)
    env.action_space = gym.spaces.Discrete(3, start=-1)
    return env
"""
SCRIPT = """
import argparse
parser = argparse.ArgumentParser()
for flag in ("--rate", "--seed", "--key"):
    parser.add_argument(flag, default="0.5")
given = parser.parse_args()
print("logging in with", given.key, "to read <b>private data</b>")
for epoch in range(1, 14):
    print(f"loss={float(given.rate) / epoch}")
    assert float(given.rate) != 0.75 or epoch < 3, "too fast"
"""


def test_cut_test_episodes_and_repairs_are_at_the_top(search, visit):
    Path("offset.py").write_text(OFFSET)
    study = search(tiny(env={"id": "offset.py:make"}, evaluation={"max_steps": 7}, budget={"trials": 2}))
    header = visit().locator("header")
    expect(header).to_contain_text(
        "Warning, in 2 runs: A test episode did not end, and was cut at the cap of 7"
    )
    repairs = study.best_config()["env"]["repairs"]
    assert repairs
    expect(header.locator(".repair")).to_contain_text([f"Repaired: {repair}" for repair in repairs])


def test_the_page_says_why_workers_cannot_take_the_study(scripted, visit):
    scripted.submit(paying(1, 2))
    page, start = visit(), visit("/")
    for worker in ("a", "b"):
        workers.beat(
            scripted.db, worker, host="h", pid=1, grace_seconds=600, refusals={"study": "it has no GPU"}
        )
    expect(page.locator("header .refusal")).to_have_text("a and 1 more cannot run this study: it has no GPU")
    for where in (page.locator("#standing"), start.locator("article")):
        expect(where).to_contain_text("No worker can run this study")

    workers.beat(scripted.db, "c", host="h", pid=1, grace_seconds=600, refusals={})
    expect(page.locator("#standing")).to_contain_text("This study is in the search")
    expect(page.locator("header .refusal")).to_have_count(1)


def test_a_script_has_its_curves_and_a_failed_runs_output_and_nothing_of_an_env(search, visit, dashboard_on):
    Path("train.py").write_text(SCRIPT)
    source = {
        "command": "python train.py --key=sk-Zq7xK2wv --seed {seed} {args}",
        "params": {"rate": {"uniform": [0, 1]}},
        "enqueue": [{"rate": rate} for rate in (0.25, 0.75, 0.5)],
        "evaluation": {"metric": {"name": "loss", "goal": "minimize"}},
        "budget": {"trials": 3},
        "pruner": "none",
        "confirm": False,
    }
    study = search.submit(source)
    run_next(search, 2)
    page = visit()
    output = page.locator("#failures pre")
    for line in ("sk-Zq7xK2wv to read <b>private data</b>", "loss=0.375", "AssertionError: too fast"):
        expect(output).to_contain_text(line)
    page.get_by_text("The last lines from trial 1").click()
    search.work()
    expect(page.locator("#standing")).to_contain_text("has finished")
    expect(output).to_be_hidden()  # The update has left it closed.

    drawn = traces_in(figure(page, "Learning curves"))
    assert drawn["trial 0, the best"]["y"] == [*(0.25 / epoch for epoch in range(1, 14)), None]
    assert drawn["failed"]["y"] == [0.75, 0.375, 0.25, None]
    words = page.locator("main").inner_text().partition("Versions:")[0]
    assert [
        word for word in ("episode", "reward", "random actions", "tune evaluate", "env") if word in words
    ] == []

    report = study.report().read_text()
    assert "logging in with &lt;command&gt; to read" in report
    guest = without_key(dashboard_on(search.db))
    for_guests = repr([fetch(guest + path).body for path in ("/studies/1", "/api/studies", "/api/studies/1")])
    assert ("Zq7xK2wv" in report + for_guests, "private data" in for_guests) == (False, False)
