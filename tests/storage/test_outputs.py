"""tune replaces and deletes only what it wrote and nobody has changed."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tune
from tests.support.agents import command, trained
from tests.support.scripted import paying
from tune import InputError
from tune.study.loading import load_study

SAMPLES = sorted(Path(__file__).parents[1].glob("formats/version_[123].zip"))
USERS = {
    "docker-compose.yml": "services:\n  db: {image: postgres}\n",
    "secrets.yaml": "token: hush\n",
    "notes.md": "Study: mine\ntodo: more seeds\n",
    "plain.yaml": "# Study: study\nalgo: ppo\nenv: X\nparams: {}\n",
    "ppo.yml": "CartPole-v1: {n_timesteps: 1}\nAcrobot-v1: {n_timesteps: 2}\n",
    "index.html": "<!DOCTYPE html><title>Mine</title>",
}
EDITS = [
    lambda text: re.sub(r"\nseed: \d+", "\nseed: 7", text),
    lambda text: text + "# try a larger network\n",
    lambda text: text.replace("# Seed", "# This one is for the paper.\n# Seed"),
    lambda text: text.replace("\nalgo: ppo", "\nalgo: ppo  # or sac"),
    lambda text: text.replace("\nbudget:", "\nbudget:\n  checkpoint_seconds: 5"),
]


def assert_refused(write, path):
    before = Path(path).read_bytes()
    with pytest.raises(InputError, match=re.escape(f"{path} exists and is")):
        write(path)
    assert Path(path).read_bytes() == before


def test_a_users_file_is_refused_by_name_and_nothing_is_written(scripted):
    Path("a.csv").touch()
    study = scripted(paying(1, files=["a.csv"]))
    for name, text in USERS.items():
        Path(name).write_text(text)
        for write in (study.export, study.report, lambda path: study.export(path, format="zoo")):
            assert_refused(write, name)
    assert not list(Path().glob("*_files-*"))


def test_an_export_is_replaced_wherever_it_is_until_it_is_edited(scripted):
    study = scripted(paying(1, 2))
    Path("printed.yaml").write_text(study.export_text())
    Path("printed.yaml").rename("moved.yaml").chmod(0o600)
    Path("link.yaml").symlink_to("moved.yaml")
    study.export("link.yaml", trial=0)
    text = Path("moved.yaml").read_text()
    assert ("# Trial 0" in text, Path("moved.yaml").stat().st_mode & 0o777) == (True, 0o600)
    assert_refused(study.report, "moved.yaml")
    for edit in EDITS:
        Path("moved.yaml").write_text(edit(text))
        assert_refused(study.export, "moved.yaml")


def test_a_page_is_replaced_until_it_is_edited(scripted):
    study = scripted(paying(1))
    study.report()
    page = study.report()
    page.write_text(page.read_text() + "<p>My note</p>")
    assert_refused(study.report, page)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_an_earlier_releases_export_is_replaced_unless_it_is_edited(sample):
    with zipfile.ZipFile(sample) as archive:
        archive.extractall()
    for path in Path().glob("*export.yaml"):
        study, text = tune.open_study("suite" if "suite" in path.name else "sample"), path.read_text()
        for edit in EDITS:
            path.write_text(edit(text))
            assert_refused(study.export, path)
        path.write_text(text)
        study.export(path)
        assert "checksum" in path.read_text()
    assert_refused(tune.open_study("sample").export, "finished/config.yaml")


def test_an_earlier_releases_page_is_kept_beside_the_new_one(scripted):
    study = scripted(paying(1))
    earlier = study.report().read_text().rpartition("\n<!--")[0] + "<p>A note</p>"
    Path("report.html").write_text(earlier)
    study.report()
    assert Path("report.html.1.bak").read_text() == earlier


@pytest.mark.parametrize("change", ["edit", "add", "remove"])
def test_a_new_export_has_the_frozen_files_and_changed_ones_stay(scripted, change):
    Path("a.csv").write_text("frozen")
    study = scripted(paying(1, files=["*.csv"]))
    study.export("out/best.yaml")
    first = load_study("out/best.yaml").workdir
    (first / "__pycache__").mkdir()
    (first / "__pycache__/a.pyc").touch()
    study.export("out/best.yaml")
    assert load_study("out/best.yaml").workdir == first
    changed = first / ("b.csv" if change == "add" else "a.csv")
    changed.unlink() if change == "remove" else changed.write_text("mine")
    for _ in range(2):
        study.export("out/best.yaml")
    assert [path.read_text() for path in load_study("out/best.yaml").workdir.iterdir()] == ["frozen"]
    assert len(list(Path("out").glob("best_files-*"))) == 2
    assert not changed.exists() if change == "remove" else changed.read_text() == "mine"


@pytest.fixture
def reports():
    """Of one config, and of two."""
    with zipfile.ZipFile(SAMPLES[0]) as archive:
        archive.extractall()
    config = Path(shutil.copytree("finished", "other"), "config.yaml")
    config.write_text(config.read_text().replace("n_epochs: 1", "n_epochs: 2"))
    return tune.report("finished"), tune.report(["finished", "other"])


@pytest.mark.parametrize("name", ["table.md", "table.csv", "table.tex", "page.html"])
def test_a_table_is_replaced_until_it_is_edited(reports, name):
    one, two = reports
    first = one.write(name).read_text()
    assert two.write(name).read_text() != first
    Path(name).write_text(Path(name).read_text().replace("other", "Ours"))
    assert_refused(two.write, name)


@pytest.mark.slow
def test_figures_replace_no_other_file_and_none_is_left_stale(reports):
    one, two = reports
    two.write_figures("out", "pdf")
    two.write_figures("out")
    Path("out/mine.svg").write_text("<svg/>")
    one.write_figures("out")
    assert {path.name for path in Path("out").iterdir()} == {
        *("curves.svg", "scores.svg", "curves.pdf", "scores.pdf", "mine.svg")
    }
    assert Path("out/scores.pdf").read_bytes() == one.write_figures("fresh", "pdf")[1].read_bytes()
    curves = Path("out/curves.svg").read_bytes()
    Path("out/scores.svg").write_text(Path("out/scores.svg").read_text().replace("Mean", "Average"))
    assert_refused(lambda path: two.write_figures("out"), "out/scores.svg")
    assert Path("out/curves.svg").read_bytes() == curves


@pytest.mark.slow
def test_videos_onnx_files_and_trajectories_follow_the_rule_and_stay_readable():
    import onnx
    from imageio_ffmpeg import get_ffmpeg_exe

    trained(env={"id": "CartPole-v1"})
    commands = {
        "a.mp4": ["record", "run", "-o"],
        "a.gif": ["record", "run", "-o"],
        "a.onnx": ["onnx", "run", "-o"],
        "a.npz": ["evaluate", "run", "--trajectories"],
    }
    for name, arguments in commands.items():
        Path(name).write_text("mine")
        assert_refused(lambda path: command(*arguments, path), name)  # noqa: B023
        Path(name).unlink()
        for _ in range(2):
            assert command(*arguments, name) is None
    onnx.checker.check_model("a.onnx")
    assert np.load("a.npz")["episode"].max() == 2
    for name in ("a.mp4", "a.gif"):
        decode = [get_ffmpeg_exe(), "-v", "warning", "-i", name, "-f", "null", "-"]
        assert subprocess.run(decode, capture_output=True, check=True).stderr == b""
