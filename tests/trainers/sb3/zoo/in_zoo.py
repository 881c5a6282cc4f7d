"""Calls into the real rl_zoo3. They belong in a process of their own: see zoo_files.py."""

import argparse
import contextlib
import json
import runpy
import shlex
import sys


def train(command, folder):
    python, flag, module, *arguments = shlex.split(command)
    assert (python, flag) == ("python", "-m")
    sys.argv = [module, *arguments]
    with contextlib.chdir(folder):
        runpy.run_module(module, run_name="__main__")


def understand(entry):
    """What Zoo makes of an entry, with its schedules and classes as text."""
    from rl_zoo3.exp_manager import ExperimentManager

    manager = ExperimentManager(argparse.Namespace(), "ppo", "CartPole-v1", "logs", verbose=0)
    wrappers = entry.pop("env_wrapper", [])  # many are in packages that are not installed
    arguments = manager._preprocess_hyperparams(entry)[0]
    normalize = {"norm_obs": True, "norm_reward": True} | manager.normalize_kwargs
    understood = arguments | {
        "wrappers": wrappers if isinstance(wrappers, list) else [wrappers],
        "normalize": manager.normalize and normalize,
        "sizes": [manager.n_timesteps, manager.n_envs, manager.frame_stack],
    }
    return json.loads(json.dumps(understood, default=repr))
