"""Plans for sums of products of two arrays whose axes lie in any order, as attention's heads do."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from everflow._src.kernels import host
from everflow._src.kernels.plan import Plan, PlanBuilder, Shape, dense_steps
from everflow._src.kernels.product import LEAST_SIDE, add_product
from everflow._src.kernels.stages import Product, Walk

_CACHED_PLANS = 1024
_MOST_STAGES = 64


class Terms(NamedTuple):
    """A letter for each axis, as in `einsum`."""

    first: str
    second: str
    result: str


class _Axis(NamedTuple):
    """A size, and the step in each array. That is 0 in an array that lacks the axis."""

    size: int = 1
    left: int = 0
    right: int = 0
    result: int = 0


@functools.lru_cache(_CACHED_PLANS)
def plan_if_quicker(terms: Terms, first: Shape, second: Shape) -> Plan | None:
    """The plan from (first, second) to the result as a matrix, which the caller reshapes."""
    sizes = dict(zip(terms.first + terms.second, first + second, strict=True))
    if not host.supported() or not _is_product(terms) or 0 in sizes.values():
        return None
    steps = [_steps(term, sizes) for term in terms]
    # The columns are the result's last axis, and come from the right operand.
    is_swapped = next(reversed(steps[2]), None) not in steps[1]
    left, right = steps[1::-1] if is_swapped else steps[:2]
    axes = {x: _Axis(sizes[x], left.get(x, 0), right.get(x, 0), steps[2].get(x, 0)) for x in sizes}
    *outer, columns = _merged([axes[x] for x in steps[2]]) or [_Axis()]
    rows = [axis for axis in outer if not axis.right]
    depth = _merged([axes[x] for x in right if x not in steps[2]])
    # One stage takes the longest of the other axes, and the rest get a stage for each position.
    *staged, groups = sorted(axis for axis in outer if axis.right) or [_Axis()]
    if columns.left or (columns.right != 1 and [axis.right for axis in depth] != [1]):
        return None
    if max(len(rows), len(depth)) > len(Walk._fields) or _count(staged) > _MOST_STAGES:
        return None
    if min(_count(rows), columns.size, _count(depth)) < LEAST_SIDE:
        return None

    builder = PlanBuilder([first, second], (_count(outer), columns.size))
    for position in itertools.product(*(range(axis.size) for axis in staged)):
        moves = list(zip(position, staged, strict=True))
        product = Product(
            groups=groups.size,
            rows=_count(rows),
            columns=columns.size,
            depth=_count(depth),
            left=builder.inputs[is_swapped].shifted(sum(i * axis.left for i, axis in moves)),
            left_group_step=groups.left,
            left_rows=Walk.over((axis.size, axis.left) for axis in rows),
            left_depth=Walk.over((axis.size, axis.left) for axis in depth),
            right=builder.inputs[not is_swapped].shifted(sum(i * axis.right for i, axis in moves)),
            right_group_step=groups.right,
            right_depth=Walk.over((axis.size, axis.right) for axis in depth),
            right_column_step=columns.right,
            result=builder.output.shifted(sum(i * axis.result for i, axis in moves)),
            result_group_step=groups.result,
            result_rows=Walk.over((axis.size, axis.result) for axis in rows),
        )
        add_product(builder, product, dense=not staged, waits=False)
    return builder.finish()


def _is_product(terms: Terms) -> bool:
    """Whether no axis is a diagonal, or is summed in one operand alone."""
    letters = "".join(terms)
    return all(len(set(term)) == len(term) for term in terms) and all(letters.count(x) > 1 for x in letters)


def _steps(term: str, sizes: dict[str, int]) -> dict[str, int]:
    steps = dense_steps(tuple(sizes[x] for x in term))
    return {x: step for x, step in zip(term, steps, strict=True) if sizes[x] > 1}


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    """Joins the neighbours that are contiguous in every array."""
    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1][1:] == tuple(axis.size * step for step in axis[1:]):
            axis = axis._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    return merged


def _count(axes: Sequence[_Axis]) -> int:
    return math.prod(axis.size for axis in axes)
