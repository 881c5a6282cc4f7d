"""Fixed values, code and data reach only whoever has the dashboard's key or its password."""

import re
from pathlib import Path

import optuna
import pytest
from playwright.sync_api import expect

from tests.support.browser import KEY, dashboard_url, fetch, new_page, without_key
from tests.support.by_hand import run_next
from tests.support.scripted import paying
from tune.core.records import RunResult
from tune.storage import studies, workers
from tune.storage.optuna.dashboard import save_note

TOKEN, BEHIND_A_LABEL, DATA = "sk-Zq7xK2wv", "hunter2", "a line of the user's data"
REASON = f"TypeError in make() with kwargs {{'token': {TOKEN!r}, 'account': {BEHIND_A_LABEL!r}}}: {DATA}"


@pytest.fixture
def study(scripted):
    """It holds its secrets in each place where a study can."""

    def script(config, _):
        pay = config.env.kwargs["pay"]
        return RunResult("crashed", REASON, traceback=REASON) if pay == 0 else pay

    scripted.launcher.script = script
    source = paying(
        0,
        1,
        2,
        confirm={"runs": 0, "holdout": 2, "baseline": {"env": {"kwargs": {"pay": 1, "token": TOKEN}}}},
    )
    source["env"]["kwargs"] |= {"token": TOKEN, "account": {"choice": {"mine": BEHIND_A_LABEL}}}
    found = scripted(source)
    stored = found._stored()
    studies.add_warning(scripted.db, stored, "failing-draws", REASON)
    save_note(scripted.db, stored.optuna_id, REASON, [])

    scripted.submit(source, "waiting")
    run_next(scripted, 1, "waiting")
    workers.beat(scripted.db, "w", host="h", pid=1, grace_seconds=600, refusals={"waiting": REASON})
    scripted.launcher.script = lambda *_: RunResult("crashed", REASON)
    scripted(source | {"budget": {"trials": 8}}, "halted")

    other = optuna.create_study(storage=scripted.db.optuna, study_name="another program's")
    other.set_user_attr("token", TOKEN)
    other.optimize(lambda trial: trial.set_user_attr("token", TOKEN) or trial.suggest_float("x", 0, 1), 1)
    return found


def secrets_in(answer):
    text = repr(answer).replace("&#39;", "'").replace("\\'", "'")
    return {secret for secret in (TOKEN, BEHIND_A_LABEL, DATA) if secret in text}


def every_path(url):
    """For each route of ours and of optuna-dashboard's that reads a study."""
    yield from ["/", "/api/studies", "/studies/1", "/studies/2", "/studies/3"]
    yield from ["/studies/1/export", "/studies/1/agent", "/studies/1/script", "/studies/1/videos/1"]
    for listed in fetch(f"{url}/api/studies").body["study_summaries"]:
        path = f"/api/studies/{listed['study_id']}"
        yield from [path, f"{path}/param_importances", f"{path}/plot/timeline", f"/csv/{listed['study_id']}"]
        for trial in fetch(url + path).body["trials"]:
            for artifact in trial["artifacts"]:
                yield f"/artifacts/{trial['study_id']}/{trial['trial_id']}/{artifact['artifact_id']}"


@pytest.mark.slow
def test_a_guest_reads_scores_and_no_secret_on_any_path(study, scripted, dashboard_on):
    url = dashboard_on(scripted.db, allow_edits=True)
    guest, paths = without_key(url), list(every_path(url))
    for path in paths:
        for address in (guest, f"{guest}/key/wrong", f"{guest}/key/"):
            answer = fetch(address + path, Cookie=f"tune-key-{guest.rpartition(':')[2]}=wrong")
            assert secrets_in(answer.body) == set(), path
            is_download = re.search("export|script|agent|videos|artifacts|csv|plot", path)
            assert (answer.status, answer.headers["Set-Cookie"]) == (403 if is_download else 200, None), path
    assert any(path.startswith("/artifacts/") for path in paths)
    for path in ("/", "/studies/1", "/studies/2", "/api/studies/1", "/csv/1", "/studies/1/export"):
        assert TOKEN in secrets_in(fetch(url + path).body), path
    assert [trial.get("values") for trial in fetch(f"{guest}/api/studies/1").body["trials"]] == [
        None,
        [-1],
        [-2],
    ]
    assert fetch(f"{guest}/api/studies/1", "DELETE", {}).status == 403
    assert study.status().state == "finished"


@pytest.mark.slow
def test_a_report_names_a_fixed_values_key_in_its_place(study):
    page = study.report().read_text()
    assert secrets_in(page) == {DATA}
    assert "TypeError in make() with kwargs {&#39;token&#39;: &#39;&lt;" in page


@pytest.mark.slow
def test_the_printed_link_opens_everything_and_its_key_leaves_the_address(
    scripted, sqlite_url, spawn, browser
):
    scripted(paying(1))
    url = dashboard_url(spawn("dashboard", "--port", 0, "--storage", sqlite_url))
    assert re.fullmatch(r"http://127.0.0.1:\d+/key/[0-9a-f]{32}", url)
    page = new_page(browser)
    page.goto(f"{without_key(url)}/key/{KEY}/studies/1")
    expect(page.locator("#guest")).to_contain_text("open the link that tune dashboard printed")
    expect(page.locator("#downloads")).to_have_count(0)

    page.goto(f"{url}/")
    assert page.url == f"{without_key(url)}/"
    page.get_by_role("link", name="Live page").click()
    expect(page.locator("#guest")).to_have_count(0)
    with page.expect_download() as download:
        page.locator("#downloads a").first.click()
    assert "Scripted" in Path(download.value.path()).read_text()
