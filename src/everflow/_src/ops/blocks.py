"""Moving blocks of space into the depth or the batch, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, Rule
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import unknown_dims
from everflow._src.ops.families import INDEX
from everflow._src.ops.padding import pad_constant


def _times(size: int | None, factor: int) -> Any:
    return None if size is None else size * factor


def _over(size: int | None, factor: int) -> Any:
    if size is not None and size % factor:
        raise ValueError(f"a size of {size} is not divisible by {factor}.")
    return None if size is None else size // factor


def _depth_op(name: str, to_depth: bool, grad: Rule) -> Op:
    in_space, in_depth = (_over, _times) if to_depth else (_times, _over)

    def result_dims(dims: Sequence[Any], block_size: int, data_format: str) -> list[Any]:
        if data_format not in ("NHWC", "NCHW"):
            raise ValueError(f"`data_format` must be 'NHWC' or 'NCHW', got {data_format!r}.")
        if len(dims) != 4 or block_size < 2:
            raise ValueError(f"wanted 4 axes and a block size of 2 or more, got {dims} and {block_size}.")
        sizes = dict(zip(data_format, dims, strict=True))
        sizes["H"], sizes["W"] = in_space(sizes["H"], block_size), in_space(sizes["W"], block_size)
        sizes["C"] = in_depth(sizes["C"], block_size**2)
        return list(sizes.values())

    def kernel(xp: Any, value: Any, block_size: int, data_format: str) -> Any:
        dims = result_dims(value.shape, block_size, data_format)
        fine = dict(zip(data_format, value.shape if to_depth else dims, strict=True))
        # `y` and `x` count within a block.
        sizes = {
            **fine,
            "H": fine["H"] // block_size,
            "W": fine["W"] // block_size,
            "y": block_size,
            "x": block_size,
        }
        spread, deep = data_format.replace("HW", "HyWx"), data_format.replace("C", "yxC")
        source, target = (spread, deep) if to_depth else (deep, spread)
        blocks = value.reshape([sizes[axis] for axis in source])
        return blocks.transpose([source.index(axis) for axis in target]).reshape(dims)

    def batched(batch: Batch, x: Tensor, **attrs: Any) -> Any:
        dims = tf.shape(x)
        result = op(tf.reshape(x, tf.concat([dims[:1] * dims[1], dims[2:]], 0)), **attrs)
        return tf.reshape(result, tf.concat([dims[:2], tf.shape(result)[1:]], 0))

    op = Op(
        name,
        "input: T -> output: T",
        defaults={"data_format": "NHWC"},
        kernel=kernel,
        shape=lambda x, **attrs: result_dims(x.shape.with_rank(4).as_list(), **attrs),
        grad=grad,
        batch=batched,
    )
    return op


SpaceToDepth: Op = _depth_op("SpaceToDepth", True, lambda g, attrs: DepthToSpace(g, **attrs))
DepthToSpace: Op = _depth_op("DepthToSpace", False, lambda g, attrs: SpaceToDepth(g, **attrs))


def _blocked_dims(dims: Sequence[Any], block_shape: Any, margins: Any, to_batch: bool) -> list[Any]:
    count = block_shape.size
    if block_shape.ndim != 1 or margins.shape != (count, 2) or len(dims) <= count:
        raise ValueError(
            f"a block of shape {block_shape} needs margins of shape ({count}, 2) and more than {count} axes, "
            f"got {margins.shape} and {len(dims)}."
        )
    if (block_shape < 1).any() or (margins < 0).any():
        raise ValueError(
            f"block sizes must be positive and margins 0 or more, got {block_shape} and {margins}."
        )
    block, spatial = block_shape.tolist(), []
    for size, factor, margin in zip(dims[1 : count + 1], block, margins.sum(1).tolist(), strict=True):
        spatial.append(
            None if size is None else _over(size + margin, factor) if to_batch else size * factor - margin
        )
        if (spatial[-1] or 0) < 0:
            raise ValueError(f"cannot crop {margin} from a size of {size * factor}.")
    return [(_times if to_batch else _over)(dims[0], math.prod(block)), *spatial, *dims[count + 1 :]]


def _blocks_first(count: int, rank: int) -> list[int]:
    """The order of axes that takes `[batch, size, block, size, block, ...]` to `[blocks, batch, sizes]`."""
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count)]


def _space_to_batch(xp: Any, value: Any, block_shape: Any, paddings: Any) -> Any:
    dims, count = _blocked_dims(value.shape, block_shape, paddings, to_batch=True), len(block_shape)
    padded = pad_constant(xp, value, np.pad(paddings, [(1, value.ndim - count - 1), (0, 0)]))
    pairs = [size for pair in zip(dims[1 : count + 1], block_shape.tolist(), strict=True) for size in pair]
    blocks = padded.reshape(len(value), *pairs, *dims[count + 1 :])
    return blocks.transpose(_blocks_first(count, value.ndim)).reshape(dims)


def _batch_to_space(xp: Any, value: Any, block_shape: Any, crops: Any) -> Any:
    dims, count = _blocked_dims(value.shape, block_shape, crops, to_batch=False), len(block_shape)
    blocks = value.reshape(*block_shape.tolist(), dims[0], *value.shape[1:])
    whole = blocks.transpose(np.argsort(_blocks_first(count, value.ndim)).tolist())
    whole = whole.reshape(_blocked_dims(value.shape, block_shape, 0 * crops, to_batch=False))
    kept = [slice(start, start + size) for start, size in zip(crops[:, 0].tolist(), dims[1:], strict=False)]
    return whole[(slice(None), *kept)]


def _batch_op(name: str, margins_name: str, to_batch: bool, grad: Rule) -> Op:
    def shape(x: Tensor, block_shape: Tensor, margins: Tensor) -> Any:
        block, sides = static_value(block_shape), static_value(margins)
        if x.shape.rank is None or block_shape.shape[0] is None:
            return unknown_dims(x.shape.rank)
        if block is None or sides is None:
            changed = block_shape.shape[0] + 1
            return unknown_dims(changed).concatenate(x.shape[changed:])
        return _blocked_dims(x.shape.as_list(), block, sides, to_batch)

    return Op(
        name,
        f"input: T, block_shape: Tblock_shape, {margins_name}: T{margins_name} -> output: T",
        types={"Tblock_shape": INDEX, f"T{margins_name}": INDEX},
        kernel=_space_to_batch if to_batch else _batch_to_space,
        shape=shape,
        static=["block_shape", margins_name],
        grad={"input": grad},
    )


SpaceToBatchND: Op = _batch_op(
    "SpaceToBatchND",
    "paddings",
    True,
    lambda g, block_shape, paddings: BatchToSpaceND(g, block_shape, paddings),
)
BatchToSpaceND: Op = _batch_op(
    "BatchToSpaceND", "crops", False, lambda g, block_shape, crops: SpaceToBatchND(g, block_shape, crops)
)


@export("nn.space_to_depth")
def space_to_depth(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Any:
    """Images in which each square block of pixels has become the channels of one pixel."""
    return SpaceToDepth(input, block_size=int(block_size), data_format=data_format, name=name)


@export("nn.depth_to_space")
def depth_to_space(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Any:
    """Images in which the channels of each pixel have become a square block of pixels."""
    return DepthToSpace(input, block_size=int(block_size), data_format=data_format, name=name)


@export("space_to_batch", "space_to_batch_nd", "nn.space_to_batch")
def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: str | None = None) -> Any:
    """Pads the spatial axes, then makes a batch entry of each position within a block."""
    return SpaceToBatchND(input, block_shape, paddings, name=name)


@export("batch_to_space")
def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Any:
    """The inverse of `space_to_batch`. A single int stands for a square block."""
    if isinstance(block_shape, int):
        block_shape = [block_shape, block_shape]
    return BatchToSpaceND(input, block_shape, crops, name=name)


@export("required_space_to_batch_paddings")
def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Any, Any]:
    """`base_paddings` with enough added at the ends for whole blocks, and the crops that undo that."""
    sizes, blocks = tf.convert_to_tensor(input_shape, tf.int32), tf.convert_to_tensor(block_shape, tf.int32)
    sizes.shape.with_rank(1).assert_is_compatible_with(blocks.shape)
    base = tf.convert_to_tensor([[0, 0]] if base_paddings is None else base_paddings, tf.int32)
    extra = -(sizes + tf.reduce_sum(base, 1)) % blocks
    crops = tf.stack([tf.zeros_like(extra), extra], 1)
    return tf.add(base, crops, name), crops


@export("nn.with_space_to_batch")
def with_space_to_batch(
    input: Any,
    dilation_rate: Any,
    padding: Any,
    op: Callable[[Any, int, Any], Any],
    filter_shape: Any = None,
    spatial_dims: Any = None,
    data_format: str | None = None,
) -> Any:
    """Dilates `op(input, num_spatial_dims, padding)`, by running it on each phase as a batch item."""
    input, rates = tf.convert_to_tensor(input), tf.convert_to_tensor(dilation_rate, tf.int32)
    if rates.shape.rank != 1 or (rank := rates.shape[0]) is None:
        raise ValueError(f"`dilation_rate` must be a vector of known length, got shape {rates.shape}.")
    first = 2 if (data_format or "").startswith("NC") else 1
    axes = list(range(first, first + rank) if spatial_dims is None else spatial_dims)
    if axes != sorted(set(axes)) or axes[0] < 1:
        raise ValueError(f"`spatial_dims` must be positive and increasing, got {axes}.")
    if (known := tf.get_static_value(rates)) is not None and known.min() < 1:
        raise ValueError(f"`dilation_rate` must be positive, got {known}.")
    if known is not None and known.max() == 1:
        return op(input, rank, padding)
    if isinstance(padding, list | tuple):
        base = padding[first : first + rank]
    elif padding == "SAME" and filter_shape is not None:
        total = (tf.cast(tf.convert_to_tensor(filter_shape)[:rank], tf.int32) - 1) * rates
        base = tf.stack([total // 2, total - total // 2], 1)
    elif padding == "VALID":
        base = None
    else:
        raise ValueError(
            f"`padding` must be 'VALID', pairs, or 'SAME' with a `filter_shape`; got {padding!r}."
        )
    sizes = tf.shape(input)
    margins = required_space_to_batch_paddings(tf.stack([sizes[axis] for axis in axes]), rates, base)
    # The axes between the spatial ones get blocks of one.
    places = [[axis - 1] for axis in axes]
    blocks = tf.scatter_nd(places, rates - 1, [axes[-1]]) + 1
    paddings, crops = (tf.scatter_nd(places, pairs, [axes[-1], 2]) for pairs in margins)
    return batch_to_space(op(space_to_batch(input, blocks, paddings), rank, "VALID"), blocks, crops)
