"""The nodes that make and consume datasets, as TensorFlow's ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Node
from everflow._src.core.replay import apply_node, trace
from everflow._src.core.state import overridden
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.checks import checked
from everflow._src.ops.file_io import MatchingFiles
from everflow._src.ops.optional import OptionalFromValue, OptionalGetValue, OptionalHasValue, OptionalNone
from everflow._src.saving.graph_export import callbacks, stages
from everflow._src.saving.graph_export.nodes import SPECIAL_FORMS, NodeWriter
from everflow._src.saving.graph_export.rewrites import rewrites
from everflow._src.saving.graph_export.stages import dtypes_of, output_attrs
from everflow._src.saving.graph_export.stored_ops import stored
from everflow._src.saving.graph_import import boxes


def _write_stage(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    recipe = node.attrs["recipe"]
    kind = recipe.kind.__name__
    if kind == "Generator":
        callbacks.write_generator(writer, node, name, after)
        return

    def apply(*inputs: Any) -> list[Tensor]:
        if kind not in stages.RULES:
            raise NotImplementedError("has no op in TensorFlow")
        for inner, outer in zip(inputs, node.inputs, strict=True):
            inner._known, inner._known_mask = outer._known, outer._known_mask
        return [stages.RULES[kind](**recipe.with_tensors(inputs))]

    try:
        with overridden(origin=node.origin):
            graph = trace(apply, node.inputs, node.name)
    except NotImplementedError as reason:
        writer.refuse(node, f"the `{kind}` stage of this tf.data pipeline {reason}")
        writer.write_plain(node, name, after)
    else:
        writer.write_replacement(node, name, after, graph)


SPECIAL_FORMS["_MakeDataset"] = _write_stage


def _write_kept(writer: NodeWriter, node: Node, name: str, after: list[str], factory: Any = None) -> None:
    """An iterator that keeps its place from one run of a session to the next."""
    if "_structure" in node.attrs:
        attrs = output_attrs(node.attrs["_structure"])
    else:
        attrs = {key: node.attrs[key] for key in ("output_types", "output_shapes")}
    if factory is None:
        writer.add(name, "IteratorV2", attrs={**attrs, "container": "", "shared_name": ""}, after=after)
    else:
        with overridden(graph=None, handler=None):
            attrs["dataset_factory"] = trace(factory, (), "make_dataset")
        writer.add(name, "OneShotIterator", attrs=attrs, after=after)
    writer.bind(node.outputs, [writer.reference(name, "handle")])


def _write_loaded_iterator(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    if writer.in_function:
        writer.refuse(node, "its iterator keeps its place from one call to the next")
    make = node.attrs.get("_factory")
    _write_kept(writer, node, name, after, make and (lambda: [make()._variant_tensor]))


def _applied_again(tensor: SymbolicTensor) -> list[Tensor]:
    """Raises ValueError if the tensor depends on what is fed or on a resource."""
    wanted, needed = {tensor.op}, []
    for node in reversed(tensor.graph.nodes):
        if node in wanted:
            wanted.update(each.op for each in node.inputs)
            needed.append(node)
    results: dict[Node, Sequence[Tensor]] = {}
    for node in reversed(needed):
        if node.type.startswith("Placeholder") or dtypes.resource in dtypes_of(node.outputs):
            raise ValueError(node.name)
        results[node] = apply_node(node, [results[each.op][each.value_index] for each in node.inputs])
    return [results[tensor.op][tensor.value_index]]


def _write_one_shot(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    """TensorFlow's op has no input, but a function that builds the dataset from nothing."""
    try:
        _write_kept(writer, node, name, after, lambda: _applied_again(node.inputs[0]))
    except ValueError:
        writer.refuse(
            node, "its dataset uses a placeholder, a variable or a table. Use an initializable iterator"
        )
        writer.write_plain(node, name, after)


SPECIAL_FORMS.update(
    _SessionIterator=_write_kept, _OneShotIterator=_write_one_shot, _KeptIterator=_write_loaded_iterator
)


def _renamed(ours: str, theirs: str, **outputs: DType) -> None:
    """An op that differs from TensorFlow's in name alone."""
    kinds = {name: [kind] for name, kind in outputs.items()}
    rewrites(ours)(lambda *inputs, **attrs: stored(theirs, inputs, kinds, **attrs))


_renamed("_EmptyIterator", "AnonymousIteratorV3", handle=dtypes.resource)
_renamed("_StartIterator", "MakeIterator")
_renamed("_IteratorToStringHandle", "IteratorToStringHandle", string_handle=dtypes.string)
_renamed("_IteratorFromStringHandle", "IteratorFromStringHandleV2", resource_handle=dtypes.resource)
_renamed("_SerializeIterator", "SerializeIterator", serialized=dtypes.variant)
_renamed("_DeserializeIterator", "DeserializeIterator")


@rewrites("_LateDataset")
def _late_dataset(*inputs: Tensor, op_type: str, make: Any, **attrs: Any) -> Any:
    return stored(op_type, inputs, {"handle": [dtypes.variant]}, **attrs)


@rewrites("_NewIterator")
def _new_iterator(dataset: Tensor, _structure: Any) -> Any:
    (iterator,) = stored("AnonymousIteratorV3", [], {"handle": [dtypes.resource]}, **output_attrs(_structure))
    stored("MakeIterator", [dataset, iterator], {})
    return iterator


def _element(op: str, inputs: Sequence[Tensor], structure: Any, **attrs: Any) -> list[Tensor]:
    stated = output_attrs(structure)
    return boxes.unbox(
        structure, stored(op, inputs, {"components": stated["output_types"]}, **stated, **attrs)
    )


def _has_boxes(node: Node) -> bool:
    return "_structure" in node.attrs and boxes.has_boxes(node.attrs["_structure"])


for _op in ("IteratorGetNext", "DatasetToSingleElement", "GetElementAtIndex"):
    rewrites(_op, when=_has_boxes)(lambda *inputs, _structure, op=_op, **_: _element(op, inputs, _structure))


@rewrites("IteratorGetNextAsOptional", when=_has_boxes)
def _next_as_optional(iterator: Tensor, _structure: Any, **attrs: Any) -> Any:
    stated = output_attrs(_structure)
    (optional,) = stored("IteratorGetNextAsOptional", [iterator], {"optional": [dtypes.variant]}, **stated)
    return tf.cond(
        OptionalHasValue(optional),
        lambda: OptionalFromValue(*boxes.unbox(_structure, OptionalGetValue(optional, **stated))),
        lambda: OptionalNone(),
    )


@rewrites("_ReduceDataset")
def _reduce(dataset: Tensor, *inputs: Tensor, function: Any, _structure: Any, **attrs: Any) -> Any:
    count = len(_structure.components)
    state, captured = boxes.box(_structure, inputs[:count]), inputs[count:]
    types = {"Tstate": dtypes_of(state), "Targuments": dtypes_of(captured)}
    graph = stages.stored_function(function)
    return _element("ReduceDataset", [dataset, *state, *captured], _structure, f=graph, **types)


@rewrites("_RunSave")
def _run_save(saving: Tensor, _structure: Any) -> Any:
    tf.data.experimental.from_variant(saving, _structure.spec).reduce(0, lambda nothing, _: nothing)
    return []


@rewrites("_StackDatasets")
def _stack_datasets(*datasets: Tensor) -> Any:
    return stored("Pack", datasets, {"output": [dtypes.variant]}, N=len(datasets), T=dtypes.variant)


@rewrites("_ChooseBySeed")
def _choose_by_seed(logits: Tensor, seed: Tensor) -> Any:
    return tf.reshape(tf.random.stateless_categorical(tf.reshape(logits, [1, -1]), 1, seed), [])


@rewrites("MatchingFiles", when=lambda node: node.attrs.get("_required"))
def _matching_files(pattern: Tensor, **attrs: Any) -> Any:
    names = MatchingFiles(pattern)
    return checked(names, tf.size(names) > 0, "No files matched pattern.")


def _write_boxes(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    proto = writer.add(name, "Const", attrs={"dtype": dtypes.variant})
    proto.attr["value"].tensor.ParseFromString(node.attrs["serialized"])
    writer.bind(node.outputs, [writer.reference(name, "output")])


SPECIAL_FORMS["_BoxedConstant"] = _write_boxes


@rewrites("_RaggedToVariant")
def _ragged_to_variant(values: Tensor, *splits: Tensor, batched: bool) -> Any:
    types = {"Tvalues": values.dtype, "Tsplits": splits[0].dtype if splits else dtypes.int64}
    attrs = {"RAGGED_RANK": len(splits), "batched_input": batched, **types}
    return stored("RaggedTensorToVariant", [*splits, values], {"encoded_ragged": [dtypes.variant]}, **attrs)


@rewrites("_RaggedFromVariant")
def _ragged_from_variant(encoded: Tensor, output_types: Sequence[DType]) -> Any:
    *splits, values = output_types
    outputs = {"output_nested_splits": splits, "output_dense_values": [values]}
    attrs = {
        "input_ragged_rank": -1,
        "output_ragged_rank": len(splits),
        "Tvalues": values,
        "Tsplits": [*splits, dtypes.int64][0],
    }
    return stored("RaggedTensorFromVariant", [encoded], outputs, **attrs)


@rewrites("_SparseFromVariant")
def _sparse_from_variant(encoded: Tensor, dtype: DType) -> Any:
    outputs = {"sparse_indices": [dtypes.int64], "sparse_values": [dtype], "sparse_shape": [dtypes.int64]}
    return stored("DeserializeSparse", [encoded], outputs, dtype=dtype, Tserialized=dtypes.variant)
