"""Python's built-in functions, extended to the tensors and datasets of a trace."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor
from everflow._src.tracing.autograph import iteration
from everflow._src.tracing.autograph.conditionals import if_expression
from everflow._src.tracing.autograph.iteration import is_dataset, is_iterator, is_staged_iterable
from everflow._src.tracing.autograph.values import is_composite, is_staged

# Each returns NotImplemented for the arguments that are left to Python.


def _len(value: Any) -> Any:
    if is_staged(value):
        return iteration.length_of(value)
    if is_dataset(value):
        return value.cardinality()
    return value.size() if is_composite(value) and isinstance(value, tf.TensorArray) else NotImplemented


def _range(*args: Any) -> Any:
    if not any(map(is_staged, args)):
        return NotImplemented
    if len(args) == 1:
        return tf.range(tf.maximum(args[0], 0))
    # Python's range is empty where `tf.range` refuses its bounds.
    return tf.range(args[0], tf.maximum(args[0], args[1])) if len(args) == 2 else tf.range(*args)


def _number(dtype: dtypes.DType, value: Any = None, *base: Any) -> Any:
    if not is_staged(value):
        return NotImplemented
    if base not in ((), (10,)):
        raise NotImplementedError(f"int() of a tensor supports only base 10, got {base[0]}.")
    return tf.strings.to_number(value, dtype) if value.dtype is dtypes.string else tf.cast(value, dtype)


def _extreme(pairwise: str, reduction: str, *args: Any) -> Any:
    if len(args) == 1 and is_staged(args[0]):
        return getattr(tf, reduction)(args[0], axis=0)
    values = args[0] if len(args) == 1 else args
    if not isinstance(values, list | tuple) or not any(map(is_staged, values)):
        return NotImplemented
    return functools.reduce(getattr(tf, pairwise), sorted(values, key=is_staged, reverse=True))


def _truth(reduction: str, value: Any) -> Any:
    return getattr(tf, reduction)(tf.cast(value, tf.bool)) if is_staged(value) else NotImplemented


def _needs_graph_loop(iterables: Sequence[Any]) -> bool:
    """Python can go through eager tensors itself, and then the items of `enumerate` stay Python's."""
    all_eager = all(isinstance(iterable, EagerTensor) for iterable in iterables)
    return not all_eager and all(map(is_staged_iterable, iterables))


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if is_dataset(iterable):
        return iterable.enumerate(start)
    if not _needs_graph_loop([iterable]):
        return NotImplemented
    return iteration.Combined(
        lambda: iteration.enumerated(iterable, start), lambda: enumerate(iterable, start)
    )


def _zip(*iterables: Any) -> Any:
    if not _needs_graph_loop(iterables):
        return NotImplemented
    if all(map(is_dataset, iterables)):
        return tf.data.Dataset.zip(iterables)
    return iteration.Combined(lambda: iteration.zipped(iterables), lambda: zip(*iterables, strict=False))


def _map(function: Any, *iterables: Any) -> Any:
    if not iterables or not all(map(is_dataset, iterables)):
        return NotImplemented
    return tf.data.Dataset.zip(iterables).map(function)


def _filter(function: Any, iterable: Any) -> Any:
    return iterable.filter(function) if is_dataset(iterable) else NotImplemented


def _next(iterator: Any, *default: Any) -> Any:
    if not default or not is_iterator(iterator):
        return NotImplemented
    optional = iterator.get_next_as_optional()
    return if_expression(optional.has_value(), optional.get_value, lambda: default[0], "`next`")


def _print(*values: Any, sep: str = " ", end: str = "\n") -> Any:
    if not any(map(is_staged, nest.flatten(values))):
        return NotImplemented
    tf.print(*values, sep=sep, end=end, output_stream=sys.stdout)
    return None


def _overload(builtin: Any, staged: Callable[..., Any], *keywords: str) -> tuple[int, Callable[..., Any]]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.graph is not None and args and set(kwargs) <= set(keywords):
            result = staged(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return builtin(*args, **kwargs)

    return id(builtin), call


# By identity, since what is called may not be hashable.
OVERLOADS = dict(
    [
        _overload(len, _len),
        _overload(range, _range),
        _overload(int, functools.partial(_number, dtypes.int32)),
        _overload(float, functools.partial(_number, dtypes.float32)),
        _overload(min, functools.partial(_extreme, "minimum", "reduce_min")),
        _overload(max, functools.partial(_extreme, "maximum", "reduce_max")),
        _overload(any, functools.partial(_truth, "reduce_any")),
        _overload(all, functools.partial(_truth, "reduce_all")),
        _overload(enumerate, _enumerate, "start"),
        _overload(zip, _zip),
        _overload(map, _map),
        _overload(filter, _filter),
        _overload(next, _next),
    ]
)
PRINT_OVERLOAD = dict([_overload(print, _print, "sep", "end")])
