"""Which runs are seeds of one config on one task, and what to call each config and task."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from tune.core.errors import InputError
from tune.results.paper.reading import FolderRun, Settings

Groups = dict[str, list[FolderRun]]  # by name


def by_task(runs: Sequence[FolderRun]) -> Groups:
    groups = _grouped(runs, _task_key)
    return dict(zip(_told_apart([group[0].task_name for group in groups]), groups, strict=True))


def by_config(runs: Sequence[FolderRun]) -> Groups:
    """Across tasks, a config is its algorithm and parameters. On one task, any difference makes another."""
    groups: list[list[FolderRun]] = []
    for alike in _grouped(runs, lambda run: run.label or _hyperparameters(run)):
        mixed = [same_task for same_task in _grouped(alike, _task_key) if differing(same_task)]
        if mixed and alike[0].label:
            raise InputError(
                f"The runs labelled {alike[0].label} are not seeds of one config: on {mixed[0][0].task_name} "
                f"they differ in {', '.join(differing(mixed[0]))}. Give each config its own folder and label."
            )
        groups += _grouped(alike, lambda run: _key(run.settings)) if mixed else [alike]
    return dict(zip(_config_names(groups), groups, strict=True))


def differing(
    runs: Iterable[FolderRun], of: Callable[[FolderRun], Settings] = lambda run: run.settings
) -> list[str]:
    """The keys whose value is not the same in all these runs."""
    each = [of(run) for run in runs]
    keys = dict.fromkeys(key for settings in each for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in each}) > 1]


def _grouped(runs: Iterable[FolderRun], key: Callable[[FolderRun], Hashable]) -> list[list[FolderRun]]:
    groups: dict[Hashable, list[FolderRun]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


def _key(settings: Settings) -> Hashable:
    return frozenset(settings.items())


def _task_key(run: FolderRun) -> Hashable:
    return _key(run.task_settings)


def _hyperparameters(run: FolderRun) -> Hashable:
    return _key({key: value for key, value in run.settings.items() if key.startswith(("algo", "params"))})


def _config_names(groups: Sequence[Sequence[FolderRun]]) -> list[str]:
    """A config's label, else its algorithm, or else its folder if those tell the configs apart."""
    algorithms = [group[0].label or group[0].config.method for group in groups]
    folders = [
        group[0].label or Path(os.path.commonpath([run.folder.resolve() for run in group])).name
        for group in groups
    ]
    distinct = (names for names in (algorithms, folders) if all(names) and len(set(names)) == len(names))
    return next(distinct, None) or _told_apart(algorithms)


def _told_apart(names: Sequence[str]) -> list[str]:
    counts, told = Counter(names), list[str]()
    for name in names:
        numbered = (f"{name} ({number})" for number in range(1, 2 * len(names)))
        told.append(
            name if counts[name] == 1 else next(new for new in numbered if new not in (*names, *told))
        )
    return told
