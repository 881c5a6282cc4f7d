"""Read the study that `--from` names, one of tune's or a plain Optuna one, in a new study's terms."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optuna.study import StudyDirection

from tune.core.config import Config
from tune.core.errors import InputError
from tune.core.ledger import Trial
from tune.core.objective import Metric, Objective
from tune.search.merits import merits
from tune.search.scales import typed
from tune.storage import studies
from tune.storage.database import Database
from tune.storage.history import StoredHistory, from_optuna
from tune.storage.optuna import studies as optuna_studies
from tune.storage.studies import StoredStudy
from tune.study.bundling import Manifest
from tune.study.distributions import Choice, Distribution
from tune.study.places import leaves
from tune.study.region import Params
from tune.study.space import SearchSpace

DRAWS_TO_FIT = 100  # For each old trial, to find values of the new parameters that meet the rules.


@dataclass(frozen=True)
class OldTrial:
    number: int
    params: Params  # those that the new study searches, as far as they are known
    merit: float
    is_scored: bool  # Its score is known well enough for it to run first.
    comparable: Trial | None = None  # It is set if the new study would have run the very same trial.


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
    if old := studies.find_study(db, name):
        history = StoredHistory(db, old).trials()
        size, found = history[-1].number + 1 if history else 0, _of_tune(old, history, space, manifest)
    else:
        history, objective = _read_plain_study(db, name, optuna_id)
        size, found = len(history), _of_optuna(name, history, objective, space)
    return OldStudy(name, size, [trial for trial in found if _fits(trial.params, space)])


def _fits(params: Params, space: SearchSpace) -> bool:
    inside = params and all(space.distributions[name].holds(value) for name, value in params.items())
    return bool(inside and next(space.region.draws(0, params, DRAWS_TO_FIT), None))


def _best_first(history: Sequence[Trial], objective: Objective) -> list[tuple[Trial, float]]:
    merit = merits(history, replace(objective, others=()))
    told = [trial for trial in history if trial.number in merit and trial.outcome != "crashed"]
    told.sort(key=lambda trial: (trial.cost is None, trial.cost or 0, -merit[trial.number]))
    return [(trial, merit[trial.number]) for trial in told]


def _of_tune(
    old: StoredStudy, history: list[Trial], space: SearchSpace, manifest: Manifest
) -> Iterator[OldTrial]:
    objective, winner = old.space.objective, old.life.winner
    if (
        objective.metric.name == space.objective.metric.name
        and objective.metric.goal != space.objective.metric.goal
    ):
        objective, winner = space.objective, None
        history = [_for_other_goal(trial, objective) for trial in history]
    same_files = old.manifest["hashes"] == manifest.hashes
    ordered = _best_first(history, objective)
    for trial, merit in sorted(ordered, key=lambda pair: pair[0].number != winner):
        before = trial.params or {}
        params = {name: value for name, value in before.items() if name in space.distributions}
        comparable = False
        if trial.id and trial.params is not None:
            with contextlib.suppress(_Unknown, InputError):
                params = _as_drawn(before, old.space, space)
                if _has_other_choice(before, old.space, params, space):
                    continue
                comparable = same_files and _what_runs(before, old.space) == _what_runs(params, space)
        yield OldTrial(trial.number, params, merit, trial.cost is not None, trial if comparable else None)


def _for_other_goal(trial: Trial, objective: Objective) -> Trial:
    """The trials that the old study pruned may be the best for the new one, so they are scored too."""
    if trial.guide_merit is not None:
        return replace(trial, guide_merit=-trial.guide_merit)
    if trial.outcome in ("completed", "pruned") and trial.rewards:
        return replace(trial, cost=objective.cost_of(trial.rewards))
    return replace(trial, cost=trial.cost and -trial.cost)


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


def _whole_values(params: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value at every depth, such as a list of layers, which a choice offers whole."""
    found = {f"{prefix}{name}": value for name, value in params.items()}
    for name, value in params.items():
        found |= _whole_values(value, f"{prefix}{name}.") if isinstance(value, dict) else {}
    return found


def _has_other_choice(before: Params, old: SearchSpace, params: Params, space: SearchSpace) -> bool:
    """A trial of an option that is now ruled out, such as another algorithm, would only mislead."""
    was, now = old.named_values(old.values_of(before)), space.named_values(space.values_of(params))
    settled = (name for name in before.keys() - params.keys() if isinstance(old.distributions[name], Choice))
    return any(name in now and was.get(name) != now[name] for name in settled)


def _what_runs(params: Params, space: SearchSpace) -> list[Any]:
    """All that a trial's score depends on, other than its seeds and the study's files."""

    def described(config: Config) -> list[Any]:
        values = dict(leaves(space.trainer.default_params(config), "")) | dict(leaves(config.params, ""))
        return [values, config.model_dump(exclude={"params", "seed", *space.trainer.machine_keys})]

    tasks = space.tasks
    own = {
        name: (task.range, described(space.config_of(params, name))) for name, task in tasks.by_name.items()
    }
    return [own, tasks.aggregate, tasks.seeds]


def _read_plain_study(db: Database, name: str, optuna_id: int) -> tuple[list[Trial], Objective]:
    with db.reading():
        directions, stored = db.optuna.get_study_directions(optuna_id), db.optuna.get_all_trials(optuna_id)
    if len(directions) > 1:
        raise InputError(f"{name!r} has {len(directions)} objectives, and --from reads a study that has one.")
    objective = Objective(Metric(goal="maximize" if directions[0] == StudyDirection.MAXIMIZE else "minimize"))
    # Its values are scores in its own direction, as costs are to an objective that minimises.
    history = [from_optuna(trial, Objective(Metric(goal="minimize"))) for trial in stored]
    return [replace(trial, cost=trial.cost and objective.as_cost(trial.cost)) for trial in history], objective


def _of_optuna(
    name: str, history: list[Trial], objective: Objective, space: SearchSpace
) -> Iterator[OldTrial]:
    theirs = {key for trial in history for key in trial.params or {}}
    if theirs and not any(_renamed(trial, space) for trial in history):
        raise InputError(
            f"{name!r} searches {', '.join(sorted(theirs))}, and this study none of them: "
            f"it searches {', '.join(space.distributions) or 'nothing'}."
        )
    for trial, merit in _best_first(history, objective):
        yield OldTrial(trial.number, _renamed(trial, space), merit, trial.cost is not None)


def _renamed(trial: Trial, space: SearchSpace) -> Params:
    """A name also matches by its last part."""
    renamed = {}
    for name, value in (trial.params or {}).items():
        if name not in space.distributions:
            name, value = space.trainer.from_other_tool(name, value)
        matches = (
            [name]
            if name in space.distributions
            else [own for own in space.distributions if own.endswith(f".{name}")]
        )
        if len(matches) == 1:
            renamed[matches[0]] = value
    return renamed
