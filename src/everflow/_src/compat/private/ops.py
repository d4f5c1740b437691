"""`tensorflow.python.ops` and `tensorflow.python.data`."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.specs import VariableSpec
from everflow._src.data.iterator import OwnedIterator
from everflow._src.ops.linear_operators.parts import total
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.variables import Variable
from everflow._src.v1.losses import broadcast_weights

export("python.data.ops.iterator_ops.OwnedIterator")(OwnedIterator)
export("python.ops.linalg.linear_operator.make_composite_tensor")(make_composite_tensor)
export("python.ops.weights_broadcast_ops.broadcast_weights")(broadcast_weights)
export("python.ops.resource_variable_ops.VariableSpec")(VariableSpec)
export(
    "python.ops.resource_variable_ops.BaseResourceVariable",
    "python.ops.resource_variable_ops.ResourceVariable",
)(Variable)


@export("python.data.util.nest.flatten")
def flatten_element(structure: Any) -> list[Any]:
    """The leaves of a nest as `tf.data` sees it, for which a list is a leaf."""
    children = None if isinstance(structure, list) else nest.keyed_children(structure)
    if children is None:
        return [structure]
    return [leaf for _, child in children for leaf in flatten_element(child)]


@export("python.ops.resource_variable_ops.is_resource_variable")
def is_resource_variable(var: Any) -> bool:
    """Whether `var` is a variable, or stands for one."""
    return isinstance(var, Variable) or hasattr(var, "_should_act_as_resource_variable")


@export("python.ops.array_ops.prevent_gradient")
def prevent_gradient(input: Any, message: str = "", name: str | None = None) -> Any:
    """`input`, through which asking for a gradient raises LookupError."""
    return tf.raw_ops.PreventGradient(input=input, message=message, name=name)  # type: ignore[attr-defined]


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
    kind: Any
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
    mean, stddev, least, most = [
        tf.reshape(tf.convert_to_tensor(x, dtype), column) for x in (means, stddevs, minvals, maxvals)
    ]
    key = tf.random.uniform([2], 0, tf.int32.max, tf.int32, seed)
    return tf.random.stateless_parameterized_truncated_normal(shape, key, mean, stddev, least, most, name)


@export("python.ops.clustering_ops.kmeans_plus_plus_initialization")
def kmeans_plus_plus_initialization(
    points: Any, num_to_sample: Any, seed: Any, num_retries_per_sample: Any, name: str | None = None
) -> Any:
    """Rows of `points`, each drawn in proportion to its squared distance from those drawn before.

    Each is the best of one draw and its retries. A negative number of them means about `log(num_to_sample)`.
    """
    points = tf.convert_to_tensor(points, tf.float32)
    count, retries = tf.cast(num_to_sample, tf.int32), tf.cast(num_retries_per_sample, tf.int32)
    tf.debugging.assert_positive(count, "`num_to_sample` must be positive.")
    tf.debugging.assert_less_equal(count, tf.shape(points)[0], "There are too few points to sample from.")
    retries = tf.where(retries < 0, 2 + tf.cast(tf.math.log(tf.cast(count, tf.float32)), tf.int32), retries)
    unseen = tf.ones(tf.shape(points)[:1])

    def draw(step: Any, weights: Any, draws: Any) -> tuple[Any, Any]:
        key = tf.stack([tf.cast(seed, tf.int64), tf.cast(step, tf.int64)])
        rows = tf.random.stateless_categorical(tf.math.log(weights)[None], draws, key)[0]
        return rows, tf.reduce_sum(tf.square(points - tf.gather(points, rows)[:, None]), -1)

    def add_row(before: Any, step: Any) -> tuple[Any, Any]:
        nearest = before[1]
        rows, distances = draw(step, tf.where(tf.reduce_any(nearest > 0), nearest, unseen), 1 + retries)
        distances = tf.minimum(distances, nearest)
        best = tf.argmin(tf.reduce_sum(distances, 1))
        return rows[best], distances[best]

    first, distances = draw(0, unseen, 1)
    others, _ = tf.scan(add_row, tf.range(1, count + 1), (first[0], distances[0]))
    return tf.gather(points, tf.concat([first, others[:-1]], 0), name=name)
