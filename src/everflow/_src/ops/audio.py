"""WAV files of 16-bit PCM."""

from __future__ import annotations

import collections
import struct
from typing import Any

import numpy as np

from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import check_scalar
from everflow._src.ops.families import scalar_shape

_FULL_SCALE = 2**15
_PCM = 1
_FORMAT = struct.Struct("<HHIIHH")
_LARGEST_DATA = 2**32 - 45


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """The chunks up to the samples and their format."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        raise ValueError(f"a WAV file starts with RIFF and WAVE, but this data starts with {data[:12]!r}.")
    chunks: dict[bytes, bytes] = {}
    position = 12
    while b"data" not in chunks or b"fmt " not in chunks:
        start = position + 8
        end = start + int.from_bytes(data[position + 4 : start], "little")
        if end > len(data):
            raise ValueError(f"the WAV data is truncated: it needs {end} bytes or more, and has {len(data)}.")
        chunks[data[position : position + 4]] = data[start:end]
        position = end + end % 2
    return chunks


def _decoded_shapes(contents: Tensor, desired_channels: int, desired_samples: int) -> list[Any]:
    check_scalar(contents, "contents")
    if min(desired_channels, desired_samples) < -1:
        raise ValueError("`desired_channels` and `desired_samples` must be -1 or more.")
    return [[None if count == -1 else count for count in (desired_samples, desired_channels)], []]


def _decode(contents: Any, desired_channels: int, desired_samples: int) -> tuple[Any, Any]:
    _decoded_shapes(contents, desired_channels, desired_samples)
    chunks = _chunks(contents.item())
    kind, channels, rate, byte_rate, frame_bytes, bits = _FORMAT.unpack_from(chunks[b"fmt "].ljust(16, b"\0"))
    if kind != _PCM or bits != 16:
        raise ValueError(
            f"only 16-bit PCM (format 1) is read, but this WAV has format {kind} and {bits} bits."
        )
    if not channels or frame_bytes != 2 * channels or byte_rate != rate * frame_bytes:
        raise ValueError(
            f"the WAV header is corrupt: {channels} channels at {rate} Hz do not make {frame_bytes} bytes "
            f"a frame and {byte_rate} a second."
        )
    samples = chunks[b"data"]
    audio = np.frombuffer(samples, "<i2", len(samples) // frame_bytes * channels).reshape(-1, channels)
    if desired_samples >= 0:
        audio = np.pad(audio[:desired_samples], [(0, max(desired_samples - len(audio), 0)), (0, 0)])
    if desired_channels >= 0:
        audio = audio.take(np.arange(desired_channels), 1, mode="clip")
    return audio / np.float32(_FULL_SCALE), np.array(rate, np.int32)


def _encode(audio: Any, sample_rate: Any) -> bytes:
    check_scalar(sample_rate, "sample_rate")
    if audio.ndim != 2 or not 0 < audio.shape[1] < 2**15 or 2 * audio.size > _LARGEST_DATA:
        raise ValueError(f"`audio` must be [samples, channels] and fit in 4 GiB, got shape {audio.shape}.")
    channels, rate = audio.shape[1], int(sample_rate)
    if not 0 < rate * channels < 2**31:
        raise ValueError(f"`sample_rate` must be positive and fit a WAV header, got {rate}.")
    scaled = audio.astype(np.float64) * _FULL_SCALE
    rounded = np.trunc(scaled + np.copysign(0.5, scaled))
    samples = rounded.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype("<i2").tobytes()
    layout = _FORMAT.pack(_PCM, channels, rate, rate * channels * 2, channels * 2, 16)
    header = b"WAVEfmt " + struct.pack("<I", len(layout)) + layout + b"data" + struct.pack("<I", len(samples))
    return b"RIFF" + struct.pack("<I", len(header) + len(samples)) + header + samples


DecodeWav = Op(
    "DecodeWav",
    "contents: string -> audio: float32, sample_rate: int32",
    numpy=_decode,
    shape=_decoded_shapes,
    grad=no_gradient,
    heavy=True,
    decodes=True,
)
EncodeWav = Op(
    "EncodeWav",
    "audio: float32, sample_rate: int32 -> contents: string",
    numpy=_encode,
    shape=scalar_shape,
    grad=no_gradient,
    heavy=True,
)

_Decoded = collections.namedtuple("DecodeWav", ["audio", "sample_rate"])  # type: ignore[name-match]


@export("audio.decode_wav")
def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> Any:
    """`audio` as [samples, channels] in [-1, 1), and `sample_rate`.

    Missing samples are zeros, and missing channels repeat the last one.
    """
    attrs = {"desired_channels": desired_channels, "desired_samples": desired_samples}
    return _Decoded(*DecodeWav(contents, name=name, **attrs))


@export("audio.encode_wav")
def encode_wav(audio: Any, sample_rate: Any, name: str | None = None) -> Any:
    """The WAV file of [samples, channels] floats, which are clipped to [-1, 1]."""
    return EncodeWav(audio, sample_rate, name=name)
