"""Our direct reads and writes of Optuna's tables, against Optuna's own."""

import math

import optuna
import optuna_dashboard
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tests.support.by_hand import end, run_next, take
from tests.support.scripted import paying
from tune.storage import optuna_session
from tune.storage.history import StoredHistory
from tune.storage.optuna import dashboard
from tune.storage.optuna import trials as optuna_trials

PARAMS = {
    "rate": (FloatDistribution(1e-5, 1.0, log=True), 0.00123456789012345),
    "steps": (IntDistribution(16, 2048, log=True), 256),
    "it's: 100%": (CategoricalDistribution([None, True, "wide", 0.5]), "wide"),
}


def test_the_schema_version_that_we_expect_is_optunas(db):
    assert db.optuna.get_head_version() == optuna_session.SCHEMA_VERSION


def test_the_history_follows_the_ledger_and_what_other_clients_add(scripted_on, any_url):
    search = scripted_on(any_url)
    stored = search.submit(paying(7, budget={"trials": 3}))._stored()
    theirs = optuna.load_study(study_name="study", storage=search.db.optuna)
    history, asked = StoredHistory(search.db, stored), []
    changes = [
        lambda: asked.append(theirs.ask({"env.kwargs.pay": FloatDistribution(-1000, 1000)})),
        lambda: theirs.enqueue_trial({"env.kwargs.pay": 3.0}),
        lambda: end(search, take(search), "lost"),
        lambda: [asked[0].report(cost, step) for step, cost in enumerate([-1.5, math.nan, -2.0])],
        lambda: run_next(search, 2),
        lambda: theirs.tell(asked[0], -2.0),
    ]
    for change in changes:
        change()
        fresh = StoredHistory(search.db, stored)
        assert (history.trials(), history.runs()) == (fresh.trials(), fresh.runs())
    assert [(trial.number, trial.rewards, trial.cost, trial.cpu_seconds) for trial in history.trials()] == [
        (0, [1.5, 2], -2, None),
        (1, [3, 3], -3, 2),
        (3, [7, 7], -7, 2),
    ]
    assert [run.trial for run in history.runs()] == [3, 1, 0]


def test_optuna_reads_what_we_write_and_a_repeated_write_replaces_it(db):
    study = optuna.create_study(storage=db.optuna)
    trial_id = study.ask()._trial_id
    for cost, note in ((1.0, "first"), (-0.1234567890123456, {"text": "it's: 100%"})):
        optuna_trials.set_params(db, trial_id, PARAMS)
        optuna_trials.set_curve(db, trial_id, [cost])
        optuna_trials.set_attributes(db, trial_id, {"note": note, "kept": 7 if cost > 0 else None})
    optuna_trials.set_params(db, trial_id, {})
    trial = db.optuna.get_trial(trial_id)
    assert {name: (trial.distributions[name], value) for name, value in trial.params.items()} == PARAMS
    assert trial.intermediate_values == {1: cost}
    assert trial.user_attrs == {"note": note, "kept": 7}


def test_notes_are_stored_as_the_dashboard_stores_them(db):
    ours, theirs = (optuna.create_study(storage=db.optuna) for _ in range(2))
    assert dashboard.read_note(db, ours._study_id) == ("", None)
    for text in ("short", "".join(f"línea {n}\n" for n in range(3000)), "x" * 2045, "", "again"):
        dashboard.save_note(db, ours._study_id, text, ["line"])
        optuna_dashboard.save_note(theirs, text)
        stored, expected = (db.optuna.get_study_system_attrs(each._study_id) for each in (ours, theirs))
        assert stored == expected | {"tune:note": ["line"]}
        assert dashboard.read_note(db, theirs._study_id)[0] == optuna_dashboard.get_note(ours) == text
