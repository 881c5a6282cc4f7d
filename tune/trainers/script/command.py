"""Split a command into words, and fill in its placeholders. No shell reads it, so a value stays one word."""

import json
import os
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from tune.core.errors import SpecError, nearest

OWN_VALUES = ("seed", "timesteps", "out", "args_json_file")
# Each gives the words for one parameter. All but `args` are there for W&B's macros of the same names.
_FORMS: dict[str, Callable[[str, str], list[str]]] = {
    "args": lambda name, text: [f"--{name}={text}"],
    "args_no_boolean_flags": lambda name, text: [f"--{name}={text}"],
    "args_no_equals": lambda name, text: [f"--{name}", text],
    "args_no_hyphens": lambda name, text: [f"{name}={text}"],
    "args_append_hydra": lambda name, text: [f"+{name}={text}"],
    "args_override_hydra": lambda name, text: [f"++{name}={text}"],
}
LISTS = (*_FORMS, "args_json")
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w./-]*\})\}|(?<!\$)\{((?:envvar:)?[^\W\d][\w./-]*)\}")
_OPERATOR = re.compile(r"\|\|?|&&?|;|[12&]?>.*|<")
_PASTED = re.compile(r"[\xa0\u202f\u201c\u201d]|\s[\u2013\u2014\u2018]")
_FLAG = re.compile(r"--?[^\W\d][\w./-]*")
# Given a flag's name and a boolean, it returns the words that the script wants, or None if it has no rule.
Switch = Callable[[str, bool], list[str] | None]


def split(command: Any) -> Any:
    if isinstance(command, list):
        return [_as_word(word) for word in command]
    if not isinstance(command, str):
        return command
    try:
        words = shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {str(error).lower()}") from error
    bare = re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*\"""", "''", command)
    for operator in filter(_OPERATOR.fullmatch, bare.split()):
        raise ValueError(
            f"no shell runs it, so {operator} means nothing. Put that line into a script, and name it"
        )
    if pasted := _PASTED.search(bare):
        name = unicodedata.name(pasted[0][-1]).lower()
        raise ValueError(f"it has a character that pasted text can have ({name}). Type a plain one")
    if words and re.match(r"\w+=", words[0]):
        raise ValueError(f"no shell runs it. To set a variable, write `env {words[0]} ...`")
    return words


def _as_word(word: Any) -> Any:
    return json.dumps(word) if isinstance(word, int | float) else word


def placeholders(words: Sequence[str]) -> list[str]:
    return [match[2] for word in words for match in _PLACEHOLDER.finditer(word) if match[2]]


def flattened(params: Mapping[str, Any], groups: bool = False) -> Iterator[tuple[str, Any]]:
    """Each value by its dotted name. With `groups`, each mapping is given whole as well."""
    for name, value in params.items():
        is_group = isinstance(value, dict) and bool(value)
        if groups or not is_group:
            yield name, value
        if is_group:
            yield from ((f"{name}.{below}", item) for below, item in flattened(value, groups))


def unnamed(words: Sequence[str], params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that have no placeholder of their own."""
    named = placeholders(words)
    return {
        name: value
        for name, value in flattened(params)
        if not any(name == each or name.startswith(f"{each}.") for each in named)
    }


def require_known(words: Sequence[str], names: set[str]) -> None:
    """`names` are those of every parameter that any draw may have."""
    known = {*names, *OWN_VALUES, *LISTS}
    for word in words:
        for name in placeholders([word]):
            if name in LISTS and name != "args_json" and word != f"{{{name}}}":
                raise SpecError(
                    ("command",), f"{{{name}}} stands for several words, so it cannot be in {word!r}."
                )
            if name not in known and not name.startswith("envvar:"):
                hint = nearest(name, {*names, "seed", "timesteps", "out", "args"})
                raise SpecError(
                    ("command",),
                    f"{{{name}}} is no parameter. {hint} For the braces themselves, write {{{{{name}}}}}.",
                )


def without_absent(words: Sequence[str], params: Mapping[str, Any]) -> list[str]:
    """Leave out each word whose parameter this run does not have, and the flag before it."""
    present = {*dict(flattened(params, groups=True)), *OWN_VALUES, *LISTS}
    kept: list[str] = []
    position, in_option = None, False
    for word in words:
        absent = [name for name in placeholders([word]) if name not in present and ":" not in name]
        is_option = re.match(r"-|[+\w./-]+=", word)
        if not absent:
            if position and not is_option and not (kept and _FLAG.fullmatch(kept[-1])):
                raise _needed(position)
            kept.append(word)
            in_option = False
        elif not kept or len(word.split()) > 1:
            raise _needed(absent[0])
        elif not is_option and not in_option:
            if in_option := bool(_FLAG.fullmatch(kept[-1])):
                kept.pop()
            else:  # The script knows it by its position, so no later word may move up.
                position = absent[0]
    return kept


def _needed(name: str) -> SpecError:
    return SpecError(
        ("command",), f"{{{name}}} cannot be left out of the command, and this run has no value for it."
    )


def filled(
    words: Sequence[str], params: Mapping[str, Any], own: Mapping[str, Any], switch: Switch, is_python: bool
) -> list[str]:
    """`own` has the values of OWN_VALUES. A value is never searched for further placeholders."""
    values = {**own, "args_json": dict(params), **dict(flattened(params, groups=True))}

    def text(value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, float) and value < 0:  # To argparse, -1e-05 is a flag.
            return format(Decimal(repr(value)), "f")
        return str(value) if is_python and isinstance(value, bool | None) else json.dumps(value, default=str)

    def fill(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        variable = match[2].partition("envvar:")[2]
        return os.environ.get(variable, variable) if variable else text(values[match[2]])

    def switched(name: str, value: Any, form: str = "args") -> list[str] | None:
        if not isinstance(value, bool) or not _FORMS[form](name, "")[0].startswith("--"):
            return None
        return [f"--{name}"] * value if form == "args_no_boolean_flags" else switch(name, value)

    result: list[str] = []
    for word in words:
        if (form := word[1:-1]) in _FORMS and word == f"{{{form}}}":
            for name, value in unnamed(words, params).items():
                instead = switched(name, value, form)
                result += _FORMS[form](name, text(value)) if instead is None else instead
            continue
        # A flag with one placeholder for its value may be a switch too, in one word or in two.
        is_second = word.startswith("{") and bool(result)
        option = re.fullmatch(r"--([\w./-]+)=\{([^{}]+)\}", f"{result[-1]}={word}" if is_second else word)
        if option and (instead := switched(option[1], values.get(option[2]))) is not None:
            result[len(result) - is_second :] = instead
        else:
            home = str(Path.home()) if word.startswith("~/") else ""
            result.append(home + _PLACEHOLDER.sub(fill, word[bool(home) :]))
    return result
