"""The default sampler, which looks for the best config, or for the front of several objectives."""

from tune.search.best_sampler import AutoSampler
from tune.search.front_sampler import FrontSampler
from tune.search.options import with_options
from tune.study.space import SearchSpace


def SAMPLER(space: SearchSpace) -> AutoSampler:
    kind = FrontSampler if space.objective.others else AutoSampler
    return with_options(kind, {"space": space}, space.settings.sampler, "sampler")
