"""Ask how long the runs of a few drawn configs would take."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

from tune.core.messages import CheckJob
from tune.core.trainer import TryOut
from tune.study.space import SearchSpace
from tune.trainers.sb3.config import SB3Config, of_an_env

CONFIGS = 3
WORTH_A_RANGE_SECONDS = 2.0  # A shorter run is timed for one config only.
PATIENCE_SECONDS = 3.0  # A config that has not updated by then is not waited for.
ENOUGH_SECONDS = 1.5  # After this long no further config is timed, since the check is to be quick.
SECONDS_TO_BUILD = 60.0


@dataclass(frozen=True)
class PaceJob(CheckJob[SB3Config]):
    pass


def run_seconds(space: SearchSpace, workdir: Path, try_out: TryOut) -> list[float]:
    found: list[float] = []
    deadline = time.monotonic() + ENOUGH_SECONDS
    count = 0 if space.settings.budget.train_seconds else CONFIGS if space.distributions else 1
    for index, params in enumerate(itertools.islice(space.region.draws(0, {}), count)):
        config = of_an_env(space.config_of(params, space.tasks.names[index % len(space.tasks.names)]))
        seconds = try_out(PaceJob(config, workdir), SECONDS_TO_BUILD, lambda message: None).result
        found += [seconds] if seconds else []
        if not seconds or seconds < WORTH_A_RANGE_SECONDS or time.monotonic() > deadline:
            break
    return found
