"""How often a small study names a winner, where nothing can be learnt and where something can.

    python scripts/bench_verdicts.py [--studies 40]

Each study has its own seed and the default search space, with 3 trials of 3,000 steps and 3 holdout runs.
"""

import argparse
import collections
import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

STEPS = 10
# These rewards ignore the actions. Their noise is seeded, unseeded, or drawn from a stream that actions move.
HOPELESS = ("seeded", "unseeded", "stirred", "sparse", "constant")
LEARNABLE = ("cue", "noisy cue", "days", "aim", "CartPole-v1")


class Toy(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, kind: str) -> None:
        self.kind, self.chance = kind, np.random.default_rng()
        self.action_space = (
            gym.spaces.Box(-1, 1, (1,)) if kind in ("aim", "unseeded") else gym.spaces.Discrete(2)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps, self.day = 0, self.np_random.normal(0, 1)
        return self._observe(), {}

    def _observe(self) -> np.ndarray:
        self.cue = self.np_random.choice([-0.7, 0.7])
        return np.array([self.cue], np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps, move = self.steps + 1, float(np.ravel(action)[0])
        if self.kind == "stirred" and move:
            self.np_random.normal()
        right, noise = float(move == (self.cue > 0)), self.np_random.normal()
        reward = {
            "unseeded": self.chance.normal(),
            "sparse": float(self.chance.random() < 0.03),
            "constant": -1.0,
            "cue": right,
            "noisy cue": right + noise,
            "days": right + self.day,
            "aim": -abs(move - self.cue),
        }.get(self.kind, noise)
        return self._observe(), reward, self.steps == STEPS, False, {}


def main() -> None:
    # A study imports this file for its env, and must not import the search with it.
    from tune.api.studies import Study
    from tune.runtime.lifecycle.submit import submit
    from tune.runtime.process.launcher import ForkServer
    from tune.runtime.worker.loop import Worker
    from tune.storage.connecting import open_database
    from tune.study.loading import load_study

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=40, help="of each kind")
    count = parser.parse_args().studies
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(ForkServer()) as launcher:
        db = open_database(f"sqlite:///{folder}/tune.db", create=True)
        for title, kinds in (("Nothing to learn", HOPELESS), ("Something to learn", LEARNABLE)):
            winners: collections.Counter[str] = collections.Counter()
            for seed, kind in zip(range(count), itertools.cycle(kinds)):
                toy = {"id": f"{Path(__file__).resolve()}:Toy", "kwargs": {"kind": kind}}
                study = {
                    "algo": "ppo",
                    "env": kind if kind in gym.registry else toy,
                    "seed": seed,
                    "budget": {"trials": 3, "timesteps": 3000},
                    "confirm": {"holdout": 3},
                    "silence": ["unseeded-episodes"],
                }
                submit(db, load_study(study), name := f"{kind} {seed}", launcher=launcher)
                Worker(db, launcher, name).run()
                winners[kind] += Study(db, name).status().confirmed is not None
            print(f"{title}: {winners.total()} of {count} name a winner. {dict(winners)}", flush=True)


if __name__ == "__main__":
    main()
