"""Read a Weights & Biases sweep as a study. docs/own-script.md says how each of its keys is taken."""

import itertools
import json
import math
import os
import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from tune.core.errors import KeyPath, SpecError, nearest
from tune.study.distributions import Choice, distributions_in, escape_tree, is_number, parse_tree
from tune.study.goals import higher_is_better
from tune.study.merging import merge_documents
from tune.study.yaml_io import Parsed

MAX_GRID = 10_000
LOG_STEPS = 32  # A rounded logarithmic range becomes a choice of at most this many values.
DEVIATIONS = 2  # A search needs bounds, so a bell-shaped distribution is cut off this far from its mean.
_ONLY_FOR_THEIR_SITE = ("name", "project", "entity", "description", "controller", "apiVersion")
_VALUE_KEYS = {"values", "value", "min", "max", "distribution", "q", "probabilities", "mu", "sigma", "a", "b"}
_SAMPLERS = {"bayes": "auto", "random": "random", "grid": "random"}
_RANGES = (
    *(
        "int_uniform",
        "uniform",
        "log_uniform",
        "log_uniform_values",
        "inv_log_uniform",
        "inv_log_uniform_values",
    ),
    *("normal", "log_normal", "beta"),
    *("q_uniform", "q_log_uniform", "q_log_uniform_values", "q_normal", "q_log_normal", "q_beta"),
)
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]


def as_study(layer: Parsed, folder: Path) -> Parsed:
    """Any other file is returned as it is. A sweep may have a study's keys too, and those go on top."""
    if not layer.data.keys() & {"parameters", "program"}:
        return layer
    sweep = {key: value for key, value in layer.data.items() if key not in _ONLY_FOR_THEIR_SITE}
    method = sweep.pop("method", "bayes")
    if method not in list(_SAMPLERS):
        raise SpecError(("method",), f"{method!r} is no method of a sweep. {nearest(method, _SAMPLERS)}")
    study: dict[str, Any] = {
        "params": _params(sweep.pop("parameters", {}), ("parameters",)),
        "sampler": _SAMPLERS[method],
        "pruner": "auto" if sweep.pop("early_terminate", None) else "none",
        "budget": {"trials": sweep.pop("run_cap", None)},
    }
    program = str(sweep.get("program"))
    if not os.path.exists(folder / program) and os.path.exists(program):  # noqa: PTH110 (any length)
        study["workdir"] = str(Path.cwd())  # W&B's agent looks for it where it is started.
    if not sweep.keys() & {"function", "env"}:
        study |= {"command": _command(sweep.pop("command", None), sweep.pop("program", None)), "wandb": True}
    if "metric" in sweep or "evaluation" not in sweep:
        study["evaluation"] = {"metric": _metric(sweep.pop("metric", None))}
    if method == "grid":
        study["enqueue"] = _grid(study["params"], study["budget"]["trials"])
        study["budget"]["trials"] = len(study["enqueue"])
    places = {_path_in_study(path): place for path, place in layer.places.items()}
    return replace(layer, data=merge_documents(merge_documents({}, study), sweep), places=places)


def _path_in_study(path: KeyPath) -> KeyPath:
    if path[0] == "parameters":
        return ("params", *(part for part in path if part != "parameters"))
    moved = {"metric": ("evaluation", "metric"), "run_cap": ("budget", "trials"), "program": ("command",)}
    return (*moved.get(str(path[0]), path[:1]), *path[1:])


def _command(words: Any, program: Any) -> list[Any]:
    words = words or _DEFAULT_COMMAND
    if not isinstance(words, list):
        raise SpecError(("command",), "a sweep's command is a list of words.")
    if "${program}" in words and not isinstance(program, str):
        raise SpecError(("program",), "a sweep needs the script that it runs, as in `program: train.py`.")
    macros = {"${env}": "env", "${interpreter}": "python", "${program}": program}
    ours = [
        macros.get(word) or re.sub(r"\$(\{(?:args\w*|envvar:\w+)\})", r"\1", word)
        if isinstance(word, str)
        else word
        for word in words
    ]
    # It is needed only to set variables, and would hide the name of a program that is missing.
    return ours[1:] if ours[0] == "env" and not re.match(r"-|\w+=", "".join(map(str, ours[1:2]))) else ours


def _metric(metric: Any) -> dict[str, Any]:
    if not isinstance(metric, dict) or not isinstance(metric.get("name"), str):
        raise SpecError(("metric",), "trials are ranked by it. Write `metric: {name: NAME, goal: minimize}`.")
    # A bare score may go either way, and W&B's default settles it.
    if "goal" not in metric and higher_is_better(metric["name"].lower().replace("score", "")):
        raise SpecError(
            ("metric",),
            f"the goal is unclear: a sweep minimises unless it says otherwise, and {metric['name']} sounds better "
            "when it is higher. Add goal: maximize, or goal: minimize.",
        )
    return {"name": metric["name"], "goal": metric.get("goal", "minimize")}


def _grid(params: dict[str, Any], cap: Any) -> list[dict[str, Any]]:
    axes = {}
    for found in distributions_in(parse_tree(params, ("parameters",), ())):
        if isinstance(found, Choice):
            axes[found.name] = list(found.options)
        elif found.step or found.kind == "int":
            stepped = replace(found, step=found.step or 1)
            axes[found.name] = list(map(stepped.at_step, range(min(stepped.steps, MAX_GRID) + 1)))
        else:
            raise SpecError(("method",), f"a grid needs a list of values, and {found.name} is a range.")
    size = math.prod(map(len, axes.values()))
    size = min(size, cap) if isinstance(cap, int) and cap > 0 else size
    if size > MAX_GRID:
        raise SpecError(("method",), f"this grid has over {MAX_GRID:,} points. Use bayes, or set run_cap.")
    points = itertools.islice(itertools.product(*axes.values()), size)
    return [dict(zip(axes, point, strict=True)) for point in points]


def _params(parameters: Any, path: KeyPath) -> dict[str, Any]:
    if not isinstance(parameters, dict):
        raise SpecError(path, "must map each parameter's name to its values.")
    return {name: _value(written, (*path, name)) for name, written in parameters.items()}


def _value(written: Any, path: KeyPath) -> Any:
    if not _is_sweep_value(written):
        raise SpecError(
            path, f"a sweep's parameter has value, values, min and max, or a distribution: {written!r}."
        )
    if "parameters" in written:
        return _params(written["parameters"], (*path, "parameters"))
    if "value" in written:
        return {"value": written["value"]}
    if "values" not in written:
        try:
            return _range(written, path)
        except (OverflowError, ZeroDivisionError) as error:
            raise SpecError(path, "its numbers are out of range. log_uniform takes logarithms.") from error
    values = written["values"]
    if not isinstance(values, list):
        raise SpecError((*path, "values"), f"must be a list, not {values!r}.")
    weights = written.get("probabilities") or [1] * len(values)
    if not isinstance(weights, list) or len(weights) != len(values):
        raise SpecError((*path, "probabilities"), "must have a number for each of the values.")
    distinct = {json.dumps(value): value for value, weight in zip(values, weights, strict=True) if weight}
    return {"choice": escape_tree(list(distinct.values()))}


def _range(written: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    is_whole = all(isinstance(written.get(key), int) for key in ("min", "max"))
    name = written.get("distribution", "int_uniform" if is_whole else "uniform")
    if name not in _RANGES:
        problem = "needs its value or values" if name in ("constant", "categorical") else "is unknown"
        raise SpecError((*path, "distribution"), f"{name!r} {problem}. {nearest(name, _RANGES)}")

    def number(key: str, default: float | None = None) -> Any:
        value: Any = written.get(key, default)
        if not is_number(value) or (key in ("q", "sigma", "a", "b") and value <= 0):
            raise SpecError((*path, key), f"{name} needs a suitable number for {key}, not {value!r}.")
        return value

    if name.endswith("normal"):
        low, high = (number("mu", 0) + side * DEVIATIONS * number("sigma", 1) for side in (-1, 1))
    elif name.endswith("beta"):
        a, b = number("a", 1), number("b", 1)
        reach = DEVIATIONS * math.sqrt(a * b / (a + b + 1)) / (a + b)
        low, high = max(a / (a + b) - reach, 0), min(a / (a + b) + reach, 1)
    else:
        low, high = number("min"), number("max")
    if name == "inv_log_uniform":
        low, high = -high, -low
    if "log" in name and not name.endswith("_values"):
        low, high = (float(f"{math.exp(bound):.6g}") for bound in (low, high))
    if name.startswith("q_") and low <= high and ("log" not in name or low > 0):
        return _rounded(low, high, number("q", 1), is_logarithmic="log" in name)
    return {"log_uniform" if "log" in name else "int" if name == "int_uniform" else "uniform": [low, high]}


def _rounded(low: float, high: float, q: float, is_logarithmic: bool) -> dict[str, Any]:
    """Its values are whole multiples of `q`."""
    first, last = math.ceil(round(low / q, 6)), math.floor(round(high / q, 6))
    if first >= last:
        return {"value": _multiple(first if first == last else round(low / q), q)}
    if not is_logarithmic:
        return {
            "int" if isinstance(q, int) else "uniform": [_multiple(first, q), _multiple(last, q)],
            "step": q,
        }
    first = max(first, 1)
    if isinstance(q, int) and q == 1:
        return {"log_int": [first, last]}
    counts = {round(first * (last / first) ** (index / (LOG_STEPS - 1))) for index in range(LOG_STEPS)}
    return {"choice": [_multiple(count, q) for count in sorted(counts)]}


def _multiple(count: int, q: float) -> float:
    return count * q if isinstance(q, int) else float(count * Decimal(str(q)))


def refuse_sweep_values(params: Any, path: KeyPath) -> None:
    """In a study's own `params`, where such a mapping would be passed on as it is."""
    for name, value in params.items() if isinstance(params, dict) else ():
        if _is_sweep_value(value) and value.keys() != {"value"}:
            ours = _flow(_value(value, (*path, name)))
            raise SpecError((*path, name), f"this is W&B's way to write it. Here it is `{name}: {ours}`")
        if name not in ("features_extractor_kwargs", "value"):  # These may hold any mapping.
            refuse_sweep_values(value, (*path, name))


def _is_sweep_value(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    telling = value.keys() & {"values", "value", "distribution"} or value.keys() >= {"min", "max"}
    return value.keys() == {"parameters"} or (bool(telling) and value.keys() <= _VALUE_KEYS)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"(?i)(?!(true|false|null)$)[a-z_][\w./-]*", value)
    return value if is_word else json.dumps(value, ensure_ascii=False)
