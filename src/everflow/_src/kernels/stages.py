"""The native kernels' numbers and arguments: the contract between planners and code generators."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from everflow._src.kernels.host import VectorUnit
from everflow._src.kernels.plan import Axes, Place, Word

# Limits of one block of a product, whose tables and packed panels live on the stack. The panels hold this
# many vectors, which is at most half of the second-level cache on the CPUs of each vector width.
MAX_BLOCK_ROWS = 576
MAX_BLOCK_DEPTH = 384
MAX_BLOCK_VECTORS = 4096
# Strips are copied this many rows at a time, which is whole tiles and whole vectors.
STRIP_ROWS = 48
MAX_STRIP_DEPTH = 128
# The innermost loop takes this many steps of the depth at a time, where it can.
UNROLLED_DEPTH = 4
# A transposed band fills whole cache lines.
BAND_ROWS = 16


class Kernel(enum.IntEnum):
    PAD = 0
    SUM_PARTS = 1
    MAX_POOL = 2
    MAX_POOL_GRADIENT = 3
    AVERAGE_POOL = 4
    AVERAGE_POOL_GRADIENT = 5
    TRANSPOSE = 6
    ELEMENTWISE = 7
    SOFTMAX = 8
    SOFTMAX_GRADIENT = 9
    # The product has one kernel for each of `tiles`, numbered from here.
    PRODUCT = 10


class Tile(NamedTuple):
    """The part of a product's result that is held in registers.

    A tile of one column has its vectors along the depth. It serves results that are too narrow to
    fill a vector, such as the gradient of a grey or RGB image. A channelwise tile computes a depthwise
    convolution: column `n` reads `left` moved along by `n`. A paired tile has two steps of the depth in each
    vector, which halves the loads of a narrow one from `left`. It needs `LeftAccess.RUNS`, in whole runs.
    """

    rows: int
    columns: int
    channelwise: bool = False
    paired: bool = False


# Nine rows are the taps of a 3x3 filter, and channel counts are mostly multiples of eight.
CHANNELWISE_TILE = Tile(9, 8, channelwise=True)


def tiles(unit: VectorUnit) -> tuple[Tile, ...]:
    """The tiles generated for `unit`, widest first. Each row also takes a general register."""
    if unit.registers >= 32:
        widest = Tile(6, 4 * unit.lanes), Tile(8, 2 * unit.lanes)
        paired = [Tile(6, 2 * unit.lanes, paired=True)] if unit.lanes >= 16 else []
        return *widest, *paired, Tile(8, unit.lanes), Tile(8, 1), CHANNELWISE_TILE
    return Tile(6, 2 * unit.lanes), Tile(8, unit.lanes), Tile(8, 1), CHANNELWISE_TILE


class Level(NamedTuple):
    size: Word
    step: Word


class Walk(NamedTuple):
    """Four nested strided loops, which map a flat index to an offset in a buffer."""

    outermost: Level
    outer: Level
    inner: Level
    innermost: Level

    @classmethod
    def over(cls, levels: Iterable[tuple[int, int]]) -> "Walk":
        """The walk over (size, step) pairs, outermost first, with contiguous levels merged."""
        merged: list[Level] = []
        for size, step in levels:
            if size <= 1:
                continue
            if merged and merged[-1].step == size * step:
                size *= merged.pop().size
            merged.append(Level(size, step))
        return cls(*[Level(1, 0)] * (len(cls._fields) - len(merged)), *merged)


class Product(NamedTuple):
    """For each group, `result[m, n] = sum(left[m, k] * right[k, n] for k in range(depth))`.

    The walks say where each `m` and `k` lies, so `left` can be the patches of an image without
    their being copied out. The columns of the result are adjacent. So are those of `right`, or else its
    values along the depth, unless it is `RightAccess.PACKED`.
    """

    groups: Word
    rows: Word
    columns: Word
    depth: Word
    left: Place
    left_group_step: Word
    left_rows: Walk
    left_depth: Walk
    right: Place
    right_group_step: Word
    right_depth: Walk
    result: Place
    result_group_step: Word
    result_rows: Walk
    right_column_step: Word = 1


class LeftAccess(enum.IntEnum):
    """How a product reads its left operand."""

    # In place, looking up each step of the depth.
    TABLE = 0
    # In place, where the depth comes in runs of `UNROLLED_DEPTH` adjacent values.
    RUNS = 1
    # From a copy, in strips of as many rows as a vector has lanes. Those rows must be adjacent.
    STRIPS = 2


class RightAccess(enum.IntEnum):
    """How a product reads its right operand."""

    # From panels that it packs, a block at a time.
    COPY = 0
    # In place, since the operand is as wide as one panel, unless it starts in the middle of a cache line.
    ONE_PANEL = 1
    # In place, from panels of the whole depth. `right_column_step` then only holds from panel to panel.
    PACKED = 2


class Timing(enum.IntEnum):
    """When a tile prefetches for its rows."""

    NEVER = 0
    # For all of them before the sum.
    AT_ONCE = 1
    # For each before a part of the sum, since many requests at once stall the core.
    SPREAD = 2


class Prefetch(NamedTuple):
    """A row of a tile asks for its own result, and for its share of the operands that are needed next.

    That is `left_lines` cache lines, and `right_pieces` runs as long as the tile is wide.
    """

    timing: Word
    part_depth: Word
    left_lines: Word
    right_pieces: Word


class Finish(NamedTuple):
    """What becomes of a product before it leaves the registers: `scale * product + addend`, then the rest.

    `finishing.py` has the meaning of each field. `scale` is the bits of a float32.
    """

    scale: Word = 0x3F800000
    adds: Word = False
    addend: Place = Place(0)
    bias_length: Word = 0  # 0 for an addend that is laid out like the result
    rectifies: Word = False
    masks: Word = False
    mask: Place = Place(0)


class BlockedProduct(NamedTuple):
    """Rows of a product, cut into tasks. Each part of the depth has a result `part_step` further on."""

    product: Product
    first_row: Word
    end_row: Word
    task_rows: Word
    task_columns: Word
    task_depth: Word
    block_columns: Word
    block_depth: Word
    parts: Word
    part_step: Word
    left_access: Word
    right_access: Word
    prefetch: Prefetch
    finish: Finish = Finish()


class SumParts(NamedTuple):
    """Adds up `parts` consecutive arrays of `size` values, in order."""

    source: Place
    result: Place
    parts: Word
    size: Word
    task_size: Word


class Formula(enum.IntEnum):
    """A function of two values. The gradients take them in the order of their ops, and `RELU` reads one."""

    ADD = 0
    SUBTRACT = 1
    RELU = 2
    RELU_GRADIENT = 3
    TANH_GRADIENT = 4
    SIGMOID_GRADIENT = 5


class Elementwise(NamedTuple):
    """A formula over arrays of `size` values. `task_size` is whole vectors."""

    formula: Word
    x: Place
    y: Place
    result: Place
    size: Word
    task_size: Word


class Softmax(NamedTuple):
    """The softmax of each row of `source`, times `scale`. For the gradient, `source` is the upstream one."""

    source: Place
    softmax: Place
    result: Place
    rows: Word
    columns: Word
    task_rows: Word
    scale: Word = Finish().scale


class Transpose(NamedTuple):
    """Transposes consecutive matrices. A band is up to `BAND_ROWS` rows of one of them."""

    source: Place
    result: Place
    rows: Word
    columns: Word
    bands: Word
    task_bands: Word


class Pad(NamedTuple):
    """Copies images into larger ones with borders of zeros. A row is all of the last spatial axis."""

    source: Place
    result: Place
    channels: Word
    size: Axes
    padded: Axes
    before: Axes
    rows: Word
    task_rows: Word


class Pool(NamedTuple):
    """Pooling or its gradient. An item is a row of the output, or for a gradient a whole image.

    A `floored` maximum is never less than the lowest finite number. Windows that are `tiling` hold each pixel
    exactly once.
    """

    images: Place
    gradient: Place
    result: Place
    channels: Word
    size: Axes
    output: Axes
    window: Axes
    strides: Axes
    before: Axes
    floored: Word
    tiling: Word
    items: Word
    task_items: Word
