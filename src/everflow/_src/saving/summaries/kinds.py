"""The kinds of summary that TensorBoard's own plugins show."""

from __future__ import annotations

import functools
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.protos import messages
from everflow._src.saving.summaries.writers import tag_for, write

_DEFAULT_BUCKETS = 30
_WAV_ENCODING = b"\x10\x0b"  # the audio plugin's message, with its field 2 set to WAV


@functools.lru_cache(maxsize=256)
def _metadata(plugin: str, description: str | None, content: bytes = b"") -> bytes:
    plugin_data = {"plugin_name": plugin, "content": content}
    message = messages.SummaryMetadata(plugin_data=plugin_data, summary_description=description)
    return bytes(message.SerializeToString())


def _with_rank(data: Any, rank: int, kind: str) -> Any:
    data = convert_to_tensor(data)
    if data.shape.rank not in (None, rank):
        raise ValueError(f"The data of a {kind} summary must have rank {rank}, got shape {data.shape}.")
    return data if data.shape.rank is not None else tf.ensure_shape(data, [None] * rank)


def _first(data: Any, max_outputs: Any) -> Any:
    tf.debugging.assert_non_negative(max_outputs, message="`max_outputs` must not be negative")
    return data[:max_outputs]


@export("summary.scalar")
def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Any:
    """Writes one number, as a float32. Like every summary, gives whether it was written."""
    value = tf.cast(_with_rank(data, 0, "scalar"), dtypes.float32)
    return write(tag_for(name, "scalar_summary"), value, step, _metadata("scalars", description))


def _buckets(data: Any, count: Any) -> Any:
    """A row of left edge, right edge and size for each of `count` buckets of equal width."""
    values = tf.cast(tf.reshape(tf.stop_gradient(data), [-1]), dtypes.float64)
    count = tf.maximum(convert_to_tensor(count, dtypes.int32), 0)
    is_empty = tf.size(values) == 0
    low, high = (tf.where(is_empty, 0.0, end) for end in (tf.reduce_min(values), tf.reduce_max(values)))
    last = tf.cast(count - 1, dtypes.float64)
    width = (high - low) / (last + 1)
    places = tf.where(high == low, last, tf.minimum(tf.floor((values - low) / width), last))
    places = tf.cast(tf.where(places >= 0, places, -1.0), dtypes.int32)  # a NaN counts nowhere
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(values), places, count)
    lefts = low + width * tf.cast(tf.range(count), dtypes.float64)
    return tf.stack([lefts, tf.concat([lefts, [high]], 0)[1:], sizes], 1)


@export("summary.histogram")
def histogram(
    name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None
) -> Any:
    """Writes how many of the values fall in each of `buckets` (30) equal ranges."""
    rows = functools.partial(_buckets, data, _DEFAULT_BUCKETS if buckets is None else buckets)
    return write(tag_for(name, "histogram_summary"), rows, step, _metadata("histograms", description))


@export("summary.image")
def image(
    name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Any:
    """Writes the first `max_outputs` of `[k, height, width, channels]` images. Floats go from 0 to 1."""

    def encoded() -> Any:
        images = _first(_with_rank(data, 4, "image"), max_outputs)
        pngs = tf.image.encode_png(tf.image.convert_image_dtype(images, dtypes.uint8, saturate=True))
        return tf.concat([tf.strings.as_string(tf.shape(images)[2:0:-1]), pngs], 0)

    return write(tag_for(name, "image_summary"), encoded, step, _metadata("images", description))


@export("summary.text")
def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Any:
    """Writes strings, which TensorBoard shows as Markdown; a matrix of them as a table."""
    data = convert_to_tensor(data)
    if data.dtype is not dtypes.string:
        raise TypeError(f"The data of a text summary must be of type string, got {data.dtype.name}.")
    return write(tag_for(name, "text_summary"), data, step, _metadata("text", description))


@export("summary.audio")
def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Any:
    """Writes the first `max_outputs` of `[k, frames, channels]` clips, whose samples go from -1 to 1."""
    if encoding not in (None, "wav"):
        raise ValueError(f"Unknown encoding: {encoding!r}. The only one is 'wav'.")

    def encoded() -> Any:
        clips = _first(_with_rank(data, 3, "audio"), max_outputs)
        wavs = tf.map_fn(
            lambda clip: tf.audio.encode_wav(clip, sample_rate), clips, fn_output_signature=tf.string
        )
        wavs = tf.reshape(wavs, [-1])
        return tf.stack([wavs, tf.fill(tf.shape(wavs), "")], 1)  # the second column holds labels

    return write(
        tag_for(name, "audio_summary"), encoded, step, _metadata("audio", description, _WAV_ENCODING)
    )
