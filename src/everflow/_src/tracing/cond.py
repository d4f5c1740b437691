"""`tf.cond`, `tf.switch_case` and `tf.case`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph, Node
from everflow._src.core.op import Op
from everflow._src.core.specs import TypeSpec
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.tracing.control_ops import chosen, emit_branches
from everflow._src.tracing.control_rules import Case, If
from everflow._src.tracing.structures import as_leaf, components, from_components, spec_of
from everflow._src.tracing.subgraphs import set_outputs


class Branch(NamedTuple):
    """A traced branch. Until it is built into an op, `graph.as_default()` can add to it."""

    graph: Graph
    result: Any


def trace_branch(function: Callable[[], Any], name: str) -> Branch:
    graph = Graph(name, state.graph)
    with graph.as_default():
        return Branch(graph, function())


def build_cond(pred: Any, if_true: Branch, if_false: Branch, name: str | None = None) -> Any:
    """Applies `If` to two traced branches, and gives the chosen one's result."""
    pred = convert_to_tensor(pred)
    if pred.shape.rank != 0:
        pred = tf.squeeze(pred)
    return _build(If, pred, [if_true, if_false], name or "cond")


def _build(op: Op, selector: Tensor, branches: Sequence[Branch], name: str) -> Any:
    structure = branches[0].result
    rows = []
    for graph, result in branches:
        try:
            nest.assert_same_structure(structure, result)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"The branches of `{name}` must have the same number, type, and overall structure of "
                f"return values. {error}"
            ) from None
        with (
            graph.as_default(),
            tf.control_dependencies([value for value in nest.flatten(result) if isinstance(value, Node)]),
        ):
            rows.append([as_leaf(value) for value in nest.flatten(result)])
    for position in range(len(rows[0])):
        _reconcile_slices([branch.graph for branch in branches], rows, position)
    specs = [_common_spec(column, name) for column in zip(*rows, strict=True)]
    for branch, row in zip(branches, rows, strict=True):
        with branch.graph.as_default():
            set_outputs(branch.graph, components(row))
    outputs = emit_branches(op, selector, [branch.graph for branch in branches], name)
    results = from_components(specs, outputs)
    if state.graph is not None and state.graph.root.is_dataflow:
        # Where the branches give operations, a session needs one to fetch.
        own, pairs = state.graph.nodes[-1], zip(nest.flatten(structure), results, strict=True)
        results = [own if isinstance(given, Node) else result for given, result in pairs]
    return nest.pack_sequence_as(structure, results)


def _reconcile_slices(graphs: Sequence[Graph], rows: list[list[Any]], position: int) -> None:
    """Makes `IndexedSlices` results agree on the dtype of their indices."""
    column = [row[position] for row in rows]
    if not all(type(leaf) is IndexedSlices for leaf in column):
        return
    if len({leaf._type_spec._indices_dtype for leaf in column}) > 1:
        for graph, row, leaf in zip(graphs, rows, column, strict=True):
            with graph.as_default():
                row[position] = IndexedSlices(
                    leaf.values, tf.cast(leaf.indices, dtypes.int64), leaf.dense_shape
                )


def _common_spec(leaves: Sequence[Any], name: str) -> TypeSpec | None:
    first, *others = specs = [spec_of(leaf) for leaf in leaves]
    if all(spec is None for spec in specs):
        return None
    common = None if first is None else first.most_specific_common_supertype(others)
    if common is None:
        kind = ValueError if None in specs else TypeError
        raise kind(
            f"The branches of `{name}` must have the same number, type, and overall structure of return "
            f"values, but in one place they give {' and '.join(map(str, specs))}."
        )
    return common


def _check_callable(function: Any, label: str) -> None:
    if not callable(function):
        raise TypeError(f"`{label}` must be callable, got {function!r}.")


@export("cond")
def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """`true_fn()` if `pred` is true, otherwise `false_fn()`. Tracing calls both, and a run takes one."""
    _check_callable(true_fn, "true_fn")
    _check_callable(false_fn, "false_fn")
    if state.graph is None:
        return true_fn() if pred else false_fn()
    return build_cond(pred, trace_branch(true_fn, "cond_true"), trace_branch(false_fn, "cond_false"), name)


def _ordered_branches(branch_fns: Any) -> list[Callable[[], Any]]:
    if not isinstance(branch_fns, list | tuple | dict):
        raise TypeError(f"`branch_fns` must be a list, tuple, or dictionary, got {branch_fns!r}.")
    if not branch_fns:
        raise ValueError("Must provide at least one item in `branch_fns`.")
    pairs: list[Any] = list(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns)
    if all(map(callable, pairs)):
        return pairs
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2 or not isinstance(pair[0], int):
            raise TypeError(
                f"Each entry of `branch_fns` must be a pair of an int and a callable, got {pair!r}."
            )
        _check_callable(pair[1], f"branch_fns[{pair[0]}]")
    keys = sorted(key for key, _ in pairs)
    if keys != list(range(len(keys))):
        raise ValueError(f"The branch indices must form the contiguous range [0, {len(keys)}), got {keys}.")
    return [dict(pairs)[key] for key in keys]


@export("switch_case")
def switch_case(branch_index: Any, branch_fns: Any, default: Any = None, name: str = "switch_case") -> Any:
    """Calls the branch with the given index. Any other index takes `default`, or else the last branch."""
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError(f"`branch_index` must be an integer Tensor, got {branch_index!r}.")
    functions = _ordered_branches(branch_fns)
    if default is not None:
        _check_callable(default, "default")
        functions.append(default)
    if state.graph is None:
        return functions[chosen(branch_index.numpy(), len(functions))]()
    branches = [trace_branch(function, f"branch{i}") for i, function in enumerate(functions)]
    return _build(Case, branch_index, branches, name or "switch_case")


def _predicate_pairs(pairs: Any, exclusive: bool) -> list[tuple[Tensor, Callable[[], Any]]]:
    if not isinstance(pairs, list | tuple | dict):
        raise TypeError(f"`pred_fn_pairs` must be a list, tuple, or dictionary, got {pairs!r}.")
    if isinstance(pairs, dict) and not exclusive and state.graph is None:
        raise ValueError("A dictionary of `pred_fn_pairs` has no order. Use a list, or `exclusive=True`.")
    pairs = list(pairs.items() if isinstance(pairs, dict) else pairs)
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise TypeError(f"Each entry in `pred_fn_pairs` must be a 2-tuple, got {pair!r}.")
        if getattr(pair[0], "dtype", None) != dtypes.bool_:
            raise TypeError(f"Each predicate must be a Tensor of type bool, got {pair[0]!r}.")
        _check_callable(pair[1], "pred_fn_pairs")
    return pairs


def _unwrapped(function: Callable[[], Any]) -> Any:
    result = function()
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


@export("case")
def case(
    pred_fn_pairs: Any, default: Any = None, exclusive: bool = False, strict: bool = False, name: str = "case"
) -> Any:
    """Calls the function of the first true predicate, or `default` if there is none."""
    pairs = _predicate_pairs(pred_fn_pairs, exclusive)
    if default is None and not pairs:
        raise ValueError("`tf.case` needs at least one predicate, or a `default`.")
    predicates = [predicate for predicate, _ in pairs]
    if exclusive and pairs:
        count = tf.reduce_sum(tf.cast(tf.stack(predicates), dtypes.int32))
        tf.debugging.Assert(
            count <= 1, ["Input error: exclusive=True: more than 1 conditions are True:", count]
        )
    if default is None:
        _, last = pairs.pop()

        def default() -> Any:
            tf.debugging.Assert(predicates[-1], ["Input error: None of conditions evaluated as True."])
            return last()

    _check_callable(default, "default")

    def adapted(function: Callable[[], Any]) -> Callable[[], Any]:
        return function if strict else functools.partial(_unwrapped, function)

    chain = adapted(default)
    for predicate, function in reversed(pairs):
        chain = functools.partial(cond, predicate, adapted(function), chain, name)
    return chain()
