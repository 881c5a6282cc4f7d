"""No message holds the database's password, and what is on disk is its owner's."""

import os
import stat
import traceback
from pathlib import Path

import pytest

import tune as api
from tests.support.postgres import free_port
from tests.support.scripted import paying
from tune import InputError
from tune.storage.connecting import open_database
from tune.storage.url import displayed, resolve_url

SECRET = "Zq7xK2wv"
# Each names a server of the test's own, so that the server's words are tried too.
SLIPS = [
    "postgresql://tune{secret}@{server}/tune",
    "postgresql://tune;{secret}@{server}/tune",
    "postgresql://tune.{secret}@{server}/tune",
    "postgresql://tune {secret}@{server}/tune",
    "postgresql://tune@{secret}@{server}/tune",
    "postgresql://tune;{secret}:x@{server}/tune",
    "postgresql://tune{secret}" + "y" * 70 + "@{server}/tune",
    "postgresql://{secret}@{server}/tune",
    "postgresql://tune:{secret}{server}/tune",
    "postgresql://tune:{secret}:{server}/tune",
    "postgresql:///tune:{secret}@{server}/tune",
    "postgresql://postgresql://tune:{secret}@{server}/tune",
    "postgresql//tune:{secret}@{server}/tune",
    "postgresql:/tune:{secret}@{server}/tune",
    "tune:{secret}@{server}/tune",
    "postgresql://tune@{server}/tune&password={secret}",
    "postgresql://tune@{server}/tune password={secret}",
    "postgresql://tune@{server}/tune:{secret}",
    "postgresql://tune@{server}/tune?pasword={secret}",
    "postgresql://tune@{server}/tune?PASSWORD={secret}",
    "postgresql://tune@{server}/tune?password:{secret}=1",
    "postgresql://tune@{server}/tune?sslmode=prefer?password={secret}",
    "sqlite:///postgresql://tune:{secret}@{server}/tune",
    "host=127.0.0.1 password={secret}",
]


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_in_the_url_never_shows_the_password(postgres, slip, monkeypatch):
    for name, value in {"PGHOST": "127.0.0.1", "PGPORT": postgres.port, "PGPASSWORD": "wrong"}.items():
        monkeypatch.setenv(name, str(value))
    url = slip.format(secret=SECRET, server=f"127.0.0.1:{postgres.port}")
    with pytest.raises(InputError) as refusal:
        open_database(url)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))
    if "valid URL" not in str(refusal.value):
        assert SECRET not in displayed(resolve_url(url))  # A worker prints it before it connects.


def test_a_url_without_a_slip_is_still_recognisable():
    with pytest.raises(InputError, match=r"postgresql://me:\*\*\*@127.0.0.1:\d+/runs: .*Connection refused"):
        open_database(f"postgresql://me:{SECRET}@127.0.0.1:{free_port()}/runs")


def modes():
    return {
        str(path): stat.S_IMODE(path.stat().st_mode) for path in [Path(".tune"), *Path(".tune").iterdir()]
    }


@pytest.fixture
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("open_umask")
def test_a_new_tune_folder_is_private_and_a_shared_one_stays_shared(scripted_on):
    study = scripted_on(None)(paying(1))
    assert {".tune/tune.db", ".tune/tune.db-wal"} <= modes().keys()
    assert set(modes().values()) == {0o700, 0o600}

    Path(".tune").chmod(0o770)
    Path(".tune/tune.db").chmod(0o660)
    assert [each.name for each in api.list_studies()] == [study.name]
    assert (modes()[".tune"], modes()[".tune/tune.db"]) == (0o770, 0o660)
