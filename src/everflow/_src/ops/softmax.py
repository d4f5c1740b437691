"""Softmax, and the cross-entropies that are fused with it."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Lowering, require
from everflow._src.core.op import Op, Rule
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import get_static_value
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import native
from everflow._src.kernels import softmax as tuned
from everflow._src.ops.array_rules import shape_of
from everflow._src.ops.axes import as_rows
from everflow._src.ops.families import FLOAT, INDEX, broadcast_shape
from everflow._src.ops.precision import in_float32


def _shifted(xp: Any, logits: Any) -> Any:
    if not logits.ndim:
        raise ValueError("the logits must have rank 1 or more.")
    greatest = np.maximum.reduce if xp is np else xp.max
    return logits - greatest(logits, -1, keepdims=True, initial=-np.inf)


def _row_sums(xp: Any, x: Any) -> Any:
    return (np.add.reduce if xp is np else xp.sum)(x, -1, keepdims=True)


def _softmax(xp: Any, logits: Any) -> Any:
    shifted = _shifted(xp, logits)
    weights = np.exp(shifted, out=shifted) if xp is np else xp.exp(shifted)
    weights /= _row_sums(xp, weights)
    return weights


def _log_softmax(xp: Any, logits: Any) -> Any:
    shifted = _shifted(xp, logits)
    shifted -= xp.log(_row_sums(xp, xp.exp(shifted)))
    return shifted


def _softmax_grad(xp: Any, upstream: Any, softmax: Any) -> Any:
    return (upstream - _row_sums(xp, upstream * softmax)) * softmax


def _tuned(op: Op) -> Op:
    """Has the op use its tuned kernel where that is the quicker one."""
    kernel = op.kernel
    assert kernel is not None

    def on_host(*values: Any) -> Any:
        plan = tuned.plan_if_quicker(*values)
        return kernel(np, *values) if plan is None else native.run(plan, *values)

    def lowered(cx: Lowering, *values: Any) -> Any:
        plan = tuned.plan_if_quicker(*values) if cx.has_kernels else None
        return kernel(cx.jnp, *values) if plan is None else cx.run_plan(plan, *values)

    op.numpy, op.xla = on_host, lowered
    return op


def _curvature(g: Tensor, upstream: Tensor, softmax: Tensor) -> Any:
    upstream_mean, g_mean = (tf.reduce_sum(x * softmax, -1, keepdims=True) for x in (upstream, g))
    return g * (upstream - upstream_mean) - upstream * g_mean


SoftmaxGrad: Op = _tuned(
    Op(
        "_SoftmaxGrad",
        "upstream: T, softmax: T -> output: T",
        kernel=in_float32(_softmax_grad),
        shape=broadcast_shape,
        batch=lambda batch, upstream, softmax: SoftmaxGrad(batch.stacked(0), batch.stacked(1)),
        grad={"upstream": lambda g, softmax: SoftmaxGrad(g, softmax), "softmax": _curvature},
        allocates=True,
    )
)


def _over_last_axis(name: str, output: str, kernel: Rule, grad: Rule) -> Op:
    op: Op = Op(
        name,
        f"logits: T -> {output}: T",
        types={"T": FLOAT},
        kernel=in_float32(kernel),
        shape=lambda logits: logits.shape.with_rank_at_least(1),
        batch=lambda batch, logits: op(logits),
        grad=grad,
        allocates=True,
    )
    return op


Softmax = _tuned(_over_last_axis("Softmax", "softmax", _softmax, lambda g, softmax: SoftmaxGrad(g, softmax)))
LogSoftmax = _over_last_axis(
    "LogSoftmax",
    "logsoftmax",
    _log_softmax,
    lambda g, logsoftmax: g - tf.reduce_sum(g, -1, keepdims=True) * tf.exp(logsoftmax),
)


def _sparse_cross_entropy(xp: Any, logits: Any, labels: Any) -> Any:
    if logits.ndim != 2 or labels.shape != logits.shape[:1] or not logits.shape[1]:
        raise ValueError("the logits must be a matrix with at least one class, and a row for each label.")
    rows, classes = logits.shape
    # Seen as unsigned, a negative label is too large as well.
    unsigned = labels.view(np.uint32 if labels.dtype.itemsize == 4 else np.uint64)
    if xp is not np or np.maximum.reduce(unsigned, initial=0) >= classes:
        valid = unsigned < classes
        require(xp, valid, lambda: f"the label {labels[~valid][0]} is outside the range [0, {classes}).")
    shifted = _shifted(xp, logits)
    weights = xp.exp(shifted)
    totals = _row_sums(xp, weights)
    weights /= totals
    if xp is np:
        chosen = np.arange(0, rows * classes, classes) + labels
        weights.put(chosen, weights.take(chosen) - 1)
        return np.log(totals[:, 0]) - shifted.take(chosen), weights
    is_label = labels[:, None] == xp.arange(classes)
    return xp.log(totals[:, 0]) - xp.where(is_label, shifted, 0).sum(1), weights - is_label


def _dense_cross_entropy(xp: Any, logits: Any, labels: Any) -> Any:
    logits, labels = xp.broadcast_arrays(logits, labels)
    if logits.ndim != 2:
        raise ValueError("the logits and labels must be matrices.")
    logs = _log_softmax(xp, logits)
    return (labels * -logs).sum(1), xp.exp(logs) - labels


def _sparse_shape(logits: Tensor, labels: Tensor) -> list[TensorShape]:
    shape = logits.shape.with_rank(2)
    rows = shape[:1].merge_with(labels.shape.with_rank(1))
    return [rows, rows + shape[1:]]


def _dense_shape(logits: Tensor, labels: Tensor) -> list[TensorShape]:
    shape = broadcast_shape(logits, labels).with_rank(2)
    return [shape[:1], shape]


def _logits_grad(g_or_none: Any, features: Tensor, backprop: Tensor) -> Any:
    of_loss, of_backprop = g_or_none
    if of_backprop is None:
        return tf.expand_dims(of_loss, -1) * backprop
    curvature = SoftmaxGrad(of_backprop, Softmax(features))
    return curvature if of_loss is None else curvature + tf.expand_dims(of_loss, -1) * backprop


def _labels_grad(g: Any, features: Tensor) -> Any:
    return -(tf.expand_dims(g[0], -1) * LogSoftmax(features) + g[1])


def _on_rows(op: Op, logits: Tensor, labels: Tensor, name: str | None = None) -> Any:
    """Applies a cross-entropy op to logits of any rank, by way of a matrix."""
    if logits.shape.rank == 2:
        return op(logits, labels, name=name)
    flat_labels = as_rows(labels) if op is SoftmaxCrossEntropyWithLogits else tf.reshape(labels, [-1])
    loss, backprop = op(as_rows(logits), flat_labels, name=name)
    dims = shape_of(logits)
    return tf.reshape(loss, dims[:-1]), tf.reshape(backprop, dims)


def _dense_batch(batch: Batch, logits: Tensor, labels: Tensor) -> Any:
    logits, labels = batch.stacked(0), batch.stacked(1)
    if logits.shape[1:] != labels.shape[1:]:
        return NotImplemented
    return _on_rows(SoftmaxCrossEntropyWithLogits, logits, labels)


SparseSoftmaxCrossEntropyWithLogits: Op = Op(
    "SparseSoftmaxCrossEntropyWithLogits",
    "features: T, labels: Tlabels -> loss: T, backprop: T",
    types={"T": FLOAT, "Tlabels": INDEX},
    kernel=in_float32(_sparse_cross_entropy),
    shape=_sparse_shape,
    grad={"features": _logits_grad},
    batch=lambda batch, *inputs: _on_rows(
        SparseSoftmaxCrossEntropyWithLogits, batch.stacked(0), batch.stacked(1)
    ),
)

SoftmaxCrossEntropyWithLogits = Op(
    "SoftmaxCrossEntropyWithLogits",
    "features: T, labels: T -> loss: T, backprop: T",
    types={"T": FLOAT},
    kernel=in_float32(_dense_cross_entropy),
    shape=_dense_shape,
    grad={"features": _logits_grad, "labels": _labels_grad},
    batch=_dense_batch,
)


def _order_with_last(x: Tensor, axis: Any) -> Any:
    """The order of axes that moves `axis` to the end, or None if it is there."""
    rank, known = x.shape.rank, get_static_value(axis)
    if rank is None or known is None:
        axes = tf.range(tf.rank(x))
        return tf.argsort(
            tf.cast(axes == tf.cast(axis, dtypes.int32) % tf.rank(x), dtypes.int32), stable=True
        )
    if not -rank <= known < rank:
        raise errors.fail(errors.InvalidArgumentError, f"`axis` must be in [{-rank}, {rank}), got {known}.")
    last = int(known) % rank
    return None if last == rank - 1 else [*range(last), *range(last + 1, rank), last]


def _along(op: Op, logits: Any, axis: Any, name: str | None) -> Any:
    if axis is None or (type(axis) is int and axis == -1):
        return op(logits, name=name)
    logits = convert_to_tensor(logits)
    if (order := _order_with_last(logits, axis)) is None:
        return op(logits, name=name)
    back = np.argsort(order) if isinstance(order, list) else tf.argsort(order)
    result = tf.transpose(op(tf.transpose(logits, order)), back, name=name or op.name)
    result.set_shape(logits.shape)
    return result


@export("math.softmax", "nn.softmax")
@overloadable
def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Any:
    """`exp(logits)`, scaled to sum to 1 along `axis`, by default the last."""
    return _along(Softmax, logits, axis, name)


@export("math.log_softmax", "nn.log_softmax")
def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Any:
    """The logarithm of `softmax`, without underflow."""
    return _along(LogSoftmax, logits, axis, name)


@export("nn.sparse_softmax_cross_entropy_with_logits")
def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Any:
    """Minus the log-probability that `softmax(logits)` gives to each class number in `labels`."""
    labels, logits = convert_to_tensor(labels), convert_to_tensor(logits)
    dims, wanted = logits.shape._dims, labels.shape
    if dims is not None and (
        not dims or (dims[:-1] != wanted._dims and not wanted.is_compatible_with(dims[:-1]))
    ):
        raise ValueError(
            f"`labels.shape` must equal `logits.shape` except for the last dimension, "
            f"got {wanted} and {logits.shape}."
        )
    if logits.shape.rank != 2 and not (wanted.is_fully_defined() and logits.shape[:-1].is_fully_defined()):
        message = "`labels.shape` must equal `logits.shape` except for the last dimension."
        tf.debugging.assert_equal(tf.shape(labels), tf.shape(logits)[:-1], message)
    return _on_rows(SparseSoftmaxCrossEntropyWithLogits, logits, labels, name)[0]


@export("nn.softmax_cross_entropy_with_logits")
def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: Any = -1, name: str | None = None
) -> Any:
    """The cross-entropy of `softmax(logits)` against the distributions in `labels`, along `axis`."""
    logits = convert_to_tensor(logits)
    labels = tf.cast(convert_to_tensor(labels, dtype_hint=logits.dtype), logits.dtype)
    if not labels.shape.is_compatible_with(logits.shape):
        labels = tf.broadcast_to(labels, shape_of(logits))
    if not (type(axis) is int and axis == -1) and (order := _order_with_last(logits, axis)) is not None:
        logits, labels = tf.transpose(logits, order), tf.transpose(labels, order)
    return _on_rows(SoftmaxCrossEntropyWithLogits, logits, labels, name)[0]
