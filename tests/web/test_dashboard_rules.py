"""Who may read the dashboard and what they may change, over real HTTP and on real studies."""

import io
import zipfile

import pytest

from tests.support.browser import fetch, without_key
from tests.support.studies import tiny, toy_env
from tune.core.errors import InputError
from tune.results import note
from tune.storage import studies
from tune.web.server import serve


def paying(*pays, **changes):
    """A study whose trials score five times these."""
    return tiny(
        env=toy_env("Toy", pay={"uniform": [0, 10]}),
        enqueue=[{"env.kwargs.pay": pay} for pay in pays],
        budget={"trials": len(pays), "timesteps": 64},
        **changes,
    )


def trials_in(url, study_id=1):
    return fetch(f"{url}/api/studies/{study_id}").body["trials"]


def names_in(url):
    return [study["study_name"] for study in fetch(f"{url}/api/studies").body["study_summaries"]]


def test_only_our_own_names_and_pages_are_answered(search, dashboard_on):
    url = dashboard_on(search.db, allow_edits=True)
    answered = [
        {},
        {"Host": "localhost:9000"},  # through a tunnel
        {"Host": "Tune.Example."},
        {"Host": "[::1]:8080"},
        {"Host": "192.0.2.7"},
        {"Origin": without_key(url)},
        {"Sec_Fetch_Site": "none"},
        {"Sec_Fetch_Site": "same-origin", "Origin": "https://proxy.example"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"},  # a link
    ]
    refused = [
        {"Host": "rebound.example:8080", "Sec_Fetch_Site": "same-origin"},
        {"Host": "localhost.rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": ""},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "script"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "iframe"},
    ]
    for headers in answered:
        assert fetch(f"{url}/api/studies", **headers).status == 200, headers
    new = {"study_name": "new", "directions": ["minimize"]}
    for headers in refused:
        assert fetch(f"{url}/api/studies", **headers).status == 403, headers
    for headers in [*refused, answered[-1]]:
        assert fetch(f"{url}/api/studies", "POST", new, **headers).status == 403, headers
    assert names_in(url) == []
    assert fetch(f"{url}/api/studies", "POST", new, Origin=without_key(url)).status == 201
    assert "--allow-host" in fetch(f"{url}/dashboard", Host="rebound.example").body["reason"]


def test_every_path_needs_the_password(search, dashboard_on):
    password = "pä:ss word"
    url = dashboard_on(search.db, password=password)
    for path in ("/", "/assets/plotly.js", "/dashboard", "/api/studies", "/favicon.ico"):
        challenge = fetch(url + path)
        assert (challenge.status, challenge.headers["WWW-Authenticate"][:6]) == (401, "Basic ")
        assert fetch(url + path, password=password).status == 200
    for wrong in (
        {"password": ""},
        {"password": password[:-1]},
        {"Authorization": "Basic é"},
        {"Authorization": "x"},
    ):
        assert fetch(f"{url}/api/studies", **wrong).status == 401


def test_read_only_serves_trials_and_agents_and_changes_nothing(searcher_on, postgres_url, dashboard_on):
    search = searcher_on(postgres_url)
    search(paying(2))
    url = dashboard_on(search.db)
    before = fetch(f"{url}/api/studies/1").body
    (trial,) = before["trials"]
    assert (before["objective_names"], trial["values"]) == (["cost (negated best reward)"], [-10])
    agent_path = f"/artifacts/1/1/{trial['artifacts'][0]['artifact_id']}"
    agent = fetch(url + agent_path)
    assert "model.zip" in zipfile.ZipFile(io.BytesIO(agent.body)).namelist()
    assert "Access-Control-Allow-Origin" not in agent.headers
    assert (agent.headers["Cross-Origin-Resource-Policy"], agent.headers["X-Frame-Options"]) == (
        "same-origin",
        "DENY",
    )

    for method, path, body in [
        ("DELETE", "/api/studies/1", {}),
        ("POST", "/api/studies/1/rename", {"study_name": "other"}),
        ("PUT", "/api/studies/1/1/note", {"version": 1, "body": "text"}),
        ("DELETE", f"/api{agent_path}", {}),
    ]:
        answer = fetch(url + path, method, body)
        assert (answer.status, "--allow-edits" in answer.body["reason"]) == (403, True)
    assert fetch(f"{url}/api/studies/1").body == before


def test_edits_keep_a_study_whole(search, dashboard_on):
    study = search(paying(2, confirm={"holdout": 1}))
    url = dashboard_on(search.db, allow_edits=True)
    assert fetch(f"{url}/api/studies/1/1/note", "PUT", {"version": 1, "body": "mine"}).status == 200
    (trial,) = trials_in(url)
    assert trial["note"]["body"] == "mine"
    assert "Confirmed winner: trial 0" in fetch(f"{url}/api/studies/2").body["note"]["body"]

    for method, path in [
        ("POST", "/api/studies/1/rename"),
        ("POST", "/api/studies/1/rename/"),
        ("POST", "/api/studies/1/ren%FFame"),  # Bottle drops bytes that are not UTF-8
        ("DELETE", "/api/studies/2"),
        ("DELETE", f"/api/artifacts/1/1/{trial['artifacts'][0]['artifact_id']}"),
    ]:
        assert fetch(url + path, method, {"study_name": "other"}).status == 403, path
    assert names_in(url) == ["study (confirmation)", "study"]  # which the page shows backwards
    assert study.export_model("agent") == "trial 0, the confirmed winner"

    assert fetch(f"{url}/api/studies/1", "DELETE", {}).status == 200
    assert names_in(url) == []
    assert studies.list_studies(search.db) == []


@pytest.mark.slow
def test_agents_and_studies_that_are_gone_are_forgotten(search, dashboard_on):
    source = paying(1, 2, keep={"agents": 1})
    search(source, overrides=["budget.trials=1"])
    url = dashboard_on(search.db)
    assert [len(trial["artifacts"]) for trial in trials_in(url)] == [1]
    search(source)
    assert [len(trial["artifacts"]) for trial in trials_in(url)] == [0, 1]

    studies.delete_study(search.db, studies.require_study(search.db, "study"))
    search(paying(3))  # SQLite gives it the same ids
    assert [trial["values"] for trial in trials_in(url)] == [[-15]]


def test_a_fault_in_the_note_does_not_keep_a_study_from_ending(search, monkeypatch, caplog):
    monkeypatch.setattr(note, "read_advice", lambda *_: 1 / 0)
    monkeypatch.setattr(note.log, "handlers", [caplog.handler])
    assert search(paying(1)).status().state == "finished"
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("host", "allowed", "cause"),
    [
        ("0.0.0.0", [], "Set TUNE_DASHBOARD_PASSWORD"),
        ("::", [], "Set TUNE_DASHBOARD_PASSWORD"),
        ("0", [], "Set TUNE_DASHBOARD_PASSWORD"),
        ("a..b", [], "--host 'a..b' is not an address"),
        ("127.0.0.1", ["http://tune.example:80"], "--allow-host takes a name"),
    ],
)
def test_unsafe_or_wrong_options_are_refused_before_listening(host, allowed, cause, monkeypatch):
    monkeypatch.setenv("TUNE_DASHBOARD_PASSWORD", "")
    with pytest.raises(InputError, match=cause):
        serve(
            None,
            host,
            0,
            allowed_hosts=allowed,
            allow_edits=False,
            password_optional=False,
            announce=pytest.fail,
        )
