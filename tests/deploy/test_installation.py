"""The package works outside the checkout, and its example works for a worker that has no files."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.commands import tune
from tests.support.manual import follow

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def as_wheel(source):
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", "dist", source], check=True, capture_output=True
    )
    return next(Path("dist").glob("*.whl"))


def as_git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=copy"]):
        subprocess.run([*git, *command], check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
@pytest.mark.slow
def test_an_installed_copy_has_the_shipped_studies_and_runs_the_tutorial(tmp_path, package):
    source = tmp_path / "source"
    for folder in ("tune", "search_spaces"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    subprocess.run([*PIP, "--python", "venv/bin/python", "install", "--no-deps", package(source)], check=True)
    shutil.rmtree(source)
    # The dependencies come from this environment. Its link to the checkout is not followed.
    (next(Path("venv/lib").glob("*/site-packages")) / "dependencies.pth").write_text(
        sysconfig.get_path("purelib")
    )

    short = ["--trials=1", "--timesteps=256", "--set=confirm=false", "--set=engine=sb3"]
    done = subprocess.run(
        ["venv/bin/tune", "start", "--study=ppo-lstm", *short], capture_output=True, text=True
    )
    assert "1/1 trials (1 completed)" in done.stdout, done.stderr
    if package is as_wheel:
        assert "Confirmed winner" in follow("docs/tutorial.md", "venv/bin/python")


@pytest.mark.slow
def test_the_wheel_asks_developers_for_box2d_only_where_that_has_one():
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT], check=True)
    (built,) = importlib.metadata.distributions(path=[str(path) for path in Path("dist").glob("*.whl")])
    markers = [each.marker for each in map(Requirement, built.requires) if each.name == "box2d"]

    def is_asked(python, machine):
        platform = {"extra": "dev", "python_version": python, "platform_machine": machine}
        return any(marker.evaluate(platform) for marker in markers)

    assert is_asked("3.13", "x86_64")
    assert not is_asked("3.14", "x86_64") and not is_asked("3.11", "aarch64")


@pytest.mark.slow
def test_a_worker_in_an_empty_folder_beats_holding_in_the_trading_example(
    searcher_on, postgres_url, tmp_path
):
    example = ROOT / "examples" / "trading"
    good = "enqueue=[{env.kwargs.window: 16, n_steps: 32, n_epochs: 4, learning_rate: 0.002, gamma: 0.8}]"
    study = searcher_on(postgres_url).submit(
        example / "trading.yaml", overrides=[good, "budget.trials=1", "confirm.holdout=2"]
    )
    Path("empty").mkdir()
    tune("worker", "--study=study", cwd="empty", env={"TUNE_STORAGE": postgres_url})

    spec = importlib.util.spec_from_file_location("trading_market", example / "market.py")
    market = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(market)
    assert study.status().confirmed.mean > market.holding_sharpe_ratio(example / "prices.csv", "holdout", 100)
    assert not any(Path("empty").iterdir())
