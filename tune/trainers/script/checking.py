"""Run a script briefly, to see that it takes its parameters, reports its metric and heeds its seed."""

import difflib
import itertools
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from tune.core.errors import SpecError
from tune.core.findings import Finding
from tune.core.messages import CheckJob
from tune.core.records import RunResult
from tune.core.text import duration
from tune.core.trainer import TryOut
from tune.study.seeds import derived_seed
from tune.study.space import SearchSpace
from tune.study.tasks import TaskName
from tune.trainers.script import command
from tune.trainers.script.config import ScriptConfig
from tune.trainers.script.running import ScriptRun, after

WAIT_SECONDS = 60.0  # The first run may take this long to report its metric.
LONG_SHARE = 0.6  # After this much of that, the lack of a metric is telling.
MIN_WAIT_SECONDS = 5.0
WATCH_SECONDS = 1.0  # A run is followed for this long after that.
FURTHER_SECONDS = 10.0  # After this long, no further config is tried.
DEADLINE_SHARE = 0.1
SHORT_TIMESTEPS = 10_000
MAX_CONFIGS = 8
MIN_DISTINCT = 5  # Two runs do not share this many different values by chance.


@dataclass(frozen=True)
class BriefRun(CheckJob[ScriptConfig]):
    seconds: float
    watch_seconds: float
    finds_packages: bool  # This is slow, so only one run does it.


@dataclass(frozen=True)
class Seen:
    """What a brief run showed."""

    fault: str | None = None  # It is "rejected" or "no metric".
    values: tuple[float, ...] = ()
    missing: str | None = None
    names: tuple[str, ...] = ()
    about_names: str = ""
    uses: frozenset[str] = frozenset()
    seconds: float = 0.0
    unrecorded: tuple[str, ...] = ()  # A whole run did not report these further metrics.
    never_came: bool = False  # A shorter run has ended without the metric, or nothing promises it.


def run_briefly(job: BriefRun) -> RunResult:
    with tempfile.TemporaryDirectory(prefix="tune-check-", ignore_cleanup_errors=True) as folder:
        run = ScriptRun(job.config, job.workdir, Path(folder), lambda message: None)
        is_late, watched = after(job.seconds), list[Callable[[], bool]]()
        began, is_due = time.monotonic(), after(FURTHER_SECONDS)

        def is_enough() -> bool:
            nonlocal is_due
            if not watched and not run.missing():
                watched.append(after(job.watch_seconds))
            if not watched and is_due():
                is_due = after(FURTHER_SECONDS)
                return _looks_mistaken(run.missing(), run.seen_names())
            return watched[0]() if watched else is_late()

        ended, uses = run.carry_out(is_enough), run.uses
        words = job.config.command or []
        uses |= set(command.placeholders(words)) - job.config.params.keys()
        if run.sources.mention("TUNE_SEED") or any("TUNE_SEED" in word for word in words):
            uses.add("seed")
        if run.sources.mention(r"TUNE_PARAMS|\bwandb\.config\b"):
            uses.add("args_json_file")
        values, missing = tuple(run.found.get(run.names[0], ())), run.missing()
        absent = tuple(name for name in run.names if name not in run.found and ended.outcome == "completed")
        lacking = missing or next(iter(absent), None)
        about = (tuple(run.seen_names()), run.describe_names(lacking)) if lacking else ((), "")
        seen = Seen(ended.result, values, missing, *about, frozenset(uses), time.monotonic() - began, absent)
        if missing and ended.outcome == "interrupted" and seen.seconds > LONG_SHARE * WAIT_SECONDS:
            seen = _judged_late(seen, run)
        packages = run.packages() if job.finds_packages and ended.fault_path is None else {}
        return replace(ended, result=seen, packages=packages)


def _judged_late(seen: Seen, run: ScriptRun) -> Seen:
    """A script that reports only at its end is busy meanwhile, and has the metric's name in its text."""
    if run.idle_seconds > LONG_SHARE * WAIT_SECONDS:
        about = f"It seems to hang, since it neither prints nor computes. {seen.about_names}"
        return replace(seen, never_came=True, about_names=about)
    last_word = re.escape(re.split(r"[/. ]", str(seen.missing))[-1])
    is_promised = run.sources.mention(rf"""(["']|echo|print).*\b{last_word}\b""")
    return replace(seen, never_came=bool(seen.names) and not is_promised)


def _looks_mistaken(name: str | None, seen: Sequence[str]) -> bool:
    """Whether a name that appeared is nearly this one, or differs only in its group."""
    wanted, others = str(name).casefold(), [each.casefold() for each in seen]
    is_regrouped = any(
        wanted == each.rpartition("/")[2] or each == wanted.rpartition("/")[2] for each in others
    )
    return is_regrouped or bool(difflib.get_close_matches(wanted, others, cutoff=0.85))


class Check:
    def __init__(self, space: SearchSpace, workdir: Path, try_out: TryOut, thorough: bool) -> None:
        self._space, self._workdir, self._try_out, self._thorough = space, workdir, try_out, thorough
        budget = space.settings.budget
        share = DEADLINE_SHARE * 3600 * (budget.total_hours or math.inf)
        self._wait = max(min(WAIT_SECONDS, share) if thorough else 0, MIN_WAIT_SECONDS)
        self._limit = (thorough and budget.trial_seconds) or math.inf
        self._findings: dict[str, Finding] = {}
        self._needs_packages = thorough

    def findings(self) -> list[Finding]:
        space, (first, *others) = self._space, self._space.tasks.names
        config, ended = self._first_working(first, WATCH_SECONDS * self._thorough)
        if not self._thorough:
            return []
        self._require_all_passed(ended.result)
        if ended.result.missing:
            self._note_unseen(ended.result)
        for name in ended.result.unrecorded:
            self._note(Finding("metric-unseen", f"{name} was never reported. {ended.result.about_names}"))
        if ended.result.missing or ended.result.seconds > FURTHER_SECONDS:
            self._wait = MIN_WAIT_SECONDS  # The other runs can show only that they start.
        self._check_seed(config, ended)
        baseline = cast(ScriptConfig | None, space.baseline_for(config))
        if baseline and _has_failed(ended := self._run(baseline)):
            raise SpecError(("confirm", "baseline"), f"it fails. {_described(ended)}")
        is_late = after(min(FURTHER_SECONDS, self._wait))
        for index, corner in enumerate(space.probes()[:MAX_CONFIGS] if space.distributions else ()):
            if index < 2 or not is_late():  # The first two have both values of each boolean.
                self._judge(self._run(cast(ScriptConfig, corner)))
        is_late = after(self._wait)
        for task in itertools.takewhile(lambda _: not is_late(), others):
            with space.tasks.blaming(task):
                self._first_working(task)
        return list(self._findings.values())

    def _run(self, config: ScriptConfig, watch_seconds: float = 0.0) -> RunResult:
        """It is cut down to a few steps, unless it needs more before it reports anything."""
        if (config.length or 0) <= SHORT_TIMESTEPS:
            return self._launch(config, watch_seconds)
        short = self._launch(config.with_timesteps(SHORT_TIMESTEPS), watch_seconds)
        if (
            short.outcome != "crashed"
            or short.result.fault == "rejected"
            or "timesteps" not in short.result.uses
        ):
            return short
        if self._is_mistaken(short.result):
            return short
        whole = self._launch(config, watch_seconds)
        never_came = whole.result.never_came or short.result.fault == "no metric"
        return replace(whole, result=replace(whole.result, never_came=never_came))

    def _launch(self, config: ScriptConfig, watch_seconds: float) -> RunResult:
        seconds = min(self._wait, self._limit)
        job = BriefRun(config, self._workdir, seconds, watch_seconds, self._needs_packages)
        self._needs_packages = False
        ended = self._try_out(job, seconds + WAIT_SECONDS, lambda message: None)
        if ended.fault_path is not None:
            raise SpecError(ended.fault_path, f"{ended.reason}.")
        seen: Seen = ended.result or Seen()
        if ended.outcome == "interrupted" and not seen.values and seconds == self._limit:
            reason = f"{config.method} had not reported {seen.missing} after trial_seconds ({seconds:g})"
            ended = RunResult("timed_out", f"{reason}. {seen.about_names}".removesuffix("."))
        return replace(ended, result=seen)

    def _configs(self, task: TaskName) -> Iterator[ScriptConfig]:
        """Random draws, since a corner of the space is the likeliest to learn nothing or to fail."""
        space = self._space
        draws = itertools.islice(space.region.draws(0, {}), MAX_CONFIGS)
        seed = derived_seed("check")  # It is as large as a trial's, and to C's srand 0 and 1 are one seed.
        return (cast(ScriptConfig, space.config_of(params, task, seed)) for params in draws)

    def _first_working(self, task: TaskName, watch_seconds: float = 0.0) -> tuple[ScriptConfig, RunResult]:
        failures: list[RunResult] = []
        is_late = after(FURTHER_SECONDS if self._thorough else math.inf)
        for config in self._configs(task):
            if not _has_failed(ended := self._run(config, watch_seconds)):
                for failure in failures:
                    self._judge(failure)
                return config, ended
            failures.append(ended)
            if ended.result.fault == "rejected" or (is_late() and (len(failures) > 2 or ended.result.fault)):
                break
        self._judge(failures[-1])
        path = ("evaluation", "metric") if failures[0].result.fault == "no metric" else ()
        raise SpecError(path, _described(failures[0]))

    def _judge(self, ended: RunResult) -> None:
        """A script that fails for only some values is a normal part of a search. One that rejects a flag is not."""
        if ended.result.fault == "rejected":
            raise SpecError(("params",), f"the script rejects its arguments. {_described(ended)}")
        if _has_failed(ended):
            self._note(
                Finding(
                    "failing-draws",
                    f"Some drawn values will make their trials fail: {ended.reason}. "
                    "Those trials use budget, and `require` can rule them out.",
                )
            )

    def _note(self, finding: Finding) -> None:
        self._findings.setdefault(finding.code, finding)

    def _is_mistaken(self, seen: Seen) -> bool:
        is_likely = seen.never_came or _looks_mistaken(seen.missing, seen.names)
        return is_likely and "metric-unseen" not in self._space.settings.silence

    def _note_unseen(self, seen: Seen) -> None:
        """A script may report only at its end. It is stopped if the name looks mistaken."""
        message = f"{seen.missing} had not appeared after {duration(seen.seconds)}. {seen.about_names}"
        if self._is_mistaken(seen):
            cure = "If it comes later, write `silence: [metric-unseen]` in the study."
            raise SpecError(("evaluation", "metric"), f"{message} {cure}")
        self._note(Finding("metric-unseen", f"{message} Runs that end without it fail."))

    def _require_all_passed(self, seen: Seen) -> None:
        """Otherwise every trial would train the same thing, and the luckiest would win."""
        space = self._space
        configs = [config for task in space.tasks.names for config in space.probes(task)]
        for config in cast(list[ScriptConfig], configs):
            if config.command and not seen.uses & {*command.LISTS, "args_json_file", "wandb.config"}:
                for name in command.unnamed(config.command, config.params):
                    raise SpecError(
                        ("command",), f"it never passes {name}. Add {{args}} or {{{name}}} to it."
                    )
        if "timesteps" not in seen.uses:
            tasks = [name for name, task in space.tasks.by_name.items() if task.budget.timesteps]
            paths = [("tasks", str(name), "budget", "timesteps") for name in tasks]
            for path in paths + [("confirm", "timesteps")] * bool(space.settings.final_timesteps):
                raise SpecError(
                    path, f"the script is never told its length. {_cure(configs[0], 'timesteps')}"
                )

    def _check_seed(self, config: ScriptConfig, first: RunResult) -> None:
        if "seed" not in first.result.uses:
            cause = f"{config.method} is not given the seed. {_cure(config, 'seed')}"
        elif first.result.values and self._is_the_same_for_all_seeds(config, first):
            cause = f"The seed changes nothing: {config.method} reported the same values for other seeds."
        else:
            return
        self._note(
            Finding("seed-ignored", f"{cause} Until it heeds the seed, confirmation claims no interval.")
        )

    def _is_the_same_for_all_seeds(self, config: ScriptConfig, first: RunResult) -> bool:
        """A few values may be equal by chance, as at the floor of the rewards. Then other configs are tried."""
        others = (each for each in self._configs(self._space.tasks.names[0]) if each.params != config.params)
        has_compared = False
        for step, each in enumerate([config, *itertools.islice(others, 2), config], 1):
            one = first if each is config else self._run(each, WATCH_SECONDS)
            other = self._run(each.model_copy(update={"seed": each.seed + step}), WATCH_SECONDS)
            pairs = list(zip(one.result.values, other.result.values, strict=False))
            pairs = [pair for pair in pairs if any(map(math.isfinite, pair))]
            has_compared |= bool(pairs)
            if any(ours != theirs for ours, theirs in pairs):
                return False
            if len(set(pairs)) >= MIN_DISTINCT:
                return True
            if "interrupted" in (one.outcome, other.outcome):
                return False
        return has_compared


def _has_failed(ended: RunResult) -> bool:
    return ended.outcome not in ("completed", "interrupted", "diverged")


def _described(ended: RunResult) -> str:
    lines = (ended.traceback or "").splitlines()[-12:]
    reason = str(ended.reason) if str(ended.reason).endswith("?") else f"{ended.reason}."
    return reason + "".join(f"\n  {line}" for line in ["Its last lines:"] * bool(lines) + lines)


def _cure(config: object, name: str) -> str:
    if getattr(config, "function", None):
        return f"Give the function an argument `{name}`."
    return f"Pass it with {{{name}}} in the command."
