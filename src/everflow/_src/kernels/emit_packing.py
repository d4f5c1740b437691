"""Generates the copying of a product's operands into the order in which its tiles read them."""

from llvmlite import ir

from everflow._src.kernels.emit import FLOAT, INT, POINTER, VOID, Array, Function, Value
from everflow._src.kernels.stages import MAX_STRIP_DEPTH, STRIP_ROWS

# The gap keeps the strips in different cache sets.
_STRIP_DEPTH = MAX_STRIP_DEPTH + 2
STRIP_FLOATS = STRIP_ROWS * _STRIP_DEPTH

_PACK_COLUMNS = "everflow_pack_columns"
_PACK_STRIPS = "everflow_pack_strips"
_STEPS_FETCHED_AHEAD = 4


def emit(module: ir.Module, lanes: int) -> None:
    _emit_pack_columns(module, lanes)
    _emit_pack_strips(module, lanes)


def pack_rows(
    code: Function, panel: Array, width: int, right: Array, offsets: Array, depth: Value, columns: Value
) -> None:
    """Copies `columns` adjacent columns of the right operand into a dense panel, filled out with zeros."""
    with code.branches(columns.equals(width)) as (whole, partial):
        with whole, code.loop(0, depth) as k:
            panel[k * width] = right.load(offsets[k], width)
        with partial:
            if width > 1:
                mask = code.first_lanes(columns, width)
                with code.loop(0, depth) as k:
                    panel[k * width] = right.load_some(offsets[k], mask)


def pack_columns(
    code: Function, panel: Array, width: int, right: Array, step: Value, depth: Value, columns: Value
) -> None:
    """Fills a panel from a transposed operand. Its spare columns repeat the last one."""
    code.call(_PACK_COLUMNS, VOID, panel.pointer, right.pointer, code.constant(width), step, depth, columns)


def interleave_pairs(code: Function, panel: Array, width: int, depth: Value) -> None:
    """Puts each column's values of two steps of the depth side by side."""
    order = [step * width + column for column in range(width) for step in range(2)]
    with code.loop(0, depth * width, 2 * width) as start:
        panel[start] = panel.load(start, 2 * width).picked(order)


def pack_strips(
    code: Function, strips: Array, left: Array, row_offsets: Array, offsets: Array, rows: Value, depth: Value
) -> None:
    """Copies rows of the left operand into strips, which `strip_offset` finds them in."""
    code.call(_PACK_STRIPS, VOID, *(x.pointer for x in (strips, left, row_offsets, offsets)), rows, depth)


def strip_offset(row: Value, lanes: int) -> Value:
    return (row & -lanes) * _STRIP_DEPTH + (row & lanes - 1)


def _emit_pack_columns(module: ir.Module, lanes: int) -> None:
    with Function(module, _PACK_COLUMNS, VOID, [POINTER] * 2 + [INT] * 4) as code:
        panel, right = (pointer.array_of(FLOAT) for pointer in code.parameters[:2])
        width, step, depth, columns = code.parameters[2:]
        with code.loop(0, width, lanes) as first:
            sources = [right + (first + lane).at_most(columns - 1) * step for lane in range(lanes)]
            with code.loop(0, depth, lanes) as k:
                mask = code.first_lanes(depth - k, lanes)
                for row, values in enumerate(
                    code.transposed([source.load_some(k, mask) for source in sources])
                ):
                    panel[(k + row) * width + first] = values


def _emit_pack_strips(module: ir.Module, lanes: int) -> None:
    with Function(module, _PACK_STRIPS, VOID, [POINTER] * 4 + [INT] * 2) as code:
        strips, left, left_rows, offsets = map(Value.array_of, code.parameters, (FLOAT, FLOAT, INT, INT))
        rows, depth = code.parameters[4:]
        whole = rows & -lanes
        with code.loop(0, depth) as k:
            source, target = left + offsets[k], strips + k * lanes
            later = left + offsets[(k + _STEPS_FETCHED_AHEAD).at_most(depth - 1)]
            with code.loop(0, whole, lanes) as row:
                later.prefetch(left_rows[row])
                target[row * _STRIP_DEPTH] = source.load(left_rows[row], lanes)
            with code.when(whole < rows):
                mask = code.first_lanes(rows - whole, lanes)
                target[whole * _STRIP_DEPTH] = source.load_some(left_rows[whole], mask)
