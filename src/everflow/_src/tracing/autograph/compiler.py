"""Compiles the converted form of a code object, once for as long as that object lives."""

import __future__

import ast
import inspect
import os
import re
import threading
import warnings
import weakref
from types import CodeType
from typing import Any

from everflow._src.tracing.autograph.source import Definition, NotConvertible, find_definition
from everflow._src.tracing.autograph.statements import convert_function
from everflow._src.tracing.autograph.syntax import PREFIX, RUNTIME, at, define

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_GENERATED_SCOPE = re.compile(rf"\.<locals>\.{PREFIX}\w+")

# By identity, because code objects from different files can be equal. A string is a reason for failure.
_cache: dict[int, CodeType | str] = {}

# CPython 3.11 keeps one recursion count for the syntax trees of all threads, and fails if two overlap.
_converting = threading.RLock()


def _unlock_in_child() -> None:
    global _converting
    _converting = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


def converted_code(code: CodeType, module_globals: dict[str, Any]) -> CodeType | str:
    """Returns the converted code, or the reason why there is none."""
    if id(code) not in _cache:
        try:
            with _converting:
                _cache[id(code)] = _compile(converted_definition(code, module_globals), code)
        except NotConvertible as reason:
            _cache[id(code)] = str(reason)
        weakref.finalize(code, _cache.pop, id(code), None).atexit = False
    return _cache[id(code)]


def is_cached(code: CodeType) -> bool:
    return id(code) in _cache


def converted_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition:
    if code.co_flags & _SUSPENDS:
        raise NotConvertible("it is a generator or a coroutine")
    try:
        definition = find_definition(code, module_globals)
        _strip_header(definition.node)
        convert_function(definition.node, definition.class_name)
        ast.fix_missing_locations(definition.node)
    except RecursionError:
        raise NotConvertible("its code is nested too deeply") from None
    return definition


def _strip_header(node: ast.FunctionDef | ast.Lambda) -> None:
    """Removes what was evaluated when the function was defined. Defaults are taken from the function."""
    node.args.defaults = []
    node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
    for parameter in ast.walk(node.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.returns = [], None
        getattr(node, "type_params", []).clear()


def _compile(definition: Definition, original: CodeType) -> CodeType:
    """Compiles the function inside scopes like its own. They are never run: only its code is taken."""
    node, class_name = definition
    statement: Any = at(node, ast.Expr(node)) if isinstance(node, ast.Lambda) else node
    if isinstance(node, ast.FunctionDef):
        node.name = PREFIX + "function"  # under its own name it would hide the global that it may call
    if class_name:
        owner: Any = ast.parse("class C: pass").body[0]
        # With more leading underscores it mangles names alike, and does not hide the real class.
        owner.name, owner.body = "_" * 8 + class_name, [statement]
        statement = owner
    outer = define(PREFIX + "outer", [RUNTIME, *original.co_freevars], [statement])
    module = ast.fix_missing_locations(ast.Module([outer], []))
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it first read the file
        code = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3 if class_name else 2):
        (code,) = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    if not set(code.co_freevars) <= {RUNTIME, "__class__", *original.co_freevars}:
        raise NotConvertible(f"{original.co_filename} no longer matches the code that is running")
    return _renamed(code, original.co_name, code.co_qualname, original.co_qualname)


def _renamed(code: CodeType, owner: str, compiled_root: str, original_root: str) -> CodeType:
    """Names each generated block after the function that it came from, as tracebacks should."""
    name = owner if code.co_name.startswith(PREFIX) else code.co_name
    constants = tuple(
        _renamed(constant, name, compiled_root, original_root) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    )
    qualified = _GENERATED_SCOPE.sub("", code.co_qualname.replace(compiled_root, original_root, 1))
    return code.replace(co_name=name, co_qualname=qualified, co_consts=constants)
