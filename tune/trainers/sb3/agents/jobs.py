"""Evaluate, film or export a saved agent in a child, where what its env prints and imports stays."""

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tune.core.errors import InputError, TuneError
from tune.core.messages import Message, Notice
from tune.core.records import RunResult
from tune.core.user_code import describe_error
from tune.storage.folders import run_folder
from tune.storage.folders.folder_plan import folder_of
from tune.study.loading import load_study
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.agents.agent import Agent, load_agent_and_study
from tune.trainers.sb3.agents.evaluate import score_agent
from tune.trainers.sb3.agents.onnx_export import export_onnx
from tune.trainers.sb3.agents.video import record_video
from tune.trainers.sb3.config import evaluation_env_of, of_an_env
from tune.trainers.sb3.jobs import AgentJob
from tune.trainers.sb3.probes.comparisons import play_alike
from tune.trainers.sb3.probes.survey import within

PROBE_SECONDS = 20
_NO_CHANGE = (
    "--set changes nothing in the test episodes: with the same seeds and actions they play as the run's own, so this "
    "is no score on other data. If the reset options of evaluation.scenarios override it, add "
    "--set 'evaluation.scenarios=[{options: {...}}]', or evaluation.scenarios=null."
)


def use_agent(job: AgentJob, emit: Callable[[Message], None]) -> RunResult:
    os.chdir(job.workdir)
    try:
        agent, study = load_agent_and_study(job.source, job.overrides)
        if job.overrides and job.use == "evaluate" and _changes_nothing(agent, job.source):
            emit(Notice(_NO_CHANGE))
        with study.places.locating():
            return RunResult("completed", result=_result(job, agent, emit))
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, TuneError) else f"{job.source}: {describe_error(error)}"
        fault_path = () if isinstance(error, InputError) else None
        return RunResult("crashed", reason, traceback.format_exc(), fault_path)


def _changes_nothing(agent: Agent, source: Path) -> bool:
    """Whether the overrides give the env other arguments, and it plays the run's test episodes all the same."""
    trained = of_an_env(load_study(folder_of(source) / run_folder.CONFIG).space.fixed_config())
    before, now = evaluation_env_of(trained), evaluation_env_of(agent._config)
    if (before.id, before.kwargs) == (now.id, now.kwargs):
        return False
    episodes = evaluation_episodes(agent._config.evaluation)
    with agent._code.running():
        return play_alike(trained, now, episodes, within(PROBE_SECONDS))


def _result(job: AgentJob, agent: Agent, emit: Callable[[Message], None]) -> Any:
    if job.use == "evaluate":
        return score_agent(agent, job.source, job.episodes, job.seed, job.output)
    assert job.output
    if job.use == "record":
        return record_video(agent, job.output, job.episodes or 1, job.seed)
    return export_onnx(agent, job.output, lambda text: emit(Notice(text)))
