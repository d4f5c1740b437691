"""Checks on values for compositions of ops. They have no side effect, so they vectorise and compile."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.lowering import Batch, Lowering, require
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import same_shape


def _on_host(value: Any, holds: Any, message: str) -> Any:
    if not holds.all():
        raise errors.fail(errors.InvalidArgumentError, message)  # without the name of this internal op
    return value


def _lowered(cx: Lowering, value: Any, holds: Any, message: str) -> Any:
    require(cx.jnp, holds, lambda: message)
    return value


def _batch(batch: Batch, value: Tensor, holds: Tensor, message: str) -> Any:
    return Checked(batch.stacked(0), holds, message=message)


Checked = Op(
    "_Checked",
    "value: T, holds: bool -> output: T",
    numpy=_on_host,
    xla=_lowered,
    shape=same_shape,
    batch=_batch,
    grad={"value": lambda g: g},
)


def checked(value: Any, holds: Any, message: str) -> Any:
    """`value`, whose computation raises InvalidArgumentError unless all of `holds` is true."""
    return Checked(value, holds, message=message)


def checked_equal(value: Any, a: Any, b: Any, message: str) -> Any:
    """`value`, once `a` and `b`, which have the same rank, are checked to be equal."""
    a = checked(a, tf.equal(tf.shape(a), tf.shape(b)), message)
    return checked(value, tf.equal(a, b), message)
