import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.scripted import paying
from tune import InputError, TuneError
from tune.storage.folders.finding_runs import unpacked
from tune.study.bundling import Bundle, Manifest, collect_bundle


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_named_code_travels_with_what_it_imports_and_nothing_else(tmp_path):
    write(
        {
            "sim/__init__.py": "register('Drone-v0', entry_point='sim.drone:Drone')",
            "sim/drone.py": "from . import wind\nimport numpy",
            "sim/wind.py": "",
            "sim/unused.py": "",
            "nets/policy.py": "def build():\n    import layers",
            "nets/layers.py": "",
            "data/a.csv": "1",
            "data/.secret": "",
            "notes.txt": "",
        }
    )
    study = {"env": {"id": "sim:Drone-v0"}, "params": {"policy": "nets/policy.py:build"}, "files": ["data"]}
    expected = {
        "sim/__init__.py",
        "sim/drone.py",
        "sim/wind.py",
        "nets/policy.py",
        "nets/layers.py",
        "data/a.csv",
    }
    assert collect_bundle(study, tmp_path).manifest.hashes.keys() == expected


def test_data_past_the_limit_is_refused_with_advice(tmp_path):
    with Path("big.bin").open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(InputError, match=r"limit of 256 MB.*Mount the data.*TUNE_ARTIFACTS"):
        collect_bundle({"files": ["*.bin"]}, tmp_path, 2**28)
    with pytest.raises(InputError, match=r"gone\.csv does not exist"):
        collect_bundle({"files": ["gone.csv"]}, tmp_path)


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{folder}/outside"])
def test_nothing_unpacks_outside_its_folder(tmp_path, name):
    manifest = Manifest({name.format(folder=tmp_path): hashlib.sha256(b"x").hexdigest()})
    with pytest.raises(TuneError, match="outside the study's folder"):
        Bundle(manifest, lambda sha256: [b"x"]).unpack(tmp_path / "into" / "files")
    assert [path.name for path in tmp_path.rglob("*")] == ["into"]


def test_a_damaged_file_is_not_unpacked(tmp_path):
    with pytest.raises(TuneError, match="does not match its hash"):
        Bundle(Manifest({"a": "0" * 64}), lambda sha256: [b"x"]).unpack(tmp_path / "files")
    assert not (tmp_path / "files").exists()


PROJECT = {
    ".git/HEAD": "",
    ".gitignore": "/project/runs/\n*.log\ntable.csv\nraw/\nbroken\\\n",
    "project/.gitignore": "my_token.txt\n!kept.log\n",
    "project/train.py": "",
    "project/a.log": "",
    "project/kept.log": "",
    "project/my_token.txt": "",
    "project/credentials.json": "",
    "project/settings.json": "",
    "project/runs/model.zip": "",
    "project/py311/pyvenv.cfg": "",
    "project/py311/lib/numpy.py": "",
    "project/conda/conda-meta/history": "",
    "project/raw/a.csv": "",
    "project/raw/b.log": "",
    "project/raw/server.pem": "",
    "project/tables/table.csv": "",
    "project/cache/.gitignore": "*",
    "project/cache/c.bin": "",
}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["."], "train.py kept.log settings.json"),
        (["*"], "train.py kept.log settings.json"),
        (["**/*.py", "*.json"], "train.py settings.json"),
        (["credentials.json", "a.log"], "credentials.json a.log"),
        (["raw", "tables", "cache"], "raw/a.csv raw/b.log tables/table.csv cache/c.bin"),
        (["raw/*.csv"], "raw/a.csv"),
    ],
)
def test_ignored_files_secrets_and_environments_travel_only_if_they_are_named(tmp_path, entries, expected):
    write(PROJECT)
    assert collect_bundle({"files": entries}, tmp_path / "project").manifest.hashes.keys() == {
        *expected.split()
    }


def test_what_travels_and_what_stays_is_listed(tmp_path):
    write(PROJECT | {f"project/data/{number}.csv": "" for number in range(40)})
    bundle = collect_bundle({"files": ["."]}, tmp_path / "project")
    travels, stays = bundle.describe()
    assert travels.endswith("(43, 0.0 MB): data/ (40 files), kept.log, settings.json, train.py")
    assert "conda, credentials.json, my_token.txt, py311, raw, runs" in stays
    assert bundle.manifest.leaves_behind("py311/lib/numpy.py")


def test_a_script_can_be_run_from_the_stored_files(scripted):
    write({"run.sh": "#!/bin/sh\necho ran", "data.csv": ""})
    Path("run.sh").chmod(0o755)
    scripted(paying(1, files=["run.sh", "data.csv"])).export("out/best.yaml")
    (folder,) = Path("out").glob("best_files-*")
    assert subprocess.check_output([folder / "run.sh"]) == b"ran\n"
    assert not (folder / "data.csv").stat().st_mode & 0o111
    with unpacked(Path(shutil.make_archive("best", "zip", "out"))) as download:
        assert subprocess.check_output([download / folder.name / "run.sh"]) == b"ran\n"
