"""Assemble a study from its file, the files it extends, the shipped space and overrides."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tune.core.errors import InputError, KeyPath, SpecError, dotted, nearest
from tune.core.trainer import trainer_for
from tune.study import sweeps
from tune.study.budget_layers import with_budget_settled
from tune.study.bundling import code_files
from tune.study.merging import OVERLAYS, merge_documents
from tune.study.references import rebase_references
from tune.study.shipped import shipped_studies
from tune.study.space import SearchSpace
from tune.study.yaml_io import Parsed, key_is_not_text, parse_yaml, read_yaml

log = logging.getLogger("tune")
MAX_EXTENDS = 16
Source = str | Path | dict[str, Any]
UNNAMED = "the study"


class Flag(str):
    """An override that stands for an option such as `--time`, which its faults then name."""

    option: str

    def __new__(cls, option: str, override: str) -> Self:
        flag = super().__new__(cls, override)
        flag.option = option
        return flag


@dataclass(frozen=True)
class Places:
    """Where each key was written."""

    source: str
    by_path: dict[KeyPath, str]

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Put the file and the line in front of any fault at a key."""
        try:
            yield
        except SpecError as error:
            place = self.find(error.path)
            if place.startswith("--") and error.path in self.by_path:  # The option says which key it is.
                raise InputError(f"{place}: {error.problem}") from error
            raise InputError(str(error) if place == UNNAMED else f"{place}: {error}") from error

    def find(self, path: KeyPath) -> str:
        by_algo = {
            ("params", *written[2:]): place
            for written, place in self.by_path.items()
            if written[0] == "params_by_algo"
        }
        places = by_algo | self.by_path
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return next((places[prefix] for prefix in prefixes if prefix in places), self.source)


@dataclass(frozen=True)
class StudyFile:
    name: str
    space: SearchSpace
    workdir: Path  # relative paths in the study start here, and its code runs here
    places: Places
    layers: list[Any]  # from the bottom: the user's own files as data, and shipped ones by name
    overrides: list[dict[str, Any]]


def find_study_file(name_or_path: str | Path, folder: Path = Path()) -> Path | None:
    path = folder / os.path.expanduser(name_or_path)  # noqa: PTH111 (Path's raises on a name such as ~old.yaml)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (Path.exists raises on a very long name)
        return path
    return shipped_studies().get(str(name_or_path).replace("_", "-"))


def load_study(source: Source, overrides: Sequence[str] = ()) -> StudyFile:
    """Read a shipped study's name, a path or a dict. Each override is `a.b=VALUE`."""
    if isinstance(source, dict):
        name, label, folder, top = "study", UNNAMED, Path(), _parse_dict(source)
    else:
        path = _require_study_file(source, Path())
        name, label, top = path.stem, str(source), read_yaml(path)
        folder = Path() if path in shipped_studies().values() else path.parent
    layers, workdir = _read_layers(top, label, folder)
    changes = [parse_override(override) for override in overrides]
    places = Places(label, {})
    for layer in [*layers, *changes]:
        places.by_path.update(layer.places)
    shipped = {path: name for name, path in shipped_studies().items()}
    written = [shipped.get(layer.file or Path(), layer.data) for layer in layers]
    with places.locating():
        merged = _merged([*layers, *changes])
        if trainer := trainer_for(merged):
            layers.insert(
                0, Parsed(trainer.default_layer(merged, [each.data for each in [*layers, *changes]]))
            )
        document = with_overrides(_merged(layers), changes)
        own_layers = [layer.data for layer in [*layers, *changes] if layer.file not in shipped]
        document = with_budget_settled(document, own_layers)
        document = with_baseline_inline(rebase_references(document, workdir, workdir), workdir)
        space = SearchSpace(document)
        space.validate()
    own = [name for name, task in space.tasks.by_name.items() if task.budget.timesteps]
    if own and any(value_at(change.data, ("budget", "timesteps")) for change in changes):
        log.warning(
            "Warning: these tasks keep their own timesteps: %s. To change one, add --set tasks.%s.budget.timesteps=N.",
            ", ".join(map(str, own)),
            own[0],
        )
    return StudyFile(name, space, workdir, places, written, [change.data for change in changes])


def parse_override(override: str) -> Parsed:
    key, equals, text = override.partition("=")
    path = tuple(key.strip().split("."))
    if not equals or not all(path) or not text.strip():
        raise InputError(f"--set takes a.b=VALUE, not {override!r}. To delete a key, write a.b=null.")
    if path[0] in ("extends", "workdir"):
        raise InputError(f"--set cannot change {path[0]}: write it in the file.")
    data = parse_yaml(text, f"--set {key}").data
    for part in reversed(path):
        data = {part: data}
    return Parsed(data, {path: override.option if isinstance(override, Flag) else f"--set {key}"})


def with_overrides(document: dict[str, Any], overrides: Iterable[Parsed]) -> dict[str, Any]:
    for override in overrides:
        (path,) = override.places
        # A null leaves no key behind for validation to find misspelt. In an overlay it has work left to do.
        if (
            value_at(override.data, path) is None
            and value_at(document, path) is None
            and path[0] not in OVERLAYS
        ):
            log.warning(
                "Warning: --set %s=null deletes nothing, since the study has no such key.",
                dotted(path),
            )
        document = merge_documents(document, override.data)
    return document


def value_at(tree: Any, path: KeyPath) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _parse_dict(source: dict[str, Any]) -> Parsed:
    try:
        text = json.dumps(source, default=os.fspath, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"A study holds plain data only; name code by its import path. ({error})") from error
    _refuse_keys_that_are_not_text(source, ())
    return Parsed(parse_yaml(text, "the study").data)


def _refuse_keys_that_are_not_text(value: Any, path: KeyPath) -> None:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict) and not isinstance(key, str) and path[-1:] != ("choice",):
                raise SpecError(path, key_is_not_text(key))
            _refuse_keys_that_are_not_text(item, (*path, key))


def _require_study_file(name_or_path: str | Path, folder: Path) -> Path:
    path = find_study_file(name_or_path, folder) or find_study_file(
        str(name_or_path).replace("\\", "/"), folder
    )
    if path is None:
        known = [*shipped_studies(), *(found.name for found in folder.glob("*.y*ml"))]
        raise InputError(f"No file or shipped study {str(name_or_path)!r}. {nearest(name_or_path, known)}")
    return path


def _read_layers(top: Parsed, label: str, folder: Path) -> tuple[list[Parsed], Path]:
    """The chain of `extends`, base first, and the workdir to which its paths have been made relative.

    That is the folder of the topmost file with code or data of its own, since an env's arguments may
    hold paths that nothing here can recognise.
    """
    chain = list(_follow_extends(top, label, folder))
    workdir = next((its_folder for _, its_folder, has_files in chain if has_files), chain[0][1])
    layers = []
    for layer, its_folder, _ in reversed(chain):
        with Places(label, layer.places).locating():
            layers.append(replace(layer, data=rebase_references(layer.data, its_folder, workdir)))
    return layers, workdir


def _follow_extends(layer: Parsed, label: str, folder: Path) -> Iterator[tuple[Parsed, Path, bool]]:
    """Each file from the top down, with its folder and whether it names local files."""
    seen: list[Path] = []
    while True:
        if not isinstance(layer.data, dict):
            raise InputError(
                f"{label}: a study file is a mapping with one of the keys env, command and function."
            )
        with Places(label, layer.places).locating():
            layer = sweeps.as_study(layer, folder)
        base, own_workdir = (_pop_text(layer, key) for key in ("extends", "workdir"))
        workdir = (folder / (own_workdir or "")).resolve()
        if not workdir.is_dir():
            raise InputError(f"{label}: its workdir {workdir} is missing. Keep the two together.")
        names_files = own_workdir or layer.data.get("files") or layer.data.get("command")
        yield layer, workdir, bool(names_files or code_files(layer.data, workdir))
        if base is None:
            return
        place = layer.places.get(("extends",), label)
        try:
            path = _require_study_file(base, folder)
        except InputError as error:
            raise InputError(f"{place}: extends: {error}") from error
        if path.resolve() in seen:
            raise InputError(f"{place}: extends makes a loop through {path}.")
        if len(seen) == MAX_EXTENDS:
            raise InputError(f"{place}: extends goes more than {MAX_EXTENDS} files deep.")
        seen.append(path.resolve())
        layer, label, folder = read_yaml(path), str(path), path.parent


def _pop_text(layer: Parsed, key: str) -> str | None:
    value = layer.data.pop(key, None)
    if value is not None and not isinstance(value, str):
        raise InputError(f"{layer.places.get((key,), 'the study')}: {key} must be one name, not {value!r}.")
    return value


def _merged(layers: list[Parsed]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for layer in layers:
        document = merge_documents(document, layer.data)
    return document


def with_baseline_inline(document: dict[str, Any], workdir: Path) -> dict[str, Any]:
    """Workers get only the database, so a baseline's file is frozen into the study."""
    confirm = document.get("confirm")
    baseline = confirm.get("baseline") if isinstance(confirm, dict) else None
    if not isinstance(baseline, str) or baseline in ("defaults", "default", "yes", "no", "on", "off"):
        return document
    try:
        path = _require_study_file(baseline, workdir)
        layers, its_workdir = _read_layers(read_yaml(path), str(path), path.parent)
    except InputError as error:
        hint = " Or write `defaults`." * (find_study_file(baseline, workdir) is None)
        raise SpecError(("confirm", "baseline"), f"{error}{hint}") from error
    config = rebase_references(_merged(layers), its_workdir, workdir)
    inline = {key: config[key] for key in ("algo", "params", "env") if key in config}
    return document | {"confirm": {**document["confirm"], "baseline": inline}}
