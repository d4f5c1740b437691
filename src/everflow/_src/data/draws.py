"""The values that a random op with constant inputs gives to many elements in a row."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from everflow._src.core.graph import Node
from everflow._src.core.op import KERNEL_FAULTS
from everflow._src.core.quiet import quiet_context
from everflow._src.core.static import static_value
from everflow._src.data.blocks import Column
from everflow._src.data.functions import is_random
from everflow._src.kernels import distributions, philox
from everflow._src.ops.random_seed import OpStream

_FEWEST_IN_BULK = 8
_BULK_OPS = frozenset({"RandomUniform", "RandomStandardNormal", "RandomUniformInt"})


def can_draw_apart(node: Node) -> bool:
    """Whether the node is a random op whose values depend on nothing but its stream."""
    if not is_random(node) or any(static_value(tensor) is None for tensor in node.inputs):
        return False
    try:
        draw(node, OpStream(1, 1), 1)
    except KERNEL_FAULTS:
        return False  # the error belongs to each element's run
    return True


def draw(node: Node, stream: OpStream, count: int) -> Column:
    """What `count` runs of the node would give."""
    inputs = [static_value(tensor) for tensor in node.inputs]
    output = node.outputs[0]
    is_single = output.dtype.size == 4 and output.shape.num_elements()
    if count >= _FEWEST_IN_BULK and node.type in _BULK_OPS and is_single:
        return quiet_context().run(_in_bulk, node.type, stream, count, output.shape.as_list(), inputs[1:])
    kernel = functools.partial(node.definition.host_kernel, *inputs, **{**node.attrs, "_stream": stream})
    return quiet_context().run(lambda: [kernel() for _ in range(count)])


def _in_bulk(kind: str, stream: OpStream, count: int, shape: list[int], bounds: list[Any]) -> np.ndarray:
    """For values of one word each. Every run reads the start of its own stretch of the stream."""
    size = math.prod(shape)
    stretch = size * philox.BLOCKS_PER_VALUE
    offsets = np.arange(count)[:, None] * stretch + np.arange(-(-size // philox.WORDS_PER_BLOCK))
    words = philox.blocks_at(
        np, stream.reserve(np, count * stretch), offsets.ravel().astype(np.uint64)
    ).ravel()
    if kind == "RandomUniform":
        values = distributions._to_unit_interval(words, np.dtype(np.float32))
    elif kind == "RandomStandardNormal":
        values = distributions._to_normal(np, words, np.dtype(np.float32))
    else:
        low, high = map(int, bounds)
        values = (words.astype(np.int64) % (high - low) + low).astype(np.int32)
    return values.reshape(count, -1)[:, :size].reshape(count, *shape)
