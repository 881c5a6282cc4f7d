"""Recognise the syntax of a Weights & Biases sweep, and show how a study file says the same."""

import json
import math
import re
from typing import Any

from tune.core.errors import KeyPath, SpecError
from tune.study.distributions import is_number

_KEYS = {"values", "value", "min", "max", "distribution", "q", "probabilities", "mu", "sigma"}
_SAMPLERS = {"bayes": "auto", "random": "random", "grid": "random"}
_KINDS = {
    "uniform": "uniform",
    "q_uniform": "uniform",
    "int_uniform": "int",
    "log_uniform": "log_uniform",
    "log_uniform_values": "log_uniform",
    "q_log_uniform": "log_int",
    "q_log_uniform_values": "log_int",
}


def refuse_sweep_file(document: dict[str, Any]) -> None:
    parameters = document.get("parameters")
    if not isinstance(parameters, dict) or not any(map(_is_sweep_value, parameters.values())):
        return
    lines = [
        f"algo: {_flow(document.get('algo', 'ppo'))}",
        f"env: {_flow(document.get('env', 'YOUR_ENV_ID'))}",
        "params:",
    ]
    lines += [f"  {name}: {_translated(value)}" for name, value in parameters.items()]
    if sampler := _SAMPLERS.get(str(document.get("method"))):
        lines.append(f"sampler: {sampler}")
    if "run_cap" in document:
        lines.append(f"budget: {{trials: {_flow(document['run_cap'])}}}")
    shown = "".join(f"\n  {line}" for line in lines)
    raise SpecError(
        ("parameters",), f"this is a W&B sweep. With your algorithm and env, the same study is:{shown}"
    )


def refuse_sweep_values(params: Any, path: KeyPath) -> None:
    """For the arguments of a known algorithm, where no such mapping has another meaning."""
    for name, value in params.items() if isinstance(params, dict) else ():
        if _is_sweep_value(value) and value.keys() != {"value"}:
            raise SpecError(
                (*path, name), f"this is W&B's way to write it. Here it is `{name}: {_translated(value)}`"
            )
        if name != "features_extractor_kwargs":  # the study's own class may take any mapping
            refuse_sweep_values(value, (*path, name))


def _is_sweep_value(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    telling = value.keys() & {"values", "value", "distribution"} or value.keys() >= {"min", "max"}
    return value.keys() == {"parameters"} or (bool(telling) and value.keys() <= _KEYS)


def _translated(value: Any) -> str:
    if not _is_sweep_value(value):
        return _flow(value)
    if isinstance(nested := value.get("parameters"), dict):
        return "{" + ", ".join(f"{name}: {_translated(item)}" for name, item in nested.items()) + "}"
    if "values" in value or "value" in value:
        return _flow({"choice": value["values"]} if "values" in value else value["value"])
    bounds = [value.get("min"), value.get("max")]
    whole = all(isinstance(bound, int) for bound in bounds)
    written = str(value.get("distribution", "int_uniform" if whole else "uniform"))
    if written not in _KINDS or not all(map(is_number, bounds)):
        return "{uniform: [LOW, HIGH]}  # or log_uniform, int or choice: there is no other distribution"
    kind = (
        "int" if written == "q_uniform" and whole and isinstance(value.get("q", 1), int) else _KINDS[written]
    )
    if written.endswith("log_uniform"):  # whose bounds are exponents
        bounds = [float(f"{math.exp(min(bound, 690)):.3g}") for bound in bounds]
    if kind == "log_int":
        bounds = [max(round(bound), 1) for bound in bounds]
    return _flow({kind: bounds} | ({"step": value.get("q", 1)} if written == "q_uniform" else {}))


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"(?i)(?!(true|false|null)$)[a-z_][\w./-]*", value)
    return value if is_word else json.dumps(value, ensure_ascii=False)
