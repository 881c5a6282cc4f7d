"""A launcher that trains nothing, for tests of the life cycle. The worker, the ledger and Optuna are real."""

import json
from dataclasses import replace

from tests.support.studies import tiny
from tune.core.messages import CheckJob, Checkpoint, Overhead, Resolved
from tune.core.records import Evaluation, RunResult
from tune.storage.folders.run_folder import pack

STEPS_A_SECOND = 100


def paying(*pays, **changes):
    """A study whose trials score these values, in this order."""
    return tiny(
        **{
            "env": {"id": "Scripted", "kwargs": {"pay": {"uniform": [-1000, 1000]}}},
            "enqueue": [{"env.kwargs.pay": pay} for pay in pays],
        }
        | changes
        | {"budget": {"trials": len(pays) or 3} | changes.get("budget", {})}
    )


def pay_of(config, evaluation):
    return config.env.kwargs.get("pay", 0)


class ScriptedLauncher:
    """`script(config, evaluation)` gives each reward, a (reward, metrics) pair, or the run's `RunResult`.

    A holdout score is asked for as evaluation 0.
    """

    def __init__(self, script=pay_of):
        self.script = script
        self.jobs = []
        self.time_limits = []
        self.checkpoint = b"a checkpoint"

    def launch(self, job, seconds=None, memory_mb=None):
        if isinstance(job, CheckJob):
            return _Child(iter([RunResult("completed")]))
        self.jobs.append(job)
        self.time_limits.append(seconds)
        return _Child(self._messages(job))

    def _ask(self, config, evaluation):
        answer = self.script(config, evaluation)
        return answer if isinstance(answer, tuple | RunResult) else (answer, {})

    def _messages(self, job):
        config, costs = job.config, []
        if seconds := config.budget.train_seconds:
            config = config.with_timesteps(round(STEPS_A_SECOND * seconds))
        yield Resolved(config, "scripted", [])
        for number in range(1, config.evaluation.count + 1):
            if isinstance(answer := self._ask(config, number), RunResult):
                yield answer
            costs.append(config.evaluation.objective.as_cost(float(answer[0])))
            yield Overhead(0.25, 0.125 * number)
            steps = config.budget.timesteps * number // config.evaluation.count
            yield Evaluation(number, steps, float(answer[0]), 0.0, answer[1])
            (job.outbox / "checkpoint").write_bytes(self.checkpoint)
            yield Checkpoint(job.outbox / "checkpoint")
        keeps = job.keep_below_cost is not None and min(costs) <= job.keep_below_cost
        note = json.dumps({"seed": config.seed, "kwargs": config.env.kwargs})
        holdout = self._ask(config, 0) if job.holdout else (None, {})
        if isinstance(holdout, RunResult):
            yield holdout
        yield RunResult(
            "completed",
            agent=pack(job.outbox / "agent.zip", {"model.zip": note.encode()}) if keeps else None,
            holdout_score=holdout[0],
            holdout_metrics=holdout[1],
        )

    def close(self):
        pass


class _Child:
    def __init__(self, messages):
        self._messages = messages

    def receive(self, timeout):
        message = next(self._messages)
        return replace(message, cpu_seconds=2.0) if isinstance(message, RunResult) else message

    def stop(self):
        self._messages = iter([RunResult("crashed", "it was told to end")])
