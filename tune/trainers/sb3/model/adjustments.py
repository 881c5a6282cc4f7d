"""Change drawn values that cannot be used as they are."""

from typing import Any

from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.model.arguments import values_in_use
from tune.trainers.sb3.model.families import family_of


def adjust_params(config: SB3Config, time_limit: int | None) -> tuple[dict[str, Any], list[str]]:
    """The params to use, and a line about each change."""
    values = values_in_use(config)
    usable = family_of(config).usable_params(values, config, time_limit)
    changes = {name: value for name, value in usable.items() if name in values and value != values[name]}
    return config.params | changes, [f"{name} {values[name]} -> {value}" for name, value in changes.items()]
