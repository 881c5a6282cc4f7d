import contextlib
import os
import subprocess

import pytest

from tests.support.commands import TUNE, need
from tests.support.postgres import INSTALL_HINT, Postgres, find_binaries
from tune.core.machine import single_threaded

os.environ.update(single_threaded())


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Each test runs in its own folder, and never sees the developer's database."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNE_STORAGE", raising=False)
    monkeypatch.delenv("TUNE_ARTIFACTS", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def postgres():
    need(find_binaries(), INSTALL_HINT)
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/tune.db"


@pytest.fixture(params=["postgres_url", "sqlite_url"], ids=["postgres", "sqlite"])
def any_url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def db(any_url):
    from tune.storage.connecting import open_database

    with open_database(any_url, create=True, connections=8) as opened:
        yield opened


@pytest.fixture(scope="session")
def fork_server():
    """Shared, so that torch is imported once for all the tests that train."""
    from tests.support.fork_server import SHARED_SERVER

    return SHARED_SERVER


@pytest.fixture
def searcher_with():
    from tests.support.studies import Searcher
    from tune.storage.connecting import open_database

    with contextlib.ExitStack() as stack:
        yield lambda url, launcher: Searcher(stack.enter_context(open_database(url, create=True)), launcher)


@pytest.fixture
def searcher_on(searcher_with, fork_server):
    """`searcher_on(url)(study)` submits a study, works on it to its end and returns a `tune.Study`."""
    return lambda url: searcher_with(url, fork_server)


@pytest.fixture
def scripted_on(searcher_with):
    """The same, with a launcher that trains nothing."""
    from tests.support.scripted import ScriptedLauncher

    return lambda url: searcher_with(url, ScriptedLauncher())


@pytest.fixture
def scripted(scripted_on, sqlite_url):
    return scripted_on(sqlite_url)


@pytest.fixture
def search(searcher_on, sqlite_url):
    """Real training, on the SQLite database at `sqlite_url`."""
    return searcher_on(sqlite_url)


@pytest.fixture
def dashboard_on():
    """`dashboard_on(db)` serves the dashboard from this process, and returns its URL."""
    from tests.support.browser import serving

    with contextlib.ExitStack() as stack:
        yield lambda db, **options: stack.enter_context(serving(db, **options))


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium

    with chromium() as opened:
        yield opened


@pytest.fixture
def spawn(tmp_path):
    """Start `tune` in the background. Its output goes to the file `process.log`, and it ends with the test."""
    started = []

    def start(*arguments, env=None, **options):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*TUNE, *map(str, arguments)],
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **options,
            )
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
