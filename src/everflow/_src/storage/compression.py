"""Streaming GZIP, ZLIB and snappy blocks, in bounded memory. A compression is one of `KINDS`."""

import zlib
from dataclasses import dataclass

import cramjam

from everflow._src.core import errors
from everflow._src.storage import files, limits
from everflow._src.storage.filesystem import PathLike, Reader, Stream, Writer, as_path

KINDS = ("", "GZIP", "ZLIB", "SNAPPY")

# TensorFlow's reader refuses blocks that expand to more.
_SNAPPY_BLOCK_BYTES = 1 << 18
_INPUT_BYTES = 1 << 16
_GZIP_WINDOW_FLAG = 16
SNIFF_BYTES = 16


@dataclass(frozen=True)
class DeflateOptions:
    """zlib's settings for GZIP and ZLIB. `flush_mode` is applied whenever input is handed to zlib."""

    level: int = zlib.Z_DEFAULT_COMPRESSION
    window_bits: int = zlib.MAX_WBITS
    mem_level: int = 9
    strategy: int = zlib.Z_DEFAULT_STRATEGY
    flush_mode: int = zlib.Z_NO_FLUSH


def normalize(compression: str | bytes | None) -> str:
    """One of `KINDS`, or an InvalidArgumentError."""
    kind = compression.decode(errors="replace") if isinstance(compression, bytes) else compression or ""
    if kind not in KINDS:
        message = f"Unsupported compression type {compression!r}: use 'GZIP', 'ZLIB', 'SNAPPY' or '' for none"
        raise errors.fail(errors.InvalidArgumentError, message)
    return kind


def _is_snappy_start(head: bytes) -> bool:
    stored = int.from_bytes(head[:4], "big")
    try:
        expanded = cramjam.snappy.decompress_raw_len(head[4:])
    except cramjam.DecompressionError:
        return False
    # At worst snappy adds 32 bytes and a sixth.
    return 0 < expanded <= stored * limits.MAX_SNAPPY_EXPANSION and stored <= 32 + expanded + expanded // 6


def sniff(head: bytes) -> str:
    """The compression that the first `SNIFF_BYTES` of a file suggest."""
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    if len(head) >= 2 and head[0] & 0x8F == zlib.DEFLATED and int.from_bytes(head[:2], "big") % 31 == 0:
        return "ZLIB"
    return "SNAPPY" if _is_snappy_start(head) else ""


def advice(given: str, likely: str) -> str:
    """A sentence for an error message, if a file seems to have another compression than it was read with."""
    if given == likely:
        return ""
    looks = f"{likely}-compressed" if likely else "uncompressed"
    return f" The file looks {looks}: pass {likely!r} as the compression type instead of {given!r}."


def expand_snappy(block: bytes, source: str) -> bytes:
    """Expands one raw snappy block, unless it claims a size that it cannot have."""
    try:
        claimed = cramjam.snappy.decompress_raw_len(block)
        if claimed <= len(block) * limits.MAX_SNAPPY_EXPANSION:
            return bytes(cramjam.snappy.decompress_raw(block))
        problem = f"{len(block)} bytes cannot expand to {claimed}"
    except cramjam.DecompressionError as error:
        problem = str(error)
    raise errors.fail(errors.DataLossError, f"{source}: corrupted SNAPPY data ({problem}).")


class _Expander(Stream):
    kind: str

    def __init__(self, file: Reader, path: str) -> None:
        self._file = file
        self._path = path

    def _damage(self, message: str) -> errors.DataLossError:
        likely = sniff(self._file.read_at(0, SNIFF_BYTES))
        return errors.fail(errors.DataLossError, message + advice(self.kind, likely))

    def _truncated(self) -> errors.DataLossError:
        return self._damage(f"{self._path}: truncated {self.kind} data, cut at byte {self._file.position}.")

    def close(self) -> None:
        self._file.close()


class _Inflater(_Expander):
    def __init__(self, file: Reader, path: str, kind: str) -> None:
        super().__init__(file, path)
        self.kind = kind
        self._window_bits = zlib.MAX_WBITS + (_GZIP_WINDOW_FLAG if kind == "GZIP" else 0)
        self._member: zlib._Decompress | None = None
        self._input = b""
        self._error: errors.DataLossError | None = None

    def read_some(self, size: int) -> bytes:
        while self._error is None:
            self._input = self._input or self._file.read_some(_INPUT_BYTES)
            at_end = not self._input
            if self._member is None:
                if at_end:
                    return b""
                self._member = zlib.decompressobj(self._window_bits)
            if output := self._inflate(self._member, min(size, limits.CHUNK_BYTES)):
                return output
            if at_end and self._member is not None:
                self._error = self._error or self._truncated()
        raise self._error

    def _inflate(self, member: "zlib._Decompress", size: int) -> bytes:
        before = member.copy()
        try:
            output = member.decompress(self._input, size)
        except zlib.error as error:
            where = f"before byte {self._file.position}"
            self._error = self._damage(f"{self._path}: corrupted {self.kind} data {where} ({error}).")
            return self._salvage(before, size)
        self._input = member.unused_data if member.eof else member.unconsumed_tail
        if member.eof:
            self._member = None
        return output

    def _salvage(self, member: "zlib._Decompress", size: int) -> bytes:
        """What precedes the damage, which zlib drops along with the call that fails."""
        output = bytearray()
        for index in range(len(self._input)):
            try:
                output += member.decompress(self._input[index : index + 1])
            except zlib.error:
                break
        return bytes(output[:size])


class _SnappyExpander(_Expander):
    kind = "SNAPPY"
    _block = b""
    _used = 0

    def read_some(self, size: int) -> bytes:
        while self._used == len(self._block):
            start = self._file.position
            header = self._file.read(4)
            if not header:
                return b""
            stored = int.from_bytes(header, "big")
            if len(header) < 4 or stored > self._file.size() - self._file.position:
                raise self._damage(f"{self._path}: truncated SNAPPY data in the block at byte {start}.")
            try:
                self._block = expand_snappy(self._file.read(stored), f"{self._path} at byte {start}")
            except errors.DataLossError as error:
                raise self._damage(error.message) from None
            self._used = 0
        output = self._block[self._used : self._used + size]
        self._used += len(output)
        return output


def open_read(path: PathLike, compression: str | bytes | None = None, offset: int = 0) -> Stream:
    """The expanded bytes of a file, from `offset` in those. Damage and truncation raise DataLossError."""
    kind = normalize(compression)
    path = as_path(path)
    file = files.open_read(path)
    stream: Stream = file
    missing = offset
    if kind == "":
        file.position = min(offset, file.size())
        missing -= file.position
    else:
        stream = _SnappyExpander(file, path) if kind == "SNAPPY" else _Inflater(file, path, kind)
    while missing and (skipped := stream.read_some(min(missing, limits.CHUNK_BYTES))):
        missing -= len(skipped)
    if missing:
        stream.close()
        raise errors.fail(errors.DataLossError, f"{path} ends before offset {offset}: has it changed?")
    return stream


class _Compressor(Writer):
    def __init__(self, file: Writer) -> None:
        self._file = file
        self._ended = False

    def _finish(self) -> None:
        self.flush()

    def close(self) -> None:
        if self._ended:
            self._file.close()
            return
        self._ended = True
        with self._file:
            self._finish()

    def abort(self) -> None:
        self._ended = True
        self._file.abort()


class _Deflater(_Compressor):
    def __init__(self, file: Writer, kind: str, options: DeflateOptions) -> None:
        super().__init__(file)
        window_bits = options.window_bits + (_GZIP_WINDOW_FLAG if kind == "GZIP" else 0)
        self._flush_mode = options.flush_mode
        self._zlib = zlib.compressobj(
            options.level, zlib.DEFLATED, window_bits, options.mem_level, options.strategy
        )

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._file.write(self._zlib.compress(data) + self._zlib.flush(self._flush_mode))

    def flush(self) -> None:
        self._file.write(self._zlib.flush(zlib.Z_SYNC_FLUSH))
        self._file.flush()

    def _finish(self) -> None:
        self._file.write(self._zlib.flush())


class _SnappyCompressor(_Compressor):
    def __init__(self, file: Writer) -> None:
        super().__init__(file)
        self._pending = bytearray()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data).cast("B")
        while rest:
            room = _SNAPPY_BLOCK_BYTES - len(self._pending)
            self._pending += rest[:room]
            rest = rest[room:]
            if len(self._pending) == _SNAPPY_BLOCK_BYTES:
                self._write_block()

    def _write_block(self) -> None:
        block = bytes(cramjam.snappy.compress_raw(self._pending))
        self._pending = bytearray()
        self._file.write(len(block).to_bytes(4, "big") + block)

    def flush(self) -> None:
        if self._pending:
            self._write_block()
        self._file.flush()


def compress(file: Writer, compression: str | bytes | None, options: DeflateOptions | None = None) -> Writer:
    """A writer that compresses into `file`, and closes or aborts it along with itself."""
    kind = normalize(compression)
    if kind == "":
        return file
    return _SnappyCompressor(file) if kind == "SNAPPY" else _Deflater(file, kind, options or DeflateOptions())
