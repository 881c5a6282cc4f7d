"""Agents, checkpoints and studies' files in the database, a shared folder and a real S3 server."""

import contextlib
import multiprocessing
import os
import pickle
import random
import secrets
import shutil
import signal
import sqlite3
import subprocess
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import select

from tests.support import s3 as s3_support
from tests.support.by_hand import end, run_next, take
from tests.support.commands import find_tool, need
from tests.support.scripted import paying
from tests.support.slow_link import slow_link
from tune import InputError, TuneError
from tune.core.records import RunResult
from tune.runtime.worker import uploads
from tune.runtime.worker.uploads import CutShort, Transfers
from tune.storage import studies, tables
from tune.storage.artifacts import contents, kept, stores
from tune.storage.connecting import open_database
from tune.storage.folders import checkpoints
from tune.storage.folders.run_folder import FINAL_MODEL, SUMMARY

MB = 2**20


@pytest.fixture(scope="session")
def s3():
    need(find_tool("weed"), s3_support.INSTALL_HINT)
    with s3_support.S3() as server:
        yield server


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNE_ARTIFACTS", "store")
    return tmp_path / "store"


@pytest.fixture
def prefix(s3, monkeypatch):
    prefix = f"team/{secrets.token_hex(4)}"
    for name, value in (s3.environment | {"TUNE_ARTIFACTS": f"s3://agents/{prefix}/"}).items():
        monkeypatch.setenv(name, value)
    return prefix


@pytest.fixture
def search(scripted_on, postgres_url):
    return scripted_on(postgres_url)


def ids_in(db, column):
    with db.reading() as connection:
        return set(connection.scalars(select(column).distinct()))


@pytest.fixture(params=["database", "folder", pytest.param("prefix", marks=pytest.mark.slow, id="s3")])
def held(request, search):
    """Chooses the store. `held()` gives the ids of all that takes room there, whole or not."""
    if request.param == "database":
        return lambda: ids_in(search.db, tables.chunks.c.content_id)
    place = request.getfixturevalue(request.param)
    if request.param == "folder":
        return lambda: {path.name for path in place.iterdir()}
    s3 = request.getfixturevalue("s3")
    return lambda: {Path(key).name for key in s3.objects(place) | s3.unfinished_uploads(place)}


def in_use(db):
    return ids_in(db, tables.artifacts.c.id) | ids_in(db, tables.files.c.content_id)


def noise(name, size):
    Path(name).write_bytes(random.Random(size).randbytes(size))
    return Path(name)


def transfers_of(search, claimed):
    return Transfers(search.db, claimed, threading.Event(), threading.Event())


def test_a_store_holds_what_the_study_keeps_and_nothing_once_it_is_deleted(search, held, monkeypatch):
    Path("a.csv").write_text("one")
    Path("empty.csv").touch()
    study = search.submit(paying(1, 2, 3, 4, files=["*.csv"], keep={"agents": 2}))
    monkeypatch.delenv("TUNE_ARTIFACTS", raising=False)  # a worker learns it from the study
    search.work()
    assert held() == in_use(search.db) == ids_in(search.db, tables.contents.c.id)
    assert len(held()) == 3
    study.export_model("agent")
    assert '"pay": 4' in Path("agent/model.zip").read_text()
    studies.stored_bundle(search.db, study._stored()).unpack(Path("unpacked"))
    assert {path.name: path.read_text() for path in Path("unpacked").iterdir()} == {
        "a.csv": "one",
        "empty.csv": "",
    }
    study.delete()
    assert held() == ids_in(search.db, tables.contents.c.id) == set()


@pytest.mark.slow
def test_large_things_go_there_and_back_in_little_memory(search, held):
    large = noise("large.bin", 64 * MB + 5)
    search(paying(1), "first")  # which loads what the store needs
    tracemalloc.start()
    study = search.submit(paying(1, files=[large.name]))
    studies.stored_bundle(search.db, study._stored()).unpack(Path("unpacked"))
    claimed = take(search)
    assert transfers_of(search, claimed).upload("checkpoint", large)
    fetched = transfers_of(search, claimed).download_checkpoint(Path("fetched"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * MB
    whole = large.read_bytes()
    assert Path("unpacked/large.bin").read_bytes() == fetched.read_bytes() == whole
    reader = kept.open_of_run(search.db, claimed.run.id, "checkpoint")
    for start, size in ((9 * MB - 3, 2 * MB), (0, 1), (64 * MB, 5)):
        assert b"".join(reader.pieces(start, size)) == whole[start : start + size]


def test_a_replay_buffer_is_not_copied_on_its_way_to_a_checkpoint_and_back():
    buffer, files = np.arange(4 * MB), {SUMMARY: b"{}", FINAL_MODEL: b"weights"}
    tracemalloc.start()
    checkpoints.write(Path("checkpoint"), files, lambda file: pickle.dump(buffer, file, 5))
    assert checkpoints.read(Path("checkpoint")) == files
    with checkpoints.open_replay_buffer(Path("checkpoint")) as file:
        again = pickle.load(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * buffer.nbytes
    assert (again == buffer).all()


@pytest.mark.slow
def test_an_off_policy_run_goes_on_with_its_replay_buffer():
    from tune.study.space import read_config
    from tune.trainers.sb3.loop import TrainingRun

    document = {"algo": "dqn", "env": {"id": "CartPole-v1", "n_envs": 1}, "engine": "sb3", "seed": 1}
    config = read_config(document | {"budget": {"timesteps": 64}, "evaluation": {"count": 1, "episodes": 1}})
    with TrainingRun(config, lambda message: None) as run:
        run.train()
        run.write_checkpoint(Path("checkpoint"))
    with TrainingRun(config, lambda message: None, Path("checkpoint")) as resumed:
        assert resumed.model.replay_buffer.size() == run.model.replay_buffer.size() == 64


def die_in_mid_upload(url, claimed, location):
    def pieces():
        yield from [bytes(MB)] * 18  # past the first part of an upload to S3
        os.kill(os.getpid(), signal.SIGKILL)

    db = open_database(url)
    attempt_id = claimed and claimed.attempt.id
    with contents.uploaded(db, location, pieces(), 40 * MB, lambda action: action(), attempt_id):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("by_worker", [True, False], ids=["worker", "start"])
def test_a_kill_in_mid_upload_leaves_nothing_that_counts(search, held, postgres_url, by_worker, monkeypatch):
    study = search.submit(paying(1, 2))
    claimed, location = take(search), study._stored().artifact_store
    transfers_of(search, claimed).upload("checkpoint", noise("earlier", 100))
    process = multiprocessing.get_context("fork").Process(
        target=die_in_mid_upload, args=(postgres_url, claimed if by_worker else None, location)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    contents.remove_orphans(search.db, location)
    assert len(held() - in_use(search.db)) == 1  # for all that anyone knows, it is still under way
    assert kept.open_of_run(search.db, claimed.run.id, "checkpoint").read() == Path("earlier").read_bytes()
    end(search, claimed, "lost")
    if not by_worker:
        monkeypatch.setattr(contents, "ABANDONED_SECONDS", 0)
    search.work()
    assert held() == in_use(search.db) == ids_in(search.db, tables.contents.c.id)


def test_an_upload_that_outlives_its_attempt_is_removed(search, held):
    search.submit(paying(1))
    claimed, before = take(search), held()
    end(search, claimed, "lost")
    transfers_of(search, claimed).upload("agent", noise("agent", 100))
    assert (held(), kept.open_of_run(search.db, claimed.run.id, "agent")) == (before, None)


def test_a_stopped_worker_gives_up_a_long_upload(search, held, monkeypatch):
    monkeypatch.setattr(uploads, "SECONDS_AFTER_SHUTDOWN", -1)
    search.submit(paying(1))
    transfers, before = transfers_of(search, take(search)), held()
    transfers.shutdown.set()
    with pytest.raises(CutShort):
        transfers.upload("agent", noise("agent", 100))
    assert held() == before


def test_an_upload_whose_start_a_failover_lost_does_not_count(search):
    search.submit(paying(1))
    claimed = take(search)
    with contents.uploaded(search.db, None, [bytes(2 * MB)], 2 * MB, lambda action: action()) as content:
        with search.db.transaction() as connection:
            connection.execute(tables.chunks.delete().where(tables.chunks.c.start == 0))
        with pytest.raises(TuneError, match="lost part of the upload"):
            kept.adopt(search.db, claimed.attempt, "agent", content)
    assert kept.open_of_run(search.db, claimed.run.id, "agent") is None


@pytest.mark.slow
def test_a_file_arrives_over_a_link_that_takes_longer_than_a_transaction_may(
    postgres, postgres_url, scripted_on
):
    data = noise("data.bin", 12 * MB)
    with slow_link(postgres.port, 8 * MB) as port:  # 3 s, since Postgres takes bytes in hex
        search = scripted_on(postgres_url.replace(f":{postgres.port}/", f":{port}/"))
        search.db._lock_milliseconds = 2500
        study = search.submit(paying(1, files=[data.name]))
        studies.stored_bundle(search.db, study._stored()).unpack(Path("unpacked"))
    assert Path("unpacked/data.bin").read_bytes() == data.read_bytes()


def test_a_store_allows_what_the_database_does_not(search, monkeypatch):
    monkeypatch.setattr(stores, "MAX_BYTES_IN_DATABASE", MB)
    source = paying(1, files=[noise("data.bin", 2 * MB).name])
    with pytest.raises(InputError, match=r"past the limit of 1 MB.*TUNE_ARTIFACTS"):
        search.submit(source)
    monkeypatch.setenv("TUNE_ARTIFACTS", "store")
    assert search(source).status().state == "finished"


def test_a_worker_that_sees_another_folder_claims_nothing(search, folder):
    study = search.submit(paying(1))
    folder.rename("elsewhere")
    folder.mkdir()
    with pytest.raises(TuneError, match="Every machine needs the same artifact store"):
        search.work()
    assert study.trials() == []


def test_a_store_that_fails_costs_no_result(search, folder, monkeypatch, caplog):
    monkeypatch.setattr(uploads, "RETRY_SECONDS", (0,))

    def unmount(config, evaluation):
        shutil.rmtree(folder, ignore_errors=True)
        return 5

    study, search.launcher.script = search.submit(paying(1)), unmount
    run_next(search)
    assert study.status().best.reward == 5
    assert f"The agent of trial 0 was not stored: Cannot use the artifact store {folder}" in caplog.text


def test_a_run_whose_checkpoint_is_gone_starts_again(search, folder, caplog):
    study = search.submit(paying(1))
    search.launcher.script = lambda config, evaluation: (
        1 if evaluation == 1 else RunResult("interrupted", "now")
    )
    run_next(search)
    for content_id in ids_in(search.db, tables.artifacts.c.id):
        (folder / content_id).unlink()
    search.launcher.script = lambda config, evaluation: 1
    search.work()
    assert (study.trials()[1].outcome, study.trials()[1].resumed) == ("completed", False)
    assert "starts again, without its checkpoint" in caplog.text


def test_a_study_keeps_the_store_that_it_began_with(search, monkeypatch, caplog):
    search(paying(1))
    monkeypatch.setenv("TUNE_ARTIFACTS", "store")
    assert search(paying(1), overrides=["budget.trials=2"]).status().trials_done == 2
    assert "study goes on with the database" in caplog.text
    assert not Path("store").exists()


@pytest.mark.parametrize("text", ["s3://key:hush@bucket/x", "gs://bucket", "s3://", "s3://bucket/x?key=hush"])
def test_a_store_that_tune_does_not_know_is_refused_without_being_shown(search, monkeypatch, text):
    monkeypatch.setenv("TUNE_ARTIFACTS", text)
    with pytest.raises(InputError, match="must be s3://BUCKET/PREFIX or a folder") as refusal:
        search.submit(paying(1))
    assert "hush" not in str(refusal.value)


@pytest.mark.slow
def test_s3s_credentials_are_not_stored_and_wrong_ones_submit_nothing(
    search, prefix, postgres, postgres_url, monkeypatch
):
    search(paying(1))
    dump = subprocess.check_output([postgres.binaries / "pg_dump", postgres_url], text=True)
    assert (prefix in dump, s3_support.KEY in dump, s3_support.SECRET in dump) == (True, False, False)
    monkeypatch.setenv("TUNE_ARTIFACTS", "s3://agents/other")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(TuneError, match=r"Cannot use the artifact store s3://agents/other.*Signature"):
        search.submit(paying(1), "second")
    assert studies.find_study(search.db, "second") is None


def restored_copy(postgres, url):
    copy = postgres.new_database()
    dump = subprocess.check_output([postgres.binaries / "pg_dump", url])
    subprocess.run([postgres.binaries / "psql", "-q", copy], input=dump, check=True, capture_output=True)
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
@pytest.mark.parametrize("store", ["folder", "prefix"])
def test_a_copy_of_a_database_removes_only_what_it_wrote_itself(kind, store, request, scripted_on, caplog):
    place, url = request.getfixturevalue(store), request.getfixturevalue(f"{kind}_url")

    def held():
        return set(place.iterdir()) if store == "folder" else request.getfixturevalue("s3").objects(place)

    original = scripted_on(url)(paying(1, 2, keep={"agents": 1}))
    before = held()
    if kind == "postgres":
        copy = scripted_on(restored_copy(request.getfixturevalue("postgres"), url))
    else:
        with contextlib.closing(sqlite3.connect("tune.db")) as connection:
            connection.execute("VACUUM INTO 'copy.db'")
        copy = scripted_on("sqlite:///copy.db")
    copy.launcher.script = lambda config, evaluation: 9  # so that its next agent displaces the original's
    study = copy(paying(1, 2, keep={"agents": 1}), overrides=["budget.trials=3"])
    assert len(held() - before) == 1
    study.delete()
    assert held() == before
    assert "It stays, since another database wrote it" in caplog.text
    original.export_model("agent")
    original.delete()
    assert held() == set()


def test_a_user_with_no_special_rights_removes_its_own_files(postgres, scripted_on, folder):
    postgres.sql("CREATE ROLE plain_owner LOGIN PASSWORD 'plain'")
    url = postgres.new_database("OWNER plain_owner")
    scripted_on(f"postgresql://plain_owner:plain@{url.rpartition('@')[2]}")(paying(1)).delete()
    assert list(folder.iterdir()) == []


def test_files_of_an_earlier_release_are_read_and_never_removed(search, folder, caplog):
    study = search(paying(1))
    with search.db.transaction() as connection:
        connection.execute(tables.contents.update().values(writer=None, digests=None))
    before = set(folder.iterdir())
    study.export_model("agent")
    (agent,) = ids_in(search.db, tables.artifacts.c.id)
    (folder / agent).write_bytes(bytes((folder / agent).stat().st_size))
    with pytest.raises(TuneError, match=r"agent of trial 0.* is damaged"):
        study.export_model("damaged")
    study.delete()
    assert set(folder.iterdir()) == before
    assert f"{folder}/{agent} is no longer needed" in caplog.text


def test_a_moved_folder_serves_as_before(search, folder, monkeypatch):
    source = paying(1, 2, files=[noise("data.bin", 100).name], keep={"agents": 1})
    study = search(source)
    moved = folder.rename(folder.with_name("moved"))
    with pytest.raises(TuneError, match="set TUNE_ARTIFACTS to its new place"):
        study.export("best.yaml")
    monkeypatch.setenv("TUNE_ARTIFACTS", "moved")
    study.export("best.yaml")
    study.export_model("before")
    search.launcher.script = lambda config, evaluation: 9
    search(source, overrides=["budget.trials=3"]).export_model("after")
    assert Path("before/model.zip").read_text() != Path("after/model.zip").read_text()
    assert {path.name for path in moved.iterdir()} == in_use(search.db)
    study.delete()
    assert (list(moved.iterdir()), folder.exists()) == ([], False)


@pytest.mark.parametrize("damage", ["flipped", "cut", "cut at a chunk"])
def test_no_damaged_byte_is_handed_out(search, folder, damage, caplog):
    search.submit(paying(1))
    claimed, whole = take(search), noise("checkpoint", 9 * MB + 7).read_bytes()
    transfers_of(search, claimed).upload("checkpoint", Path("checkpoint"))
    (stored,) = (folder / name for name in ids_in(search.db, tables.artifacts.c.id))
    cut = whole[: 9 * MB + (0 if damage == "cut at a chunk" else 6)]
    stored.write_bytes(cut + bytes([whole[-1] ^ 1] * (damage == "flipped")))
    reader = kept.open_of_run(search.db, claimed.run.id, "checkpoint")
    assert reader.read(10) == whole[:10]
    with pytest.raises(TuneError, match=r"is damaged|is missing"):
        list(reader.pieces(9 * MB + 1, 2))
    assert transfers_of(search, claimed).download_checkpoint(Path("fetched")) is None
    assert "starts again, without its checkpoint" in caplog.text


def test_a_damaged_agent_in_the_database_is_not_exported(search):
    study = search(paying(1))
    with search.db.transaction() as connection:
        connection.execute(tables.chunks.update().values(data=tables.chunks.c.data.concat(b"x")))
    with pytest.raises(TuneError, match="is damaged"):
        study.export_model("agent")
    assert not Path("agent").exists()


@pytest.fixture
def plain_s3(tmp_path, monkeypatch):
    with s3_support.plain_s3_over_https(tmp_path) as server:
        for name, value in (
            server.environment | {"TUNE_ARTIFACTS": f"s3://agents/{secrets.token_hex(4)}"}
        ).items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_store_that_knows_no_trailing_checksums_holds_the_bytes_as_they_were_sent(search, plain_s3):
    search.submit(paying(1))
    assert transfers_of(search, take(search)).upload("checkpoint", noise("checkpoint", MB + 1))
    assert Path("checkpoint").read_bytes() in plain_s3.objects.values()


def test_a_removal_that_fails_stops_no_other(search, plain_s3, caplog):
    study = search(paying(1, 2, 3, 4, keep={"agents": 4}))
    missing, *protected = list(plain_s3.objects)[:3]
    del plain_s3.objects[missing]
    plain_s3.protected = set(protected)
    study.delete()
    assert list(plain_s3.objects) == protected
    assert caplog.text.count("AccessDenied") == 1
    plain_s3.protected = set()
    search(paying(1), "next").delete()
    assert (plain_s3.objects, ids_in(search.db, tables.contents.c.id)) == ({}, set())


def test_cleaning_goes_on_without_the_right_to_list_uploads(search, plain_s3, caplog):
    plain_s3.may_list = False
    search(paying(1, 2, 3)).delete()
    assert (plain_s3.objects, ids_in(search.db, tables.contents.c.id)) == ({}, set())
    assert caplog.text.count("cannot list and abort multipart uploads (AccessDenied)") == 1
