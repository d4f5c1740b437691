"""Packs the weights of a loop's products once, before the loop, in place of once in each step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from everflow._src.core.graph import Graph
from everflow._src.engines.analysis import all_nodes
from everflow._src.kernels import panels
from everflow._src.kernels.plan import Shape

_TRANSPOSE_FLAGS = {"MatMul": ("transpose_a", "transpose_b"), "BatchMatMulV2": ("adj_x", "adj_y")}
# For one loop, since the panels are a second copy of the weights.
_MOST_FLOATS = 1 << 24

Packed = dict[tuple[int, bool], tuple[Any, Any]]
"""By a matrix's id and whether it is transposed: its panels, and itself, so that the id stays its own."""


def packed(xp: Any, body: Graph, arrays: Iterable[Any]) -> Packed:
    """Panels for the arrays that have the shape of such weights. XLA drops those that no product reads.

    What the loop changes is another array inside it, so its panels are never found.
    """
    shapes, room = _weight_shapes(body), _MOST_FLOATS
    result: Packed = {}
    for matrix, flip in itertools.product(arrays, (False, True)):
        is_weight = getattr(matrix, "dtype", None) == np.float32 and (matrix.shape, flip) in shapes
        if is_weight and matrix.size <= room:
            result[id(matrix), flip] = panels.packed(xp, matrix.T if flip else matrix), matrix
            room -= matrix.size
    return result


def _weight_shapes(body: Graph) -> set[tuple[Shape, bool]]:
    shapes = set()
    for node in all_nodes(body):
        if node.type not in _TRANSPOSE_FLAGS or node.inputs[1].shape.rank != 2:
            continue
        flips_left, flips_right = (node.attrs[flag] for flag in _TRANSPOSE_FLAGS[node.type])
        left, right = (tuple(tensor.shape) for tensor in node.inputs)
        if not flips_left and panels.pays(math.prod(left[:-1]), right[not flips_right]):
            shapes.add((right, flips_right))
    return shapes
