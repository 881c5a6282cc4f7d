"""The one training function behind searches, confirmation and `tune train`."""

import contextlib
import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from tune.core.errors import SpecError
from tune.core.messages import Message, Notice, Progress
from tune.core.records import Evaluation
from tune.core.user_code import place_of_error
from tune.storage.folders import checkpoints, run_folder
from tune.storage.folders.run_folder import Files
from tune.storage.folders.run_record import RunRecord
from tune.study.seeds import derived_seed, evaluation_episodes
from tune.trainers.sb3 import continuing, replay_buffers, saving
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.cpu_time import OverheadClock, cpu_seconds
from tune.trainers.sb3.curriculum import Curriculum
from tune.trainers.sb3.envs.opening import open_envs
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.envs.single_env import load_components
from tune.trainers.sb3.envs.vec_envs import share_statistics
from tune.trainers.sb3.evaluation import further_metrics, play_episodes, scores_of
from tune.trainers.sb3.faults import require_finite_losses, require_finite_weights
from tune.trainers.sb3.model.arguments import algorithm_class, constructor_arguments
from tune.trainers.sb3.model.families import family_of
from tune.trainers.sb3.model.resolving import resolve

PROGRESS_SECONDS = 0.25
# A search draws uneven minibatches on purpose, and would print this advice for every such trial.
warnings.filterwarnings("ignore", "You have specified a mini-batch size")


class Paused(Exception):
    """Raised out of `train` after `pause`, once it has called `on_checkpoint`."""


class _Finished(Exception):
    pass


class TrainingRun:
    """Use it as a context manager, which builds the envs and the model and closes the envs afterwards."""

    def __init__(
        self,
        config: SB3Config,
        emit: Callable[[Message], None],
        checkpoint: Path | None = None,
        checkpoint_seconds: float | None = None,
        tensorboard: Path | None = None,
        on_checkpoint: Callable[[], None] = lambda: None,  # which is to call `write_checkpoint`
    ) -> None:
        self.config = config
        self.emit = emit
        self.record = RunRecord(config.evaluation)
        self.clock = OverheadClock()
        self._checkpoint = checkpoint
        self._resume_from = checkpoints.read(checkpoint) if checkpoint else None
        self._on_checkpoint = on_checkpoint
        self._checkpoint_seconds = checkpoint_seconds or math.inf
        self._tensorboard = tensorboard
        self._pausing = False
        self._warned_of_cap = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as opened:
            set_random_seed(self.config.seed)  # envs may draw from the global generators as they are built
            repairing = not self._resume_from or saving.has_repair(self._resume_from[run_folder.FINAL_MODEL])
            envs = opened.enter_context(contextlib.closing(open_envs(self.config, repairing)))
            self.train_envs, self.test_envs, self.instance = envs.train, envs.test, envs.instance
            self.resolved = resolve(envs.config, envs.train, envs.adjustments)
            self.config = self.resolved.config
            self.family = family_of(self.config)
            self.emit(self.resolved)
            self.curriculum = Curriculum(self.config, self.train_envs)
            self.model = self._resumed_model(self._resume_from) if self._resume_from else self._new_model()
            # Left to itself, SB3 makes a temporary folder for every run and never removes it.
            outputs: list[Any] = (
                [TensorBoardOutputFormat(str(self._tensorboard))] if self._tensorboard else []
            )
            self.model.set_logger(Logger(None, outputs))
            opened.callback(self.model.logger.close)
            self.clock.end_startup()
            self.emit(self.clock.overhead)
            for evaluation in self.record.evaluations:
                self.emit(dataclasses.replace(evaluation, replayed=True))
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    @property
    def train_cpu_seconds(self) -> float:
        return self.record.train_cpu_seconds

    def _new_model(self) -> BaseAlgorithm:
        config = self.config
        arguments = constructor_arguments(config, self.train_envs.action_space)
        try:
            model = algorithm_class(config)(
                env=self.train_envs, seed=config.seed, device=config.device, **arguments
            )
        except (ValueError, TypeError, AssertionError) as error:
            if place_of_error(error):
                raise
            raise SpecError(
                ("params",), f"{config.algo} refuses these: {' '.join(str(error).split())}"
            ) from error
        saving.attach_repair(model, repair_of(self.train_envs))
        if config.init_from:
            saving.start_from_agent(model, config, Path(config.init_from))
        return model

    def _resumed_model(self, files: Files) -> BaseAlgorithm:
        self.record.restore(files)
        normalizer = unwrap_vec_normalize(self.train_envs)
        saving.restore_statistics(normalizer, files.get(run_folder.FINAL_STATISTICS))
        # It is a share of the total of steps, which is another in a run that goes on from a finished one.
        shares = {name: value for name, value in self.config.params.items() if name == "exploration_fraction"}
        model: Any = saving.load_model(self.config, files[run_folder.FINAL_MODEL], self.train_envs, **shares)
        if self._checkpoint and checkpoints.has_replay_buffer(self._checkpoint):
            with checkpoints.open_replay_buffer(self._checkpoint) as file:
                replay_buffers.load_replay_buffer(model, file)
        # The run's own seed would repeat its first episodes.
        model.set_random_seed(derived_seed(self.config.seed, model.num_timesteps))
        return model

    def train(self) -> None:
        """Leaves exactly `evaluation.count` evaluations in `record`."""
        model = self.model
        callbacks = [
            _RunCallback(self),
            *(make() for make in load_components(self.config.callbacks, ("callbacks",))),
        ]
        self.curriculum.advance_to(model.num_timesteps)
        if (
            self._checkpoint
            and self.family.has_replay_buffer
            and not checkpoints.has_replay_buffer(self._checkpoint)
        ):
            steps = continuing.refill_steps(model, self.config)
            self.emit(
                Notice(
                    f"a run folder keeps no replay buffer, so the agent first plays {steps:,} extra steps."
                )
            )
            continuing.refill_replay_buffer(model, steps)
        self._updates_seen = self._updates()
        self.finished_a_rollout = False
        self._evaluated_update = -1
        self._next_progress = time.monotonic()
        self._next_checkpoint = time.monotonic() + self._checkpoint_seconds
        self._clock_started = cpu_seconds()
        with contextlib.suppress(_Finished):
            model.learn(
                self.family.steps_to_learn(model, self.config.budget.timesteps),
                callback=callbacks if len(callbacks) > 1 else callbacks[0],
                reset_num_timesteps=not self._resume_from,
            )
        self._stop_clock()
        self._require_an_update()
        require_finite_losses(model)
        self._evaluate_up_to(self.config.evaluation.count)

    def _updates(self) -> int:
        return self.family.update_mark(self.model)

    def _require_an_update(self) -> None:
        """An untrained agent's score would say nothing about its config."""
        steps = self.model.num_timesteps
        if self.family.has_updated(self.model, self.finished_a_rollout or self._updates_seen > 0):
            return
        if self.config.callbacks and steps < self.config.budget.timesteps:
            problem = f"a callback stopped training at step {steps:,}, before its first update."
            raise SpecError(("callbacks",), problem)
        raise SpecError(("budget", "timesteps"), "training ended before its first update.")

    def pause(self) -> None:
        """Safe in a signal handler: training saves a checkpoint and stops at its next step."""
        self._pausing = True
        self._next_progress = 0.0

    def on_step(self) -> None:
        timesteps = self.model.num_timesteps
        if timesteps >= self.curriculum.next_at:
            self.curriculum.advance_to(timesteps)
        if time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + PROGRESS_SECONDS
            self.emit(Progress(timesteps))
            if self._pausing:
                self._stop_clock()
                self.family.drop_unfinished_rollout(self.model, self._updates_seen)
                self._on_checkpoint()
                raise Paused

    def between_updates(self) -> None:
        model, evaluation, budget = self.model, self.config.evaluation, self.config.budget
        if self._updates() == self._updates_seen:
            return
        self._updates_seen = self._updates()
        require_finite_losses(model)
        done, total = (steps - self.record.began_at for steps in (model.num_timesteps, budget.timesteps))
        due = min(done * evaluation.count // total, evaluation.count)
        if due > len(self.record.evaluations):
            with self._not_training():
                self._evaluate_up_to(due)
            latest = self.record.evaluations[-1]
            if due == evaluation.count or self.config.evaluation.objective.reaches(
                self.config.budget.stop_at_reward, latest.score, latest.metrics
            ):
                raise _Finished
        if time.monotonic() >= self._next_checkpoint:
            with self._not_training():
                require_finite_weights(model)
                self._on_checkpoint()
            self._next_checkpoint = time.monotonic() + self._checkpoint_seconds

    @contextlib.contextmanager
    def _not_training(self) -> Iterator[None]:
        self._stop_clock()
        yield
        self._clock_started = cpu_seconds()

    def _stop_clock(self) -> None:
        self.record.train_cpu_seconds += cpu_seconds() - self._clock_started

    def _evaluate_up_to(self, number: int) -> None:
        """One evaluation stands for every mark that the same weights have passed."""
        evaluations = self.record.evaluations
        if len(evaluations) >= number:
            return
        with self.clock.evaluating():
            latest = evaluations[-1] if self._evaluated_update == self._updates() else self._evaluate()
        self.emit(self.clock.overhead)
        while len(evaluations) < number:
            evaluations.append(dataclasses.replace(latest, number=len(evaluations) + 1))
            self.emit(evaluations[-1])

    def _evaluate(self) -> Evaluation:
        model, settings = self.model, self.config.evaluation
        require_finite_weights(model)
        share_statistics(model.get_vec_normalize_env(), unwrap_vec_normalize(self.test_envs))
        results = play_episodes(model, self.test_envs, evaluation_episodes(settings), settings.deterministic)
        scores = scores_of(results, settings)
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"the test {settings.metric.name} is not finite")
        capped = [result.length for result in results if result.capped]
        if capped and not self._warned_of_cap:
            self._warned_of_cap = True
            self.emit(
                Notice(
                    f"A test episode did not end, and was cut at the cap of {capped[0]:,} steps. "
                    "Set env.max_episode_steps, or raise evaluation.max_steps."
                )
            )
        reward = float(scores.mean())
        evaluated = Evaluation(
            0, model.num_timesteps, reward, float(scores.std()), further_metrics(results, settings)
        )
        if self.record.would_be_best(evaluated):
            names = run_folder.BEST_MODEL, run_folder.BEST_STATISTICS
            self.record.best_agent = saving.save_agent(model, self.config, *names)
        self._evaluated_update = self._updates()
        if self._tensorboard:
            model.logger.record(f"eval/mean_{settings.metric.name}", reward)
            model.logger.dump(model.num_timesteps)
        return evaluated

    def files(self) -> Files:
        """The run folder as it stands, without config.yaml."""
        final = saving.save_agent(
            self.model, self.config, run_folder.FINAL_MODEL, run_folder.FINAL_STATISTICS
        )
        return self.record.files(self.resolved) | final

    def write_checkpoint(self, path: Path) -> None:
        save_buffer = functools.partial(replay_buffers.save_replay_buffer, self.model)
        checkpoints.write(path, self.files(), save_buffer if self.family.has_replay_buffer else None)


class _RunCallback(BaseCallback):
    def __init__(self, run: TrainingRun) -> None:
        super().__init__()
        self.run = run

    def _on_rollout_start(self) -> None:
        self.run.between_updates()

    def _on_rollout_end(self) -> None:
        self.run.finished_a_rollout = True

    def _on_step(self) -> bool:
        self.run.on_step()
        return True
