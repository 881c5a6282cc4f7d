"""`tune report DIR...` on run folders with fixed numbers, and on some that were really trained."""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pypdf
import pytest

import tune
from tests.support.agents import command, command_json, drift, recorded_rewards, write_config
from tests.support.commands import need
from tune.study.merging import merge_documents
from tune.study.yaml_io import dump_yaml

NASTY = r"=[a]_b & 5% $x$ <b>|#{~^^M\input x--y"
MINIMISED = {"metric": {"info": "loss", "goal": "minimize"}}


def write_runs(folder, *curves, **changes):
    """A run folder for each curve, or each score. It is unfinished if it has fewer than two evaluations."""
    config = {"algo": "ppo", "env": {"id": "A"}, "params": {}, "evaluation": {"count": 2}}
    for seed, curve in enumerate(curves):
        rows = [
            {"number": number, "timesteps": 100 * number, "reward": reward, "std": 0}
            for number, reward in enumerate(curve if isinstance(curve, list) else [curve] * 2, 1)
        ]
        (run := Path(folder, f"seed_{seed}")).mkdir(parents=True)
        (run / "config.yaml").write_text(dump_yaml(merge_documents(config, changes | {"seed": seed}), []))
        (run / "run.json").write_text(
            json.dumps({"format": 1, "finished": len(rows) == 2, "evaluations": rows})
        )


def means(report):
    return {(row.config, row.task): row.mean and pytest.approx(row.mean.value) for row in report.rows}


@pytest.fixture
def suite():
    write_runs("runs/tuned/a", [0, 1], [2, 2], [9, 6], params={"gamma": 0.9})
    write_runs("runs/tuned/b", 300, 500, env={"id": "B"}, params={"gamma": 0.9}, budget={"timesteps": 7})
    write_runs("runs/plain/a", 0, 2)
    write_runs("runs/plain/b", 100, 400, env={"id": "B"})


@pytest.mark.usefixtures("suite")
def test_runs_are_grouped_by_config_and_task_and_scaled_only_by_a_range(capfd):
    report = tune.report("runs")
    assert means(report) == {("plain", "A"): 1, ("tuned", "A"): 4, ("plain", "B"): 250, ("tuned", "B"): 400}
    assert any("There is no score over all tasks" in note for note in report.notes)
    assert "tuned has params.gamma 0.9 on A." in report.notes
    (pair,) = report.improvements
    assert (pair.config, pair.against, pair.tasks) == ("plain", "tuned", 2)
    assert pair.probability.value == pytest.approx((1.5 / 6 + 1 / 4) / 2)
    (curve,) = (curve for curve in report.curves if (curve.config, curve.task) == ("tuned", "A"))
    assert (curve.steps, curve.mean, curve.high) == ([100, 200], pytest.approx([11 / 3, 3]), [9, 6])

    command("report", "runs", "--format=csv", "--score=last", "--range=A=0:10", "--range=B=100:600")
    *_, overall, probability = csv.DictReader(io.StringIO(capfd.readouterr().out))
    assert (overall["config"], overall["task"], overall["runs"]) == ("tuned", "all tasks, scaled", "5")
    assert float(overall["mean"]) == pytest.approx((0.3 + 0.6) / 2)
    assert (probability["against"], float(probability["probability"])) == ("tuned", pytest.approx(0.25))
    assert [path.name for path in Path().iterdir()] == ["runs"]


def test_any_difference_on_one_task_makes_another_config_and_labels_join_tasks():
    write_runs("x/short", 1, 2)
    write_runs("x/long", 3, 4, budget={"timesteps": 9}, env={"kwargs": {"bonus": 2}})
    write_runs("x/later", 5, 6, test_env={"kwargs": {"days": 3}}, params={"gamma": 0.5})
    report = tune.report("x")
    assert means(report) == {
        ("later", "A (days 3)"): 5.5,
        ("long", "A (days unset)"): 3.5,
        ("short", "A (days unset)"): 1.5,
    }
    assert "A (days 3) has test_env.kwargs.days 3." in report.notes
    assert any("give A (days unset) different arguments" in note for note in report.notes)
    assert means(tune.report(["x/short", "x/later"], labels=["one", "one"]))["one", None] == 3.5
    with pytest.raises(tune.InputError, match=r"they differ in env\.kwargs\.bonus, budget\.timesteps"):
        tune.report(["x/long", "x/short"], labels=["one", "one"])


def test_copies_count_once_and_runs_without_a_score_are_counted_apart():
    write_runs("a", 1, 3, [50], [1, float("nan")])
    write_runs("b", -1, -2, algo="a2c", evaluation={"constraints": [{"min": 0}]})
    shutil.copytree("a/seed_0", "copy")
    report = tune.report(["a", "a/seed_1", "copy", "b"])
    assert [(row.config, row.runs, row.left_out) for row in report.rows] == [("ppo", 2, 2), ("a2c", 0, 2)]
    assert (means(report), report.improvements) == ({("ppo", "A"): 2, ("a2c", "A"): None}, [])
    for words in (
        "copy counts once with a/seed_0",
        "a/seed_2 is left out: it failed",
        "within the constraints",
    ):
        assert words in report.table()
    assert "Left out" in report.table("latex")


def test_notes_are_true_of_each_task_and_ranges_are_stated():
    write_runs("tuned/a", 1, 2, params={"gamma": 0.9})
    write_runs("tuned/b", 3, 4, params={"gamma": 0.5}, env={"id": "B"}, budget={"timesteps": 7})
    write_runs("plain/a", 0, 1)
    write_runs("plain/b", 0, 1, env={"id": "B"})
    report = tune.report(["tuned", "plain"], labels=["tuned", "plain"], ranges={"A": (0, 10), "B": (-5, 5)})
    assert {note for note in report.notes if note.startswith("tuned has")} == {
        "tuned has params.gamma 0.9 on A.",
        "tuned has params.gamma 0.5, budget.timesteps 7 on B.",
    }
    assert "A from 0 to 10, B from -5 to 5" in report.method


def test_configs_in_numbered_folders_are_named_by_what_differs():
    write_runs("runs/ppo_1", 1, 2, params={"gamma": 0.9, "n_steps": 8})
    write_runs("runs/ppo_2", 3, 4, params={"gamma": 0.5, "n_steps": 8})
    assert [row.config for row in tune.report("runs").rows] == ["ppo (gamma 0.9)", "ppo (gamma 0.5)"]


def test_a_recorded_metric_is_a_column_from_the_scored_evaluation():
    write_runs("a", [9, 1], [2, 8], evaluation={"record": [{"info": "energy"}]})
    for path in Path("a").glob("*/run.json"):
        summary = json.loads(path.read_text())
        for row in summary["evaluations"]:
            row["metrics"] = {"energy": 10 * row["reward"]}
        path.write_text(json.dumps(summary))
    report = tune.report("a")
    assert "| energy" in report.table() and "| 85 (80, 90)" in report.table()
    assert float(next(csv.DictReader(io.StringIO(report.table("csv"))))["metrics.energy"]) == 85


def test_axes_show_whole_scores_and_a_pdf_names_the_font_that_it_lacks(monkeypatch):
    write_runs("a", -500.001, -500.002)
    report = tune.report("a", labels=["\u5b66\u7fd2"])
    texts = [each.text for path in report.write_figures("svg") for each in ElementTree.parse(path).iter()]
    assert "\u5b66\u7fd2" in texts and "\N{MINUS SIGN}500.0010" in texts
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    with pytest.raises(tune.InputError, match="Noto Sans CJK"):
        report.write_figures("pdf", "pdf")


def test_with_a_metric_to_minimise_the_lower_wins():
    write_runs("low", [5, 1], [2, 9], evaluation=MINIMISED)
    write_runs("high", 3, 4, evaluation=MINIMISED, algo="a2c")
    report = tune.report(["low", "high"])
    assert (report.rows[0].mean.value, report.improvements[0].probability.value) == (1.5, 1)
    assert "| ppo    | A    | 2    | 1.5 (1.0, 2.0) |" in report.table()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "either --study NAME or run folders"),
        (["a", "--study=s"], "either --study NAME or run folders"),
        (["--study=s", "--format=csv"], "are for run folders"),
        (["gone"], "gone does not exist"),
        (["mine.tex"], "is not a run folder, and holds none"),
        (["a", "loss"], "maximize reward against minimize loss"),
        (["a", "last"], "Give --score"),
        (["a/seed_1"], "No run has a score"),
        (["a", "--label=x", "--label=y"], "for each of the 1 folders"),
        (["a", "--range=A"], "TASK=LOW:HIGH"),
        (["a", "--range=A=2:1"], "low end below its high one"),
        (["a", "--range=a=1:2"], "not a task of these runs"),
        (["a", "-o", "mine.tex"], "is not a table that tune wrote"),
        (["a", "-o", "curves.pdf"], "--figures FOLDER --figure-format pdf"),
    ],
)
def test_a_slip_is_named(arguments, words):
    write_runs("a", 1, [2])
    write_runs("loss", 1, evaluation=MINIMISED)
    write_runs("last", 1, evaluation={"score": "last"})
    Path("mine.tex").write_text("my paper")
    with pytest.raises(tune.InputError, match=re.escape(words)):
        command("report", *arguments)
    assert Path("mine.tex").read_text() == "my paper"


def text_of(pdf):
    return "".join("".join(page.extract_text().split()) for page in pypdf.PdfReader(pdf).pages)


@pytest.fixture
def nasty():
    write_runs("a", -1, -3, env={"id": NASTY}, params={"policy": NASTY})
    write_runs("b", -2, -5, env={"id": NASTY})
    return tune.report(["a", "b"], labels=[NASTY, "_b"])


@pytest.mark.slow
def test_users_text_stays_text_in_the_tables_the_figures_and_the_page(nasty):
    from markdown_it import MarkdownIt

    escaped = NASTY.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert MarkdownIt().enable("table").render(nasty.table()).count(f"<td>{escaped}</td>") == 4
    assert nasty.write("page.html").read_text().count(f"<td>{escaped}</td>") == 4
    assert list(csv.reader(io.StringIO(nasty.write("t.csv").read_text())))[1][:2] == [f"'{NASTY}"] * 2

    for svg, pdf in zip(nasty.write_figures("out"), nasty.write_figures("out", "pdf"), strict=True):
        for text in ("".join("".join(ElementTree.parse(svg).getroot().itertext()).split()), text_of(pdf)):
            assert NASTY.replace(" ", "") in text
            assert "_b" in text.replace("]_b", "")


@pytest.mark.slow
def test_latex_sets_the_table_with_users_text_as_it_is(nasty):
    need(shutil.which("pdflatex"), "LaTeX was not found: apt install texlive-latex-recommended lmodern")
    nasty.write("table.tex")
    packages = r"\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}\input{{table}}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], check=True, stdin=subprocess.DEVNULL
    )
    assert text_of("paper.pdf").count(NASTY.replace(" ", "")) == 4
    assert "\N{MINUS SIGN}2.0(\N{MINUS SIGN}3.0,\N{MINUS SIGN}1.0)" in text_of("paper.pdf")


@pytest.mark.slow
def test_trained_tasks_and_timed_runs_are_reported_and_evaluated_as_folders(capfd):
    tasks = {"brief": {"env": {"kwargs": {"length": 5}}, "range": [-5, 5]}, "whole": {"range": [-12, 12]}}
    command("train", write_config(tasks=tasks), "--seed=1", "--seed=2", "--out=suite")
    best = {task: [max(recorded_rewards(f"suite/seed_{seed}/{task}")) for seed in (1, 2)] for task in tasks}
    scores = command_json(capfd, "evaluate", "suite")
    assert [(each["task"], each["mean_reward"]) for each in scores] == [
        (task, best[task][seed]) for seed in (0, 1) for task in tasks
    ]
    brief, whole = (sum(best[task]) / 2 for task in tasks)
    overall = ((brief + 5) / 10 + (whole + 12) / 24) / 2
    assert means(tune.report("suite")) == {
        ("ppo", "brief"): brief,
        ("ppo", "whole"): whole,
        ("ppo", None): overall,
    }
    assert means(tune.report(Path().glob("suite/*/brief"))) == {("ppo", "brief"): brief}
    command("report", "suite")
    assert "all tasks, scaled" in capfd.readouterr().out
    assert "all tasks, scaled" in Path("report.html").read_text()

    timed = write_config(env=drift(), budget={"timesteps": None, "train_seconds": 0.5})
    command("train", timed, "--seed=1", "--seed=2", "--out=timed")
    assert [row.runs for row in tune.report("timed").rows] == [2]
