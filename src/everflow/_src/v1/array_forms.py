"""The TensorFlow 1 forms of the functions for arithmetic, arrays and control flow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import to_array
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.v1.older_forms import older

_REDUCTION = "input_tensor, axis, keepdims, name, reduction_indices:axis, keep_dims:keepdims"
reduce_all = export("compat.v1.reduce_all")(older(tf.reduce_all, _REDUCTION))
reduce_any = export("compat.v1.reduce_any")(older(tf.reduce_any, _REDUCTION))
reduce_logsumexp = export("compat.v1.reduce_logsumexp")(older(tf.reduce_logsumexp, _REDUCTION))
reduce_max = export("compat.v1.reduce_max")(older(tf.reduce_max, _REDUCTION))
reduce_mean = export("compat.v1.reduce_mean")(older(tf.reduce_mean, _REDUCTION))
reduce_min = export("compat.v1.reduce_min")(older(tf.reduce_min, _REDUCTION))
reduce_prod = export("compat.v1.reduce_prod")(older(tf.reduce_prod, _REDUCTION))
reduce_sum = export("compat.v1.reduce_sum")(older(tf.reduce_sum, _REDUCTION))
argmax = export("compat.v1.argmax")(older(tf.argmax, "input, axis, name, dimension:axis, output_type"))
argmin = export("compat.v1.argmin")(older(tf.argmin, "input, axis, name, dimension:axis, output_type"))
arg_max = export("compat.v1.arg_max")(older(tf.argmax, "input, dimension:axis, output_type, name"))
arg_min = export("compat.v1.arg_min")(older(tf.argmin, "input, dimension:axis, output_type, name"))
count_nonzero = export("compat.v1.count_nonzero")(
    older(
        tf.math.count_nonzero,
        "input_tensor:input, axis, keepdims, dtype, name, reduction_indices:axis, keep_dims:keepdims, input",
    )
)
bincount = export("compat.v1.bincount")(older(tf.math.bincount, "arr, weights, minlength, maxlength, dtype"))
confusion_matrix = export("compat.v1.confusion_matrix")(
    older(tf.math.confusion_matrix, "labels, predictions, num_classes, dtype, name, weights")
)
norm = export("compat.v1.norm")(older(tf.norm, "tensor, ord, axis, keepdims, name, keep_dims:keepdims"))
scalar_mul = export("compat.v1.scalar_mul")(tf.scalar_mul)

boolean_mask = export("compat.v1.boolean_mask")(older(tf.boolean_mask, "tensor, mask, name, axis"))
convert_to_tensor = export("compat.v1.convert_to_tensor")(
    older(tf.convert_to_tensor, "value, dtype, name, preferred_dtype:dtype_hint, dtype_hint")
)
expand_dims = export("compat.v1.expand_dims")(older(tf.expand_dims, "input, axis, name, dim:axis"))
gather = export("compat.v1.gather")(
    older(tf.gather, "params, indices, validate_indices, name, axis, batch_dims")
)
gather_nd = export("compat.v1.gather_nd")(
    older(tf.gather_nd, "params, indices, name, batch_dims, bad_indices_policy")
)
ones_like = export("compat.v1.ones_like")(
    older(tf.ones_like, "tensor:input, dtype, name, optimize:", optimize=True)
)
zeros_like = export("compat.v1.zeros_like")(
    older(tf.zeros_like, "tensor:input, dtype, name, optimize:", optimize=True)
)
pad = export("compat.v1.pad")(older(tf.pad, "tensor, paddings, mode, name, constant_values"))
reverse_sequence = export("compat.v1.reverse_sequence")(
    older(
        tf.reverse_sequence,
        "input, seq_lengths, seq_axis, batch_axis, name, seq_dim:seq_axis, batch_dim:batch_axis",
    )
)
shape = export("compat.v1.shape")(older(tf.shape, "input, name, out_type"))
size = export("compat.v1.size")(older(tf.size, "input, name, out_type"))
squeeze = export("compat.v1.squeeze")(older(tf.squeeze, "input, axis, name, squeeze_dims:axis"))
transpose = export("compat.v1.transpose")(older(tf.transpose, "a, perm, name, conjugate"))
tuple_ = export("compat.v1.tuple")(older(tf.tuple, "tensors, name, control_inputs"))
multinomial = export("compat.v1.multinomial")(
    older(tf.random.categorical, "logits, num_samples, seed, name, output_dtype:dtype")
)

executing_eagerly = export("compat.v1.executing_eagerly")(tf.executing_eagerly)
DeviceSpec = export("compat.v1.DeviceSpec")(tf.DeviceSpec)
map_fn = export("compat.v1.map_fn")(tf.map_fn)
scan = export("compat.v1.scan")(tf.scan)
foldl = export("compat.v1.foldl")(tf.foldl)
foldr = export("compat.v1.foldr")(tf.foldr)
py_func = export("compat.v1.py_func")(older(tf.numpy_function, "func, inp, Tout, stateful, name"))


def filled(array: Any, shape: Any, verify_shape: bool) -> Any:
    """The values in `shape`, with the last repeated if they are too few."""
    dims = tuple(tf.TensorShape(shape))
    if verify_shape and array.shape != dims:
        raise TypeError(f"Expected Tensor's shape: {dims}, but got {array.shape}.")
    if array.size == 1:
        return np.broadcast_to(array.reshape(()), dims)
    if array.size > (count := math.prod(dims)):
        raise ValueError(f"Too many elements provided. Takes at most {count}, but got {array.size}.")
    return np.pad(array.ravel(), (0, count - array.size), "edge").reshape(dims)


@export("compat.v1.constant")
def constant(
    value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const", verify_shape: bool = False
) -> Any:
    """As `tf.constant`, but in a graph the last of too few values is repeated to fill `shape`."""
    if shape is not None and not tf.executing_eagerly() and not tf.is_tensor(value):
        value = filled(to_array(value, None if dtype is None else tf.as_dtype(dtype)), shape, verify_shape)
    return tf.constant(value, dtype, shape, name)


@export("compat.v1.where")
def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """As `tf.where`, but a vector `condition` chooses whole rows."""
    if x is None or y is None:
        return tf.where(condition, x, y, name)
    condition = tf.convert_to_tensor(condition, tf.bool)
    if isinstance(x, tf.RaggedTensor) or isinstance(y, tf.RaggedTensor):
        raise NotImplementedError("`compat.v1.where` does not support ragged tensors. Use `where_v2`.")
    x = tf.convert_to_tensor(x, y.dtype if tf.is_tensor(y) else None)
    y = tf.convert_to_tensor(y, x.dtype)
    x.shape.assert_is_compatible_with(y.shape)
    if condition.shape.rank not in (0, 1, None):
        condition.shape.assert_is_compatible_with(x.shape)
    elif condition.shape.rank != 0:
        trailing = tf.ones([tf.rank(x) - tf.rank(condition)], tf.int32)
        condition = tf.reshape(condition, tf.concat([tf.shape(condition), trailing], 0))
    result = tf.where(condition, x, y, name or "Select")
    result.set_shape(x.shape)
    return result


@export("compat.v1.div")
def div(x: Any, y: Any, name: str | None = None) -> Any:
    """Divides as Python 2 does: integers are floored."""
    x = tf.convert_to_tensor(x, dtype_hint=y.dtype if tf.is_tensor(y) else None)
    return named(x // y if x.dtype.is_integer else x / y, name or "div")


def _caster(dtype: Any, default_name: str) -> Callable[..., Any]:
    def cast(x: Any, name: str = default_name) -> Any:
        """Casts to the dtype that the function is named after."""
        return tf.cast(x, dtype, name)

    return cast


to_float = export("compat.v1.to_float")(_caster(tf.float32, "ToFloat"))
to_double = export("compat.v1.to_double")(_caster(tf.float64, "ToDouble"))
to_int32 = export("compat.v1.to_int32")(_caster(tf.int32, "ToInt32"))
to_int64 = export("compat.v1.to_int64")(_caster(tf.int64, "ToInt64"))
to_bfloat16 = export("compat.v1.to_bfloat16")(_caster(tf.bfloat16, "ToBFloat16"))
to_complex64 = export("compat.v1.to_complex64")(_caster(tf.complex64, "ToComplex64"))
to_complex128 = export("compat.v1.to_complex128")(_caster(tf.complex128, "ToComplex128"))


def _unpacked(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


@export("compat.v1.cond")
def cond(
    pred: Any,
    true_fn: Any = None,
    false_fn: Any = None,
    strict: bool = False,
    name: Any = None,
    fn1: Any = None,
    fn2: Any = None,
) -> Any:
    """As `tf.cond`, but unless `strict` a list of one result gives that result."""
    if (fn1 and true_fn) or (fn2 and false_fn):
        raise TypeError("cond(): `fn1` and `fn2` are other names for `true_fn` and `false_fn`.")
    result = tf.cond(pred, true_fn or fn1, false_fn or fn2, name)
    return result if strict else _unpacked(result)


@export("compat.v1.case")
def case(
    pred_fn_pairs: Any, default: Any = None, exclusive: bool = False, strict: bool = False, name: str = "case"
) -> Any:
    """As `tf.case`, but it also takes a dict, whose predicates are tried in the order of their names."""
    if type(pred_fn_pairs) is dict:
        pred_fn_pairs = sorted(pred_fn_pairs.items(), key=lambda pair: pair[0].name)
    pairs = list(pred_fn_pairs.items()) if isinstance(pred_fn_pairs, dict) else pred_fn_pairs
    return tf.case(pairs, default, exclusive, strict, name)


@export("compat.v1.while_loop")
def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """As `tf.while_loop`, but by default a single loop variable is not returned in a list."""
    result = tf.while_loop(
        cond,
        body,
        loop_vars,
        shape_invariants,
        parallel_iterations,
        back_prop,
        swap_memory,
        maximum_iterations,
        name,
    )
    return result if return_same_structure else _unpacked(result)
