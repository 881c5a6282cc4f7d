"""Our direct reads and writes of Optuna's tables, against Optuna's own."""

import math

import optuna
import optuna_dashboard
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tune.storage.optuna import dashboard, session
from tune.storage.optuna import trials as optuna_trials
from tune.storage.optuna.history import TrialHistory

PARAMS = {
    "rate": (FloatDistribution(1e-5, 1.0, log=True), 0.00123456789012345),
    "steps": (IntDistribution(16, 2048, log=True), 256),
    "it's: 100%": (CategoricalDistribution([None, True, "wide", 0.5]), "wide"),
}


def seen(trials):
    """As text, so that NaN equals NaN."""
    return [
        (
            (trial._trial_id, trial.number, trial.state, trial.value),
            (trial.params, trial.distributions, trial.system_attrs),
            repr(sorted(trial.intermediate_values.items())),
        )
        for trial in trials
    ]


def test_the_schema_version_that_we_expect_is_optunas(db):
    assert db.optuna.get_head_version() == session.SCHEMA_VERSION


def test_the_history_follows_a_study_as_optuna_reads_it(db):
    other, study = (optuna.create_study(storage=db.optuna) for _ in range(2))
    history = TrialHistory(db, study._study_id)
    space = {name: distribution for name, (distribution, _) in PARAMS.items()}
    trials = []
    changes = [
        lambda: None,
        lambda: trials.extend(study.ask(space) for _ in range(4)),
        lambda: other.ask(space),
        lambda: [trials[0].report(value, step) for step, value in enumerate([1.5, math.nan, -math.inf])],
        lambda: study.tell(trials[3], math.inf),
        lambda: study.enqueue_trial({"steps": 32}),
        lambda: trials[1].suggest_float("late", 0, 1),
        lambda: study.tell(trials[0], state=TrialState.PRUNED),
        lambda: study.tell(trials[2], state=TrialState.FAIL),
        lambda: study.tell(study.ask(space), -0.1),
        lambda: study.tell(trials[1], 3.0),
    ]
    for change in changes:
        change()
        assert seen(history.trials()) == seen(db.optuna.get_all_trials(study._study_id))
    assert [trial.value for trial in history.trials()] == [-math.inf, 3.0, None, math.inf, -0.1]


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
