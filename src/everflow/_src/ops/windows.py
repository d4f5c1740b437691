"""What convolution and pooling ops share: their attributes, their geometry and the choice of kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.lowering import Lowering
from everflow._src.core.op import Rule
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import host, lowerings, native, portable
from everflow._src.kernels.plan import Plan, Shape
from everflow._src.kernels.window import Window

Dims = tuple[Any, ...]  # sizes, of which any may be None

DATA_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}
"""For each number of spatial axes, the layouts with channels last and with channels first."""

_HALF = (dtypes.float16.numpy, dtypes.bfloat16.numpy)


class Sliding(NamedTuple):
    """How a window moves, from an op's attributes. Each tuple has an entry for each spatial axis."""

    channels_first: bool
    strides: Shape
    dilations: Shape
    # None for SAME padding, which depends on the sizes.
    padding: tuple[tuple[int, int], ...] | None

    @staticmethod
    def of(rank: int, attrs: Mapping[str, Any]) -> Sliding:
        """Checks the attributes of an op with `rank` spatial axes."""
        dilations = attrs.get("dilations", (1,) * (rank + 2))
        explicit = attrs.get("explicit_paddings") or attrs.get("_explicit_paddings", ())
        return _sliding(rank, attrs["data_format"], attrs["strides"], dilations, attrs["padding"], explicit)

    def dims(self, shape: TensorShape | Shape, name: str) -> Dims:
        """The sizes of the images called `name`, with the channels moved to the end."""
        dims = dims_of_rank(shape, len(self.strides) + 2, name)
        return (dims[0], *dims[2:], dims[1]) if self.channels_first else dims

    def shape(self, dims: Dims) -> TensorShape:
        """The inverse of `dims`."""
        return TensorShape.of((dims[0], dims[-1], *dims[1:-1]) if self.channels_first else dims)

    def output_dims(self, images: Dims, size: Dims, channels: int | None) -> Dims:
        sizes = (self._output_length(axis, length, size[axis]) for axis, length in enumerate(images[1:-1]))
        return (images[0], *sizes, channels)

    def window(self, images: Shape, size: Shape) -> Window:
        window = Window(size, self.strides, self.dilations, self.padding or ())
        if self.padding is not None:
            return window
        padding = []
        for length, span, stride in zip(images[1:-1], window.spans, self.strides, strict=True):
            total = max(0, span - (length % stride or stride))
            padding.append((total // 2, total - total // 2))
        return window._replace(padding=tuple(padding))

    def _output_length(self, axis: int, length: int | None, size: int | None) -> int | None:
        stride = self.strides[axis]
        if length is None:
            return None
        if self.padding is None:
            return -(-length // stride)
        if size is None:
            return None
        span, padded = (size - 1) * self.dilations[axis] + 1, length + sum(self.padding[axis])
        # TensorFlow gives an empty result for a window that is only a little too large.
        if span - padded >= 2 * stride:
            raise ValueError(
                f"the output size would be negative: along spatial axis {axis} the window spans {span} "
                f"pixels, and the input has {padded}. Use a smaller window or SAME padding."
            )
        return max(0, (padded - span) // stride + 1)


@functools.lru_cache(256)
def _sliding(
    rank: int, data_format: str, strides: Shape, dilations: Shape, padding: str, explicit: Shape
) -> Sliding:
    if data_format not in DATA_FORMATS[rank]:
        raise ValueError(f"`data_format` must be one of {DATA_FORMATS[rank]}, got {data_format!r}.")
    if padding not in ("SAME", "VALID", "EXPLICIT"):
        raise ValueError(f"`padding` must be 'SAME', 'VALID' or a list of pairs, got {padding!r}.")
    channels_first = data_format.startswith("NC")
    pairs = None if padding == "SAME" else ((0, 0),) * rank
    if padding == "EXPLICIT":
        if len(explicit) != 2 * (rank + 2) or min(explicit) < 0:
            raise ValueError(
                f"`padding` must be {rank + 2} pairs of sizes of 0 or more, got {list(explicit)}."
            )
        pairs, others = _split_axes(tuple(zip(explicit[::2], explicit[1::2], strict=True)), channels_first)
        if others != ((0, 0), (0, 0)):
            raise ValueError(f"the batch and channel axes cannot be padded, got {list(explicit)}.")
    return Sliding(
        channels_first,
        spatial_entries("strides", strides, rank, channels_first),
        spatial_entries("dilations", dilations, rank, channels_first),
        pairs,
    )


def _split_axes(values: Dims, channels_first: bool) -> tuple[Dims, Dims]:
    """The entries for the spatial axes, and those for the batch and the channels."""
    return (values[2:], values[:2]) if channels_first else (values[1:-1], (values[0], values[-1]))


def spatial_entries(name: str, values: Shape, rank: int, channels_first: bool) -> Shape:
    """Checks an attribute that has an entry for every axis, and keeps the spatial ones."""
    if len(values) != rank + 2 or not all(0 < value < 2**31 for value in values):
        raise ValueError(f"`{name}` must be {rank + 2} positive 32-bit integers, got {list(values)}.")
    spatial, others = _split_axes(values, channels_first)
    if others != (1, 1):
        message = f"`{name}` must be 1 on the batch and channel axes, got {list(values)}."
        raise errors.fail(errors.UnimplementedError, message)
    return spatial


def dims_of_rank(shape: TensorShape | Shape, rank: int, name: str) -> Dims:
    dims = shape._dims if isinstance(shape, TensorShape) else shape
    if dims is None:
        return (None,) * rank
    if len(dims) != rank:
        raise ValueError(f"`{name}` must be {rank}-dimensional, got shape {list(dims)}.")
    return dims


def merged_dims(sliding: Sliding, expected: Dims, given: Dims, name: str) -> Dims:
    """What is known of the sizes of `name`. Raises ValueError if they are not the expected ones."""
    wanted, found = sliding.shape(expected), sliding.shape(given)
    if not wanted.is_compatible_with(found):
        raise ValueError(
            f"the other inputs imply that `{name}` has shape {wanted}, but it has shape {found}."
        )
    return tuple(a if b is None else b for a, b in zip(expected, given, strict=True))


def sizes_in(vector: Any, name: str) -> Shape:
    """The sizes that a shape input holds."""
    if vector.ndim != 1 or (vector < 0).any():
        raise ValueError(f"`{name}` must be a vector of sizes of 0 or more, got {vector.tolist()}.")
    return tuple(vector.tolist())


class Backend:
    """Where a kernel runs: on NumPy at once, or in the XLA program that `cx` is lowering."""

    def __init__(self, cx: Lowering | None) -> None:
        self._cx = cx
        self.xp: Any = np if cx is None else cx.jnp
        self.general: Any = portable if cx is None else lowerings

    def channels_last(self, sliding: Sliding, images: Any) -> Any:
        return self.xp.moveaxis(images, 1, -1) if sliding.channels_first else images

    def laid_out(self, sliding: Sliding, images: Any) -> Any:
        """The inverse of `channels_last`."""
        return self.xp.moveaxis(images, -1, 1) if sliding.channels_first else images

    def compute(
        self, shape: Shape, plan: Callable[[], Plan], general: Callable[..., Any], *inputs: Any
    ) -> Any:
        """A result of `shape`, from the tuned kernel if it applies and otherwise from `general`."""
        dtype = inputs[0].dtype
        if 0 in shape or any(array.size == 0 for array in inputs):
            return self.xp.zeros(shape, dtype)
        if self._cx is not None and self._cx.platform != "cpu":
            return general(*inputs)
        if dtype in _HALF:
            widened = [array.astype(np.float32) for array in inputs]
            return self.compute(shape, plan, general, *widened).astype(dtype)
        if dtype == np.float32 and self._cx is None and host.supported():
            return native.run(plan(), *inputs)
        if dtype == np.float32 and self._cx is not None and self._cx.has_kernels:
            return self._cx.run_plan(plan(), *inputs)
        return general(*inputs)


_NUMPY = Backend(None)


def kernels(kernel: Rule) -> dict[str, Any]:
    """An op's `numpy` and `xla` rules from one `kernel(backend, *values, **attrs)`."""
    return {
        "numpy": functools.partial(kernel, _NUMPY),
        "xla": lambda cx, *values, **attrs: kernel(Backend(cx), *values, **attrs),
    }


def over_batch_axes(apply: Callable[..., Tensor], images: Sequence[Tensor], count: int) -> Any:
    """Applies a function of batches to `images` whose first `count` axes are all batch axes."""
    leading = tf.shape(images[0])[:count]
    size = tf.reduce_prod(leading, keepdims=True)
    result = apply(*(tf.reshape(x, tf.concat([size, tf.shape(x)[count:]], 0)) for x in images))
    return tf.reshape(result, tf.concat([leading, tf.shape(result)[1:]], 0))


def with_batch_size(sizes: Tensor, images: Tensor) -> Any:
    """The shape vector `sizes` with the batch size of `images`."""
    return tf.concat([tf.shape(images, sizes.dtype)[:1], sizes[1:]], 0)
