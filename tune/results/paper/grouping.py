"""Which runs are seeds of one config on one task, and what to call each config and task."""

import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from tune.core.errors import InputError
from tune.results.paper.reading import FolderRun, Settings

MAX_NAMING_KEYS = 3
_METHOD_KEYS = ("algo", "command", "function", "params")
Groups = dict[str, list[FolderRun]]  # by name


def by_task(runs: Sequence[FolderRun]) -> Groups:
    groups = _grouped(runs, _task_key)
    names = _told_apart([group[0].task_name for group in groups], groups, lambda run: run.task_settings)
    return dict(zip(names, groups, strict=True))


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
    return _key({key: value for key, value in run.settings.items() if key.partition(".")[0] in _METHOD_KEYS})


def _config_names(groups: Sequence[Sequence[FolderRun]]) -> list[str]:
    """A config's label, else its method, else a folder's name that somebody chose, or else what differs in it."""
    methods = [group[0].label or group[0].config.method for group in groups]
    folders = [group[0].label or _chosen_folder_name(group) for group in groups]
    says_more = all(folders) and len(set(folders)) > len(set(methods))
    return _told_apart(folders if says_more else methods, groups, lambda run: run.settings)


def _chosen_folder_name(runs: Sequence[FolderRun]) -> str:
    """It is empty for a folder that `tune train` has numbered."""
    name = Path(os.path.commonpath([run.folder.resolve() for run in runs])).name
    return "" if re.fullmatch(rf"(seed|{re.escape(runs[0].config.method)})_\d+", name) else name


def _told_apart(
    names: Sequence[str], groups: Sequence[Sequence[FolderRun]], of: Callable[[FolderRun], Settings]
) -> list[str]:
    """A name that several groups share is followed by the few values in which they differ, or else by a number."""
    told: list[str] = []
    for name, group in zip(names, groups, strict=True):
        namesakes = [other for other_name, other in zip(names, groups, strict=True) if other_name == name]
        uneven = {key for other in namesakes for key in differing(other, of)}
        keys = [key for key in differing((other[0] for other in namesakes), of) if key not in uneven]
        values = [f"{key.rpartition('.')[2]} {of(group[0]).get(key, 'unset')}"[:40] for key in keys]
        wanted = f"{name} ({', '.join(values[:MAX_NAMING_KEYS])})" if values else name
        numbered = (f"{wanted} ({number})" for number in itertools.count(2))
        told.append(next(new for new in itertools.chain([wanted], numbered) if new not in told))
    return told
