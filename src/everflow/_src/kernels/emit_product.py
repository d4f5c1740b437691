"""Generates the tasks of the matrix product, which also serves every convolution and its gradients."""

from llvmlite import ir

from everflow._src.kernels import emit_tiles, stages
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
from everflow._src.kernels.host import VectorUnit
from everflow._src.kernels.plan import CACHE_LINE_FLOATS
from everflow._src.kernels.stages import BlockedProduct, Kernel, LeftAccess, Tile, Walk

_TABULATE = "everflow_tabulate"
_PACK_COLUMNS = "everflow_pack_columns"
_PACK_STRIPS = "everflow_pack_strips"
_STEPS_FETCHED_AHEAD = 4


def emit(module: ir.Module, unit: VectorUnit) -> None:
    _emit_tabulate(module)
    _emit_pack_columns(module, unit.lanes)
    _emit_pack_strips(module, unit.lanes)
    for index, tile in enumerate(stages.tiles(unit)):
        emit_tiles.emit(module, tile, unit.lanes)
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
        has_strips = blocked.left_access.equals(LeftAccess.STRIPS)
        strip_floats = stages.MAX_STRIP_ROWS * (stages.MAX_STRIP_DEPTH + stages.STRIP_GAP)
        strips, strip_rows = code.stack(FLOAT, strip_floats, align=64), code.stack(INT, capacity)
        strip_depth = blocked.block_depth + stages.STRIP_GAP
        with code.when(has_strips), code.loop(0, rows) as row:
            strip_rows[row] = (row & -lanes) * strip_depth + (row & lanes - 1)
        source = has_strips.select(strips.pointer, left.pointer).array_of(FLOAT)
        source_rows = has_strips.select(strip_rows.pointer, left_rows.pointer).array_of(INT)
        # A last tile that is short of rows computes its final row several times.
        with code.loop(rows, rows + tile.rows) as row:
            source_rows[row] = source_rows[rows - 1]
            result_rows[row] = result_rows[rows - 1]

        finish, group_offset = blocked.finish, group * product.result_group_step
        is_bias = finish.bias_length > 0
        bias_offset = group_offset % finish.bias_length.at_least(1)
        addend = code.floats_at(finish.addend) + is_bias.select(bias_offset, group_offset)
        bias_rows = code.stack(INT, capacity)
        with code.when(is_bias), code.loop(0, rows + tile.rows) as row:
            bias_rows[row] = 0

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
            with code.when(has_strips):
                pointers = (array.pointer for array in (strips, left, left_rows, left_depth))
                code.call(_PACK_STRIPS, VOID, *pointers, rows, depth, strip_depth)
            step = product.right_column_step
            is_first, is_last = k.equals(first_k), k + depth >= end_k
            earlier = is_first.select(addend.pointer, result.pointer).array_of(FLOAT)
            earlier_rows = (is_first & is_bias).select(bias_rows.pointer, result_rows.pointer).array_of(INT)
            lines = _panel_lines(code, right_depth, step, k, depth)
            with code.loop(first_column, end_column, width) as column:
                columns = (end_column - column).at_most(width)
                if width == 1 or tile.channelwise:
                    _pack(code, panel, width, right + column * step, right_depth, depth, columns)
                else:
                    with code.branches(step.equals(1)) as (by_rows, by_columns):
                        with by_rows:
                            _pack(code, panel, width, right + column, right_depth, depth, columns)
                        with by_columns:
                            sides = panel.pointer, (right + column * step + k).pointer
                            code.call(_PACK_COLUMNS, VOID, *sides, code.constant(width), step, depth, columns)
                emit_tiles.PanelProduct(
                    left=source + column if tile.channelwise else source,
                    left_rows=source_rows,
                    left_depth=left_depth,
                    panel=panel,
                    result=result + column,
                    result_rows=result_rows,
                    next_panel=right + (column + width) * step,
                    next_lines=lines,
                    earlier=earlier + column,
                    earlier_rows=earlier_rows,
                    mask=code.floats_at(finish.mask) + group_offset + column,
                    rows=rows,
                    columns=columns,
                    depth=depth,
                    left_access=blocked.left_access,
                    scale=finish.scale,
                    adds=is_first.select(part.equals(0).select(finish.adds, 0), 1),
                    rectifies=is_last.select(finish.rectifies, 0),
                    masks=is_last.select(finish.masks, 0),
                ).call(code, tile)


def _panel_lines(code: Function, right_depth: Array, step: Value, start: Value, depth: Value) -> Array:
    """The offsets of the cache lines that hold the first sixteen columns of a panel."""
    lines = code.stack(INT, stages.MAX_BLOCK_DEPTH)
    with code.loop(0, depth) as k:
        transposed = (k & CACHE_LINE_FLOATS - 1) * step + start + (k & -CACHE_LINE_FLOATS)
        lines[k] = step.equals(1).select(right_depth[k], transposed)
    return lines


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


def _emit_pack_strips(module: ir.Module, lanes: int) -> None:
    """Copies a block of the left operand into strips, and makes `offsets` those of the copy."""
    with Function(module, _PACK_STRIPS, VOID, [POINTER] * 4 + [INT] * 3) as code:
        strips, left, left_rows, offsets = map(Value.array_of, code.parameters, (FLOAT, FLOAT, INT, INT))
        rows, depth, strip_depth = code.parameters[4:]
        whole = rows & -lanes
        with code.loop(0, depth) as k:
            source, target = left + offsets[k], strips + k * lanes
            later = left + offsets[(k + _STEPS_FETCHED_AHEAD).at_most(depth - 1)]
            with code.loop(0, whole, lanes) as row:
                later.prefetch(left_rows[row])
                target[row * strip_depth] = source.load(left_rows[row], lanes)
            with code.when(whole < rows):
                mask = code.first_lanes(rows - whole, lanes)
                target[whole * strip_depth] = source.load_some(left_rows[whole], mask)
            offsets[k] = k * lanes
