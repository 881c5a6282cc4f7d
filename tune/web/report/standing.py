"""Where a study stands, in words, and the commands that take it further."""

import shlex
from dataclasses import dataclass

from tune.core.text import counted
from tune.results.status import Status

_STAGES = {
    "search": "the search",
    "confirm": "confirmation",
    "holdout": "the holdout",
    "ended": "its last step",
}


@dataclass(frozen=True)
class Standing:
    state: str  # running, waiting, stopped, failed or finished
    sentence: str
    commands: dict[str, str]  # by what each does


def command(status: Status, name: str, *options: str) -> str:
    return shlex.join(["tune", name, "--study", status.name, *options])


def progress_in_words(status: Status) -> str:
    done = status.trials_done
    trials = f"{done:,} of {status.budget:,} trials" if status.budget else counted(done, "trial")
    if status.stage == "search" or not status.extra_runs:
        return trials
    return f"{trials} and {status.extra_runs_done:,} of {status.extra_runs:,} runs on new seeds"


def standing(status: Status) -> Standing:
    stage, done = _STAGES[status.stage], f"{progress_in_words(status)} done"
    resume = command(status, "start", "--stored")
    if status.state == "running":
        if not any(
            not worker.silent and (not worker.refusal or worker.trial is not None)
            for worker in status.workers
        ):
            refused = any(worker.refusal for worker in status.workers)
            sentence = (
                f"No worker {'can run' if refused else 'is on'} this study. It waits in {stage}, with {done}."
            )
            purpose = "On a machine that has what it needs" if refused else "To work on it"
            return Standing("waiting", sentence, {purpose: command(status, "worker")})
        return Standing("running", f"This study is in {stage}, with {done}.", {})
    if status.state == "stopped":
        commands = {"To resume it": resume}
        if status.stage == "search" and status.best:
            commands["To confirm the best so far instead"] = command(status, "confirm")
        return Standing("stopped", f"This study was stopped in {stage}, with {done}.", commands)
    if status.reason:
        again = (
            {"If the cause lay outside the study and is mended": resume} if status.state == "halted" else {}
        )
        return Standing("failed", f"This study failed, with {done}. {status.reason}", again)
    winner = ", and has no winner" if status.learnt_nothing else ""
    return Standing("finished", f"This study has finished, with {done}{winner}.", {})
