"""TensorFlow 1's summary ops, each of which gives a serialized `Summary` message."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import overridden
from everflow._src.ops.families import scalar_shape

_RED = np.array([255, 0, 0, 255], np.uint8)


def _summary_op(name: str, inputs: str, values_of: Callable[..., Iterable[Any]], **defaults: Any) -> Op:
    def kernel(*values: Any, **attrs: Any) -> bytes:
        from everflow._src.protos import messages

        with overridden(graph=None, handler=None, recorders=()):  # images and sounds are encoded by ops
            return bytes(messages.Summary(value=list(values_of(*values, **attrs))).SerializeToString())

    signature = f"{inputs} -> summary: string"
    return Op(name, signature, defaults=defaults, numpy=kernel, shape=scalar_shape, grad=no_gradient)


def _scalars(tags: Any, values: Any) -> list[Any]:
    if tags.shape != values.shape:
        raise ValueError(f"tags and values differ in shape: {tags.shape} and {values.shape}.")
    return [{"tag": tag, "simple_value": float(x)} for tag, x in zip(tags.flat, values.flat, strict=True)]


@functools.cache
def _bucket_limits() -> np.ndarray:
    limits = [1e-12]
    while limits[-1] * 1.1 < 1e20:
        limits.append(limits[-1] * 1.1)
    positive = np.array([*limits, sys.float_info.max])
    return np.concatenate([-positive[::-1], [0.0], positive])


def _histogram(tag: Any, values: Any) -> list[Any]:
    values, limits = np.ravel(values).astype(np.float64), _bucket_limits()
    if not np.isfinite(values).all():
        kind = "Nan" if np.isnan(values).any() else "Infinity"
        raise ValueError(f"{kind} in summary histogram for: {tag.item().decode()}")
    counts = np.bincount(np.searchsorted(limits[:-1], values, "right"), minlength=len(limits))
    is_kept = (counts > 0) | np.append(counts[1:] > 0, True)  # a run of empty buckets becomes one
    histogram = {
        "min": values.min(initial=limits[-1]),
        "max": values.max(initial=limits[0]),
        "num": values.size,
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": limits[is_kept],
        "bucket": counts[is_kept].tolist(),
    }
    return [{"tag": tag.item(), "histo": histogram}]


def _tagged(tag: Any, kind: bytes, batch: Any, most: int) -> Iterator[tuple[bytes, Any]]:
    for i, item in enumerate(batch[:most]):
        yield b"/".join([tag.item(), kind, *[b"%d" % i] * (most > 1)]), item


def _as_bytes(image: np.ndarray, bad_color: np.ndarray) -> np.ndarray:
    """Floats stretched to fill 0 to 255: from zero, or around the middle if any is negative."""
    image = image.astype(np.float32)
    is_good = np.isfinite(image).all(-1, keepdims=True)
    has_negatives = image.min(initial=0, where=is_good) < 0
    greatest = np.abs(image).max(initial=0, where=is_good)
    scale = np.float32(0 if greatest < 1e-6 else np.float32(127 if has_negatives else 255) / greatest)
    scaled = image * scale + np.float32(128 * has_negatives)
    return np.where(is_good, scaled, bad_color[: image.shape[-1]]).astype(np.uint8)


def _images(tag: Any, images: Any, max_images: int, bad_color: Any) -> Iterator[Any]:
    if images.ndim != 4 or images.shape[-1] not in (1, 3, 4):
        raise ValueError(f"Tensor must be 4-D with last dim 1, 3, or 4, not {list(images.shape)}.")
    for own_tag, image in _tagged(tag, b"image", images, max_images):
        pixels = (
            image if image.dtype == np.uint8 else _as_bytes(image, _RED if bad_color is None else bad_color)
        )
        sizes = dict(zip(("height", "width", "colorspace"), image.shape, strict=True))
        yield {"tag": own_tag, "image": {**sizes, "encoded_image_string": tf.io.encode_png(pixels).numpy()}}


def _sounds(tag: Any, clips: Any, sample_rate: Any, max_outputs: int) -> Iterator[Any]:
    if clips.ndim not in (2, 3) or sample_rate <= 0:
        raise ValueError(f"needs 2-D or 3-D clips and a positive rate, got {clips.shape} and {sample_rate}.")
    for own_tag, clip in _tagged(tag, b"audio", clips, max_outputs):
        frames = clip if clip.ndim == 2 else clip[:, None]
        audio = {
            "sample_rate": float(sample_rate),
            "num_channels": frames.shape[1],
            "length_frames": len(frames),
            "encoded_audio_string": tf.audio.encode_wav(frames, max(round(float(sample_rate)), 1)).numpy(),
            "content_type": "audio/wav",
        }
        yield {"tag": own_tag, "audio": audio}


def _tensor(tag: Any, value: Any, metadata: Any) -> list[Any]:
    from everflow._src.protos import messages, tensors

    parsed = messages.parse(messages.SummaryMetadata, metadata.item(), "A summary's metadata")
    proto = tensors.to_proto(np.asarray(value), typed=value.dtype == object)
    return [{"tag": tag.item(), "tensor": proto, "metadata": parsed}]


def _merged(*inputs: Any) -> Iterator[Any]:
    from google.protobuf.message import DecodeError

    from everflow._src.protos import messages

    seen = set()
    for serialized in (item for strings in inputs for item in strings.flat):
        try:
            summary = messages.Summary.FromString(serialized)
        except DecodeError:
            raise ValueError("Could not parse one of the summary inputs.") from None
        for value in summary.value:
            if value.tag and value.tag in seen:
                raise ValueError(f"Duplicate tag {value.tag} found in summary inputs.")
            seen.add(value.tag)
            yield value


ScalarSummary = _summary_op("ScalarSummary", "tags: string, values: T", _scalars)
HistogramSummary = _summary_op("HistogramSummary", "tag: string, values: T", _histogram)
ImageSummary = _summary_op("ImageSummary", "tag: string, tensor: T", _images, max_images=3, bad_color=None)
AudioSummaryV2 = _summary_op(
    "AudioSummaryV2", "tag: string, tensor: float32, sample_rate: float32", _sounds, max_outputs=3
)
TensorSummaryV2 = _summary_op(
    "TensorSummaryV2", "tag: string, tensor: T, serialized_summary_metadata: string", _tensor
)
MergeSummary = _summary_op("MergeSummary", "inputs: N*string", _merged)
