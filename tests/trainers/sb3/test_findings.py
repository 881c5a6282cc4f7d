"""What the probes find in an env, and where a finding is shown."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

import tune
from tests.support.agents import command
from tests.support.fork_server import SHARED_SERVER
from tests.support.quizzes import ODD_ENVS, checked, findings, mostly_slow, quiz, stop, train
from tune.core.findings import Code, repairs_in
from tune.runtime.lifecycle import check
from tune.study.yaml_io import dump_yaml
from tune.trainers.sb3 import checking

pytestmark = pytest.mark.slow

NORMALIZE = "gymnasium.wrappers.NormalizeObservation"
SCENARIOS = [{"seed": 1, "options": {"period": "first"}}, {"seed": 2, "options": {"period": "second"}}]
LAST = {"kwargs": {"period": "last"}}


def shaped(observations):
    return quiz("Shaped", {"observations": observations})


def paid_by(name, wrapper, **changes):
    return quiz(name, env={"wrappers": [f"{ODD_ENVS}:{wrapper}"]} | changes)


def folds(*days):
    """Each fold is the first of its test days and of its holdout days."""
    tasks = {
        f"fold{index}": {
            "test_env": {"kwargs": {"days": [test, test + 100]}},
            "holdout_env": {"kwargs": {"days": [holdout, holdout + 100]}},
        }
        for index, (test, holdout) in enumerate(days)
    }
    return quiz("Days", {"days": [0, 100]}, tasks=tasks, evaluation={"episodes": 1}, confirm=True)


NOTES = {
    "own dice": (quiz("OwnDice"), "unseeded-episodes", "two new instances gave different episodes"),
    "global dice": (quiz("GlobalDice"), "unseeded-episodes", "changed with the global random generators"),
    "only in training": (
        quiz("OwnDice", test_env=f"{ODD_ENVS}:Quiz"),
        "unseeded-episodes",
        "does not retrain",
    ),
    "only in the holdout": (quiz(holdout_env=f"{ODD_ENVS}:OwnDice"), "unseeded-episodes", "in holdout_env"),
    "pool without a seed": (quiz("unseeded_pool"), "unseeded-episodes", "def make(num_envs, seed)"),
    "seeds numpy": (quiz("Reseeds"), "global-seed", "np.random.seed"),
    "seeds numpy with None": (quiz("Reseeds", {"how": "always"}), "global-seed", "np.random.seed"),
    "seeds torch": (quiz("Reseeds", {"how": "torch"}), "global-seed", "torch.manual_seed"),
    "unbounded": (shaped("unbounded"), "observation-space", "holds 7, outside -1 to 1"),
    "extra key": (shaped("extra key"), "observation-space", "the key 'b', which the agent never sees"),
    "text": (shaped("grid"), "dropped-observation", "mission is text"),
    "tape": (quiz("Tape"), "identical-episodes", "evaluation: {episodes: 1}"),
    "holdout on a tape": (
        quiz("Tape", evaluation={"episodes": 1}, confirm=True),
        "same-holdout",
        "new seeds changed nothing",
    ),
    "holdout on the same days": (quiz("TapeOfDays", confirm=True), "same-holdout", "changed nothing"),
    "a window": (quiz("Windowed", {"window": {"int": [2, 30]}}), "score-scale", "adds noise"),
    "native vector": (quiz("native_cartpole"), "vector-reset", "SAME_STEP"),
}
STOPS = {
    "a page for all": (
        quiz("SharedCalendar"),
        "unseeded-episodes",
        "a later episode differed from the first",
    ),
    "a page in the only instance": (
        quiz("Calendar", env={"one_instance": True}),
        "unseeded-episodes",
        "later",
    ),
    "running in other processes": (
        quiz("three", {"kind": "async", "member": "normalised_price"}),
        "learning-wrapper",
        "env: {normalize: true}",
    ),
    "running in the env": (quiz("CentresItself"), "learning-wrapper", "keeps running statistics"),
    "two rewards": (
        paid_by("Unpaid", "Pays", kwargs={"placeholder": -1}),
        "wrapper-reward",
        "reward_from: Pays",
    ),
    "paid too late": (
        quiz("NeverPays", env={"vec_wrappers": ["stable_baselines3.common.vec_env.VecMonitor"]}),
        "wrapper-reward",
        "never pays",
    ),
    "one board": (quiz("SharedBoard", env={"vectorize": "sync"}), "shared-state", "vectorize: subprocess"),
    "one board in a vector": (
        quiz("vector", {"kind": "sb3", "member": "SharedBoard"}),
        "shared-state",
        "give each env a process",
    ),
    "fractions": (
        shaped("fractions"),
        "observation-space",
        "0.5, which the space's type, int64, turns into 0",
    ),
    "overflow": (
        shaped("overflow"),
        "observation-space",
        "300, which the space's type, uint8, turns into 44",
    ),
    "too few": (shaped("too few"), "observation-space", "shape (1,), and is repeated to fill (3,)"),
    "a hole": (quiz("Table", {"rows": 200, "hole": 100}), "observation-space", "holds nan"),
    "holdout overridden": (
        quiz("Periods", holdout_env=LAST, evaluation={"scenarios": SCENARIOS}, confirm=True),
        "same-holdout",
        "holdout_scenarios",
    ),
    "holdout ignored": (
        quiz(evaluation={"holdout_scenarios": SCENARIOS}),
        "same-holdout",
        "evaluation.holdout_scenarios changes nothing",
    ),
    "holdout is the next test": (
        folds((100, 200), (200, 300)),
        "same-holdout",
        "fold0 plays data that fold1",
    ),
    "holdout overlaps": (folds((100, 400), (200, 260)), "same-holdout", "fold1 plays data that fold1"),
    "bonus with no default": (
        quiz("NeedsBonus", {"bonus": {"int": [1, 9]}}),
        "score-scale",
        "test_env: {kwargs: {bonus: VALUE}}",
    ),
    "a window that costs": (
        quiz("Windowed", {"window": {"int": [2, 30]}, "fee": 0.5}),
        "score-scale",
        "Give it one value",
    ),
    "choice of env": (
        quiz(env={"id": {"choice": ["CartPole-v1", "Acrobot-v1"]}}),
        "score-scale",
        "CartPole-v1 and Acrobot-v1 are different problems",
    ),
    "length": (
        quiz(env={"max_episode_steps": {"int": [2, 8]}}),
        "score-scale",
        "length of the test episodes",
    ),
}
SOUND = {
    "plain": quiz(confirm=True),
    "normalised": quiz(env={"normalize": True, "wrappers": ["gymnasium.wrappers.NormalizeReward"]}),
    "repaired": quiz("Shaped", {"observations": "nested", "actions": "tuple"}),
    "one board, by itself": quiz("SharedBoard"),
    "seeds numpy once": quiz("Reseeds", {"how": "when given"}),
    "walks its training data": quiz("Calendar", test_env=f"{ODD_ENVS}:Quiz"),
    "holdout env": quiz("Periods", holdout_env=LAST, confirm=True),
    "holdout scenarios": quiz(
        "Periods", evaluation={"scenarios": SCENARIOS, "holdout_scenarios": [{"options": {"period": "last"}}]}
    ),
    "searched view": quiz("Bonus", {"hint": {"uniform": [0.5, 1]}}),
    "bonus fixed for the test": quiz("Bonus", {"bonus": {"int": [1, 9]}}, test_env={"kwargs": {"bonus": 1}}),
    "bonus outside the metric": quiz(
        "Bonus", {"bonus": {"int": [1, 9]}}, evaluation={"metric": {"info": "asked"}}
    ),
    "one episode of a tape": quiz("Tape", evaluation={"episodes": 1}),
    "sb3 vector": quiz("three", {"kind": "sb3"}, confirm=True),
    "pool": quiz("Pool", confirm=True),
    "turns a page": quiz("Calendar", confirm=True),
    "running wrapper": quiz(env={"wrappers": [NORMALIZE]}),
    "own running wrapper": paid_by("Price", "Centres"),
    "running vec wrapper": quiz(env={"vec_wrappers": ["stable_baselines3.common.vec_env.VecNormalize"]}),
    "running in a factory": quiz("three", {"kind": "sb3 normalised", "member": "Price"}),
    "bonus": quiz("Bonus", {"bonus": {"int": [1, 9]}}),
    "paid by a wrapper": paid_by("Unpaid", "Pays"),
    "one of two rewards": paid_by("Unpaid", "Pays", kwargs={"placeholder": -1}, reward_from="Pays"),
    "shaping": paid_by("Jackpot", "AddsPay"),
    "folds": folds((100, 300), (200, 300)),
}


@pytest.mark.parametrize("case", mostly_slow(NOTES))
def test_a_harmless_fault_is_noted_and_nothing_else(case):
    study, code, words = NOTES[case]
    found = findings(study)
    assert list(found) == [code]
    assert words in found[code]


@pytest.mark.parametrize("case", mostly_slow(STOPS))
def test_a_fault_that_would_mislead_stops_the_study(case):
    study, code, words = STOPS[case]
    message = stop(study)
    assert words in message and f"silence: [{code}]" in message


def test_a_stop_that_is_silenced_lets_the_study_run():
    study, code, _ = STOPS["bonus with no default"]
    assert list(findings(study | {"silence": [code]})) == [code]


@pytest.mark.parametrize("case", mostly_slow(SOUND))
def test_a_sound_or_repaired_env_has_no_finding(case):
    assert findings(SOUND[case]) == {}


@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "FrozenLake-v1", "Taxi-v4", "Knapsack-v0"]
)
def test_gymnasiums_envs_and_ours_have_no_finding(env_id):
    assert env_id in gym.registry or env_id == "Knapsack-v0"
    algo = "ppo_mask" if env_id == "Knapsack-v0" else "ppo"
    assert findings({"algo": algo, "env": env_id, "params": {}}) == {}


def test_a_finding_names_its_task_and_is_told_once():
    tasks = {"sound": {}, "first": {"env": f"{ODD_ENVS}:Reseeds"}, "second": {"env": f"{ODD_ENVS}:Reseeds"}}
    study = quiz(tasks={name: task | {"range": [0, 10]} for name, task in tasks.items()})
    assert findings(study)["global-seed"].startswith("On the task first: ")


def test_the_probes_of_a_slow_env_end_in_time_and_say_so(monkeypatch):
    monkeypatch.setattr(checking, "PROBE_SECONDS", 0.5)
    study = quiz(
        "Slow", env={"n_envs": 1, "vectorize": "sync", "max_episode_steps": 2}, params={"n_steps": 2}
    )
    assert list(findings(study)) == ["slow-env"]


def test_a_finding_stays_with_its_study_until_the_file_silences_it(
    search, sqlite_url, capfd, caplog, monkeypatch
):
    monkeypatch.setattr(check, "ForkServer", lambda: SHARED_SERVER)
    monkeypatch.setenv("TUNE_STORAGE", sqlite_url)
    source = quiz("OwnDice", budget={"timesteps": 64})
    Path("study.yaml").write_text(dump_yaml(source))

    def shown():
        texts = {}
        for name, *options in (
            ["check", "study.yaml"],
            ["status", "--study=study"],
            ["start", "--study=study.yaml"],
        ):
            capfd.readouterr()
            command(name, *options)
            texts[name] = capfd.readouterr().out
        command("check", "study.yaml", "--json")
        assert json.loads(capfd.readouterr().out)["warnings"] == study.status().warnings
        for name, file in (("export", "best.yaml"), ("report", "report.html")):
            Path(file).unlink(missing_ok=True)
            command(name, "--study=study", "-o", file)
            texts[name] = Path(file).read_text()
        return {name: "Warning (unseeded-episodes)" in text for name, text in texts.items()}

    study = search("study.yaml")
    assert "do not follow their seed" in caplog.text
    assert [warning["code"] for warning in study.status().warnings] == ["unseeded-episodes"]
    assert shown() == dict.fromkeys(["check", "status", "start", "export", "report"], True)
    Path("study.yaml").write_text(dump_yaml(source | {"silence": ["unseeded-episodes"]}))
    search("study.yaml")
    assert study.status().warnings == []
    assert not any(shown().values())


def test_repairs_are_stored_with_their_study_and_are_no_warnings(search, sqlite_url, capfd, monkeypatch):
    monkeypatch.setenv("TUNE_STORAGE", sqlite_url)
    changes = {"budget": {"timesteps": 64}, "env": {"wrappers": [NORMALIZE]}}
    status = search(quiz("Shaped", {"actions": "tuple"}, **changes)).status()
    assert status.warnings == []
    assert {"actions are flattened", "tests use what NormalizeObservation has learnt in training"} <= {
        *status.repairs
    }
    command("status", f"--study={status.name}")
    assert "Repaired: actions are flattened." in capfd.readouterr().out


def test_a_repair_names_its_tasks_unless_all_have_it():
    tasks = {"plain": {"range": [0, 10]}, "pages": {"env": f"{ODD_ENVS}:Calendar", "range": [0, 10]}}
    (repair,) = [line for line in repairs_in(checked(quiz(tasks=tasks))) if "new test env" in line]
    assert repair.endswith("(on pages)")


def test_a_misspelt_code_is_refused():
    with pytest.raises(tune.InputError, match="Did you mean 'global-seed'"):
        findings(quiz(silence=["globl-seed"]))


def test_the_docs_list_every_code():
    page = (Path(__file__).parents[3] / "docs/findings.md").read_text()
    assert [code for code in Code.__args__ if f"| `{code}` |" not in page] == ["repaired"]


def test_an_env_that_seeds_numpy_does_not_keep_our_engine_from_learning():
    seeding, sound = (
        train(quiz("Target", {"how": how}, algo="a2c", params={}, budget={"timesteps": 4000}))
        for how in ("numpy", "when given")
    )
    assert seeding.engine == "compiled"
    assert seeding.rewards == sound.rewards and seeding.rewards[-1] > -15
