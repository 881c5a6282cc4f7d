"""Real scripts, in supervised processes: how they end, what the check says, and what a study keeps."""

import re
import shutil
import textwrap
from pathlib import Path

import psutil
import pytest

import tune
from tests.support import commands
from tests.support.fork_server import sharing
from tune import InputError, TuneError
from tune.core.messages import Output
from tune.core.records import Evaluation, RunResult, RunSpec
from tune.study.loading import load_study
from tune.trainers.script import checking, process, running
from tune.trainers.script.process import KEPT_BYTES

EXAMPLES = Path(__file__).parents[3] / "examples" / "scripts"
X = {"x": {"uniform": [0, 1]}}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def shared_server():
    with sharing("tune.runtime.lifecycle.check"), sharing("tune.api.training"):
        yield


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text).lstrip())


def shell(text, **keys):
    write("t.sh", text)
    return {"command": "sh t.sh {seed} {args}", "evaluation": {"metric": "score"}} | keys


def function(text, **keys):
    write("t.py", text)
    return {"function": "t.py:main"} | keys


@pytest.fixture
def run(fork_server, tmp_path):
    def carry_out(study, seconds=60, stop_after=None):
        job = RunSpec(load_study(study).space.probes()[0], tmp_path, tmp_path / "outbox")
        child, messages, scores = fork_server.launch(job, seconds), [], []
        while not isinstance(message := child.receive(1), RunResult):
            messages.append(message)
            if isinstance(message, Evaluation):
                scores[message.number - 1 :] = [message.score]
                if message.number == stop_after:
                    child.stop()
        assert any(isinstance(each, Output) for each in messages)
        return message, scores

    return carry_out


@pytest.mark.parametrize(
    ("script", "outcome", "reason"),
    [
        ("echo score=1; echo score=nan", "diverged", "score is nan"),
        (
            "echo loss=1 scores=2",
            "crashed",
            "without reporting score. The names that appeared: loss, scores.",
        ),
        ("true", "crashed", "no names at all"),
        ("echo train score=1, val score=2 >&2", "crashed", "'train score' and 'val score'"),
        ("echo score=1; echo out of luck >&2; exit 3", "crashed", "t.sh exited with status 3: out of luck"),
        ("echo score=1; kill -SEGV $$", "crashed", "killed by SIGSEGV"),
        (r"printf '\377\000\033]0;x'; exit 1", "crashed", r"\x00\x1b"),
        ("cat /dev/stdin; f=data; cat $f.csv", "crashed", "list it under `files:`"),
    ],
)
def test_a_script_that_fails_ends_with_the_reason(run, script, outcome, reason):
    ended, _ = run(shell(script))
    assert ended.outcome == outcome and reason in ended.reason


@pytest.mark.parametrize(
    ("ending", "options", "outcome"),
    [
        ("", {}, "completed"),
        ("sleep 600", {"seconds": 1}, "timed_out"),
        ("sleep 600", {"stop_after": 1}, "crashed"),
    ],
)
def test_no_process_outlives_its_run(run, tmp_path, ending, options, outcome):
    script = f"""
        trap '' TERM
        setsid sleep 600 & echo $! > {tmp_path}/pids
        yes >&2 & echo $! $$ >> {tmp_path}/pids
        echo score=1
        {ending}"""
    ended, scores = run(shell(script), **options)
    assert (ended.outcome, scores) == (outcome, [1])
    assert not any(psutil.pid_exists(int(pid)) for pid in Path("pids").read_text().split())


def test_a_program_that_buffers_its_output_is_followed_live(run):
    study = {"command": ["perl", "-e", 'print "score=1\\n"; sleep 600'], "evaluation": {"metric": "score"}}
    commands.need(shutil.which("perl"), "It needs perl.")
    ended, scores = run(study, stop_after=1)
    assert scores == [1] and ended.outcome != "timed_out"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo INFO:root:score=1 >&2; printf score=2 >&2", [1, 2]),
        ("echo score=7 >&2; echo score=8 >&2; sleep 0.3; echo score=1; echo score=9 >&2", [1]),
        ("echo train score=7, val score=8 >&2; sleep 0.3; echo score=1", [1]),
        ("echo New best score: 7; echo score=1; echo New best score: 8; echo score=2", [1, 2]),
        ("if true; then\r\necho score=1\r\nfi\r\nprintf 'score=2\\r\\n'\r\n", [1, 2]),
    ],
)
def test_the_metric_is_read_from_its_plainest_source(run, script, expected):
    ended, scores = run(shell(script))
    assert (ended.outcome, scores) == ("completed", expected)


@pytest.mark.parametrize(
    ("script", "outcome"), [("sleep 600", "timed_out"), ("timeout 1.5 yes > /dev/null; true", "completed")]
)
def test_a_script_that_neither_prints_nor_computes_is_ended(script, outcome, monkeypatch, tmp_path):
    monkeypatch.setattr(running, "HANG_SECONDS", 1)
    monkeypatch.setattr(process, "CPU_POLL_SECONDS", 0.2)
    config = load_study(shell(f"echo score=1; {script}")).space.probes()[0]
    ended = running.ScriptRun(config, tmp_path, tmp_path / "run", lambda message: None).carry_out()
    assert ended.outcome == outcome and (outcome == "completed" or "it hangs" in ended.reason)


def test_reaching_the_target_completes_a_run(run):
    ended, scores = run(
        shell("echo score=1; echo score=5; echo score=9; sleep 600", budget={"stop_at_reward": 4})
    )
    assert (ended.outcome, scores) == ("completed", [1, 5])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("print('score=9'); return 2", [2]),
        ("yield 1; yield {'score': __import__('decimal').Decimal(2), 'note': 'a'}", [1, 2]),
        ("return seed + timesteps + len(os.listdir(out))", [5]),
        ("import numpy; yield numpy.float32(1); yield {'score': numpy.array([2])}", [1, 2]),
        ("open('saved/a/b.txt', 'w'); open(os.path.join('plots', 'c'), 'w'); return 1", [1]),
        ("os.mkdir('saved'); open('saved/b.txt', 'w'); return 1", [1]),
        ("return None", "it gave None"),
        ("return 1, 2", "it gave (1, 2)"),
        ("return {'loss': 1}", "appeared: loss"),
        ("yield 1; 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_function_returns_or_yields_its_scores(run, body, expected):
    ended, scores = run(function(f"import os\ndef main(seed, out, timesteps=5): {body}"))
    assert (
        expected in ended.reason
        if isinstance(expected, str)
        else (ended.outcome, scores) == ("completed", expected)
    )


@slow
def test_train_keeps_a_bounded_log_and_the_scripts_files_and_leaves_the_originals_alone():
    write("data/n.txt", "3")
    study = shell("""
        head -c 5000000 /dev/urandom; echo
        echo score=$(cat data/n.txt); echo 4 > data/n.txt
        mkdir runs "$TUNE_OUT/deep"; echo a > runs/log; echo b > "$TUNE_OUT/deep/model"
        printf score=$1""")
    results = tune.train(study, out="out", seed=[1, 2])
    assert [each.rewards for each in results] == [[3, 1], [3, 2]]
    folder = Path("out/seed_2")
    assert (folder / "deep/model").is_file() and (folder / "work/runs/log").is_file()
    assert KEPT_BYTES < (folder / "output.log").stat().st_size < KEPT_BYTES + 100
    assert Path("data/n.txt").read_text() == "3" and not Path("runs").exists()
    assert tune.train(folder, out="again").rewards == [3, 2]


def test_train_shows_a_crash_and_leaves_its_folder_free():
    with pytest.raises(TuneError, match="Its last lines:\n  one\n  two"):
        tune.train(shell("echo one; echo two; exit 1"), out="out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (lambda: shell("echo my_score=1"), "evaluation.metric: t.sh ended without reporting score"),
        (lambda: shell("echo unknown option $2 >&2; exit 2", params=X), "rejects its arguments"),
        (lambda: shell("echo score=1", params=X, command="sh t.sh"), "never passes x"),
        (lambda: shell("", command="python typo.py"), "Paths start in the study file's folder"),
        (lambda: function("def mian(): return 1"), "t has no main. Its functions: mian"),
        (lambda: shell("", command="no-such-program"), "cannot run no-such-program"),
        (lambda: shell("echo score=1", tasks={"a": {"budget": {"timesteps": 5}}}), "never told its length"),
        (
            lambda: shell('[ "$2" ] && echo score=1', params=X, confirm={"baseline": "defaults"}),
            "baseline: it fails",
        ),
        (lambda: function("def main(y=1): return 1", params=X), "does not take the parameter x. It takes: y"),
    ],
)
def test_the_check_stops_with_the_cause(study, message):
    with pytest.raises(InputError, match=re.escape(message)):
        tune.check(study())


@slow
@pytest.mark.parametrize(
    ("script", "command", "codes"),
    [
        ("echo score=$1", "sh t.sh {seed} {args}", []),
        ("echo score=$TUNE_SEED", "sh t.sh {args}", []),
        ("echo score=nan", "sh t.sh {seed} {args}", []),
        ("echo score=$(($1 > 1 ? $1 : 1))", "sh t.sh {seed} {args}", []),
        ("echo score=$$", "sh t.sh {args}", ["seed-ignored"]),
        ("echo score=$2", "sh t.sh {seed} {x}", ["seed-ignored"]),
        ('[ "$2" != 1.0 ] && echo score=$1', "sh t.sh {seed} {x}", ["failing-draws"]),
        ("[ $2 -gt 50000 ] && echo score=$1; true", "sh t.sh {seed} {timesteps} {args}", []),
    ],
)
def test_what_the_check_finds(script, command, codes):
    assert [each["code"] for each in tune.check(shell(script, command=command, params=X)).warnings] == codes


@slow
def test_a_metric_that_is_late_stops_the_check_only_if_its_name_looks_mistaken(monkeypatch):
    monkeypatch.setattr(checking, "WAIT_SECONDS", 1)
    monkeypatch.setattr(checking, "MIN_WAIT_SECONDS", 1)
    (warning,) = tune.check(shell("echo loss=1; sleep 600")).warnings
    assert warning["code"] == "metric-unseen" and "appeared: loss" in warning["message"]
    with pytest.raises(InputError, match="appeared: charts/score"):
        tune.check(shell("echo charts/score=1; sleep 600"))


@slow
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo score=1 >/dev/null; sleep 600", "It seems to hang"),
        ("while :; do echo loss=1; sleep 0.1; done", "appeared: loss"),
    ],
)
def test_the_check_stops_if_nothing_promises_the_metric(script, message, monkeypatch, tmp_path):
    monkeypatch.setattr(checking, "WAIT_SECONDS", 1)
    monkeypatch.setattr(checking, "MIN_WAIT_SECONDS", 1)
    check = checking.Check(
        load_study(shell(script)).space, tmp_path, lambda job, *_: checking.run_briefly(job), thorough=True
    )
    with pytest.raises(InputError, match=message):
        check.findings()


def test_the_check_notes_a_recorded_metric_that_never_comes():
    study = shell("echo score=$1 acc=1", evaluation={"metric": "score", "record": ["accc"]})
    (warning,) = tune.check(study).warnings
    assert "accc was never reported" in warning["message"] and "Did you mean 'acc'" in warning["message"]


@slow
def test_a_stored_study_gives_a_script_no_length_that_its_file_did_not(search):
    source = "def main(x, timesteps=3):\n    yield from ({'step': n, 'score': n} for n in range(timesteps))"
    study = search(function(source, params=X, budget={"trials": 1}, confirm=False))
    assert [trial.rewards for trial in study.trials()] == [[0, 1, 2]]


@pytest.mark.parametrize(("argument", "outcome"), [("timesteps", "completed"), ("", "crashed")])
def test_a_function_is_run_to_another_length_only_if_it_takes_one(fork_server, tmp_path, argument, outcome):
    config = load_study(function(f"def main({argument}): return 1")).space.probes()[0].with_timesteps(7)
    child = fork_server.launch(RunSpec(config, tmp_path, tmp_path / "outbox"), 60)
    while not isinstance(ended := child.receive(1), RunResult):
        pass
    assert ended.outcome == outcome


@slow
def test_trials_that_are_all_alike_have_no_winner(search):
    status = search(shell("echo score=1", params=X, budget={"trials": 3}, confirm={"holdout": 2})).status()
    assert status.confirmed is None and "nothing-learnt" in [each["code"] for each in status.warnings]


@slow
def test_a_seed_that_changes_nothing_gives_no_interval_and_no_verdict(search):
    keys = {"params": X, "budget": {"trials": 3}, "confirm": {"holdout": 2, "baseline": "defaults"}}
    confirmed = search(shell("x=${2:---x=0}; echo score=${x#*=}", **keys)).status().confirmed
    assert confirmed.mean > confirmed.baseline.mean == 0
    assert (confirmed.interval, confirmed.verdict) == (None, "unclear")


@slow
def test_a_sweep_runs_as_it_is_with_a_script_that_knows_only_wandb(search):
    write(
        "train.py",
        """
        import wandb
        from wandb.sdk.lib import RunDisabled

        with wandb.init(project="p", config={"a": 100, "b": 0.5, "net": {"depth": 100, "width": 10}}) as run:
            wandb.config.update({"a": 200}, allow_val_change=True)
            wandb.watch(None), run.define_metric("loss", summary="min")
            print("loss=-1")
            for epoch in range(3):
                loss = wandb.config.a + run.config["b"] + sum(wandb.config.net.values()) - epoch
                wandb.log({"loss": loss, "picture": wandb.Image(None)}, step=epoch)
        """,
    )
    write(
        "sweep.yaml",
        """
        program: train.py
        method: grid
        metric: {name: loss}
        parameters:
          a: {values: [1, 2]}
          net: {parameters: {depth: {values: [30, 50]}}}
        confirm: false
        """,
    )
    study = search("sweep.yaml")
    assert [trial.rewards for trial in study.trials()] == [
        [n, n - 1, n - 2] for n in (41.5, 61.5, 42.5, 62.5)
    ]
    assert study.best_config()["params"] == {"a": 1, "net": {"depth": 30}}


@slow
def test_tasks_and_constraints_with_curves_of_different_lengths(search):
    source = """
        def main(x, epochs, seed, out):
            open(f"{out}/model.txt", "w").write(str(x))
            for epoch in range(epochs):
                yield {"score": x + epoch, "size": x}
        """
    study = search(
        function(
            source,
            params={"x": {"choice": [1, 2, 9]}},
            enqueue=[{"x": 9}, {"x": 1}, {"x": 2}],
            tasks={"short": {"params": {"epochs": 2}}, "long": {"params": {"epochs": 14}}},
            evaluation={"constraints": [{"name": "size", "max": 5}]},
            budget={"trials": 3},
            confirm={"holdout": 1, "runs": 0},
        )
    )
    assert [trial.outcome for trial in study.trials()] == ["infeasible", "completed", "completed"]
    assert study.status().confirmed.mean == (3 + 15) / 2
    study.export_model("agent")
    assert Path("agent/long/model.txt").read_text() == "2"
    study.export("best.yaml")
    assert [max(each.rewards) for each in tune.train("best.yaml")] == [3, 15]
    assert "t.py:main" in study.report().read_text()


@slow
def test_a_crash_after_as_many_points_as_evaluation_count_is_a_crash(search):
    script = 'echo score=1; echo score=2; [ "$2" = --x=good ]'
    keys = {"params": {"x": {"choice": ["good", "bad"]}}, "enqueue": [{"x": "good"}, {"x": "bad"}]}
    keys |= {"evaluation": {"metric": "score", "count": 2}, "budget": {"trials": 2}, "confirm": False}
    assert [trial.outcome for trial in search(shell(script, **keys)).trials()] == ["completed", "crashed"]


@slow
@pytest.mark.parametrize("name", ["bandit", "classifier"])
def test_an_example_beats_its_defaults_on_two_workers_that_cannot_import_torch(name, postgres_url):
    write("poisoned/torch.py", "raise SystemExit('torch was imported')")
    env = {"TUNE_STORAGE": postgres_url, "PYTHONPATH": f"{Path('poisoned').resolve()}:{EXAMPLES.parents[1]}"}
    commands.tune("start", "--study", EXAMPLES / f"{name}.yaml", "--workers", 2, env=env)
    status = commands.tune_json("status", "--study", name, "--json", env=env)
    assert status["confirmed"]["verdict"] == "better"
    assert "pruned" in commands.tune("trials", "--study", name, env=env).stdout
