"""Find an env's entry in one of RL Zoo's hyperparameter files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml.nodes import Node, ScalarNode

from tune.core.errors import InputError, SpecError, nearest
from tune.study.loading import Places
from tune.study.yaml_io import read_yaml
from tune.trainers.sb3.zoo.saved_config import as_plain_node

_OLD_BOOLEANS = {
    written: boolean
    for word, boolean in {"yes": "true", "on": "true", "no": "false", "off": "false"}.items()
    for written in (word, word.capitalize(), word.upper())
}
_EXAMPLE_BY_SHARED_ENTRY = {"default": "CartPole-v1", "atari": "PongNoFrameskip-v4"}


@dataclass(frozen=True)
class Entry:
    name: str
    values: dict[str, Any]
    places: Places
    others: list[str]  # the envs that have an entry of their own

    def fault(self, error: SpecError) -> InputError:
        """`error` is at one of the entry's own keys."""
        return InputError(f"{self.places.find((self.name, *error.path))}: {self.name}: {error}")


def is_atari(env_id: str) -> bool:
    return env_id.startswith("ALE/") or re.search(r"NoFrameskip-v\d+$", env_id) is not None


def find_entry(path: Path, env_id: str) -> Entry:
    """As in Zoo: the env's own entry, else `atari` for an Atari game, else `default`."""
    if env_id in _EXAMPLE_BY_SHARED_ENTRY:
        raise InputError(
            f"{env_id!r} is the entry for envs with none of their own, and is not an env. "
            f"Give --env an id such as {_EXAMPLE_BY_SHARED_ENTRY[env_id]}."
        )
    if path.suffix == ".py":
        raise InputError(f"{path} is Python, which is never run here. Write the entry as YAML.")
    parsed = read_yaml(path, _as_zoo_reads)
    entries, places = parsed.data, Places(str(path), parsed.places)
    if not isinstance(entries, dict):
        raise InputError(f"{path} is not an RL Zoo file, which maps each env's id to its settings.")
    if "conf_file" in entries:
        raise InputError(f"{path} holds the flags of a Zoo run. Give the config.yml beside it.")
    if "n_timesteps" in entries:  # one env's settings, as Zoo saves them beside an agent
        within = {(env_id, *key): place for key, place in parsed.places.items()}
        return Entry(env_id, entries, Places(str(path), within), [])
    others = [name for name in entries if name not in _EXAMPLE_BY_SHARED_ENTRY]
    shared = "atari" if is_atari(env_id) else "default"
    name = env_id if env_id in entries else shared
    if name not in entries:
        raise InputError(
            f"{path} has no entry for {env_id!r}, and no `{shared}` one. {nearest(env_id, others)}"
        )
    if not isinstance(entries[name], dict):
        raise InputError(f"{places.find((name,))}: the entry {name} must be a mapping of keys to values.")
    return Entry(name, entries[name], places, others)


def _as_zoo_reads(node: Node) -> Node:
    """Zoo reads YAML 1.1, where an unquoted yes, no, on or off is a boolean."""
    if isinstance(node, ScalarNode) and node.style is None and node.value in _OLD_BOOLEANS:
        return ScalarNode("tag:yaml.org,2002:bool", _OLD_BOOLEANS[node.value], node.start_mark, node.end_mark)
    return as_plain_node(node)
