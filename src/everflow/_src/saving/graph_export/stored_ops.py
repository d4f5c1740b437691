"""Lets a rewrite apply an op of TensorFlow's that we have no op for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Node
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_export.nodes import SPECIAL_FORMS, NodeWriter

# Stateful, so that it is neither folded nor dropped. It has no kernel: its graph is only ever written.
_Stored = Op("_StoredOp", "inputs: *_inputs -> outputs: *_kinds", stateful=True)


def stored(
    op: str, inputs: Sequence[Any], outputs: Mapping[str, Sequence[DType]], /, **attrs: Any
) -> list[Tensor]:
    """The flat results of a node. `outputs` has the dtypes of each of the op's output arguments."""
    places = tuple((name, index) for name, kinds in outputs.items() for index in range(len(kinds)))
    kinds = tuple(kind for group in outputs.values() for kind in group)
    return list(_Stored(*inputs, name=op, _op=op, _places=places, _kinds=kinds, **attrs) or ())


def _write(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}
    writer.add(name, node.attrs["_op"], writer.references_of(node.inputs), attrs, after)
    places = enumerate(node.attrs["_places"])
    writer.bind(
        node.outputs, [writer.reference(name, output, i, position) for position, (output, i) in places]
    )


SPECIAL_FORMS[_Stored.name] = _write
