"""Plans a matrix product: picks its tile, and cuts it into tasks and cache-sized blocks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from everflow._src.core import config
from everflow._src.kernels import host, stages
from everflow._src.kernels.plan import (
    CACHE_LINE_FLOATS,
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
    Prefetch,
    Product,
    RightAccess,
    SumParts,
    Tile,
    Timing,
    Transpose,
    Walk,
)

# A narrower product is bound by memory, and copying panels would double its time.
LEAST_SIDE = 4

_TASKS_PER_THREAD = 4
# Cutting the depth changes the rounding, so how it is cut must not depend on the number of threads.
_ENOUGH_TASKS_TO_KEEP_DEPTH = 16
_TYPICAL_TASK_ROWS = 192
# Below these, a task spends too much of its time packing panels or writing partial results.
_MIN_TASK_ROWS = 96
_MIN_TASK_DEPTH = 512
_MAX_PARTIAL_FLOATS = 1 << 22
_MAX_BLOCK_COLUMNS = 256
_WIDE_BLOCK_DEPTH = 256
# Panels that few rows use are kept to the first-level cache, where they are quicker to pack, unless that
# would cut up an operand that is small anyway.
_FEW_ROWS = 150
_SMALL_BLOCK_FLOATS = 6144
_SMALL_OPERAND_FLOATS = 16384
_MOST_UNPACKED_ROWS = 64
# A paired tile must add up its halves at the end, which a shallower sum does not repay.
_LEAST_PAIRED_DEPTH = 32
# Shallower blocks for operands that take a cache line for each step, so that the lines are still there
# when the next tile wants their other values.
_STRIDED_BLOCK_DEPTH = 96
# From this stride on, such lines fall in too few cache sets. A copy pays if enough columns then use it.
_LEAST_STRIP_STEP = 128
_LEAST_STRIP_COLUMNS = 64
# The operands of a smaller product are mostly cached already.
_LEAST_WORK_TO_PREFETCH = 4_000_000
_LEAST_PART_DEPTH = 8


class Operand(NamedTuple):
    place: Place
    shape: Shape


class _Block(NamedTuple):
    """How much of the right operand is packed at a time."""

    depth: int
    columns: int
    is_small: bool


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


def add_product(
    builder: PlanBuilder, product: Product, *, dense: bool, waits: bool = True, packed: bool = False
) -> None:
    """Adds the stages that compute `product`.

    `dense` says that the results of all groups together fill one unbroken range. Only then can a
    long sum be shared between tasks, whose partial results are added up afterwards. `packed` says
    that the right operand lies in panels for the widest tile.
    """
    size = product.groups * product.rows * product.columns
    if size == 0:
        return
    unit = host.vector_unit()
    tile = stages.tiles(unit)[0] if packed else _choose_tile(product, unit)
    if tile.channelwise:
        product = product._replace(groups=1, columns=product.groups)
    cells = product.groups * product.rows * round_up(product.columns, tile.columns)
    work = cells * product.depth * (4 if tile.channelwise else 1) + size * MOVE_COST
    access = _left_access(product, tile, unit.lanes)
    task_depth = _even_share(max(1, product.depth), _depth_parts(product, work) if dense else 1, unit.lanes)
    parts = max(1, ceil_div(product.depth, task_depth))
    block = _block(product, tile, access, task_depth, unit.lanes)

    # Tasks come from the depth first, then from the columns, then from the rows.
    threads = min(config.intra_op_threads(), task_count(work))
    # A packed operand comes again, and a thread that keeps to its share finds that in its own cache.
    wanted = min(task_count(work), threads * (1 if packed else _TASKS_PER_THREAD))
    column_blocks = _column_blocks(product, access, block, parts, threads, wanted)
    task_columns = _even_share(product.columns, column_blocks, tile.columns)
    block = block._replace(columns=min(block.columns, task_columns))
    abreast = product.groups * parts * ceil_div(product.columns, task_columns)

    result = product.result
    if parts > 1:
        product = product._replace(result=builder.reserve(parts * size))
    kernel = Kernel.PRODUCT + stages.tiles(unit).index(tile)
    multiple = stages.STRIP_ROWS if access is LeftAccess.STRIPS else tile.rows
    for rows in _row_ranges(product.rows, multiple, abreast, threads):
        blocked = BlockedProduct(
            product,
            first_row=rows.start,
            end_row=rows.stop,
            task_rows=rows.step,
            task_columns=task_columns,
            task_depth=task_depth,
            block_columns=block.columns,
            block_depth=block.depth,
            parts=parts,
            part_step=size,
            left_access=access,
            right_access=RightAccess.PACKED if packed else _right_access(product, tile),
            prefetch=_prefetch(product, tile, access, block, min(rows.step, product.rows), work),
        )
        its_work = work * (rows.stop - rows.start) // product.rows
        builder.add(Stage(kernel, blocked, abreast * len(rows), its_work, waits and rows.start == 0))
    if parts > 1:
        work = parts * size * MOVE_COST
        task_size, tasks = share(size, work)
        sums = SumParts(product.result, result, parts, size, task_size)
        builder.add(Stage(Kernel.SUM_PARTS, sums, tasks, work))


def _depth_parts(product: Product, work: int) -> int:
    """Into how many parts to cut the depth, for a result that is too small to make enough tasks."""
    tasks = ceil_div(product.rows, _TYPICAL_TASK_ROWS) * ceil_div(product.columns, _MAX_BLOCK_COLUMNS)
    wanted = ceil_div(min(task_count(work), _ENOUGH_TASKS_TO_KEEP_DEPTH), product.groups)
    size = product.groups * product.rows * product.columns
    limit = min(product.depth // _MIN_TASK_DEPTH, _MAX_PARTIAL_FLOATS // size)
    # A power of two divides evenly among the usual numbers of threads.
    parts = 1
    while parts < wanted // tasks and 2 * parts <= limit:
        parts *= 2
    return parts


def _column_blocks(
    product: Product, access: LeftAccess, block: _Block, parts: int, threads: int, wanted_tasks: int
) -> int:
    sums = product.groups * parts
    if block.is_small or (access is not LeftAccess.STRIPS and product.rows <= _TYPICAL_TASK_ROWS):
        wanted = ceil_div(wanted_tasks, sums) // ceil_div(product.rows, stages.MAX_BLOCK_ROWS)
    else:
        # Narrower blocks read the left operand more often, which is only better than idle threads.
        wanted = threads // (sums * ceil_div(product.rows, _MIN_TASK_ROWS))
    return wanted if block.is_small else max(wanted, ceil_div(product.columns, block.columns))


def _row_ranges(rows: int, multiple: int, abreast: int, threads: int) -> Iterator[range]:
    """The first rows of the tasks, of which `abreast` have the same rows.

    Tall tasks pack least. Shorter ones follow them, so that the threads end together.
    """
    wanted = min(ceil_div(2 * threads, abreast), rows // _MIN_TASK_ROWS) if threads > 1 else 1
    first, height = 0, _even_share(rows, max(wanted, ceil_div(rows, stages.MAX_BLOCK_ROWS)), multiple)
    while threads > 1 and abreast < 2 * threads and height >= 2 * _MIN_TASK_ROWS:
        count = round((rows - first) / height) - ceil_div(threads, abreast)
        if count > 0:
            yield range(first, first + count * height, height)
            first += count * height
        height = _even_share(height, 2, multiple)
    yield range(first, rows, height)


def _block(product: Product, tile: Tile, access: LeftAccess, task_depth: int, lanes: int) -> _Block:
    if access is LeftAccess.STRIPS:
        is_small, limit = False, stages.MAX_STRIP_DEPTH
    elif product.left_depth.innermost.step != 1:
        is_small, limit = True, _STRIDED_BLOCK_DEPTH
    else:
        is_small = product.rows < _FEW_ROWS and product.depth * product.columns > _SMALL_OPERAND_FLOATS
        # A wide result is better served by more panels than by deeper ones.
        limit = _WIDE_BLOCK_DEPTH if 2 * product.columns > _MAX_BLOCK_COLUMNS else stages.MAX_BLOCK_DEPTH
    floats = _SMALL_BLOCK_FLOATS if is_small else stages.MAX_BLOCK_VECTORS * lanes
    depth = _even_share(task_depth, ceil_div(task_depth, min(limit, floats // tile.columns)), lanes)
    return _Block(depth, min(_MAX_BLOCK_COLUMNS, floats // depth) // tile.columns * tile.columns, is_small)


def _prefetch(
    product: Product, tile: Tile, access: LeftAccess, block: _Block, rows: int, work: int
) -> Prefetch:
    if work < _LEAST_WORK_TO_PREFETCH:
        return Prefetch(Timing.NEVER, block.depth, 0, 0)
    timing, part_depth = Timing.AT_ONCE, block.depth
    if block.depth >= _LEAST_PART_DEPTH * tile.rows:
        timing, part_depth = Timing.SPREAD, _even_share(block.depth, tile.rows, stages.UNROLLED_DEPTH)
    run = product.left_depth.innermost
    is_predictable = access is LeftAccess.STRIPS or (run.step == 1 and run.size >= block.depth)
    # With small blocks the left operand is read many times, and is mostly cached.
    lines = block.depth // CACHE_LINE_FLOATS if is_predictable and not block.is_small else 0
    return Prefetch(
        timing, part_depth, ceil_div(lines, block.columns // tile.columns), ceil_div(block.depth, rows)
    )


def _choose_tile(product: Product, unit: host.VectorUnit) -> Tile:
    """The tile that takes least time over the product's columns."""
    group_steps = {product.left_group_step, product.right_group_step, product.result_group_step}
    if product.columns == 1 and group_steps == {1} and product.groups % CHANNELWISE_TILE.columns == 0:
        return CHANNELWISE_TILE
    run = product.left_depth.innermost
    reads_vectors = run.step == 1 and run.size % unit.lanes == 0
    reads_pairs = (
        run.step == 1 and run.size % stages.UNROLLED_DEPTH == 0 and product.depth >= _LEAST_PAIRED_DEPTH
    )

    def cost(tile: Tile) -> float:
        # Beside its multiply-adds, every row of a tile loads from the left operand.
        if tile.columns == 1:
            return product.columns * 2 / unit.lanes if reads_vectors else math.inf
        if tile.paired and not reads_pairs:
            return math.inf
        loads = 0.3 if tile.paired else 0.5
        return ceil_div(product.columns, tile.columns) * (tile.columns // unit.lanes + loads)

    return min((tile for tile in stages.tiles(unit) if not tile.channelwise), key=cost)


def _right_access(product: Product, tile: Tile) -> RightAccess:
    """For many rows even a single panel is better copied, since that fetches it faster."""
    dense = tile.columns, 1, Walk.over([(product.depth, tile.columns)])
    is_panel = (product.columns, product.right_column_step, product.right_depth) == dense
    in_place = is_panel and not tile.paired and product.rows <= _MOST_UNPACKED_ROWS
    return RightAccess.ONE_PANEL if in_place else RightAccess.COPY


def _left_access(product: Product, tile: Tile, lanes: int) -> LeftAccess:
    along_depth, along_rows = product.left_depth.innermost, product.left_rows.innermost
    if along_depth.step == 1:
        has_runs = along_depth.size % stages.UNROLLED_DEPTH == 0 or along_depth.size == product.depth
        return LeftAccess.RUNS if has_runs else LeftAccess.TABLE
    fits = along_rows.step == 1 and (along_rows.size % lanes == 0 or along_rows.size == product.rows)
    pays = along_depth.step >= _LEAST_STRIP_STEP and product.columns >= _LEAST_STRIP_COLUMNS
    return LeftAccess.STRIPS if fits and pays and not tile.channelwise else LeftAccess.TABLE


def _even_share(total: int, shares: int, multiple: int) -> int:
    """The size that cuts `total` into at most `shares` even blocks, as a multiple of `multiple`."""
    return round_up(ceil_div(total, max(1, shares)), multiple)
