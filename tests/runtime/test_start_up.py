"""What a command imports and compiles, counted over all of its processes."""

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
