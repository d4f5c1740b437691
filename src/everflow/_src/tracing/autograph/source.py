"""Finds the syntax tree of a code object."""

import ast
import copy
import dis
import functools
import linecache
import warnings
from collections import defaultdict
from types import CodeType
from typing import Any, NamedTuple

from everflow._src.tracing.autograph.names import parameter_names

# Instructions that the compiler adds, whose positions lie outside a lambda's body.
_BOOKKEEPING = frozenset({"RESUME", "RETURN_VALUE", "COPY_FREE_VARS", "MAKE_CELL"})


class NotConvertible(Exception):
    """A function has to run as it was written. The message completes "not converted because ..."."""


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    class_name: str | None  # the innermost enclosing class, which decides how `__private` is spelled


def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition:
    """Returns a private copy of the `def` or `lambda` that `code` was compiled from."""
    source = _source_of(code, module_globals)
    if not source:
        raise NotConvertible("its source code is not available (it was typed at a prompt or made by exec)")
    try:
        on_line = _definitions_by_line(source).get(code.co_firstlineno, [])
    except SyntaxError:
        on_line = []
    candidates = [found for found in on_line if _has_signature_of(found.node, code)]
    if not candidates:
        raise NotConvertible(f"{code.co_filename} no longer matches the code that is running")
    node, class_name = candidates[0] if len(candidates) == 1 else _by_columns(candidates, code)
    return Definition(copy.deepcopy(node), class_name)


def _source_of(code: CodeType, module_globals: dict[str, Any]) -> str:
    """The text of the file. If it has been edited, the earlier text still serves the code that it gave."""
    path = code.co_filename
    earlier = "".join(linecache.getlines(path, module_globals))
    entry = linecache.cache.get(path)
    linecache.checkcache(path)
    present = "".join(linecache.getlines(path, module_globals))
    if entry is not None and present != earlier and (not present or _gives(earlier, code)):
        linecache.cache[path] = entry
        return earlier
    return present


def _gives(source: str, code: CodeType) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            pending = [compile(source, code.co_filename, "exec", dont_inherit=True)]
    except SyntaxError:
        return False
    while pending and pending[-1] != code:
        pending += [constant for constant in pending.pop().co_consts if isinstance(constant, CodeType)]
    return bool(pending)


@functools.lru_cache(maxsize=8)
def _definitions_by_line(source: str) -> dict[int, list[Definition]]:
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it first read the file
        tree = ast.parse(source)
    definitions = defaultdict(list)
    pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = (getattr(node, "decorator_list", None) or [node])[0]
            definitions[first.lineno].append(Definition(node, class_name))
        elif isinstance(node, ast.ClassDef):
            class_name = node.name
        pending.extend((child, class_name) for child in ast.iter_child_nodes(node))
    return definitions


def _has_signature_of(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    parameters = parameter_names(node.args)
    return (
        getattr(node, "name", "<lambda>") == code.co_name
        and len(node.args.posonlyargs) + len(node.args.args) == code.co_argcount
        and len(parameters) <= len(code.co_varnames)
        # Private names are compiled with their class's name in front.
        and all(compiled.endswith(name) for name, compiled in zip(parameters, code.co_varnames, strict=False))
    )


def _by_columns(candidates: list[Definition], code: CodeType) -> Definition:
    """Of several lambdas on one line, picks the innermost whose body holds the instructions of `code`."""
    spans = [
        ((at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
        for instruction in dis.get_instructions(code)
        if (at := instruction.positions) and at.col_offset is not None
        if instruction.opname not in _BOOKKEEPING
    ]

    def fit(candidate: Definition) -> tuple[int, tuple[int, int]]:
        body: Any = candidate.node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return sum(start <= first and last <= end for first, last in spans), start

    lambdas = [candidate for candidate in candidates if isinstance(candidate.node, ast.Lambda)]
    best = max(lambdas, key=fit)
    if fit(best)[0] == 0:
        raise NotConvertible("it cannot be told from the other lambdas on its line")
    return best
