"""Check public envs, the shipped studies and the examples, none of which may be stopped or rescored.

It needs the `dev` extra, and `pip install minigrid highway-env`. Name some of the studies to check only those.
The CPU seconds leave out the one import of torch. It exits with 1 if any study fails.
"""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from tune.core.errors import InputError
from tune.core.findings import repairs_in, unsilenced
from tune.runtime.lifecycle.check import bundle_of, check_study
from tune.runtime.process.launcher import ForkServer
from tune.study.loading import load_study
from tune.study.shipped import shipped_studies

ENVS: list[dict[str, Any]] = [
    {"id": "CartPole-v1"},
    {"id": "Acrobot-v1"},
    {"id": "MountainCar-v0"},
    {"id": "MountainCarContinuous-v0"},
    {"id": "Pendulum-v1"},
    {"id": "Blackjack-v1"},
    {"id": "FrozenLake-v1"},
    {"id": "Taxi-v4"},
    {"id": "CliffWalking-v1"},
    {"id": "LunarLander-v3"},
    {"id": "BipedalWalker-v3"},
    {"id": "Hopper-v5"},
    {"id": "Reacher-v5"},
    {"id": "Ant-v5"},
    {"id": "minigrid:MiniGrid-Empty-5x5-v0"},
    {"id": "minigrid:MiniGrid-DoorKey-5x5-v0", "wrappers": ["minigrid.wrappers.FlatObsWrapper"]},
    {"id": "highway_env:highway-fast-v0"},
    {"id": "highway_env:parking-v0"},
    {"id": "ALE/Breakout-v5", "preset": "atari"},
    {"id": "mpe2.simple_spread_v4:parallel_env"},
]
# These repairs change what is scored, and a sound env needs none of them.
RESCORING = ("the score is", "tests use", "tests leave", "each evaluation gets")


def studies() -> dict[str, Any]:
    examples = sorted((Path(__file__).parents[1] / "examples" / "trading").glob("*.yaml"))
    return (
        {env["id"]: {"algo": "ppo", "env": env} for env in ENVS}
        | {name: name for name in shipped_studies()}
        | {path.name: str(path) for path in examples}
    )


def cpu_seconds() -> float:
    """Count this process, the fork server and all of its children that have ended."""
    time.sleep(0.5)  # The server may not yet have collected the last.
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children()))


def verdict_on(study: Any, server: ForkServer) -> tuple[bool, list[str]]:
    """Return whether it passes, and a line for each finding and repair."""
    try:
        file = load_study(study)
        found = check_study(file, bundle_of(file), server).warnings
    except InputError as error:
        return False, [str(error)]
    notes, repairs = unsilenced(found, []), repairs_in(found)
    lines = [f"note: {note['code']}" for note in notes] + [f"repair: {repair}" for repair in repairs]
    return not any(repair.startswith(RESCORING) for repair in repairs), lines


def main() -> int:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    failures, known = 0, studies()
    with contextlib.closing(ForkServer()) as server:
        verdict_on({"algo": "ppo", "env": "CartPole-v1", "params": {}, "confirm": False}, server)
        for name in sys.argv[1:] or known:
            spent, began = cpu_seconds(), time.monotonic()
            passes, lines = verdict_on(known[name], server)
            failures += not passes
            cost = f"{cpu_seconds() - spent:.1f} CPU seconds, {time.monotonic() - began:.0f} on the clock"
            print(f"{'ok' if passes else 'FAILED'}: {name} ({cost})", *lines, sep="\n    ", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
