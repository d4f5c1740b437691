"""Generates the tasks of the matrix product, which also serves every convolution and its gradients."""

from typing import NamedTuple

from llvmlite import ir

from everflow._src.kernels import emit_packing, emit_tiles, stages
from everflow._src.kernels.emit import (
    FLOAT,
    INT,
    POINTER,
    VOID,
    Array,
    Function,
    KernelFunction,
    Value,
    Variable,
    unravel,
)
from everflow._src.kernels.emit_tiles import BlockProduct, Later, Rows
from everflow._src.kernels.host import VectorUnit
from everflow._src.kernels.plan import CACHE_LINE_FLOATS
from everflow._src.kernels.stages import BlockedProduct, Kernel, LeftAccess, RightAccess, Tile, Walk

_TABULATE = "everflow_tabulate"


def emit(module: ir.Module, unit: VectorUnit) -> None:
    _emit_tabulate(module)
    emit_packing.emit(module, unit.lanes)
    for index, tile in enumerate(stages.tiles(unit)):
        with KernelFunction(module, Kernel.PRODUCT + index) as code:
            _Task(code, tile, unit.lanes).emit()


def _emit_tabulate(module: ir.Module) -> None:
    """`tabulate(walk, start, count, table)` lists the offsets of `count` steps of a walk."""
    with Function(module, _TABULATE, VOID, [POINTER, INT, INT, POINTER]) as code:
        words, start, count, table = code.parameters
        walk = words.array_of(INT).read(Walk)
        # Most walks have one level, and dividing would take much of a small product's time.
        with code.when(walk.inner.size.equals(1)):
            with code.loop(0, count) as index:
                table.array_of(INT)[index] = (start + index) * walk.innermost.step
            code.leave()
        filled = Variable(code.constant(0))
        with code.repeat_while(lambda: filled.get() < count):
            first = filled.get()
            digits = unravel(start + first, *(level.size for level in walk[1:]))
            offset = code.constant(0)
            for digit, level in zip(digits, walk, strict=True):
                offset += digit * level.step
            run = (walk.innermost.size - digits[-1]).at_most(count - first)
            with code.loop(0, run) as index:
                table.array_of(INT)[first + index] = offset + index * walk.innermost.step
            filled.set(first + run)


def _tabulate(code: Function, walk: Walk, start: Value, count: Value, capacity: int) -> Array:
    words = code.stack(INT, 2 * len(walk))
    for index, word in enumerate(word for level in walk for word in level):
        words[index] = word
    table = code.stack(INT, capacity)
    code.call(_TABULATE, VOID, words.pointer, start, count, table.pointer)
    return table


def _chosen(condition: Value, if_true: Array, if_false: Array) -> Array:
    return condition.select(if_true.pointer, if_false.pointer).array_of(if_true.element)


def _either(condition: Value, if_true: Rows, if_false: Rows) -> Rows:
    return Rows(*(_chosen(condition, *pair) for pair in zip(if_true, if_false, strict=True)))


class _Block(NamedTuple):
    """A range of the depth and of the columns. Each table has one more offset, that of the next range."""

    depth: Value
    left_depth: Array
    right_depth: Array
    is_first: Value
    is_last: Value
    column: Value
    columns: Value
    is_rightmost: Value


class _Task:
    """Emits one task: some rows and columns of the result, summed over one part of the depth."""

    def __init__(self, code: KernelFunction, tile: Tile, lanes: int) -> None:
        self._code, self._tile, self._lanes = code, tile, lanes
        self._blocked = blocked = code.arguments.read(BlockedProduct)
        self._product = product = blocked.product
        group, self._part, row_block, column_block = unravel(
            code.task,
            blocked.parts,
            (blocked.end_row - blocked.first_row).ceil_div(blocked.task_rows),
            product.columns.ceil_div(blocked.task_columns),
        )
        first_row = blocked.first_row + row_block * blocked.task_rows
        self._rows = (blocked.end_row - first_row).at_most(blocked.task_rows)
        self._first_column = column_block * blocked.task_columns
        # The last tile may have spare rows, and it prefetches for a tile after it.
        self._spare_rows = 2 * tile.rows
        self._capacity = stages.MAX_BLOCK_ROWS + self._spare_rows

        def rows_of(array: Array, walk: Walk) -> Rows:
            return Rows(array, self._padded(_tabulate(code, walk, first_row, self._rows, self._capacity)))

        group_offset = group * product.result_group_step
        result = code.floats_at(product.result) + group_offset + self._part * blocked.part_step
        self._left = rows_of(
            code.floats_at(product.left) + group * product.left_group_step, product.left_rows
        )
        self._right = code.floats_at(product.right) + group * product.right_group_step
        self._result = rows_of(result, product.result_rows)
        self._mask = Rows(code.floats_at(blocked.finish.mask) + group_offset, self._result.offsets)
        self._addend = self._addend_rows(group_offset)

        self._panels = code.stack(FLOAT, stages.MAX_BLOCK_VECTORS * lanes, align=64)
        self._is_packed = blocked.right_access.equals(RightAccess.PACKED)
        # Vectors that straddle cache lines would cost more than the copy.
        is_one_panel = blocked.right_access.equals(RightAccess.ONE_PANEL) & self._right.starts_a_line()
        self._in_place = self._is_packed | is_one_panel
        self._panel_step = self._is_packed.select(product.depth, blocked.block_depth) * tile.columns
        self._pieces = self._pieces_of_a_panel()
        self._has_strips = blocked.left_access.equals(LeftAccess.STRIPS)
        if not tile.channelwise:
            self._strips, self._strip_depth, self._strip_shares = self._strip_tables()

    def _padded(self, offsets: Array) -> Array:
        """Spare rows repeat the last one."""
        with self._code.loop(self._rows, self._rows + self._spare_rows) as row:
            offsets[row] = offsets[self._rows - 1]
        return offsets

    def _addend_rows(self, group_offset: Value) -> Rows:
        code, finish = self._code, self._blocked.finish
        is_bias, zeros = finish.bias_length > 0, code.stack(INT, self._capacity)
        with code.when(is_bias), code.loop(0, self._rows + self._spare_rows) as row:
            zeros[row] = 0
        offset = is_bias.select(group_offset % finish.bias_length.at_least(1), group_offset)
        return Rows(code.floats_at(finish.addend) + offset, _chosen(is_bias, zeros, self._result.offsets))

    def _pieces_of_a_panel(self) -> Array:
        """Where the runs that fill a panel lie, from its start, if the steps of the depth are even."""
        code, product, width = self._code, self._product, self._tile.columns
        pieces, step = code.stack(INT, stages.MAX_BLOCK_DEPTH), product.right_column_step
        with code.when(self._blocked.prefetch.right_pieces > 0), code.loop(0, self._blocked.block_depth) as k:
            transposed = (k & width - 1) * step + (k & -width)
            pieces[k] = (step.equals(1) | self._is_packed).select(
                k * product.right_depth.innermost.step, transposed
            )
        return pieces

    def _strip_tables(self) -> tuple[Rows, Array, Array]:
        """The strips, the offsets of their depth, and where each row's share of the next ones starts."""
        code, lanes, depth = self._code, self._lanes, self._blocked.block_depth
        strips = Rows(code.stack(FLOAT, emit_packing.STRIP_FLOATS, align=64), code.stack(INT, self._capacity))
        offsets, shares = code.stack(INT, stages.MAX_STRIP_DEPTH), code.stack(INT, self._capacity)
        with code.when(self._has_strips):
            with code.loop(0, self._rows) as row:
                strips.offsets[row] = emit_packing.strip_offset(row % stages.STRIP_ROWS, lanes)
            self._padded(strips.offsets)
            with code.loop(0, depth) as k:
                offsets[k] = k * lanes
            # The rows that lie in the same cache lines share out the depth.
            share = depth // CACHE_LINE_FLOATS * self._product.left_depth.innermost.step
            with code.loop(0, stages.STRIP_ROWS + self._spare_rows) as row:
                shares[row] = (row & -CACHE_LINE_FLOATS) + (row & CACHE_LINE_FLOATS - 1) * share
        return strips, offsets, shares

    def emit(self) -> None:
        code, blocked, product = self._code, self._blocked, self._product
        first_k = self._part * blocked.task_depth
        end_k = (first_k + blocked.task_depth).at_most(product.depth)
        end_column = (self._first_column + blocked.task_columns).at_most(product.columns)
        # An empty sum still takes one pass, which writes its zeros.
        with code.loop(first_k, end_k.at_least(first_k + 1), blocked.block_depth) as k:
            depth = (end_k - k).at_most(blocked.block_depth)
            left_depth, right_depth = (
                _tabulate(code, walk, k, depth + 1, stages.MAX_BLOCK_DEPTH + 1)
                for walk in (product.left_depth, product.right_depth)
            )
            is_first, is_last = k.equals(first_k), k + depth >= end_k
            with code.loop(self._first_column, end_column, blocked.block_columns) as column:
                columns = (end_column - column).at_most(blocked.block_columns)
                is_rightmost = column + columns >= end_column
                block = _Block(
                    depth, left_depth, right_depth, is_first, is_last, column, columns, is_rightmost
                )
                with code.when(self._in_place.equals(0)):
                    self._pack_panels(block)
                self._multiply(block)

    def _pack_panels(self, block: _Block) -> None:
        code, width, step = self._code, self._tile.columns, self._product.right_column_step
        with code.loop(0, block.columns.ceil_div(width)) as index:
            panel = self._panels + index * self._panel_step
            source = self._right + (block.column + index * width) * step
            sizes = block.depth, (block.columns - index * width).at_most(width)
            if width == 1 or self._tile.channelwise:
                emit_packing.pack_rows(code, panel, width, source, block.right_depth, *sizes)
            else:
                with code.branches(step.equals(1)) as (by_rows, by_columns):
                    with by_rows:
                        emit_packing.pack_rows(code, panel, width, source, block.right_depth, *sizes)
                    with by_columns:
                        source += block.right_depth[0]
                        emit_packing.pack_columns(code, panel, width, source, step, *sizes)
            if self._tile.paired:
                emit_packing.interleave_pairs(code, panel, width, block.depth)

    def _multiply(self, block: _Block) -> None:
        code, whole = self._code, self._whole_product(block)
        if self._tile.channelwise:
            emit_tiles.emit(
                code, whole._replace(left=whole.left.shifted(block.column)), self._tile, self._lanes
            )
            return
        rows_at_once = self._has_strips.select(code.constant(stages.STRIP_ROWS), self._rows)
        with code.loop(0, self._rows, rows_at_once) as row:
            rows = (self._rows - row).at_most(rows_at_once)
            with code.when(self._has_strips):
                left = self._left.from_row(row)
                emit_packing.pack_strips(
                    code, self._strips.values, *left, block.left_depth, rows, block.depth
                )
            emit_tiles.emit(code, self._of_rows(whole, block, row, rows), self._tile, self._lanes)

    def _whole_product(self, block: _Block) -> BlockProduct:
        """The block times all the task's rows, read in place."""
        code, finish, step = self._code, self._blocked.finish, self._product.right_column_step
        next_block = block.is_rightmost.select(
            self._first_column * step + block.right_depth[block.depth],
            (block.column + block.columns) * step + block.right_depth[0],
        )
        return BlockProduct(
            left=self._left,
            left_depth=block.left_depth,
            panels=_chosen(
                self._in_place, self._right + block.column * step + block.right_depth[0], self._panels
            ),
            result=self._result.shifted(block.column),
            earlier=_either(block.is_first, self._addend, self._result).shifted(block.column),
            mask=self._mask.shifted(block.column),
            later=Later(
                left=self._left.shifted(block.left_depth[0]).from_row(code.constant(self._tile.rows)),
                left_line_step=code.constant(CACHE_LINE_FLOATS),
                right=Rows(self._right + next_block, self._pieces),
                right_panel_step=step * self._tile.columns,
                rows_until_right=(block.is_rightmost & block.is_last).select(code.constant(0), self._rows),
            ),
            prefetch=self._blocked.prefetch,
            rows=self._rows,
            columns=block.columns,
            depth=block.depth,
            panel_step=self._panel_step,
            left_access=self._blocked.left_access,
            scale=finish.scale,
            adds=block.is_first.select(self._part.equals(0).select(finish.adds, 0), 1),
            rectifies=block.is_last.select(finish.rectifies, 0),
            masks=block.is_last.select(finish.masks, 0),
        )

    def _of_rows(self, whole: BlockProduct, block: _Block, row: Value, rows: Value) -> BlockProduct:
        """The part of that product for some rows, which are read from the strips if there are any."""
        has_strips, is_lowest = self._has_strips, row + rows >= self._rows
        next_row = is_lowest.select(self._code.constant(0), row + rows)
        next_k = (is_lowest & block.is_rightmost).select(block.depth, 0)
        next_strips = self._left.row(next_row) + block.left_depth[next_k]
        return whole._replace(
            left=_either(has_strips, self._strips, whole.left).from_row(row),
            left_depth=_chosen(has_strips, self._strip_depth, block.left_depth),
            result=whole.result.from_row(row),
            earlier=whole.earlier.from_row(row),
            mask=whole.mask.from_row(row),
            later=whole.later._replace(
                left=_either(has_strips, Rows(next_strips, self._strip_shares), whole.later.left),
                left_line_step=has_strips.select(self._product.left_depth.innermost.step, CACHE_LINE_FLOATS),
                rows_until_right=whole.later.rows_until_right - row,
            ),
            rows=rows,
        )
