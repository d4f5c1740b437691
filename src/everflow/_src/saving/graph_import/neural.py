"""The rarer op types of `tf.nn`, `tf.image`, `tf.quantization` and the top level, as compositions."""

from __future__ import annotations

import functools
from typing import Any

import everflow as tf
from everflow._src.core.tensor import Tensor
from everflow._src.ops import ctc, morphology
from everflow._src.ops.fake_quantization import clipped_gradients
from everflow._src.ops.image.regions import glimpses
from everflow._src.saving.graph_import.catalog import Entry, add, apply, composition
from everflow._src.saving.graph_import.composed import gradient_at


def _as_function(op_type: str, function: Any, attrs: str, *outputs: str) -> None:
    """Defines an op type by the public function that has its inputs and the names of its attributes."""
    add(op_type, Entry(function, frozenset(attrs.split()), outputs=outputs))


_RESPONSE = "depth_radius bias alpha beta"
_WINDOW = "strides padding explicit_paddings data_format dilations"
_as_function("LRN", tf.nn.lrn, _RESPONSE)
_as_function(
    "LRNGrad", lambda g, x, y, **attrs: gradient_at(functools.partial(tf.nn.lrn, **attrs), x, g), _RESPONSE
)
_as_function("Conv", tf.conv, f"{_WINDOW} batch_dims groups")
_as_function("Conv2DBackpropInputV2", tf.conv2d_backprop_input_v2, _WINDOW)
_as_function("Conv2DBackpropFilterV2", tf.conv2d_backprop_filter_v2, _WINDOW)
_as_function("ExtractVolumePatches", tf.extract_volume_patches, "ksizes strides padding")
_as_function(
    "GenerateBoundingBoxProposals",
    tf.image.generate_bounding_box_proposals,
    "post_nms_topn",
    "rois",
    "roi_probabilities",
)
composition("ParallelConcat", unused="shape")(lambda *values: tf.concat(values, 0))


@composition("RandomPoisson")
def _poisson(shape: Tensor, rate: Tensor, *, seed: int = 0, seed2: int = 0) -> Any:
    return apply("RandomPoissonV2", shape, rate, dtype=rate.dtype, seed=seed, seed2=seed2)


@composition("MaxPoolGradWithArgmax", unused="ksize strides padding")
def _unpool(images: Tensor, g: Tensor, argmax: Tensor, *, include_batch_in_index: bool = False) -> Any:
    return morphology.unpooled(images, g, argmax, include_batch_in_index)


@composition("MaxPoolGradGradWithArgmax", unused="ksize strides padding")
def _at_argmax(images: Tensor, g: Tensor, argmax: Tensor, *, include_batch_in_index: bool = False) -> Any:
    return tf.gather(tf.reshape(g, [-1]), morphology.flat_places(images, argmax, include_batch_in_index))


def _glimpse(
    is_first_version: bool,
    *inputs: Tensor,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    noise: str = "uniform",
) -> Any:
    kind = noise or ("uniform" if uniform_noise else "gaussian")
    images, size, offsets = inputs
    return glimpses(
        images, size, offsets, centered, normalized, kind, is_first_version or (centered and normalized)
    )


composition("ExtractGlimpse")(functools.partial(_glimpse, True))
composition("ExtractGlimpseV2")(functools.partial(_glimpse, False))


def _ctc_loss(
    blank: int,
    logits: Tensor,
    indices: Tensor,
    values: Tensor,
    frames: Tensor,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> Any:
    options = preprocess_collapse_repeated, ctc_merge_repeated, ignore_longer_outputs_than_inputs
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(logits)
        loss = ctc.checked_loss(logits, indices, values, frames, blank, *options)
    return [loss, tf.stop_gradient(tape.gradient(loss, logits))]


composition("CTCLoss", "loss gradient")(functools.partial(_ctc_loss, -1))
composition("CTCLossV2", "loss gradient")(functools.partial(_ctc_loss, 0))

composition("QuantizeAndDequantizeV4Grad", "input_backprop input_min_backprop input_max_backprop")(
    clipped_gradients
)


@composition("QuantizeAndDequantize")
def _round_trip_within(
    x: Tensor,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    input_min: float = 0.0,
    input_max: float = 0.0,
) -> Any:
    return tf.quantization.quantize_and_dequantize(
        x, input_min, input_max, signed_input, num_bits, range_given
    )


@composition("QuantizeAndDequantizeV3")
def _round_trip(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    num_bits: Tensor,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Any:
    if (bits := tf.get_static_value(num_bits)) is None:
        raise NotImplementedError("a `num_bits` that is known only when the graph runs is not supported")
    channels = None if axis == -1 else axis
    return tf.quantization.quantize_and_dequantize(
        x, low, high, signed_input, int(bits), range_given, narrow_range=narrow_range, axis=channels
    )
