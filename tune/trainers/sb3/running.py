"""Do one of this trainer's jobs, in its own process."""

from tune.algorithms import compiled
from tune.core.machine import on_stop
from tune.core.messages import Emit, FolderJob
from tune.core.records import Job, RunResult, RunSpec
from tune.core.user_code import inside
from tune.trainers.sb3.agents.jobs import use_agent
from tune.trainers.sb3.auto.facts import LookJob
from tune.trainers.sb3.auto.looking import look
from tune.trainers.sb3.dry_run import check
from tune.trainers.sb3.eager_optimizers import keep_optimizers_eager
from tune.trainers.sb3.envs.subprocess_env import EnvProcessDied
from tune.trainers.sb3.faults import ending_for
from tune.trainers.sb3.folder_training import FolderTraining
from tune.trainers.sb3.jobs import AgentJob, DryRun
from tune.trainers.sb3.pace import expected_seconds
from tune.trainers.sb3.pace_job import PaceJob
from tune.trainers.sb3.python_export.job import ScriptJob
from tune.trainers.sb3.reference_job import ReferenceJob
from tune.trainers.sb3.references import score_on_test
from tune.trainers.sb3.study_training import train_for_study


def preload(algo: str) -> None:
    keep_optimizers_eager()
    if algo:
        compiled.warm_up(algo)


def run(job: Job, emit: Emit) -> RunResult:
    try:
        if isinstance(job, FolderJob):
            training = FolderTraining(job, emit)
            on_stop(training.run.pause)
            return training.train()
        if isinstance(job, AgentJob):
            return use_agent(job, emit)
        with inside(job.workdir):
            if isinstance(job, DryRun):
                return check(job, emit)
            if isinstance(job, LookJob):
                return look(job)
            if isinstance(job, PaceJob):
                return expected_seconds(job)
            if isinstance(job, ReferenceJob):
                return score_on_test(job)
            if isinstance(job, ScriptJob):
                from tune.trainers.sb3.python_export.writing import write_script  # It imports jinja2.

                return write_script(job)
            assert isinstance(job, RunSpec)
            return train_for_study(job, emit)
    except EnvProcessDied as error:
        return RunResult("crashed", str(error))
    except (Exception, SystemExit) as error:
        return ending_for(error)
