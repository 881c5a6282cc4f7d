"""Two ways to give a learning curve for any config, from a table of recorded ones. See docs/benchmarks.md."""

import abc
import copy
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from bench_replay import TUNER_SEEDS, TableError
from sklearn.ensemble import ExtraTreesRegressor

from tune.core.errors import InputError
from tune.search.beliefs import position
from tune.study.distributions import Choice, Distribution
from tune.study.region import Params
from tune.study.space import SearchSpace

RANDOM_POINTS = 20_000
SIMILAR_CURVES = 3


@dataclass
class Table:
    name: str
    rewards: np.ndarray  # [config, seed, evaluation]
    distributions: dict[str, Any]
    weights: np.ndarray
    configs: np.ndarray  # in the unit cube

    def space(self, sampler: str = "random", seed: int = 0) -> SearchSpace:
        """The tables are of another library, so the study names no algorithm that tune knows."""
        study = {"algo": "recorded:Algorithm", "env": self.name, "params": self.distributions}
        return SearchSpace(
            study | {"sampler": sampler, "seed": seed, "evaluation": {"count": self.rewards.shape[2]}}
        )


def read_table(folder: Path, file_name: str, rewards: np.ndarray) -> Table:
    name = file_name.removesuffix(".gz").removesuffix(".csv")
    path = folder / f"{name}.space.json"
    try:
        described = json.loads(path.read_bytes())
        parameters = described["parameters"]
        weights = np.array([each["weight"] for each in parameters], float)
        configs = np.array(described["configs"], float).reshape(len(rewards), len(parameters))
        table = Table(
            name, rewards, {each["name"]: each["distribution"] for each in parameters}, weights, configs
        )
        table.space()
    except (OSError, ValueError, KeyError, TypeError, InputError) as error:
        raise TableError(f"{path} does not describe the table's parameters and configs: {error!r}") from error
    return table


def point_of(distributions: dict[str, Distribution], params: Params) -> np.ndarray:
    return np.array(
        [
            list(found.options).index(params[name]) / max(len(found.options) - 1, 1)
            if isinstance(found, Choice)
            else position(found, params[name])
            for name, found in distributions.items()
        ]
    )


class World(abc.ABC):
    top: float
    median: float

    def __init__(self, table: Table) -> None:
        self.table = table
        self._distributions = table.space().distributions

    def begin(self, chance: np.random.Generator) -> None:
        """Before each search."""
        self.chance = chance
        self.seeds = chance.permutation(self.table.rewards.shape[1])
        self.runs_of: Counter[int] = Counter()

    def fork(self) -> Self:
        """A world whose runs leave this one as it is."""
        fork = copy.copy(self)
        fork.chance, fork.runs_of = self.chance.spawn(1)[0], self.runs_of.copy()
        return fork

    def regret(self, params: Params) -> float:
        return (self.top - self.truth(params)) / (self.top - self.median)

    def point(self, params: Params) -> np.ndarray:
        return point_of(self._distributions, params)

    @abc.abstractmethod
    def run(self, params: Params) -> np.ndarray: ...

    @abc.abstractmethod
    def truth(self, params: Params) -> float: ...


class Nearest(World):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._best = table.rewards.max(axis=2)
        self.top, self.median = self._best.mean(axis=1).max(), np.median(self._best.mean(axis=1))

    def _config(self, params: Params) -> int:
        return int(
            (((self.table.configs - self.point(params)) * self.table.weights) ** 2).sum(axis=1).argmin()
        )

    def run(self, params: Params) -> np.ndarray:
        config = self._config(params)
        self.runs_of[config] += 1
        return self.table.rewards[config, self.seeds[(self.runs_of[config] - 1) % TUNER_SEEDS]]

    def truth(self, params: Params) -> float:
        return self._best[self._config(params), self.seeds[TUNER_SEEDS:]].mean()


class Forest(World):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._means = table.rewards.mean(axis=1)
        self._range = table.rewards.min(), table.rewards.max()
        targets = np.column_stack([self._means, table.rewards.max(axis=2).mean(axis=1)])
        forest = ExtraTreesRegressor(64, min_samples_leaf=2, random_state=0).fit(table.configs, targets)
        self._trees = [estimator.tree_ for estimator in forest.estimators_]
        others = np.random.default_rng(0).random((RANDOM_POINTS, len(table.weights)))
        truths = forest.predict(np.vstack([table.configs, others]))[:, -1]
        self.top, self.median = truths.max(), np.median(truths)

    def _predicted(self, params: Params) -> np.ndarray:
        # The forest's own method would spend most of its time on checking a single point.
        point = self.point(params)[None].astype(np.float32)
        return np.mean([tree.predict(point) for tree in self._trees], axis=0).ravel()

    def run(self, params: Params) -> np.ndarray:
        mean = self._predicted(params)[:-1]
        similar = self.chance.choice(((self._means - mean) ** 2).sum(axis=1).argsort()[:SIMILAR_CURVES])
        deviation = self.table.rewards[similar, self.chance.choice(self.seeds)] - self._means[similar]
        return np.clip(mean + deviation, *self._range)

    def truth(self, params: Params) -> float:
        return self._predicted(params)[-1]


WORLDS = {"nearest": Nearest, "forest": Forest}
