import json

import numpy as np
import optuna
import pytest

from scripts import bench_replay
from tune.search import finalists


def synthetic_table(configs=80, seeds=10, count=10, noise=0.3):
    random = np.random.default_rng(0)
    growth = np.arange(1, count + 1) / count
    return random.random((configs, 1, 1)) * growth + random.normal(0, noise, (configs, seeds, count))


def write_table(path, table):
    header = ",".join(["config", "seed", *(f"eval_{step + 1}" for step in range(table.shape[2]))])
    rows = [[config, seed, *table[config, seed]] for config, seed in np.ndindex(table.shape[:2])]
    np.savetxt(path, rows[::-1], delimiter=",", header=header, comments="")


def run(capsys, folder, *options):
    assert bench_replay.main(["--curves", str(folder), "--repeats", "2", *options]) == 0
    return capsys.readouterr().out


def test_a_table_loads_whatever_the_order_of_its_rows(tmp_path):
    table = synthetic_table(configs=3)
    write_table(tmp_path / "a.csv.gz", table)
    np.testing.assert_array_equal(bench_replay.load_tables(tmp_path)["a.csv.gz"], table)


@pytest.mark.parametrize("count", [1, 3, 10])
def test_both_methods_find_the_best_of_a_small_noiseless_table(tmp_path, capsys, count):
    write_table(tmp_path / "a.csv", synthetic_table(configs=12, count=count, noise=0))
    zero = pytest.approx({"32": 0, "64": 0}, abs=1e-9)
    assert json.loads(run(capsys, tmp_path, "--json")) == {"ours": zero, "zoo": zero}


def test_the_seed_fixes_the_figures(tmp_path, capsys):
    write_table(tmp_path / "a.csv", synthetic_table())
    assert run(capsys, tmp_path) == run(capsys, tmp_path) != run(capsys, tmp_path, "--seed", "1")


def test_coverage_is_measured_against_each_configs_own_mean(tmp_path, capsys):
    write_table(tmp_path / "a.csv", synthetic_table(configs=12, noise=0))
    assert json.loads(run(capsys, tmp_path, "--coverage", "--json")) == {
        "coverage": {"all": 1, "top tenth": 1, "winner": 1}
    }


def test_regret_is_scored_on_the_seeds_that_the_tuner_never_saw():
    # Config 0 ends at 0 ... 9 over its seeds, so top is 4.5; the median is 0.
    table = np.zeros((3, 10, 1))
    table[0, :, 0] = range(10)
    seen = []

    def tuner(rewards, budget):
        winner = rewards.sum(axis=(1, 2)).argmax()
        seen.extend(rewards[winner, :, 0])
        return winner

    regret = bench_replay.mean_regret(table, tuner, 32, 1, [0])
    assert len(seen) == 5
    assert regret == pytest.approx((4.5 - (45 - sum(seen)) / 5) / 4.5)


@pytest.mark.parametrize(("budget", "given"), [(32, None), (64, None), (32, 4)])
def test_our_replay_keeps_to_the_budget_the_planned_runs_and_five_seeds(monkeypatch, budget, given):
    shown, confirmed = [], []
    reveal = bench_replay.reveal
    monkeypatch.setattr(bench_replay, "reveal", lambda *args: shown.append(reveal(*args)) or shown[-1])
    monkeypatch.setattr(finalists, "choose_winner", lambda _, reruns: confirmed.extend(reruns.values()))
    bench_replay.tune_ours(synthetic_table(configs=256, seeds=5), budget, given)
    runs = sum(map(len, confirmed))
    assert budget * 10 <= sum(map(len, shown)) + runs * 10 < (budget + 1) * 10
    assert (given or finalists.default_runs(len(shown))) - runs in (0, 1)
    assert all(len({tuple(curve) for curve in curves}) == len(curves) <= 4 for curves in confirmed)


def test_the_zoo_rule_is_optunas_median_pruner():
    pruner = optuna.pruners.MedianPruner(n_startup_trials=10, n_warmup_steps=3)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    completed = []
    for curve in synthetic_table(configs=40, noise=0.05)[:, 0].tolist():
        trial = study.ask()
        for step in range(1, 10):
            trial.report(curve[step - 1], step)
            assert bench_replay.zoo_prunes(curve[:step], completed, 10) == trial.should_prune()
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, curve[-1])
            completed.append(curve)
    assert 10 < len(completed) < 40


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "holds no .csv"),
        ("a.csv", "", "needs the header"),
        ("a.csv", "config,seed,eval_1\n", "needs the header"),
        ("a.csv", "x,y,z\n0,0,1\n", "needs the header"),
        ("a.csv.gz", "plain text", "not a table of numbers"),
        ("a.csv", "config,seed,eval_1\n0,0,high\n", "not a table of numbers"),
        ("a.csv", "config,seed,eval_1\n0,0,nan\n", "not finite"),
        ("a.csv", "config,seed,eval_1\n0,0,1\n1,1,1\n", "one row for every config and seed"),
        ("a.csv", "config,seed,eval_1\n0,0,1\n0,1,1\n", "has 2 seeds"),
        ("a.csv", "config,seed,eval_1\n" + "".join(f"0,{seed},1\n" for seed in range(10)), "no regret"),
    ],
)
def test_a_bad_table_gets_a_clear_error(tmp_path, capsys, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(SystemExit, match="2"):
        run(capsys, tmp_path)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "is not a folder"), (["--repeats", "0"], "at least 1"), (["--seed", "-1"], "cannot be negative")],
)
def test_a_bad_option_gets_a_clear_error(tmp_path, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        run(capsys, tmp_path / "missing", *options)
    assert message in capsys.readouterr().err
