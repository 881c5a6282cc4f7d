"""Creating, confirming and deleting studies."""

import io
import json
import statistics
import zipfile
from pathlib import Path

import optuna
import pytest
from sqlalchemy import event, func, select

import tune
from tests.support import scripted as scripts
from tests.support.by_hand import carry_out, end, run_next, take
from tests.support.envs import read_log
from tests.support.studies import tiny, toy_env
from tune import InputError, TuneError
from tune.core.records import RunResult
from tune.results.summary import plan_line
from tune.storage import tables
from tune.storage.artifacts import kept, stores
from tune.storage.artifacts.store import ArtifactStore
from tune.study.merging import merge_documents
from tune.study.yaml_io import dump_yaml


def paying(*pays, **changes):
    """A study whose real trials score five times these values, in this order."""
    changes = {"budget": {"trials": len(pays), "timesteps": 64}} | changes
    return tiny(
        env=toy_env("Toy", pay={"int": [1, 9]}), enqueue=[{"env.kwargs.pay": pay} for pay in pays], **changes
    )


def lucky(config, evaluation):
    """Poor configs have one great evaluation, so the winner is not among the trials of lowest cost."""
    pay = config.env.kwargs["pay"]
    return pay + 100 * (pay < 5 and evaluation == 1)


LUCKY = {"evaluation": {"count": 20}, "keep": {"agents": 2}}


def pay_of_agent(study, folder, **options):
    study.export_model(folder, **options)
    return json.loads(Path(folder, "model.zip").read_text())["kwargs"]["pay"]


def optuna_trials(search, name):
    return optuna.load_study(study_name=name, storage=search.db.optuna).trials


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
        ({"trials": 30}, True, "30 trials, then 8 extra runs to confirm the winner."),
        ({"trials": 1}, {"runs": 0, "holdout": 1}, "1 trial, then 1 extra run to confirm the winner."),
        ({"trials": 30}, False, "30 trials."),
        ({"trials": None, "hours": 1}, {"runs": 2}, "allow, then 7 extra runs to confirm the winner."),
        (
            {"trials": None, "hours": 1},
            True,
            "5 extra runs to confirm the winner, and one more for every 10 new trials.",
        ),
    ],
)
def test_the_cost_of_confirmation_is_stated_at_the_outset(scripted, budget, confirm, plan):
    study = scripted.submit(tiny(budget=budget, confirm=confirm))
    assert plan_line(study.status(), study._stored()).endswith(plan)


def test_hours_end_the_search(scripted):
    status = scripted(tiny(budget={"trials": None, "hours": 1e-9})).status()
    assert (status.state, status.budget, status.trials_done) == ("finished", None, 1)


def test_from_queues_the_old_best_configs_that_still_fit(scripted):
    scripted(paying(9, 3, 7, 5), "old")
    narrower = tiny(env=toy_env("Toy", pay={"int": [1, 7]}), params={"gamma": {"uniform": [0.5, 0.6]}})
    trials = scripted(narrower, "new", from_study="old").trials()
    assert [trial.params["env.kwargs.pay"] for trial in trials] == [7, 5, 3]
    assert all(0.5 <= trial.params["gamma"] <= 0.6 for trial in trials)


def test_another_optuna_client_can_enqueue(scripted):
    study = scripted.submit(tiny(budget={"trials": 2}))
    optuna.load_study(study_name="study", storage=scripted.db.optuna).enqueue_trial(
        {"learning_rate": 0.00123}
    )
    scripted.work()
    assert [trial.params["learning_rate"] == 0.00123 for trial in study.trials()] == [True, False]


def test_an_optuna_study_of_another_program_is_left_alone(scripted):
    optuna.create_study(study_name="study", storage=scripted.db.optuna, direction="maximize")
    with pytest.raises(InputError, match="tune did not create"):
        scripted.submit(tiny())


def test_only_the_best_few_keep_their_agents_as_optuna_artifacts(searcher_on, any_url):
    search = searcher_on(any_url)
    study = search(paying(1, 5, 2, 9, 3, keep={"agents": 2}))
    metas = {
        trial.number: optuna.artifacts.get_all_artifact_meta(trial, storage=search.db.optuna)
        for trial in optuna_trials(search, "study")
    }
    assert [number for number in metas if metas[number]] == [1, 3]
    content = ArtifactStore(search.db).open_reader(metas[3][0].artifact_id).read()
    assert "model.zip" in zipfile.ZipFile(io.BytesIO(content)).namelist()
    with search.db.reading() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.artifacts)) == 2
    with pytest.raises(TuneError, match="only the best 2"):
        study.export_model("run", trial=0)


def test_an_oversized_agent_does_not_cost_the_result(search, monkeypatch, caplog):
    monkeypatch.setattr(stores, "MAX_BYTES_IN_DATABASE", 20_000)  # which its code fits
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


def test_delete_removes_everything_and_frees_the_name(scripted_on, any_url):
    search = scripted_on(any_url)
    search(paying(1, 2, confirm={"runs": 1, "holdout": 1})).delete()
    assert search.db.optuna.get_all_studies() == []
    with search.db.reading() as connection:
        for table in (
            tables.studies,
            tables.trials,
            tables.runs,
            tables.attempts,
            tables.artifacts,
            tables.files,
            tables.contents,
            tables.chunks,
        ):
            assert connection.scalar(select(func.count()).select_from(table)) == 0
    assert search(paying(3)).status().best.reward == 3


@pytest.mark.slow
def test_confirmation_is_apart_from_the_search_and_uses_new_seeds(searcher_on, any_url, tmp_path):
    search, log = searcher_on(any_url), tmp_path / "log"
    holdout_env = {"kwargs": {"length": 10, "split": "holdout", "log": str(log)}}
    study = search.submit(paying(2, 8, 4, confirm={"runs": 2, "holdout": 3}, holdout_env=holdout_env))
    episodes_of_the_check = len(read_log(log, "reset"))
    search.work()
    status, extra = study.status(), optuna_trials(search, "study (confirmation)")
    assert (len(study.trials()), status.trials_done, status.extra_runs_done) == (3, 3, 5)
    assert [trial.user_attrs["phase"] for trial in extra] == ["confirm"] * 2 + ["holdout"] * 3
    assert len({trial.user_attrs["seed"] for trial in extra} | {trial.seed for trial in study.trials()}) == 8
    assert (status.confirmed.trial, status.confirmed.scores) == (
        1,
        [80, 80, 80],
    )  # the holdout env's ten steps
    episode_seeds = [event["seed"] for event in read_log(log, "reset")]
    # After the worker's own check, each run plays two episodes, with its agent and with the references.
    assert len(set(episode_seeds[episodes_of_the_check + 1 :]) - {None, 1_000_000, 1_000_001}) == 6
    assert study.export("best.yaml") == "trial 1, the confirmed winner"


@pytest.mark.slow
def test_confirm_later_adds_runs_and_compares_with_a_baseline(search, tmp_path):
    study = search(merge_documents(paying(2, 8), {"env": {"kwargs": {"noise": 0.001}}}))
    assert study.status().confirmed is None
    assert "not confirmed" in study.export("best.yaml")
    (tmp_path / "old.yaml").write_text(
        dump_yaml({"algo": "a2c", "env": {"kwargs": {"pay": 3}}, "params": {}})
    )
    study.confirm(runs=1, holdout=2, baseline="old.yaml", workers=0)
    search.work()
    confirmed = study.status().confirmed
    assert confirmed.scores + confirmed.baseline.scores == pytest.approx([40, 40, 15, 15], abs=0.02)
    assert confirmed.verdict == "better"

    (tmp_path / "old.yaml").write_text(dump_yaml({"env": {"kwargs": {"pay": 9}}, "params": {"n_steps": 32}}))
    study.confirm(runs=2, baseline="old.yaml", workers=0)
    search.work()
    phases = [trial.user_attrs["phase"] for trial in optuna_trials(search, "study (confirmation)")]
    assert (phases.count("confirm"), phases.count("holdout"), len(study.trials())) == (3, 2, 2)
    assert study.status().confirmed.baseline.scores == pytest.approx([45, 45], abs=0.02)
    assert study.status().confirmed.verdict == "worse"


@pytest.mark.slow
def test_raising_trials_after_confirmation_chooses_the_winner_again(search):
    queued = paying(2, 3, 9, confirm={"runs": 1, "holdout": 1})
    assert search(queued, overrides=["budget.trials=2"]).status().confirmed.trial == 1
    confirmed = search(queued).status().confirmed
    assert (confirmed.trial, confirmed.scores) == (2, [45])


@pytest.mark.slow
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
    assert status.extra_runs_done == 3 + 5


def test_a_winner_with_no_holdout_score_is_a_failure(search):
    holdout_env = {"kwargs": {"fault": "exception", "fault_at": 20, "length": 30}}
    study = search(paying(1, confirm={"holdout": 1}, holdout_env=holdout_env))
    with pytest.raises(TuneError, match=r"No holdout run.*RuntimeError"):
        study.run(workers=0)


def test_a_new_winner_leaves_the_old_ones_agents(scripted):
    scripted.launcher.script = lucky
    source = scripts.paying(1, 2, 3, 8, 9, confirm={"runs": 1, "holdout": 2}, **LUCKY)
    study = scripted(source, overrides=["budget.trials=4"])
    assert (study.status().confirmed.trial, study.status().best.trial) == (3, 2)
    study.confirm(runs=1, workers=0)
    scripted.work()
    assert pay_of_agent(study, "again") == 8

    scripted.submit(source)
    while study.status().stage != "holdout":
        assert pay_of_agent(study, f"meanwhile{len(study.runs())}", trial=3) == 8
        claimed = take(scripted)
        if claimed.run.phase == "holdout":
            assert pay_of_agent(study, "named", trial=3) == 8
        carry_out(scripted, claimed)
    scripted.work()
    assert pay_of_agent(study, "new") == 9
    assert len(kept.holders(scripted.db, 1)["agent"]) == 2 + 2 + 2
    assert "agent" not in [run.phase for run in study.runs()]


@pytest.mark.parametrize(("score", "winner"), [("last", 0), ("tail", 1), ("mean", 2)])
def test_the_winner_is_chosen_by_the_studys_own_score(scripted, score, winner):
    curves = {1: [0, 0, 0, 0, 6], 2: [0, 0, 5, 5, 5], 3: [9, 9, 1, 1, 1], 4: [0, 6, 5, 4, 4]}
    scripted.launcher.script = lambda config, at: curves[config.env.kwargs["pay"]][at - 1]
    study = scripted(scripts.paying(*curves, evaluation={"count": 5, "score": score}, confirm={"runs": 2}))
    assert study.status().confirmed.trial == winner


def test_a_winner_with_no_holdout_run_gets_its_trials_agent(scripted):
    scripted.launcher.script = lucky
    study = scripted(scripts.paying(1, 2, 8, confirm={"runs": 0, "holdout": 0}, **LUCKY))
    searched, again = study.runs()[2:]
    assert (again.phase, again.trial, again.seed) == ("agent", 2, searched.seed)
    assert pay_of_agent(study, "agent") == 8
    assert study.status().extra_runs == study.status().extra_runs_done == 1


def test_a_winner_whose_agent_cannot_be_stored_is_not_trained_again(scripted, monkeypatch):
    monkeypatch.setattr(stores, "MAX_BYTES_IN_DATABASE", 20)
    study = scripted(scripts.paying(1, confirm={"holdout": 1}))
    assert [run.phase for run in study.runs()] == ["search", "holdout"]


def test_confirmation_runs_add_up_and_leave_the_setting_alone(scripted):
    study = scripted(scripts.paying(1, 2, confirm={"runs": 1, "holdout": 1}))
    study.confirm(runs=10, workers=0)
    run_next(scripted, 3)
    for added in (2, 0, None):
        study.confirm(runs=added, workers=0)
    scripted.work()
    assert [run.phase for run in study.runs()].count("confirm") == 1 + 10 + 2
    assert study._stored().space.settings.confirm.runs == 1


def test_runs_lists_every_training_with_its_steps_and_its_cpu_time(scripted):
    study = scripted.submit(scripts.paying(1, 2, confirm={"runs": 1, "holdout": 1, "baseline": "defaults"}))
    end(scripted, take(scripted), "lost")
    scripted.work()
    first, *_, holdout, baseline = listed = study.runs()
    assert [(run.phase, run.attempts) for run in listed] == [
        ("search", 2),
        *((phase, 1) for phase in ("search", "confirm", "holdout", "baseline")),
    ]
    assert (first.trial, first.outcome, first.rewards, first.steps) == (1, "completed", [1, 1], [128, 256])
    parts = (first.startup_cpu_seconds, first.training_cpu_seconds, first.evaluation_cpu_seconds)
    assert (first.cpu_seconds, parts) == (2, (0.25, 1.5, 0.25))
    assert (holdout.trial, holdout.holdout_score, baseline.trial) == (2, 2, 2)
    assert len({run.seed for run in listed}) == 5


def test_a_real_run_records_where_its_time_went(search):
    (run,) = search(paying(1)).runs()
    parts = (run.startup_cpu_seconds, run.training_cpu_seconds, run.evaluation_cpu_seconds)
    assert (run.steps, min(parts) > 0, sum(parts)) == (
        [64, 64],
        True,
        pytest.approx(run.cpu_seconds, abs=0.01),
    )


def test_the_checkpoint_of_a_run_that_is_never_tried_again_is_removed(scripted):
    study = scripted.submit(scripts.paying(1, 2, confirm={"holdout": 1}))
    run_next(scripted)
    scripted.launcher.script = lambda config, evaluation: RunResult("lost") if evaluation == 2 else 1
    run_next(scripted)
    study.stop()
    assert len(kept.holders(scripted.db, 1)["checkpoint"]) == 1
    scripted.launcher.script = scripts.pay_of
    study.confirm(workers=0)
    scripted.work()
    assert kept.holders(scripted.db, 1)["checkpoint"] == set()
    assert [run.outcome for run in study.runs()] == ["completed", "lost", "completed"]


def test_two_studies_keep_their_tensorboard_logs_apart(scripted):
    for name in ("a/../b", "a_.._b", "a/../b"):
        scripted(scripts.paying(1, keep={"tensorboard": "logs"}), name).delete()
    folders = [job.tensorboard for job in scripted.launcher.jobs]
    assert len(set(folders)) == 3
    assert {(folder.parent.parent, folder.name) for folder in folders} == {
        (Path("logs").resolve(), "search_0")
    }


def test_tune_touches_only_the_optuna_studies_that_it_made(scripted_on, any_url):
    search = scripted_on(any_url)
    theirs = optuna.create_study(study_name="study (confirmation)", storage=search.db.optuna)
    study = search(scripts.paying(1, confirm={"holdout": 1}))
    assert (theirs.trials, len(optuna_trials(search, "study (confirmation 2)"))) == ([], 1)
    study.delete()
    assert optuna.get_all_study_names(search.db.optuna) == ["study (confirmation)"]

    search(scripts.paying(1), "other")
    optuna.delete_study(study_name="other", storage=search.db.optuna)
    optuna.create_study(study_name="other", storage=search.db.optuna)  # SQLite gives it the same id
    assert tune.list_studies(any_url) == []
    search(scripts.paying(1), "third")  # which clears away what is left of ours
    assert "other" in optuna.get_all_study_names(search.db.optuna)


def test_what_cannot_be_used_of_an_enqueued_trial_is_named(scripted):
    study = scripted.submit(tiny(params={"gamma": {"uniform": [0.9, 1]}}, budget={"trials": 1}))
    theirs = optuna.load_study(study_name="study", storage=scripted.db.optuna)
    theirs.enqueue_trial({"learning_rat": 0.001, "gamma": 0.5})
    assert [trial.state for trial in study.trials()] == ["WAITING"]
    scripted.work()
    misspelt, outside = (warning["message"] for warning in study.status().warnings)
    assert (
        "'learning_rat' is not a searched parameter, and is ignored. Did you mean 'learning_rate'?"
        in misspelt
    )
    assert "'gamma' is 0.5, outside uniform [0.9, 1]" in outside


@pytest.mark.parametrize("name", ["یادگیری\u200cتقویتی", "क्\u200dष", "実験\u3000一", "🧑\u200d🚀"])
def test_a_name_may_hold_what_its_script_needs(scripted, sqlite_url, name):
    scripted(scripts.paying(1), name).export("best.yaml")
    assert [study.name for study in tune.list_studies(sqlite_url)] == [name]
    assert f"# Study: {name}\n" in Path("best.yaml").read_text()


@pytest.mark.parametrize("name", ["a\nb", "\x1b[31m", "\u202eevil", " ", "a\0"])
def test_a_name_with_control_characters_is_refused(scripted, name):
    with pytest.raises(InputError, match="printable characters"):
        scripted.submit(scripts.paying(1), name)


def test_the_api_names_a_wrong_argument(scripted):
    study = scripted(scripts.paying(1))
    calls = {"is a folder": lambda: study.export("."), "trial must be": lambda: study.best_config(trial="1")}
    calls |= {"workers must be": lambda: study.run("2"), "budgt": lambda: tune.check(tiny(), "budgt=1")}
    for message, call in calls.items():
        with pytest.raises(InputError, match=message):
            call()
