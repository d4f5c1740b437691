"""Random values for many elements at once, equal to those that each would get on its own."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from everflow._src.core.graph import Node
from everflow._src.core.op import KERNEL_FAULTS, Op, no_gradient
from everflow._src.core.quiet import quiet_context
from everflow._src.core.static import static_value
from everflow._src.data.blocks import Column
from everflow._src.data.functions import is_random
from everflow._src.kernels import distributions, philox
from everflow._src.ops.random_seed import OpStream

_FEWEST_IN_BULK = 8
_RUNS_AHEAD = 64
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
    if count >= _FEWEST_IN_BULK and _bulk_size(node):
        shape = node.outputs[0].shape.as_list()
        return quiet_context().run(_in_bulk, node.type, stream, count, shape, inputs[1:])
    kernel = functools.partial(node.definition.host_kernel, *inputs, **{**node.attrs, "_stream": stream})
    return quiet_context().run(lambda: [kernel() for _ in range(count)])


def _bulk_size(node: Node) -> int:
    """How many values one run gives, or 0 if runs cannot be drawn together."""
    output = node.outputs[0]
    return (output.shape.num_elements() or 0) if node.type in _BULK_OPS and output.dtype.size == 4 else 0


class Drawer:
    """Draws for one node. A few values at a time come from a table that was worked out ahead."""

    def __init__(self, node: Node, stream: OpStream) -> None:
        self._node = node
        self._stream = stream
        self._size = _bulk_size(node)
        self._ahead: Column = []
        self._position: Any = None  # where the stream stood when the table was last in step with it

    def __call__(self, count: int) -> Column:
        if count >= _FEWEST_IN_BULK or not 0 < self._size <= _RUNS_AHEAD:
            return draw(self._node, self._stream, count)
        if self._stream.value is not self._position or len(self._ahead) < count:
            scout = OpStream(*self._stream.seeds)
            scout.value = self._stream.value
            self._ahead = draw(self._node, scout, _RUNS_AHEAD)
        values, self._ahead = self._ahead[:count], self._ahead[count:]
        self._stream.reserve(np, count * self._size * philox.BLOCKS_PER_VALUE)
        self._position = self._stream.value
        return values


def _in_bulk(kind: str, stream: OpStream, count: int, shape: list[int], bounds: list[Any]) -> np.ndarray:
    """For values of one word each. Every run reads the start of its own stretch of the stream."""
    size = math.prod(shape)
    stretch = size * philox.BLOCKS_PER_VALUE
    offsets = np.arange(count)[:, None] * stretch + np.arange(-(-size // philox.WORDS_PER_BLOCK))
    words = philox.blocks_at(
        np, stream.reserve(np, count * stretch), offsets.ravel().astype(np.uint64)
    ).ravel()
    if kind == "RandomUniform":
        values = distributions.to_unit_interval(words, np.dtype(np.float32))
    elif kind == "RandomStandardNormal":
        values = distributions.to_normal(np, words, np.dtype(np.float32))
    else:
        low, high = map(int, bounds)
        values = (words.astype(np.int64) % (high - low) + low).astype(np.int32)
    return values.reshape(count, -1)[:, :size].reshape(count, *shape)


def _choose_by_seed(logits: np.ndarray, seed: np.ndarray) -> Any:
    """One sample of `stateless_categorical` for each pair along the last axis of `seed`."""
    pairs = seed.reshape(-1, 2).astype(np.uint64)
    words = np.stack(philox.block_of(philox.scrambled(pairs[:, 0], pairs[:, 1]))[:2], axis=1)
    fractions = distributions.to_unit_interval(words, np.dtype(np.float64)).reshape(*seed.shape[:-1], 1)
    logits = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    largest = logits.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = np.cumsum(np.exp(logits - largest), axis=-1)
    return np.sum(totals <= fractions * totals[..., -1:], axis=-1, dtype=np.int64)


ChooseBySeed: Op = Op(
    "_ChooseBySeed",
    "logits: T, seed: int64 -> output: int64",
    numpy=_choose_by_seed,
    shape=lambda logits, seed: seed.shape[:-1],
    grad=no_gradient,
    batch=lambda batch, logits, seed: ChooseBySeed(logits, batch.stacked(1)),
)
