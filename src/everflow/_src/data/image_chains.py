"""Runs a resize and the augmentations that follow it as one op, which writes the image once.

A crop or a flip only changes which pixels the resize computes. Arithmetic and contrast then work in
place, while the image is in the CPU's cache. The values are those of the separate ops.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.graph import Const, Graph, Node
from everflow._src.core.op import Op
from everflow._src.core.replay import apply_node, live_nodes, replay, trace
from everflow._src.core.state import overridden
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.engines.analysis import nodes_to_run
from everflow._src.kernels import pixels
from everflow._src.ops.image import taps

_ARITHMETIC = {"AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "RealDiv": np.divide}


class _Step(NamedTuple):
    """`apply(subject, *operands)` gets the taps of both axes if it `moves` pixels, and else the image."""

    apply: Callable[..., Any]
    operands: Sequence[SymbolicTensor] = ()
    moves: bool = False


def _crop(size: tuple[int, ...], axes: list[Any], begin: np.ndarray) -> list[Any]:
    top, left, channel = begin.tolist()
    (rows, row_shares), (columns, column_shares) = axes
    bottom, right = top + size[0], left + size[1]
    if channel or min(top, left) < 0 or bottom > len(rows) or right > len(columns):
        whole = [len(rows), len(columns), size[2]]
        raise ValueError(f"a slice of size {list(size)} from {begin.tolist()} does not fit in {whole}.")
    return [(rows[top:bottom], row_shares[top:bottom]), (columns[left:right], column_shares[left:right])]


def _flip(flipped: tuple[int, ...], axes: list[Any], wanted: Any = True) -> list[Any]:
    return [
        tuple(table[::-1].copy() for table in tables) if wanted and axis in flipped else tables
        for axis, tables in enumerate(axes)
    ]


def _calculate(function: np.ufunc, image: np.ndarray, operand: np.ndarray) -> None:
    # Whole rows at a time: NumPy is slow along an axis as short as the channels.
    rows = image.reshape(len(image), -1)
    function(rows, np.tile(operand, image.shape[1]) if operand.ndim else operand, out=rows)


def _run(images: np.ndarray, *operands: Any, size: Any, alignment: Any, steps: Any, shape: Any) -> np.ndarray:
    if 0 in images.shape:
        raise ValueError(f"`images` must have pixels, got shape {images.shape}.")
    axes = [taps.linear_pairs(*sides, *alignment) for sides in zip(images.shape[1:3], size, strict=True)]
    remaining = iter(operands)
    calls = [(apply, moves, [next(remaining) for _ in range(count)]) for apply, count, moves in steps]
    for apply, moves, arguments in calls:
        if moves:
            axes = apply(axes, *arguments)
    image = pixels.bilinear(images, *axes)[0]
    for apply, moves, arguments in calls:
        if not moves:
            apply(image, *arguments)
    return image


ResizeAndAdjust = Op(
    "_ResizeAndAdjust",
    "images: T, operands: *Toperands -> image: float32",
    numpy=_run,
    shape=lambda *inputs, shape, **attrs: shape,
)


def _flipped_axes(node: Node) -> tuple[int, ...] | None:
    axes = static_value(node.inputs[1]) if node.type == "ReverseV2" else None
    if axes is None or not set(axes.tolist()) <= {0, 1, -3, -2}:
        return None
    return tuple(axis % 3 for axis in axes.tolist())


def _conditional_flip(node: Node, image: SymbolicTensor) -> _Step | None:
    """The form that `random_flip_left_right` and `random_flip_up_down` take."""
    if len(node.inputs) != 2 or len(node.outputs) != 1 or node.inputs[1] is not image:
        return None
    flipping, keeping = node.attrs["then_branch"], node.attrs["else_branch"]
    work = [inner for inner in live_nodes(flipping) if inner.definition is not Const]
    if len(work) != 1 or live_nodes(keeping) or node.inputs[0].shape.rank != 0:
        return None
    is_flip = work[0].inputs[0] is flipping.inputs[0] and work[0].outputs[0] is flipping.outputs[0]
    axes = _flipped_axes(work[0]) if is_flip else None
    return None if axes is None else _Step(functools.partial(_flip, axes), node.inputs[:1], moves=True)


def _step_of(node: Node, image: SymbolicTensor) -> _Step | None:
    """What `node` does to an [h, w, c] image, if that can be part of a chain."""
    if node.type == "If":
        return _conditional_flip(node, image)
    if node.inputs[0] is not image or not all(output.shape.is_fully_defined() for output in node.outputs):
        return None
    operands = node.inputs[1:2]
    if node.type == "Slice":
        size = tuple(node.outputs[0].shape)
        is_window = all(size) and size[2] == image.shape[2] and operands[0].shape == [3]
        is_window = is_window and np.array_equal(static_value(node.inputs[2]), size)
        return _Step(functools.partial(_crop, size), operands, moves=True) if is_window else None
    if axes := _flipped_axes(node):
        return _Step(functools.partial(_flip, axes), moves=True)
    if node.type in _ARITHMETIC and operands[0].shape in ([], image.shape[2:]):
        return _Step(functools.partial(_calculate, _ARITHMETIC[node.type]), operands)
    if node.type == "AdjustContrastv2" and operands[0].shape.rank == 0:
        return _Step(lambda image, factor: pixels.contrast(image, factor, output=image), operands)
    return None


def _chain(resize: Node, users: dict[int, list[Node | None]]) -> tuple[Node, list[_Step]] | None:
    """The last node of the chain that starts at `resize`, and its steps."""

    def only_user(node: Node) -> Node | None:
        found = users[id(node.outputs[0])]
        return found[0] if len(found) == 1 else None

    shape, last = resize.outputs[0].shape, only_user(resize)
    if not shape.is_fully_defined() or not pixels.suits(shape.num_elements() or 0, shape[3]):
        return None
    if last is None or last.type != "Squeeze" or shape[0] != 1 or last.outputs[0].shape != shape[1:]:
        return None
    if resize.inputs[0].dtype not in (dtypes.uint8, dtypes.float32):
        return None
    steps: list[_Step] = []
    while node := only_user(last):
        if node.type != "Identity":
            step = _step_of(node, last.outputs[0])
            # Contrast depends on which pixels there are, so nothing moves once values have changed.
            if step is None or (step.moves and steps and not steps[-1].moves):
                break
            steps.append(step)
        last = node
    return (last, steps) if steps else None


def fused(graph: Graph) -> Graph:
    """The graph with each such chain as one op. Its captures become arguments."""
    nodes = nodes_to_run(graph)
    users: dict[int, list[Node | None]] = collections.defaultdict(list)
    for user, tensors in [*((node, node.inputs) for node in nodes), (None, graph.outputs)]:
        for tensor in tensors:
            users[id(tensor)].append(user)
    resizes = [node for node in nodes if node.type == "ResizeBilinear"]
    chains = {chain[0]: (node, chain[1]) for node in resizes if (chain := _chain(node, users))}
    if not chains:
        return graph
    new: dict[int, Any] = {}

    def apply(node: Node, inputs: list[Any]) -> Sequence[Any]:
        new.update(zip(map(id, node.inputs), inputs, strict=True))
        if node not in chains:
            return apply_node(node, inputs)
        resize, steps = chains[node]
        image = ResizeAndAdjust(
            new[id(resize.inputs[0])],
            *(new[id(operand)] for step in steps for operand in step.operands),
            size=tuple(resize.outputs[0].shape[1:3]),
            alignment=(resize.attrs["align_corners"], resize.attrs["half_pixel_centers"]),
            steps=tuple((step.apply, len(step.operands), step.moves) for step in steps),
            shape=node.outputs[0].shape,
        )
        return (image,)

    with overridden(graph=None, handler=None, recorders=()):
        return trace(lambda *inputs: replay(graph, inputs, apply), graph.inputs, graph.name)
