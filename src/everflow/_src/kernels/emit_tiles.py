"""Generates the innermost loops of a product: a block of rows times packed panels, tile by tile.

A band of rows meets every panel before the next band does, so the left operand and the result pass
through the cache once, and only the panels must stay there.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from everflow._src.kernels.emit import FLOAT, Array, Function, Value, Variable, vector
from everflow._src.kernels.plan import CACHE_LINE_FLOATS
from everflow._src.kernels.stages import UNROLLED_DEPTH, Finish, LeftAccess, Prefetch, Tile, Timing

_SHORT_TILE_ROWS = 4

_Sums = dict[tuple[int, int], Variable]  # by row, and first lane in the row


class Rows(NamedTuple):
    """An array, and the offset in it of each row."""

    values: Array
    offsets: Array

    def row(self, index: Value) -> Array:
        return self.values + self.offsets[index]

    def shifted(self, offset: Value) -> "Rows":
        return Rows(self.values + offset, self.offsets)

    def from_row(self, row: Value) -> "Rows":
        return Rows(self.values, self.offsets + row)


class Later(NamedTuple):
    """The operands that are needed next. These addresses are only prefetched, so they may be guesses."""

    # The lines that each row asks for start here.
    left: Rows
    left_line_step: Value
    # The pieces of the next block's first panel. The last rows ask for them, so that they stay cached.
    right: Rows
    right_panel_step: Value
    rows_until_right: Value


class BlockProduct(NamedTuple):
    """The rows of a block, its packed panels, and what becomes of their product."""

    left: Rows
    left_depth: Array
    panels: Array
    result: Rows
    # If `adds`: what earlier blocks of the depth have summed, or for the first one the addend.
    earlier: Rows
    mask: Rows
    later: Later
    prefetch: Prefetch
    rows: Value
    columns: Value
    depth: Value
    panel_step: Value
    left_access: Value
    scale: Value
    adds: Value
    rectifies: Value
    masks: Value

    def of_panel(self, index: Value, tile: Tile) -> "BlockProduct":
        """The part of the product that one panel gives."""
        column, later = index * tile.columns, self.later
        return self._replace(
            left=self.left.shifted(column) if tile.channelwise else self.left,
            panels=self.panels + index * self.panel_step,
            result=self.result.shifted(column),
            earlier=self.earlier.shifted(column),
            mask=self.mask.shifted(column),
            later=later._replace(
                left=later.left.shifted(index * self.prefetch.left_lines * later.left_line_step),
                right=later.right.shifted(index * later.right_panel_step),
            ),
            columns=self.columns - column,
        )


def emit(code: Function, block: BlockProduct, tile: Tile, lanes: int) -> None:
    emit_tile = _emit_column_tile if tile.columns == 1 else _emit_wide_tile
    for shape, start, stop in _bands(code, block.rows, tile):
        with (
            code.loop(start, stop, shape.rows) as first_row,
            code.loop(0, block.columns.ceil_div(tile.columns)) as panel,
        ):
            emit_tile(code, block.of_panel(panel, tile), first_row, shape, lanes)


def _bands(code: Function, rows: Value, tile: Tile) -> list[tuple[Tile, Value, Value]]:
    """Each shape of tile, with its range of rows. Short ones come last, if they save spare rows."""
    if tile.columns == 1 or tile.channelwise:
        return [(tile, code.constant(0), rows)]
    spare = rows % tile.rows
    two_short = (spare + tile.rows <= 2 * _SHORT_TILE_ROWS) & (rows > tile.rows)
    short_rows = two_short.select(spare + tile.rows, spare)
    boundary = ((spare > 0) & (spare <= _SHORT_TILE_ROWS)).select(rows - short_rows, rows)
    return [(tile, code.constant(0), boundary), (tile._replace(rows=_SHORT_TILE_ROWS), boundary, rows)]


def _emit_prefetches(code: Function, block: BlockProduct, first_row: Value, count: int, width: int) -> None:
    prefetch, later, rows = block.prefetch, block.later, [first_row + row for row in range(count)]

    def ask_for(array: Rows, indices: list[Value]) -> None:
        for piece in list(map(array.row, indices)):
            for column in range(0, width, CACHE_LINE_FLOATS):
                piece.prefetch(column)

    ask_for(block.result, rows)
    with code.when((block.adds > 0) & block.earlier.values.pointer.differs(block.result.values.pointer)):
        ask_for(block.earlier, rows)
    with code.when(block.masks > 0):
        ask_for(block.mask, rows)
    with code.when(prefetch.left_lines > 0):
        starts = list(map(later.left.row, rows))
        with code.loop(0, prefetch.left_lines) as line:
            for start in starts:
                start.prefetch(line * later.left_line_step)
    with code.when(later.rows_until_right > 0):
        end = (later.rows_until_right - first_row) * prefetch.right_pieces
        with code.loop((end - prefetch.right_pieces * count).at_least(0), end.at_most(block.depth)) as piece:
            ask_for(later.right, [piece])


@contextlib.contextmanager
def _parts(
    code: Function, block: BlockProduct, first_row: Value, tile: Tile, done: Variable
) -> Iterator[Value]:
    """Loops over the parts of a tile's sum, with their prefetches. The body takes `done` to the end given."""
    timing, asking_row = block.prefetch.timing, Variable(first_row)
    with code.when(timing.equals(Timing.AT_ONCE)):
        _emit_prefetches(code, block, first_row, tile.rows, tile.columns)
    with code.repeat_while(lambda: done.get() < block.depth):
        with code.when(timing.equals(Timing.SPREAD)):
            _emit_prefetches(code, block, asking_row.get(), 1, tile.columns)
            asking_row.add(1)
        yield (done.get() + block.prefetch.part_depth).at_most(block.depth)


def _emit_wide_tile(code: Function, block: BlockProduct, first_row: Value, tile: Tile, lanes: int) -> None:
    if tile.channelwise:
        lanes = tile.columns
    steps = 1 + tile.paired  # of the depth in one vector
    starts = range(0, steps * tile.columns, lanes)
    sources = [block.left.row(first_row + row) for row in range(tile.rows)]
    zero = code.constant(0, vector(FLOAT, lanes))
    sums = {(row, column): Variable(zero) for row in range(tile.rows) for column in starts}
    done = Variable(code.constant(0))

    def add_terms_up_to(end: Value, count: int = 1, left_step: int = 0) -> None:
        with code.repeat_while(lambda: done.get() < end):
            panel, offset = block.panels + done.get() * tile.columns, block.left_depth[done.get()]
            for term in range(0, count, steps):
                factors = {column: panel.load(term * tile.columns + column, lanes) for column in starts}
                for row, source in enumerate(sources):
                    value = (source + offset).load(term * left_step, lanes if tile.channelwise else steps)
                    if not tile.channelwise:
                        value = value.picked([*range(steps)] * (lanes // steps))
                    for column, factor in factors.items():
                        sums[row, column].set(value.multiply_add(factor, sums[row, column].get()))
            done.add(count)

    if tile.channelwise:
        add_terms_up_to(block.depth)
    elif tile.paired:
        with _parts(code, block, first_row, tile, done) as end:
            add_terms_up_to(end, UNROLLED_DEPTH, 1)
        sums = _halves_added(code, sums, lanes)
    else:
        with _parts(code, block, first_row, tile, done) as end:
            for access, left_step in ((LeftAccess.RUNS, 1), (LeftAccess.STRIPS, lanes)):
                with code.when(block.left_access.equals(access)):
                    add_terms_up_to(end & -UNROLLED_DEPTH, UNROLLED_DEPTH, left_step)
            add_terms_up_to(end)

    columns = range(0, tile.columns, lanes)
    with code.branches(block.columns >= tile.columns) as (whole, partial):
        with whole:
            _emit_store(code, block, first_row, sums, dict.fromkeys(columns), lanes)
        with partial:
            present = {column: code.first_lanes(block.columns - column, lanes) for column in columns}
            _emit_store(code, block, first_row, sums, present, lanes)


def _halves_added(code: Function, sums: _Sums, lanes: int) -> _Sums:
    """The sums of a paired tile, whose even and odd lanes each have half of a column's."""
    whole = {}
    for row, start in (place for place in sums if place[1] % (2 * lanes) == 0):
        both = code.joined([sums[row, start].get(), sums[row, start + lanes].get()])
        whole[row, start // 2] = Variable(
            both.picked(range(0, 2 * lanes, 2)) + both.picked(range(1, 2 * lanes, 2))
        )
    return whole


def _emit_store(
    code: Function,
    block: BlockProduct,
    first_row: Value,
    sums: _Sums,
    present: Mapping[int, Value | None],
    lanes: int,
) -> None:
    """Finishes a tile's vectors and stores them. `present` has the lanes that exist, or None for all."""

    def load(array: Rows, row: int, column: int) -> Value:
        source, some = array.row(first_row + row), present[column]
        return source.load(column, lanes) if some is None else source.load_some(column, some)

    # Every load comes before any store, because the last rows may be the same one.
    scale = block.scale.to_int32().reinterpreted(FLOAT).splat(lanes)
    with code.branches(block.adds > 0) as (with_earlier, alone):
        with with_earlier:
            for place, total in sums.items():
                total.set(total.get().multiply_add(scale, load(block.earlier, *place)))
        with alone, code.when(block.scale.differs(Finish().scale)):
            for total in sums.values():
                total.set(total.get() * scale)
    with code.when(block.rectifies > 0):
        for total in sums.values():
            total.set((total.get() < 0).select(code.constant(0, scale.type), total.get()))
    with code.when(block.masks > 0):
        for place, total in sums.items():
            total.set((load(block.mask, *place) > 0).select(total.get(), 0))
    targets = {row: block.result.row(first_row + row) for row, column in sums if not column}
    for (row, column), total in sums.items():
        if (some := present[column]) is None:
            targets[row][column] = total.get()
        else:
            targets[row].store_some(column, total.get(), some)


def _emit_column_tile(code: Function, block: BlockProduct, first_row: Value, tile: Tile, lanes: int) -> None:
    """The depth must come in runs of `lanes` adjacent values."""
    sources = [block.left.row(first_row + row) for row in range(tile.rows)]
    sums = [Variable(code.constant(0, vector(FLOAT, lanes))) for _ in sources]
    with code.loop(0, block.depth, lanes) as k:
        offset, factor = block.left_depth[k], block.panels.load(k, lanes)
        for source, total in zip(sources, sums, strict=True):
            total.set(source.load(offset, lanes).multiply_add(factor, total.get()))
    totals = [Variable(total.get().sum_of_lanes()) for total in sums]
    targets = [block.result.row(first_row + row) for row in range(tile.rows)]
    with code.when(block.adds > 0):
        for target, total in zip(targets, totals, strict=True):
            total.add(target[0])
    for target, total in zip(targets, totals, strict=True):
        target[0] = total.get()
