"""Tensors: eager ones hold a value, symbolic ones stand for an output of a graph node."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from everflow._src.core import dtypes, errors, recognition
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.handles import Opaque
from everflow._src.core.shapes import TensorShape

if TYPE_CHECKING:
    from everflow._src.core.graph import Graph, Node

HOST_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"


class Reference:
    """A hashable stand-in for a tensor or variable, equal by identity."""

    __slots__ = ("_target",)

    def __init__(self, target: Any) -> None:
        self._target = target

    def deref(self) -> Any:
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._target is self._target

    def __lt__(self, other: Reference) -> bool:
        """Any fixed order will do: the keys of a dict are sorted when a nest is flattened."""
        return id(self._target) < id(other._target) if isinstance(other, Reference) else NotImplemented

    def __hash__(self) -> int:
        return id(self._target)

    def __repr__(self) -> str:
        return f"<Reference wrapping {self._target!r}>"


class Operand(recognition.Tensor):
    """What tensors and variables share. `ops/operators.py` attaches the arithmetic."""

    __slots__ = ()
    __array_priority__ = 100  # so that `array + tensor` is a tensor

    def ref(self) -> Reference:
        """A hashable reference, for use in sets and as a dict key."""
        return Reference(self)

    experimental_ref = ref

    def __hash__(self) -> int:
        kind = "Tensor" if isinstance(self, Tensor) else "Variable"
        raise TypeError(f"{kind} is unhashable. Instead, use {kind.lower()}.ref() as the key.")

    if TYPE_CHECKING:

        def _binary(self, other: Any) -> Any: ...
        def _unary(self) -> Any: ...
        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _binary
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _binary
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __matmul__ = __rmatmul__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = _binary
        __neg__ = __abs__ = __invert__ = _unary


@export("Tensor")
class Tensor(Operand):
    """An immutable array with a dtype and a shape."""

    # `_mark` is 0 until a tape watches the tensor. Tapes refer to marks, so they keep no tensor alive.
    __slots__ = ("__dict__", "__weakref__", "_mark", "dtype")
    dtype: DType
    _mark: int

    OVERLOADABLE_OPERATORS = frozenset(
        [f"__{name}__" for name in ("lt", "le", "gt", "ge", "ne", "eq", "getitem", "invert", "neg", "abs")]
        + [
            f"__{side}{name}__"
            for name in (
                "add",
                "sub",
                "mul",
                "div",
                "truediv",
                "floordiv",
                "mod",
                "and",
                "or",
                "xor",
                "pow",
                "matmul",
            )
            for side in ("", "r")
        ]
    )

    @property
    def shape(self) -> TensorShape:
        """The sizes, as far as they are known without running anything."""
        raise NotImplementedError

    @property
    def ndim(self) -> int | None:
        """The rank, or None if tracing does not know it."""
        return self.shape.rank

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Checks the static shape against `shape`, and refines it with what that adds."""
        if not self.shape.is_compatible_with(shape):
            raise ValueError(f"Tensor's shape {self.shape} is not compatible with supplied shape {shape}.")

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        raise NotImplementedError

    # Libraries copy these three methods, by name, into classes that act as tensors.
    def __nonzero__(self) -> bool:
        return bool(self)

    def __bool__(self) -> bool:
        self._disallow("Using a symbolic `tf.Tensor` as a Python `bool`")

    def _disallow(self, action: str) -> NoReturn:
        raise errors.OperatorNotAllowedInGraphError(
            f"{action} is not allowed: {self!r} has no value while it is traced. AutoGraph converts "
            "`if`, `while` and `for` only where it is on and can read the function's source. "
            "Otherwise use `tf.cond` or `tf.while_loop`."
        )

    if TYPE_CHECKING:

        def numpy(self) -> Any: ...


class EagerTensor(Tensor):
    """A tensor with a value: a NumPy array or scalar that nobody writes to, or an `Opaque`."""

    __slots__ = ("_value",)
    _value: Any
    device_value: Any = None  # the jax array, in tensors that came from a compiled step

    @property
    def shape(self) -> TensorShape:
        """The sizes, all of which are known."""
        return TensorShape.of(self._value.shape)

    @property
    def device(self) -> str:
        """The device of the op that made this tensor."""
        return HOST_DEVICE

    @property
    def backing_device(self) -> str:
        """The device whose memory holds the value."""
        return HOST_DEVICE

    @property
    def _dims(self) -> tuple[int, ...]:
        return self._value.shape

    def _array(self) -> Any:
        value = self._value
        if isinstance(value, Opaque):
            message = f"A tensor of dtype {self.dtype.name} has no NumPy value."
            raise errors.fail(errors.InvalidArgumentError, message)
        return value

    def numpy(self) -> Any:
        """A copy of the value: an array, or a scalar for rank 0."""
        if isinstance(value := self._value, np.generic):
            return value
        value = self._array()
        return value.copy() if value.shape else value[()]

    _numpy = numpy  # the name that TensorFlow Datasets calls

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.array(self._array(), dtype=dtype, copy=copy or None)
        if array is self._value:
            array = array.view()
            array.flags.writeable = False
        return array

    def __buffer__(self, flags: int) -> memoryview:
        """A read-only view, for `memoryview(tensor)` on Python 3.12 and later."""
        array = np.asarray(self._array())
        if array.dtype.kind not in "biufc" or array.dtype.isbuiltin == 2:  # 2 is a type from ml_dtypes
            raise BufferError(f"A tensor of dtype {self.dtype.name} has no buffer. Use `.numpy()`.")
        return np.asarray(array, order="C").data.toreadonly()

    def __dlpack__(self, **options: Any) -> Any:
        # A consumer may write to what it gets, so it gets a copy.
        if options.pop("copy", None) is False:
            raise BufferError("Tensors are immutable, so their memory is only exported as a copy.")
        return np.array(self._array()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __len__(self) -> int:
        if not self._dims:
            raise TypeError("Scalar tensor has no `len()`")
        return self._dims[0]

    def __iter__(self) -> Iterator[Any]:
        if not self._dims:
            raise TypeError("Cannot iterate over a scalar tensor.")
        return super().__iter__()

    def __bool__(self) -> bool:
        value = self._array()
        return bool(value.size and value)

    def __int__(self) -> int:
        return int(self._array())

    def __float__(self) -> float:
        return float(self._array())

    def __complex__(self) -> complex:
        return complex(self._array())

    def __index__(self) -> int:
        return operator.index(self._array())

    def __copy__(self) -> EagerTensor:
        return self

    def __deepcopy__(self, memo: Any) -> EagerTensor:
        return self

    def __reduce__(self) -> Any:
        return wrap, (self._array(), self.dtype)

    def __format__(self, spec: str) -> str:
        if isinstance(self._value, Opaque):
            return str(self)
        return format(self.numpy(), spec)

    def __str__(self) -> str:
        return f"tf.Tensor({value_text(self, str)}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        label = "value" if isinstance(self._value, Opaque) else "numpy"
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, {label}={value_text(self, repr)}>"

    def _graph_only(self) -> NoReturn:
        """Raises `AttributeError`: only traced tensors have this."""
        raise AttributeError("An eager tensor has no name, op or graph: those belong to traced tensors.")

    name = op = graph = value_index = property(_graph_only)

    def eval(self, feed_dict: Any = None, session: Any = None) -> NoReturn:
        """Raises `NotImplementedError`: only a graph's tensors are evaluated in a session."""
        raise NotImplementedError("eval is not supported when eager execution is enabled. Use `.numpy()`.")


class DeviceTensor(EagerTensor):
    """An eager tensor whose value is a jax array. The host view is made when it is first read."""

    __slots__ = ("_host_value", "device_value")

    def __init__(self, array: Any, dtype: DType) -> None:
        self.device_value = array
        self._host_value: np.ndarray | None = None
        self.dtype = dtype
        self._mark = 0

    @property
    def _value(self) -> np.ndarray:  # type: ignore[override]
        if self._host_value is None:
            self._host_value = np.asarray(self.device_value)
        return self._host_value

    @property
    def _dims(self) -> tuple[int, ...]:
        return self.device_value.shape

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self.device_value.shape)

    @property
    def backing_device(self) -> str:
        place = self.device_value.device
        return HOST_DEVICE if place.platform == "cpu" else HOST_DEVICE.replace("CPU:0", f"GPU:{place.id}")

    device = backing_device


class SymbolicTensor(Tensor):
    """An output of a graph node."""

    __slots__ = ("_handle", "_known", "_known_mask", "_shape", "op", "value_index")

    def __init__(self, node: Node, index: int, dtype: DType, shape: TensorShape, handle: Any = None) -> None:
        self.op = node
        self.value_index = index
        self.dtype = dtype
        self._mark = 0
        self._shape = shape
        self._handle = handle
        self._known: Any = None  # the value, where tracing could work it out
        self._known_mask: Any = None  # which of its elements, where only some are known

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    @property
    def device(self) -> str:
        return self.op.device

    def consumers(self) -> list[Node]:
        """The operations that take this tensor, once for each use."""
        return [node for node in self.graph.nodes for tensor in node.inputs if tensor is self]

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The value that `session`, or else the default one, computes for it."""
        return self.graph._run_in(session, self, feed_dict)

    def set_shape(self, shape: Any) -> None:
        super().set_shape(shape)
        self._shape = self._shape.merge_with(shape)

    def __len__(self) -> int:
        if self._shape.rank == 0:
            raise TypeError("Scalar tensor has no `len()`")
        if self._shape.rank is None or self._shape[0] is None:
            raise TypeError(f"len() of {self!r} is not known while tracing. Use `tf.shape(x)[0]`.")
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        if self._shape.rank == 0:
            raise TypeError("Cannot iterate over a scalar tensor.")
        if self._shape.rank is None or self._shape[0] is None:
            self._disallow("Iterating over a symbolic `tf.Tensor` of unknown length")
        return super().__iter__()

    def __int__(self) -> int:
        # `tf.get_static_value` knows more than TensorFlow's, and libraries take an answer to mean this works.
        if self._known is None or self._known_mask is not None:
            raise TypeError(f"int() of {self!r} is not known while tracing. Use `tf.cast`.")
        return int(self._known)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise NotImplementedError(
            f"Cannot convert a symbolic tf.Tensor ({self.name}) to a numpy array: it has no value while "
            "it is traced. Use TensorFlow ops on it, or `tf.numpy_function`."
        )

    def __copy__(self) -> SymbolicTensor:
        return self

    def __str__(self) -> str:
        shape = "" if self._shape.rank is None else f", shape={self._shape}"
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype.name})'

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}' shape={self._shape} dtype={self.dtype.name}>"


def wrap(value: Any, dtype: DType | None = None) -> EagerTensor:
    """A tensor that shares `value`, which nobody may write to afterwards."""
    tensor = EagerTensor()
    tensor._value = value
    tensor.dtype = dtypes.BY_NUMPY[value.dtype] if dtype is None else dtype
    tensor._mark = 0
    return tensor


def handle_of(tensor: Tensor) -> Any:
    """What is statically known of a resource's or variant's contents, or None."""
    if isinstance(tensor, SymbolicTensor):
        return tensor._handle
    if tensor.dtype is dtypes.resource or tensor.dtype is dtypes.variant:
        return getattr(tensor._value, "handle", None)  # type: ignore[attr-defined]
    return None


def value_text(tensor: EagerTensor, show: Any) -> str:
    """The value as `str` or `repr` shows it inside a tensor's own text."""
    if isinstance(tensor._value, Opaque):
        return f"<{type(tensor._value).__name__}>"
    value = tensor._value if tensor._dims else tensor._value[()]
    text = show(value.item() if show is repr and isinstance(value, np.generic) else value)
    return "\n" + text if "\n" in text else text
