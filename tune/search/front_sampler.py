"""The `auto` sampler for several objectives: take the config that promises to add the most to the front.

docs/selection.md gives the reasons for the rule.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from tune.core.ledger import FAILURES
from tune.search import beliefs
from tune.search.best_sampler import BEST_MODELLED, LATEST_MODELLED, AutoSampler
from tune.search.front import REFERENCE
from tune.search.gaussian_process import closely_fitted
from tune.search.merits import front_points
from tune.search.pareto import undominated
from tune.search.samplers import Request
from tune.search.scales import typed
from tune.study.distributions import Choice, Distribution
from tune.study.region import Params, random_value

OFFSPRING = 160
DRAWS_PER_MUTATION = 3  # A value moves to the nearest of so many random ones.
OPTIMISM = 0.5  # So many standard deviations are added to each model's mean.
FLOOR = (
    -1.0
)  # The front runs from 0 to 1. How far a trial is below this says little of where the good ones are.
RAYS = 128


class FrontSampler(AutoSampler):
    """A front has many optima, so it keeps a model of each objective, and also tries mixtures of the members."""

    def propose(self, request: Request) -> Params:
        scaled, chance = front_points(request.trials, self._space.objective), random.Random(request.seed)
        if len(scaled) < self._startup_trials or not self._cube.width:
            return super().propose(request)
        leading = set(undominated(scaled)[:BEST_MODELLED])
        ended = [trial for trial in request.trials if trial.number in scaled or trial.outcome in FAILURES]
        ended = [each for each in ended[:-LATEST_MODELLED] if each.number in leading] + ended[
            -LATEST_MODELLED:
        ]
        worst = np.min(list(scaled.values()), axis=0) + REFERENCE
        values = np.maximum([scaled.get(trial.number, worst) for trial in ended], FLOOR)
        centres, spreads = values.mean(axis=0), values.std(axis=0)
        known = self._cube.points([trial.params or {} for trial in ended])
        models = [
            closely_fitted(known, (column - centre) / (spread or 1), self._cube.columns)
            for column, centre, spread in zip(values.T, centres, spreads, strict=True)
        ]

        def expected(configs: Sequence[Params], optimism: float) -> np.ndarray:
            predicted = (model.predict(self._cube.points(configs)) for model in models)
            return np.asarray(
                centres + spreads * np.array([mean + optimism * std for mean, std in predicted]).T
            )

        # The models' front is freer of luck than the trials' own.
        configs = [trial.params or {} for trial in ended]
        held = expected(configs, 0)
        parents = [configs[index] for index in undominated(dict(enumerate(map(tuple, held))))]
        running = [trial.params or {} for trial in request.trials if trial.outcome is None]
        if running:  # They are taken to keep their promise, which sends the next worker elsewhere.
            held = np.vstack([held, expected(running, OPTIMISM)])
        candidates = self._candidates(len(ended), [], request.fixed, chance)
        offspring = (
            self._child(chance.choices(parents, k=2), request.fixed, chance) for _ in range(OFFSPRING)
        )
        candidates += [params for params in offspring if self._space.region.broken_rule(params) is None]
        candidates = [params for params in candidates if params not in configs + running] or candidates
        return candidates[_adds_most(expected(candidates, OPTIMISM), held, request.seed)]

    def _opening(self, points: np.ndarray, taken: Sequence[Params | None]) -> int:
        """A chance draw, since fronts come out worse when the first trials lie at the edges."""
        return 0

    def _child(self, parents: Sequence[Params], fixed: Params, chance: random.Random) -> Params:
        def pick(found: Distribution) -> Any:
            value: Any = (chance.choice(parents) | fixed).get(found.name)
            is_known = found.name in fixed or (value is not None and found.holds(value))
            if found.name in fixed or (is_known and chance.random() < 1 / 2):
                return value
            draws = [typed(found, random_value(found, chance)) for _ in range(DRAWS_PER_MUTATION)]
            if isinstance(found, Choice) or not is_known:
                return draws[0]
            place = beliefs.position(found, value)
            return min(draws, key=lambda draw: abs(beliefs.position(found, draw) - place))

        return self._space.draw(pick)


def _adds_most(candidates: np.ndarray, held: np.ndarray, seed: int) -> int:
    """The index of the one that adds the most hypervolume to `held`, or else comes nearest to adding any.

    The volume is measured along random rays from the reference point, which is quick for many candidates.
    """
    rays = np.abs(np.random.default_rng(seed).normal(size=(RAYS, held.shape[1])))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)

    def volumes(points: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum((points[:, None] - REFERENCE) / rays, 0).min(axis=2) ** held.shape[1])

    gains = volumes(candidates) - volumes(held).max(axis=0)
    added = np.maximum(gains, 0).mean(axis=1)
    return int(np.argmax(added if added.any() else gains.max(axis=1)))
