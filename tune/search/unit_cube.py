"""Configs as points in a cube, such that near ones are likely to train alike."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tune.search.beliefs import position
from tune.study.distributions import Choice, Distribution, is_number
from tune.study.region import Params


class UnitCube:
    def __init__(self, distributions: Iterable[Distribution]) -> None:
        self.distributions = list(distributions)
        self._places = {each.name: _places(each) for each in self.distributions if isinstance(each, Choice)}
        widths = [
            len(next(iter(self._places[each.name].values()))) if isinstance(each, Choice) else 1
            for each in self.distributions
        ]
        self.width = sum(widths)
        ends = itertools.accumulate(widths)
        self.columns = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]

    def points(self, configs: Sequence[Params]) -> np.ndarray:
        """A parameter that a config's choices do not lead to is in the middle of its range."""
        points = np.empty((len(configs), self.width))
        for distribution, columns in zip(self.distributions, self.columns, strict=True):
            name = distribution.name
            if isinstance(distribution, Choice):
                places = self._places[name]
                middle = np.mean(list(places.values()), axis=0)
                points[:, columns] = [
                    places.get(config[name], middle) if name in config else middle for config in configs
                ]
            else:
                points[:, columns.start] = [
                    position(distribution, config[name]) if is_number(config.get(name)) else 0.5
                    for config in configs
                ]
        return points


def _places(choice: Choice) -> dict[Any, np.ndarray]:
    """Numbers lie along a line, in order. Other options are each a distance of 1 from the rest."""
    labels = list(choice.options)
    if all(map(is_number, choice.options.values())):
        labels.sort(key=choice.options.__getitem__)
        return dict(zip(labels, np.linspace([0], [1], len(labels)), strict=True))
    return dict(zip(labels, np.eye(len(labels)) / math.sqrt(2), strict=True))
