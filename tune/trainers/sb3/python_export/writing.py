"""Fill in the script's template from a run that is ready to train."""

import re
import sys
from pathlib import Path
from typing import Any

import gymnasium
import jinja2
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.torch_layers import NatureCNN

from tune.algorithms.generators import OwnGenerators
from tune.algorithms.masks import mask_size, uses_masks
from tune.core.config import EvaluationSettings
from tune.core.errors import TuneError
from tune.core.objective import Constraint, Metric
from tune.core.records import RunResult
from tune.storage.folders.run_folder import agent_paths
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.config import SB3Config, Stage, evaluation_env_of
from tune.trainers.sb3.env_traits import carries_state, learning_wrappers
from tune.trainers.sb3.envs.episodes import ATARI_STEP_CAP, DEFAULT_STEP_CAP, step_cap_finder
from tune.trainers.sb3.envs.layers import time_limit_of
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.loop import TrainingRun
from tune.trainers.sb3.model.adjustments import adjusted
from tune.trainers.sb3.python_export import envs, repairs
from tune.trainers.sb3.python_export.comparing import difference
from tune.trainers.sb3.python_export.job import ScriptJob
from tune.trainers.sb3.python_export.model import model_of
from tune.trainers.sb3.python_export.references import References
from tune.trainers.sb3.python_export.source import Call, Code, Names, as_comments, statement, written

_KNOWN = """
import copy, inspect, os, pickle, random, sys
import gymnasium as gym, numpy as np, torch
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecFrameStack
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage, unwrap_vec_normalize
from tune.algorithms.images import speed_up_cnns
from tune.algorithms.recurrent import fuse_lstm_calls
from tune.algorithms.schedules import FACTORS
from tune.trainers.sb3.envs.conforming import Conformed, SeeThrough
from tune.trainers.sb3.envs.old_gym import with_gymnasium_api
from tune.trainers.sb3.envs.layers import layers_of, with_layer_above
from tune.trainers.sb3.envs.learning_wrappers import states_in, teach
from tune.trainers.sb3.envs.random_play import staggered
from tune.trainers.sb3.envs.training_aids import _without_aids, with_whole_games
"""
_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.globals |= {"statement": statement, "Call": Call, "Code": Code}
_templates.filters |= {"py": written}


def write_script(job: ScriptJob) -> RunResult:
    """Only an env that needs them gets copies of tune's adapters, since they double the script's length."""
    config = job.config.model_copy(update={"device": "cpu"})  # The machine that exports may have no GPU.
    for adapts in (False, True):
        script = _script(job, config, "cpu", adapts)
        if not (problem := difference(config, script)):
            device = job.config.device
            return RunResult(
                "completed", result=script if device == "cpu" else _script(job, config, device, adapts)
            )
    raise TuneError(f"the env needs help from tune, and in a plain script {problem}")


def _script(job: ScriptJob, config: SB3Config, device: str, adapts: bool) -> str:
    names = Names(_KNOWN)
    references = References(names)
    with TrainingRun(config, lambda message: None) as run:
        config = adjusted(run.config, run.train_envs, to_budget=True)[0]
        envs.require_plain(config, run.train_envs)
        values = _about_the_run(run, config, references)
        values["model"] = model_of(config, run.model.action_space, device, references)
        values["has_cnn"] = any(type(each) is NatureCNN for each in run.model.policy.modules())
    test_env = evaluation_env_of(config)
    values |= {
        "train_env": envs.one_env(config.env, "env", references),
        "test_env": envs.one_env(test_env, "test_env", references),
        "step_cap": _step_cap(config),
        "device": device,
        "adapts": adapts,
        "imports_gym": sys.modules.get("gym") is gymnasium,
        "files": job.has_files,
        "folders": references.folders,
    }
    body = _templates.get_template("script.py.jinja").render(values)
    imports, copies = names.supply(body)
    head = "\n\n".join([_docstring(run), as_comments([*job.comments, *_left_out(config)]), imports, body])
    return re.sub(
        r"\n{4,}", "\n\n\n", "\n\n\n".join([head, copies, 'if __name__ == "__main__":\n    main()\n'])
    )


def _about_the_run(run: TrainingRun, config: SB3Config, references: References) -> dict[str, Any]:
    built, repair, scale = run.train_envs, repair_of(run.train_envs), run.action_scale
    test_env, model = evaluation_env_of(config), run.model
    normalizer, metrics = model.get_vec_normalize_env(), config.evaluation.metrics.values()
    unscaled = vars(built)["venv"] if scale else built
    return envs.normalizer_changes(config, built) | {
        "config": config,
        "settings": config.evaluation,
        "episodes": _episodes(config.evaluation),
        "metrics": {metric.name: metric for metric in metrics},
        "no_values": {metric.info: [] for metric in metrics if metric.info},
        "result": {metric.name: _value_of(metric) for metric in (*metrics, Metric())},
        "constraints": list(map(_condition, config.evaluation.constraints)),
        "stages": list(map(_stage, sorted(config.stages, key=lambda stage: stage.at))),
        "test_section": test_env,
        "normalizes": config.env.normalize.obs or config.env.normalize.reward,
        "has_normalizer": bool(normalizer),
        "has_statistics": normalizer and normalizer.norm_obs,
        "vec_wrappers": [
            envs.calls_of(each.vec_wrappers, references, envs.ENVS) for each in (config.env, test_env)
        ],
        "upper_layers": envs.upper_layers(config, config.env, built),
        "test_n_envs": "N_ENVS" if run.test_envs.num_envs == config.env.n_envs else run.test_envs.num_envs,
        "callbacks": envs.calls_of(config.callbacks, references),
        "learning": learning_wrappers(config.env),
        "rebuilds": carries_state(test_env),
        "repair_notes": as_comments([f"For SB3, {' and '.join(repair.notes)}."]) if repair.notes else None,
        "observation": repair.changes_observations and repairs.observation_code(repair),
        "observation_space": repairs.space_code(_below_the_upper_layers(built).observation_space),
        "action": repair.action_leaves and repairs.action_code(repair),
        "action_space": repairs.space_code(unscaled.action_space, bounded=True),
        "rescaling": scale and repairs.rescaling_steps(scale),
        "policy_space": scale and repairs.space_code(scale.policy_space, bounded=True),
        "mask_size": uses_masks(model) and mask_size(model.action_space),
        "samples_otherwise": [] if config.evaluation.deterministic else _sources_of_chance(model),
        "is_off_policy": run.family.has_replay_buffer,
        "first_agent": config.init_from
        and [path.is_file() and str(path) for path in agent_paths(Path(config.init_from))],
    }


def _value_of(metric: Metric) -> Any:
    """At the end of a test episode."""
    if metric.info:
        return Call("from_infos", [metric.info, Code(f"self.seen[{written(metric.info)}]")])
    if metric.method:
        return Call("from_env", [Code("self.env"), metric.method])
    return Call("self.get_wrapper_attr", ["test_return"])


def _condition(constraint: Constraint) -> str:
    terms = (constraint.min, Code(f"means[{written(constraint.name)}]"), constraint.max)
    if constraint.max is None:
        return f"{written(terms[1])} >= {written(constraint.min)}"
    return " <= ".join(written(term) for term in terms if term is not None)


def _stage(stage: Stage) -> tuple[float, list[tuple]]:
    calls: list[tuple] = [("set_wrapper_attr", [name, value], {}) for name, value in stage.set.items()]
    return stage.at, calls + [(stage.call, stage.args, stage.kwargs)] * bool(stage.call)


def _sources_of_chance(model: BaseAlgorithm) -> list[str]:
    """What its sampled actions draw from, beside the global generators."""
    distribution = getattr(getattr(model.policy, "actor", model.policy), "action_dist", None)
    has = {
        "space": hasattr(model, "exploration_rate"),
        "noise": isinstance(distribution, StateDependentNoiseDistribution),
        "generators": isinstance(model, OwnGenerators),
    }
    return [name for name in has if has[name]]


def _below_the_upper_layers(built: Any) -> Any:
    while hasattr(built, "venv") and type(built).__name__ != "VecRepaired":
        built = built.venv
    return built


def _episodes(settings: EvaluationSettings) -> Any:
    if settings.scenarios:
        return [each.model_dump(exclude_none=True) for each in evaluation_episodes(settings)]
    return Code(f'[{{"seed": {written(settings.seed)} + number}} for number in range({settings.episodes})]')


def _step_cap(config: SB3Config) -> int | None:
    """It is None where the env's own time limit ends each episode."""
    env, settings = evaluation_env_of(config), config.evaluation
    if settings.max_steps or env.preset == "atari":
        return settings.max_steps or ATARI_STEP_CAP
    with make_lone_env(env, "test_env") as made:
        if time_limit_of(made):
            return None
    longest = step_cap_finder(lambda: make_lone_env(env, "test_env"), evaluation_episodes(settings)[0])()
    return max(DEFAULT_STEP_CAP, longest)


def _docstring(run: TrainingRun) -> str:
    """It holds no text of the user's."""
    library = "sb3-contrib" if "sb3_contrib" in str(type(run.model).__mro__) else "Stable-Baselines3"
    needs = "It does not need tune."
    if run.config.algo == "acktr":
        library, needs = "ACKTR", "Stable-Baselines3 has no ACKTR, so it imports that one class from tune."
    return f'''"""Train an agent with {library}, test it, and save its best and last state.

{needs}
Given the same machine and versions, `tune train` with `engine: sb3` scores the same.
"""'''


def _left_out(config: SB3Config) -> list[str]:
    has_holdout = config.holdout_env or config.evaluation.holdout_scenarios
    return ["This script plays the test episodes, and not the holdout's."] * bool(has_holdout)
