"""Contractions: `einsum` and `tensordot`."""

from __future__ import annotations

import functools
import math
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.static import get_static_value
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import contraction, native
from everflow._src.kernels.contraction import Terms
from everflow._src.kernels.plan import Plan
from everflow._src.ops.axes import listed_axes, summed_to_shape
from everflow._src.ops.families import NUMERIC, conj, dims_of
from everflow._src.ops.precision import in_float32

_TERM = re.compile(r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?")
_WORTH_BLAS = 1024  # elements; below this NumPy's plain loop is quicker than its planning
_WORTH_A_PLAN = 2**18  # multiplications; below this, loading the tuned kernels would not pay

Einsum = Op("Einsum", "inputs: N*T -> output: T", types={"T": NUMERIC})


def _labels(term: str) -> str:
    return term.replace("...", "")


@functools.lru_cache(maxsize=256)
def _parsed(equation: str) -> tuple[tuple[str, ...], str]:
    """The terms of the inputs, and that of the output."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = tuple(left.split(","))
    if not all(_TERM.fullmatch(term) for term in (*terms, output)):
        raise ValueError(f"The equation {equation!r} is not of the form 'ij,jk->ik'.")
    if not arrow:
        once = sorted(label for label in set(left) if label.isalpha() and left.count(label) == 1)
        output = "..." * ("..." in left) + "".join(once)
    if any(label not in left or output.count(label) > 1 for label in _labels(output)):
        raise ValueError(f"Each output label of {equation!r} must come once, and from an input.")
    return terms, output


def _unused_labels(equation: str) -> Iterator[str]:
    yield from (label for label in string.ascii_letters if label not in equation)
    raise ValueError(f"The equation {equation!r} leaves too few letters for its gradient or its batches.")


@functools.lru_cache(maxsize=256)
def _measured(equation: str, *shapes: Any) -> tuple[dict[str, Any], TensorShape]:
    """The size of each label, and the shape that the ellipsis stands for."""
    terms, output = _parsed(equation)
    sizes: dict[str, Any] = {}
    ellipsis = TensorShape([])
    for term, dims in zip(terms, shapes, strict=True):
        before, dots, after = term.partition("...")
        if dims is None:
            ellipsis = TensorShape(None) if dots else ellipsis
            continue
        end = len(dims) - len(after)
        if end < len(before) or (end > len(before) and not (dots and "..." in output)):
            raise ValueError(f"the term {term!r} of {equation!r} does not fit the rank of {list(dims)}.")
        ellipsis = broadcast_shapes(ellipsis, TensorShape(dims[len(before) : end]))
        for label, dim in zip(before + after, dims[: len(before)] + dims[end:], strict=True):
            if dim is not None and sizes.setdefault(label, dim) != dim:
                raise ValueError(f"the label {label!r} has both the sizes {sizes[label]} and {dim}.")
    return sizes, ellipsis


@Einsum.rule("shape")
def _einsum_shape(*inputs: Tensor, equation: str) -> TensorShape:
    sizes, ellipsis = _measured(equation, *[x.shape._dims for x in inputs])
    before, dots, after = _parsed(equation)[1].partition("...")
    shape = TensorShape([sizes.get(label) for label in before])
    return shape.concatenate(ellipsis if dots else []).concatenate([sizes.get(label) for label in after])


@in_float32
def _einsum(xp: Any, *values: Any, equation: str) -> Any:
    _measured(equation, *[value.shape for value in values])  # NumPy would broadcast labels too
    if xp is np:
        result = np.einsum(equation, *values, optimize=len(values) > 1 and values[0].size > _WORTH_BLAS)
    else:
        result = xp.einsum(equation, *values)
    return xp.asarray(result, values[0].dtype)


@functools.lru_cache(maxsize=256)
def _tuned(equation: str, *shapes: Any) -> tuple[Plan, Terms, tuple[int, ...]] | None:
    """The plan for two float32 operands of these shapes, its terms, and the shape of its result."""
    sizes, ellipsis = _measured(equation, *shapes)
    inputs, output = _parsed(equation)
    # Digits cannot clash with the equation's letters.
    dots = string.digits[: len(ellipsis)]
    terms = Terms(*(term.replace("...", dots) for term in (*inputs, output)))
    sizes = sizes | dict(zip(dots, ellipsis, strict=False))
    *expected, result = (tuple(sizes[label] for label in term) for term in terms)
    if tuple(expected) != shapes or math.prod(sizes.values()) < _WORTH_A_PLAN:  # the first, if they broadcast
        return None
    plan = contraction.plan_if_quicker(terms, *shapes)
    return None if plan is None else (plan, terms, result)


def _may_be_tuned(values: Sequence[Any]) -> bool:
    return len(values) == 2 and values[0].dtype == np.float32


@Einsum.rule("numpy")
def _einsum_numpy(*values: Any, equation: str) -> Any:
    if _may_be_tuned(values) and (tuned := _tuned(equation, values[0].shape, values[1].shape)):
        plan, _, shape = tuned
        return native.run(plan, *values).reshape(shape)
    return _einsum(np, *values, equation=equation)


@Einsum.rule("xla")
def _einsum_xla(cx: Lowering, *values: Any, equation: str) -> Any:
    has_kernels = cx.has_kernels and _may_be_tuned(values)
    if has_kernels and (tuned := _tuned(equation, values[0].shape, values[1].shape)):
        plan, terms, shape = tuned
        return cx.run_plan(plan, *values, terms=terms).reshape(shape)
    return _einsum(cx.jnp, *values, equation=equation)


@Einsum.rule("flops")
def _einsum_flops(node: Node) -> float:
    sizes, ellipsis = _measured(node.attrs["equation"], *[x.shape._dims for x in node.inputs])
    return 2.0 * math.prod(sizes.values()) * (ellipsis.num_elements() or 1)


@Einsum.rule("batch")
def _einsum_batch(batch: Batch, *inputs: Tensor, equation: str) -> Any:
    (terms, output), label = _parsed(equation), next(_unused_labels(equation))
    left = ",".join(label * mapped + term for term, mapped in zip(terms, batch.mapped, strict=True))
    return Einsum(*inputs, equation=f"{left}->{label}{output}")


@Einsum.rule("grad")
def _einsum_grad(g: Tensor, inputs: Sequence[Tensor], equation: str, needs: Sequence[bool]) -> Any:
    return [_operand_grad(g, inputs, equation, i) if needed else None for i, needed in enumerate(needs)]


def _operand_grad(g: Tensor, inputs: Sequence[Tensor], equation: str, index: int) -> Any:
    """Contracts `g` with the other input, with ones for a label summed alone and an identity for a repeat."""
    terms, output = _parsed(equation)
    dots = "..." * ("..." in output)
    terms = terms if dots else tuple(map(_labels, terms))
    factors = [(output, g)] + [(terms[i], conj(x)) for i, x in enumerate(inputs) if i != index]
    unused, own, origins = _unused_labels(equation), "", {}
    for label in terms[index]:
        own += next(unused) if label.isalpha() and label in own else label
        origins[own[-1]] = label
    # With the ellipsis in front, its broadcasting is undone like any other.
    x, front = inputs[index], dots + _labels(own)
    is_moved = "..." in own and own != front
    if is_moved:
        x = Einsum(x, equation=f"{own}->{front}")
    for position, label in enumerate(_labels(own), -len(_labels(own))):
        if not any(label in term for term, _ in factors):
            size = tf.shape(x)[position]
            if origins[label] == label:
                factors.append((label, tf.ones([size], g.dtype)))
            else:
                factors.append((origins[label] + label, tf.eye(size, dtype=g.dtype)))
    result = einsum(",".join(term for term, _ in factors) + "->" + front, *[value for _, value in factors])
    if dots:
        result = summed_to_shape(result, x)
    return Einsum(result, equation=f"{front}->{own}") if is_moved else result


@export("einsum", "linalg.einsum")
def einsum(equation: str, *inputs: Any, **kwargs: Any) -> Any:
    """Sums of products in index notation, such as `"ij,jk->ik"`. It also takes `name` and `optimize`."""
    name, optimize = kwargs.pop("name", None), kwargs.pop("optimize", "greedy")
    if kwargs:
        raise TypeError(
            f"`einsum` takes the keywords `name` and `optimize`, got {', '.join(sorted(kwargs))}."
        )
    terms, output = _parsed(equation)
    if len(terms) != len(inputs):
        raise ValueError(f"The equation {equation!r} has {len(terms)} inputs, but {len(inputs)} came.")
    pending = list(zip(terms, inputs, strict=True))
    for pair in _contraction_order(terms, output, inputs, optimize):
        (first, a), (second, b) = (pending.pop(i) for i in sorted(pair, reverse=True))
        later, both = output + "".join(term for term, _ in pending), first + second
        kept = "..." * ("..." in both) + "".join(
            label for label in dict.fromkeys(_labels(both)) if label in later
        )
        pending.append((kept, Einsum(a, b, equation=f"{first},{second}->{kept}")))
    left = ",".join(term for term, _ in pending)
    return Einsum(*[value for _, value in pending], equation=f"{left}->{output}", name=name)


def _contraction_order(terms: Sequence[str], output: str, inputs: Sequence[Any], optimize: Any) -> list[Any]:
    """The pairs to contract until two operands are left. Each result goes to the end of the list."""
    if len(inputs) <= 2:
        return []
    shapes = [convert_to_tensor(x).shape for x in inputs]
    if all(shape.is_fully_defined() for shape in shapes):
        blanks = [np.broadcast_to(0, shape) for shape in shapes]
        search = ("optimal" if optimize == "optimal" else "greedy", 2**62)
        path = np.einsum_path(f"{','.join(terms)}->{output}", *blanks, optimize=search)[0][1:]
        if all(len(pair) == 2 for pair in path):
            return path[:-1]
    return [(0, 1)] + [(0, count - 1) for count in range(len(inputs) - 1, 2, -1)]


@export("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
    """Sums products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    a = convert_to_tensor(a)
    b = convert_to_tensor(b, dtype_hint=a.dtype)
    if (
        (known := get_static_value(axes)) is not None
        and not isinstance(known, list | tuple)
        and np.ndim(known) == 0
    ):
        if known < 0 or (a.shape.rank is not None and known > a.shape.rank):
            raise ValueError(f"`axes` must be from 0 to the rank of `a`, {a.shape.rank}, got {known}.")
        axes = [list(range(-known, 0)), list(range(known))]
    if len(axes) != 2:
        raise ValueError(f"`axes` must be an integer or a pair, got {axes!r}.")
    a_axes, b_axes = (tf.reshape(convert_to_tensor(side, dtype_hint=tf.int32), [-1]) for side in axes)
    if not a_axes.shape.is_compatible_with(b_axes.shape):
        raise ValueError(f"`axes` must name as many axes of `a` as of `b`, got {axes!r}.")
    a_matrix, a_free = _as_matrix(a, a_axes, free_first=True)
    b_matrix, b_free = _as_matrix(b, b_axes, free_first=False)
    return tf.reshape(tf.matmul(a_matrix, b_matrix), tf.concat([a_free, b_free], 0), name or "Tensordot")


def _as_matrix(x: Tensor, axes: Tensor, free_first: bool) -> tuple[Any, Any]:
    """`x` with `axes` merged into one and the free axes into the other, and the sizes of the free ones."""
    rank, known = x.shape.rank, get_static_value(axes)
    if rank is None or known is None:
        summed = tf.cast(axes, tf.int32) % tf.maximum(tf.rank(x), 1)
        free = tf.range(tf.rank(x))
        free = tf.boolean_mask(free, tf.reduce_all(tf.not_equal(free, summed[:, None]), 0))
        free_dims = tf.gather(tf.shape(x), free)
        sizes = [tf.reduce_prod(free_dims), tf.reduce_prod(tf.gather(tf.shape(x), summed))]
        order = tf.concat([free, summed] if free_first else [summed, free], 0)
    else:
        summed, dims = listed_axes(known, rank), dims_of(x)
        free = [axis for axis in range(rank) if axis not in summed]
        free_dims = convert_to_tensor([dims[axis] for axis in free], tf.int32)
        sizes = [math.prod(dims[axis] for axis in group) for group in (free, summed)]
        order = free + summed if free_first else summed + free
    return tf.reshape(tf.transpose(x, order), sizes if free_first else sizes[::-1]), free_dims
