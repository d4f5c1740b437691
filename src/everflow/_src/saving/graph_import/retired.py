"""Op types that published models use, and that no function of TensorFlow 2.21 makes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.random_stateless import Algorithm
from everflow._src.ops.tensor_list import encoded_shape
from everflow._src.saving.graph_import import catalog
from everflow._src.saving.graph_import.catalog import UNKNOWN_SHAPE, alias, composition, own
from everflow._src.saving.graph_import.composed import distorted_box

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site

alias("CheckNumericsV2", "CheckNumerics")
alias("ScatterNdNonAliasingAdd", "TensorScatterAdd")


@composition("NonMaxSuppressionV2")
def _suppress(boxes: Tensor, scores: Tensor, most: Tensor, overlap: Tensor) -> Any:
    return own("NonMaxSuppressionV3")(boxes, scores, most, overlap, tf.constant(-math.inf, overlap.dtype))


@composition("NonMaxSuppression")
def _suppress_above(boxes: Tensor, scores: Tensor, most: Tensor, *, iou_threshold: float = 0.5) -> Any:
    return _suppress(boxes, scores, most, tf.constant(iou_threshold))


@composition("NonMaxSuppressionV4", "selected_indices valid_outputs")
def _suppress_padded(
    boxes: Tensor, scores: Tensor, most: Tensor, *thresholds: Tensor, pad_to_max_output_size: bool = False
) -> Any:
    limits = [tf.cast(limit, boxes.dtype) for limit in (*thresholds, 0.0)]
    found = own("NonMaxSuppressionV5")(
        boxes, scores, most, *limits, pad_to_max_output_size=pad_to_max_output_size
    )
    return [found[0], found[2]]


@composition("ImageProjectiveTransformV2", unused="dtype")
def _transform(*inputs: Tensor, interpolation: str, fill_mode: str = "CONSTANT") -> Any:
    return own("ImageProjectiveTransformV3")(*inputs, 0.0, interpolation=interpolation, fill_mode=fill_mode)


def _distorted_box(size: Tensor, boxes: Tensor, *, min_object_covered: float = 0.1, **attrs: Any) -> Any:
    return distorted_box(size, boxes, min_object_covered, **attrs)


_BOX_ATTRS = catalog.keyword_parameters(distorted_box) | catalog.keyword_parameters(_distorted_box)
catalog.add(
    "SampleDistortedBoundingBox",
    catalog.Entry(_distorted_box, _BOX_ATTRS, outputs=("begin", "size", "bboxes")),
)


@composition("FusedPadConv2D")
def _padded_conv(
    x: Tensor, paddings: Tensor, filters: Tensor, *, mode: str, strides: Any, padding: str
) -> Any:
    return tf.nn.conv2d(tf.pad(x, paddings, mode), filters, list(strides), padding)


@composition("FusedResizeAndPadConv2D")
def _resized_conv(
    x: Tensor,
    size: Tensor,
    *rest: Tensor,
    mode: str,
    strides: Any,
    padding: str,
    resize_align_corners: bool = False,
) -> Any:
    resized = tf.cast(own("ResizeBilinear")(x, size, align_corners=resize_align_corners), x.dtype)
    return _padded_conv(resized, *rest, mode=mode, strides=strides, padding=padding)


@composition("BoostedTreesBucketize", unused="num_features")
def _quantile_buckets(*inputs: Tensor) -> Any:
    """What TensorFlow Transform's `bucketize` used. The last bucket has no upper end."""
    count = len(inputs) // 2
    return [
        tf.searchsorted(boundaries[:-1], tf.reshape(values, [-1]), "left")
        for values, boundaries in zip(inputs[:count], inputs[count:], strict=True)
    ]


@composition("DataFormatDimMap")
def _moved_axes(axes: Any, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Any:
    return tf.gather(
        tf.constant([dst_format.index(axis) for axis in src_format], axes.dtype), axes % len(src_format)
    )


@composition("DataFormatVecPermute")
def _moved_sizes(x: Tensor, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Any:
    is_spatial = x.shape.rank is not None and x.shape[0] == len(src_format) - 2
    old, new = (
        [axis for axis in order if axis not in "NC" or not is_spatial] for order in (src_format, dst_format)
    )
    return tf.gather(tf.ensure_shape(x, [len(old), *x.shape[1:]]), [old.index(axis) for axis in new])


def _on_rows(scatter: Callable[..., Any]) -> Callable[..., Any]:
    """These ops take the number of a row modulo the count of rows."""
    return lambda x, rows, values: scatter(x, (rows % tf.shape(x)[0])[:, None], values)


composition("InplaceUpdate")(_on_rows(tf.tensor_scatter_nd_update))
composition("InplaceAdd")(_on_rows(tf.tensor_scatter_nd_add))
composition("InplaceSub")(_on_rows(tf.tensor_scatter_nd_sub))


def _slice_updated(
    x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: Any
) -> Any:
    places = tf.reshape(tf.range(tf.size(x)), tf.shape(x))
    chosen = own("StridedSlice")(places, begin, end, strides, **masks)
    values = tf.reshape(tf.broadcast_to(value, tf.shape(chosen)), [-1])
    flat = tf.tensor_scatter_nd_update(tf.reshape(x, [-1]), tf.reshape(chosen, [-1, 1]), values)
    return tf.reshape(flat, tf.shape(x))


def _slice_assigned(ref: Any, *inputs: Tensor, **masks: Any) -> Any:
    own("ResourceStridedSliceAssign")(ref.variable.handle, *inputs, **masks)
    return ref


_MASKS = frozenset(f"{kind}_mask" for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
catalog.add("TensorStridedSliceUpdate", catalog.Entry(_slice_updated, _MASKS))
catalog.add("StridedSliceAssign", catalog.Entry(_slice_assigned, _MASKS, references=1, has_effects=True))


@composition("TensorListConcat", "tensor lengths")
def _list_concat(items: Tensor, *, element_dtype: DType, element_shape: TensorShape = UNKNOWN_SHAPE) -> Any:
    no_lengths = tf.zeros([0], dtypes.int64)
    return own("TensorListConcatV2")(
        items, encoded_shape(element_shape), no_lengths, element_dtype=element_dtype
    )


_PHILOX = Algorithm.PHILOX.value


@composition("StatelessRandomGetKeyCounterAlg", "key counter alg")
def _keyed(seed: Tensor) -> Any:
    return [*own("StatelessRandomGetKeyCounter")(seed), tf.constant(_PHILOX)]


composition("StatelessRandomGetAlg")(lambda: tf.constant(_PHILOX))
composition("StatelessRandomUniformInt")(
    lambda shape, seed, low, high: own("StatelessRandomUniformIntV2")(shape, *_keyed(seed), low, high)
)


def _add_seeded(name: str, default: DType) -> None:
    composition(name)(
        lambda shape, seed, *, dtype=default: own(f"{name}V2")(shape, *_keyed(seed), dtype=dtype)
    )


for _name in ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"):
    _add_seeded(_name, dtypes.float32)
_add_seeded("StatelessRandomUniformFullInt", dtypes.uint64)


def _skip(generator: Tensor, algorithm: Any, count: Any) -> Any:
    return own("RngReadAndSkip")(generator, tf.cast(algorithm, dtypes.int32), tf.cast(count, dtypes.uint64))


@composition("RngSkip", has_effects=True)
def _skip_unread(generator: Tensor, algorithm: Tensor, count: Tensor) -> None:
    _skip(generator, algorithm, count)


def _add_generated(name: str, stateless: str, default: DType) -> None:
    @composition(name, has_effects=True)
    def draw(
        generator: Tensor, algorithm: Any, shape: Tensor, *bounds: Tensor, dtype: DType = default
    ) -> Any:
        state = tf.bitcast(_skip(generator, algorithm, tf.reduce_prod(shape)), dtypes.uint64)
        inputs = (shape, state[2:], state[:2], tf.cast(algorithm, dtypes.int32), *bounds)
        return own(stateless)(*inputs) if bounds else own(stateless)(*inputs, dtype=dtype)


_add_generated("StatefulStandardNormalV2", "StatelessRandomNormalV2", dtypes.float32)
_add_generated("StatefulTruncatedNormal", "StatelessTruncatedNormalV2", dtypes.float32)
_add_generated("StatefulUniform", "StatelessRandomUniformV2", dtypes.float32)
_add_generated("StatefulUniformInt", "StatelessRandomUniformIntV2", dtypes.int64)
_add_generated("StatefulUniformFullInt", "StatelessRandomUniformFullIntV2", dtypes.uint64)


@composition(
    "BatchFunction",
    unused="num_batch_threads max_batch_size batch_timeout_micros max_enqueued_batches allowed_batch_sizes "
    "shared_name batching_queue enable_large_batch_splitting mixed_priority_policy batch_padding_policy "
    "low_priority_max_batch_size low_priority_batch_timeout_micros low_priority_allowed_batch_sizes "
    "low_priority_max_enqueued_batches",
    takes_site=True,
)
def _batched(site: Site, *inputs: Tensor, f: str) -> Any:
    """Each call is a batch of its own."""
    return site.importer.call(f, inputs)


@composition("SymbolicGradient", takes_site=True)
def _function_gradient(site: Site, *inputs: Tensor, f: str) -> Any:
    """Its inputs are those of `f`, and then a gradient for each of the results."""
    count = len(site.importer.library.function(f).body.arguments)
    sources = [tf.identity(x) for x in inputs[:count]]  # apart, even if one tensor is passed twice
    if any(x.dtype is dtypes.resource for x in sources):
        raise NotImplementedError("the gradient of a function that takes a resource is not supported")
    with tf.GradientTape() as tape:
        tape.watch([x for x in sources if x.dtype.is_floating or x.dtype.is_complex])
        results = site.importer.call(f, sources)
    found = tape.gradient(results, sources, list(inputs[count:]))
    return [
        tf.zeros_like(x) if g is None else tf.convert_to_tensor(g)
        for x, g in zip(sources, found, strict=True)
    ]
