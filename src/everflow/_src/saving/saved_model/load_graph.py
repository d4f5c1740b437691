"""Loads a SavedModel that has only the graph view, as TensorFlow 1 and Estimators wrote them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tracking import AutoTrackable
from everflow._src.ops.tracked_resources import Asset
from everflow._src.protos import messages
from everflow._src.saving import attributes, structures
from everflow._src.saving.graph_import.bodies import Source
from everflow._src.saving.graph_import.importer import FIRST_WITH_SCALAR_PLACEHOLDERS, Importer
from everflow._src.saving.graph_import.library import public_attrs
from everflow._src.saving.saved_model import constants, load_files
from everflow._src.saving.saved_model.load_functions import LoadedFunction
from everflow._src.saving.saved_model.load_objects import _SignatureMap
from everflow._src.saving.saved_model.load_tables import LoadedTable

_NOT_CALLABLE = (constants.INIT_OP_SIGNATURE_KEY, constants.TRAIN_OP_SIGNATURE_KEY)


def public_signatures(meta_graph: Any) -> dict[str, Any]:
    stored = meta_graph.signature_def
    return {key: stored[key] for key in sorted(stored) if key not in _NOT_CALLABLE}


def tensor_names(info: Any) -> list[str]:
    """The graph's tensors that make up a TensorInfo."""
    match info.WhichOneof("encoding"):
        case "coo_sparse":
            parts = info.coo_sparse
            return [parts.indices_tensor_name, parts.values_tensor_name, parts.dense_shape_tensor_name]
        case "composite_tensor":
            return [name for part in info.composite_tensor.components for name in tensor_names(part)]
    return [info.name]


def spec_of(info: Any, name: str | None = None) -> Any:
    """The spec of a TensorInfo, or None if it names an operation."""
    if info.WhichOneof("encoding") == "composite_tensor":
        return structures.decode(messages.StructuredValue(type_spec_value=info.composite_tensor.type_spec))
    if not info.dtype:
        return None
    dtype = attributes.decode_dtype(info.dtype)
    shape = attributes.decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else TensorShape(None)
    return (
        tf.SparseTensorSpec(shape, dtype) if info.HasField("coo_sparse") else TensorSpec(shape, dtype, name)
    )


class GraphLoader:
    def __init__(self, folder: str, meta_graph: Any, importer: Importer) -> None:
        self._folder = folder
        self._meta_graph = meta_graph
        self._importer = importer
        paths = load_files.asset_feeds(folder, meta_graph)
        self._assets = {name: Asset(path) for name, path in paths.items()}

    def load(self, options: Any) -> Any:
        root: Any = AutoTrackable()
        root.variables = self._variables()
        saver = self._meta_graph.saver_def
        prefix = load_files.variables_prefix(self._folder)
        if saver.restore_op_name and not options.experimental_skip_checkpoint:
            self._apply([], {saver.filename_tensor_name: convert_to_tensor(prefix)}, [saver.restore_op_name])
        if (init_op := load_files.init_op_name(self._meta_graph)) is not None:
            self._apply([], {}, [init_op])
        root._tables = [LoadedTable(made) for made in self._importer.made_tables.values()]
        root.asset_paths = list(self._assets.values())
        stored = public_signatures(self._meta_graph)
        root.signatures = _SignatureMap({key: self._signature(key, each) for key, each in stored.items()})
        root.prune = self.prune
        return root

    def _apply(self, fetches: Sequence[str], feeds: Mapping[str, Any], targets: Sequence[str]) -> list[Any]:
        paths = {name: asset.asset_path for name, asset in self._assets.items()}
        return self._importer.apply(fetches, {**paths, **feeds}, targets)

    def _variables(self) -> list[Any]:
        collections, found = self._meta_graph.collection_def, {}
        for key in ("variables", "local_variables", "trainable_variables"):
            for data in collections[key].bytes_list.value if key in collections else ():
                stored = messages.parse(messages.VariableDef, data, "A variable's entry")
                step = self._importer.body.step(Source.parse(stored.variable_name).node)
                self._importer.apply([], {}, [step.name])
                variable = self._importer.variables[public_attrs(step).get("shared_name") or step.name]
                # Old entries lack the flag, and only the collection tells.
                variable._trainable = stored.trainable or key == "trainable_variables"
                found[step.name] = variable
        return list(found.values())

    def _input_specs(self, key: str, info: Any) -> list[tuple[str, TensorSpec]]:
        """A keyword and a spec for each tensor of an input."""
        spec = spec_of(info, key)
        if spec is None:
            raise ValueError(f"The input {key!r} of a signature has no dtype.")
        if isinstance(spec, TensorSpec):
            is_old = self._importer.producer < FIRST_WITH_SCALAR_PLACEHOLDERS
            return [(key, TensorSpec(None, spec.dtype, key) if is_old and not spec.shape.rank else spec)]
        parts = nest.flatten(spec, expand_composites=True)
        endings = [f"component_{i}" for i in range(len(parts))]
        if info.HasField("coo_sparse"):
            endings = ["indices", "values", "dense_shape"]
        keys = [f"{key}_{ending}" for ending in endings]
        return [(k, TensorSpec(part.shape, part.dtype, k)) for k, part in zip(keys, parts, strict=True)]

    def _signature(self, name: str, stored: Any) -> LoadedFunction:
        def inputs() -> dict[str, tuple[TensorSpec, str]]:
            found = {}
            for key, info in stored.inputs.items():
                pairs = zip(self._input_specs(key, info), tensor_names(info), strict=True)
                found.update({keyword: (spec, tensor) for (keyword, spec), tensor in pairs})
            return dict(sorted(found.items()))

        def describe() -> tuple[Any, Any]:
            outputs = {key: spec_of(stored.outputs[key], key) for key in sorted(stored.outputs)}
            return ((), {keyword: spec for keyword, (spec, _) in inputs().items()}), outputs

        def apply(tensors: list[Any]) -> list[Any]:
            feeds = dict(zip((tensor for _, tensor in inputs().values()), tensors, strict=True))
            outputs = [stored.outputs[key] for key in sorted(stored.outputs)]
            targets = [info.name for info in outputs if spec_of(info) is None]
            fetches = [name for info in outputs if spec_of(info) is not None for name in tensor_names(info)]
            return self._apply(fetches, feeds, targets)

        return LoadedFunction(name, describe, apply)

    def prune(self, feeds: Any, fetches: Any) -> Any:
        """A function from the tensors named in the nest `feeds` to those named in the nest `fetches`."""
        fed, fetched = nest.flatten(feeds), nest.flatten(fetches)

        def pruned(*tensors: Any) -> Any:
            targets = [name for name in fetched if ":" not in name]
            names = [name for name in fetched if ":" in name]
            values = iter(self._apply(names, dict(zip(fed, tensors, strict=True)), targets))
            return nest.pack_sequence_as(fetches, [next(values) if ":" in name else None for name in fetched])

        return tf.function(pruned, autograph=False).get_concrete_function(*map(self._feed_spec, fed))

    def _feed_spec(self, name: str) -> TensorSpec:
        source = Source.parse(name)
        step = self._importer.body.step(source.node)
        attrs = public_attrs(step)
        dtype = next((attrs[key] for key in ("dtype", "DstT", "out_type", "T") if key in attrs), None)
        if not isinstance(dtype, dtypes.DType):
            raise ValueError(f"Cannot feed {name!r}, since its {step.op} node does not state its dtype.")
        shape = attrs.get("shape") if step.op.startswith("Placeholder") else None
        return TensorSpec(shape, dtype, source.node)
