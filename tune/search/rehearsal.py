"""Run a study's sampler and pruner on made-up trials. Optuna finds most bad options only when it uses them."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace

from tune.core.errors import SpecError
from tune.core.ledger import Run, Trial
from tune.search.pruners import make_pruner
from tune.search.samplers import StudySampler
from tune.study.region import Params
from tune.study.space import SearchSpace

MADE_UP_TRIALS = 12  # past the samplers' and pruners' usual start-up


class MemoryHistory:
    """The history of a search that has no database, and one run to a trial."""

    def __init__(self) -> None:
        self._trials: list[Trial] = []
        self._runs: list[Run] = []

    def add(self, params: Params, run: Run) -> None:
        self._trials.append(
            Trial(
                len(self._trials), params, run.outcome, run.rewards, run.cost, other_curves=run.other_curves
            )
        )
        self._runs.append(run)

    def trials(self) -> list[Trial]:
        return self._trials

    def runs(self) -> list[Run]:
        return self._runs


def rehearse(space: SearchSpace) -> None:
    settings, history = space.settings, MemoryHistory()
    if not (settings.sampler.model_extra or settings.pruner.model_extra):
        return
    sampler, pruner = StudySampler(space), make_pruner(space)
    for slot in range(MADE_UP_TRIALS):
        curve = [space.objective.as_score(slot)] * settings.evaluation.count
        others: list[list[float | None]] = [list(curve) for _ in space.objective.others]
        run = Run(slot, slot, slot, "search", slot, rewards=curve, other_curves=others)
        with _blaming("sampler"):
            params = sampler.draw(history.trials(), slot, {})
        with _blaming("pruner"), warnings.catch_warnings(action="ignore"):
            pruner.should_prune(run, history)
        history.add(params, replace(run, outcome="completed", cost=slot))


@contextlib.contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, AssertionError) as error:
        raise SpecError(
            (key,), f"Optuna fails with these options: {type(error).__name__}: {error}"
        ) from error
