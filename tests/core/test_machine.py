import os

import pytest

from tune.core.machine import library_versions, usable_cores, version_conflicts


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
def test_usable_cores_follow_the_cpu_limit(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    membership = "5:cpuset:/other.slice\n4:cpu,cpuacct:/job\n0::/work.slice/tune.service\n"
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, tmp_path / "membership") == cores


def test_only_another_minor_version_is_a_conflict():
    major, minor, *_ = library_versions()["torch"].split(".")
    assert version_conflicts({"torch": f"{major}.{minor}.99+cu130"}) == []
    assert "torch is" in version_conflicts({"torch": "1.0.0"})[0]
