import subprocess
import sys
import tempfile
from pathlib import Path

from tune.runtime.worker.scratch import scratch_folder

HOLDER = """
import sys
from tune.runtime.worker.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "data").touch()
    print(folder, flush=True)
    sys.stdin.read()
"""


def test_a_workers_files_stay_while_it_lives_and_go_once_it_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        theirs = Path(holder.stdout.readline().strip())
        with scratch_folder():
            assert (theirs / "data").exists()
        holder.kill()
    with scratch_folder() as ours:
        assert list(tmp_path.iterdir()) == [ours]
    assert not ours.exists()
