"""Creating, resuming, confirming and deleting studies."""

import io
import statistics
import zipfile

import optuna
import pytest
from sqlalchemy import event, func, select

from tests.support.envs import read_log
from tests.support.studies import tiny, toy_env
from tune import InputError, TuneError
from tune.config.files.yaml_io import dump_yaml
from tune.search.results.summary import plan_line
from tune.storage import studies, tables
from tune.storage.artifacts import kept as artifacts


def paying(*pays, **changes):
    """A study whose trials score five times these values, in this order."""
    changes = {"budget": {"trials": len(pays), "timesteps": 64}} | changes
    return tiny(
        env=toy_env("Toy", pay={"int": [1, 9]}), enqueue=[{"env.kwargs.pay": pay} for pay in pays], **changes
    )


def optuna_trials(search, name):
    return optuna.load_study(study_name=name, storage=search.db.optuna).trials


def test_starting_again_adds_nothing_and_raising_trials_adds_the_difference(search):
    assert len(search(tiny()).trials()) == 3
    assert len(search(tiny(sampler="tpe", engine="auto")).trials()) == 3  # defaults spelt out are no change
    assert search(tiny(budget={"trials": 2})).status().budget == 3
    assert len(search(tiny(budget={"trials": 5})).trials()) == 5


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (
            {"params": {"n_steps": {"choice": [16, 32, 64]}}},
            'n_steps: {"choice": [16, 32]} -> {"choice": [16, 32, 64]}',
        ),
        (
            {"env": "Acrobot-v1", "params": {"n_steps": {"choice": [16, 32]}}},
            'env.id: "CartPole-v1" -> "Acrobot-v1"',
        ),
    ],
)
def test_a_changed_study_is_refused_with_the_difference_and_the_way_forward(search, change, shown):
    study = search.submit(tiny(params={"n_steps": {"choice": [16, 32]}}))
    with pytest.raises(InputError) as refusal:
        search.submit(tiny(**change))
    assert shown in str(refusal.value)
    assert "--name NEW" in str(refusal.value)
    assert study.trials() == []


def test_a_halted_study_resumes(search):
    crashing = tiny(env=toy_env("Toy", fault={"choice": ["exception", "none"]}), budget={"trials": 4})
    crashing["enqueue"] = [{"env.kwargs.fault": fault} for fault in ["exception"] * 3 + ["none"]]
    assert search(crashing).status().state == "halted"
    status = search(crashing).status()
    assert (status.state, status.outcomes["crashed"], status.outcomes["completed"]) == ("finished", 3, 1)


def test_a_study_with_no_completed_trial_says_so(search):
    study = search(tiny(env=toy_env("Toy", fault="nan"), budget={"trials": 2}))
    with pytest.raises(TuneError, match=r"No trial completed \(2 crashed\).*env fault"):
        study.run(workers=0)
    with pytest.raises(TuneError, match="no completed trial to export"):
        study.export("best.yaml")


@pytest.mark.parametrize(
    ("budget", "confirm", "plan"),
    [
        ({"trials": 30}, True, "30 trials, then 11 extra runs to confirm the winner."),
        ({"trials": 30}, False, "30 trials."),
        ({"trials": None, "hours": 1}, {"runs": 2}, "allow, then 7 extra runs to confirm the winner."),
        (
            {"trials": None, "hours": 1},
            True,
            "5 extra runs to confirm the winner, and one more for every 5 new trials.",
        ),
    ],
)
def test_the_cost_of_confirmation_is_stated_at_the_outset(search, budget, confirm, plan):
    study = search.submit(tiny(budget=budget, confirm=confirm))
    assert plan_line(study.status(), study._stored()).endswith(plan)


def test_hours_end_the_search(search):
    status = search(tiny(budget={"trials": None, "hours": 1e-9})).status()
    assert (status.state, status.budget, status.trials_done) == ("finished", None, 1)


def test_from_queues_the_old_best_configs_that_still_fit(search):
    search(paying(9, 3, 7, 5), "old")
    narrower = tiny(env=toy_env("Toy", pay={"int": [1, 7]}), params={"gamma": {"uniform": [0.5, 0.6]}})
    trials = search(narrower, "new", from_study="old").trials()
    assert [trial.params["env.kwargs.pay"] for trial in trials] == [7, 5, 3]
    assert all(0.5 <= trial.params["gamma"] <= 0.6 for trial in trials)


def test_another_optuna_client_can_enqueue(search):
    study = search.submit(tiny(budget={"trials": 2}))
    optuna.load_study(study_name="study", storage=search.db.optuna).enqueue_trial({"learning_rate": 0.00123})
    search.work()
    assert [trial.params["learning_rate"] == 0.00123 for trial in study.trials()] == [True, False]


def test_an_optuna_study_of_another_program_is_left_alone(search):
    optuna.create_study(study_name="study", storage=search.db.optuna, direction="maximize")
    with pytest.raises(InputError, match="tune did not create"):
        search.submit(tiny())


def test_only_the_best_few_keep_their_agents_as_optuna_artifacts(searcher_on, any_url):
    search = searcher_on(any_url)
    study = search(paying(1, 5, 2, 9, 3, keep={"agents": 2}))
    metas = {
        trial.number: optuna.artifacts.get_all_artifact_meta(trial, storage=search.db.optuna)
        for trial in optuna_trials(search, "study")
    }
    assert [number for number in metas if metas[number]] == [1, 3]
    content = artifacts.ArtifactStore(search.db).open_reader(metas[3][0].artifact_id).read()
    assert "model.zip" in zipfile.ZipFile(io.BytesIO(content)).namelist()
    with search.db.reading() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.artifacts)) == 2
    with pytest.raises(TuneError, match="only the best 2"):
        study.export_model("run", trial=0)


def test_an_oversized_agent_does_not_cost_the_result(search, monkeypatch, caplog):
    monkeypatch.setattr(artifacts, "MAX_BYTES", 1000)
    assert search(paying(4)).status().best.reward == 20
    assert "The agent of trial 0 was not stored" in caplog.text


def test_a_full_disk_does_not_cost_the_result(search, caplog):
    study = search.submit(paying(4, params={"policy_kwargs": {"net_arch": [256, 256]}}))
    with search.db.reading() as connection:
        pages = connection.exec_driver_sql("PRAGMA page_count").scalar() + 30
    event.listen(search.db.engine, "connect", lambda link, _: link.execute(f"PRAGMA max_page_count={pages}"))
    search.db.engine.dispose()
    search.work()
    assert study.status().best.reward == 20
    assert "no space left" in caplog.text


def test_delete_removes_everything_and_frees_the_name(searcher_on, any_url):
    search = searcher_on(any_url)
    search(paying(1, 2, confirm={"runs": 1, "holdout": 1}))
    studies.delete_study(search.db, studies.require_study(search.db, "study"))
    assert search.db.optuna.get_all_studies() == []
    with search.db.reading() as connection:
        for table in (tables.studies, tables.runs, tables.artifacts, tables.files):
            assert connection.scalar(select(func.count()).select_from(table)) == 0
    assert search(paying(3)).status().best.reward == 15


def test_confirmation_is_apart_from_the_search_and_uses_new_seeds(searcher_on, any_url, tmp_path):
    search, log = searcher_on(any_url), tmp_path / "log"
    holdout_env = {"kwargs": {"length": 10, "split": "holdout", "log": str(log)}}
    study = search(paying(2, 8, 4, confirm={"runs": 2, "holdout": 3}, holdout_env=holdout_env))
    status, extra = study.status(), optuna_trials(search, "study (confirmation)")
    assert (len(study.trials()), status.trials_done, status.extra_runs_done) == (3, 3, 5)
    assert [trial.user_attrs["phase"] for trial in extra] == ["confirm"] * 2 + ["holdout"] * 3
    assert len({trial.user_attrs["seed"] for trial in extra} | {trial.seed for trial in study.trials()}) == 8
    assert (status.confirmed.trial, status.confirmed.scores) == (
        1,
        [80, 80, 80],
    )  # the holdout env's ten steps
    episode_seeds = [event["seed"] for event in read_log(log, "reset")]
    assert len(set(episode_seeds[-6:]) - {1_000_000, 1_000_001}) == 6  # the earlier ones are the checks'
    assert study.export("best.yaml") == "trial 1, the confirmed winner"


def test_confirm_later_adds_runs_and_compares_with_a_baseline(search, tmp_path):
    study = search(paying(2, 8))
    assert study.status().confirmed is None
    assert "not confirmed" in study.export("best.yaml")
    (tmp_path / "old.yaml").write_text(
        dump_yaml({"algo": "a2c", "env": {"kwargs": {"pay": 3}}, "params": {}})
    )
    study.confirm(runs=1, holdout=2, baseline="old.yaml", workers=0)
    search.work()
    confirmed = study.status().confirmed
    assert (confirmed.scores, confirmed.baseline.scores, confirmed.verdict) == ([40, 40], [15, 15], "better")

    (tmp_path / "old.yaml").write_text(dump_yaml({"env": {"kwargs": {"pay": 9}}, "params": {"n_steps": 32}}))
    study.confirm(runs=2, baseline="old.yaml", workers=0)
    search.work()
    phases = [trial.user_attrs["phase"] for trial in optuna_trials(search, "study (confirmation)")]
    assert (phases.count("confirm"), phases.count("holdout"), len(study.trials())) == (3, 2, 2)
    assert (study.status().confirmed.baseline.scores, study.status().confirmed.verdict) == ([45, 45], "worse")


def test_raising_trials_after_confirmation_chooses_the_winner_again(search):
    queued = paying(2, 3, 9, confirm={"runs": 1, "holdout": 1})
    assert search(queued, overrides=["budget.trials=2"]).status().confirmed.trial == 1
    confirmed = search(queued).status().confirmed
    assert (confirmed.trial, confirmed.scores) == (2, [45])


def test_on_pure_noise_the_confirmed_score_is_honest(search):
    noise = toy_env("Toy", pay=0, noise=1)
    budget, evaluation = {"trials": 30, "timesteps": 256}, {"count": 4, "episodes": 10}
    status = search(
        tiny(env=noise, budget=budget, evaluation=evaluation, confirm=True, pruner="auto")
    ).status()
    low, high = status.confirmed.interval
    assert low <= 0 <= high
    assert status.confirmed.mean == pytest.approx(statistics.fmean(status.confirmed.scores))
    assert (
        abs(status.confirmed.mean) < 3 * (5 / 10 / 5) ** 0.5
    )  # three standard errors: 5 steps, 10 episodes, 5 runs
    assert status.extra_runs_done == 6 + 5


def test_reordering_a_choices_labels_changes_nothing(search):
    search(tiny(params={"gamma": {"choice": {"a": 0.9, "b": 0.99}}}, budget={"trials": 1}))
    study = search(tiny(params={"gamma": {"choice": {"b": 0.99, "a": 0.9}}}, budget={"trials": 2}))
    assert study.status().outcomes["completed"] == 2


def test_a_winner_with_no_holdout_score_is_a_failure(search):
    holdout_env = {"kwargs": {"fault": "exception", "fault_at": 20, "length": 30}}
    study = search(paying(1, confirm={"holdout": 1}, holdout_env=holdout_env))
    with pytest.raises(TuneError, match=r"No holdout run.*RuntimeError"):
        study.run(workers=0)
