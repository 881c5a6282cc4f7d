"""Train one run of a study, and hand back what the study keeps of it."""

import dataclasses
import math
import signal
from collections.abc import Callable

from tune.agents.agent import Agent, evaluate_agent
from tune.config.seeds import holdout_episodes
from tune.protocol import run_folder
from tune.protocol.messages import Ended, Message, Notice, TrainJob
from tune.training.evaluation import further_metrics, scores_of
from tune.training.loop import TrainingRun
from tune.training.untuned import untuned
from tune.training.user_code import describe_error


def train_for_study(job: TrainJob, emit: Callable[[Message], None]) -> Ended:
    on_stop = signal.getsignal(signal.SIGTERM)
    config = untuned(job.config, job.untuned, emit)
    with TrainingRun(config, emit, job.checkpoint, job.checkpoint_seconds, job.tensorboard) as run:
        try:
            run.train()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # let the envs close
    signal.signal(signal.SIGTERM, on_stop)
    ended = Ended("completed")
    if not (best := run.record.best_agent):  # no evaluation kept within the constraints
        return ended

    def best_agent() -> Agent:
        return Agent(
            run.config, job.workdir, best[run_folder.BEST_MODEL], best.get(run_folder.BEST_STATISTICS)
        )

    if job.holdout:
        settings = run.config.evaluation
        with run.clock.evaluating():
            results = evaluate_agent(best_agent(), holdout_episodes(settings, run.config.seed), holdout=True)
        emit(run.clock.overhead)
        score = float(scores_of(results, settings).mean())
        if not math.isfinite(score):
            raise FloatingPointError(f"the holdout {settings.metric.name} is not finite")
        ended = dataclasses.replace(
            ended, holdout_score=score, holdout_metrics=further_metrics(results, settings)
        )
    if job.keep_below_cost is not None and run.record.cost <= job.keep_below_cost:
        # An artifact must never cost the result.
        try:
            ended = dataclasses.replace(ended, agent=run_folder.pack(run.files()))
            if job.video:
                from tune.agents.video import short_video

                ended = dataclasses.replace(ended, video=short_video(best_agent()))
        except Exception as error:
            emit(Notice(f"The run's agent or video was not saved: {describe_error(error)}"))
    return ended
