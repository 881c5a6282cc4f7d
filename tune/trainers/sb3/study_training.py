"""Train one run of a study, and hand back what the study keeps of it."""

import contextlib
import dataclasses
import signal
import time
import uuid
from collections.abc import Callable

import gymnasium as gym

from tune.core.errors import TuneError
from tune.core.messages import Checkpoint, Message, Notice
from tune.core.records import RunResult, RunSpec
from tune.core.user_code import describe_error
from tune.storage.folders import run_folder
from tune.study.seeds import holdout_episodes
from tune.trainers.sb3.agents.agent import Agent, open_test_envs
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.envs.opening import same_instance_serves
from tune.trainers.sb3.evaluation import further_metrics, play_episodes, scores_of
from tune.trainers.sb3.loop import TrainingRun
from tune.trainers.sb3.pace import with_plain_timesteps
from tune.trainers.sb3.references import score_on_holdout
from tune.trainers.sb3.rescaling import in_own_units
from tune.trainers.sb3.untuned import untuned


def train_for_study(job: RunSpec[SB3Config], emit: Callable[[Message], None]) -> RunResult:
    on_stop = signal.getsignal(signal.SIGTERM)
    config = with_plain_timesteps(untuned(job.config, job.untuned, emit), job.on_the_clock)

    def save_checkpoint() -> None:
        earlier = list(job.outbox.glob("*.checkpoint"))
        try:
            run.write_checkpoint(path := job.outbox / f"{uuid.uuid4().hex}.checkpoint")
        except TuneError as error:  # a full disk is no fault of the config
            emit(Notice(f"A checkpoint was not saved: {error}"))
        else:
            emit(Checkpoint(path))
            for superseded in earlier:
                superseded.unlink()

    with contextlib.ExitStack() as opened:
        run = opened.enter_context(
            TrainingRun(
                config, emit, job.checkpoint, job.checkpoint_seconds, job.tensorboard, save_checkpoint
            )
        )
        try:
            run.train()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # let the envs close
        # A simulator that can exist only once may not start a second time in this process either.
        instance = run.instance if job.holdout and same_instance_serves(run.config, holdout=True) else None
        if instance is None:
            opened.close()
        signal.signal(signal.SIGTERM, on_stop)
        if not run.record.best_agent:  # no evaluation kept within the constraints
            return RunResult("completed")
        ended = _scored_on_holdout(run, job, instance) if job.holdout else RunResult("completed")
    if job.keep_below_cost is not None and run.record.cost <= job.keep_below_cost:
        # An artifact must never cost the result.
        try:
            ended = dataclasses.replace(ended, agent=run_folder.pack(job.outbox / "agent.zip", run.files()))
            if job.video:
                from tune.trainers.sb3.agents.video import short_video

                ended = dataclasses.replace(
                    ended, video=short_video(_best_agent(run, job), job.outbox / "video.mp4")
                )
        except Exception as error:
            emit(Notice(f"The run's agent or video was not saved: {describe_error(error)}"))
    return ended


def _best_agent(run: TrainingRun, job: RunSpec[SB3Config]) -> Agent:
    best = run.record.best_agent
    return Agent(run.config, job.workdir, best[run_folder.BEST_MODEL], best.get(run_folder.BEST_STATISTICS))


def _scored_on_holdout(run: TrainingRun, job: RunSpec[SB3Config], instance: gym.Env | None) -> RunResult:
    settings = run.config.evaluation
    episodes = holdout_episodes(settings, run.config.seed)
    agent, references = _best_agent(run, job), None
    with run.clock.evaluating(), open_test_envs(agent, holdout=True, instance=instance) as envs:
        started = time.monotonic()
        results = play_episodes(agent.model, envs, episodes, agent.deterministic)
        if job.references is not None:
            own, seconds = scores_of(results, settings), time.monotonic() - started
            action = job.references.get("action")
            references = score_on_holdout(run.config, in_own_units(envs), episodes, own, action, seconds)
    run.emit(run.clock.overhead)
    score = float(scores_of(results, settings).mean())
    metrics = further_metrics(results, settings)
    return RunResult("completed", holdout_score=score, holdout_metrics=metrics, references=references)
