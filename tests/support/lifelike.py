"""Scripted studies whose curves look like real ones, for the tests of our pages."""

import math
import random

from tests.support.studies import tiny
from tune.storage import studies, tables
from tune.study.merging import merge_documents

COUNT = 10
SOURCE = {
    "env": {"id": "Scripted"},
    "params": {
        "learning_rate": {"log_uniform": [1e-5, 1e-2]},
        "gamma": {"near_one": [0.9, 0.9999]},
        "n_steps": {"pow2": [32, 512]},
        "policy_kwargs": {"net_arch": {"choice": {"small": [32], "deep": [64, 64, 64]}}},
    },
    "budget": {"trials": 16, "timesteps": 10_000},
    "evaluation": {"count": COUNT},
    "pruner": "auto",
    "confirm": {"runs": 4, "holdout": 3},
}


def lifelike(**changes):
    return tiny(**merge_documents(SOURCE, changes))


def learning(config, evaluation):
    """A script: rewards rise to 500, fastest at a learning rate of 0.001. The drawdown grows with that rate."""
    rate = math.log10(config.params.get("learning_rate", 3e-5))
    noise = random.Random(f"{config.seed} {config.env.kwargs} {evaluation}")
    pace = math.exp(-((rate + 3) ** 2)) * random.Random(config.seed).uniform(0.7, 1.3)
    reward = min(20 + 80 * pace * (evaluation or COUNT) * noise.uniform(0.8, 1.1), 500)
    reward *= config.env.kwargs.get("scale", 1)
    further = {"drawdown": (rate + 5) / 10 + noise.uniform(0, 0.02), "turnover": reward / 100}
    return reward, {metric.name: further[metric.name] for metric in [*config.evaluation.metrics.values()][1:]}


def fill_ledger(db, name, trials):
    """Far quicker than a search. Each of `trials` is (params, outcome, rewards). Optuna's tables stay empty."""
    study, rows = studies.require_study(db, name), []
    for number, (params, outcome, rewards) in enumerate(trials):
        completed = outcome == "completed"
        rows.append(
            dict.fromkeys(("slot", "optuna_id", "number"), number)
            | dict.fromkeys(
                ("id", "trial_id", "run_id", "started_at", "ended_at"), 100_000 * study.id + number
            )
            | dict.fromkeys(("cost", "mean_cost"), -max(rewards) if completed else None)
            | {
                "params": params,
                "outcome": outcome,
                "rewards": rewards,
                "cpu_seconds": len(rewards) + number % 7,
            }
            | {"study_id": study.id, "phase": "search", "worker_id": "a worker"}
        )
    with db.transaction() as connection:
        for table in (tables.trials, tables.runs, tables.attempts):
            connection.execute(
                table.insert(), [{key: row[key] for key in row if key in table.c} for row in rows]
            )
