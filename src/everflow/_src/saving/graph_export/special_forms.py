"""The nodes whose stored form differs from ours: control flow, calls and custom gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.graph import Node
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import SymbolicTensor, handle_of
from everflow._src.saving.graph_export.nodes import (
    SPECIAL_FORMS,
    NodeWriter,
    SpecialForm,
    public_attrs,
    refusal,
)

_SCALAR = TensorShape([])
_NO_LIMIT = -1


def _writes(*op_types: str) -> Callable[[SpecialForm], SpecialForm]:
    def register(form: SpecialForm) -> SpecialForm:
        SPECIAL_FORMS.update(dict.fromkeys(op_types, form))
        return form

    return register


def _lowering(test: SymbolicTensor) -> dict[str, Any]:
    """TensorFlow runs control flow faster as Switch and Merge nodes, which take only a scalar bool."""
    return {"_lower_using_switch_merge": test.dtype is dtypes.bool_ and test.shape.rank == 0}


@_writes("If", "Case", "StatelessIf", "StatelessCase")
def _branches(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    is_stateful = any(writer.library.function(graph).signature.is_stateful for graph in node.subgraphs)
    writer.is_stateful |= is_stateful
    op = ("" if is_stateful else "Stateless") + node.type.removeprefix("Stateless")
    shapes = tuple(output.shape for output in node.outputs)
    writer.write_plain(node, name, after, op, output_shapes=shapes, **_lowering(node.inputs[0]))


@_writes("PartitionedCall", "StatefulPartitionedCall")
def _call(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    op = writer.library.call_type(node.attrs["f"])
    writer.is_stateful |= op == "StatefulPartitionedCall"
    writer.write_plain(node, name, after, op)


@_writes("While", "StatelessWhile")
def _loop(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    """TensorFlow's gradient wants a count of the iterations and their limit as the first two variables."""
    library = writer.library
    test, body = library.function(node.attrs["cond"], "cond"), library.function(node.attrs["body"], "body")
    is_stateful = test.signature.is_stateful or body.signature.is_stateful
    writer.is_stateful |= is_stateful
    inputs = [
        writer.constant(f"{name}/loop_counter", 0, dtypes.int32),
        writer.constant(f"{name}/maximum_iterations", _NO_LIMIT, dtypes.int32),
        *writer.references_of(node.inputs),
    ]
    attrs = {
        "T": (dtypes.int32, dtypes.int32, *(tensor.dtype for tensor in node.inputs)),
        "output_shapes": (_SCALAR, _SCALAR, *(tensor.shape for tensor in node.attrs["body"].inputs)),
        "parallel_iterations": node.attrs.get("parallel_iterations", 10),
        "_num_original_outputs": len(inputs),
        **_lowering(node.attrs["cond"].outputs[0]),
    }
    loop = name if writer.in_function else writer.unique(f"{name}/loop")
    proto = writer.add(loop, "While" if is_stateful else "StatelessWhile", inputs, attrs, after)
    proto.attr["cond"].func.name, proto.attr["body"].func.name = test.signature.name, body.signature.name
    results = [writer.reference(loop, "output", i) for i in range(2, len(inputs))]
    if writer.in_function:
        writer.bind(node.outputs, results)
    else:
        writer.stand_for(node, name, results, [loop])


@_writes("_CustomGradient")
def _custom_gradient(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    """An IdentityN of the results and the sources, which names the function that is its gradient."""
    count = len(node.outputs)
    tensors = node.inputs[: count + len(node.attrs["Tin"])]
    inputs, kinds = writer.references_of(tensors), [tensor.dtype for tensor in tensors]
    for position, tensor in enumerate(tensors):
        if position >= count and tensor.dtype is dtypes.resource:
            kinds[position], read = handle_of(tensor).dtype, writer.unique(f"{name}/ReadVariableOp")
            writer.add(read, "ReadVariableOp", [inputs[position]], {"dtype": kinds[position]})
            inputs[position], writer.is_stateful = writer.reference(read, "value"), True
    attrs = {"T": tuple(kinds), "_gradient_op_type": writer.library.gradient_type(node, writer)}
    writer.add(name, "IdentityN", inputs, attrs, after)
    writer.bind(node.outputs, [writer.reference(name, "output", i) for i in range(count)])


@_writes("_IsSet")
def _is_set(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    writer.add(name, "VarIsInitializedOp", writer.references_of(node.inputs), after=after)
    writer.bind(node.outputs, [writer.reference(name, "is_initialized")])


@_writes("_ReserveRandomBlocks")
def _reserve_blocks(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    writer.add(name, "NoOp", after=after)  # TensorFlow's sampler draws for itself


@_writes("_SampleDistortedBoundingBox")
def _sample_box(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    *inputs, stream = node.inputs
    if stream.op.type != "_ReserveRandomBlocks":
        raise refusal(node, "its seeds are in another graph")
    attrs = {**node.attrs, **public_attrs(node), **{key: stream.op.attrs[key] for key in ("seed", "seed2")}}
    for key in ("aspect_ratio_range", "area_range"):
        attrs[key] = tuple(map(float, attrs[key]))
    writer.add(name, "SampleDistortedBoundingBoxV2", writer.references_of(inputs), attrs, after)
    arguments = enumerate(node.definition.outputs)
    writer.bind(node.outputs, [writer.reference(name, argument.name, 0, i) for i, argument in arguments])
