import os

import pytest

from tune.core import machine, memory
from tune.core.versions import installed_versions, version_conflicts


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(files):
        membership = "5:cpuset:/other.slice\n4:cpu,cpuacct:/job\n3:memory:/job\n0::/work.slice/tune.service\n"
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000\n"}, 16),
        ({"cpu.max": "350000 100000\n"}, 3),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
        ({"work.slice/tune.service/cpu.max": "400000 100000\n"}, 4),
        ({"work.slice/tune.service/cpu.max": "400000 100000\n", "work.slice/cpu.max": "300000 100000\n"}, 3),
        ({"other.slice/cpu.max": "100000 100000\n"}, 16),
        ({"cpu/job/cpu.cfs_quota_us": "500000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 5),
    ],
)
def test_usable_cores_follow_the_cpu_limit(cgroups, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    cgroups(files)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": f"{100 * 2**20}\n"},
        {"work.slice/tune.service/memory.max": "max\n", "work.slice/memory.max": f"{100 * 2**20}\n"},
        {"memory/job/memory.limit_in_bytes": f"{100 * 2**20}\n", "other.slice/memory.max": "1\n"},
    ],
)
def test_usable_memory_follows_the_memory_limit(cgroups, files):
    cgroups(files)
    assert memory.usable_megabytes() == memory.free_megabytes() == 100


def test_only_another_minor_version_is_a_conflict():
    major, minor, *_ = installed_versions(["torch"])["torch"].split(".")
    assert version_conflicts({"torch": f"{major}.{minor}.99+cu130", "numpy": "0.1"}) == []
    assert "torch is" in version_conflicts({"torch": "1.0.0"})[0]
    assert version_conflicts({"maze": "0.0.1"}, {"maze": "0.0.2"})
    assert version_conflicts({"maze": "1.0"}) == ["maze is not installed here and 1.0 in the study"]
