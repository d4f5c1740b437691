"""Short constructors for the syntax that the converter generates."""

import ast
from collections.abc import Sequence
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

# Every generated name starts like this. Trailing underscores would not do: `__x` is mangled in a class.
PREFIX = "ag__"
RUNTIME = PREFIX
RETURN_VALUE = PREFIX + "result"


def at(origin: ast.AST, node: Node) -> Node:
    """Gives generated syntax the position of the user's, so that tracebacks show the user's line."""
    return ast.copy_location(node, origin)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def runtime(name: str) -> ast.Attribute:
    return ast.Attribute(load(RUNTIME), name, ast.Load())


def call_runtime(name: str, *args: ast.expr, **kwargs: ast.expr) -> ast.Call:
    return ast.Call(runtime(name), list(args), [ast.keyword(key, value) for key, value in kwargs.items()])


def parameters(names: Sequence[str] = ()) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(parameters(), value)


def define(name: str, parameter_names: Sequence[str], body: list[ast.stmt]) -> ast.FunctionDef:
    # Parsed, because the fields of a definition differ between Python versions.
    node: Any = ast.parse("def f(): pass").body[0]
    node.name, node.args, node.body = name, parameters(parameter_names), body or [ast.Pass()]
    return node
