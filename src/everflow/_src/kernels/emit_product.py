"""Generates the matrix product that serves every convolution and both of its gradients."""

from typing import Any, NamedTuple

from llvmlite import ir

from everflow._src.kernels import stages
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
    vector,
)
from everflow._src.kernels.host import VectorUnit
from everflow._src.kernels.stages import BlockedProduct, Kernel, Tile, Walk

_TABULATE = "everflow_tabulate"
_PACK_COLUMNS = "everflow_pack_columns"


def emit(module: ir.Module, unit: VectorUnit) -> None:
    _emit_tabulate(module)
    _emit_pack_columns(module, unit.lanes)
    for index, tile in enumerate(stages.tiles(unit)):
        _emit_panel_product(module, tile, unit.lanes)
        _emit_task(module, Kernel.PRODUCT + index, tile, unit.lanes)


def _emit_tabulate(module: ir.Module) -> None:
    """`tabulate(walk, start, count, table)` lists the offsets of `count` steps of a walk."""
    with Function(module, _TABULATE, VOID, [POINTER, INT, INT, POINTER]) as code:
        words, start, count, table = code.parameters
        walk = words.array_of(INT).read(Walk)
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


def _emit_task(module: ir.Module, number: int, tile: Tile, lanes: int) -> None:
    """One task: a block of the result, summed over one part of the depth."""
    width = tile.columns
    with KernelFunction(module, number) as code:
        blocked = code.arguments.read(BlockedProduct)
        product = blocked.product
        group, part, row_block, column_block = unravel(
            code.task,
            blocked.parts,
            product.rows.ceil_div(blocked.task_rows),
            product.columns.ceil_div(blocked.task_columns),
        )
        left = code.floats_at(product.left) + group * product.left_group_step
        right = code.floats_at(product.right) + group * product.right_group_step
        result = code.floats_at(product.result) + group * product.result_group_step + part * blocked.part_step

        first_row = row_block * blocked.task_rows
        rows = (product.rows - first_row).at_most(blocked.task_rows)
        capacity = stages.MAX_BLOCK_ROWS + tile.rows
        left_rows = _tabulate(code, product.left_rows, first_row, rows, capacity)
        result_rows = _tabulate(code, product.result_rows, first_row, rows, capacity)
        # A last tile that is short of rows computes its final row several times.
        with code.loop(rows, rows + tile.rows) as row:
            left_rows[row] = left_rows[rows - 1]
            result_rows[row] = result_rows[rows - 1]

        first_column = column_block * blocked.task_columns
        end_column = (first_column + blocked.task_columns).at_most(product.columns)
        first_k = part * blocked.task_depth
        end_k = (first_k + blocked.task_depth).at_most(product.depth)
        panel = code.stack(FLOAT, stages.PANEL_FLOATS, align=64)
        # An empty sum still takes one pass, which writes its zeros.
        with code.loop(first_k, end_k.at_least(first_k + 1), blocked.block_depth) as k:
            depth = (end_k - k).at_most(blocked.block_depth)
            left_depth = _tabulate(code, product.left_depth, k, depth, stages.MAX_BLOCK_DEPTH)
            right_depth = _tabulate(code, product.right_depth, k, depth, stages.MAX_BLOCK_DEPTH)
            with code.loop(first_column, end_column, width) as column:
                columns = (end_column - column).at_most(width)
                step = product.right_column_step
                if width == 1 or tile.channelwise:
                    _pack(code, panel, width, right + column * step, right_depth, depth, columns)
                else:
                    with code.branches(step.equals(1)) as (by_rows, by_columns):
                        with by_rows:
                            _pack(code, panel, width, right + column, right_depth, depth, columns)
                        with by_columns:
                            pointers = panel.pointer, (right + column * step + k).pointer
                            code.call(
                                _PACK_COLUMNS, VOID, *pointers, code.constant(width), step, depth, columns
                            )
                left_columns = left + column if tile.channelwise else left
                arrays = (left_columns, left_rows, left_depth, panel, result + column, result_rows)
                addresses = (array.pointer for array in arrays)
                code.call(_panel_product_name(tile), VOID, *addresses, rows, columns, depth, k - first_k)


def _pack(
    code: Function, panel: Array, width: int, right: Array, offsets: Array, depth: Value, columns: Value
) -> None:
    """Copies `columns` columns of the right operand into a dense panel, filled out with zeros."""
    with code.branches(columns.equals(width)) as (whole, partial):
        with whole, code.loop(0, depth) as k:
            panel[k * width] = right.load(offsets[k], width)
        with partial:
            if width > 1:
                mask = code.first_lanes(columns, width)
                with code.loop(0, depth) as k:
                    panel[k * width] = right.load_some(offsets[k], mask)


def _emit_pack_columns(module: ir.Module, lanes: int) -> None:
    """Fills a panel from a transposed operand. Its spare columns repeat the last one."""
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


def _panel_product_name(tile: Tile) -> str:
    return f"everflow_panel_product_{tile.rows}x{tile.columns}"


class _PanelProduct(NamedTuple):
    """The parameters of a function that multiplies a block's rows by one packed panel."""

    left: Array
    left_rows: Array
    left_depth: Array
    panel: Array
    result: Array
    result_rows: Array
    rows: Value
    columns: Value
    depth: Value
    summed_before: Value


def _emit_panel_product(module: ir.Module, tile: Tile, lanes: int) -> None:
    elements = (FLOAT, INT, INT, FLOAT, FLOAT, INT)
    with Function(module, _panel_product_name(tile), VOID, [POINTER] * len(elements) + [INT] * 4) as code:
        parameters: list[Any] = list(map(Value.array_of, code.parameters, elements))
        block = _PanelProduct(*parameters, *code.parameters[len(elements) :])
        with code.loop(0, block.rows, tile.rows) as first_row:
            emit_tile = _emit_column_tile if tile.columns == 1 else _emit_wide_tile
            emit_tile(code, block, first_row, tile, lanes)


def _emit_wide_tile(code: Function, block: _PanelProduct, first_row: Value, tile: Tile, lanes: int) -> None:
    if tile.channelwise:
        lanes = tile.columns
    starts = range(0, tile.columns, lanes)
    sources = [block.left + block.left_rows[first_row + row] for row in range(tile.rows)]
    zero = code.constant(0, vector(FLOAT, lanes))
    sums = {(row, column): Variable(zero) for row in range(tile.rows) for column in starts}
    with code.loop(0, block.depth) as k:
        offset = block.left_depth[k]
        factors = {column: block.panel.load(k * tile.columns + column, lanes) for column in starts}
        for row, source in enumerate(sources):
            value = source.load(offset, lanes) if tile.channelwise else source[offset].splat(lanes)
            for column, factor in factors.items():
                sums[row, column].set(value.multiply_add(factor, sums[row, column].get()))

    targets = [block.result + block.result_rows[first_row + row] for row in range(tile.rows)]
    # Every load comes before any store, because the last rows may be the same one.
    with code.branches(block.columns.equals(tile.columns)) as (whole, partial):
        with whole:
            with code.when(block.summed_before > 0):
                for (row, column), total in sums.items():
                    total.add(targets[row].load(column, lanes))
            for (row, column), total in sums.items():
                targets[row][column] = total.get()
        with partial:
            masks = {column: code.first_lanes(block.columns - column, lanes) for column in starts}
            with code.when(block.summed_before > 0):
                for (row, column), total in sums.items():
                    total.add(targets[row].load_some(column, masks[column]))
            for (row, column), total in sums.items():
                targets[row].store_some(column, total.get(), masks[column])


def _emit_column_tile(code: Function, block: _PanelProduct, first_row: Value, tile: Tile, lanes: int) -> None:
    """The depth must come in runs of `lanes` adjacent values."""
    sources = [block.left + block.left_rows[first_row + row] for row in range(tile.rows)]
    sums = [Variable(code.constant(0, vector(FLOAT, lanes))) for _ in sources]
    with code.loop(0, block.depth, lanes) as k:
        offset, factor = block.left_depth[k], block.panel.load(k, lanes)
        for source, total in zip(sources, sums, strict=True):
            total.set(source.load(offset, lanes).multiply_add(factor, total.get()))
    totals = [Variable(total.get().sum_of_lanes()) for total in sums]
    targets = [block.result + block.result_rows[first_row + row] for row in range(tile.rows)]
    with code.when(block.summed_before > 0):
        for target, total in zip(targets, totals, strict=True):
            total.add(target[0])
    for target, total in zip(targets, totals, strict=True):
        target[0] = total.get()
