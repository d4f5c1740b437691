"""What a fingerprint can see of a generator or a `py_function`: its code and the values that it names.

What the code itself changes, such as a counter or a log, is its state and is left out. Code of
installed packages counts by name, and their objects by type unless they are arrays or paths.
"""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

_INSTALLED = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})
_STORES = frozenset({"STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR"})
_SIMPLE_LOADS = frozenset(
    {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF"}
    | {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"}
)
_MUTATORS = frozenset({"append", "appendleft", "extend", "add", "insert", "update", "setdefault"})


def _is_users(module_name: str | None) -> bool:
    if module_name == "__main__":
        return True
    path = getattr(sys.modules.get(module_name or ""), "__file__", None)
    is_ours = (module_name or "").startswith("everflow.")
    return path is not None and not is_ours and not path.startswith(_INSTALLED)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _changed_names(code: types.CodeType, attributes: bool) -> Iterator[str]:
    """The variables, or else the attributes, in `x = ...`, `x.append(...)`, `x[i] = ...` and `x[i] += ...`.

    A name that is missed costs at worst another snapshot, but one too many hides a change.
    """
    steps = list(dis.get_instructions(code))
    for index, step in enumerate(steps):
        if not isinstance(step.argval, str) or step.opname.endswith("_ATTR") != attributes:
            continue
        following = steps[index + 1 : index + 4]
        kinds = [later.opname for later in following]
        is_mutated = kinds[:1] in (["LOAD_ATTR"], ["LOAD_METHOD"]) and following[0].argval in _MUTATORS
        is_indexed = kinds[1:2] == ["STORE_SUBSCR"] or kinds[1:] == ["COPY", "COPY"]
        is_stored = step.opname in _STORES and step.argval not in code.co_cellvars
        if is_stored or is_mutated or (is_indexed and kinds[0] in _SIMPLE_LOADS):
            yield step.argval


def parts_of(value: Any) -> list[Any]:
    """The values that make up `value`, as far as they can be seen."""
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
        return [value.__name__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.ModuleType | np.ufunc):
        return [value.__name__]
    if isinstance(value, type):
        return [value.__qualname__, _without_state(_members(value), value)]
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, bytearray | np.dtype):
        return [repr(value)]
    return _instance_parts(value)


def _function_parts(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    values = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            values[name] = cell.cell_contents
    if not _is_users(function.__module__):
        return [function.__module__, function.__qualname__, values]
    names = [name for part in _nested(code) for name in part.co_names]
    values |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    for module in [value for value in values.values() if isinstance(value, types.ModuleType)]:
        if _is_users(module.__name__):
            values |= {
                f"{module.__name__}.{name}": vars(module)[name] for name in names if name in vars(module)
            }
    changed = {name for part in _nested(code) for name in _changed_names(part, attributes=False)}
    kept = {name: value for name, value in values.items() if name not in changed}
    return [code, function.__defaults__, function.__kwdefaults__, kept]


def _members(kind: type) -> dict[str, Any]:
    """The functions and values that the user's classes define, without Python's own notes on them."""
    bases = [base for base in reversed(kind.__mro__) if _is_users(base.__module__)]
    members = {name: _unwrapped(member) for base in bases for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if callable(member) or not name.endswith("__")}


def _unwrapped(member: Any) -> Any:
    match member:
        case staticmethod() | classmethod():
            return member.__func__
        case property():
            return member.fget
        case functools.cached_property():
            return member.func
    return member


def _without_state(attributes: dict[str, Any], kind: type) -> dict[str, Any]:
    """The attributes that the class's methods leave alone once an object is made."""
    codes = [member.__code__ for member in _members(kind).values() if isinstance(member, types.FunctionType)]
    later = [
        part for code in codes if code.co_name not in ("__init__", "__post_init__") for part in _nested(code)
    ]
    changed = {name for part in later for name in _changed_names(part, attributes=True)}
    return {name: item for name, item in attributes.items() if name not in changed}


def _instance_parts(value: Any) -> list[Any]:
    kind = type(value)
    attributes = dict(getattr(value, "__dict__", {}))
    if "__wrapped__" in attributes:
        return [attributes["__wrapped__"]]
    if not _is_users(kind.__module__) and hasattr(kind, "__array__"):
        return [np.asarray(value)]
    for name in getattr(kind, "__slots__", ()):
        if not name.startswith("__") and hasattr(value, name):
            attributes[name] = getattr(value, name)
    is_ours = kind.__module__.startswith("everflow.")
    if not (_is_users(kind.__module__) or is_ours or kind.__name__ in ("Namespace", "SimpleNamespace")):
        return []
    return [kind, _without_state(attributes, kind)]
