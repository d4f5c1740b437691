"""Generates the two loops of an image pipeline that NumPy runs too slowly."""

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

ENTRY = "everflow_pixels"

_BYTE, _WORD, _SIZE, _FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_BOTH_HALVES = 0x00010001


def _function(module: ir.Module, arrays: list[Any], sizes: int) -> tuple[Any, Any]:
    signature = ir.FunctionType(ir.VoidType(), [kind.as_pointer() for kind in arrays] + [_SIZE] * sizes)
    function = ir.Function(module, signature, ENTRY)
    for pointer in function.args[: len(arrays)]:
        pointer.add_attribute("noalias")
    return ir.IRBuilder(function.append_basic_block()), function.args


@contextlib.contextmanager
def _loop(code: Any, count: Any) -> Iterator[Any]:
    """Repeats its body `count` times, which must be at least once."""
    before, body = code.block, code.append_basic_block()
    code.branch(body)
    code.position_at_end(body)
    index = code.phi(_SIZE)
    index.add_incoming(_SIZE(0), before)
    yield index
    following = code.add(index, _SIZE(1))
    index.add_incoming(following, code.block)
    after = code.append_basic_block()
    code.cbranch(code.icmp_signed("<", following, count), body, after)
    code.position_at_end(after)


def _at(code: Any, pointer: Any, index: Any, offset: int = 0) -> Any:
    return code.gep(pointer, [code.add(index, _SIZE(offset))], inbounds=True)


def _clamped(code: Any, value: Any, highest: Any) -> Any:
    value = code.select(code.icmp_signed("<", value, value.type(0)), value.type(0), value)
    return code.select(code.icmp_signed(">", value, highest), highest, value)


def bilinear(module: ir.Module, from_bytes: bool, channels: int) -> None:
    """(source, output, row offset pairs, row fractions, column offset pairs, column fractions, h, w)."""
    item = _BYTE if from_bytes else _FLOAT
    code, arguments = _function(module, [item, _FLOAT, _SIZE, _FLOAT, _SIZE, _FLOAT], 2)
    source, output, rows, row_fractions, columns, column_fractions, height, width = arguments
    pixel = ir.VectorType(_FLOAT, channels)

    def taps(offsets: Any, fractions: Any, index: Any) -> tuple[Any, Any, Any]:
        first, second = (code.load(_at(code, offsets, code.shl(index, _SIZE(1)), i)) for i in (0, 1))
        lane = code.insert_element(pixel(None), code.load(_at(code, fractions, index)), _WORD(0))
        return first, second, code.shuffle_vector(lane, lane, ir.VectorType(_WORD, channels)(None))

    def read(row: Any, column: Any) -> Any:
        address = _at(code, source, code.add(row, column))
        value = code.load(code.bitcast(address, ir.VectorType(item, channels).as_pointer()), align=1)
        return code.uitofp(value, pixel) if from_bytes else value

    def between(start: Any, end: Any, fraction: Any) -> Any:
        return code.fadd(start, code.fmul(code.fsub(end, start), fraction))

    with _loop(code, height) as y:
        top, bottom, down = taps(rows, row_fractions, y)
        with _loop(code, width) as x:
            left, right, across = taps(columns, column_fractions, x)
            upper, lower = (between(read(row, left), read(row, right), across) for row in (top, bottom))
            address = _at(code, output, code.mul(code.add(code.mul(y, width), x), _SIZE(channels)))
            code.store(between(upper, lower, down), code.bitcast(address, pixel.as_pointer()), align=1)
    code.ret_void()


def smooth_chroma(module: ir.Module, across: bool, down: bool) -> None:
    """(YCbCr words with repeated chroma, RGB output, a scratch row of w + 2 words, h, w).

    Each chroma sample is mixed 3:1 with its nearer neighbour along the subsampled axes, rounded as
    libjpeg does. Cb and Cr are worked on together, as the two halves of one word.
    """
    code, (source, output, scratch, height, width) = _function(module, [_WORD, _BYTE, _WORD], 2)

    def is_odd(index: Any) -> Any:
        return code.icmp_unsigned("!=", code.and_(code.trunc(index, _WORD), _WORD(1)), _WORD(0))

    def word(row: Any, x: Any) -> Any:
        return code.load(_at(code, source, code.add(code.mul(row, width), x)))

    def chroma(row: Any, x: Any) -> Any:
        packed = word(row, x)
        blue = code.and_(code.lshr(packed, _WORD(8)), _WORD(0xFF))
        return code.or_(blue, code.and_(packed, _WORD(0xFF0000)))

    def mixed(near: Any, far: Any) -> Any:
        return code.add(code.mul(near, _WORD(3)), far)

    with _loop(code, height) as y:
        neighbour = code.add(y, code.select(is_odd(y), _SIZE(1), _SIZE(-1)))
        far_row = _clamped(code, neighbour, code.sub(height, _SIZE(1))) if down else y
        with _loop(code, width) as x:
            code.store(mixed(chroma(y, x), chroma(far_row, x)), _at(code, scratch, x, 1))
        code.store(code.load(_at(code, scratch, _SIZE(1))), scratch)
        code.store(code.load(_at(code, scratch, width)), _at(code, scratch, width, 1))
        with _loop(code, width) as x:
            left, near, right = (code.load(_at(code, scratch, x, i)) for i in range(3))
            far = code.select(is_odd(x), right, left) if across else near
            even_bias, odd_bias = (_WORD(b * _BOTH_HALVES) for b in ((8, 7) if across and down else (4, 8)))
            total = code.add(mixed(near, far), code.select(is_odd(x if across else y), odd_bias, even_bias))
            place = code.mul(code.add(code.mul(y, width), x), _SIZE(3))
            for channel, value in enumerate(_to_rgb(code, code.and_(word(y, x), _WORD(0xFF)), total)):
                code.store(value, _at(code, output, place, channel))
    code.ret_void()


def _to_rgb(code: Any, luma: Any, chroma_sixteenths: Any) -> Iterator[Any]:
    """JFIF's conversion, with 16 fractional bits."""
    blue, red = (
        code.sub(code.and_(code.lshr(chroma_sixteenths, _WORD(shift)), _WORD(0xFF)), _WORD(128))
        for shift in (4, 20)
    )
    for from_blue, from_red in ((0, 91881), (-22554, -46802), (116130, 0)):
        change = code.add(code.mul(blue, _WORD(from_blue)), code.mul(red, _WORD(from_red)))
        value = code.add(luma, code.ashr(code.add(change, _WORD(1 << 15)), _WORD(16)))
        yield code.trunc(_clamped(code, value, _WORD(255)), _BYTE)
