"""Read a study file of an earlier format, by writing out what it meant in its day."""

from typing import Any

from tune.core.config import FORMAT_VERSION
from tune.core.errors import SpecError
from tune.study.distributions import distributions_in, escape_tree, is_distribution, parse_tree

# Each default of `env` that has moved since.
_OLD_ENV = {"normalize": False, "rescale_actions": False, "stagger": 0, "searched": []}
_BOTH_ON = {"obs": True, "reward": True}


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """A file that names no format has today's."""
    version = document.get("format", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise SpecError(
            ("format",), f"{version} is newer than this tune reads ({FORMAT_VERSION}). Upgrade it."
        )
    return _from_format_1(document) if version == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    document = document | {"format": 2}
    sampler = document.get("sampler")
    if isinstance(sampler, dict) and sampler.keys() - {"n_startup_trials", "cost_weight"}:
        document["sampler"] = {"name": "tpe"} | sampler  # Options without a name were TPE's.
    if "stages" in document:
        document["stages"] = escape_tree(document["stages"])  # They held no {value: ...}.
    return _with_old_defaults(document) if "algo" in document else document


def _with_old_defaults(document: dict[str, Any]) -> dict[str, Any]:
    document = {"masks": False} | document
    if isinstance(evaluation := document.get("evaluation", {}), dict):
        document["evaluation"] = {"deterministic": True} | evaluation
    match document.get("budget"):
        case dict(budget) if "total_hours" in budget and "train_seconds" not in budget:
            document["budget"] = {"timesteps": 100_000} | budget  # A deadline did not choose the length.
    env, tasks, params = document.get("env", {}), document.get("tasks"), document.get("params")
    if isinstance(tasks, dict) and not (isinstance(env, dict) and "normalize" in env):
        # A task's options were laid over no `normalize`, so the switches that they leave out were on.
        document["tasks"] = {name: _with_options(task, _BOTH_ON) for name, task in tasks.items()}
    if "env" in document or tasks:
        document["env"] = _old_env(env)
    # A config that fixed all this, as an export does, normalised the images in a Dict too.
    is_fixed = document.get("engine") == "sb3" and document.get("device", "auto") != "auto"
    if is_fixed and isinstance(params, dict) and "MultiInput" in str(params.get("policy")):
        if isinstance(env, dict) and env.get("normalize") is True:
            document["env"] |= {"normalize": _BOTH_ON}
        document = _with_options(document, {"images": True})
    return document


def _with_options(section: Any, options: dict[str, Any]) -> Any:
    """With these defaults under the mapping at env.normalize, if there is one."""
    match section.get("env") if isinstance(section, dict) else None:
        case {"normalize": dict(normalize)} if not is_distribution(normalize):
            return section | {"env": section["env"] | {"normalize": options | normalize}}
    return section


def _old_env(env: Any) -> Any:
    match env:
        case str():
            return {"id": env} | _OLD_ENV
        case {"choice": _} if is_distribution(env):
            choice = parse_tree(env, ("env",), ("env",))
            options = env["choice"]
            if isinstance(options, list):
                if len([*distributions_in(choice)]) > 1:
                    return env  # The names of the values searched within it would change.
                options = dict(zip(choice.options, options, strict=True))  # Optuna has these labels.
            return {"choice": {label: _old_env(option) for label, option in options.items()}}
        case {"value": plain} if is_distribution(env):
            return {"value": _old_env(plain)}
        case dict():
            return env | {key: value for key, value in _OLD_ENV.items() if key not in env}
    return env
