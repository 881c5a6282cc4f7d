"""Run the `tune` command as a user does, and wait for things to happen."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

TUNE = [sys.executable, "-P", "-m", "tune"]


def tune(*arguments, expect=0, env=None, **options):
    """Run it to its end in the current folder, and check its exit status."""
    options = {"input": "", "timeout": 300} | options
    done = subprocess.run(
        [*TUNE, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "Traceback" not in done.stderr or "--debug" in arguments, done.stderr
    return done


def tune_json(*arguments, **options):
    return json.loads(tune(*arguments, **options).stdout)


def wait_for(condition, seconds=120):
    """The condition's first true value. The limit only ends a hung test: it is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def find_tool(name):
    """Where .ci/run installs programs from conda-forge, or on the path."""
    return shutil.which(name, path=Path(__file__).parents[2] / ".tools" / "bin") or shutil.which(name)


def need(found, what_to_install):
    """Skip a test whose outside program is missing, except under CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(what_to_install)
    return found
