"""Evaluate, film or export a saved agent in a child, where what its env prints and imports stays."""

import os
import traceback
from typing import Any

from tune.agents.agent import Agent, load_agent_and_study
from tune.agents.evaluate import score_agent
from tune.agents.onnx_export import export_onnx
from tune.agents.video import record_video
from tune.errors import InputError, TuneError
from tune.protocol.messages import AgentJob, Ended
from tune.training.user_code import describe_error


def use_agent(job: AgentJob) -> Ended:
    os.chdir(job.cwd)
    try:
        agent, study = load_agent_and_study(job.source, job.overrides)
        with study.places.locating():
            return Ended("completed", result=_result(job, agent))
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, TuneError) else f"{job.source}: {describe_error(error)}"
        fault_path = () if isinstance(error, InputError) else None
        return Ended("crashed", reason, traceback.format_exc(), fault_path)


def _result(job: AgentJob, agent: Agent) -> Any:
    if job.use == "evaluate":
        return score_agent(agent, job.source, job.episodes, job.seed, job.output)
    assert job.output
    if job.use == "record":
        return record_video(agent, job.output, job.episodes or 1, job.seed)
    return export_onnx(agent, job.output)
