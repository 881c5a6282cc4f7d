"""Read YAML into plain JSON-like data with line numbers, within fixed limits, and write it back."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter

from tune.core.errors import InputError, KeyPath
from tune.core.text import printable

MAX_BYTES = 1024 * 1024
MAX_VALUES = 20_000
MAX_DEPTH = 40
_TAG_PREFIX = "tag:yaml.org,2002:"
_WHOLE_WITH_EXPONENT = re.compile(r"[-+]?[\d_.]+[eE]\+?\d+")
ConvertNode = Callable[[Node], Node]


@dataclass
class Parsed:
    data: Any = None
    places: dict[KeyPath, str] = field(default_factory=dict)  # such as "study.yaml, line 3"
    file: Path | None = None


def read_yaml(path: Path, convert: ConvertNode | None = None) -> Parsed:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MB, the limit for a study file.")
    return replace(parse_yaml(content, str(path), convert), file=path)


def parse_yaml(content: bytes | str, source: str, convert: ConvertNode | None = None) -> Parsed:
    """`convert` may replace a node whose tag would be refused."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _BoundedComposer
    try:
        root = yaml.compose(content)
        reader = _NodeReader(yaml, source, convert)
        return Parsed(None if root is None else reader.read(root, ()), reader.places)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        hint = _likely_cause(
            problem, content if isinstance(content, bytes) else content.encode(errors="replace")
        )
        raise InputError(f"{source}{line}: not valid YAML: {problem}.{hint}") from error
    except ReaderError as error:
        raise InputError(
            f"{source}: not readable as text at position {error.position} ({error.reason}). Save it as UTF-8."
        ) from error
    except YAMLError as error:
        raise InputError(f"{source}: not valid YAML: {error}") from error


class _BoundedComposer(Composer):
    """Stops at the limits while parsing, which for a megabyte of values would take half a minute."""

    nodes = 0
    nesting = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += index is not None or parent is None  # values, and not their keys
        self.nesting += 1
        if self.nesting > MAX_DEPTH or self.nodes > MAX_VALUES:
            limit = (
                f"nested more than {MAX_DEPTH} deep"
                if self.nesting > MAX_DEPTH
                else f"over {MAX_VALUES:,} values"
            )
            raise ComposerError(problem=limit, problem_mark=self.parser.peek_event().start_mark)
        node = super().compose_node(parent, index)
        self.nesting -= 1
        return node


def _likely_cause(problem: str, content: bytes) -> str:
    if "'\\t'" in problem:
        return " Indent with spaces, not tabs."
    if "'`'" in problem:
        return " Remove the ``` lines."
    before, found, _ = content.partition("\N{NO-BREAK SPACE}".encode())
    line = before.count(b"\n") + 1
    return f" Line {line} has a no-break space, as pasted text can: type a plain one." if found else ""


class _NodeReader:
    """Expands aliases one value at a time, so that a loop or an explosion stops at a limit."""

    def __init__(self, yaml: YAML, source: str, convert: ConvertNode | None) -> None:
        self.convert = convert
        self.constructor = yaml.constructor
        self.source = source
        self.places: dict[KeyPath, str] = {}
        self.values_read = self.characters_read = 0

    def place(self, node: Node) -> str:
        return f"{self.source}, line {node.start_mark.line + 1}"

    def refuse(self, node: Node, problem: str) -> InputError:
        return InputError(f"{self.place(node)}: {problem}")

    def read(self, node: Node, path: KeyPath, depth: int = 0) -> Any:
        self.values_read += 1
        if self.values_read > MAX_VALUES:
            raise self.refuse(node, f"more than {MAX_VALUES:,} values once its aliases are expanded.")
        keys = [key for key, _ in node.value] if isinstance(node, MappingNode) else [node]
        self.characters_read += sum(len(each.value) for each in keys if isinstance(each, ScalarNode))
        if self.characters_read > MAX_BYTES:
            raise self.refuse(node, "more than 1 MB of text once its aliases are expanded.")
        if depth > MAX_DEPTH:
            raise self.refuse(node, f"an alias refers to itself, or values nest over {MAX_DEPTH} deep.")
        node = self.convert(node) if self.convert else node
        kind = str(node.tag).removeprefix(_TAG_PREFIX)
        if isinstance(node, MappingNode) and kind == "map":
            # YAML takes the {seed} of `command: [python, train.py, {seed}]` for a mapping.
            if "command" in path[-2:-1] and [value.value for _, value in node.value] == [""]:
                return f"{{{node.value[0][0].value}}}"
            return self.read_mapping(node, path, depth + 1)
        if isinstance(node, SequenceNode) and kind == "seq":
            self.places |= {(*path, index): self.place(item) for index, item in enumerate(node.value)}
            return [self.read(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, ScalarNode) and kind in ("str", "timestamp", "value"):
            return node.value
        if isinstance(node, ScalarNode) and kind in ("null", "bool", "int", "float"):
            return self.read_scalar(node)
        raise self.refuse(node, f"the tag {node.tag} is not allowed: a study file is plain data.")

    def read_scalar(self, node: ScalarNode) -> Any:
        try:
            value = self.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError) as error:
            raise self.refuse(node, f"cannot read {node.value[:40]!r} as its type.") from error
        if not isinstance(value, float):
            return value
        if not math.isfinite(value):
            raise self.refuse(node, f"{node.value} is not a finite number. For no limit, write 1e30.")
        # People write step counts as 1e5, and envs and libraries want an integer there.
        whole = value.is_integer() and abs(value) < 2**53 and _WHOLE_WITH_EXPONENT.fullmatch(node.value)
        return int(value) if whole else value

    def read_mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        written: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.refuse(key, "a key must be a plain name.")
            if str(key.tag) == _TAG_PREFIX + "merge":
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self.read(base, path, depth)
                    if not isinstance(merged, dict):
                        raise self.refuse(key, "<< must merge a mapping.")
                    inherited = merged | inherited
                continue
            if key.value in written:
                raise self.refuse(key, f"the key {key.value!r} is written twice.")
            # {trials:30} and {timesteps: 100,000} are valid YAML, with a key that has no value.
            if node.flow_style and value.value == "" and not value.style:
                raise self.refuse(
                    key,
                    f"{key.value!r} has no value. Put a space after each colon, and no comma in a number.",
                )
            if str(key.tag).endswith((":int", ":float", ":bool", ":null")) and path[-1:] != ("choice",):
                raise self.refuse(key, key_is_not_text(key.value))
            self.places[(*path, key.value)] = self.place(key)
            written[key.value] = self.read(value, (*path, key.value), depth)
        return inherited | written


def key_is_not_text(key: object) -> str:
    return f"the key {key} is not text, and a study is stored as JSON. Quote it, or use a list of pairs."


def dump_yaml(data: Any, comments: list[str] | None = None) -> str:
    """Block-style YAML under comment lines. YAML 1.1 readers such as PyYAML get the same values."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.version = (1, 1)
    yaml.default_flow_style = None
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 110
    stream = io.StringIO()
    yaml.dump(data, stream)
    body = stream.getvalue().removeprefix("%YAML 1.1\n---").lstrip()
    return "".join(f"# {printable(line)}".rstrip() + "\n" for line in comments or []) + body


class Inline(dict[str, Any]):
    """`dump_yaml` writes this mapping in braces."""


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_mapping(self, tag: Any, mapping: Any, flow_style: Any = None) -> MappingNode:
        return super().represent_mapping(tag, mapping, flow_style=isinstance(mapping, Inline))

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        # The emitter quotes what YAML 1.1 would misread, but 1.2 also takes 09 and 0o7 for numbers.
        # Only double quotes keep every kind of line break.
        if tag == _TAG_PREFIX + "str" and (re.match(r"[-+.\d]", value) or not value.isprintable()):
            style = '"'
        return super().represent_scalar(tag, value, style, anchor)


_Representer.add_representer(Inline, _Representer.represent_dict)
