"""Recorded metrics as columns of `tune trials`."""

import csv
import io

import pytest

import tune
from tests.support.agents import command
from tests.support.scripted import pay_of, paying


@pytest.fixture
def storage(scripted, sqlite_url):
    """The first evaluation is each trial's best, and the energy there is 10 minus its pay."""

    def script(config, evaluation):
        pay = pay_of(config, evaluation)
        return pay - evaluation, {"energy": 10 - pay if evaluation == 1 else 99}

    scripted.launcher.script = script
    scripted(paying(3, 7, 5, evaluation={"record": [{"info": "energy"}]}))
    return ["--study=study", f"--storage={sqlite_url}"]


@pytest.mark.parametrize(
    ("sort", "energies"), [("energy", [3, 5, 7]), ("-energy", [7, 5, 3]), ("cost", [3, 5, 7])]
)
def test_trials_are_sorted_by_a_metric_at_their_scored_evaluation(storage, capfd, sort, energies):
    capfd.readouterr()
    command("trials", *storage, "--format=csv", f"--sort={sort}")
    assert [
        float(row["metrics.energy"]) for row in csv.DictReader(io.StringIO(capfd.readouterr().out))
    ] == energies


def test_the_table_has_the_column_and_a_misspelt_one_is_named(storage, capfd):
    command("trials", *storage)
    assert "energy" in capfd.readouterr().out.splitlines()[0]
    with pytest.raises(tune.InputError, match="Did you mean 'energy'"):
        command("trials", *storage, "--sort=enrgy")
