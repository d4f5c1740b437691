"""Loads the generated scanners, which check every read against the spans that they are given."""

import ctypes
import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.kernels import host, linking

# A `p` is a pointer and an `i` an integer.
_SIGNATURES = {
    "find_features": "ppiipipp",
    "read_steps": "ppippi",
    "read_bytes": "ppippi",
    "read_floats": "ppippi",
    "read_int64s": "ppippi",
    "split_csv": "ppiiiipipi",
    "parse_integers": "ppipp",
    "parse_doubles": "ppippp",
    "cut_bytes": "ppipi",
}
_NEW_BYTES = ctypes.cast(ctypes.pythonapi.PyBytes_FromStringAndSize, ctypes.c_void_p).value


@functools.cache
def scanners() -> types.SimpleNamespace:
    """The scanners by name. They are too quick to be worth releasing the GIL, and `cut_bytes` needs it."""
    addresses = linking.load(("scanners", host.source_version(__package__)), _emit, _SIGNATURES)
    kinds = {"p": ctypes.c_void_p, "i": ctypes.c_int64}
    return types.SimpleNamespace(
        **{
            name: ctypes.PYFUNCTYPE(ctypes.c_int64, *[kinds[letter] for letter in letters])(addresses[name])
            for name, letters in _SIGNATURES.items()
        }
    )


def _emit(module: Any) -> None:
    from everflow._src.ops.parsing import emit_examples, emit_text

    emit_examples.emit(module)
    emit_text.emit(module)


def address(array: np.ndarray) -> Any:
    """Where a writable contiguous array lies; several times quicker than `array.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else None  # type: ignore[arg-type]


def joined(texts: Sequence[bytes]) -> tuple[bytes, np.ndarray]:
    """The texts in one buffer, and their lengths."""
    return b"".join(texts), np.fromiter(map(len, texts), np.int64, len(texts))


def cut(data: bytes, spans: np.ndarray) -> np.ndarray:
    """An object array with the bytes of each row of `spans`, which a scanner found in `data`."""
    pieces = np.empty(len(spans), object)
    scanners().cut_bytes(data, address(spans), len(spans), address(pieces), _NEW_BYTES)
    return pieces
