"""Read a study file of an earlier format, by writing out what it meant in its day."""

from typing import Any

from tune.core.config import FORMAT_VERSION
from tune.core.errors import SpecError
from tune.study.distributions import escape_tree


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """A file that names no format has today's."""
    version = document.get("format", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise SpecError(
            ("format",), f"{version} is newer than this tune reads ({FORMAT_VERSION}). Upgrade it."
        )
    return _from_format_1(document) if version == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    document = document | {"format": 2}
    sampler = document.get("sampler")
    if isinstance(sampler, dict) and sampler.keys() - {"n_startup_trials", "cost_weight"}:
        document["sampler"] = {"name": "tpe"} | sampler  # Options without a name were TPE's.
    if "stages" in document:
        document["stages"] = escape_tree(document["stages"])  # They held no {value: ...}.
    return document
