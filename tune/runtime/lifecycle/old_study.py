"""Read the study that `--from` names, one of tune's or a plain Optuna one, in a new study's terms."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tune.core.config import Config
from tune.core.errors import InputError
from tune.search.merits import merits
from tune.search.scales import typed
from tune.storage import studies, trials
from tune.storage.database import Database
from tune.storage.optuna import studies as optuna_studies
from tune.storage.optuna.history import TrialHistory
from tune.storage.studies import StoredStudy
from tune.study.bundling import Manifest
from tune.study.distributions import Choice, Distribution, is_number
from tune.study.places import leaves
from tune.study.region import Params
from tune.study.space import SearchSpace

DRAWS_TO_FIT = 100  # For each old trial, to find values of the new parameters that meet the rules.


@dataclass(frozen=True)
class OldTrial:
    number: int
    params: Params  # those that the new study searches, as far as they are known
    merit: float
    completed: bool
    comparable: trials.Trial | None = None  # set if the new study would have run the very same trial


@dataclass(frozen=True)
class OldStudy:
    name: str
    size: int
    fitting: list[OldTrial]  # the best first


def require_exists(db: Database, name: str) -> int:
    """Its id in Optuna."""
    with db.reading() as connection:
        optuna_id = optuna_studies.find_id(connection, name)
    return studies.require_study(db, name).optuna_id if optuna_id is None else optuna_id


def read_old_study(db: Database, name: str, space: SearchSpace, manifest: Manifest) -> OldStudy:
    optuna_id = require_exists(db, name)
    history, old = TrialHistory(db, optuna_id).trials(), studies.find_study(db, name)
    found = (
        _of_tune(db, old, history, space, manifest)
        if old
        else _of_optuna(db, name, optuna_id, history, space)
    )
    return OldStudy(name, len(history), [trial for trial in found if _fits(trial.params, space)])


def _fits(params: Params, space: SearchSpace) -> bool:
    inside = params and all(space.distributions[name].holds(value) for name, value in params.items())
    return bool(inside and next(space.region.draws(0, params, DRAWS_TO_FIT), None))


def _best_first(history: list[FrozenTrial], count: int) -> list[tuple[FrozenTrial, float]]:
    merit = merits(history, count)
    told = [
        trial for trial in history if trial.number in merit and trial.user_attrs.get("outcome") != "crashed"
    ]
    told.sort(key=lambda trial: (trial.state != TrialState.COMPLETE, trial.value or 0, -merit[trial.number]))
    return [(trial, merit[trial.number]) for trial in told]


def _of_tune(
    db: Database, old: StoredStudy, history: list[FrozenTrial], space: SearchSpace, manifest: Manifest
) -> Iterator[OldTrial]:
    ledger = {trial.number: trial for trial in trials.all_of(db, old.id)}
    same_files = old.manifest["hashes"] == manifest.hashes
    ordered = _best_first(history, old.space.settings.evaluation.count)
    for shown, merit in sorted(ordered, key=lambda pair: pair[0].number != old.life.winner):
        trial = ledger.get(shown.number)
        before = trial.params if trial and trial.params else shown.params
        params = {name: value for name, value in before.items() if name in space.distributions}
        comparable = False
        if trial and trial.params is not None:
            with contextlib.suppress(_Unknown, InputError):
                params = _as_drawn(before, old.space, space)
                if _has_other_choice(before, old.space, params, space):
                    continue
                comparable = same_files and _what_runs(before, old.space) == _what_runs(params, space)
        completed = shown.state == TrialState.COMPLETE
        yield OldTrial(shown.number, params, merit, completed, trial if comparable else None)


class _Unknown(Exception):
    """The old trial's value of a parameter is not known, or is outside its new range."""


def _as_drawn(before: Params, old: SearchSpace, space: SearchSpace) -> Params:
    """With the value that it was given, or the library's default, for each parameter that is newly searched."""
    config = old.config_of(before, old.tasks.names[0])
    values = (
        old.trainer.default_params(config)
        | old.named_values(old.values_of(before))
        | _whole_values(config.params)
    )

    def pick(found: Distribution) -> Any:
        value = values.get(found.name.removeprefix(f"{config.method}."), _Unknown)
        if found.name in before:
            value = before[found.name]
        elif isinstance(found, Choice):
            value = next((label for label, option in found.options.items() if option == value), _Unknown)
        if not found.holds(value):
            raise _Unknown
        return typed(found, value)

    return space.draw(pick)


def _whole_values(params: dict[str, Any]) -> dict[str, Any]:
    """Such as a list of layers, which a choice offers whole."""
    inner = params.get("policy_kwargs") or {}
    return params | {f"policy_kwargs.{name}": value for name, value in inner.items()}


def _has_other_choice(before: Params, old: SearchSpace, params: Params, space: SearchSpace) -> bool:
    """A trial of an option that is now ruled out, such as another algorithm, would only mislead."""
    was, now = old.named_values(old.values_of(before)), space.named_values(space.values_of(params))
    settled = (name for name in before.keys() - params.keys() if isinstance(old.distributions[name], Choice))
    return any(name in now and was.get(name) != now[name] for name in settled)


def _what_runs(params: Params, space: SearchSpace) -> list[Any]:
    """All that a trial's score depends on, other than its seeds and the study's files."""

    def described(config: Config) -> list[Any]:
        values = dict(leaves(space.trainer.default_params(config), "")) | dict(leaves(config.params, ""))
        return [values, config.model_dump(exclude={"params", "seed", "engine", "device"})]

    tasks = space.tasks
    own = {
        name: (task.range, described(space.config_of(params, name))) for name, task in tasks.by_name.items()
    }
    return [own, tasks.aggregate, tasks.seeds]


def _of_optuna(
    db: Database, name: str, optuna_id: int, history: list[FrozenTrial], space: SearchSpace
) -> Iterator[OldTrial]:
    with db.reading():
        directions = db.optuna.get_study_directions(optuna_id)
    if len(directions) > 1:
        raise InputError(f"{name!r} has {len(directions)} objectives, and --from reads a study that has one.")
    if directions[0] == StudyDirection.MAXIMIZE:
        history = list(map(_negated, history))
    theirs = {key for trial in history for key in trial.params}
    if theirs and not any(_renamed(trial.params, space) for trial in history):
        raise InputError(
            f"{name!r} searches {', '.join(sorted(theirs))}, and this study none of them: "
            f"it searches {', '.join(space.distributions) or 'nothing'}."
        )
    count = max((len(trial.intermediate_values) for trial in history), default=0)
    for trial, merit in _best_first(history, max(count, 1)):
        yield OldTrial(trial.number, _renamed(trial.params, space), merit, trial.state == TrialState.COMPLETE)


def _negated(trial: FrozenTrial) -> FrozenTrial:
    negated = copy.copy(trial)
    negated.value = trial.value and -trial.value
    negated.intermediate_values = {step: -value for step, value in trial.intermediate_values.items()}
    return negated


def _renamed(params: Params, space: SearchSpace) -> Params:
    """RL Zoo samples one_minus_gamma and n_steps_pow, and calls policy_kwargs.net_arch by its last part."""
    renamed = {}
    for name, value in params.items():
        if name not in space.distributions and is_number(value):
            if name.startswith("one_minus_"):
                name, value = name.removeprefix("one_minus_"), 1 - value
            elif name.endswith("_pow") and value in range(64):
                name, value = name.removesuffix("_pow"), 2**value
        matches = (
            [name]
            if name in space.distributions
            else [own for own in space.distributions if own.endswith(f".{name}")]
        )
        if len(matches) == 1:
            renamed[matches[0]] = value
    return renamed
