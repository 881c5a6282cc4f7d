"""The hyperparameter files of the installed rl_zoo3, which is never imported here.

Importing it would register its NoVel envs over ours, for every later test.
"""

import importlib.util
from pathlib import Path

import yaml

from tests.support.commands import need

ENV_FOR_SHARED_ENTRY = {"default": "Unlisted-v0", "atari": "PongNoFrameskip-v4"}


def zoo_file(algo):
    package = need(importlib.util.find_spec("rl_zoo3"), "pip install rl_zoo3")
    return Path(package.origin).with_name("hyperparams") / f"{algo}.yml"


def entries_of(algo):
    """Each entry as Zoo reads it, by an env id that selects it."""
    entries = yaml.safe_load(zoo_file(algo).read_text())
    return {ENV_FOR_SHARED_ENTRY.get(name, name): entry for name, entry in entries.items()}


def commented_command(exported):
    return [line for line in exported.splitlines() if line.startswith("#")][-1].removeprefix("#").strip()
