"""Postgres as it is deployed: behind a pooler, with TLS, in an old encoding, and with a standby."""

import concurrent.futures
import threading

import pytest

from tests.support.by_hand import carry_out, end, run_next, take
from tests.support.commands import need, wait_for
from tests.support.postgres import PASSWORD, PgBouncer, Postgres, find_pgbouncer, free_port
from tests.support.scripted import paying
from tune import InputError
from tune.storage import connecting, runs
from tune.storage.outages import DatabaseAway, retry_on_outage
from tune.storage.url import displayed, resolve_url

pytestmark = pytest.mark.slow


def connect(url):
    """As a worker does, which waits after DatabaseAway and leaves after an InputError."""
    connecting.connect(resolve_url(url)).close()


def test_more_workers_than_a_pooler_has_connections_share_an_empty_database(
    postgres, postgres_url, scripted_on
):
    need(find_pgbouncer(), "PgBouncer was not found. Install it: apt install pgbouncer")
    with PgBouncer(postgres, default_pool_size=3) as pooler, concurrent.futures.ThreadPoolExecutor(6) as pool:
        url = pooler.url_for(postgres_url)
        workers = list(pool.map(scripted_on, [url] * 6))
        study = workers[0].submit(paying(1, 2, 3, 4, 5, 6, confirm={"runs": 2, "holdout": 2}))
        list(pool.map(lambda worker: worker.work(), workers))
        assert (study.status().confirmed.scores, len(study.runs())) == ([6, 6], 10)


def test_opening_a_database_holds_one_of_a_poolers_connections_at_a_time(postgres, postgres_url, scripted_on):
    need(find_pgbouncer(), "PgBouncer was not found. Install it: apt install pgbouncer")
    scripted_on(postgres_url)
    with PgBouncer(postgres, default_pool_size=1, query_wait_timeout=10) as pooler:
        assert scripted_on(pooler.url_for(postgres_url))(paying(1)).status().state == "finished"


def test_optunas_tables_of_another_version_are_refused(postgres, postgres_url, scripted_on):
    scripted_on(postgres_url)
    postgres.sql("UPDATE alembic_version SET version_num = 'v9'", postgres_url.rpartition("/")[2])
    with pytest.raises(InputError, match="no longer compatible with the table schema"):
        scripted_on(postgres_url)


@pytest.mark.parametrize(("encoding", "stored"), [("SQL_ASCII", "é ≥ 1"), ("LATIN1", "é ? 1")])
def test_a_run_ends_with_its_reason_in_any_encoding(postgres, scripted_on, encoding, stored):
    search = scripted_on(postgres.new_database(f"ENCODING '{encoding}' TEMPLATE template0"))
    study = search.submit(paying(1))
    end(search, take(search), "crashed", "é ≥ 1")
    assert take(search) is None
    assert (study.trials()[0].reason, study.status().state) == (stored, "finished")


def test_a_value_that_cannot_be_stored_is_no_outage(scripted_on, any_url):
    search = scripted_on(any_url)
    search.submit(paying(1))
    with pytest.raises(Exception, match="not JSON serializable") as failure:
        runs.update(search.db, take(search).run.id, rewards=[object()])
    assert not isinstance(failure.value, DatabaseAway)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sslmode=require", "does not support SSL"),
        ("sslmode=sometimes", "invalid sslmode"),
        ("pool_size=3", "invalid connection option"),
        ("options=-c%20no_such_setting%3D1", "unrecognized configuration parameter"),
        ("channel_binding=require", "channel binding"),
    ],
)
def test_what_cannot_pass_fails_at_once_with_its_cause(postgres_url, query, cause):
    with pytest.raises(InputError, match=cause):
        connect(f"{postgres_url}?{query}")


def test_a_server_that_is_not_up_yet_is_waited_for():
    with pytest.raises(DatabaseAway, match="Connection refused"):
        connect(f"postgresql://tune@127.0.0.1:{free_port()},127.0.0.1:{free_port()}/tune")


def test_tls_needs_the_right_certificate_and_name(postgres, scripted_on, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # where libpq looks for a root certificate
    server = Postgres()
    certificate = server.offer_tls()
    with server:
        url = server.url("postgres", "localhost") + "?sslmode=verify-full"
        with pytest.raises(InputError, match="root certificate file"):
            connect(url)
        with pytest.raises(InputError, match="does not match host name"):
            connect(f"{url.replace('localhost', '127.0.0.1')}&sslrootcert={certificate}")
        assert scripted_on(f"{url}&sslrootcert={certificate}")(paying(4)).status().best.reward == 4


def test_a_connection_made_while_the_database_was_read_only_is_replaced(postgres, postgres_url, scripted_on):
    search, name = scripted_on(postgres_url), postgres_url.rpartition("/")[2]
    study = search.submit(paying(1))
    postgres.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    search.db.close()
    with pytest.raises(DatabaseAway, match="read-only"):
        take(search)
    postgres.sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    run_next(search)
    assert study.status().best.reward == 1


def test_a_study_goes_on_when_a_standby_is_promoted_under_it(postgres, scripted_on):
    with Postgres() as primary, Postgres().follow(primary) as standby:
        hosts = f"127.0.0.1:{standby.port},127.0.0.1:{primary.port}"
        search = scripted_on(f"postgresql://tune:{PASSWORD}@{hosts}/postgres")
        study = search.submit(paying(1, 2, 3))
        run_next(search)
        held = take(search)
        primary.stop()  # which waits for the standby to have it all
        finishing = threading.Thread(target=carry_out, args=(search, held))
        finishing.start()
        with pytest.raises(DatabaseAway, match="read-only"):
            study.status()
        standby.promote()
        wait_for(lambda: not finishing.is_alive())
        search.work()
        assert [trial.cost for trial in retry_on_outage(study.trials)] == [-1, -2, -3]


@pytest.mark.parametrize("user", ["", "me:p@s,s@"])
def test_a_list_of_hosts_is_read_as_libpq_reads_it(user):
    url = resolve_url(f"postgresql://{user}one:5433,[::1],three:6432/tune?sslmode=require")
    assert url.query == {"host": "one,::1,three", "port": "5433,5432,6432", "sslmode": "require"}
    assert (url.database, url.password) == ("tune", "p@s,s" if user else None)
    assert "s,s" not in displayed(url)
