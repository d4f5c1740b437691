"""The convolution ops. Each kind has three, and each of the three has the other two as its gradients."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.graph import Node
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import convolution as planners
from everflow._src.kernels.plan import Shape
from everflow._src.kernels.window import Window
from everflow._src.ops import windows
from everflow._src.ops.families import FLOAT, INDEX
from everflow._src.ops.windows import Backend, Dims, Sliding


class _Sizes(NamedTuple):
    """Channels-last sizes. A depthwise filter has those of the grouped filter that it equals."""

    images: Dims
    filters: Dims
    output: Dims


class _GroupAxis(NamedTuple):
    """An axis of tensors of `rank` dimensions, into which an extra leading axis can be folded."""

    axis: int
    rank: int

    def merge(self, stacked: Tensor) -> Any:
        shape = tf.shape(stacked)
        order = [*range(1, self.axis + 1), 0, *range(self.axis + 1, self.rank + 1)]
        return tf.reshape(tf.transpose(stacked, order), self.scaled(shape[1:], shape[0]))

    def split(self, merged: Tensor, count: Any, width: Any) -> Any:
        order = [self.axis, *range(self.axis), *range(self.axis + 1, self.rank + 1)]
        return tf.transpose(tf.reshape(merged, self._replaced(tf.shape(merged), count, width)), order)

    def scaled(self, shape: Any, count: Any) -> Any:
        return self._replaced(shape, shape[self.axis] * count)

    def _replaced(self, shape: Any, *sizes: Any) -> Any:
        return tf.concat([shape[: self.axis], tf.stack(sizes), shape[self.axis + 1 :]], 0)


class Convolution:
    """The ops of one kind of convolution: `forward`, `input_gradient` and `filter_gradient`."""

    def __init__(self, name: str, rank: int, *, depthwise: bool = False, **defaults: Any) -> None:
        self.rank = rank
        self._depthwise = depthwise
        defaults |= {"data_format": windows.DATA_FORMATS[rank][0], "dilations": (1,) * (rank + 2)}
        suffix, sizes_type = ("V2", "Tshape") if rank == 3 else ("", "int32")
        types = {"T": FLOAT | {dtypes.int32} if name == "Conv2D" else FLOAT, "Tshape": INDEX}
        define = functools.partial(Op, types=types, defaults=defaults)
        self.forward = define(
            name,
            "input: T, filter: T -> output: T",
            **windows.kernels(self._forward),
            shape=self._forward_shape,
            batch=self._forward_batch,
            flops=lambda node: self._flops(node, node.inputs[1], node.outputs[0]),
            grad={
                "input": lambda g, input_like, filter, attrs: self._to_input(input_like, filter, g, attrs),
                "filter": lambda g, input, filter_like, attrs: self._to_filter(input, filter_like, g, attrs),
            },
        )
        self.input_gradient = define(
            f"{name}BackpropInput{suffix}",
            f"input_sizes: {sizes_type}, filter: T, out_backprop: T -> output: T",
            **windows.kernels(self._input_gradient),
            static=["input_sizes"],
            shape=self._input_gradient_shape,
            batch=self._input_gradient_batch,
            flops=lambda node: self._flops(node, node.inputs[1], node.inputs[2]),
            grad={
                "filter": lambda g, filter_like, out_backprop, attrs: self._to_filter(
                    g, filter_like, out_backprop, attrs
                ),
                "out_backprop": lambda g, filter, attrs: self.forward(g, filter, **attrs),
            },
        )
        self.filter_gradient = define(
            f"{name}BackpropFilter{suffix}",
            "input: T, filter_sizes: int32, out_backprop: T -> output: T",
            **windows.kernels(self._filter_gradient),
            static=["filter_sizes"],
            shape=self._filter_gradient_shape,
            batch=self._filter_gradient_batch,
            flops=lambda node: self._flops(node, node.outputs[0], node.inputs[2]),
            grad={
                "input": lambda g, input_like, out_backprop, attrs: self._to_input(
                    input_like, g, out_backprop, attrs
                ),
                "out_backprop": lambda g, input, attrs: self.forward(input, g, **attrs),
            },
        )

    def _to_input(self, images: Tensor, filters: Tensor, gradient: Tensor, attrs: Any) -> Any:
        return self.input_gradient(tf.shape(images), filters, gradient, **attrs)

    def _to_filter(self, images: Tensor, filters: Tensor, gradient: Tensor, attrs: Any) -> Any:
        return self.filter_gradient(images, tf.shape(filters), gradient, **attrs)

    def _sizes(
        self, sliding: Sliding, image_shape: Any, filter_shape: Any, output_shape: Any = None
    ) -> _Sizes:
        """Checks that the shapes fit together. They are tuples, or static shapes known in part."""
        images = sliding.dims(image_shape, "input")
        *size, inputs, outputs = windows.dims_of_rank(filter_shape, self.rank + 2, "filter")
        if 0 in size or (inputs == 0 and not self._depthwise):
            raise ValueError(f"a filter's window and input channels cannot be empty, got {filter_shape}.")
        channels = images[-1]
        if self._depthwise:
            if None not in (channels, inputs) and channels != inputs:
                raise ValueError(f"the input has {channels} channels, but the filter is for {inputs}.")
            channels = channels if inputs is None else inputs
            inputs, outputs = 1, None if None in (channels, outputs) else channels * outputs
        elif None not in (channels, inputs):
            _check_groups(channels, inputs, outputs)
        output = sliding.output_dims(images, tuple(size), outputs)
        if output_shape is not None:
            given = sliding.dims(output_shape, "out_backprop")
            output = windows.merged_dims(sliding, output, given, "out_backprop")
        return _Sizes((output[0], *images[1:]), (*size, inputs, outputs), output)

    @functools.lru_cache(256)  # noqa: B019 (the instances live for ever)
    def _geometry(self, sliding: Sliding, *shapes: Shape) -> tuple[_Sizes, Window]:
        sizes = self._sizes(sliding, *shapes)
        return sizes, sliding.window(sizes.images, sizes.filters[:-2])

    def _forward(self, backend: Backend, images: Any, filters: Any, **attrs: Any) -> Any:
        sliding = Sliding.of(self.rank, attrs)
        sizes, window = self._geometry(sliding, images.shape, filters.shape)
        output = backend.compute(
            sizes.output,
            lambda: planners.forward(sizes.images, sizes.filters, window),
            functools.partial(backend.general.convolve, window=window),
            backend.channels_last(sliding, images),
            filters.reshape(sizes.filters),
        )
        return backend.laid_out(sliding, output)

    def _input_gradient(self, backend: Backend, shape: Any, filters: Any, gradient: Any, **attrs: Any) -> Any:
        sliding = Sliding.of(self.rank, attrs)
        shape = self._image_shape(sliding, windows.sizes_in(shape, "input_sizes"), filters, gradient)
        sizes, window = self._geometry(sliding, shape, filters.shape, gradient.shape)
        images = backend.compute(
            sizes.images,
            lambda: planners.input_gradient(sizes.images, sizes.filters, window),
            functools.partial(backend.general.input_gradient, images=sizes.images, window=window),
            filters.reshape(sizes.filters),
            backend.channels_last(sliding, gradient),
        )
        return backend.laid_out(sliding, images)

    def _filter_gradient(self, backend: Backend, images: Any, shape: Any, gradient: Any, **attrs: Any) -> Any:
        sliding = Sliding.of(self.rank, attrs)
        shape = windows.sizes_in(shape, "filter_sizes")
        sizes, window = self._geometry(sliding, images.shape, shape, gradient.shape)
        filters = backend.compute(
            sizes.filters,
            lambda: planners.filter_gradient(sizes.images, sizes.filters, window),
            functools.partial(backend.general.filter_gradient, filters=sizes.filters, window=window),
            backend.channels_last(sliding, images),
            backend.channels_last(sliding, gradient),
        )
        return filters.reshape(shape)

    def _image_shape(self, sliding: Sliding, dims: Any, filters: Any, gradient: Any) -> Any:
        """`input_sizes` in full. In two dimensions it may give only the height and the width."""
        if dims is None or len(dims) != 2 or self.rank != 2:
            return dims
        batch = sliding.dims(gradient.shape, "out_backprop")[0]
        return tuple(sliding.shape((batch, *dims, windows.dims_of_rank(filters.shape, 4, "filter")[2])))

    def _forward_shape(self, images: Tensor, filters: Tensor, **attrs: Any) -> TensorShape:
        sliding = Sliding.of(self.rank, attrs)
        return sliding.shape(self._sizes(sliding, images.shape, filters.shape).output)

    def _input_gradient_shape(self, shape: Tensor, filters: Tensor, gradient: Tensor, **attrs: Any) -> Any:
        sliding = Sliding.of(self.rank, attrs)
        dims = self._image_shape(sliding, static_shape(shape)._dims, filters, gradient)
        return sliding.shape(self._sizes(sliding, dims, filters.shape, gradient.shape).images)

    def _filter_gradient_shape(self, images: Tensor, shape: Tensor, gradient: Tensor, **attrs: Any) -> Any:
        filters = static_shape(shape)
        self._sizes(Sliding.of(self.rank, attrs), images.shape, filters, gradient.shape)
        return filters.with_rank(self.rank + 2)

    # Where the filters differ between elements, each element becomes a group of channels.

    def _forward_batch(self, batch: Batch, images: Tensor, filters: Tensor, **attrs: Any) -> Any:
        if not batch.mapped[1]:
            return windows.over_batch_axes(lambda x: self.forward(x, filters, **attrs), [images], 2)
        channels, outputs = self._group_axes(attrs)
        grouped = self.forward(channels.merge(batch.stacked(0)), outputs.merge(filters), **attrs)
        width = tf.shape(filters)[-1] * (tf.shape(filters)[-2] if self._depthwise else 1)
        return channels.split(grouped, batch.size, width)

    def _input_gradient_batch(
        self, batch: Batch, shape: Tensor, filters: Tensor, gradient: Tensor, **attrs: Any
    ) -> Any:
        if batch.mapped[0] or shape.shape != [self.rank + 2]:
            return NotImplemented
        if not batch.mapped[1]:
            return windows.over_batch_axes(
                lambda g: self.input_gradient(windows.with_batch_size(shape, g), filters, g, **attrs),
                [gradient],
                2,
            )
        channels, outputs = self._group_axes(attrs)
        shape = tf.cast(shape, dtypes.int32)
        inputs = channels.scaled(shape, batch.size), outputs.merge(filters), channels.merge(batch.stacked(2))
        return channels.split(self.input_gradient(*inputs, **attrs), batch.size, shape[channels.axis])

    def _filter_gradient_batch(
        self, batch: Batch, images: Tensor, shape: Tensor, gradient: Tensor, **attrs: Any
    ) -> Any:
        if batch.mapped[1]:
            return NotImplemented
        channels, outputs = self._group_axes(attrs)
        images, gradient = channels.merge(batch.stacked(0)), channels.merge(batch.stacked(2))
        grouped = self.filter_gradient(images, outputs.scaled(shape, batch.size), gradient, **attrs)
        return outputs.split(grouped, batch.size, shape[outputs.axis])

    def _group_axes(self, attrs: Any) -> tuple[_GroupAxis, _GroupAxis]:
        """The axis of the images, and that of the filters, along which groups lie."""
        last = self.rank + 1
        channels = 1 if Sliding.of(self.rank, attrs).channels_first else last
        return _GroupAxis(channels, last + 1), _GroupAxis(last - 1 if self._depthwise else last, last + 1)

    def _flops(self, node: Node, filters: Tensor, output: Tensor) -> float:
        pixels = Sliding.of(self.rank, node.attrs).dims(output.shape, "output")[:-1]
        return 2.0 * math.prod(size or 1 for size in pixels) * (filters.shape.num_elements() or 1)


def _check_groups(channels: int, inputs: int, outputs: int | None) -> None:
    if channels == outputs == 0:
        return
    if channels % inputs or not channels:
        raise ValueError(
            f"input depth must be evenly divisible by filter depth: the input has {channels} channels, and "
            f"the filter is for {inputs}. Filters are [*window, in, out]."
        )
    if outputs is not None and outputs % (channels // inputs):
        raise ValueError(
            f"the filter's {outputs} outputs cannot be shared between {channels // inputs} groups."
        )


PLANAR = Convolution("Conv2D", 2, use_cudnn_on_gpu=True, explicit_paddings=())
DEPTHWISE = Convolution("DepthwiseConv2dNative", 2, depthwise=True, explicit_paddings=())
VOLUMETRIC = Convolution("Conv3D", 3)
