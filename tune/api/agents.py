"""Use a trained agent: load it into this process, or score, film and export it in a child."""

import contextlib
import dataclasses
import importlib.util
import logging
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tune.api import PathLike
from tune.api.arguments import MAX_EPISODES, MAX_SEED, as_list, whole_number
from tune.core.api_results import OnnxModel, Score, Video
from tune.core.errors import InputError, TuneError, missing_extra
from tune.core.messages import Notice
from tune.core.records import RunResult
from tune.runtime.process.launcher import ForkServer, stop_and_wait
from tune.storage.folders import outputs, tasks_folder
from tune.storage.folders.finding_runs import export_in, runs_in, unpacked
from tune.storage.folders.folder_plan import folder_of
from tune.storage.folders.run_folder import BEST_MODEL, CONFIG, require_run_folder
from tune.study.loading import load_study
from tune.trainers.sb3.config import SB3Config, of_an_env
from tune.trainers.sb3.jobs import AgentJob, AgentUse

if TYPE_CHECKING:
    from tune.trainers.sb3.agents.agent import Agent

log = logging.getLogger("tune")
POLL_SECONDS = 0.1


def load_agent(folder: PathLike) -> "Agent":
    """The best agent of a run folder, or of a downloaded agent.zip."""
    from tune.trainers.sb3.agents.agent import load_agent as load  # imports torch

    with contextlib.ExitStack() as stack:
        agent = load(_source(stack.enter_context(unpacked(Path(folder))), folder))
        weakref.finalize(agent, stack.pop_all().close)  # its env may read the run's files at any time
    return agent


def evaluate(
    folder: PathLike | Sequence[PathLike],
    *,
    episodes: int | None = None,
    seed: int | None = None,
    overrides: Sequence[str] = (),
    trajectories: PathLike | None = None,
) -> Score | list[Score]:
    """Score a run folder's best agent, or a .zip in one. A list of them, or a folder of them, gives a list."""
    given, several = as_list(folder)
    with contextlib.ExitStack() as stack:
        found = []
        for path in map(Path, given):
            root = stack.enter_context(unpacked(path))
            found += [(task, source, path / source.relative_to(root)) for task, source in runs_in(root)]
        if trajectories is not None and len(found) > 1:
            raise InputError("--trajectories takes one run folder at a time.")
        output = None if trajectories is None else stack.enter_context(_output(trajectories, ".npz"))
        jobs = [
            _job("evaluate", _source(source, name), output, episodes, seed, overrides)
            for _, source, name in found
        ]
        scores = [
            dataclasses.replace(score, task=task, run=str(name))
            for score, (task, _, name) in zip(_results(jobs), found, strict=True)
        ]
    for score in scores:
        if score.capped:
            log.warning(
                "%s: %d of the episodes did not end, and were cut at the step cap.", score.run, score.capped
            )
    return scores if several or scores[0].run != str(Path(given[0])) else scores[0]


def record(
    folder: PathLike,
    output: PathLike | None = None,
    *,
    episodes: int = 1,
    seed: int | None = None,
    overrides: Sequence[str] = (),
) -> Video:
    """Film an agent's test episodes into an .mp4 or a .gif."""
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise missing_extra("tune record", "video")
    with unpacked(Path(folder)) as root:
        source = _source(root, folder)
        path = Path(output or _beside_model(Path(folder), ".mp4"))
        with _output(path, ".mp4", ".gif") as partial:
            (video,) = _results([_job("record", source, partial, episodes, seed, overrides)])
    return dataclasses.replace(video, output=str(path))


def onnx(folder: PathLike, output: PathLike | None = None) -> OnnxModel:
    """Write an agent's policy as one ONNX file."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("tune onnx", "onnx")
    with unpacked(Path(folder)) as root:
        source = _source(root, folder)
        path = Path(output or _beside_model(Path(folder), ".onnx"))
        with _output(path, ".onnx") as partial:
            (model,) = _results([_job("onnx", source, partial)])
    return dataclasses.replace(model, output=str(path))


def _job(
    use: AgentUse,
    source: Path,
    output: Path | None,
    episodes: int | None = None,
    seed: int | None = None,
    overrides: Sequence[str] = (),
) -> AgentJob:
    episodes = None if episodes is None else whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed = None if seed is None else whole_number("seed", seed, 0, MAX_SEED)
    return AgentJob(
        _config_of(source), Path.cwd(), use, source, as_list(overrides)[0], output, episodes, seed
    )


def _config_of(source: Path) -> SB3Config:
    """It refuses a script's run."""
    return of_an_env(load_study(folder_of(source) / CONFIG).space.fixed_config())


def _results(jobs: list[AgentJob]) -> list[Any]:
    with contextlib.closing(ForkServer()) as launcher:
        return [_result(launcher, job) for job in jobs]


def _result(launcher: ForkServer, job: AgentJob) -> Any:
    child = launcher.launch(job)
    try:
        while not isinstance(ended := child.receive(POLL_SECONDS), RunResult):
            if isinstance(ended, Notice):
                log.warning("Warning: %s: %s", job.source, ended.text)
    except KeyboardInterrupt:
        stop_and_wait(child)  # it closes its envs and removes partial files
        raise
    if ended.outcome == "completed":
        return ended.result
    if not ended.traceback:
        raise TuneError(f"{job.source}: {ended.reason}.")
    log.debug("%s", ended.traceback)
    raise (TuneError if ended.fault_path is None else InputError)(ended.reason)


def _source(source: Path, name: PathLike) -> Path:
    """`name` is what the caller knows it as."""
    if not source.exists():
        raise InputError(f"{name} does not exist.")
    if source != Path(name) and export_in(source):
        raise InputError(f"{name} holds a config and no agent. `tune train` on it gives one.")
    if tasks_folder.is_tasks_folder(source):
        first = Path(name) / runs_in(source)[0][1].name
        how = (
            f"Give one of them, such as {first}" if Path(name).is_dir() else "Unzip it, and give one of them"
        )
        raise InputError(f"{name} holds an agent for each task. {how}.")
    require_run_folder(folder_of(source))
    _config_of(source)
    return source


def _beside_model(source: Path, suffix: str) -> Path:
    return (source / BEST_MODEL if source.is_dir() else source).with_suffix(suffix)


def _output(output: PathLike, *suffixes: str) -> contextlib.AbstractContextManager[Path]:
    path = Path(output)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    return outputs.writing(path, outputs.BY_SUFFIX[path.suffix.lower()])
