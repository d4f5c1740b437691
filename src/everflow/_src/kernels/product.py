"""Plans a matrix product: picks its tile, and cuts it into tasks and cache-sized blocks."""

import math

from everflow._src.kernels import host, stages
from everflow._src.kernels.plan import MOVE_COST, PlanBuilder, Stage, ceil_div, round_up, share, task_count
from everflow._src.kernels.stages import CHANNELWISE_TILE, BlockedProduct, Kernel, Product, SumParts, Tile

# Below these, a task spends too much of its time packing panels or writing partial results.
_MIN_TASK_ROWS = 96
_MIN_TASK_DEPTH = 512
_MAX_PARTIAL_FLOATS = 1 << 22
_ENOUGH_TASKS = 32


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
    tile_rows, width = tile.rows, tile.columns
    work = product.groups * product.rows * round_up(product.columns, width) * product.depth + size * MOVE_COST
    wanted = ceil_div(min(task_count(work), _ENOUGH_TASKS), product.groups)

    task_rows = _even_share(product.rows, stages.MAX_BLOCK_ROWS, tile_rows)
    parts = 1
    if dense:
        spare = wanted // ceil_div(product.rows, task_rows)
        parts = max(1, min(spare, product.depth // _MIN_TASK_DEPTH, _MAX_PARTIAL_FLOATS // size))
    task_depth = round_up(max(1, ceil_div(product.depth, parts)), unit.lanes)
    parts = max(1, ceil_div(product.depth, task_depth))
    column_blocks = max(1, wanted // (parts * ceil_div(product.rows, task_rows)))
    task_columns = round_up(ceil_div(product.columns, column_blocks), width)
    column_blocks = ceil_div(product.columns, task_columns)
    row_limit = max(_MIN_TASK_ROWS, product.rows * parts * column_blocks // wanted)
    task_rows = _even_share(product.rows, min(task_rows, row_limit), tile_rows)

    block_depth = _even_share(
        task_depth, min(stages.MAX_BLOCK_DEPTH, stages.PANEL_FLOATS // width), unit.lanes
    )
    result = product.result
    if parts > 1:
        product = product._replace(result=builder.reserve(parts * size))
    blocked = BlockedProduct(product, task_rows, task_columns, task_depth, block_depth, parts, size)
    tasks = product.groups * parts * ceil_div(product.rows, task_rows) * column_blocks
    builder.add(Stage(Kernel.PRODUCT + stages.tiles(unit).index(tile), blocked, tasks, work, waits))
    if parts > 1:
        work = parts * size * MOVE_COST
        task_size, tasks = share(size, work)
        builder.add(
            Stage(Kernel.SUM_PARTS, SumParts(product.result, result, parts, size, task_size), tasks, work)
        )


def _choose_tile(product: Product, unit: host.VectorUnit) -> Tile:
    """The tile that takes least time over the product's columns."""
    group_steps = {product.left_group_step, product.right_group_step, product.result_group_step}
    if product.columns == 1 and group_steps == {1} and product.groups % CHANNELWISE_TILE.columns == 0:
        return CHANNELWISE_TILE
    run = product.left_depth.innermost
    reads_vectors = run.step == 1 and run.size % unit.lanes == 0

    def cost(tile: Tile) -> float:
        # Beside its multiply-adds, every row of a tile loads from the left operand.
        if tile.channelwise:
            return math.inf
        if tile.columns == 1:
            return product.columns * 2 / unit.lanes if reads_vectors else math.inf
        return ceil_div(product.columns, tile.columns) * (tile.columns // unit.lanes + 0.5)

    return min(stages.tiles(unit), key=cost)


def _even_share(total: int, limit: int, multiple: int) -> int:
    """The size of equal blocks, each a multiple of `multiple` and about `limit` at most."""
    return round_up(ceil_div(total, ceil_div(total, limit)), multiple)
