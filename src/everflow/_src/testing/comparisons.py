"""Comparing values that are already on the host. Each check raises AssertionError with what differs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from everflow._src.v1.composite_values import RaggedTensorValue

_SHOWN = 10  # elements in a message


def require(holds: Any, problem: str, msg: Any = None) -> None:
    if not holds:
        raise AssertionError(f"{problem} {msg}" if msg else problem)


def as_array(value: Any) -> np.ndarray:
    """An array of `value`, which holds objects if its rows differ in length."""
    try:
        return np.asarray(value)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        return np.array(value, object)


def _widened(array: np.ndarray) -> np.ndarray:
    """NumPy's comparisons do not know the small floats."""
    is_extension = array.dtype.type.__module__ == ml_dtypes.__name__
    return array.astype(np.float32) if is_extension else array


def _encoded(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "USO":
        return array
    encode = np.frompyfunc(lambda item: item.encode() if isinstance(item, str) else item, 1, 1)
    return np.asarray(encode(array.astype(object)), object)


def listing(where: np.ndarray, *arrays: np.ndarray) -> str:
    """The first positions at which `where` holds, each with the elements of `arrays` there."""
    positions = np.argwhere(where)
    lines = [
        f"  {position.tolist()}: " + " vs ".join(str(array[tuple(position)]) for array in arrays)
        for position in positions[:_SHOWN]
    ]
    return "\n".join(["", *lines, *["  ..."] * (len(positions) > _SHOWN), ""])


def _same_shape(a: np.ndarray, b: np.ndarray, msg: Any) -> None:
    require(a.shape == b.shape, f"Shape mismatch: expected {a.shape}, got {b.shape}.", msg)


def _all_agree(agree: Any, a: np.ndarray, b: np.ndarray, headline: str, msg: Any) -> None:
    differ = ~np.asarray(agree, bool)
    if differ.any():
        count = f"Mismatched elements: {differ.sum()} / {differ.size}"
        require(False, f"{headline}\n{count} (dtype {a.dtype}, shape {a.shape}){listing(differ, a, b)}", msg)


def _ragged_pair(a: Any, b: Any, msg: Any) -> tuple[Any, Any]:
    """Both as nested lists. A plain list fits any ragged rank."""
    if not any(isinstance(x, list | tuple) for x in (a, b)):
        ranks = [getattr(x, "ragged_rank", 0) for x in (a, b)]
        require(ranks[0] == ranks[1], f"The ragged ranks differ: {ranks[0]} != {ranks[1]}.", msg)
    a, b = (x.to_list() if isinstance(x, RaggedTensorValue) else np.array(x, object).tolist() for x in (a, b))
    return a, b


def _is_ragged(*values: Any) -> bool:
    return any(isinstance(value, RaggedTensorValue) for value in values)


def check_equal(a: Any, b: Any, msg: Any = None) -> None:
    """NaNs equal each other, and text equals its UTF-8 bytes."""
    if _is_ragged(a, b):
        a, b = _ragged_pair(a, b, msg)
        return require(a == b, f"Lists differ: {a} != {b}.", msg)
    a, b = (_encoded(_widened(as_array(x))) for x in (a, b))
    _same_shape(a, b, msg)
    _all_agree((a == b) | ((a != a) & (b != b)), a, b, "Arrays are not equal", msg)


def _arrays_close(a: Any, b: Any, path: str, rtol: Any, atol: Any, msg: Any) -> None:
    a, b = _widened(as_array(a)), _widened(as_array(b))
    _same_shape(a, b, f"a{path} is different from b{path}. {msg or ''}")
    headline = f"Not equal to tolerance rtol={rtol}, atol={atol}\n"
    headline += f"Mismatched value: a{path} is different from b{path}."
    _all_agree(np.isclose(a, b, rtol, atol, equal_nan=True), a, b, headline, msg)


def _rows_close(a: Any, b: Any, path: str, compare: Callable[[Any, Any, str], None], msg: Any) -> None:
    if not (isinstance(a, list) or isinstance(b, list)):
        return compare(a, b, path)
    fits = isinstance(a, list) and isinstance(b, list) and len(a) == len(b)
    require(fits, f"Length differs for a{path}: {a} vs {b}.", msg)
    for i, pair in enumerate(zip(a, b, strict=True)):
        _rows_close(*pair, f"{path}[{i}]", compare, msg)


def check_close(
    a: Any, b: Any, rtol: Any, atol: Any, msg: Any, on_host: Callable[[Any, Any], Any], path: str = ""
) -> None:
    """Compares two nests. `on_host` evaluates a pair of their parts."""
    compare = functools.partial(_arrays_close, rtol=rtol, atol=atol, msg=msg)
    a, b = (x._asdict() if hasattr(x, "_asdict") else x for x in on_host(a, b))
    if _is_ragged(a, b):
        return _rows_close(*_ragged_pair(a, b, msg), path, compare, msg)
    if isinstance(a, Mapping) != isinstance(b, Mapping):
        raise ValueError(f"Can't compare dict to non-dict, a{path} vs b{path}. {msg or ''}")
    if isinstance(a, Mapping):
        problem = f"mismatched keys: a{path} has keys {list(a)}, but b{path} has keys {list(b)}."
        require(set(a) == set(b), problem, msg)
        parts = [(key, a[key], b[key]) for key in a]
    else:
        try:
            return compare(a, b, path)
        except (TypeError, ValueError, NotImplementedError):
            if not isinstance(a, list | tuple):
                raise
        # The sequence is no array of numbers, so its items are compared one by one.
        if len(a) != len(b):
            raise ValueError(
                f"Mismatched length: a{path} has {len(a)} items, but b{path} has {len(b)} items."
            )
        parts = list(zip(range(len(a)), a, b, strict=True))
    for key, x, y in parts:
        check_close(x, y, rtol, atol, msg, on_host, f"{path}[{key}]")


def message_differences(a: Any, b: Any, tolerance: float, path: str = "") -> Iterator[str]:
    """The fields in which two protocol messages, or two of their parts, differ."""
    if hasattr(a, "ListFields"):
        a, b = ({field.name: value for field, value in message.ListFields()} for message in (a, b))
    elif hasattr(a, "extend"):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, Mapping):
        for key in dict.fromkeys([*a, *b]):
            if key in a and key in b:
                yield from message_differences(a[key], b[key], tolerance, f"{path}.{key}")
            else:
                yield f"{path}.{key}: {a.get(key, 'unset')} != {b.get(key, 'unset')}"
    elif a != b and not (isinstance(a, float) and _floats_agree(a, b, tolerance)):
        yield f"{path}: {a!r} != {b!r}"


def _floats_agree(a: float, b: float, tolerance: float) -> bool:
    # Seven digits are what the text form of a message keeps.
    return f"{a:.7g}" == f"{b:.7g}" or math.isclose(a, b, rel_tol=tolerance)
