"""What the manual tells its reader to type works. tests/deploy follows the tutorial, from a wheel."""

import importlib.util
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import typer

import tune
from tests.support.manual import ROOT, blocks, commands, follow
from tune.cli.app import app
from tune.study.merging import merge_documents
from tune.study.space import SearchSpace
from tune.study.yaml_io import parse_yaml

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def each_block(wanted):
    return [
        pytest.param(text, id=f"{page}-{index}")
        for page in PAGES
        for index, (language, text) in enumerate(blocks(page))
        if language == wanted
    ]


@pytest.fixture
def readers_files():
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/scripts/ppo.py", ".")
    shutil.copytree(Path(importlib.util.find_spec("rl_zoo3").origin).with_name("hyperparams"), "hyperparams")
    Path("my-study.yaml").write_text("algo: ppo\nenv: CartPole-v1\n")


@pytest.mark.parametrize("text", each_block("yaml"))
def test_a_yaml_block_is_a_valid_study_or_a_part_of_one(text):
    document = parse_yaml(text, "").data
    base = {"evaluation": {"metric": "reward"}} if document.keys() & {"command", "function"} else {}
    base = base or {"algo": "ppo", "env": {"id": "CartPole-v1"}, "params": {}}
    assert SearchSpace(merge_documents(base, document)).settings


@pytest.mark.parametrize("text", each_block("sh"))
def test_a_command_is_tunes_or_a_file_of_the_project_or_a_known_program(text):
    group = typer.main.get_command(app)
    for words in commands(text):
        words = words[words.index("tune") :] if words[:3] == ["docker", "compose", "run"] else words
        if words[0] in ("tune", "scripts/run"):
            group.commands[words[1]].make_context(words[1], words[2 : [*words, ">"].index(">")])
        else:
            known = ("python", "pip", "source", "export", "docker", "sbatch", "kubectl")
            assert words[0] in known or (ROOT / words[0]).is_file()
            assert all(
                (ROOT / word).exists() for word in words if re.match("(scripts|deploy|examples)/", word)
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("README.md", "Confirmed winner"),
        ("docs/own-problem.md", "sharpe_ratio"),
        ("docs/own-script.md", "charts/episodic_return"),
        ("docs/tasks.md", "acrobot"),
        ("docs/budgets.md", "wider: finished"),
        ("docs/agents.md", "model.onnx"),
        ("docs/paper.md", "slow"),
        ("docs/rl-zoo.md", "Confirmed winner"),
        ("docs/python-api.md", "Confirmed("),
        ("docs/fleet.md", "Confirmed winner"),
    ],
)
def test_a_guide_can_be_followed(page, shown, readers_files, request):
    storage = request.getfixturevalue("postgres_url") if page == "docs/fleet.md" else None
    assert shown in follow(page, sys.executable, storage)


@pytest.mark.slow
def test_a_search_leads_to_a_table_of_ten_long_seeds_against_the_baseline(readers_files):
    printed = follow("docs/finishing.md", sys.executable)
    rows = re.findall(r"^\| (\S.*?) +\| CartPole-v1 \| (\d+) ", Path("table.md").read_text(), re.MULTILINE)
    winner = f"trial_{tune.open_study('pole').status().confirmed.trial}"
    assert dict(rows) == {
        "baseline": "10",
        f"{winner} (timesteps 1024)": "10",
        f"{winner} (timesteps 512)": "2",
    }
    assert "on 10 new seeds" in printed and "energy" in printed


@pytest.mark.parametrize("page", ["docs/acktr.md", "docs/performance.md"])
def test_an_algorithm_trains_from_python(page):
    for _, text in blocks(page):
        exec(text.replace("20_000", "500"), {})
    assert list(Path().glob("*.zip"))


def test_the_sampler_of_the_architecture_page_proposes_what_is_allowed():
    from tune.search.samplers import Request

    Path("uniform.py").write_text(dict(blocks("docs/architecture.md"))["python"])
    space = SearchSpace({"function": "f.py:f", "params": {"x": {"int": [1, 9]}}, "require": ["x > 8"]})
    request = Request(trials=[], fixed={}, slot=0, seed=0)
    assert runpy.run_path("uniform.py")["SAMPLER"](space).propose(request) == {"x": 9}
