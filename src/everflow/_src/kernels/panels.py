"""Products with a right operand that was packed beforehand, as a loop's weights are for all its steps."""

from typing import Any

from everflow._src.kernels import host, stages
from everflow._src.kernels.plan import Plan, PlanBuilder, Shape, ceil_div
from everflow._src.kernels.product import add_product
from everflow._src.kernels.stages import Product, Walk

# With more rows, packing is a small part of a product.
_MOST_ROWS = 128


def width() -> int:
    return stages.tiles(host.vector_unit())[0].columns


def pays(rows: int, columns: int) -> bool:
    fills_panels = 4 * (-columns % width()) <= columns
    return fills_panels and rows <= _MOST_ROWS


def packed(xp: Any, matrix: Any) -> Any:
    """The panels, filled out with zeros. They are flat, since XLA would copy an array with axes twice."""
    depth, columns = matrix.shape
    padded = xp.pad(matrix, [(0, 0), (0, -columns % width())])
    return padded.reshape(depth, ceil_div(columns, width()), width()).transpose(1, 0, 2).reshape(-1)


def product(left: Shape, panels: Shape, columns: range) -> Plan:
    """The plan from (left, panels) to some columns of their product, the first of which starts a panel."""
    rows, depth = left
    builder = PlanBuilder([left, panels], (rows, len(columns)))
    whole = Product(
        groups=1,
        rows=rows,
        columns=len(columns),
        depth=depth,
        left=builder.inputs[0],
        left_group_step=0,
        left_rows=Walk.over([(rows, depth)]),
        left_depth=Walk.over([(depth, 1)]),
        right=builder.inputs[1].shifted(columns.start * depth),
        right_group_step=0,
        right_depth=Walk.over([(depth, width())]),
        right_column_step=depth,
        result=builder.output,
        result_group_step=0,
        result_rows=Walk.over([(rows, len(columns))]),
    )
    add_product(builder, whole, dense=True, packed=True)
    return builder.finish()
