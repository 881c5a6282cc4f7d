"""Turn an env's spaces into ones that Stable-Baselines3 can take, and its values with them.

A repair is plain data that is saved in the model, so an agent can act without its env. Its conversions take
batches, of numpy arrays or of torch tensors for ONNX.
"""

import dataclasses
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from tune.core.errors import SpecError, dotted
from tune.trainers.sb3.envs.conforming import ARRAY_SPACES, as_array, part_at

CNN_MIN_SIDE = 36  # of the images that SB3's NatureCNN can take
Path = list[Any]  # of keys and indices, from the top of a space


@dataclass(frozen=True)
class Needs:
    """What the policy and the vector wrappers above the repair can take."""

    boxes_only: bool = False
    lone_discrete: bool = True  # as the whole observation
    multi_discrete: bool = True
    small_images: bool | tuple[str, ...] = False  # in a Dict: under every key, none or these


@dataclass(frozen=True)
class Leaf:
    """One array in an observation or an action."""

    path: Path
    kind: Literal["box", "image", "discrete", "binary"]
    shape: list[int]
    dtype: str
    sizes: list[int]  # how many values each discrete element has
    starts: list[int]

    @classmethod
    def of(cls, space: Any, path: Path) -> Self:
        about = list(map(int, space.shape)), np.dtype(space.dtype).name
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            kind: Any = "binary" if isinstance(space, spaces.MultiBinary) else "box"
            return cls(path, "image" if is_image_space(space) else kind, *about, [], [])
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return cls(path, "discrete", *about, np.ravel(sizes).tolist(), np.ravel(space.start).tolist())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def taken_from(self, value: Any) -> Any:
        return reduce(part_at, self.path, value)

    def as_batch(self, value: Any) -> np.ndarray:
        """This leaf of one observation."""
        return as_array(self.taken_from(value), tuple(self.shape), np.dtype(self.dtype)).astype(self.dtype)[
            None
        ]

    def from_zero(self, values: Any, xp: Any) -> Any:
        if self.kind != "discrete" or not (any(self.starts) or len(self.shape) > 1):
            return values
        shifted = values.reshape(-1, self.size) - xp.asarray(self.starts)
        return shifted if self.shape else shifted[:, 0]

    def as_vector(self, values: Any, xp: Any) -> Any:
        rows = values.reshape(-1, self.size)
        if self.kind == "discrete":
            elements, choices = self._one_hot_columns
            rows = rows[:, xp.asarray(elements)] == xp.asarray(choices)
        rows = rows.astype(np.float32) if xp is np else rows.float()
        return rows / 255 if self.kind == "image" else rows

    @cached_property
    def _one_hot_columns(self) -> tuple[np.ndarray, np.ndarray]:
        choices = [start + np.arange(size) for start, size in zip(self.starts, self.sizes, strict=True)]
        return np.repeat(np.arange(self.size), self.sizes), np.concatenate(choices)


@dataclass(frozen=True)
class Part:
    """What the policy sees under one key of its Dict, or as its whole observation."""

    key: str | None
    leaves: list[Leaf]
    flat: bool  # the leaves become one vector


@dataclass(frozen=True)
class SpaceRepair:
    parts: list[Part]
    action_leaves: list[Leaf]  # none if actions need no repair
    action_layout: Any = None  # a leaf's index, a list for a Tuple, or {"items": pairs} for a Dict
    changes_observations: bool = False
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        def leaves(rows: list[dict[str, Any]]) -> list[Leaf]:
            return [Leaf(**row) for row in rows]

        parts = [Part(part["key"], leaves(part["leaves"]), part["flat"]) for part in document["parts"]]
        return dataclasses.replace(
            cls(**document), parts=parts, action_leaves=leaves(document["action_leaves"])
        )

    def to_document(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for part in self.parts for leaf in part.leaves]

    def observations(self, batches: list[Any], xp: Any = np) -> Any:
        """What the policy sees, from a batch of each of `leaves`."""
        given, seen = iter(batches), {}
        for part in self.parts:
            if part.flat:
                seen[part.key] = xp.concatenate([leaf.as_vector(next(given), xp) for leaf in part.leaves], 1)
            else:
                seen[part.key] = part.leaves[0].from_zero(next(given), xp)
        return seen.get(None, seen)

    def observation(self, value: Any) -> Any:
        batch = self.observations([leaf.as_batch(value) for leaf in self.leaves])
        return {key: rows[0] for key, rows in batch.items()} if isinstance(batch, dict) else batch[0]

    def actions(self, chosen: Any, xp: Any = np) -> list[Any]:
        """A batch of each of `action_leaves`, from a batch of the policy's actions."""
        rows, batches, column = chosen.reshape(-1, sum(leaf.size for leaf in self.action_leaves)), [], 0
        for leaf in self.action_leaves:
            values = rows[:, column : column + leaf.size]
            values = (values + xp.asarray(leaf.starts) if leaf.starts else values).reshape(-1, *leaf.shape)
            batches.append(values.astype(leaf.dtype) if xp is np else values.to(getattr(xp, leaf.dtype)))
            column += leaf.size
        return batches

    def action(self, chosen: Any) -> Any:
        if not self.action_leaves:
            return chosen
        return self.laid_out([batch[0] for batch in self.actions(np.asarray(chosen))])

    def laid_out(self, values: list[Any]) -> Any:
        """A value for each of `action_leaves`, in the env's own tuples and dicts."""

        def build(layout: Any) -> Any:
            if isinstance(layout, dict):
                return {key: build(item) for key, item in layout["items"]}
            return tuple(map(build, layout)) if isinstance(layout, list) else values[layout]

        return build(self.action_layout)

    def observation_space(self, raw: gym.Space) -> gym.Space:
        if not self.changes_observations:
            return spaces.Dict(dict(raw.items()), sort_keys=False) if isinstance(raw, spaces.Dict) else raw
        seen: dict[Any, gym.Space] = {}
        for part in self.parts:
            leaf = part.leaves[0]
            if part.flat:
                seen[part.key] = _joined_box(part.leaves, raw)
            elif leaf.kind == "discrete":
                seen[part.key] = _choices(leaf.sizes, single=not leaf.shape)
            else:
                seen[part.key] = leaf.taken_from(raw)
        return seen[None] if None in seen else spaces.Dict(seen, sort_keys=False)

    def action_space(self, raw: gym.Space) -> gym.Space:
        leaves = self.action_leaves
        if not leaves:
            return raw
        if leaves[0].kind in ("box", "image"):
            return _joined_box([dataclasses.replace(leaf, kind="box") for leaf in leaves], raw)
        sizes = [size for leaf in leaves for size in leaf.sizes or [2] * leaf.size]
        return _choices(sizes, single=len(leaves) == 1 and not leaves[0].shape)


def _choices(sizes: list[int], single: bool) -> gym.Space:
    return spaces.Discrete(sizes[0]) if single else spaces.MultiDiscrete(sizes)


def _joined_box(leaves: list[Leaf], raw: gym.Space) -> spaces.Box:
    def bounds(leaf: Leaf) -> np.ndarray:
        if leaf.kind == "box":
            return np.stack([leaf.taken_from(raw).low.ravel(), leaf.taken_from(raw).high.ravel()])
        return np.repeat([[0], [1]], sum(leaf.sizes) or leaf.size, axis=1)

    with np.errstate(over="ignore"):  # float64's largest value becomes infinity
        return spaces.Box(*np.concatenate(list(map(bounds, leaves)), axis=1).astype(np.float32))


def children_of(space: gym.Space) -> list[tuple[Any, gym.Space]] | None:
    if isinstance(space, spaces.Dict):
        return list(space.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def ends_of(space: gym.Space, path: Path) -> Iterator[tuple[Path, gym.Space]]:
    """Each space within it that is no Dict or Tuple, with its path."""
    children = children_of(space)
    if children is None:
        yield path, space
    for key, child in children or ():
        yield from ends_of(child, [*path, key])


def is_large_image(space: gym.Space) -> bool:
    return is_image_space(space) and sorted(space.shape or ())[1] >= CNN_MIN_SIDE


def plan_repair(observations: gym.Space, actions: gym.Space, needs: Needs | None) -> SpaceRepair:
    """With no `needs`, it changes nothing."""
    parts = list(_parts(observations, [], needs))
    if not parts:
        raise SpecError(
            ("env",),
            f"its observations, {observations}, hold no array of numbers. "
            "Add a wrapper that encodes them under env.wrappers.",
        )
    dropped = [
        dotted(tuple(path))
        for path, space in ends_of(observations, [])
        if not isinstance(space, ARRAY_SPACES)
    ]
    if needs is None:
        return SpaceRepair(parts, [])
    notes = [*(f"observation {name} is dropped" for name in dropped), *filter(None, map(_note_on, parts))]
    action_leaves = _action_leaves(actions)
    plain = children_of(actions) is None and len(actions.shape or ()) < 2
    action_notes = ["actions are shifted to their start" if plain else "actions are flattened"]
    layout = _layout(actions, iter(range(len(action_leaves)))) if action_leaves else None
    return SpaceRepair(
        parts, action_leaves, layout, bool(notes), dropped, notes + action_notes * bool(action_leaves)
    )


def _parts(space: gym.Space, path: Path, needs: Needs | None) -> Iterator[Part]:
    ends = [(at, end) for at, end in ends_of(space, path) if isinstance(end, ARRAY_SPACES)]
    children = children_of(space)
    keeps_keys = isinstance(space, spaces.Dict) and not path
    if children is not None and (keeps_keys or any(is_large_image(end) for _, end in ends)):
        for key, child in children:
            yield from _parts(child, [*path, key], needs)
    elif ends:
        leaves = [Leaf.of(end, at) for at, end in ends]
        flat = children is not None or (needs is not None and _must_be_flat(leaves[0], space, needs))
        yield Part(_key_for(path) if path else None, leaves, flat)


def _must_be_flat(leaf: Leaf, space: gym.Space, needs: Needs) -> bool:
    if leaf.kind == "image":  # alone, a small one gets an MLP policy, which flattens it
        kept = needs.small_images
        can_stay = kept if isinstance(kept, bool) else _key_for(leaf.path) in kept
        return bool(leaf.path) and not is_large_image(space) and not can_stay
    if leaf.kind == "box":
        return not leaf.shape
    if isinstance(space, spaces.Discrete) and not leaf.path and not needs.lone_discrete:
        return True
    return needs.boxes_only or (isinstance(space, spaces.MultiDiscrete) and not needs.multi_discrete)


def _key_for(path: Path) -> str:
    """SB3 names a torch module after each key, and torch refuses a dot and the names of its own attributes."""
    key = re.sub(r"\.|^$", "_", "_".join(map(str, path)))
    return f"{key}_" if hasattr(torch.nn.ModuleDict(), key) else key


def _note_on(part: Part) -> str | None:
    leaf = part.leaves[0]
    name = "observations are" if part.key is None else f"observation {part.key} is"
    if part.flat or (leaf.kind == "discrete" and len(leaf.shape) > 1):
        return f"{name} flattened"
    if any(leaf.starts):
        return f"{name} shifted to start at 0"
    return (
        None
        if leaf.path in ([], [part.key])
        else f"observation {dotted(tuple(leaf.path))} is named {part.key}"
    )


def _action_leaves(space: gym.Space) -> list[Leaf]:
    ends = list(ends_of(space, []))
    continuous = {isinstance(end, spaces.Box) for _, end in ends}
    if len(continuous) != 1 or not all(isinstance(end, ARRAY_SPACES) for _, end in ends):
        return []  # no algorithm takes these, which resolving the config explains
    leaves = [Leaf.of(end, path) for path, end in ends]
    only = leaves[0]
    if isinstance(space, spaces.MultiBinary):
        return [] if isinstance(space.n, int) else leaves
    if isinstance(space, spaces.Box):
        return [] if only.shape else leaves
    return leaves if only.path or any(only.starts) or len(only.shape) > 1 else []


def _layout(space: gym.Space, indices: Iterator[int]) -> Any:
    children = children_of(space)
    if children is None:
        return next(indices)
    items = [[key, _layout(child, indices)] for key, child in children]
    return {"items": items} if isinstance(space, spaces.Dict) else [item for _, item in items]
