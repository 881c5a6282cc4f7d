import socket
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


def test_another_machines_folder_stays_even_where_its_lock_cannot_be_seen(tmp_path, monkeypatch):
    """A killed worker looks from here as a live one on another machine does, on NFS with local locks."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        theirs = Path(holder.stdout.readline().strip())
        holder.kill()
    (users := tmp_path / "tune-work-notes").mkdir()
    (users / "data").touch()
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    with scratch_folder():
        assert (theirs / "data").exists()
        assert list(users.iterdir()) == [users / "data"]
