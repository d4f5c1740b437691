"""`tensorflow.python.ops` and `tensorflow.python.data`."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.specs import VariableSpec
from everflow._src.data.iterator import OwnedIterator
from everflow._src.ops.linear_operators.parts import total
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.variables import Variable

export("python.data.ops.iterator_ops.OwnedIterator")(OwnedIterator)
export("python.ops.linalg.linear_operator.make_composite_tensor")(make_composite_tensor)
export("python.ops.resource_variable_ops.VariableSpec")(VariableSpec)
export(
    "python.ops.resource_variable_ops.BaseResourceVariable",
    "python.ops.resource_variable_ops.ResourceVariable",
)(Variable)


@export("python.ops.resource_variable_ops.is_resource_variable")
def is_resource_variable(var: Any) -> bool:
    """Whether `var` is a variable, or stands for one."""
    return isinstance(var, Variable) or hasattr(var, "_should_act_as_resource_variable")


@export("python.ops.array_ops.prevent_gradient")
def prevent_gradient(input: Any, message: str = "", name: str | None = None) -> Any:
    """`input`, through which asking for a gradient raises LookupError."""
    return tf.raw_ops.PreventGradient(input=input, message=message, name=name)


@export("python.ops.control_flow_util.GraphOrParentsInXlaContext")
def graph_must_compile(graph: Any) -> bool:
    """Whether a graph is the trace of a function with `jit_compile=True`, or lies inside one."""
    return any(each.must_compile for each in graph.lineage())


@export("python.ops.control_flow_case._case_helper")
def case_helper(
    cond_fn: Callable[..., Any],
    pred_fn_pairs: Any,
    default: Callable[[], Any] | None,
    exclusive: bool,
    name: str,
    allow_python_preds: bool = False,
    **cond_kwargs: Any,
) -> Any:
    """`tf.case`, with `cond_fn` in place of `tf.cond`."""
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, dict) else pred_fn_pairs)
    if not (allow_python_preds or all(tf.is_tensor(predicate) for predicate, _ in pairs)):
        raise TypeError("Each predicate of `case` must be a tensor.")
    with tf.name_scope(name or "case"):
        if exclusive and pairs:
            count = tf.add_n([tf.cast(predicate, tf.int32) for predicate, _ in pairs])
            tf.debugging.Assert(count <= 1, ["Input error: exclusive=True: more than 1 conditions are True."])
        if default is None:
            last_holds, last = pairs.pop()

            def default() -> Any:
                tf.debugging.Assert(last_holds, ["Input error: None of conditions evaluated as True."])
                return last()

        for predicate, function in reversed(pairs):
            default = functools.partial(cond_fn, predicate, true_fn=function, false_fn=default, **cond_kwargs)
        return default()


@export("python.ops.parallel_for.control_flow_ops.pfor")
def pfor(
    loop_fn: Callable[[Any], Any],
    iters: Any,
    fallback_to_while_loop: bool = True,
    parallel_iterations: int | None = None,
    warn: bool = False,
) -> Any:
    """`loop_fn(i)` for each `i` below `iters`, stacked. All run at once, whatever `parallel_iterations`."""
    return tf.vectorized_map(loop_fn, tf.range(tf.cast(iters, tf.int32)), fallback_to_while_loop, warn)


@export("python.ops.linalg.linear_operator_addition.add_operators")
def add_operators(operators: Sequence[Any], operator_name: str | None = None) -> list[Any]:
    """A list of one operator, the sum: diagonal if all of `operators` are, and otherwise a full matrix."""
    if not operators:
        raise ValueError("Argument `operators` must contain at least one operator.")
    if not all(isinstance(operator, tf.linalg.LinearOperator) for operator in operators):
        raise TypeError(f"Argument `operators` must contain only LinearOperator instances, got {operators}.")
    hints = {
        hint: all(getattr(operator, hint) for operator in operators) or None
        for hint in ("is_self_adjoint", "is_positive_definite")
    }
    kinds = (
        tf.linalg.LinearOperatorDiag,
        tf.linalg.LinearOperatorIdentity,
        tf.linalg.LinearOperatorScaledIdentity,
    )
    if all(isinstance(operator, kinds) for operator in operators):
        kind, parts = tf.linalg.LinearOperatorDiag, [operator.diag_part() for operator in operators]
    else:
        kind, parts = tf.linalg.LinearOperatorFullMatrix, [operator.to_dense() for operator in operators]
    return [kind(total(parts), **hints, name=operator_name or "Add")]


@export("python.ops.nn_ops.Convolution")
class Convolution:
    """`tf.nn.convolution` with its settings given beforehand."""

    def __init__(
        self,
        input_shape: Any,
        filter_shape: Any,
        padding: Any,
        strides: Any = None,
        dilation_rate: Any = None,
        name: str | None = None,
        data_format: str | None = None,
        num_spatial_dims: int | None = None,
    ) -> None:
        self.padding, self.strides, self.dilation_rate = padding, strides, dilation_rate
        self.name, self.data_format = name, data_format

    def __call__(self, inp: Any, filter: Any) -> Any:
        settings = self.strides, self.padding, self.data_format, self.dilation_rate
        return tf.nn.convolution(inp, filter, *settings, name=self.name)


@export("python.ops.distributions.util.gen_new_seed")
def gen_new_seed(seed: Any, salt: str) -> int | None:
    """Another seed, which follows from `seed` and `salt`. None stays None."""
    if seed is None:
        return None
    digest = hashlib.md5(f"{seed}{salt}".encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest[:4]) % 2**31


@export("python.ops.random_ops.parameterized_truncated_normal")
def parameterized_truncated_normal(
    shape: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    dtype: Any = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Normal values within [minvals, maxvals]. A parameter is a scalar, or has an element for each row."""
    column = tf.concat([[-1], tf.ones([tf.size(shape) - 1], tf.int32)], 0)
    parameters = [
        tf.reshape(tf.convert_to_tensor(x, dtype), column) for x in (means, stddevs, minvals, maxvals)
    ]
    key = tf.random.uniform([2], 0, tf.int32.max, tf.int32, seed)
    return tf.random.stateless_parameterized_truncated_normal(shape, key, *parameters, name=name)
