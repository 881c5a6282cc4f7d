"""No command or page repeats a password."""

import pytest

from tests.support.commands import tune
from tests.support.scripted import paying
from tune.core.records import RunResult
from tune.web.report.page import study_page


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["list"], ["check", "--debug"], []], ids=" ".join)
def test_a_url_in_the_wrong_place_of_a_command_is_not_repeated(arguments):
    done = tune(*arguments, "postgresql://tune:Zq7xK2wv@127.0.0.1:1/tune", expect=2)
    assert "***@127.0.0.1" in done.stderr
    assert "Zq7xK2wv" not in done.stdout + done.stderr


@pytest.mark.slow
def test_a_password_in_a_runs_reason_is_masked_in_the_terminal_and_on_the_page(scripted, sqlite_url):
    scripted.launcher.script = lambda *_: RunResult("crashed", "cannot open redis://me:Zq7xK2wv@feed/0")
    study = scripted(paying(1))
    page = study_page(scripted.db, study._stored(), "owner").decode()
    for text in (page, tune("runs", "--study", "study", "--storage", sqlite_url).stdout):
        assert ("redis://me:***@feed" in text, "Zq7xK2wv" in text) == (True, False)
