"""Python and NumPy values to tensors, by TensorFlow's rules."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.quiet import quiet_context
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import state
from everflow._src.core.tensor import Operand, Tensor, wrap

_INT32_RANGE = range(-(2**31), 2**31)
_INTEGERS = (int, np.integer)
_MAX_RANK = 64  # NumPy's limit; it also stops a list that contains itself
_NUMPY_VALUES = (np.ndarray, np.generic)
_PLAIN_TYPES = frozenset({bool, int, float, complex, str, bytes, np.ndarray})
_TEXT_TYPES = (str, bytes)

_converters: list[tuple[int, Any, Callable[..., Any]]] = []


@export("register_tensor_conversion_function")
def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Has `conversion_func(value, dtype, name, as_ref)` convert instances of `base_type`."""
    kinds = base_type if isinstance(base_type, tuple) else (base_type,)
    if not all(isinstance(kind, type) for kind in kinds):
        raise TypeError(f"`base_type` must be a type or a tuple of types, got {base_type!r}.")
    if any(issubclass(kind, (int, float, *_NUMPY_VALUES)) for kind in kinds):
        raise TypeError("Cannot register conversions for Python numbers, or NumPy scalars and arrays.")
    if not callable(conversion_func):
        raise TypeError(f"`conversion_func` must be callable, got {conversion_func!r}.")
    bisect.insort(_converters, (priority, base_type, conversion_func), key=lambda entry: entry[0])


@export("convert_to_tensor")
def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Any:
    """`value` as a tensor. `dtype` is required of the result; `dtype_hint` is used where it fits."""
    if dtype is None:
        if isinstance(value, Tensor):
            return value
        if dtype_hint is not None:
            try:
                return _convert(value, dtypes.as_dtype(dtype_hint), name)
            except (TypeError, ValueError):
                pass
        return _convert(value, None, name)
    return _convert(value, dtypes.as_dtype(dtype), name)


def from_array(array: Any, dtype: DType | None = None, name: str | None = None) -> Any:
    """A tensor that takes over `array`: eager, or a constant of the graph being traced."""
    tensor = wrap(array, dtype)
    if state.handler is None:
        return tensor
    return state.handler.constant(tensor, name)


def _convert(value: Any, dtype: DType | None, name: str | None) -> Tensor:
    if type(value) in _PLAIN_TYPES:
        return from_array(to_array(value, dtype), dtype or stated_dtype(value), name)
    tensor = value if isinstance(value, Tensor) else _convert_object(value, dtype, name)
    if dtype is not None and tensor.dtype is not dtype:
        raise ValueError(
            f"Tensor conversion requested dtype {dtype.name} for Tensor with dtype {tensor.dtype.name}: "
            f"{tensor!r}. Use `tf.cast`."
        )
    return tensor


def _convert_object(value: Any, dtype: DType | None, name: str | None) -> Tensor:
    if (method := getattr(type(value), "__tf_tensor__", None)) is not None:
        return method(value, dtype, name)
    if isinstance(value, TensorShape) and dtype not in (None, dtypes.int32, dtypes.int64):
        raise _cannot_convert(value, dtype)
    if (tensor := registered_conversion(value, dtype, name)) is not None:
        return tensor
    return from_array(to_array(value, dtype), dtype or stated_dtype(value), name)


def registered_conversion(value: Any, dtype: DType | None, name: str | None) -> Tensor | None:
    """What the first registered function that takes `value` makes of it."""
    for _, kind, converter in _converters:
        if isinstance(value, kind):
            tensor = converter(value, dtype=dtype, name=name, as_ref=False)
            if tensor is not NotImplemented:
                return tensor
    return None


def stated_dtype(value: Any) -> DType | None:
    """The dtype of a NumPy array of quantized records, which its converted values no longer show."""
    return dtypes.BY_NUMPY.get(value.dtype) if type(value) is np.ndarray and value.dtype.names else None


def leaf_types(value: Any, depth: int = 0) -> set[type]:
    """The types of what nested lists and tuples hold."""
    if depth > _MAX_RANK:
        raise _too_deep()
    kinds = set(map(type, value))
    nested = {kind for kind in kinds if issubclass(kind, list | tuple)}
    if nested:
        kinds -= nested
        for item in value:
            if type(item) in nested:
                kinds |= leaf_types(item, depth + 1)
    return kinds


def holds_tensors(value: Sequence[Any]) -> bool:
    if _PLAIN_TYPES.issuperset(map(type, value)):
        return False
    return any(issubclass(kind, Operand) or hasattr(kind, "__tf_tensor__") for kind in leaf_types(value))


def to_array(value: Any, dtype: DType | None = None) -> np.ndarray:
    """A new array with the dtype and elements that TensorFlow would give `value`."""
    kind = type(value)
    if kind is float and (dtype is None or dtype is dtypes.float32) and abs(value) < 3e38:
        return np.array(value, np.float32)
    if kind is int and (dtype is None or dtype is dtypes.int32) and value in _INT32_RANGE:
        return np.array(value, np.int32)
    return quiet_context().run(_to_array, value, dtype)


def _to_array(value: Any, dtype: DType | None) -> np.ndarray:
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(f"Cannot convert a partially known TensorShape {value} to a Tensor.")
        return _from_python(value.as_list(), dtype or (None if value.rank else dtypes.int32))
    if hasattr(value, "__array__"):
        return _from_numpy(np.asarray(value), dtype)
    return _from_python(value, dtype)


def _from_numpy(array: np.ndarray, dtype: DType | None) -> np.ndarray:
    is_text = array.dtype.kind in "OSUT" or (dtype is dtypes.string and not array.size)
    if is_text and dtype in (None, dtypes.string):
        return _encoded(array.astype(object))
    if dtype is None:
        dtype = dtypes.BY_NUMPY.get(
            array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
        )
        if dtype is None:
            raise ValueError(
                f"Failed to convert a NumPy array to a Tensor (unsupported dtype {array.dtype})."
            )
    elif dtype.numpy == np.dtype(object) or array.dtype.kind in "SUT":
        raise ValueError(f"Failed to convert a NumPy array of {array.dtype} to a Tensor of {dtype.name}.")
    if array.dtype.kind == "c" and not dtype.is_complex:
        array = array.real
    return np.array(array, dtype.numpy, order="C")


def _encoded(items: np.ndarray) -> np.ndarray:
    """An array of text objects as one of bytes."""
    flat = items.ravel().tolist()
    kinds = set(map(type, flat))
    if np.ndarray in kinds:
        flat = [item[()] if type(item) is np.ndarray else item for item in flat]
        kinds = set(map(type, flat))
    for kind in kinds:
        if not issubclass(kind, _TEXT_TYPES):
            raise ValueError(
                f"Failed to convert to a Tensor (unsupported object type {kind.__name__}): "
                "the elements must be all numbers or all strings."
            )
    if kinds != {bytes}:
        flat = [item.encode() if isinstance(item, str) else bytes(item) for item in flat]
    return np.array(flat, object).reshape(items.shape)


def _from_python(value: Any, dtype: DType | None) -> np.ndarray:
    first = value
    for _ in range(_MAX_RANK + 1):
        if not (_is_sequence(first) and len(first)):
            break
        first = first[0]
    else:
        raise _too_deep()
    if isinstance(first, _TEXT_TYPES) or np.asarray(first).dtype.kind in "SU":
        texts = _encoded(np.array(value, object))
        if dtype not in (None, dtypes.string):
            raise _cannot_convert(value, dtype)
        return texts
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError("Can't convert non-rectangular Python sequence to Tensor.") from None
    if array.size == 0:
        return array.astype((dtype or dtypes.float32).numpy)
    if array.dtype.kind in "OSU":
        return _from_objects(value, dtype)
    if array.dtype == np.float64 and isinstance(first, _INTEGERS) and (dtype is None or dtype.is_integer):
        array = _exact_integers(value, array)
    natural = dtypes.BY_NUMPY[array.dtype]
    if dtype is None:
        dtype = _default_dtype(array, natural, first)
    elif not _fits(natural, dtype):
        raise _cannot_convert(value, dtype)
    elif natural is dtypes.uint64 and dtype.is_integer and dtype is not natural and array.max() >= 2**63:
        raise _out_of_range()
    return array.astype(dtype.numpy, copy=False)


def _exact_integers(value: Any, floats: np.ndarray) -> np.ndarray:
    """NumPy makes floats of uint64 values among signed ones. Gives `floats` if `value` has real ones."""
    if not (floats == np.trunc(floats)).all():
        return floats
    items = np.array(value, object)
    if not all(isinstance(item, _INTEGERS) for item in items.flat):
        return floats
    integers = list(map(int, items.flat))
    is_unsigned = max(integers) >= 2**63
    if is_unsigned and min(integers) < 0:
        raise _out_of_range()
    return np.array(integers, np.uint64 if is_unsigned else np.int64).reshape(items.shape)


def _is_sequence(value: Any) -> bool:
    if isinstance(value, (*_TEXT_TYPES, *_NUMPY_VALUES, Mapping, Operand)):
        return False
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and not hasattr(value, "__array__")


def _from_objects(value: Any, dtype: DType | None) -> np.ndarray:
    """Values that NumPy finds no number type for: huge integers convert, the rest is refused."""
    items = np.array(value, object)
    odd = [item for item in items.flat if not isinstance(item, int | float)]
    if odd and isinstance(odd[0], _TEXT_TYPES):
        raise ValueError("Can't convert Python sequence with mixed types to Tensor.")
    if odd:
        raise ValueError(
            f"Attempt to convert a value ({odd[0]!r:.200}) with an unsupported type "
            f"({type(odd[0])}) to a Tensor."
        )
    if dtype is None or not dtype.is_floating:
        raise _out_of_range()
    return items.astype(np.float64).astype(dtype.numpy)


def _default_dtype(array: np.ndarray, natural: DType, first: Any) -> DType:
    if natural.is_integer:
        if isinstance(first, bool):
            raise ValueError("Can't convert Python sequence with mixed types to Tensor.")
        low, high = int(array.min()), int(array.max())
        if high >= 2**63:
            raise _out_of_range()
        return dtypes.int32 if low in _INT32_RANGE and high in _INT32_RANGE else dtypes.int64
    leader = dtypes.BY_NUMPY.get(getattr(first, "dtype", None))  # type: ignore[arg-type]
    if natural.is_floating:
        if leader is not None and leader.is_floating:
            return leader
        if np.isinf(array.astype(np.float32)).sum() != np.isinf(array).sum():
            raise ValueError("Can't convert a Python float that is too large for float32. Pass `dtype`.")
        return dtypes.float32
    return natural


def _fits(natural: DType, wanted: DType) -> bool:
    """Whether Python values of the kind `natural` may become `wanted`: only up the number tower."""
    if natural.is_bool:
        return wanted.is_bool or wanted.is_integer or wanted.is_floating
    if natural.is_integer:
        return wanted.is_numeric or wanted.is_integer or wanted.is_floating
    return wanted.is_complex or (natural.is_floating and wanted.is_floating)


def _out_of_range() -> ValueError:
    return ValueError("Can't convert Python sequence with out-of-range integer to Tensor.")


def _too_deep() -> ValueError:
    return ValueError(f"Can't convert a sequence nested more than {_MAX_RANK} deep to a Tensor.")


def _cannot_convert(value: Any, dtype: DType) -> TypeError:
    return TypeError(f"Cannot convert {value!r:.200} to a tensor of dtype {dtype.name}")
