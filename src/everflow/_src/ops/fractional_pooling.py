"""Pooling by a ratio that is not whole, over regions of random sizes (Graham, 2014). It runs on the host."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.config import settings
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import distributions, philox
from everflow._src.ops import windows
from everflow._src.ops.families import INDEX, described, same_shape
from everflow._src.ops.random_seed import OpStream, seed_attrs, unseeded_attrs

_TYPES = {"T": INDEX | {dtypes.float32, dtypes.float64}}
_EDGES = "row_pooling_sequence: int64, col_pooling_sequence: int64"


class FractionallyPooled(NamedTuple):
    output: Tensor
    row_pooling_sequence: Tensor
    col_pooling_sequence: Tensor


def _output_dims(images: Any, pooling_ratio: tuple[float, ...]) -> list[Any]:
    if len(pooling_ratio) != 4 or pooling_ratio[::3] != (1, 1) or not min(pooling_ratio) >= 1:
        raise ValueError(f"`pooling_ratio` must be [1, rows, columns, 1], none below 1; got {pooling_ratio}.")
    pairs = zip(
        windows.dims_of_rank(images.shape, 4, "value"), np.array(pooling_ratio, np.float32), strict=True
    )
    dims = [None if size is None else int(np.float32(size) / ratio) for size, ratio in pairs]
    if 0 in dims[1:3]:
        raise ValueError(f"`pooling_ratio` {pooling_ratio} leaves nothing of the shape {images.shape}.")
    return dims


def _shapes(value: Tensor, pooling_ratio: tuple[float, ...], **attrs: Any) -> list[Any]:
    # TensorFlow takes each sequence to be one shorter than it is, and refuses a graph that says otherwise.
    return [_output_dims(value, pooling_ratio), [None], [None]]


def _edges(stream: philox.Stream, length: int, count: int, pseudo_random: bool) -> np.ndarray:
    """Where `count` regions start, and the last ends. Their sizes differ by at most one."""
    least, longer = divmod(length, count)
    if not pseudo_random:
        return np.cumsum([0, *least + (distributions.permutation(np, stream, count) < longer)])
    ratio = length / count
    # The phase is kept low enough for the first and the last region to have a size like the others.
    limit = min((least + 2) / ratio - 1, (length + 1 - least) / ratio - (count - 1))
    phase = distributions.uniform(np, stream, 1, np.dtype(np.float64))[0] * limit
    return np.array([0, *np.ceil(ratio * (np.arange(1, count) + phase)) - 1, length], np.int64)


def _reduced(combine: np.ufunc, x: Any, edges: Any, overlapping: bool) -> Any:
    """Reduces the regions along the second axis. If they overlap, each takes in the first of the next."""
    result = combine.reduceat(x, edges[:-1], axis=1, dtype=x.dtype)
    if overlapping:
        result[:, :-1] = combine(result[:, :-1], x[:, edges[1:-1]])
    return result


def _pooled(combine: np.ufunc, x: Any, rows: Any, columns: Any, overlapping: bool) -> Any:
    by_row = _reduced(combine, x, rows, overlapping).swapaxes(1, 2)
    return _reduced(combine, by_row, columns, overlapping).swapaxes(1, 2)


def _per_pixel(totals: Any, rows: Any, columns: Any, overlapping: bool) -> Any:
    areas = _pooled(np.add, np.ones((1, rows[-1], columns[-1], 1)), rows, columns, overlapping)
    return (totals / areas).astype(totals.dtype)


def _check_edges(shape: Any, gradient: Any, *sequences: Any) -> None:
    for edges, length in zip(sequences, shape[1:3], strict=True):
        if edges.ndim != 1 or edges[0] != 0 or edges[-1] != length or np.any(np.diff(edges) < 1):
            raise ValueError(f"a pooling sequence must rise from 0 to {length}, got {edges}.")
    if gradient.shape != (shape[0], *(len(edges) - 1 for edges in sequences), shape[3]):
        raise ValueError(f"`out_backprop` of shape {gradient.shape} does not fit the pooling sequences.")


def _average_gradient(shape: Any, gradient: Any, rows: Any, columns: Any, overlapping: bool) -> Any:
    _check_edges(windows.sizes_in(shape, "orig_input_tensor_shape"), gradient, rows, columns)
    shares = _per_pixel(gradient, rows, columns, overlapping)
    for edges in (rows, columns):
        spread = shares.repeat(np.diff(edges), axis=1)
        if overlapping:
            spread[:, edges[1:-1]] += shares[:, :-1]
        shares = spread.swapaxes(1, 2)
    return shares


def _maximum_gradient(
    images: Any, maxima: Any, gradient: Any, rows: Any, columns: Any, overlapping: bool
) -> Any:
    """The first maximum of a region gets its gradient: that of the first row which has one."""
    _check_edges(images.shape, gradient, rows, columns)
    values, places = images, np.arange(images.size).reshape(images.shape)
    for edges in (columns, rows):
        values, places = values.swapaxes(1, 2), places.swapaxes(1, 2)
        best = _reduced(np.maximum, values, edges, overlapping)
        steps = np.arange(edges[-1])[:, None, None]
        hits = np.where(values == best.repeat(np.diff(edges), axis=1), steps, edges[-1] - 1)
        # With no hit in the region itself, the maximum is where it overlaps the next.
        firsts = np.minimum(np.minimum.reduceat(hits, edges[:-1], axis=1), edges[1:, None, None])
        values, places = best, np.take_along_axis(places, firsts, axis=1)
    return (
        np.bincount(places.ravel(), gradient.ravel(), images.size).astype(images.dtype).reshape(images.shape)
    )


def _pooling_op(name: str, pool: Callable[..., Any], grad: Callable[..., Any]) -> Op:
    def kernel(
        value: Any,
        pooling_ratio: tuple[float, ...],
        pseudo_random: bool,
        overlapping: bool,
        deterministic: bool,
        _stream: OpStream,
        **seeds: int,
    ) -> Any:
        _, rows, columns, _ = _output_dims(value, pooling_ratio)
        stream = _stream.reserve(np, 0 if deterministic else rows + columns)
        later = stream.skip(1 if pseudo_random else -(-rows // philox.WORDS_PER_BLOCK))
        edges = (
            _edges(stream, value.shape[1], rows, pseudo_random),
            _edges(later, value.shape[2], columns, pseudo_random),
        )
        return pool(value, *edges, overlapping), *edges

    defaults = dict.fromkeys(("pseudo_random", "overlapping", "deterministic"), False)
    signature = f"value: T -> output: T, {_EDGES}"
    return Op(
        name,
        signature,
        types=_TYPES,
        defaults=defaults,
        numpy=kernel,
        shape=_shapes,
        grad=grad,
        stateful=True,
    )


FractionalMaxPoolGrad = Op(
    "FractionalMaxPoolGrad",
    f"orig_input: T, orig_output: T, out_backprop: T, {_EDGES} -> output: T",
    types=_TYPES,
    defaults={"overlapping": False},
    numpy=_maximum_gradient,
    shape=same_shape,
)
FractionalAvgPoolGrad = Op(
    "FractionalAvgPoolGrad",
    f"orig_input_tensor_shape: int64, out_backprop: T, {_EDGES} -> output: T",
    types=_TYPES,
    defaults={"overlapping": False},
    numpy=_average_gradient,
    shape=lambda shape, *others, overlapping: static_shape(shape).with_rank(4),
)
FractionalMaxPool = _pooling_op(
    "FractionalMaxPool",
    lambda x, *regions: _pooled(np.maximum, x, *regions),
    lambda g, value, output, row_pooling_sequence, col_pooling_sequence, overlapping: FractionalMaxPoolGrad(
        value, output, g[0], row_pooling_sequence, col_pooling_sequence, overlapping=overlapping
    ),
)
FractionalAvgPool = _pooling_op(
    "FractionalAvgPool",
    lambda x, *regions: _per_pixel(_pooled(np.add, x, *regions), *regions),
    lambda g, value_like, row_pooling_sequence, col_pooling_sequence, overlapping: FractionalAvgPoolGrad(
        tf.shape(value_like, dtypes.int64),
        g[0],
        row_pooling_sequence,
        col_pooling_sequence,
        overlapping=overlapping,
    ),
)


def _pooling(op: Op, function_name: str, what: str) -> Callable[..., Any]:
    def function(
        value: Any,
        pooling_ratio: Any,
        pseudo_random: bool = False,
        overlapping: bool = False,
        seed: int = 0,
        name: str | None = None,
    ) -> Any:
        ratios = [pooling_ratio] if isinstance(pooling_ratio, numbers.Real) else list(pooling_ratio)
        ratios = [1, *(ratios * 2)[:2], 1] if len(ratios) < 3 else ratios
        if len(ratios) != 4 or ratios[::3] != [1, 1] or min(ratios) < 1:
            raise ValueError(
                f"`pooling_ratio` must be [1, rows, columns, 1], none below 1; got {pooling_ratio}."
            )
        if seed == 0 and settings.deterministic_ops:
            raise ValueError(f"tf.nn.{function_name} requires a non-zero seed when determinism is enabled.")
        flags = {
            "pseudo_random": bool(pseudo_random),
            "overlapping": bool(overlapping),
            "deterministic": seed != 0,
        }
        seeds = unseeded_attrs() if seed == 0 else seed_attrs(seed, op)
        return FractionallyPooled(
            *op(value, pooling_ratio=tuple(map(float, ratios)), name=name, **flags, **seeds)
        )

    doc = f"The {what} of each random region, and the regions' edges. A `seed` other than 0 fixes them."
    return described(function, function_name, doc)


fractional_max_pool = export("nn.fractional_max_pool")(
    _pooling(FractionalMaxPool, "fractional_max_pool", "maximum")
)
fractional_avg_pool = export("nn.fractional_avg_pool")(
    _pooling(FractionalAvgPool, "fractional_avg_pool", "mean")
)
