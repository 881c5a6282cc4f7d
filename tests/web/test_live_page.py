"""A study's live page in a real browser: as it updates, under a finger, in the dark and on paper."""

import io
import zipfile
from pathlib import Path

import pypdf
import pytest
from playwright.sync_api import expect

from tests.support.browser import figure, place, x_range, zoom
from tests.support.by_hand import end, run_next, take
from tests.support.commands import wait_for
from tests.support.lifelike import learning, lifelike
from tests.support.scripted import paying
from tune.storage import runs, workers

pytestmark = pytest.mark.slow
NAME = "</title><script>alert(1)</script> & co/.."


@pytest.fixture
def finished(scripted):
    scripted.launcher.script = learning
    return scripted(
        lifelike(budget={"trials": 10}, confirm={"runs": 2, "holdout": 2, "baseline": "defaults"})
    )


def test_it_follows_a_study_to_its_winner_and_keeps_the_scroll_and_a_zoom(scripted, visit):
    scripted.submit(paying(10, 20, 30, 40, confirm={"runs": 0, "holdout": 2}), NAME)
    start, page = visit("/"), visit()
    expect(page.locator("h1")).to_have_text(NAME)
    expect(start.locator("article")).to_contain_text("No worker is on this study")

    run_next(scripted, 2, NAME)
    claimed = take(scripted, "busy", NAME)
    workers.beat(scripted.db, "busy", host="here", pid=1, grace_seconds=600, refusals={})
    for rewards in ([3.0], [3.0, 5.0]):
        runs.update(scripted.db, claimed.run.id, rewards=rewards, steps=[130, 260][: len(rewards)])
        running = page.get_by_role("figure", name="Running curves")
        wait_for(lambda: running.evaluate("plot => plot.data?.at(-1)?.y") == [*rewards, None])  # noqa: B023
    expect(page.locator("#workers")).to_contain_text("busy trial 2")
    expect(page.locator("#winner h2")).to_have_text("The best so far is trial 1")

    curves = figure(page, "Learning curves")
    expect(curves.locator(".trace").first).to_be_attached()
    zoom(curves, (140, 12), (200, 18))
    assert (zoomed := x_range(curves)) == pytest.approx([140, 200], abs=2)
    top = curves.bounding_box()["y"]

    end(scripted, claimed, "crashed")
    scripted.work(NAME)
    expect(page.locator("#winner h2")).to_have_text("The winner is trial 3")
    expect(curves.locator(".legend")).to_contain_text("trial 3, the winner")
    expect(page.locator("#workers")).to_have_count(0)
    assert x_range(curves) == zoomed
    assert curves.bounding_box()["y"] == pytest.approx(top, abs=2)
    assert page.locator("main").inner_text().count("trial 3") == visit().locator("main").inner_text().count(
        "trial 3"
    )
    expect(start.locator("article")).to_contain_text("Winner: trial 3, reward 40 on 2 new seeds")


def test_the_buttons_download_the_export_and_the_agent(scripted, visit):
    study = scripted(paying(1, 3, 2))
    page, files = visit(), {}
    for button in ("Download the export", "Download the agent"):
        with page.expect_download() as download:
            page.get_by_role("link", name=button).click()
        files[download.value.suggested_filename] = Path(download.value.path())
    assert files["best.yaml"].read_text() == study.export_text()
    study.export_model("agent")
    with zipfile.ZipFile(files["agent.zip"]) as archive:
        packed = {name: archive.read(name) for name in archive.namelist()}
    assert packed == {path.name: path.read_bytes() for path in Path("agent").iterdir()}

    study.delete()
    expect(page.get_by_role("alert")).to_contain_text("There is no such study.")


def test_hover_names_the_winner_and_its_step(finished, visit):
    page, winner = visit(), finished.status().confirmed.trial
    rewards = finished.trials()[winner].rewards
    assert sum(trial.rewards[-2:] == [500, 500] for trial in finished.trials()) > 1  # others lie beneath it
    curves = figure(page, "Learning curves")
    for step, nearest in ((10_000, 10), (9_300, 9), (2_000, 2)):
        page.mouse.move(*place(curves, step, rewards[nearest - 1]))
        hint = f"trial {winner}, the winner: {rewards[nearest - 1]:.4g} at step {nearest},000"
        expect(curves.locator(".hovertext")).to_have_text(hint)


@pytest.mark.usefixtures("finished")
def test_a_phone_scrolls_over_a_plot_and_nothing_is_wider_than_it(visit):
    page = visit(viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    curves = figure(page, "Learning curves")
    before, shown, (x, y) = page.evaluate("scrollY"), x_range(curves), place(curves, 5000, 100)
    touch = page.context.new_cdp_session(page)
    for kind, rise in [("touchStart", 0), *(("touchMove", rise) for rise in range(15, 165, 15))]:
        touch.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x + rise / 5, "y": y - rise}]}
        )
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_for(lambda: page.evaluate("scrollY") > before + 100)
    assert x_range(curves) == shown


@pytest.mark.usefixtures("finished")
def test_the_dark_is_readable_and_on_paper_each_title_stays_with_its_whole_plot(visit):
    page = visit(color_scheme="dark", viewport={"width": 1400, "height": 900})

    def lightness(selector, style):
        # Found and read in one go, since printing redraws the plots and so replaces their elements.
        color = page.evaluate(
            f"""async () => {{
                while (!document.querySelector("{selector}")) await new Promise(requestAnimationFrame);
                return getComputedStyle(document.querySelector("{selector}")).{style};
            }}"""
        )
        return sum(map(int, color.removeprefix("rgb(").removesuffix(")").split(","))) / 765

    texts = [("p", "color"), (".xtick text", "fill"), (".legendtext", "fill"), (".xtitle", "fill")]
    assert lightness("body", "backgroundColor") < 0.2 < 0.6 < min(lightness(*text) for text in texts)
    page.emulate_media(media="print")
    assert max(lightness(*text) for text in texts) < 0.5

    sheets = pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    printed = [" ".join(sheet.extract_text().split()) for sheet in sheets]
    for title, in_its_plot in {
        "Search score against": "a holdout run",
        "Learning curves": "10k",  # the last tick, at the right edge
        "What each trial scored and cost": "CPU seconds of the trial",
        "Best reward against CPU time": "best so far",
    }.items():
        (sheet,) = (text for text in printed if title in text)
        assert in_its_plot in sheet
    assert "Download" not in "".join(printed)
