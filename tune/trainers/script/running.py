"""Run a command or a function once, and follow its curve."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tune.core.errors import nearest
from tune.core.messages import Emit, Progress
from tune.core.records import Evaluation, RunResult
from tune.core.text import duration, printable
from tune.core.user_code import MAX_TRACEBACK, describe_exit
from tune.core.versions import versions_of_modules
from tune.trainers.script import command, readings
from tune.trainers.script.config import ScriptConfig
from tune.trainers.script.curve import Curve, Diverged
from tune.trainers.script.events import EventReader
from tune.trainers.script.process import Log, Process
from tune.trainers.script.readings import Ambiguous, Group
from tune.trainers.script.sources import Sources
from tune.trainers.script.workspace import Workspace

POLL_SECONDS = 0.05
HANG_SECONDS = 1800.0
LAST_LINES = 30
MAX_NAMES = 40
STANDALONE = Path(__file__).with_name("standalone")
_REJECTION = re.compile(
    r"unrecognized (argument|option)|unknown (argument|option|flag|command line flag)|no such option"
    r"|(illegal|invalid) option|flag provided but not defined|could not override|error: (ambiguous option|argument )"
    r"|error parsing -|invalid value for .?-|arguments are required|required options?|does not take the parameter",
    re.IGNORECASE,
)


class ScriptRun:
    def __init__(
        self, config: ScriptConfig, workdir: Path, folder: Path, emit: Emit, sources: Sources | None = None
    ) -> None:
        self.config = config
        self.sources = sources or Sources(config.to_document(), workdir)
        self.workspace = Workspace(folder, workdir, self.sources.travelling(), self.sources.folders)
        self.names = list(dict.fromkeys(metric.name for metric in config.evaluation.metrics.values()))
        self.curve = Curve(self.names[0], self.names[1:], config.evaluation.count, config.length)
        self.events = EventReader(self.workspace, self.names)
        self.found: dict[str, list[float]] = {}  # It holds each metric's first values.
        self.uses: set[str] = set()  # It holds what a function names, and "wandb" once that has been started.
        self.process: Process | None = None
        self.idle_seconds = 0.0
        self._emit = emit
        self._reported: dict[str, None] = {}
        self._source = readings.OneSource(self._forget)
        self._output = readings.OutputReader(self.names)
        self._errors = readings.OutputReader(self.names, "errors")
        self._doubt: Ambiguous | None = None  # It is why standard error is no longer read.
        self._has_reached_target = False

    def carry_out(self, is_enough: Callable[[], bool] = lambda: False) -> RunResult:
        """It is interrupted as soon as `is_enough` says so."""
        words = self._words()
        try:
            self.process = Process(words, self.workspace.cwd, self._environment())
        except (OSError, ValueError) as error:
            return RunResult("crashed", self._why_not_started(words[0], error), fault_path=("command",))
        try:
            return self._follow(self.process, is_enough)
        except Diverged as error:
            return RunResult("diverged", f"training diverged: {error}")
        except Ambiguous as error:
            return RunResult("crashed", str(error), self.last_lines(), fault_path=("evaluation", "metric"))
        finally:
            self.process.end()

    def packages(self) -> dict[str, str]:
        """The versions of what the script imports. A worker can compare only those of its own Python."""
        program = Path(shutil.which(self._words()[0], path=self._environment()["PATH"]) or "")
        is_ours = program.parent == Path(sys.executable).parent and program.name.startswith("python")
        return versions_of_modules(self.sources.imported()) if is_ours else {}

    def _words(self) -> list[str]:
        config, workspace = self.config, self.workspace
        workspace.params.write_text(json.dumps(config.params))
        if config.function:
            length = [str(config.budget.timesteps), "given" if config.length else "default"]
            return [sys.executable, "-P", str(STANDALONE / "call_function.py"), config.function, *length]
        own = {"seed": config.seed, "timesteps": config.budget.timesteps}
        own |= {"out": str(workspace.out), "args_json_file": str(workspace.params)}  # type: ignore[dict-item]
        is_python = self.sources.has_python or any("python" in word for word in (config.command or ())[:2])
        return command.filled(config.command or (), config.params, own, self.sources.switch, is_python)

    def _environment(self) -> dict[str, str]:
        workspace, wandb = self.workspace, self.config.wandb
        # `python` is that of the virtual environment that is active, or else tune's own.
        path = [os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)]
        env = os.environ | {
            "PATH": os.pathsep.join(path if "VIRTUAL_ENV" in os.environ else path[::-1]),
            "PWD": str(workspace.cwd),
            "PYTHONUNBUFFERED": "1",
            "TERM": "dumb",
            "PAGER": "cat",
            "TUNE_SEED": str(self.config.seed),
            "TUNE_OUT": str(workspace.out),
            "TUNE_PARAMS": str(workspace.params),
            "TUNE_REPORTS": str(workspace.reports),
        }
        if wandb or (wandb is None and self.sources.mention(r"^\s*(import .*|from )\bwandb\b")):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STANDALONE), env.get("PYTHONPATH")]))
        return env

    def _why_not_started(self, program: str, error: Exception) -> str:
        hint = ""
        if (self.workspace.cwd / program).is_file():
            hint = f" Put its interpreter first, as in `python {program}`, or write ./ before a program with a #! line"
        elif isinstance(error, FileNotFoundError):
            hint = " It must be on this machine's PATH, or be a file in the study's folder"
        return f"cannot run {printable(program)}: {getattr(error, 'strerror', error)}.{hint}".removesuffix(
            "."
        )

    def _follow(self, process: Process, is_enough: Callable[[], bool]) -> RunResult:
        held, step = ["", ""], 0
        with self.workspace.reports.open("rb") as reports:
            while True:
                # Output waits for one turn, so that a metric that is logged as well is read from its log.
                earlier, held = held, process.read(POLL_SECONDS)
                status = process.status
                self._take(self._reports(reports.readlines(), reports.seek))
                events = self.events.read(is_last=status is not None)
                if not self.config.function:
                    self._take(events)
                if not self.config.function and not (self.config.wandb and "wandb" in self.uses):
                    rest = [] if status is None else [held, process.last_lines()]
                    self._take_printed(*map("".join, zip(earlier, *rest, strict=True)))
                if self.curve.step > step:
                    self._emit(Progress(step := self.curve.step))
                    process.note_activity()
                if self._has_reached_target:
                    self._pass_on(self.curve.padded([]))
                    return RunResult("completed")
                if status is not None:
                    return self._crash(status, process) if status else self._finish(process)
                if is_enough():
                    return RunResult("interrupted")
                self.idle_seconds = process.idle_seconds()
                if self.idle_seconds > HANG_SECONDS:
                    reason = f"it hangs: for {duration(HANG_SECONDS)} it has neither printed nor computed"
                    return RunResult("timed_out", reason, self.last_lines())

    def _take_printed(self, output: str, errors: str) -> None:
        self._take(self._output.read(output))
        try:
            self._take(() if self._doubt else self._errors.read(errors))
        except Ambiguous as doubt:  # The metric may still come on standard output.
            self._doubt = doubt
            self._source.drop("errors")

    def _forget(self, name: str) -> None:
        self.found.pop(name, None)
        self.curve.forget(name)

    def _reports(self, lines: list[bytes], seek: Callable[[int, int], int]) -> Iterator[Group]:
        if lines and not lines[-1].endswith(b"\n"):
            seek(-len(lines.pop()), os.SEEK_CUR)
        for report in map(json.loads, lines):
            self.uses.update(report.get("uses", ()))
            if (values := report.get("values")) and (report["from"] == "function") == bool(
                self.config.function
            ):
                values = values if isinstance(values, dict) else {self.names[0]: values[0]}
                if len(self._reported) < 10 * MAX_NAMES:
                    self._reported |= dict.fromkeys(readings.numbers_in(values))
                yield readings.of_record(values, self.names, "reports", report.get("step"))

    def _take(self, groups: Iterable[Group]) -> None:
        for group in groups:
            if self._has_reached_target:
                return
            if not (accepted := list(filter(self._source.accepts, group))):
                continue
            for reading in accepted:
                if len(first := self.found.setdefault(reading.name, [])) < 1000:
                    first.append(reading.value)
            for point in self.curve.add(accepted):
                self._emit(point)
                target, objective = self.config.budget.stop_at_reward, self.config.evaluation.objective
                self._has_reached_target |= objective.reaches(target, point.score, point.metrics)

    def _pass_on(self, points: Iterable[Evaluation]) -> None:
        for point in points:
            self._emit(point)

    def _finish(self, process: Process) -> RunResult:
        if self.names[0] in self.found:
            self._pass_on(self.curve.finish())
        if missing := self.missing():
            reason = f"{self.config.method} ended without reporting {missing}. {self.describe_names(missing)}"
            return RunResult("crashed", reason.removesuffix("."), self.last_lines(), result="no metric")
        return RunResult("completed")

    def missing(self) -> str | None:
        """The first metric that has not appeared, of those that decide a score."""
        evaluation = self.config.evaluation
        needed = [self.names[0], *(each.name for each in (*evaluation.objectives, *evaluation.constraints))]
        return next((name for name in needed if name not in self.found), None)

    def seen_names(self) -> list[str]:
        process = None if self.config.function else self.process
        printed = process.printed.lines() + process.errors.lines() if process else []
        logged = () if self.config.function else self.events.seen
        return list(dict.fromkeys([*self._reported, *logged, *readings.names_in(printed)]))

    def describe_names(self, missing: str) -> str:
        if self.config.function and not self._reported:
            return "It must return a number or a mapping of metrics, or yield them."
        if self._doubt:
            return f"{self._doubt}."
        if not (seen := self.seen_names()):
            return (
                "It reported no names at all. tune reads NAME=VALUE, NAME: VALUE and lines of JSON in what it "
                "prints, and TensorBoard's events below the working folder."
            )
        hint = nearest(missing, seen)
        shown = printable(", ".join(seen[:MAX_NAMES]))
        return f"The names that appeared: {shown}." + (f" {hint}" if hint.endswith("?") else "")

    def _crash(self, status: int, process: Process) -> RunResult:
        lines = (process.errors.lines() or process.log.lines())[-LAST_LINES:]
        words = [cleaned for line in lines if (cleaned := re.sub(r"[\u2500-\u257f]", "", line).strip())]
        rejected = max((index for index, line in enumerate(words) if _REJECTION.search(line)), default=None)
        said = printable(" ".join(words[-1:] if rejected is None else words[rejected : rejected + 1])[:400])
        reason = f"{self.config.method} {describe_exit(status)}" + (
            f": {said.removesuffix('.')}" if said else ""
        )
        if re.search(r"no such file|FileNotFoundError|can.?t open|cannot open", said, re.IGNORECASE):
            is_named = any(word in said for word in self.config.command or () if Path(word).suffix)
            reason += (
                ". Paths start in the study file's folder"
                if is_named and not self.sources.texts
                else ". Each run has a folder of its own. If it needs a file of yours there, list it under `files:`"
            )
        elif "No module named" in said:
            reason += ". If that is code of yours, list it under `files:`. Otherwise install it where the script runs"
        elif (
            rejected is not None and "{args}" in (self.config.command or ()) and self.sources.mention("hydra")
        ):
            reason += ". For Hydra's NAME=VALUE, write {args_no_hyphens} in place of {args}"
        return RunResult(
            "crashed", reason, self.last_lines(), result=None if rejected is None else "rejected"
        )

    @property
    def log(self) -> Log:
        return self.process.log if self.process else Log()

    def last_lines(self) -> str:
        return "\n".join(printable(line[-500:]) for line in self.log.lines()[-LAST_LINES:])[-MAX_TRACEBACK:]


def after(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline
