"""URLs, the schema, and the ledger's promises, on real databases."""

import concurrent.futures
import contextlib
import dataclasses
import sqlite3
import time
from urllib.parse import quote

import pytest
from optuna.trial import TrialState
from sqlalchemy import event

from tests.support.postgres import PASSWORD, free_port
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune import InputError, TuneError
from tune.results.listing import list_trials
from tune.runtime.lifecycle.claim import claim
from tune.runtime.lifecycle.endings import Ending, end_attempt, sweep
from tune.storage import attempts, runs, studies, tables, trials, workers
from tune.storage.connecting import open_database
from tune.storage.outages import retry_on_outage
from tune.storage.url import resolve_url
from tune.study.bundling import Manifest
from tune.study.loading import load_study


def create(db, budget):
    space = load_study(tiny(budget={"trials": budget})).space
    return studies.create_study(db, "s", space, Manifest(), versions={}, queue=[])


def end(db, claimed, outcome, reason=None):
    if outcome == "completed":
        runs.update(db, claimed.run.id, rewards=[1.0])
    return end_attempt(db, claimed.attempt, Ending(outcome, reason))


def beat(db, worker, grace=60):
    workers.beat(db, worker, host="h", pid=1, grace_seconds=grace, refusals={})


@pytest.mark.parametrize("escape", [str, lambda text: quote(text, safe="")])
def test_any_password_works_and_is_never_shown(postgres, postgres_url, escape, request):
    password, role = "p{a}s@s/w:rd?#", f"odd{request.node.callspec.indices['escape']}"
    postgres.sql(f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD '{password}'")
    url = postgres_url.replace(f"postgresql://tune:{PASSWORD}", f"postgres://{role}:{escape(password)}")
    with open_database(url) as db:
        assert studies.list_studies(db) == []
        assert f"{role}:***@127.0.0.1" in db.name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda url: url.replace(PASSWORD, f"wrong@{PASSWORD}"), "password authentication failed"),
        (
            lambda url: url.replace(f":{PASSWORD}", "") + f"?password=wrong{PASSWORD}",
            "password authentication failed",
        ),
        (lambda url: url + "_gone", "does not exist"),
        (lambda url: f"postgresql://tune:{PASSWORD}@127.0.0.1:{free_port()}/tune", "Connection refused"),
        (lambda url: f"postgresql://tune:{PASSWORD}@127.0.0.1:port/tune", "not a valid URL"),
        (lambda url: url.replace("://", ":/"), "not a valid URL"),
        (lambda url: url.replace("postgresql", "mysql"), "'mysql', which tune does not support"),
        (lambda url: "sqlite://", "needs a file"),
    ],
)
def test_a_wrong_url_is_named_without_its_password(postgres_url, change, message):
    with pytest.raises(InputError, match=message) as refusal:
        open_database(change(postgres_url))
    assert PASSWORD not in str(refusal.value)


def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path):
    (tmp_path / "notes.db").write_text("notes " * 100)
    with pytest.raises(InputError, match="not a database"):
        open_database("sqlite:///notes.db")
    assert (tmp_path / "notes.db").read_text() == "notes " * 100


def test_a_newer_schema_is_refused_on_opening_and_stops_a_running_worker(scripted_on, any_url):
    search = scripted_on(any_url)
    search.submit(paying(1, 2))

    def migrate_meanwhile(*_):
        with contextlib.suppress(TuneError), search.db.transaction() as connection:
            connection.execute(tables.schema.update().values(version=99, release="7.1.0"))
            connection.exec_driver_sql("ALTER TABLE tune_runs RENAME COLUMN rewards TO scores")
        return 1

    search.launcher.script = migrate_meanwhile
    for action in (search.work, lambda: open_database(any_url)):
        with pytest.raises(TuneError, match=r"schema version 99.*Upgrade tune to 7\.1\.0 or later"):
            action()


def test_an_old_sqlite_is_named_with_the_version_needed(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(InputError, match=r"needs SQLite 3\.35 or later"):
        open_database(None, create=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("budget", "claimants"), [(10, 4), (2, 8)])
def test_the_budget_is_exact_across_claimants(db, budget, claimants):
    study = create(db, budget)

    def work(worker):
        while claimed := claim(db, study, f"w{worker}"):
            end(db, claimed, "pruned")

    with concurrent.futures.ThreadPoolExecutor(claimants) as pool:
        list(pool.map(work, range(claimants)))
    assert [trial.number for trial in db.optuna.get_all_trials(study.optuna_id)] == list(range(budget))


def test_repeating_a_claim_or_a_result_whose_reply_was_lost_changes_nothing(db):
    study = create(db, 5)
    claimed = claim(db, study, "w")
    assert claim(db, study, "w").attempt == claimed.attempt
    for _ in range(2):
        assert end(db, claimed, "completed") == "completed"
    assert [trial.value for trial in db.optuna.get_all_trials(study.optuna_id)] == [-1]


def test_a_transaction_that_fails_leaves_no_optuna_trial_behind(db):
    study = create(db, 5)
    with pytest.raises(ZeroDivisionError), db.transaction():
        claim(db, study, "w")
        _ = 1 / 0
    assert db.optuna.get_all_trials(study.optuna_id) == runs.all_of(db, study.id) == []


def test_a_config_runs_again_twice_and_interruptions_are_free(db):
    study = create(db, 1)
    for outcome in ["lost", "interrupted", "lost", "interrupted", "lost"]:
        end(db, claim(db, study, "w"), outcome, "it went")
    assert claim(db, study, "w") is None
    last = list_trials(db, study)[-1]
    assert (last.outcome, last.number, last.retry_of) == ("crashed", 4, 3)
    assert len(trials.all_of(db, study.id)) == len(runs.all_of(db, study.id)) == 1
    assert "lost 3 times" in last.reason


def test_trials_without_their_configs_are_otherwise_the_same(scripted_on, any_url):
    study = scripted_on(any_url)(paying(1, 2))
    assert all(trial.config["seed"] == trial.seed is not None for trial in study.trials())
    assert study.trials(configs=False) == [
        dataclasses.replace(trial, config=None) for trial in study.trials()
    ]


def test_a_sweep_takes_only_silent_workers_runs_and_a_late_result_is_dropped(db):
    study = create(db, 2)
    beat(db, "silent", grace=0.01)
    beat(db, "alive")
    lost = claim(db, study, "silent")
    claim(db, study, "alive")
    time.sleep(0.05)
    assert sweep(db, connected_seconds=0) == []  # as just after an outage
    assert sweep(db, connected_seconds=600) == [lost.attempt]
    assert end(db, lost, "completed") == "lost"
    assert [trial.state for trial in db.optuna.get_all_trials(study.optuna_id)] == [
        TrialState.FAIL,
        TrialState.RUNNING,
    ]


def test_a_trial_ended_by_another_client_settles_its_slot(db):
    study = create(db, 1)
    claimed = claim(db, study, "w")
    db.optuna.set_trial_state_values(claimed.attempt.optuna_id, TrialState.FAIL)
    assert not attempts.is_wanted(db, claimed.attempt)
    assert end(db, claimed, "interrupted") == "pruned"
    assert claim(db, study, "w") is None


def test_a_reason_with_any_characters_is_stored(db):
    claimed = claim(db, create(db, 1), "w")
    end(db, claimed, "crashed", "a\0b\udc80'; --" + "x" * 9000)
    assert runs.get(db, claimed.run.id).reason.startswith("ab?'; --x")


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement", ["INSERT INTO trials", "SELECT trials.trial_id", "INSERT INTO tune_runs"]
)
def test_a_connection_cut_inside_optuna_counts_as_an_outage(postgres, postgres_url, statement):
    with open_database(postgres_url) as db:
        study = create(db, 1)
        cuts = []

        @event.listens_for(db.engine, "before_cursor_execute")
        def cut_once(connection, cursor, text, *_):
            if text.startswith(statement) and not cuts:
                pid = cursor.connection.get_backend_pid()
                cuts.append(postgres.sql(f"SELECT pg_terminate_backend({pid}, 10000)"))

        assert retry_on_outage(lambda: claim(db, study, "w")).attempt.number == 0
        assert len(cuts) == len(db.optuna.get_all_trials(study.optuna_id)) == 1


@pytest.mark.parametrize("user", ["", "me@", "me:pw@"])
def test_an_at_sign_in_the_query_is_not_the_end_of_a_password(user):
    url = resolve_url(f"postgresql://{user}db:5432/tune?password=p@ss")
    assert (url.host, url.query["password"]) == ("db", "p@ss")
