"""optuna-dashboard's own pages on our studies, in a real browser."""

import csv
import io
import math
import re

import optuna
import pytest
from playwright.sync_api import expect

from tests.support.browser import fetch, new_page
from tests.support.by_hand import take
from tests.support.lifelike import learning, lifelike
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune.core.records import RunResult
from tune.storage import studies
from tune.storage.artifacts import kept

pytestmark = pytest.mark.slow
WIDE = {"viewport": {"width": 1300, "height": 900}}


@pytest.fixture
def page(browser):
    opened = new_page(browser, **WIDE)
    yield opened
    opened.close()
    assert opened.errors == []


def test_the_winner_is_named_and_the_contour_is_right_or_left_out(scripted, dashboard_on, page):
    def lucky_first(config, evaluation):
        if config.env.kwargs["pay"] == 0:
            return RunResult("crashed", "a long reason " * 100)
        is_lucky = config.env.kwargs["pay"] == 1 and len(scripted.launcher.jobs) <= 4
        return 11 if is_lucky else config.env.kwargs["pay"]

    scripted.launcher.script = lucky_first
    study = scripted(paying(0, 1, 10, 5, confirm={"runs": 4, "holdout": 2}))
    assert (study.status().best.trial, study.status().confirmed.trial) == (1, 2)
    url = dashboard_on(scripted.db)

    page.goto(f"{url}/dashboard")
    expect(page.locator("a[href*='/dashboard/studies/']").first).to_contain_text("1. study")
    page.locator("a[href$='/dashboard/studies/1']").click()
    expect(page.get_by_role("main")).to_contain_text("Best Trial (number=2)")
    for part in (page.get_by_role("main"), page.locator("#tune-bar")):
        expect(part).to_contain_text("Winner: trial 2, reward 10 on 2 new seeds")

    importances = page.locator("#graph-hyperparameter-importances")
    expect(importances.locator(".main-svg").first).to_be_attached()
    assert "cannot tell" in importances.evaluate("plot => getComputedStyle(plot, '::before').content")

    page.locator("a[href$='/smartSelection']").click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(4)
    assert max(row.bounding_box()["height"] for row in rows.all()) < 100
    page.locator("a[href$='/trials']").click()
    reason = page.get_by_text("reason a long reason")
    assert reason.bounding_box()["x"] + reason.bounding_box()["width"] < 1300

    page.locator("a[href$='/analytics']").click()
    expect(page.get_by_role("main")).to_contain_text("tune leaves out the contour plot")
    expect(page.locator("#graph-contour")).to_have_count(0)
    page.evaluate("localStorage.setItem('plotBackendRendering', 'true')")
    page.reload()
    expect(page.locator("#graph-contour .point").first).to_be_attached()
    contour = page.locator("#graph-contour").evaluate(
        "plot => plot._fullData.filter(t => t.type == 'contour').map(t => [t.x, t.y, t.z.map(row => [...row])])[0]"
    )
    xs, ys, costs = contour
    drawn = {
        (x, y): cost
        for y, row in zip(ys, costs, strict=True)
        for x, cost in zip(xs, row, strict=True)
        if cost is not None and not math.isnan(cost)
    }
    completed = [trial for trial in study.trials() if trial.outcome == "completed"]
    assert drawn == {
        (trial.params["env.kwargs.pay"], trial.params["learning_rate"]): trial.cost for trial in completed
    }


def delete_first(page, url):
    page.goto(f"{url}/dashboard")
    page.get_by_label("delete study").first.click()
    page.get_by_role("button", name="Yes").click()


def test_edits_report_their_success_and_a_refusal_its_reason(scripted, dashboard_on, page):
    study = scripted(paying(1, 2, 3), overrides=["budget.trials=2"])
    delete_first(page, dashboard_on(scripted.db))
    expect(page.locator("#tune-bar")).to_contain_text(
        "The dashboard is read-only. Start it with --allow-edits."
    )

    url = dashboard_on(scripted.db, allow_edits=True)
    page.goto(f"{url}/dashboard/studies/1/note")
    page.get_by_role("main").get_by_role("button").click()
    editor = page.get_by_role("textbox")
    editor.fill(f"{editor.input_value()}\n\nmy own line")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Success to save the note")).to_be_visible()

    def note():
        return fetch(f"{url}/api/studies/1").body["note"]["body"]

    scripted.submit(paying(1, 2, 3), overrides=["budget.trials=4"])
    assert ("my own line" in note(), "Best trial" in note()) == (True, False)
    scripted.work()
    assert (note().count("Best trial"), note().endswith("\n\nmy own line")) == (1, True)
    assert f"Best trial: {study.status().best.trial}," in note()

    scripted.submit(paying(1, 2, 3), overrides=["budget.trials=5"])
    take(scripted)
    url = dashboard_on(scripted.db, allow_edits=True)
    page.goto(f"{url}/dashboard/studies/1/trials?numbers=4")
    page.get_by_role("button", name="Fail Trial").click()
    expect(page.get_by_text("Successfully updated trial")).to_be_visible()

    delete_first(page, url)
    expect(page.get_by_text("Success to delete a study")).to_be_visible()
    assert studies.list_studies(scripted.db) == []


def test_pruned_values_and_importances_agree_with_the_report(scripted, dashboard_on):
    def sagging(config, evaluation):
        reward, metrics = learning(config, evaluation)
        return (reward / 2 if evaluation > 1 else reward), metrics

    scripted.launcher.script = sagging
    study = scripted(lifelike(budget={"trials": 30}, sampler="random", confirm=False))
    url = dashboard_on(scripted.db)
    pruned = [trial for trial in study.trials() if trial.outcome == "pruned"]
    assert any(trial.rewards[-1] < trial.best_reward for trial in pruned)
    shown = fetch(f"{url}/api/studies/1").body["trials"]
    assert [shown[trial.number]["values"] for trial in pruned] == [[-trial.best_reward] for trial in pruned]

    ((first, *_),) = fetch(f"{url}/api/studies/1/param_importances").body["param_importances"]
    assert first["name"] == "learning_rate"
    assert f"</span>{first['importance']:.0%}</td>" in study.report().read_text()


def test_users_text_stays_text_in_its_plots_and_its_csv(scripted, dashboard_on, page):
    name, labels = '<a href="/x">k</a>', ["=1+1", "<b>bold</b>&amp;"]
    enqueue = [{f"env.kwargs.{name}": label, "env.kwargs.pay": 2} for label in labels]
    source = paying(
        2, 2, env={"id": "Scripted", "kwargs": {name: {"choice": labels}, "pay": {"int": [1, 3]}}}
    )
    scripted(source | {"enqueue": enqueue})
    url = dashboard_on(scripted.db)

    rows = list(csv.DictReader(io.StringIO(fetch(f"{url}/csv/1").body.decode())))
    assert [row[f"Param env.kwargs.{name}"] for row in rows] == ["'=1+1", labels[1]]
    assert [row["cost (negated best reward)"] for row in rows] == ["-2.0", "-2.0"]

    page.goto(f"{url}/dashboard/studies/1/analytics")
    for _ in ("its own plots", "Optuna's"):
        expect(page.locator("#graph-rank")).to_contain_text(labels[1])
        expect(page.locator("#graph-rank")).to_contain_text(name)
        expect(page.locator(".main-svg a")).to_have_count(0)
        page.evaluate("localStorage.setItem('plotBackendRendering', 'true')")
        page.reload()


def test_the_deletion_dialog_says_what_goes_and_the_list_then_agrees(scripted, dashboard_on, page):
    scripted(paying(1, confirm={"runs": 0, "holdout": 1}))
    optuna.create_study(storage=scripted.db.optuna, study_name="another program's")
    url = dashboard_on(scripted.db, allow_edits=True)
    keeping = fetch(f"{url}/api/studies/1", "DELETE", {"remove_associated_artifacts": False})
    assert (keeping.status, len(kept.shown_ids(scripted.db)) > 0) == (409, True)

    page.goto(f"{url}/dashboard")
    listed, dialog = page.locator("a[href*='/dashboard/studies/']"), page.get_by_role("dialog")
    expect(listed).to_have_count(3)
    page.get_by_label("delete study").first.click()
    expect(dialog.get_by_text("Remove associated")).to_be_visible()  # It is true of another program's study.
    page.get_by_role("button", name="No").click()
    page.get_by_label("delete study").nth(1).click()
    expect(dialog).to_contain_text("Its confirmation runs, its agents and its copies of your code and data")
    expect(dialog.get_by_text("Remove associated")).to_be_hidden()
    page.get_by_role("button", name="Yes").click()
    expect(listed).to_have_text([re.compile("another program's")])
    assert kept.shown_ids(scripted.db) == set()


def test_plots_drawn_in_python_keep_a_few_of_thirteen_parameters(scripted, dashboard_on, page):
    kwargs = {f"x{index}": {"uniform": [0, 1]} for index in range(12)}
    scripted.launcher.script = lambda config, _: config.env.kwargs["x7"] + config.env.kwargs["x9"]
    study = scripted(tiny(env={"id": "Scripted", "kwargs": kwargs}, budget={"trials": 40}, sampler="random"))
    page.add_init_script("localStorage.setItem('plotBackendRendering', 'true')")
    page.goto(f"{dashboard_on(scripted.db)}/dashboard/studies/1/analytics")
    for name, panels in (("slice", 4), ("rank", 1), ("contour", 1)):
        plot = page.locator(f"#graph-{name}")
        expect(plot).to_contain_text("of 13 parameters")
        expect(plot.locator(".cartesianlayer > .subplot")).to_have_count(panels)
    x, y = plot.evaluate(
        "plot => plot._fullData.filter(t => t.type == 'scatter').map(t => [[...t.x], [...t.y]])[0]"
    )
    drawn = {frozenset(trial.params[f"env.kwargs.x{at}"] for at in (7, 9)) for trial in study.trials()}
    assert set(map(frozenset, zip(x, y, strict=True))) == drawn
