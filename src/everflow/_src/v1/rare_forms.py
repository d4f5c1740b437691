"""The TensorFlow 1 forms of the rarer functions of `tf.nn`, `tf.random` and `tf.quantization`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.ops import ctc
from everflow._src.v1.older_forms import older

_SAMPLED = "weights, biases, labels, inputs, num_sampled, num_classes, num_true, sampled_values"

poisson = export("compat.v1.random.poisson", "compat.v1.random_poisson")(
    older(tf.random.poisson, "lam, shape, dtype, seed, name")
)
quantize_v2 = export("compat.v1.quantize_v2")(
    older(
        tf.quantization.quantize,
        "input, min_range, max_range, T, mode, name, round_mode, narrow_range, axis, ensure_minimum_range",
    )
)
crelu = export("compat.v1.nn.crelu")(older(tf.nn.crelu, "features, name, axis"))
sufficient_statistics = export("compat.v1.nn.sufficient_statistics")(
    older(
        tf.nn.sufficient_statistics,
        "x, axes, shift, keep_dims:keepdims, name, keepdims",
        keep_dims=None,
        keepdims=None,
    )
)
weighted_moments = export("compat.v1.nn.weighted_moments")(
    older(
        tf.nn.weighted_moments,
        "x, axes, frequency_weights, name, keep_dims:keepdims, keepdims",
        keep_dims=None,
        keepdims=None,
    )
)
global_normalization = export("compat.v1.nn.batch_norm_with_global_normalization")(
    older(
        tf.nn.batch_norm_with_global_normalization,
        "t:input, m:mean, v:variance, beta, gamma, variance_epsilon, scale_after_normalization, "
        "name, input, mean, variance",
    )
)
max_pool_with_argmax = export("compat.v1.nn.max_pool_with_argmax")(
    older(
        tf.nn.max_pool_with_argmax,
        "input, ksize, strides, padding, data_format, Targmax:output_dtype, name, output_dtype, "
        "include_batch_in_index",
        Targmax=None,
        output_dtype=None,
    )
)


@export("compat.v1.nn.dilation2d")
def dilation2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Any:
    """The maximum of each window plus the filter."""
    filters = filter if filters is None else filters
    return tf.nn.dilation2d(input, filters, strides, padding, "NHWC", rates or dilations, name)


@export("compat.v1.nn.erosion2d")
def erosion2d(value: Any, kernel: Any, strides: Any, rates: Any, padding: Any, name: Any = None) -> Any:
    """The minimum of each window less the mirrored kernel."""
    return tf.nn.erosion2d(value, kernel, strides, padding, "NHWC", rates, name)


@export("compat.v1.nn.ctc_beam_search_decoder")
def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1, merge_repeated: bool = True
) -> Any:
    """The likeliest labellings. `merge_repeated` merges even the equal labels that a blank parted."""
    return ctc.beam_search(inputs, sequence_length, beam_width, top_paths, merge_repeated)


@export("compat.v1.nn.ctc_loss")
def ctc_loss(
    labels: Any,
    inputs: Any = None,
    sequence_length: Any = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: Any = None,
) -> Any:
    """The CTC loss of sparse labels, with the last class as the blank."""
    if not isinstance(labels, tf.SparseTensor):
        raise TypeError(f"`labels` must be a SparseTensor, got {type(labels).__name__}.")
    if (inputs is None) == (logits is None):
        raise ValueError("Give one of `inputs` and `logits`.")
    logits = tf.convert_to_tensor(inputs if logits is None else logits)
    logits = logits if time_major else tf.transpose(logits, [1, 0, 2])
    options = preprocess_collapse_repeated, ctc_merge_repeated, ignore_longer_outputs_than_inputs
    frames = tf.convert_to_tensor(sequence_length, tf.int32)
    return ctc.checked_loss(logits, labels.indices, labels.values, frames, -1, *options)


def _joined(table: Any, partition_strategy: str) -> Any:
    """A table whose shards take the rows in turn, as one with its rows in order."""
    if partition_strategy not in ("mod", "div"):
        raise ValueError(f"`partition_strategy` must be 'mod' or 'div', got {partition_strategy!r}.")
    shards = [table] if hasattr(table, "__array__") else list(table)
    if partition_strategy == "div" or len(shards) == 1:
        return shards
    rows = [i + len(shards) * tf.range(tf.shape(shard)[0]) for i, shard in enumerate(shards)]
    return tf.dynamic_stitch(rows, shards)


def _sampled(loss: Callable[..., Any], others: str) -> Callable[..., Any]:
    @functools.wraps(loss)
    def sharded(weights: Any, biases: Any, partition_strategy: str = "mod", **arguments: Any) -> Any:
        return loss(_joined(weights, partition_strategy), _joined(biases, partition_strategy), **arguments)

    own = inspect.signature(loss)
    strategy = inspect.Parameter("partition_strategy", inspect.Parameter.KEYWORD_ONLY, default="mod")
    vars(sharded)["__signature__"] = own.replace(parameters=[*own.parameters.values(), strategy])
    return older(sharded, f"{_SAMPLED}, remove_accidental_hits, partition_strategy, {others}")


nce_loss = export("compat.v1.nn.nce_loss")(_sampled(tf.nn.nce_loss, "name"))
sampled_softmax_loss = export("compat.v1.nn.sampled_softmax_loss")(
    _sampled(tf.nn.sampled_softmax_loss, "name, seed")
)
