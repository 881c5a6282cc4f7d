"""What `tune start` says first, and what commands import and compile in all of their processes."""

import json
from pathlib import Path

import pytest

from tests.support.commands import tune
from tests.support.studies import tiny

pytestmark = pytest.mark.slow
RECORDER = """
import sys

def record(event, arguments):
    if event == "import" and arguments[0] in ("torch", "numba.np.arraymath"):  # Only compiling needs the second.
        with open({log!r}, "a") as log:
            print(arguments[0], file=log)

sys.addaudithook(record)
"""


def test_a_search_imports_torch_once_and_compiles_nothing_and_reading_it_does_neither(
    search, tmp_path_factory
):
    search.submit(tiny())  # This fills the cache of kernels.
    site = tmp_path_factory.mktemp("site")
    log, env = site / "imports", {"PYTHONPATH": str(site)}
    (site / "sitecustomize.py").write_text(RECORDER.format(log=str(log)))
    Path("s.yaml").write_text(json.dumps(tiny()))
    tune("start", "--study=s.yaml", "--workers=2", env=env)
    assert log.read_text().split() == ["torch"]
    for command in ("status", "trials", "runs", "export", "report"):
        tune(command, "--study=s", env=env)
        assert log.read_text().split() == ["torch"], command


def test_what_travels_is_listed_before_the_check_runs_anything():
    for name in ("train.sh", "prices.csv", "credentials.json"):
        Path(name).write_text("exit 3")
    study = {"command": "sh train.sh", "files": ["."], "evaluation": {"metric": "reward"}}
    Path("s.yaml").write_text(json.dumps(study))
    before, checking, _ = tune("start", "--study=s.yaml", expect=2).stderr.partition("Checking s.")
    travels, _, stays = before.partition("stay behind")
    assert checking and "prices.csv" in travels
    assert "credentials.json" in stays and "credentials.json" not in travels
