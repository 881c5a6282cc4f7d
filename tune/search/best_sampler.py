"""The `auto` sampler for one objective: of a few plausible configs, take the one that a cautious model likes best.

docs/selection.md gives the reasons for the rule.
"""

import functools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tune.core.ledger import Trial
from tune.core.trainer import Hint
from tune.search import beliefs
from tune.search.gaussian_process import LONG, SHORT, GaussianProcess, fitted_lengths
from tune.search.merits import merits
from tune.search.samplers import Request
from tune.search.scales import typed
from tune.search.unit_cube import UnitCube
from tune.study.distributions import Choice, Distribution, distributions_in
from tune.study.region import Params
from tune.study.space import SearchSpace

# A model that is pushed to its optimum follows the noise. So it chooses among few, and more as it learns.
MIN_CANDIDATES, MAX_CANDIDATES, TRIALS_PER_CANDIDATE = 48, 128, 8
DRAWS_PER_CANDIDATE = 4  # to make up for those that break `require`
LEADERS = 3
CHANGED_SHARE = 0.4  # A neighbour differs from its leader in this share of its values.
DRAWS_PER_STEP = 2  # It takes the nearest of so many draws for each of those.
OPTIMISM = 1.0  # standard deviations added to the model's mean
HALF_TRUST_TRIALS = 200  # after which the general beliefs count half as much
LATEST_MODELLED, BEST_MODELLED = 150, 70
COST_RIDGE = 0.1


class AutoSampler:
    """`cost_weight` is the merit, in standard deviations, that a config must gain to be worth twice the CPU time."""

    def __init__(self, space: SearchSpace, n_startup_trials: int = 10, cost_weight: float = 0.15) -> None:
        if n_startup_trials < 0 or not 0 <= cost_weight < math.inf:
            raise ValueError("n_startup_trials and cost_weight must be finite numbers, 0 or more.")
        self._space = space
        self._startup_trials = max(n_startup_trials, 2)
        self._cost_weight = 0 if space.settings.budget.train_seconds else cost_weight
        self._hints = defaultdict(Hint, space.trainer.hints())
        self._branches = {
            found.name
            for found in distributions_in(space.trees)
            if isinstance(found, Choice) and any(distributions_in(found.options))
        }
        self._cube = UnitCube(space.distributions.values())

    def propose(self, request: Request) -> Params:
        merit = merits_across_lengths(request.trials, self._space)
        running = [trial for trial in request.trials if trial.outcome is None]
        ended = [trial for trial in request.trials if trial.number in merit]
        # Runs that have grown leave a few trials for a wide space. With more, staying near the leaders loses.
        stays_near = any(trial.shorter_id for trial in request.trials)
        leaders = sorted(ended, key=lambda trial: -merit[trial.number])[:LEADERS] if stays_near else []
        candidates = self._candidates(len(ended), leaders, request.fixed, random.Random(request.seed))
        taken = [trial.params for trial in [*ended, *running]]
        candidates = [params for params in candidates if params not in taken] or candidates
        if not taken or not self._cube.width:
            return candidates[0]
        points = self._cube.points(candidates)
        if len(ended) < self._startup_trials:
            return candidates[self._opening(points, taken[-LATEST_MODELLED:])]
        best = sorted(ended[:-LATEST_MODELLED], key=lambda trial: merit[trial.number])[-BEST_MODELLED:]
        ended = best + ended[-LATEST_MODELLED:]
        promise = self._promise(points, ended, merit, running[-LATEST_MODELLED:])
        return candidates[int(np.argmax(promise - self._cost_weight * self._doublings(points, ended)))]

    def _candidates(
        self, ended: int, leaders: Sequence[Trial], fixed: Params, chance: random.Random
    ) -> list[Params]:
        space, trust = self._space, 1 / (1 + ended / HALF_TRUST_TRIALS)
        wanted = min(max(MIN_CANDIDATES, ended // TRIALS_PER_CANDIDATE), MAX_CANDIDATES)

        def pick(near: Params, found: Distribution) -> Any:
            def draw() -> Any:
                return typed(found, beliefs.likely_value(found, self._hints[found.name], trust, chance))

            if found.name in fixed:
                return fixed[found.name]
            return (
                _neighbour(found, near[found.name], draw, chance, self._branches)
                if found.name in near
                else draw()
            )

        allowed = []
        for _ in range(wanted * DRAWS_PER_CANDIDATE):
            leader = chance.choice(leaders) if leaders else None
            params = space.draw(functools.partial(pick, (leader and leader.params) or {}))
            if space.region.broken_rule(params) is None:
                allowed.append(params)
            if len(allowed) == wanted:
                break
        return allowed or [params]

    def _opening(self, points: np.ndarray, taken: Sequence[Params | None]) -> int:
        """The point furthest from all that were tried. Chance draws crowd around the hints, and miss the edges."""
        known = self._cube.points([params or {} for params in taken])
        return int(np.linalg.norm(points[:, None] - known, axis=2).min(axis=1).argmax())

    def _promise(
        self,
        points: np.ndarray,
        ended: Sequence[Trial],
        merit: dict[int, float],
        running: Sequence[Trial],
    ) -> np.ndarray:
        cube = self._cube
        known = cube.points([trial.params or {} for trial in [*ended, *running]])
        values = np.array([merit[trial.number] for trial in ended])
        lengths = np.empty(cube.width)
        for distribution, columns in zip(cube.distributions, cube.columns, strict=True):
            lengths[columns] = SHORT if self._hints[distribution.name].matters else LONG
        lengths = fitted_lengths(known[: len(ended)], values, lengths, cube.columns)
        # A running trial is taken to end as a middling one, which sends the next worker elsewhere.
        values = np.append(values, np.full(len(running), np.median(values)))
        mean, deviation = GaussianProcess(known, values, lengths).predict(points)
        return np.asarray(mean + OPTIMISM * deviation)

    def _doublings(self, points: np.ndarray, ended: Sequence[Trial]) -> np.ndarray:
        """Of each point's CPU time over the cheapest's. Only whole ones, since CPU time differs from run to run."""
        timed = [trial for trial in ended if trial.cpu_seconds and trial.rewards]
        if len(timed) < 2:
            return np.zeros(len(points))
        costs = np.log2([(trial.cpu_seconds or 0) / len(trial.rewards or []) for trial in timed])
        known = self._cube.points([trial.params or {} for trial in timed])
        known -= known.mean(axis=0)
        slopes = np.linalg.solve(known.T @ known + COST_RIDGE * np.eye(self._cube.width), known.T @ costs)
        expected = points @ slopes
        return np.asarray(np.floor(expected - expected.min()))


def merits_across_lengths(trials: Sequence[Trial], space: SearchSpace) -> dict[int, float]:
    """Trials are compared with those of their length, which start where the configs that they repeat had stood."""
    found: dict[int, float] = {}
    numbers = {trial.id: trial.number for trial in trials}
    for seconds in sorted({trial.seconds or 0.0 for trial in trials}):
        alike = [trial for trial in trials if (trial.seconds or 0.0) == seconds]
        earlier = [found.get(numbers[trial.shorter_id], 0.0) for trial in alike if trial.shorter_id]
        base = statistics.fmean(earlier or [0.0])
        found |= {number: base + merit for number, merit in merits(alike, space.objective).items()}
    return found


def _neighbour(
    found: Distribution, value: Any, draw: Callable[[], Any], chance: random.Random, branches: Collection[str]
) -> Any:
    """A leader's value, or one near it. A choice that decides what else is searched stays as it is."""
    if not found.holds(value):
        return draw()
    if chance.random() > CHANGED_SHARE:
        return value
    if isinstance(found, Choice):
        return value if found.name in branches else draw()
    near = (draw() for _ in range(DRAWS_PER_STEP))
    return min(near, key=lambda each: abs(beliefs.position(found, each) - beliefs.position(found, value)))
