"""Run a study's sampler and pruner on made-up trials. Optuna finds most bad options only when it uses them."""

import contextlib
import warnings
from collections.abc import Iterator

import optuna
from optuna.trial import TrialState, create_trial

from tune.core.errors import SpecError
from tune.search.pruners import make_pruner
from tune.search.samplers import StudySampler
from tune.search.scales import stored_distribution
from tune.study.space import SearchSpace

MADE_UP_TRIALS = 12  # past the samplers' and pruners' usual start-up


def rehearse(space: SearchSpace) -> None:
    settings, sampler = space.settings, StudySampler(space)
    if not (settings.sampler.model_extra or settings.pruner.model_extra):
        return
    study, steps = optuna.create_study(), range(1, settings.evaluation.count + 1)
    pruner = make_pruner(settings)
    for slot in range(MADE_UP_TRIALS):
        with _blaming("sampler"):
            params = sampler.draw(study.get_trials(deepcopy=False), slot, {})
        distributions = {name: stored_distribution(space.distributions[name]) for name in params}
        curve = dict.fromkeys(steps, float(slot))
        study.add_trial(
            create_trial(params=params, distributions=distributions, value=slot, intermediate_values=curve)
        )
    study.add_trial(create_trial(state=TrialState.RUNNING, intermediate_values=curve))
    with _blaming("pruner"), warnings.catch_warnings(action="ignore"):
        pruner.prune(study, study.trials[-1])


@contextlib.contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, AssertionError) as error:
        raise SpecError(
            (key,), f"Optuna fails with these options: {type(error).__name__}: {error}"
        ) from error
