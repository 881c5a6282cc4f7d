"""Draw a trial's parameters. Each module here is a sampler that a study can name, and has it as `SAMPLER`."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tune.core.ledger import Trial
from tune.search.scales import typed
from tune.study.region import Params
from tune.study.seeds import derived_seed
from tune.study.space import SearchSpace

MAX_PROPOSALS = 8  # After so many, a draw that breaks `require` is mended at random.


@dataclass(frozen=True)
class Request:
    trials: Sequence[Trial]  # They all have parameters, and are in order of number.
    fixed: Params  # These values are to be taken as they are.
    slot: int  # No two trials of a study have the same.
    seed: int


class Sampler(Protocol):
    """A worker makes one for each study, as `SAMPLER(space)`. Its options are in `space.settings.sampler`."""

    def propose(self, request: Request) -> Params: ...


class StudySampler:
    """The study's sampler, kept within `require`. It sees the trials in memory, so drawing takes no lock."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        module = importlib.import_module(f"{__name__}.{space.settings.sampler.name}")
        self._sampler: Sampler = module.SAMPLER(space)

    def draw(self, trials: Sequence[Trial], slot: int, fixed: Params) -> Params:
        """Values in `fixed` are taken as they are, where they can be."""
        space, study_seed = self.space, self.space.settings.seed
        drawn = [trial for trial in trials if trial.params]
        usable = {
            name: typed(found, fixed[name])
            for name, found in space.distributions.items()
            if name in fixed and found.holds(fixed[name])
        }
        for again in range(MAX_PROPOSALS):
            seed = derived_seed(study_seed, "sampler", (slot, again) if again else slot)
            params = self._sampler.propose(Request(drawn, usable, slot, seed))
            if space.region.broken_rule(params) is None:
                return params
        kept = {name: value for name, value in params.items() if name in fixed}
        return space.region.mended(params, derived_seed(study_seed, "require", slot), kept)
