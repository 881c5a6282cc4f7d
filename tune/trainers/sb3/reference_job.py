"""Ask for the scores of random actions and of the best fixed action, once for each task."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune.core.messages import CheckJob
from tune.core.trainer import TryOut
from tune.study.space import SearchSpace
from tune.trainers.sb3.config import SB3Config, of_an_env

SECONDS = 15.0  # All tasks together may play for this long.
SHARE = 0.05  # They also take at most this much of `total_hours`.
SECONDS_TO_BUILD = 60.0
MAX_CONFIGS = 3  # An env may fail with some of its searched values.


@dataclass(frozen=True)
class ReferenceJob(CheckJob[SB3Config]):
    seconds: float


def references_of(space: SearchSpace, workdir: Path, try_out: TryOut) -> list[dict[str, Any]]:
    total_seconds = 3600 * (space.settings.budget.total_hours or math.inf)
    deadline, rows = time.monotonic() + min(SECONDS, SHARE * total_seconds), []
    for index, task in enumerate(space.tasks.names):
        found = None
        for params in space.allowed_corners[:MAX_CONFIGS]:
            seconds = (deadline - time.monotonic()) / (len(space.tasks.names) - index)
            if found is None and seconds > 0:
                job = ReferenceJob(of_an_env(space.config_of(params, task)), workdir, seconds)
                found = try_out(job, seconds + SECONDS_TO_BUILD, lambda message: None).references
        rows.append({"task": task, **(found or {})})
    return rows
