"""Translate Stable-Baselines 2 settings into SB3's. docs/algorithms.md lists what cannot be carried over."""

from typing import Any

from tune.core.errors import SpecError
from tune.trainers.sb3.catalogue import canonical_name

_RENAMED = {"cliprange": "clip_range", "noptepochs": "n_epochs", "lam": "gae_lambda"}
_RENAMED_IN_POLICY = {"n_lstm": "lstm_hidden_size", "act_fun": "activation_fn"}
_POLICY_KEYS = ("n_lstm", "act_fun", "net_arch", "layers")
_PPO2_DEFAULTS = {"n_steps": 128, "n_epochs": 4, "learning_rate": 2.5e-4, "ent_coef": 0.01, "clip_range": 0.2}
_OBSOLETE = ("nprocs", "async_eigen_decomp", "n_cpu_tf_sess", "full_tensorboard_log", "feature_extraction")
_TRANSLATED = ("ppo2", "acktr")
PPO2_NAMES = (*_RENAMED, "cliprange_vf", "nminibatches")


def obsolete_arguments(values: dict[str, Any]) -> list[str]:
    """Those among a draw's plain values that are dropped in translation."""
    params = values["params"] if canonical_name(values["algo"]) in _TRANSLATED else {}
    return [name for name in _OBSOLETE if name in params or name in (params.get("policy_kwargs") or {})]


def translate(algo: str, params: dict[str, Any], n_envs: int) -> tuple[str, dict[str, Any]]:
    """The algorithm and parameters in SB3's terms. Algorithms that SB2 users do not name pass through."""
    if algo not in _TRANSLATED:
        return algo, params
    params = {name: value for name, value in params.items() if name not in _OBSOLETE}
    recurrent = "Lstm" in params.get("policy", "")
    if policy_kwargs := _translate_policy_kwargs(params):
        params["policy_kwargs"] = policy_kwargs
    if algo == "acktr":
        return algo, params
    return "ppo_lstm" if recurrent else "ppo", _translate_ppo2(params, n_envs, recurrent)


def _translate_ppo2(params: dict[str, Any], n_envs: int, recurrent: bool) -> dict[str, Any]:
    params = _PPO2_DEFAULTS | _renamed(params, _RENAMED, ("params",))
    if "batch_size" in params and "nminibatches" in params:
        raise SpecError(("params", "nminibatches"), "give either nminibatches or batch_size, not both.")
    params.setdefault("batch_size", max(params["n_steps"] * n_envs // params.pop("nminibatches", 4), 1))
    params["vf_coef"] = params.get("vf_coef", 0.5) / 2  # PPO2's value loss is half the squared error
    value_clip = params.pop("cliprange_vf", None)
    if value_clip is None:
        params.setdefault("clip_range_vf", params["clip_range"])
        if "clip_range_schedule" in params:
            params.setdefault("clip_range_vf_schedule", params["clip_range_schedule"])
    elif value_clip == 0:
        raise SpecError(("params", "cliprange_vf"), "must be above 0, or negative for no value clipping.")
    elif value_clip > 0:
        params["clip_range_vf"] = value_clip
    return params


def _translate_policy_kwargs(params: dict[str, Any]) -> dict[str, Any]:
    """Take the policy's arguments out of `params`, where people write them at either level."""
    path = ("params", "policy_kwargs")
    kwargs = dict(params.pop("policy_kwargs", None) or {})
    kwargs |= {name: params.pop(name) for name in _POLICY_KEYS if name in params}
    kwargs = {name: value for name, value in kwargs.items() if name not in _OBSOLETE}
    kwargs = _renamed(kwargs, _RENAMED_IN_POLICY | {"layers": "net_arch"}, path)
    if isinstance(kwargs.get("activation_fn"), str):
        kwargs["activation_fn"] = kwargs["activation_fn"].removeprefix("tf.nn.").removeprefix("tf.")
    layers = kwargs.get("net_arch")
    if isinstance(layers, list) and layers and isinstance(layers[-1], dict):
        # SB3 has no shared layers, so the actor and the critic each get a copy of them.
        *shared, heads = layers
        kwargs["net_arch"] = {head: [*shared, *heads.get(head, [])] for head in ("pi", "vf")}
    return kwargs


def _renamed(values: dict[str, Any], names: dict[str, str], path: tuple[str, ...]) -> dict[str, Any]:
    for old, new in names.items():
        if old in values and new in values:
            raise SpecError((*path, old), f"{old} is the old name of {new}: give only one of them.")
    return {names.get(name, name): value for name, value in values.items()}
