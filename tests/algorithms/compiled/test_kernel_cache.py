"""The cache, tested on a copy of its own modules with two tiny kernels, one inlined in the other."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tune.algorithms.compiled import warm_up
from tune.algorithms.compiled.kernels import cache, entries, jit

PACKAGE = "tune.algorithms.compiled.kernels"
INNER = f"from {PACKAGE}.jit import inlined\n@inlined\ndef factor():\n    return 2\n"
OUTER = f"""
from {PACKAGE}.jit import kernel
from {PACKAGE}.inner import factor
@kernel
def scale(x: int):
    return x * factor()
"""
PROGRAM = f"""
from {PACKAGE} import jit, outer
jit.load_kernels()
print(outer.scale(21), "loaded" if outer.scale.stats.cache_hits else "compiled")
"""


@pytest.mark.slow
def test_one_of_many_workers_compiles_and_an_edit_to_an_inlined_kernel_is_noticed(tmp_path):
    install = tmp_path / "install"
    kernels = install / PACKAGE.replace(".", "/")
    kernels.mkdir(parents=True)
    (install / "tune/__init__.py").touch()
    for module in (jit, cache, entries):
        shutil.copy(module.__file__, kernels)
    (kernels / "inner.py").write_text(INNER)
    (kernels / "outer.py").write_text(OUTER)
    files = set(install.rglob("*"))

    def run_workers(count, install=install):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", PROGRAM]
        workers = [
            subprocess.Popen(command, cwd=install, env=environment, stdout=subprocess.PIPE, text=True)
            for _ in range(count)
        ]
        return sorted(worker.communicate(timeout=120)[0].strip() for worker in workers)

    assert run_workers(3) == ["42 compiled", "42 loaded", "42 loaded"]
    with FileLock(next(tmp_path.glob("cache/*/*/")) / "lock"):  # a warm start waits for nobody
        assert run_workers(1) == ["42 loaded"]
    assert run_workers(1, shutil.copytree(install, tmp_path / "second install")) == ["42 loaded"]
    (kernels / "inner.py").write_text(INNER.replace("2", "3"))
    assert run_workers(1) == ["63 compiled"]
    for suffix, content in (("nbi", b""), ("nbc", b"\x80\x05half")):
        for path in tmp_path.glob(f"cache/**/*.{suffix}"):
            path.write_bytes(content)
        assert run_workers(1) + run_workers(1) == ["63 compiled", "63 loaded"]
    assert set(install.rglob("*")) == files, "a read-only install would have failed"


@pytest.fixture
def no_usual_folder(tmp_path, monkeypatch):
    """Nobody can make a folder inside a file, not even root."""
    (tmp_path / "file").touch()
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "file"))
    monkeypatch.setattr(cache.tempfile, "gettempdir", lambda: str(tmp_path))


@pytest.mark.usefixtures("no_usual_folder")
def test_without_a_writable_home_the_cache_is_a_private_temporary_folder(tmp_path):
    assert cache.cache_folder().is_relative_to(tmp_path / f"tune-{os.getuid()}")


@pytest.mark.usefixtures("no_usual_folder")
def test_a_folder_that_others_can_write_is_not_used_and_kernels_still_compile(tmp_path, monkeypatch):
    shared = tmp_path / f"tune-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    monkeypatch.setattr(jit, "_not_loaded", [])

    @jit.kernel
    def double(x: int):
        return 2 * x

    jit.load_kernels()
    assert double(4) == 8
    assert cache.cache_folder() is None
    assert not list(shared.iterdir())


AFTER_WARM_UP = """
import psutil
from numba.core import event
from tune.algorithms.compiled import CompiledRecurrentPPO, warm_up
threads = psutil.Process().num_threads()
with event.install_recorder("numba:compile") as compiles:
    warm_up()
    print(psutil.Process().num_threads() - threads)
    CompiledRecurrentPPO("MlpLstmPolicy", "Pendulum-v1", n_steps=8, batch_size=8, use_sde=True).learn(8)
print(len(compiles.buffer))
"""


@pytest.mark.slow
def test_a_warm_start_compiles_nothing_and_starts_no_thread():
    warm_up()
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    root = Path(jit.__file__).parents[4]
    output = subprocess.check_output(
        [sys.executable, "-c", AFTER_WARM_UP], cwd=root, env=environment, text=True
    )
    assert output.split() == ["0", "0"]
