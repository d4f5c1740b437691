"""Op types that TensorFlow has kernels for, and that our own functions compose from others."""

from __future__ import annotations

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.checks import checked_equal
from everflow._src.ops.random_seed import _traced_stream
from everflow._src.saving.graph_import.catalog import composition, own

composition("ClipByValue")(lambda x, low, high: tf.clip_by_value(x, low, high))
composition("AccumulateNV2", unused="shape")(lambda *xs: tf.add_n(xs))


@composition("Assert", has_effects=True)
def _assert(condition: Tensor, *data: Tensor, summarize: int = 3) -> None:
    known = [static_value(x) if x.dtype is dtypes.string and x.shape.rank == 0 else None for x in data]
    texts = tuple(None if value is None else value.item().decode(errors="replace") for value in known)
    tensors = [x for x, text in zip(data, texts, strict=True) if text is None]
    own("Assert")(condition, *tensors, summarize=summarize, _texts=texts)


_CountRuns = Op(
    "_CountRuns",
    "-> earlier: int64",
    numpy=lambda _counter: np.int64(next(_counter)),
    shape=lambda **attrs: [],
    grad=no_gradient,
    stateful=True,
)


@composition("Print", has_effects=True)
def _print(x: Tensor, *data: Tensor, message: str = "", first_n: int = -1, summarize: int = 3) -> Any:
    def show() -> None:
        tf.print(message, *data, summarize=summarize)

    if first_n < 0:
        show()
    else:
        tf.cond(_CountRuns(_counter=itertools.count()) < first_n, show, lambda: None)
    return x


@composition("PreventGradient")
def _prevent_gradient(x: Tensor, *, message: str = "") -> Any:
    def refuse(g: Tensor) -> Any:
        raise LookupError(f"Gradient explicitly disabled. Reason: {message}")

    return tf.custom_gradient(lambda value: (tf.identity(value), refuse))(x)


@composition("ShapeN")
def _shapes(*inputs: Tensor, out_type: DType = dtypes.int32) -> Any:
    return [tf.shape(x, out_type) for x in inputs]


@composition("ConcatOffset")
def _concat_offsets(axis: Tensor, *shapes: Any) -> Any:
    rank = tf.size(shapes[0])
    offsets = tf.cumsum(tf.stack(shapes), exclusive=True) * tf.one_hot(
        axis % rank, rank, dtype=shapes[0].dtype
    )
    return tf.unstack(offsets, len(shapes))


@composition("Empty")
def _empty(shape: Tensor, *, dtype: DType, init: bool = False) -> Any:
    return tf.zeros(shape, dtype)


@composition("ApproximateEqual")
def _approximately_equal(x: Any, y: Any, *, tolerance: float = 1e-5) -> Any:
    x = checked_equal(x, tf.shape(x), tf.shape(y), "The operands' shapes do not match.")
    return tf.abs(x - y) < tolerance


@composition("ListDiff", "out idx")
def _difference(x: Tensor, y: Tensor, *, out_idx: DType = dtypes.int32) -> Any:
    # Numbered in order of appearance, the values of `y` come first.
    _, numbers = tf.unique(tf.concat([y, x], 0))
    count = tf.size(tf.unique(y)[0])
    kept = tf.reshape(tf.where(numbers[tf.size(y) :] >= count), [-1])
    return [tf.gather(x, kept), tf.cast(kept, out_idx)]


@composition("Einsum")
def _einsum(*inputs: Tensor, equation: str) -> Any:
    """The op may repeat an output label, which puts the result on a diagonal."""
    given, _, result = equation.partition("->")
    repeated = next((i for i, label in enumerate(result) if label != "." and label in result[:i]), None)
    if repeated is None:
        return own("Einsum")(*inputs, equation=equation)
    repeated = result.rindex(result[repeated])
    label, fewer = result[repeated], result[:repeated] + result[repeated + 1 :]
    if len(result) > len(string.ascii_letters):
        raise ValueError("its equation has too many labels")
    partial = _einsum(*inputs, equation=f"{given}->{fewer}")
    names = iter(letter for letter in string.ascii_letters)
    distinct = "".join(letter if letter == "." else next(names) for letter in fewer)
    place, new = fewer.index(label), next(names)
    size = tf.shape(partial)[place - len(fewer) if "." in fewer[:place] else place]
    spread = f"{distinct},{distinct[place]}{new}->{distinct[:repeated]}{new}{distinct[repeated:]}"
    return own("Einsum")(partial, tf.eye(size, dtype=partial.dtype), equation=spread)


@composition("MatrixSolveLs")
def _least_squares(matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor, *, fast: bool = True) -> Any:
    weight = tf.get_static_value(l2_regularizer)
    return tf.linalg.lstsq(matrix, rhs, l2_regularizer if weight is None else float(weight), fast)


@composition("ExtractImagePatches")
def _patches(images: Tensor, *, ksizes: Any, strides: Any, rates: Any, padding: str) -> Any:
    return tf.image.extract_patches(images, list(ksizes), list(strides), list(rates), padding)


@composition("CropAndResize")
def _crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    which: Tensor,
    size: Tensor,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Any:
    return tf.image.crop_and_resize(image, boxes, which, size, method, extrapolation_value)


def gradient_at(function: Any, x: Tensor, g: Tensor) -> Any:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        y = function(x)
    return tf.convert_to_tensor(tape.gradient(y, x, g, unconnected_gradients="zero"))


@composition("CropAndResizeGradImage")
def _crop_image_grad(
    g: Any, boxes: Tensor, which: Tensor, shape: Tensor, *, T: DType, method: str = "bilinear"
) -> Any:
    def crop(image: Tensor) -> Any:
        return tf.image.crop_and_resize(image, boxes, which, tf.shape(g)[1:3], method)

    return tf.cast(gradient_at(crop, tf.zeros(shape), g), T)


@composition("CropAndResizeGradBoxes")
def _crop_boxes_grad(g: Any, image: Tensor, boxes: Tensor, which: Tensor, *, method: str = "bilinear") -> Any:
    return gradient_at(
        lambda x: tf.image.crop_and_resize(image, x, which, tf.shape(g)[1:3], method), boxes, g
    )


@composition("RaggedGather", "output_nested_splits output_dense_values", list_length="OUTPUT_RAGGED_RANK")
def _ragged_gather(*inputs: Tensor, PARAMS_RAGGED_RANK: int, OUTPUT_RAGGED_RANK: int) -> Any:
    *splits, values, indices = inputs
    params = tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)
    rows = tf.gather(params, tf.reshape(indices, [-1]))
    # Each further axis of the indices becomes a ragged one whose rows are all as long.
    sizes = tf.shape(indices, splits[0].dtype)
    outer = [
        tf.range(tf.reduce_prod(sizes[: axis + 1]) + 1) * sizes[axis + 1]
        for axis in range(OUTPUT_RAGGED_RANK - PARAMS_RAGGED_RANK)
    ]
    inner = rows.nested_row_splits[max(PARAMS_RAGGED_RANK - OUTPUT_RAGGED_RANK, 0) :]
    return [*outer, *inner, rows.flat_values]


@composition("RaggedTensorToSparse", "sparse_indices sparse_values sparse_dense_shape")
def _ragged_to_sparse(*inputs: Tensor, RAGGED_RANK: int) -> Any:
    sparse = tf.RaggedTensor.from_nested_row_splits(inputs[-1], inputs[:-1], validate=False).to_sparse()
    return [sparse.indices, sparse.values, sparse.dense_shape]


@composition("SampleDistortedBoundingBoxV2", "begin size bboxes")
def distorted_box(
    image_size: Tensor,
    boxes: Tensor,
    covered: Any,
    *,
    seed: int = 0,
    seed2: int = 0,
    aspect_ratio_range: Sequence[float] = (0.75, 1.33),
    area_range: Sequence[float] = (0.05, 1.0),
    max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> Any:
    seeds: dict[str, Any] = {"seed": seed, "seed2": seed2, "_stream": _traced_stream(seed, seed2)}
    stream = own("_ReserveRandomBlocks")(blocks=max(max_attempts, 0), **seeds)
    return own("_SampleDistortedBoundingBox")(
        image_size,
        boxes,
        covered,
        stream,
        aspect_ratio_range=aspect_ratio_range,
        area_range=area_range,
        max_attempts=max_attempts,
        use_image_if_no_bounding_boxes=use_image_if_no_bounding_boxes,
    )


composition("DrawBoundingBoxes")(lambda images, boxes: tf.image.draw_bounding_boxes(images, boxes, None))


@composition("CTCGreedyDecoder", "decoded_indices decoded_values decoded_shape log_probability")
def _ctc_greedy(
    logits: Tensor, lengths: Tensor, *, merge_repeated: bool = False, blank_index: int = -1
) -> Any:
    (decoded,), scores = tf.nn.ctc_greedy_decoder(logits, lengths, merge_repeated, blank_index)
    return [decoded.indices, decoded.values, decoded.dense_shape, scores]
