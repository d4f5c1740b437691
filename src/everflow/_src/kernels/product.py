"""Plans a matrix product: picks its tile, and cuts it into tasks and cache-sized blocks."""

import math
from typing import NamedTuple

from everflow._src.core import config
from everflow._src.kernels import host, stages
from everflow._src.kernels.plan import (
    MOVE_COST,
    Place,
    PlanBuilder,
    Shape,
    Stage,
    ceil_div,
    round_up,
    share,
    task_count,
)
from everflow._src.kernels.stages import (
    CHANNELWISE_TILE,
    BlockedProduct,
    Kernel,
    LeftAccess,
    Product,
    SumParts,
    Tile,
    Transpose,
)

# A narrower product is bound by memory, and copying panels would double its time.
LEAST_SIDE = 4

_TASKS_PER_THREAD = 8
# Cutting the depth changes the rounding, so how it is cut must not depend on the number of threads.
_ENOUGH_TASKS_TO_KEEP_DEPTH = 16
# Below these, a task spends too much of its time packing panels or writing partial results.
_MIN_TASK_ROWS = 96
_MIN_TASK_DEPTH = 512
_MAX_PARTIAL_FLOATS = 1 << 22
# Smaller blocks for operands that take a cache line for each step, so that the lines are still there
# when the next tile wants their other values.
_STRIDED_BLOCK_DEPTH = 96
# From this stride on, such lines fall in too few cache sets. A copy pays if enough columns then use it.
_LEAST_STRIP_STEP = 128
_LEAST_STRIP_COLUMNS = 64
_MIN_STRIP_TASK_COLUMNS = 256


class Operand(NamedTuple):
    place: Place
    shape: Shape


def transposed(builder: PlanBuilder, matrices: Operand) -> Operand:
    """A copy whose last two axes are swapped."""
    *leading, rows, columns = matrices.shape
    size = math.prod(matrices.shape)
    result = builder.reserve(size)
    bands = math.prod(leading) * ceil_div(rows, stages.BAND_ROWS)
    task_bands, tasks = share(bands, size * MOVE_COST)
    transpose = Transpose(matrices.place, result, rows, columns, bands, task_bands)
    builder.add(Stage(Kernel.TRANSPOSE, transpose, tasks, size * MOVE_COST, waits=False))
    return Operand(result, (*leading, columns, rows))


def add_product(builder: PlanBuilder, product: Product, *, dense: bool, waits: bool = True) -> None:
    """Adds the stages that compute `product`.

    `dense` says that the results of all groups together fill one unbroken range. Only then can a
    long sum be shared between tasks, whose partial results are added up afterwards.
    """
    size = product.groups * product.rows * product.columns
    if size == 0:
        return
    unit = host.vector_unit()
    tile = _choose_tile(product, unit)
    if tile.channelwise:
        product = product._replace(groups=1, columns=product.groups)
    cells = product.groups * product.rows * round_up(product.columns, tile.columns)
    work = cells * product.depth * (4 if tile.channelwise else 1) + size * MOVE_COST
    wanted, wanted_with_parts = (
        ceil_div(min(task_count(work), enough), product.groups)
        for enough in (_TASKS_PER_THREAD * config.intra_op_threads(), _ENOUGH_TASKS_TO_KEEP_DEPTH)
    )
    access = _left_access(product, tile, unit.lanes)
    has_strips = access is LeftAccess.STRIPS
    max_rows, max_depth = _block_limits(product, tile, has_strips)

    # Tasks come from the rows first, then from the depth, then from the columns.
    row_blocks = ceil_div(product.rows, max_rows)
    parts = min(
        wanted_with_parts // row_blocks, product.depth // _MIN_TASK_DEPTH, _MAX_PARTIAL_FLOATS // size
    )
    task_depth = _even_share(max(1, product.depth), parts if dense else 1, unit.lanes)
    parts = max(1, ceil_div(product.depth, task_depth))
    column_blocks = wanted // (parts * row_blocks)
    if has_strips:
        column_blocks = min(column_blocks, product.columns // _MIN_STRIP_TASK_COLUMNS)
    task_columns = _even_share(product.columns, column_blocks, tile.columns)
    column_blocks = ceil_div(product.columns, task_columns)
    row_blocks = max(row_blocks, min(wanted // (parts * column_blocks), product.rows // _MIN_TASK_ROWS))
    task_rows = _even_share(
        product.rows, row_blocks, math.lcm(tile.rows, unit.lanes) if has_strips else tile.rows
    )
    block_depth = _even_share(task_depth, ceil_div(task_depth, max_depth), unit.lanes)

    result = product.result
    if parts > 1:
        product = product._replace(result=builder.reserve(parts * size))
    blocked = BlockedProduct(product, task_rows, task_columns, task_depth, block_depth, parts, size, access)
    tasks = product.groups * parts * ceil_div(product.rows, task_rows) * column_blocks
    builder.add(Stage(Kernel.PRODUCT + stages.tiles(unit).index(tile), blocked, tasks, work, waits))
    if parts > 1:
        work = parts * size * MOVE_COST
        task_size, tasks = share(size, work)
        sums = SumParts(product.result, result, parts, size, task_size)
        builder.add(Stage(Kernel.SUM_PARTS, sums, tasks, work))


def _choose_tile(product: Product, unit: host.VectorUnit) -> Tile:
    """The tile that takes least time over the product's columns."""
    group_steps = {product.left_group_step, product.right_group_step, product.result_group_step}
    if product.columns == 1 and group_steps == {1} and product.groups % CHANNELWISE_TILE.columns == 0:
        return CHANNELWISE_TILE
    run = product.left_depth.innermost
    reads_vectors = run.step == 1 and run.size % unit.lanes == 0

    def cost(tile: Tile) -> float:
        # Beside its multiply-adds, every row of a tile loads from the left operand.
        if tile.columns == 1:
            return product.columns * 2 / unit.lanes if reads_vectors else math.inf
        return ceil_div(product.columns, tile.columns) * (tile.columns // unit.lanes + 0.5)

    return min((tile for tile in stages.tiles(unit) if not tile.channelwise), key=cost)


def _left_access(product: Product, tile: Tile, lanes: int) -> LeftAccess:
    along_depth, along_rows = product.left_depth.innermost, product.left_rows.innermost
    if along_depth.step == 1:
        has_runs = along_depth.size % stages.UNROLLED_DEPTH == 0 or along_depth.size == product.depth
        return LeftAccess.RUNS if has_runs else LeftAccess.TABLE
    fits = along_rows.step == 1 and (along_rows.size % lanes == 0 or along_rows.size == product.rows)
    pays = along_depth.step >= _LEAST_STRIP_STEP and product.columns >= _LEAST_STRIP_COLUMNS
    return LeftAccess.STRIPS if fits and pays and not tile.channelwise else LeftAccess.TABLE


def _block_limits(product: Product, tile: Tile, has_strips: bool) -> tuple[int, int]:
    """The most rows and depth of one block. Both are whole tiles or vectors, as blocks are."""
    rows, depth = stages.MAX_BLOCK_ROWS, stages.MAX_BLOCK_DEPTH
    if has_strips:
        rows, depth = stages.MAX_STRIP_ROWS, stages.MAX_STRIP_DEPTH
    elif product.left_depth.innermost.step != 1:
        depth = _STRIDED_BLOCK_DEPTH
    return rows // tile.rows * tile.rows, min(depth, stages.PANEL_FLOATS // tile.columns)


def _even_share(total: int, shares: int, multiple: int) -> int:
    """The size that cuts `total` into at most `shares` even blocks, as a multiple of `multiple`."""
    return round_up(ceil_div(total, max(1, shares)), multiple)
