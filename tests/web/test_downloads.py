"""Each download of the live page works with the command that stands beside it."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import fetch
from tests.support.commands import tune
from tests.support.scripted import paying
from tests.support.studies import tiny, toy_env

pytestmark = pytest.mark.slow


def downloaded(page, label):
    """Save it alone in a new folder. This gives that folder, and the words of its command."""
    row = page.locator(".download", has_text=label)
    with page.expect_download() as download:
        row.get_by_text(label).click()
    folder = Path(label)
    folder.mkdir()
    shutil.copy(download.value.path(), folder / download.value.suggested_filename)
    return folder, shlex.split(row.locator("code").inner_text())


def test_with_the_studys_own_code_each_trains_to_the_rewards_that_it_had(search, visit):
    study = search(
        tiny(
            env=toy_env("Toy", pay={"uniform": [0.1, 0.5]}, noise=0.01),
            budget={"trials": 2, "timesteps": 64},
            confirm={"runs": 0, "holdout": 2, "baseline": {"params": {"n_steps": 32, "n_epochs": 1}}},
        )
    )
    confirmed, runs = study.status().confirmed, study.runs()
    page, other = visit(), 1 - confirmed.trial
    expect(page.locator("#to-do .answer")).to_have_text("Use the baseline")  # Its pay is the default, 1.
    expect(page.locator("#downloads a").first).to_have_text("Download the baseline")
    page.get_by_label("Trial", exact=True).fill(str(other))
    for label, run in {
        "Download the export": runs[confirmed.trial],
        "Download the baseline": next(run for run in runs if run.phase == "baseline"),
        "Download its export": runs[other],
    }.items():
        folder, (_, *arguments) = downloaded(page, label)
        assert arguments[-1].endswith(".zip")
        tune(*arguments, cwd=folder)
        (summary,) = folder.rglob("run.json")
        assert [each["reward"] for each in json.loads(summary.read_text())["evaluations"]] == run.rewards

    folder, (_, *arguments) = downloaded(page, "Download the agent")
    assert "reward" in tune(*arguments, cwd=folder).stdout.lower()

    folder, words = downloaded(page, "Download a plain SB3 script")
    assert words == ["unzip", "train.zip", "&&", "python", "train.py"]
    shutil.unpack_archive(folder / "train.zip", folder)
    assert "64 steps: reward" in subprocess.check_output([sys.executable, "train.py"], cwd=folder, text=True)


def test_what_cannot_be_downloaded_is_refused_with_its_reason(scripted, dashboard_on):
    scripted(paying(1))
    url = f"{dashboard_on(scripted.db)}/studies/1"
    for path, reason in {
        "/export?trial=7": b"has no trial 7",
        "/export?trial=<b>": b"&lt;b&gt;&#39; is not a trial",
        "/baseline": b"has no baseline",
    }.items():
        answer = fetch(url + path)
        assert (answer.status, reason in answer.body, b"live.js" in answer.body) == (404, True, False)
