"""The one training function behind searches, confirmation and `tune train`."""

import contextlib
import dataclasses
import functools
import json
import math
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from tune.algorithms.images import speed_up_cnns
from tune.core.errors import SpecError
from tune.core.messages import Message, Notice, Progress
from tune.core.records import Evaluation
from tune.core.user_code import place_of_error
from tune.storage.folders import checkpoints, run_folder
from tune.storage.folders.run_folder import Files
from tune.storage.folders.run_record import RunRecord
from tune.study.seeds import derived_seed, evaluation_episodes
from tune.trainers.sb3 import continuing, replay_buffers, saving
from tune.trainers.sb3.acting import WaysOfActing, can_sample
from tune.trainers.sb3.auto_normalize import with_normalize_of_agent
from tune.trainers.sb3.config import SB3Config, keys_left_open, with_deterministic, with_env
from tune.trainers.sb3.cpu_time import OverheadClock, cpu_seconds
from tune.trainers.sb3.curriculum import Curriculum
from tune.trainers.sb3.envs.learning_wrappers import attach_states, restore_states
from tune.trainers.sb3.envs.normalizing import use_stock_arithmetic
from tune.trainers.sb3.envs.opening import open_envs
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.envs.single_env import load_components
from tune.trainers.sb3.envs.vec_envs import share_statistics
from tune.trainers.sb3.evaluation import NoValue, evaluation_of, play_episodes, with_scores
from tune.trainers.sb3.faults import require_finite_losses, require_finite_weights
from tune.trainers.sb3.first_look import after_first_look
from tune.trainers.sb3.model.adjustments import adjusted
from tune.trainers.sb3.model.arguments import algorithm_class, constructor_arguments, values_in_use
from tune.trainers.sb3.model.families import family_of
from tune.trainers.sb3.model.resolving import resolve
from tune.trainers.sb3.rescaling import rescaled, scale_for

PROGRESS_SECONDS = 0.25
# These depend on the total of steps, which is another in a run that goes on from a finished one.
_FITTED_TO_BUDGET = ("exploration_fraction", "n_steps", "batch_size")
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
            config, adjustments = self._with_normalize()
            set_random_seed(config.seed)  # envs may draw from the global generators as they are built
            repairing = not self._resume_from or saving.has_repair(self._resume_from[run_folder.FINAL_MODEL])
            envs = opened.enter_context(contextlib.closing(open_envs(config, repairing)))
            self.action_scale = scale = scale_for(envs.config, envs.train)
            self.train_envs, self.test_envs = rescaled(envs.train, scale), rescaled(envs.test, scale)
            self.instance, notes = envs.instance, scale.notes if scale else []
            config = with_env(
                envs.config, rescale_actions=bool(scale), repairs=envs.config.env.repairs + notes
            )
            adjustments += [*envs.adjustments, *(f"the env: {note}" for note in notes)]
            self.resolved = resolve(config, self.train_envs, adjustments)
            if self.resolved.config.engine == "sb3":
                use_stock_arithmetic(self.train_envs)
            self.family = family_of(config)
            self._begin_record()
            self._as_trained = adjusted(self.config, self.train_envs, to_budget=True)[0]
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

    def _with_normalize(self) -> tuple[SB3Config, list[str]]:
        config = saving.with_scales_of_first_agent(self.config)
        if self._resume_from:
            statistics = self._resume_from.get(run_folder.FINAL_STATISTICS)
            config = with_normalize_of_agent(config, statistics, ["obs", "reward"])
        return after_first_look(config)

    def _begin_record(self) -> None:
        asked = self.config.evaluation.deterministic
        tries_both = asked == "auto" and can_sample(algorithm_class(self.resolved.config))
        self._ways = WaysOfActing(self.record, bool(asked), tries_both)
        if self._resume_from:
            self.record.restore(self._resume_from)
            self._ways.restore(self._resume_from)
        # Runs of one config may choose differently, and a report must still know them for one config.
        earlier = json.loads((self._resume_from or {}).get(run_folder.SUMMARY, "{}"))
        self.record.notes["auto"] = earlier.get("auto", keys_left_open(self.config))
        self._adjustments = self.resolved.adjustments
        self._announce_config(None if self._ways.deterministic == bool(asked) else "it led at the checkpoint")

    def _announce_config(self, reason: str | None) -> None:
        """It holds the way of acting that leads so far."""
        self.config = with_deterministic(self.resolved.config, self._ways.deterministic)
        chosen = str(self._ways.deterministic).lower()
        lines = [f"evaluation.deterministic auto -> {chosen}, since {reason}"] if reason else []
        self.resolved = dataclasses.replace(
            self.resolved, config=self.config, adjustments=self._adjustments + lines
        )
        self.emit(self.resolved)

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    @property
    def train_cpu_seconds(self) -> float:
        return self.record.train_cpu_seconds

    def _new_model(self) -> BaseAlgorithm:
        config = self._as_trained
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
        speed_up_cnns(model.policy)
        saving.attach_repair(model, repair_of(self.train_envs), self.action_scale)
        if config.init_from:
            saving.start_from_agent(model, config, Path(config.init_from))
        return model

    def _resumed_model(self, files: Files) -> BaseAlgorithm:
        normalizer = unwrap_vec_normalize(self.train_envs)
        saving.restore_statistics(normalizer, files.get(run_folder.FINAL_STATISTICS))
        config, values = self._as_trained, values_in_use(self._as_trained)
        changes = {name: values[name] for name in _FITTED_TO_BUDGET if name in config.params}
        model: Any = saving.load_model(config, files[run_folder.FINAL_MODEL], self.train_envs, **changes)
        if self._checkpoint and checkpoints.has_replay_buffer(self._checkpoint):
            with checkpoints.open_replay_buffer(self._checkpoint) as file:
                replay_buffers.load_replay_buffer(model, file)
        restore_states(model)
        speed_up_cnns(model.policy)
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
        self._evaluated_update, self._marks_passed = -1, len(self.record.evaluations)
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
        if not self.record.evaluations:
            raise NoValue(self.config.evaluation.metric.name)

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
        if due > self._marks_passed:
            with self._not_training():
                self._evaluate_up_to(due)
            if due == evaluation.count or any(
                evaluation.objective.reaches(budget.stop_at_reward, latest.score, latest.metrics)
                for latest in self.record.evaluations[-1:]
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
        record = self.record
        if len(record.evaluations) >= number:
            return
        if self._evaluated_update != self._updates():
            with self.clock.evaluating():
                self._latest = self._evaluate()
            self._evaluated_update = self._updates()
        self.emit(self.clock.overhead)
        self._marks_passed = number
        while self._latest and len(record.evaluations) < number:
            if reason := self._ways.add(self._latest):
                self._announce_config(reason)
                for earlier in record.evaluations[:-1]:
                    self.emit(dataclasses.replace(earlier, replayed=True))
            self.emit(record.evaluations[-1])

    def _evaluate(self) -> dict[bool, Evaluation]:
        """In each way of acting that is still tried. It is empty until the metric has had a value."""
        model, records, agent = self.model, self._ways.records, None
        require_finite_weights(model)
        attach_states(model, self.config.env)
        latest = {deterministic: self.score(deterministic) for deterministic in records}
        earlier = [each for record in records.values() for each in record.evaluations]
        if not (latest := with_scores(latest, earlier, self.config.evaluation)):
            return {}
        for deterministic, record in records.items():
            if record.would_be_best(latest[deterministic]):
                names = run_folder.BEST_MODEL, run_folder.BEST_STATISTICS
                record.best_agent = agent = agent or saving.save_agent(model, self._as_trained, *names)
        if self._tensorboard:
            name = self.config.evaluation.metric.name
            model.logger.record(f"eval/mean_{name}", latest[self._ways.deterministic].score)
            model.logger.dump(model.num_timesteps)
        return latest

    def score(self, deterministic: bool) -> Evaluation:
        model, settings = self.model, self.config.evaluation
        share_statistics(model.get_vec_normalize_env(), unwrap_vec_normalize(self.test_envs))
        results = play_episodes(model, self.test_envs, evaluation_episodes(settings), deterministic)
        capped = [result.length for result in results if result.capped]
        if capped and not self._warned_of_cap:
            self._warned_of_cap = True
            self.emit(
                Notice(
                    f"A test episode did not end, and was cut at the cap of {capped[0]:,} steps. "
                    "Set env.max_episode_steps, or raise evaluation.max_steps."
                )
            )
        return evaluation_of(results, settings, model.num_timesteps)

    def files(self) -> Files:
        """The run folder as it stands, without config.yaml."""
        final = saving.save_agent(
            self.model, self._as_trained, run_folder.FINAL_MODEL, run_folder.FINAL_STATISTICS
        )
        return self.record.files(self.resolved) | final

    def write_checkpoint(self, path: Path) -> None:
        save_buffer = functools.partial(replay_buffers.save_replay_buffer, self.model)
        files = self.files() | self._ways.files()
        checkpoints.write(path, files, save_buffer if self.family.has_replay_buffer else None)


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
