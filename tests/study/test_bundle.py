import hashlib
from pathlib import Path

import pytest

from tune import InputError, TuneError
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
