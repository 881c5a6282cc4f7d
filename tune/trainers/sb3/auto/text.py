"""The commented file that `tune init` writes for `algo: auto`."""

from typing import Any

from tune.core.trainer import Document
from tune.study.distributions import is_distribution
from tune.study.yaml_io import Inline, dump_yaml

_HEADING = "A study for tune. `tune check` tries it, and `tune start --study` runs it."
_COMMENTS = {
    "env": ["kwargs: {...} would go to the env's constructor."],
    "budget": [
        "The study ends within total_hours, with its winner scored on new seeds. The first runs are short, and",
        "the better configs then get more of what `grow` names. For runs of one length, give timesteps instead.",
    ],
    "evaluation": ["Each run is tested `count` times, on so many episodes."],
    "confirm": [
        "The winner is trained again on `holdout` new seeds. Add `baseline: defaults` to compare it."
    ],
    "algo": [
        "`algo: auto`, with nothing below it, looks at the env and chooses the algorithms and their spaces."
    ],
    "params": [
        "The algorithms' arguments. Write a value to fix it, or one of these to search it:",
        "uniform, log_uniform, near_one, int, log_int or pow2 with [low, high], or choice with a list.",
    ],
    "enqueue": [
        "The first trials are a few unlike configs that suit the env. A list of your own may replace them."
    ],
}
_LAST = ("algo", "params", "params_by_algo", "enqueue")


def study_text(document: Document) -> str:
    document = document | {"env": {"id": None} | document["env"]}
    keys = dict.fromkeys(["env", *(key for key in document if key not in _LAST), *_LAST])
    sections = (dump_yaml({key: _tidy(document[key])}, _COMMENTS.get(key)) for key in keys if key in document)
    return "\n".join([f"# {_HEADING}\n", *sections])


def _tidy(value: Any) -> Any:
    """A distribution goes on one line."""
    if isinstance(value, dict):
        return Inline(value) if is_distribution(value) else {key: _tidy(item) for key, item in value.items()}
    return value
