"""Read the Python that Zoo's files hold in strings, such as "dict(activation_fn=nn.ReLU)", without running it."""

import ast
import math
from typing import Any

from tune.core.errors import SpecError, nearest
from tune.study.yaml_io import MAX_DEPTH
from tune.trainers.sb3.zoo.class_names import IMPORTER, SPELLINGS, names_a_class, short_name


def read_python(text: str, key: str) -> Any:
    """The plain value of the string under Zoo's `key`. Classes become their names in a study file."""
    try:
        return _Reader(key).read(ast.parse(text.strip(), mode="eval").body, key, 0)
    except (SyntaxError, ValueError) as error:
        raise SpecError((key,), f"not valid Python: {error.args[0]}.") from error
    except (RecursionError, MemoryError) as error:  # how Python's parser reports deep nesting
        raise SpecError((key,), "nested too deeply.") from error


class _Reader:
    def __init__(self, key: str) -> None:
        self.key = key

    def read(self, node: ast.expr, argument: str, depth: int) -> Any:
        """`argument` is the name that the value is given for."""
        if depth > MAX_DEPTH // 2:  # which leaves room for the levels of the study file around it
            raise RecursionError
        match node:
            case ast.Constant(str() | int() | None as value):
                return value
            case ast.Constant(float() as value) if math.isfinite(value):
                return value
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float()) as operand):
                return self.read(operand, argument, depth) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.List(items) | ast.Tuple(items):
                return [self.read(item, "", depth + 1) for item in items]
            case ast.Dict(keys, values):
                names = [name.value if isinstance(name, ast.Constant) else None for name in keys]
                return self.read_mapping(node, names, values, depth)
            case ast.Call(ast.Name("dict"), [], keywords):
                names = [keyword.arg for keyword in keywords]
                return self.read_mapping(node, names, [keyword.value for keyword in keywords], depth)
            case ast.Call(ast.Name(function), [ast.Constant(str() as path)], []) if (
                function == IMPORTER and names_a_class(argument, path)
            ):
                return short_name(argument, ast.unparse(node)) or path
            case ast.Name() | ast.Attribute() if argument in SPELLINGS:
                if name := short_name(argument, ast.unparse(node)):
                    return name
                advice = nearest(ast.unparse(node), SPELLINGS[argument].values())
                raise self.refuse(node, f"it is no known {argument}. {advice}")
        raise self.refuse(
            node, "only numbers, text, lists, dicts and known classes are read, and nothing is run."
        )

    def read_mapping(
        self, node: ast.expr, names: list[Any], values: list[ast.expr], depth: int
    ) -> dict[str, Any]:
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise self.refuse(node, "each key must be a plain name, given once.")
        return {name: self.read(value, name, depth + 1) for name, value in zip(names, values, strict=True)}

    def refuse(self, node: ast.expr, reason: str) -> SpecError:
        return SpecError((self.key,), f"cannot read `{ast.unparse(node)[:100]}`: {reason}")
