"""Keep a slip of the hand, such as `-o study.yaml`, from replacing a user's own file."""

from collections.abc import Iterable
from pathlib import Path

from tune.core.errors import InputError
from tune.study.distributions import is_distribution
from tune.study.yaml_io import read_yaml


def require_room_for_report(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    if path.suffix.lower() not in (".html", ".htm") and not _is_free_or_begins(path, b"<!DOCTYPE html>"):
        raise _in_the_way(path, "is not a web page")


def require_room_for_table(path: Path, openings: Iterable[bytes]) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'table.md'}.")
    if not any(_is_free_or_begins(path, opening) for opening in openings):
        raise _in_the_way(path, "is not a table that tune wrote")


def require_room_for_export(path: Path) -> None:
    """An export may replace an earlier one, or any other plain config."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'best.yaml'}.")
    if _is_free_or_begins(path, b"# Study: "):
        return
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise _in_the_way(path, "is not a config")
    document = read_yaml(path).data
    if _searches(document) or (
        isinstance(document, dict) and "algo" in document and "params" not in document
    ):
        raise _in_the_way(path, "is a study file")


def _searches(value: object) -> bool:
    if isinstance(value, dict):
        return (
            "extends" in value
            or (is_distribution(value) and "value" not in value)
            or _searches([*value.values()])
        )
    return isinstance(value, list) and any(map(_searches, value))


def _is_free_or_begins(path: Path, opening: bytes) -> bool:
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(len(opening)) in (b"", opening)


def _in_the_way(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} exists and {cause}, so it was left as it is. Give another name, or remove it first."
    )
