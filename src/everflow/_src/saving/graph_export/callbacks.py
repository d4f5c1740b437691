"""The nodes that run Python code. A GraphDef has a token in its place, and a SavedModel refuses them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.graph import Node
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_export.nodes import SPECIAL_FORMS, NodeWriter
from everflow._src.saving.graph_export.stages import dtypes_of
from everflow._src.saving.graph_import import boxes, callbacks
from everflow._src.saving.graph_import.elements import note_specs

PYTHON_OPS = ("EagerPyFunc", "PyFunc", "PyFuncStateless")


def _token(writer: NodeWriter, node: Node, op: str, key: Hashable, apply: Callable[..., Any]) -> str:
    callback = callbacks.exported(key, (op, dtypes_of(node.inputs), dtypes_of(node.outputs)), apply)
    writer.library.callbacks.add(callback)
    return callback.token


def _write_function(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    writer.refuse(
        node, "it runs Python code (tf.py_function or tf.numpy_function). Write that step with tensor ops"
    )
    function = node.attrs["_function"]
    if isinstance(function, callbacks.Absent):
        token = function.token
    else:
        key = (id(function), node.attrs.get("_records"), node.attrs.get("_continues"))
        token = _token(writer, node, node.type, key, functools.partial(node.definition, **node.attrs))
    writer.write_plain(node, name, after, token=token)


SPECIAL_FORMS.update(dict.fromkeys(PYTHON_OPS, _write_function))


def write_generator(writer: NodeWriter, node: Node, name: str, after: list[str]) -> None:
    """The stage of `from_generator`, as one Python function that gives the dataset."""
    writer.refuse(
        node,
        "the `Generator` stage of this tf.data pipeline runs Python code (from_generator). "
        "Build the dataset from tensors or files",
    )
    make, recipe = node.definition, node.attrs["recipe"]
    structure = dict(recipe.parameters)["structure"]

    def apply(*inputs: Tensor) -> Tensor:
        dataset, spec = make(*inputs, recipe=recipe), tf.data.DatasetSpec(structure.spec)
        stored = boxes.to_stored(spec, dataset) if boxes.differs(spec) else dataset
        return note_specs(stored, boxes.stored_specs(structure))

    token = _token(writer, node, "PyFunc", recipe, apply)
    attrs = {"token": token, "Tin": dtypes_of(node.inputs), "Tout": (dtypes.variant,)}
    writer.add(name, "PyFunc", writer.references_of(node.inputs), attrs, after)
    writer.is_stateful = True
    writer.bind(node.outputs, [writer.reference(name, "output")])
