"""Save agents so that plain SB3 can load them, and load them back with our schedules."""

import contextlib
import io
import json
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from tune.algorithms.schedules import Schedule
from tune.algorithms.vec_env import stock_pickle
from tune.core.errors import SpecError
from tune.storage.folders.run_folder import Files, agent_paths
from tune.trainers.sb3.auto_normalize import with_normalize_of_agent
from tune.trainers.sb3.config import SB3Config, with_env
from tune.trainers.sb3.envs.space_repair import SpaceRepair
from tune.trainers.sb3.model.arguments import algorithm_class, schedules_of
from tune.trainers.sb3.model.families import family_of
from tune.trainers.sb3.rescaling import ActionScale

_REPAIR, _SCALE = "space_repair", "action_scale"
# Where a model holds each scheduled parameter.
_ATTRIBUTES = {"learning_rate": ("learning_rate", "lr_schedule"), "delta_std": ("delta_std_schedule",)}


def _scheduled_attributes(config: SB3Config) -> dict[str, Schedule]:
    return {
        attribute: schedule
        for name, schedule in schedules_of(config).items()
        for attribute in _ATTRIBUTES.get(name, (name,))
    }


def save_agent(model: BaseAlgorithm, config: SB3Config, model_name: str, statistics_name: str) -> Files:
    buffer = io.BytesIO()
    with _stock_schedules(model, config):
        model.save(buffer)
    files = {model_name: buffer.getvalue()}
    if (normalizer := model.get_vec_normalize_env()) is not None:
        files[statistics_name] = stock_pickle(normalizer)
    return files


@contextlib.contextmanager
def _stock_schedules(model: BaseAlgorithm, config: SB3Config) -> Iterator[None]:
    """SB3 has only a linear schedule, so another is saved as its present value."""
    schedules = _scheduled_attributes(config)
    ours = {attribute: getattr(model, attribute) for attribute in schedules}
    try:
        for attribute, schedule in schedules.items():
            present = schedule(model._current_progress_remaining)
            stock: Any = LinearSchedule(schedule.initial, 0.0, 1.0) if schedule.name == "linear" else present
            setattr(model, attribute, stock if attribute == "learning_rate" else FloatSchedule(stock))
        yield
    finally:
        vars(model).update(ours)


def load_model(
    config: SB3Config, content: bytes, envs: VecEnv | None = None, **changes: Any
) -> BaseAlgorithm:
    family = family_of(config)
    replaced: dict[str, Any] = _scheduled_attributes(config) | changes
    if envs is None:
        replaced |= family.acting_only()
    else:  # Earlier versions saved a normalised Box of integers as one of integers.
        replaced["custom_objects"] = {"observation_space": BaseAlgorithm._wrap_env(envs).observation_space}
    model = algorithm_class(config).load(io.BytesIO(content), envs, config.device, **replaced)
    family.after_loading_weights(model)
    return model


def attach_repair(model: BaseAlgorithm, repair: SpaceRepair, scale: ActionScale | None) -> None:
    """As plain data, which SB3 saves and loads like any other attribute."""
    setattr(model, _REPAIR, repair.to_document())
    setattr(model, _SCALE, scale and scale.to_document())


def attached_scale(model: BaseAlgorithm) -> ActionScale | None:
    return ActionScale(**document) if (document := getattr(model, _SCALE, None)) else None


def attached_repair(model: BaseAlgorithm) -> SpaceRepair | None:
    """None for a model of version 0.1, which took its env's spaces as they were."""
    return SpaceRepair.from_document(getattr(model, _REPAIR)) if hasattr(model, _REPAIR) else None


def _attributes(saved_model: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(saved_model)) as archive:
        return json.loads(archive.read("data"))


def has_repair(saved_model: bytes) -> bool:
    return _REPAIR in _attributes(saved_model)


def with_scales_of_first_agent(config: SB3Config) -> SB3Config:
    """The weights from `init_from` mean something only at the scales that they were trained at."""
    if not config.init_from:
        return config
    model, statistics = agent_paths(Path(config.init_from))
    config = with_normalize_of_agent(
        config, statistics.read_bytes() if statistics.is_file() else None, ["obs"]
    )
    was_rescaled = False
    with contextlib.suppress(zipfile.BadZipFile, KeyError):  # Loading its weights says what is wrong with it.
        was_rescaled = bool(_attributes(model.read_bytes()).get(_SCALE))
    if config.env.rescale_actions not in ("auto", was_rescaled):
        trained = "with" if was_rescaled else "without"
        raise SpecError(("init_from",), f"that agent was trained {trained} rescaled actions, unlike this.")
    return with_env(config, rescale_actions=was_rescaled)


def restore_statistics(target: VecNormalize | None, content: bytes | None) -> None:
    if target is None or content is None:
        return
    saved = pickle.loads(content)
    target.ret_rms = saved.ret_rms
    if target.norm_obs and saved.norm_obs:
        target.obs_rms = saved.obs_rms


def start_from_agent(model: BaseAlgorithm, config: SB3Config, source: Path) -> None:
    """Take a saved agent's weights and statistics. The optimiser and the hyperparameters are the run's."""
    model_path, statistics_path = agent_paths(source)
    normalizer = model.get_vec_normalize_env()
    statistics = statistics_path.read_bytes() if statistics_path.is_file() else None
    was_normalised = statistics is not None and pickle.loads(statistics).norm_obs
    if was_normalised != (normalizer is not None and normalizer.norm_obs):
        trained = "with" if was_normalised else "without"
        raise SpecError(
            ("init_from",), f"that agent was trained {trained} normalised observations, unlike this."
        )
    try:
        parameters: Any = load_from_zip_file(model_path, load_data=False, device=model.device)[1]
        model.policy.load_state_dict(parameters["policy"])
    except (RuntimeError, ValueError, KeyError) as error:
        detail = " ".join(str(error).split())[:300]
        raise SpecError(
            ("init_from",), f"that agent does not fit this config; fix its network in the study. {detail}"
        ) from error
    family_of(config).after_loading_weights(model)
    restore_statistics(normalizer, statistics)
