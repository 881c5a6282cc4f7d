"""Write out what is done to an env's observations and actions, as formulas for this env alone."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tune.trainers.sb3.envs.space_repair import Leaf, SpaceRepair
from tune.trainers.sb3.python_export.source import Call, Code, written
from tune.trainers.sb3.rescaling import ActionScale


def _compact(values: np.ndarray) -> Any:
    """One number, where they are all the same."""
    return values.flat[0] if (values == values.flat[0]).all() else Call("np.array", [values])


def _dtype(kind: Any) -> Code:
    return Code(f"np.{np.dtype(kind).name}")


def space_code(space: Any, bounded: bool = False) -> Call:
    """No network depends on the bounds of its observations, unless they make an image."""
    if isinstance(space, spaces.Dict):
        return Call("gym.spaces.Dict", [[(key, space_code(part)) for key, part in space.items()]])
    if isinstance(space, spaces.Box):
        bounds = [_compact(space.low), _compact(space.high)]
        if not bounded and space.dtype == np.float32 and any(isinstance(each, Call) for each in bounds):
            bounds = [-np.inf, np.inf]
        bounds = [
            Call("np.array", [*each.arguments, _dtype(space.dtype)]) if isinstance(each, Call) else each
            for each in bounds
        ]
        return Call("gym.spaces.Box", [*bounds, tuple(space.shape), _dtype(space.dtype)])
    size = space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n
    return Call(f"gym.spaces.{type(space).__name__}", [size])


def observation_code(repair: SpaceRepair) -> Any:
    """From `obs`."""
    seen = {
        part.key: Call("np.concatenate", [list(map(_as_vector, part.leaves))], {"dtype": _dtype("float32")})
        if part.flat
        else _from_zero(part.leaves[0])
        for part in repair.parts
    }
    return seen.get(None, seen)


def _at(name: str, leaf: Leaf) -> str:
    return name + "".join(f"[{written(key)}]" for key in leaf.path)


def _as_vector(leaf: Leaf) -> Code:
    flat = f"gym.spaces.flatten({_at('space', leaf)}, {_at('obs', leaf)})"
    return Code(f"{flat} / np.float32(255)" if leaf.kind == "image" else flat)


def _from_zero(leaf: Leaf) -> Code:
    value = f"np.asarray({_at('obs', leaf)}, {_dtype(leaf.dtype)})"
    value += ".ravel()" * (leaf.kind == "discrete" and len(leaf.shape) > 1)
    return Code(value + f" - {leaf.starts if leaf.shape else leaf.starts[0]}" if any(leaf.starts) else value)


def action_code(repair: SpaceRepair) -> Any:
    """From `row`, which is the policy's action as a vector."""
    values, first = [], 0
    for leaf in repair.action_leaves:
        value = f"row[{first}:{first + leaf.size}]" if leaf.shape else f"row[{first}]"
        value += f" + {leaf.starts if leaf.shape else leaf.starts[0]}" if any(leaf.starts) else ""
        shaping = f".reshape({', '.join(map(str, leaf.shape))})" * (len(leaf.shape) > 1)
        values.append(Code(f"{_dtype(leaf.dtype)}({value}){shaping}"))
        first += leaf.size
    return repair.laid_out(values)


def rescaling_steps(scale: ActionScale) -> list[Any]:
    """Each gives the next `x` from the last, and the first `x` is a batch of the policy's actions."""
    terms = {name: _compact(values.reshape(scale.shape)) for name, values in scale.terms.items()}
    x = Code("x")

    def where(name: str, value: str) -> list[Any]:
        if isinstance(terms[name], Call):
            return [Call("np.where", [*terms[name].arguments, Code(value), x])]
        return [Code(value)] * bool(terms[name])

    return [
        *where("is_open", "(np.exp(x) - np.exp(-x)) / 2"),
        Code(f"{written(terms['centre'], 8)} + {written(terms['unit'], 8)} * x"),
        *where("whole", "np.round(x)"),
        Call("np.clip", [x, terms["low"], terms["high"]]),
    ]
