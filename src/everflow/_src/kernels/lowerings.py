"""XLA's own convolution and pooling, for GPUs and for dtypes that have no tuned kernel.

The functions match those of `portable`, on jax arrays.
"""

from collections.abc import Callable
from typing import Any

from everflow._src.kernels.plan import Shape
from everflow._src.kernels.portable import pixel_counts
from everflow._src.kernels.window import Window


def convolve(images: Any, filters: Any, window: Window) -> Any:
    from jax import lax

    spatial = "DHW"[-len(window.size) :]
    return lax.conv_general_dilated(
        images,
        filters,
        window.strides,
        window.padding,
        rhs_dilation=window.dilations,
        dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
        feature_group_count=images.shape[-1] // filters.shape[-2],
    )


def input_gradient(filters: Any, gradient: Any, images: Shape, window: Window) -> Any:
    return _transposed(lambda values: convolve(values, filters, window), images, gradient)


def filter_gradient(images: Any, gradient: Any, filters: Shape, window: Window) -> Any:
    return _transposed(lambda values: convolve(images, values, window), filters, gradient)


def maximum(images: Any, window: Window, floor: Any) -> Any:
    from jax import lax, numpy

    return _reduce(numpy.fmax(images, floor), floor, lax.max, window)


def maximum_gradient(images: Any, gradient: Any, window: Window) -> Any:
    import jax

    lowest = -jax.numpy.inf
    ordered = jax.numpy.fmax(images, lowest)
    _, backward = jax.vjp(lambda values: _reduce(values, lowest, jax.lax.max, window), ordered)
    return backward(gradient)[0]


def average(images: Any, window: Window) -> Any:
    from jax import lax

    return _reduce(images, 0.0, lax.add, window) / pixel_counts(images.shape, window).astype(images.dtype)


def average_gradient(gradient: Any, images: Shape, window: Window) -> Any:
    return _transposed(lambda values: average(values, window), images, gradient)


def _reduce(images: Any, initial: Any, combine: Callable[[Any, Any], Any], window: Window) -> Any:
    from jax import lax

    padding = ((0, 0), *window.padding, (0, 0))
    return lax.reduce_window(images, initial, combine, (1, *window.size, 1), (1, *window.strides, 1), padding)


def _transposed(linear: Callable[[Any], Any], shape: Shape, gradient: Any) -> Any:
    """The gradient of a linear function's argument, which has `shape`."""
    import jax

    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, gradient.dtype))(gradient)[0]
