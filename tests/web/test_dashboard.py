"""`tune dashboard` as a process, seen from a real browser."""

import concurrent.futures
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, dashboard_url, fetch, new_page
from tests.support.commands import tune, tune_json
from tests.support.postgres import PASSWORD, Postgres
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune.web.server import CONNECTIONS

# CartPole, so that it can be filmed, with rewards that decide how each trial ends.
PAYING_CARTPOLE = """
import gymnasium as gym

def make(pay, render_mode=None):
    return gym.wrappers.TransformReward(gym.make("CartPole-v1", render_mode=render_mode), lambda _: pay)
"""


def seeks(video):
    """Whether it stays at the middle. Without ranges, a browser goes back to the start."""
    expect(video).not_to_have_js_property("readyState", 0)
    return video.evaluate(
        """video => new Promise(resolve => {
            video.onseeked = () => resolve(Math.abs(video.currentTime / video.duration - 0.5) < 0.01);
            video.currentTime = video.duration / 2;
        })"""
    )


@pytest.mark.slow
def test_a_browser_finds_trials_curves_reasons_the_note_and_a_video(search, sqlite_url, spawn):
    Path("paying.py").write_text(PAYING_CARTPOLE)
    label = "![x](/x.png) <b>*poor*</b>"
    study = search(
        tiny(
            env={"id": "paying.py:make", "kwargs": {"pay": {"choice": {"good": 1, label: -1}}}},
            enqueue=[{"env.kwargs.pay": pay} for pay in ("good", "good", label)],
            evaluation={"count": 5},
            budget={"timesteps": 320},
            pruner="auto",
            keep={"agents": 1, "video": True},
        )
    )
    trials, best = study.trials(), study.status().best
    assert [trial.outcome for trial in trials] == ["completed", "completed", "pruned"]
    url = dashboard_url(
        spawn("dashboard", "--port", 0, "--storage", sqlite_url, env={"TUNE_DASHBOARD_PASSWORD": "pw"})
    )

    with chromium() as browser:
        page = new_page(browser, http_credentials={"username": "me", "password": "pw"})
        failures = []
        page.on("response", lambda answer: answer.status >= 400 and failures.append(answer.url))
        page.goto(url)
        page.get_by_role("link", name="Live page").click()
        expect(page.locator("#winner h2")).to_have_text(f"The best of the search is trial {best.trial}")
        assert seeks(page.locator("video"))
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the agent").click()
        download.value.save_as(download.value.suggested_filename)

        page.get_by_role("link", name="optuna-dashboard").click()
        expect(page.locator("#plot-history")).to_contain_text("cost (negated best reward)")
        curves = page.locator("#graph-intermediate-values")
        expect(curves.locator(".scatterlayer .trace")).to_have_count(3)
        drawn = curves.evaluate("plot => plot.data.map(trace => trace.y)")
        assert drawn == [[-reward for reward in trial.rewards] for trial in trials]

        page.locator("a[href$='/note']").click()
        expect(page.get_by_role("main")).to_contain_text(f"Best trial: {best.trial}, with reward")

        page.locator("a[href$='/trials']").click()
        page.get_by_role("button", name="Trial 2").click()
        for text in ("outcome pruned", "reason behind other trials at evaluation 1 of 5", label):
            expect(page.get_by_role("main")).to_contain_text(text)

        page.get_by_role("button", name=f"Trial {best.trial}").click()
        video = page.locator("video")
        assert seeks(video)
        video.evaluate("video => { video.muted = true; return video.play() }")
        expect(video).to_have_js_property("ended", True)
        assert video.evaluate("video => video.currentTime > 0 && video.videoWidth > 0")
        assert (page.errors, failures) == ([], [])
        assert all(asked.startswith((url, "blob:", "data:")) for asked in page.requested)

    shown = fetch(f"{url}/api/studies/1", password="pw").body["best_trials"][0]
    (agent,) = (each["artifact_id"] for each in shown["artifacts"] if each["filename"] == "agent.zip")
    Path("other.zip").write_bytes(fetch(f"{url}/artifacts/1/{shown['trial_id']}/{agent}", password="pw").body)
    Path("paying.py").unlink()
    scores = tune_json("evaluate", "agent.zip", "other.zip", "--json")
    assert [score["mean_reward"] for score in scores] == [best.reward] * 2


@pytest.mark.usefixtures("postgres")  # for its check that Postgres is installed
@pytest.mark.slow
def test_it_outlives_an_outage_on_few_connections_and_ends_on_sigterm(spawn, scripted_on):
    with Postgres() as server:  # its own, since it is stopped
        process = spawn("dashboard", "--port", 0, "--storage", server.url("postgres"))
        url = dashboard_url(process)
        with concurrent.futures.ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(fetch, [f"{url}/api/studies"] * 36))
        assert [answer.body for answer in answers] == [{"study_summaries": []}] * 36
        ((held,),) = server.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tune'")
        assert 1 <= held <= CONNECTIONS

        scripted_on(server.url("postgres"))(paying(1, 2))
        with chromium() as browser:
            watching, arriving = new_page(browser), new_page(browser)
            watching.goto(f"{url}/studies/1")
            server.stop()
            expect(watching.get_by_role("alert")).to_contain_text("The database cannot be reached.")
            expect(watching.locator("#winner")).to_contain_text("trial 1")
            assert arriving.goto(f"{url}/studies/1").status == 503
            expect(arriving.locator("h1")).to_have_text("The database cannot be reached.")
            assert [fetch(f"{url}/api/studies").status for _ in range(3)] == [503] * 3
            assert fetch(f"{url}/dashboard").status == 200

            server.start()
            expect(watching.get_by_role("alert")).to_be_hidden()
            expect(arriving.locator("#winner")).to_contain_text("trial 1")
            assert watching.errors == arriving.errors == []
        assert fetch(f"{url}/api/studies").status == 200

        process.terminate()
        assert process.wait(120) == 0
    log = process.log.read_text()
    assert (log.count("Cannot reach the database"), log.count("The database is back")) == (1, 1)
    assert "Traceback" not in log
    assert PASSWORD not in log


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = tune("dashboard", "--port", port, expect=2).stderr
    assert f"port {port} of 127.0.0.1: Address already in use" in error
    assert not Path(".tune").exists()
