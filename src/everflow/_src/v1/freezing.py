"""Frozen graphs: variables become constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core import graph as core
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.replay import apply_node, replay, trace
from everflow._src.v1.graph import Graph
from everflow._src.v1.graph_defs import extract_sub_graph
from everflow._src.v1.graph_variables import VarHandleOp
from everflow._src.v1.importing import import_graph_def


def apply_on_values(node: Node, inputs: list[Any]) -> Sequence[Any]:
    """Applies a node, some of whose resource inputs have been replaced by the values in them."""
    pairs = zip(node.inputs, inputs, strict=True)
    if not any(old.dtype is dtypes.resource and new.dtype is not dtypes.resource for old, new in pairs):
        return apply_node(node, inputs)
    match node.type:
        case "ReadVariableOp" | "Identity":
            return [tf.identity(inputs[0], node.name)]
        case "ResourceGather":
            batch_dims = node.attrs["batch_dims"]
            return [tf.gather(inputs[0], inputs[1], axis=batch_dims, batch_dims=batch_dims, name=node.name)]
        case "ResourceGatherNd":
            return [tf.gather_nd(inputs[0], inputs[1], name=node.name)]
        case "VariableShape":
            return [tf.shape(inputs[0], node.attrs["out_type"], node.name)]
        case "IdentityN":
            return tf.identity_n(inputs, node.name)
        case "If" | "Case" | "While":
            return _apply_to_subgraphs(node, inputs)
    raise ValueError(f"The {node.type} operation {node.name!r} needs a variable, so it cannot be frozen.")


def _apply_to_subgraphs(node: Node, inputs: list[Any]) -> Sequence[Any]:
    def converted(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(converted, value))
        if not isinstance(value, core.Graph):
            return value
        pairs = zip(value.inputs, inputs[-len(value.inputs) :], strict=True)
        likes = [new if old.dtype is dtypes.resource else old for old, new in pairs]
        return trace(lambda *arguments: replay(value, arguments, apply_on_values), likes, value.name)

    attrs = {name: converted(value) for name, value in node.attrs.items()}
    return node.definition(*inputs, name=node.name, **attrs) or ()


@export("compat.v1.graph_util.convert_variables_to_constants")
def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Sequence[str],
    variable_names_whitelist: Any = None,
    variable_names_blacklist: Any = None,
) -> Any:
    """The part of a `GraphDef` that the outputs need, with the session's values in place of its variables."""
    with Graph().as_default() as source:
        import_graph_def(extract_sub_graph(input_graph_def, output_node_names), name="")
    applied: dict[Node, Node] = {}
    values: dict[int, Any] = {}
    with Graph().as_default() as frozen:
        for node in source.nodes:
            name = node.name.removesuffix("/handle")
            is_listed = variable_names_whitelist is None or name in variable_names_whitelist
            with frozen.control_dependencies([applied[other] for other in node.waits_for]):
                if (
                    node.definition is VarHandleOp
                    and is_listed
                    and name not in (variable_names_blacklist or ())
                ):
                    outputs: Sequence[Any] = [
                        tf.constant(sess.run(f"{name}:0"), node.attrs["dtype"], name=node.name)
                    ]
                else:
                    outputs = apply_on_values(node, [values[id(tensor)] for tensor in node.inputs])
            values.update(zip(map(id, node.outputs), outputs, strict=True))
            applied[node] = frozen.nodes[-1]
    return frozen.as_graph_def()
