"""Constructor defaults read from source files, so that the command line needs no torch for them."""

import ast
import inspect
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE_PARENT = Path(__file__).parents[2]


def read_constructor_defaults(class_path: str) -> dict[str, Any]:
    """Map the constructor parameters of a class of this package to their literal defaults.

    Args:
        class_path: `module:Class`. The class is a dataclass, or has or inherits an `__init__`.

    Returns:
        The defaults, with tuples as lists, and `inspect.Parameter.empty` where there is none.
    """
    module_name, _, class_name = class_path.partition(":")
    nodes = _parse_module(module_name).body
    definition = next(n for n in nodes if isinstance(n, ast.ClassDef) and n.name == class_name)
    for node in definition.body:
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            parameters, defaults = node.args.args[1:], node.args.defaults
            padded = [None] * (len(parameters) - len(defaults)) + list(defaults)
            return {p.arg: _evaluate_default(d) for p, d in zip(parameters, padded, strict=True)}
    if definition.decorator_list:
        fields = (node for node in definition.body if isinstance(node, ast.AnnAssign))
        return {ast.unparse(field.target): _evaluate_default(field.value) for field in fields}
    base_name = ast.unparse(definition.bases[0])
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and base_name in [alias.name for alias in node.names]:
            module_name = str(node.module)
    return read_constructor_defaults(f"{module_name}:{base_name}")


@cache
def _parse_module(module_name: str) -> ast.Module:
    path = PACKAGE_PARENT.joinpath(*module_name.split(".")).with_suffix(".py")
    return ast.parse(path.read_bytes())


def _evaluate_default(node: ast.expr | None) -> Any:
    value = inspect.Parameter.empty if node is None else ast.literal_eval(node)
    return list(value) if isinstance(value, tuple) else value
