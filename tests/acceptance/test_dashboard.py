"""`tune dashboard` as a process, seen from a real browser."""

import concurrent.futures
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, dashboard_url, fetch, new_page
from tests.support.commands import tune
from tests.support.postgres import PASSWORD, Postgres
from tests.support.studies import tiny
from tune.web.server import CONNECTIONS

# CartPole, so that it can be filmed, with rewards that decide how each trial ends.
PAYING_CARTPOLE = """
import gymnasium as gym

def make(pay, render_mode=None):
    return gym.wrappers.TransformReward(gym.make("CartPole-v1", render_mode=render_mode), lambda _: pay)
"""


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
        page.locator("a[href$='/studies/1']").click()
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
        video.evaluate("video => { video.muted = true; return video.play() }")
        expect(video).to_have_js_property("ended", True)
        assert video.evaluate("video => video.currentTime > 0 && video.videoWidth > 0")
        assert (page.errors, failures) == ([], [])
        assert all(asked.startswith((url, "blob:", "data:")) for asked in page.requested)


@pytest.mark.usefixtures("postgres")  # for its check that Postgres is installed
@pytest.mark.slow
def test_it_outlives_an_outage_on_few_connections_and_ends_on_sigterm(spawn):
    with Postgres() as server:  # its own, since it is stopped
        process = spawn("dashboard", "--port", 0, "--storage", server.url("postgres"))
        url = dashboard_url(process)
        with concurrent.futures.ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(fetch, [f"{url}/api/studies"] * 36))
        assert [answer.body for answer in answers] == [{"study_summaries": []}] * 36
        ((held,),) = server.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tune'")
        assert 1 <= held <= CONNECTIONS

        server.stop()
        assert [fetch(f"{url}/api/studies").status for _ in range(3)] == [503] * 3
        assert fetch(f"{url}/dashboard").status == 200
        server.start()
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
