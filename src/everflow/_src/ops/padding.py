"""Padding with a constant or with a mirror image."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, Rule
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import check_scalar, shape_of, unknown_dims, zero_of
from everflow._src.ops.families import INDEX


def _margins(paddings: Any, rank: int) -> list[list[int]]:
    if paddings.shape != (rank, 2):
        raise ValueError(f"`paddings` must have shape ({rank}, 2), got {paddings.shape}.")
    margins = paddings.tolist()
    if any(before < 0 or after < 0 for before, after in margins):
        raise ValueError(f"Paddings must be non-negative, got {margins}.")
    return margins


def _padded_shape(sign: int) -> Rule:
    def rule(x: Tensor, paddings: Tensor, *others: Tensor, **attrs: Any) -> Any:
        rank = paddings.shape.merge_with([x.shape.rank, 2])[0]
        items = static_items(paddings)
        if items is None:
            return unknown_dims(rank)
        if any(item is not None and item < 0 for item in items):
            raise ValueError(f"Paddings must be non-negative, got {items}.")
        sides = zip(x.shape.with_rank(rank), items[::2], items[1::2], strict=True)
        return [None if None in side else side[0] + sign * (side[1] + side[2]) for side in sides]

    return rule


def _padding_op(name: str, extra_input: str = "", sign: int = 1, **rules: Any) -> Op:
    def batched(batch: Batch, x: Tensor, paddings: Tensor, *others: Tensor, **attrs: Any) -> Any:
        if any(batch.mapped[1:]):
            return NotImplemented
        return op(x, tf.concat([tf.zeros([1, 2], paddings.dtype), paddings], 0), *others, **attrs)

    op = Op(
        name,
        f"input: T, paddings: Tpaddings{extra_input} -> output: T",
        types={"Tpaddings": INDEX},
        shape=_padded_shape(sign),
        static=["paddings"],
        batch=batched,
        **rules,
    )
    return op


def pad_constant(xp: Any, value: Any, paddings: Any, constant: Any = None) -> Any:
    constant = zero_of(value.dtype) if constant is None else constant
    check_scalar(constant, "constant_values")
    margins = _margins(paddings, value.ndim)
    if xp is not np:
        return xp.pad(value, margins, constant_values=constant) if margins else value
    sides = list(zip(value.shape, margins, strict=True))
    result: Any = np.full([before + size + after for size, (before, after) in sides], constant, value.dtype)
    result[(*[slice(before, before + size) for size, (before, _) in sides], ...)] = value
    return result


def _unpadded(g: Tensor, input_like: Tensor, paddings: Tensor) -> Any:
    return tf.slice(g, paddings[:, 0], shape_of(input_like, paddings.dtype))


Pad = _padding_op("Pad", kernel=pad_constant, grad={"input": _unpadded})
PadV2 = _padding_op("PadV2", ", constant_values: T", kernel=pad_constant, grad={"input": _unpadded})


def _mirrored_positions(size: int, before: int, after: int, mode: str) -> np.ndarray:
    """For each position of a padded axis, the one that it copies."""
    most = size - (mode == "REFLECT")
    if max(before, after) > max(most, 0):
        raise ValueError(
            f"{mode} paddings of an axis of size {size} can be at most {most}, got {before} and {after}."
        )
    skip = size - most
    return np.concatenate([np.arange(before)[::-1] + skip, np.arange(size), most - 1 - np.arange(after)])


def _mirror_pad(xp: Any, value: Any, paddings: Any, mode: str) -> Any:
    for axis, (before, after) in enumerate(_margins(paddings, value.ndim)):
        if before or after:
            value = xp.take(
                value, _mirrored_positions(value.shape[axis], before, after, mode), axis, mode="clip"
            )
    return value


def _mirror_pad_grad(xp: Any, value: Any, paddings: Any, mode: str) -> Any:
    for axis, (before, after) in enumerate(_margins(paddings, value.ndim)):
        if not (before or after):
            continue
        size = value.shape[axis] - before - after
        places: Any = (*[slice(None)] * axis, _mirrored_positions(size, before, after, mode))
        folded = xp.zeros((*value.shape[:axis], size, *value.shape[axis + 1 :]), value.dtype)
        if xp is np:
            np.add.at(folded, places, value)
            value = folded
        else:
            value = folded.at[places].add(value)
    return value


MirrorPad: Op = _padding_op(
    "MirrorPad",
    kernel=_mirror_pad,
    grad={"input": lambda g, paddings, mode: MirrorPadGrad(g, paddings, mode=mode)},
)
MirrorPadGrad: Op = _padding_op(
    "MirrorPadGrad",
    sign=-1,
    kernel=_mirror_pad_grad,
    grad={"input": lambda g, paddings, mode: MirrorPad(g, paddings, mode=mode)},
)


@export("pad")
def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Any:
    """The tensor with `paddings[i]` more elements before and after each axis `i`.

    They hold `constant_values`, or mirror the tensor without ("REFLECT") or with ("SYMMETRIC") its edge.
    """
    mode = mode.upper()
    paddings = convert_to_tensor(paddings, dtype_hint=dtypes.int32)
    if mode in ("REFLECT", "SYMMETRIC"):
        return MirrorPad(tensor, paddings, mode=mode, name=name)
    if mode != "CONSTANT":
        raise ValueError(f"`mode` must be 'CONSTANT', 'REFLECT' or 'SYMMETRIC', got {mode!r}.")
    if isinstance(constant_values, int | float) and constant_values == 0:
        return Pad(tensor, paddings, name=name)
    return PadV2(tensor, paddings, constant_values, name=name)
