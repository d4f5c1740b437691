"""Generates the innermost loops of a product: a block of rows times one packed panel, tile by tile."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from llvmlite import ir

from everflow._src.kernels.emit import FLOAT, INT, POINTER, VOID, Array, Function, Value, Variable, vector
from everflow._src.kernels.plan import CACHE_LINE_FLOATS
from everflow._src.kernels.stages import UNROLLED_DEPTH, Finish, LeftAccess, Tile

_SHORT_TILE_ROWS = 4


class PanelProduct(NamedTuple):
    """The parameters of a function that multiplies a block's rows by one packed panel."""

    left: Array
    left_rows: Array
    left_depth: Array
    panel: Array
    result: Array
    result_rows: Array
    # Where the next panel will be copied from, with the offset of a cache line for each step of the depth.
    next_panel: Array
    next_lines: Array
    # If `adds`: what earlier blocks of the depth have summed, or for the first one the addend.
    earlier: Array
    earlier_rows: Array
    mask: Array
    rows: Value
    columns: Value
    depth: Value
    left_access: Value
    scale: Value
    adds: Value
    rectifies: Value
    masks: Value

    def call(self, code: Function, tile: Tile) -> None:
        code.call(_name(tile), VOID, *(item.pointer if isinstance(item, Array) else item for item in self))


_ARRAY_ELEMENTS = (FLOAT, INT, INT, FLOAT, FLOAT, INT, FLOAT, INT, FLOAT, INT, FLOAT)


def _name(tile: Tile) -> str:
    return f"everflow_panel_product_{tile.rows}x{tile.columns}"


def emit(module: ir.Module, tile: Tile, lanes: int) -> None:
    arrays = len(_ARRAY_ELEMENTS)
    kinds = [POINTER] * arrays + [INT] * (len(PanelProduct._fields) - arrays)
    with Function(module, _name(tile), VOID, kinds) as code:
        parameters: list[Any] = list(map(Value.array_of, code.parameters, _ARRAY_ELEMENTS))
        block = PanelProduct(*parameters, *code.parameters[arrays:])
        if tile.columns > 1 and not tile.channelwise:
            _emit_wide_tiles(code, block, tile, lanes)
            return
        emit_tile = _emit_wide_tile if tile.channelwise else _emit_column_tile
        with code.loop(0, block.rows, tile.rows) as first_row:
            emit_tile(code, block, first_row, tile, lanes)


def _emit_wide_tiles(code: Function, block: PanelProduct, tile: Tile, lanes: int) -> None:
    """Ends with short tiles where they compute fewer spare rows. Each tile fetches part of the next panel."""
    spare = block.rows % tile.rows
    two_short = (spare + tile.rows <= 2 * _SHORT_TILE_ROWS) & (block.rows > tile.rows)
    short_rows = two_short.select(spare + tile.rows, spare)
    boundary = ((spare > 0) & (spare <= _SHORT_TILE_ROWS)).select(block.rows - short_rows, block.rows)
    lines_each, fetched = block.depth.ceil_div(block.rows.ceil_div(tile.rows)), Variable(code.constant(0))
    short = tile._replace(rows=_SHORT_TILE_ROWS)
    for shape, start, stop in ((tile, code.constant(0), boundary), (short, boundary, block.rows)):
        with code.loop(start, stop, shape.rows) as first_row:
            with code.loop(fetched.get(), (fetched.get() + lines_each).at_most(block.depth)) as line:
                block.next_panel.prefetch(block.next_lines[line])
            fetched.add(lines_each)
            _prefetch_tile(block.result, block.result_rows + first_row, shape)
            with code.when(block.adds > 0):
                _prefetch_tile(block.earlier, block.earlier_rows + first_row, shape)
            with code.when(block.masks > 0):
                _prefetch_tile(block.mask, block.result_rows + first_row, shape)
            _emit_wide_tile(code, block, first_row, shape, lanes)


def _prefetch_tile(array: Array, offsets: Array, tile: Tile) -> None:
    for row in range(tile.rows):
        for column in range(0, tile.columns, CACHE_LINE_FLOATS):
            (array + column).prefetch(offsets[row])


def _emit_wide_tile(code: Function, block: PanelProduct, first_row: Value, tile: Tile, lanes: int) -> None:
    if tile.channelwise:
        lanes = tile.columns
    starts = range(0, tile.columns, lanes)
    sources = [block.left + block.left_rows[first_row + row] for row in range(tile.rows)]
    zero = code.constant(0, vector(FLOAT, lanes))
    sums = {(row, column): Variable(zero) for row in range(tile.rows) for column in starts}

    def add_terms(k: Value, count: int, left_step: int) -> None:
        panel, offset = block.panel + k * tile.columns, block.left_depth[k]
        for term in range(count):
            factors = {column: panel.load(term * tile.columns + column, lanes) for column in starts}
            for row, source in enumerate(sources):
                left = source + offset + term * left_step
                value = left.load(0, lanes) if tile.channelwise else left[0].splat(lanes)
                for column, factor in factors.items():
                    sums[row, column].set(value.multiply_add(factor, sums[row, column].get()))

    done = Variable(code.constant(0))
    for access, left_step in () if tile.channelwise else ((LeftAccess.RUNS, 1), (LeftAccess.STRIPS, lanes)):
        with code.when(block.left_access.equals(access)):
            done.set(block.depth & -UNROLLED_DEPTH)
            with code.loop(0, done.get(), UNROLLED_DEPTH) as k:
                add_terms(k, UNROLLED_DEPTH, left_step)
    with code.loop(done.get(), block.depth) as k:
        add_terms(k, 1, 0)

    with code.branches(block.columns.equals(tile.columns)) as (whole, partial):
        with whole:
            _emit_store(code, block, first_row, sums, dict.fromkeys(starts), lanes)
        with partial:
            present = {column: code.first_lanes(block.columns - column, lanes) for column in starts}
            _emit_store(code, block, first_row, sums, present, lanes)


def _emit_store(
    code: Function,
    block: PanelProduct,
    first_row: Value,
    sums: Mapping[tuple[int, int], Variable],
    present: Mapping[int, Value | None],
    lanes: int,
) -> None:
    """Finishes a tile's vectors and stores them. `present` has the lanes that exist, or None for all."""

    def load(array: Array, offsets: Array, row: int, column: int) -> Value:
        source, some = array + offsets[first_row + row], present[column]
        return source.load(column, lanes) if some is None else source.load_some(column, some)

    # Every load comes before any store, because the last rows may be the same one.
    scale = block.scale.to_int32().reinterpreted(FLOAT).splat(lanes)
    with code.branches(block.adds > 0) as (with_earlier, alone):
        with with_earlier:
            for place, total in sums.items():
                total.set(total.get().multiply_add(scale, load(block.earlier, block.earlier_rows, *place)))
        with alone, code.when(block.scale.differs(Finish().scale)):
            for total in sums.values():
                total.set(total.get() * scale)
    with code.when(block.rectifies > 0):
        for total in sums.values():
            total.set((total.get() < 0).select(code.constant(0, scale.type), total.get()))
    with code.when(block.masks > 0):
        for place, total in sums.items():
            total.set((load(block.mask, block.result_rows, *place) > 0).select(total.get(), 0))
    targets = {row: block.result + block.result_rows[first_row + row] for row, column in sums if not column}
    for (row, column), total in sums.items():
        if (some := present[column]) is None:
            targets[row][column] = total.get()
        else:
            targets[row].store_some(column, total.get(), some)


def _emit_column_tile(code: Function, block: PanelProduct, first_row: Value, tile: Tile, lanes: int) -> None:
    """The depth must come in runs of `lanes` adjacent values."""
    sources = [block.left + block.left_rows[first_row + row] for row in range(tile.rows)]
    sums = [Variable(code.constant(0, vector(FLOAT, lanes))) for _ in sources]
    with code.loop(0, block.depth, lanes) as k:
        offset, factor = block.left_depth[k], block.panel.load(k, lanes)
        for source, total in zip(sources, sums, strict=True):
            total.set(source.load(offset, lanes).multiply_add(factor, total.get()))
    totals = [Variable(total.get().sum_of_lanes()) for total in sums]
    targets = [block.result + block.result_rows[first_row + row] for row in range(tile.rows)]
    with code.when(block.adds > 0):
        for target, total in zip(targets, totals, strict=True):
            total.add(target[0])
    for target, total in zip(targets, totals, strict=True):
        target[0] = total.get()
