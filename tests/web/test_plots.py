"""What the plots draw in a real browser, against the trials' real values."""

import itertools
import math

import pytest
from playwright.sync_api import expect

from tests.support.browser import figure, place, traces_in, x_range, zoom
from tests.support.by_hand import end, run_next, take
from tests.support.commands import wait_for
from tests.support.lifelike import learning, lifelike
from tests.support.scripted import paying
from tune.storage import runs, studies, workers

pytestmark = pytest.mark.slow
PHONE = {"viewport": {"width": 390, "height": 800}}


def boxes(plot, selector):
    return plot.locator(selector).evaluate_all(
        "all => all.map(each => ({text: each.textContent, ...each.getBoundingClientRect().toJSON()}))"
    )


def centre(box):
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def ticks(plot):
    """Each label's value and its place, from left to right. No two may touch."""
    found = sorted((box for box in boxes(plot, ".xtick text") if box["width"]), key=lambda box: box["x"])
    assert all(left["right"] + 3 < right["left"] for left, right in itertools.pairwise(found)), found
    return [(float(box["text"].replace(",", "")), centre(box)[0]) for box in found]


@pytest.mark.parametrize(
    "window", [PHONE, {"viewport": {"width": 1000, "height": 800}}], ids=["phone", "wide"]
)
def test_a_parameter_is_read_off_its_axis_at_any_width_and_zoom(scripted, visit, window):
    searched = {
        "near": {"near_one": [0.9, 0.99999]},
        "decades": {"log_uniform": [1e-12, 1e3]},
        "narrow": {"log_uniform": [0.0002, 0.0006]},
        "sizes": {"pow2": [2, 2**20]},
        "counts": {"log_int": [1, 100_000]},
    }
    source = paying(1, 2, 3)
    source["env"]["kwargs"] |= searched
    best = scripted(source).trials()[2]
    page = visit(**window)
    for name in searched:
        plot, value = figure(page, f"env.kwargs.{name}"), best.params[f"env.kwargs.{name}"]
        scale = (lambda value: math.log(1 - value)) if name == "near" else math.log
        (first, left), *_, (last, right) = ticks(plot)
        share = (scale(value) - scale(first)) / (scale(last) - scale(first))
        star = boxes(plot, ".point")[-1]
        assert (first < last, centre(star)[0]) == (True, pytest.approx(left + share * (right - left), abs=2))

    plot = figure(page, "env.kwargs.near")
    zoom(plot, (0.008, 1.2), (0.001, 2.8))
    wait_for(lambda: len(shown := ticks(plot)) > 1 and all(0.991 < value < 0.9991 for value, _ in shown))


def test_a_zoom_and_a_hidden_curve_outlast_updates_that_reorder_the_curves(scripted, visit):
    scripted.submit(paying(10, 20, 30, 40, 50))
    run_next(scripted, 2)
    page = visit()
    curves = figure(page, "Learning curves")
    whole = x_range(curves)
    curves.locator(".legend .traces", has_text="completed").click()
    wait_for(lambda: traces_in(curves)["completed"]["visible"] == "legendonly")
    zoom(curves, (140, 19.4), (200, 20.6))
    zoomed = curves.evaluate("plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]")
    assert zoomed[0] == pytest.approx([140, 200], abs=2)

    for best in (3, 4):
        if best == 3:  # The curves of failed trials come before those of completed ones.
            runs.update(scripted.db, (claimed := take(scripted)).run.id, rewards=[16.0, 17.0])
            end(scripted, claimed, "crashed")
        run_next(scripted)
        expect(curves.locator(".legendtext")).to_have_text(["failed", "completed", f"trial {best}, the best"])
        assert [trace["visible"] for trace in traces_in(curves).values()] == [True, "legendonly", True, True]
        assert (
            curves.evaluate("plot => [plot._fullLayout.xaxis.range, plot._fullLayout.yaxis.range]") == zoomed
        )
        assert all(140 <= value <= 200 for value, _ in ticks(curves))

    page.mouse.dblclick(*place(curves, 170, 20.3))
    wait_for(lambda: x_range(curves) == whole)
    assert traces_in(curves)["trial 4, the best"]["y"] == [50, 50, None]


def test_exactly_the_evaluations_that_break_a_constraint_are_marked(scripted, visit):
    scripted.launcher.script = learning
    limit = {"constraints": [{"info": "drawdown", "max": 0.21}]}
    enqueue = [{"learning_rate": rate} for rate in (1e-3, 1e-4, 1e-2)]
    study = scripted.submit(lifelike(evaluation=limit, enqueue=enqueue, pruner="none"))
    run_next(scripted, 3)
    done = study.runs()
    runs.update(scripted.db, take(scripted).run.id, rewards=[1.0, 2.0], steps=[10, 20], violations=[0.0, 0.5])
    workers.beat(scripted.db, "worker", host="h", pid=1, grace_seconds=600, refusals={})

    def broken(*some):
        return [
            (step, reward)
            for run in some
            for step, reward, value in zip(run.steps, run.rewards, run.metrics["drawdown"], strict=True)
            if value > 0.21
        ]

    page, best = visit(), done[study.status().best.trial]
    assert 10 < len(broken(*done)) < 20
    for label, expected in {
        "Learning curves": broken(*done),
        "Running curves": [*broken(best), (20, 2)],
    }.items():
        plot = figure(page, label)
        marks = traces_in(plot)["breaks a constraint"]
        assert sorted(zip(marks["x"], marks["y"], strict=True)) == sorted(expected)
        expect(plot.locator(".scatterlayer .trace").last.locator(".point")).to_have_count(len(expected))


def test_all_over_the_star_hover_names_the_winner_although_others_lie_beneath(scripted, visit):
    winner = scripted(paying(5, 5, 5, 1, confirm={"runs": 0, "holdout": 2})).status().confirmed.trial
    page = visit()
    for label in ("env.kwargs.pay", "Score against CPU cost"):
        plot = figure(page, label)
        x, y = centre(boxes(plot, ".point")[-1])
        for shift in (0, -4, 4):
            page.mouse.move(1, 1)
            expect(plot.locator(".hovertext")).to_have_count(0)
            page.mouse.move(x + shift, y + shift, steps=3)
            expect(plot.locator(".hovertext")).to_contain_text([f"trial {winner}, the winner: 5"])
            expect(plot.locator(".hovertext")).to_have_count(1)


@pytest.mark.parametrize("pays", [(9, 10), (9, 10, 9.5, 9.8, 9.9)])
def test_the_finalists_have_room_on_a_phone(scripted, visit, pays):
    scripted.launcher.script = lambda config, _: config.env.kwargs["pay"] + config.seed % 7
    study = scripted(paying(*pays, confirm={"runs": 6, "holdout": 3}))
    plot = figure(visit(**PHONE), "Finalists")
    (area,), (legend,) = boxes(plot, ".nsewdrag"), boxes(plot, ".legend .bg")
    rows = sorted(boxes(plot, ".ytick text"), key=lambda box: box["y"])
    assert area["width"] > 230
    assert area["height"] > 35 * len(rows)
    assert legend["bottom"] <= area["top"] and legend["right"] <= 390
    assert all(upper["bottom"] < lower["top"] for upper, lower in itertools.pairwise(rows))
    drawn = traces_in(plot)
    assert drawn["a holdout run"]["x"] == study.status().confirmed.scores
    assert sorted(drawn["a confirmation run"]["x"]) == sorted(
        run.score for run in study.runs() if run.phase == "confirm"
    )


def test_the_references_are_lines_and_a_study_that_learnt_nothing_has_no_winner(scripted, visit):
    study = scripted.submit(paying(-500, -500, confirm={"runs": 0, "holdout": 2}, silence=[]))
    studies.update_study(
        scripted.db, study._stored(), references=[{"task": None, "random": -500, "constant": -480}]
    )
    scripted.work()
    for run in runs.after_search(scripted.db, 1):
        runs.update(scripted.db, run.id, references={"random": -500, "constant": -480, "episodes": 10})
    assert study.status().learnt_nothing

    page = visit()
    for _ in ("the live page", "the report"):
        drawn = traces_in(figure(page, "Learning curves"))
        assert {*drawn["random actions"]["y"], *drawn["the best fixed action"]["y"]} == {-500, -480, None}
        expect(page.locator("#learning")).to_contain_text("random actions -500, the best fixed action -480")
        expect(page.locator("#winner h2")).to_have_text("There is no winner: nothing was learnt")
        page.evaluate("firstDrawing")
        words = page.locator("main").inner_text()
        assert ["the winner" in words.lower(), "tune confirm" in words, "e+2" in words] == [False] * 3
        expect(figure(page, "Learning curves").locator(".ytick").first).to_have_text("\N{MINUS SIGN}500")
        page = page.context.browser.new_page()
        page.goto(study.report().resolve().as_uri())
