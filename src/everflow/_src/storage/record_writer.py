"""`tf.io.TFRecordWriter` and its options."""

import operator
import threading
import weakref
import zlib
from typing import Any, ClassVar, Self

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.storage import compression, files, records
from everflow._src.storage.filesystem import PathLike, as_path

_DEFAULT_BUFFER_BYTES = 1 << 18
_FLUSH_MODES = (zlib.Z_NO_FLUSH, zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH, zlib.Z_BLOCK)
# zlib adds 16 to the window bits to ask for a gzip header.
_WINDOW_BITS = {"GZIP": (*range(9, 16), *range(25, 32)), "ZLIB": tuple(range(8, 16))}


@export("io.TFRecordOptions")
class TFRecordOptions:
    """How a TFRecord file is compressed: `"GZIP"`, `"ZLIB"` or `""`, and zlib's settings for it."""

    compression_type_map: ClassVar[dict[int, str]] = {0: "", 1: "ZLIB", 2: "GZIP"}

    def __init__(
        self,
        compression_type: str | int | None = None,
        flush_mode: int | None = None,
        input_buffer_size: int | None = None,
        output_buffer_size: int | None = None,
        window_bits: int | None = None,
        compression_level: int | None = None,
        compression_method: int | None = None,
        mem_level: int | None = None,
        compression_strategy: int | None = None,
    ) -> None:
        self.get_compression_type_string(compression_type)
        self.compression_type = compression_type
        self.flush_mode = flush_mode
        self.input_buffer_size = input_buffer_size
        self.output_buffer_size = output_buffer_size
        self.window_bits = window_bits
        self.compression_level = compression_level
        self.compression_method = compression_method
        self.mem_level = mem_level
        self.compression_strategy = compression_strategy

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """`"GZIP"`, `"ZLIB"` or `""`, from options, a name, a number or None."""
        if isinstance(options, TFRecordOptions):
            options = options.compression_type
        for number, name in cls.compression_type_map.items():
            if (options or "") in (number, name):
                return name
        raise ValueError(f'Not a valid compression_type: "{options}". Use "GZIP", "ZLIB" or "".')


def _setting(options: TFRecordOptions, name: str, allowed: range | tuple[int, ...], default: int) -> int:
    value = getattr(options, name)
    if value is None:
        return default
    if operator.index(value) not in allowed:
        choices = (
            f"from {allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else f"in {list(allowed)}"
        )
        raise errors.fail(
            errors.InvalidArgumentError, f"TFRecordOptions: {name} must be {choices}, got {value}"
        )
    return int(value)


def _deflate_options(options: TFRecordOptions, kind: str) -> compression.DeflateOptions:
    default = compression.DeflateOptions()
    _setting(options, "compression_method", (zlib.DEFLATED,), zlib.DEFLATED)
    return compression.DeflateOptions(
        level=_setting(options, "compression_level", range(-1, 10), default.level),
        window_bits=_setting(options, "window_bits", _WINDOW_BITS[kind], default.window_bits) % 16,
        mem_level=_setting(options, "mem_level", range(1, 10), default.mem_level),
        strategy=_setting(options, "compression_strategy", range(zlib.Z_FIXED + 1), default.strategy),
        flush_mode=_setting(options, "flush_mode", _FLUSH_MODES, default.flush_mode),
    )


class _BatchingWriter:
    """Collects records in order to frame many at once."""

    def __init__(self, path: str, options: TFRecordOptions) -> None:
        kind = options.get_compression_type_string(options)
        deflate = _deflate_options(options, kind) if kind else None
        self._batch_limit = _setting(options, "input_buffer_size", range(1, 2**63), _DEFAULT_BUFFER_BYTES)
        output_limit = _setting(options, "output_buffer_size", range(1, 2**63), _DEFAULT_BUFFER_BYTES)
        # The file's own buffer has a fixed size, so a smaller limit is kept by holding nothing back.
        self._flush_each_batch = output_limit < _DEFAULT_BUFFER_BYTES
        self._path = path
        self._file = files.open_write(path)
        self._output = compression.compress(self._file, kind, deflate)
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self._open = True
        self._lock = threading.Lock()

    def _closed_error(self) -> errors.OpError:
        return errors.fail(errors.FailedPreconditionError, f"Writer is closed. It wrote to {self._path}")

    def write(self, record: bytes) -> None:
        with self._lock:
            if not self._open:
                raise self._closed_error()
            self._batch.append(record)
            self._batch_bytes += len(record) + records.OVERHEAD_BYTES
            if self._batch_bytes >= self._batch_limit:
                self._write_batch()

    def _write_batch(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        try:
            self._output.write(records.frame(batch))
            if self._flush_each_batch and not self._file.flush_rewrites:
                self._file.flush()
        except errors.OpError:
            # Later records must not hide the gap.
            self._open = False
            self._output.abort()
            raise

    def flush(self) -> None:
        with self._lock:
            if not self._open:
                raise self._closed_error()
            self._write_batch()
            self._output.flush()

    def close(self) -> None:
        with self._lock:
            if self._open:
                self._open = False
                with self._output:
                    self._write_batch()


@export("io.TFRecordWriter")
class TFRecordWriter:
    """Writes records to a TFRecord file. `options` is a `TFRecordOptions` or a compression type.

    A reader sees all that has been flushed. A writer that is dropped, or is still open when Python
    exits, is closed.
    """

    def __init__(self, path: PathLike, options: TFRecordOptions | str | int | None = None) -> None:
        if not isinstance(options, TFRecordOptions):
            options = TFRecordOptions(options)
        self._writer = _BatchingWriter(as_path(path), options)
        weakref.finalize(self, self._writer.close)

    def write(self, record: bytes | str) -> None:
        """Appends one record."""
        if type(record) is not bytes:
            record = _as_bytes(record)
        self._writer.write(record)

    def flush(self) -> None:
        """Hands the records written so far to the filesystem."""
        self._writer.flush()

    def close(self) -> None:
        """Finishes the file."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _as_bytes(record: object) -> bytes:
    if isinstance(record, str):
        return record.encode()
    if isinstance(record, bytes | bytearray):
        return bytes(record)
    raise TypeError(
        f"TFRecordWriter.write takes bytes, got {type(record).__name__}. "
        "Call SerializeToString() on an Example, or numpy() on a string tensor."
    )
