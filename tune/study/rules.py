"""The rules under `require`: comparisons and arithmetic over a study's names. None is ever run as Python."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tune.core.errors import KeyPath, SpecError
from tune.study.distributions import is_number

MAX_RULES = 100
MAX_LENGTH = 400
MAX_DEPTH = 60
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # which overflows at once, where ** on integers could take hours
}
_ORDERS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ALLOWED = (
    *(ast.Expression, ast.Compare, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Name, ast.Load, ast.Constant),
    *(ast.And, ast.Or, ast.Not, ast.USub, ast.UAdd, ast.Eq, ast.NotEq, *_ARITHMETIC, *_ORDERS),
)
# Text and numbers are matched only so that no name is looked for inside them.
_TOKEN = r"""'[^']*'|"[^"]*"|\d[\w.]*|(?P<name>(?:{})(?![\w.])|[^\W\d]\w*(?:\.\w+)*)"""
_WORDS = {"and": "and", "or": "or", "not": "not", "true": "True", "false": "False", "null": "None"}
_GRAMMAR = (
    "A rule has names, numbers, quoted text, + - * / // % **, < <= > >= == !=, and, or, not and brackets."
)


@dataclass(frozen=True)
class Labelled:
    """A drawn choice. It equals both its label and its value, and only its value counts in arithmetic."""

    label: Any
    value: Any


@dataclass(frozen=True)
class Rule:
    path: KeyPath
    text: str
    tree: ast.expr
    names: tuple[str, ...]  # the tree calls names[i] _i

    def holds(self, values: Mapping[str, Any]) -> bool:
        """A rule does not apply to a draw that lacks one of its names, as in another branch of a choice."""
        if not all(name in values for name in self.names):
            return True
        try:
            return bool(self._plain(self.tree, values))
        except (ArithmeticError, ValueError):  # such as a division by zero
            return False

    def compared_texts(self) -> list[tuple[str, str]]:
        """Each name that is compared with quoted text, and that text."""
        pairs = (
            pair
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Compare)
            for sides in zip([node.left, *node.comparators], node.comparators, strict=False)
            for pair in (sides, sides[::-1])
        )
        return [
            (self._name(name), text.value)
            for name, text in pairs
            if isinstance(name, ast.Name) and isinstance(text, ast.Constant) and isinstance(text.value, str)
        ]

    def _name(self, node: ast.Name) -> str:
        return self.names[int(node.id[1:])]

    def _value(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return values[self._name(node)]
            case ast.BinOp():
                return _ARITHMETIC[type(node.op)](
                    self._number(node.left, values), self._number(node.right, values)
                )
            case ast.UnaryOp(op=ast.Not()):
                return not self._plain(node.operand, values)
            case ast.UnaryOp():
                return self._number(node.operand, values) * (-1 if isinstance(node.op, ast.USub) else 1)
            case ast.BoolOp():
                return (all if isinstance(node.op, ast.And) else any)(
                    self._plain(part, values) for part in node.values
                )
        assert isinstance(node, ast.Compare)
        links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        return all(self._compare(*link, values) for link in links)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr, values: Mapping[str, Any]) -> bool:
        if type(op) in _ORDERS:
            return _ORDERS[type(op)](self._number(left, values), self._number(right, values))
        sides = [self._value(node, values) for node in (left, right)]
        by_label = any(isinstance(side, str) for side in sides) and _labels(sides)[0] == _labels(sides)[1]
        first, second = (side.value if isinstance(side, Labelled) else side for side in sides)
        return (by_label or first == second) == isinstance(op, ast.Eq)

    def _plain(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        value = self._value(node, values)
        return value.value if isinstance(value, Labelled) else value

    def _number(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        if not is_number(value := self._plain(node, values)):
            what = (
                f"{self._name(node)} can be {value!r}, which" if isinstance(node, ast.Name) else repr(value)
            )
            raise SpecError(self.path, f"{what} is not a number. Only == and != take other values.")
        return value


def _labels(sides: list[Any]) -> list[Any]:
    return [side.label if isinstance(side, Labelled) else side for side in sides]


def read_rules(section: Any, known: Iterable[str] = ()) -> list[Rule]:
    """A name among `known`, such as a script's num-steps, is read whole and not as arithmetic."""
    odd = sorted((name for name in known if re.search(r"[^\w.]", name)), key=len, reverse=True)
    tokens = re.compile(_TOKEN.format("|".join(map(re.escape, odd)) or "(?!)"))
    texts = [section] if isinstance(section, str) else section or []
    if not isinstance(texts, list) or len(texts) > MAX_RULES:
        raise SpecError(("require",), f"must be a list of at most {MAX_RULES} rules, such as [short < long].")
    return [_read_rule(text, ("require", index), tokens) for index, text in enumerate(texts)]


def _read_rule(text: Any, path: KeyPath, tokens: re.Pattern[str]) -> Rule:
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise SpecError(
            path, f"must be a comparison of at most {MAX_LENGTH} characters, not {repr(text)[:80]}."
        )
    names: dict[str, int] = {}

    def numbered(token: re.Match[str]) -> str:
        if (name := token["name"]) is None:
            return token[0]
        return _WORDS.get(name.lower()) or f"_{names.setdefault(name, len(names))}"

    try:
        tree = ast.parse(tokens.sub(numbered, " ".join(text.split())), mode="eval")
    except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
        raise SpecError(path, f"cannot read {text!r}. {_GRAMMAR}") from error
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise SpecError(path, f"its operations are nested more than {MAX_DEPTH} deep.")
    known = {f"_{index}" for index in names.values()}
    for node in ast.walk(tree):
        odd_constant = isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str | None)
        if (
            not isinstance(node, _ALLOWED)
            or odd_constant
            or (isinstance(node, ast.Name) and node.id not in known)
        ):
            raise SpecError(path, f"{text!r} holds more than a rule may. {_GRAMMAR}")
    if not any(isinstance(node, ast.Compare | ast.BoolOp | ast.Not) for node in ast.walk(tree)):
        raise SpecError(path, f"{text!r} compares nothing. Write, for example, `short < long`.")
    return Rule(path, text, tree.body, tuple(names))
