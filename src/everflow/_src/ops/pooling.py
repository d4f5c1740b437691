"""The max and average pooling ops in two and three dimensions, with their gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, Rule
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import pooling as planners
from everflow._src.kernels import portable
from everflow._src.kernels.plan import Shape
from everflow._src.kernels.window import Window
from everflow._src.ops import windows
from everflow._src.ops.families import FLOAT, SIGNED
from everflow._src.ops.windows import Backend, Dims, Sliding


class _Geometry(NamedTuple):
    """A pooling's attributes with its channels-last sizes, which may be known only in part."""

    sliding: Sliding
    size: Shape
    images: Dims
    output: Dims

    @property
    def window(self) -> Window:
        return self.sliding.window(self.images, self.size)

    def check(self, expected: Dims, shape: TensorShape | Shape, name: str) -> Dims:
        return windows.merged_dims(self.sliding, expected, self.sliding.dims(shape, name), name)


def _geometry(rank: int, shape: TensorShape | Shape, attrs: Mapping[str, Any]) -> _Geometry:
    sliding = Sliding.of(rank, attrs)
    size = windows.spatial_entries("ksize", attrs["ksize"], rank, sliding.channels_first)
    if sliding.padding and any(
        max(pair) >= length for pair, length in zip(sliding.padding, size, strict=True)
    ):
        raise ValueError(f"the padding {list(sliding.padding)} must be smaller than the window {list(size)}.")
    images = sliding.dims(shape, "input")
    return _Geometry(sliding, size, images, sliding.output_dims(images, size, images[-1]))


def _pooled_shape(rank: int, images: Tensor, **attrs: Any) -> TensorShape:
    geometry = _geometry(rank, images.shape, attrs)
    return geometry.sliding.shape(geometry.output)


def _batched(op: Op) -> Rule:
    """The batching rule of an op whose inputs are all batches of images."""

    def rule(batch: Batch, *inputs: Tensor, **attrs: Any) -> Any:
        stacked = [batch.stacked(index) for index in range(len(inputs))]
        return windows.over_batch_axes(functools.partial(op, **attrs), stacked, 2)

    return rule


def _floor(dtype: np.dtype[Any], rank: int) -> Any:
    """What TensorFlow starts a maximum from, which is the result for a window of NaNs."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min
    return float(ml_dtypes.finfo(dtype).min) if rank == 2 else -np.inf


def _maximum(rank: int, backend: Backend, images: Any, **attrs: Any) -> Any:
    geometry = _geometry(rank, images.shape, attrs)
    window, floor = geometry.window, _floor(images.dtype, rank)
    output = backend.compute(
        geometry.output,
        lambda: planners.maximum(geometry.images, window, floored=rank == 2),
        lambda values: backend.general.maximum(values, window, np.array(floor, values.dtype)),
        backend.channels_last(geometry.sliding, images),
    )
    if output.dtype.itemsize == 2:
        # Half precision is pooled as float32, whose floor rounds to -inf.
        output = backend.xp.maximum(output, np.array(floor, output.dtype))
    return backend.laid_out(geometry.sliding, output)


def _checked_gradient(rank: int, images: Any, maxima: Any, gradient: Any, attrs: Any) -> _Geometry:
    geometry = _geometry(rank, images.shape, attrs)
    geometry.check(geometry.output, maxima.shape, "orig_output")
    geometry.check(geometry.output, gradient.shape, "grad")
    return geometry


def _maximum_gradient(rank: int, backend: Backend, *inputs: Any, **attrs: Any) -> Any:
    geometry = _checked_gradient(rank, inputs[0], inputs[1], inputs[2], attrs)
    images, maxima, gradient = (backend.channels_last(geometry.sliding, array) for array in inputs)
    window = geometry.window
    if rank == 3:
        images, maxima = images.astype(gradient.dtype), maxima.astype(gradient.dtype)
        result = portable.tied_maximum_gradient(backend.xp, images, maxima, gradient, window)
    else:
        result = backend.compute(
            geometry.images,
            lambda: planners.maximum_gradient(geometry.images, window),
            functools.partial(backend.general.maximum_gradient, window=window),
            images,
            gradient,
        )
    return backend.laid_out(geometry.sliding, result)


def _maximum_gradient_shape(rank: int, images: Tensor, maxima: Tensor, gradient: Tensor, **attrs: Any) -> Any:
    geometry = _checked_gradient(rank, images, maxima, gradient, attrs)
    return geometry.sliding.shape(geometry.images)


def _checked_selection(rank: int, images: Any, maxima: Any, values: Any, attrs: Any) -> _Geometry:
    geometry = _geometry(rank, images.shape, attrs)
    geometry.check(geometry.images, values.shape, "grad")
    return geometry._replace(output=geometry.check(geometry.output, maxima.shape, "orig_output"))


def _at_maximum(rank: int, backend: Backend, *inputs: Any, **attrs: Any) -> Any:
    geometry = _checked_selection(rank, inputs[0], inputs[1], inputs[2], attrs)
    images, maxima, values = (backend.channels_last(geometry.sliding, array) for array in inputs)
    result = portable.at_maximum(backend.xp, images, maxima, values, geometry.window)
    return backend.laid_out(geometry.sliding, result)


def _at_maximum_shape(rank: int, images: Tensor, maxima: Tensor, values: Tensor, **attrs: Any) -> TensorShape:
    geometry = _checked_selection(rank, images, maxima, values, attrs)
    return geometry.sliding.shape(geometry.output)


def _selection_gradients(transpose: Callable[..., Any]) -> dict[str, Rule]:
    """The rules of an op that moves `grad` to or from the maxima, where `transpose` moves it back."""
    return {
        "orig_input": lambda orig_input_like: tf.zeros(tf.shape(orig_input_like), orig_input_like.dtype),
        "orig_output": lambda orig_output_like: tf.zeros(tf.shape(orig_output_like), orig_output_like.dtype),
        "grad": lambda g, orig_input, orig_output, attrs: transpose(orig_input, orig_output, g, **attrs),
    }


def _renamed(op: Op, old: str, new: str) -> Callable[..., Any]:
    """Calls `op` with the attribute `old`, if there is one, under the name `new`."""
    return lambda *inputs, **attrs: op(*inputs, **{new if k == old else k: v for k, v in attrs.items()})


def _define_max_pool(name: str, rank: int) -> Op:
    layout = {"data_format": windows.DATA_FORMATS[rank][0]}
    defaults = {**layout, "explicit_paddings": ()} if rank == 2 else layout
    original = "T" if rank == 2 else "TInput"
    forward = Op(
        name,
        "input: T -> output: T",
        types={"T": FLOAT | SIGNED | {dtypes.uint8, dtypes.uint16} if rank == 2 else FLOAT},
        defaults=defaults,
        **windows.kernels(functools.partial(_maximum, rank)),
        shape=functools.partial(_pooled_shape, rank),
        grad=lambda g, input, output, attrs: gradient(input, output, g, **attrs),
    )
    gradient = Op(
        f"{name}Grad",
        f"orig_input: {original}, orig_output: {original}, grad: T -> output: T",
        types={"T": FLOAT, "TInput": FLOAT},
        defaults=defaults,
        **windows.kernels(functools.partial(_maximum_gradient, rank)),
        shape=functools.partial(_maximum_gradient_shape, rank),
    )
    second_gradient = Op(
        f"{name}GradGrad",
        "orig_input: T, orig_output: T, grad: T -> output: T",
        types={"T": FLOAT},
        defaults=layout,
        **windows.kernels(functools.partial(_at_maximum, rank)),
        shape=functools.partial(_at_maximum_shape, rank),
    )
    # TensorFlow's second gradient has no attribute for explicit padding, so there it is one of ours.
    gradient.grad = _selection_gradients(_renamed(second_gradient, "explicit_paddings", "_explicit_paddings"))
    second_gradient.grad = _selection_gradients(_renamed(gradient, "_explicit_paddings", "explicit_paddings"))
    for op in (forward, gradient, second_gradient):
        op.batch = _batched(op)
    return forward


def _average(rank: int, backend: Backend, images: Any, **attrs: Any) -> Any:
    geometry = _geometry(rank, images.shape, attrs)
    window = geometry.window
    output = backend.compute(
        geometry.output,
        lambda: planners.average(geometry.images, window),
        functools.partial(backend.general.average, window=window),
        backend.channels_last(geometry.sliding, images),
    )
    return backend.laid_out(geometry.sliding, output)


def _average_gradient(rank: int, backend: Backend, shape: Any, gradient: Any, **attrs: Any) -> Any:
    geometry = _geometry(rank, windows.sizes_in(shape, "orig_input_shape"), attrs)
    geometry.check(geometry.output, gradient.shape, "grad")
    window = geometry.window
    result = backend.compute(
        geometry.images,
        lambda: planners.average_gradient(geometry.images, window),
        functools.partial(backend.general.average_gradient, images=geometry.images, window=window),
        backend.channels_last(geometry.sliding, gradient),
    )
    return backend.laid_out(geometry.sliding, result)


def _average_gradient_shape(rank: int, shape: Tensor, gradient: Tensor, **attrs: Any) -> TensorShape:
    geometry = _geometry(rank, static_shape(shape), attrs)
    geometry.check(geometry.output, gradient.shape, "grad")
    return geometry.sliding.shape(geometry.images)


def _define_average_pool(name: str, rank: int) -> Op:
    def gradient_batch(batch: Batch, shape: Tensor, upstream: Tensor, **attrs: Any) -> Any:
        if batch.mapped[0]:
            return NotImplemented
        return windows.over_batch_axes(
            lambda g: gradient(windows.with_batch_size(shape, g), g, **attrs), [upstream], 2
        )

    define = functools.partial(
        Op, types={"T": FLOAT}, defaults={"data_format": windows.DATA_FORMATS[rank][0]}
    )
    forward = define(
        name,
        "value: T -> output: T" if rank == 2 else "input: T -> output: T",
        **windows.kernels(functools.partial(_average, rank)),
        shape=functools.partial(_pooled_shape, rank),
    )
    gradient = define(
        f"{name}Grad",
        "orig_input_shape: int32, grad: T -> output: T",
        **windows.kernels(functools.partial(_average_gradient, rank)),
        static=["orig_input_shape"],
        shape=functools.partial(_average_gradient_shape, rank),
        grad={"grad": lambda g, attrs: forward(g, **attrs)},
        batch=gradient_batch,
    )
    if rank == 2:
        forward.grad = lambda g, value_like, attrs: gradient(tf.shape(value_like), g, **attrs)
    else:
        forward.grad = lambda g, input_like, attrs: gradient(tf.shape(input_like), g, **attrs)
    forward.batch = _batched(forward)
    return forward


MaxPool = _define_max_pool("MaxPool", 2)
MaxPool3D = _define_max_pool("MaxPool3D", 3)
AvgPool = _define_average_pool("AvgPool", 2)
AvgPool3D = _define_average_pool("AvgPool3D", 3)
