"""Try a config briefly, so that its faults show before any trial."""

import contextlib
import importlib.util
from collections.abc import Callable

from stable_baselines3.common.callbacks import BaseCallback

from tune.core.errors import SpecError, missing_extra
from tune.core.findings import Finding
from tune.core.messages import Message
from tune.core.records import RunResult
from tune.study.seeds import evaluation_episodes, holdout_episodes
from tune.trainers.sb3.config import SB3Config, evaluation_env_of, holdout_env_of
from tune.trainers.sb3.envs.opening import same_instance_serves
from tune.trainers.sb3.envs.single_env import find_env_maker, load_components
from tune.trainers.sb3.envs.vec_envs import make_test_envs, needs_of, require_same_spaces
from tune.trainers.sb3.evaluation import play_episodes
from tune.trainers.sb3.jobs import DryRun
from tune.trainers.sb3.loop import TrainingRun
from tune.trainers.sb3.model.arguments import constructor_arguments, values_in_use
from tune.trainers.sb3.model.families import family_of
from tune.trainers.sb3.model.resolving import has_device
from tune.trainers.sb3.probes.survey import survey
from tune.trainers.sb3.requirements import buffer_megabytes, env_packages
from tune.trainers.sb3.rescaling import rescaled
from tune.trainers.sb3.untuned import untuned

ROLLOUT_STEPS = 8
_NO_EXPERIMENTS = {"stateful": [], "stagger": 0, "searched": []}  # The survey makes them, once.


class _Enough(Exception):
    pass


class _StopSoon(BaseCallback):
    def _on_step(self) -> bool:
        if self.n_calls > 2 * ROLLOUT_STEPS:
            raise _Enough  # ARS ignores a callback's answer
        return True


def check(job: DryRun, emit: Callable[[Message], None]) -> RunResult:
    config = job.config
    if job.for_other_machines and not has_device(config.device):
        config = config.model_copy(update={"device": "cpu"})
    sections = {
        "env": config.env,
        "test_env": evaluation_env_of(config),
        "holdout_env": holdout_env_of(config),
    }
    for section, env in sections.items():
        find_env_maker(env, section)
        load_components(env.wrappers, (section, "wrappers"))
        load_components(env.vec_wrappers, (section, "vec_wrappers"))
    constructor_arguments(config)
    load_components(config.callbacks, ("callbacks",))
    for key, package, extra in (
        ("video", "imageio_ffmpeg", "video"),
        ("tensorboard", "tensorboard", "tensorboard"),
    ):
        if getattr(job.keep, key) and importlib.util.find_spec(package) is None:
            raise SpecError(("keep", key), str(missing_extra("this", extra)))
    for finding in survey(config, job.probe) if job.probe else ():
        emit(finding)
    memory_mb = _train_briefly(untuned(config, job.untuned, emit), emit) if job.build else 0.0
    return RunResult("completed", packages=env_packages(config, job.workdir), memory_mb=memory_mb)


def _train_briefly(config: SB3Config, emit: Callable[[Message], None]) -> float:
    """Return the megabytes that the buffer of a whole run will take."""
    settings = config.evaluation
    with contextlib.ExitStack() as opened:
        run = opened.enter_context(TrainingRun(_shortened(config), emit=lambda message: None))
        for repair in run.config.env.repairs + [
            line for line in run.resolved.adjustments if "auto ->" in line
        ]:
            emit(Finding("repaired", repair))
        deterministic = bool(settings.deterministic)
        callbacks = [make() for make in load_components(config.callbacks, ("callbacks",))]
        with contextlib.suppress(_Enough):
            run.model.learn(config.budget.timesteps, callback=[_StopSoon(), *callbacks])
        play_episodes(run.model, run.test_envs, evaluation_episodes(settings)[:1], deterministic)
        instance = run.instance if same_instance_serves(run.config, holdout=True) else None
        if instance is None:
            opened.close()  # as a run does before its holdout
        if config.holdout_env or settings.holdout_scenarios:
            envs = make_test_envs(run.config, needs_of(run.config), holdout=True, instance=instance)
            opened.callback(envs.close)
            envs = rescaled(envs, run.action_scale)
            require_same_spaces(run.train_envs, envs, "holdout_env")
            play_episodes(run.model, envs, holdout_episodes(settings, config.seed)[:1], deterministic)
    return buffer_megabytes(config, run.model.observation_space)


def _shortened(config: SB3Config) -> SB3Config:
    values = values_in_use(config)
    short = family_of(config).dry_run_params(values, ROLLOUT_STEPS)
    params = config.params | {name: value for name, value in short.items() if name in values}
    # A metric of the env's own may exist only at an episode's real end.
    whole_episode = any(metric.info or metric.method for metric in config.evaluation.metrics.values())
    evaluation = config.evaluation.model_copy(update={} if whole_episode else {"max_steps": ROLLOUT_STEPS})
    return config.model_copy(
        update={
            "params": params,
            "env": config.env.model_copy(update={"n_envs": min(config.env.n_envs, 2)} | _NO_EXPERIMENTS),
            "test_env": config.test_env | {"n_envs": 1},
            "evaluation": evaluation,
        }
    )
