"""What the compositions of `tf.data` ops share.

A stored dataset is a variant tensor, and its elements are flat tuples of tensors. A sparse or ragged
tensor, or a dataset, is one variant among those.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import overridden
from everflow._src.core.tensor import EagerTensor, Tensor, wrap
from everflow._src.saving import attributes
from everflow._src.saving.graph_import import catalog
from everflow._src.saving.graph_import.library import Needs

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site

Specs = tuple[TensorSpec, ...]

_STATED = frozenset({"output_types", "Toutput_types", "output_shapes"})
# Advice on speed, and what only some ops need to heed.
_HINTS = frozenset(
    {"metadata", "deterministic", "sloppy", "parallel_copy", "use_inter_op_parallelism", "force_synchronous"}
    | {"use_unbounded_threadpool", "use_default_device", "replicate_on_split", "preserve_cardinality"}
)


def note_specs(variant: Tensor, specs: Sequence[TensorSpec]) -> Tensor:
    """Keeps a dataset's element specs with its tensor, for the ops that do not state their input's."""
    vars(variant)["_element_specs"] = tuple(specs)
    return variant


def known_specs(variant: Any) -> Specs | None:
    if isinstance(variant, EagerTensor):
        return tuple(variant._value.structure.components)
    while "_element_specs" not in vars(variant) and variant.op.type == "Identity":
        variant = variant.op.inputs[0]
    return vars(variant).get("_element_specs")


def capture(graph: Graph, tensor: Tensor) -> Tensor:
    """`tensor` inside `graph`. If it is a dataset, its specs stay known."""
    inner = graph.capture(tensor)
    value = tensor._value if tensor.dtype is dtypes.variant and isinstance(tensor, EagerTensor) else None
    if (structure := getattr(value, "structure", None)) is not None:
        note_specs(inner, structure.components)
    return inner


@contextlib.contextmanager
def at_run_time(stage: Any) -> Iterator[Any]:
    """For a kernel: the dataset that it was given, with the specs that its elements turn out to have."""
    with overridden(graph=None, handler=None, recorders=()):
        yield tf.data.experimental.from_variant(
            wrap(stage, dtypes.variant), tuple(stage.structure.components)
        )


def _make_late(stage: Any, *values: Any, make: Callable[..., Any], **attrs: Any) -> Any:
    with at_run_time(stage) as dataset:
        return make(dataset, *map(wrap, values))._variant_tensor._value


_LateDataset = Op(
    "_LateDataset",
    "source: variant, others: *Tothers -> handle: variant",
    numpy=_make_late,
    shape=lambda *inputs, **attrs: [],
    grad=no_gradient,
)


def as_dataset(variant: Tensor, specs: Sequence[TensorSpec]) -> Any:
    known = known_specs(variant)
    if known is not None and [spec.dtype for spec in known] != [spec.dtype for spec in specs]:
        raise ValueError(f"it takes elements of {list(specs)}, but its input has {list(known)}")
    return tf.data.experimental.from_variant(variant, tuple(specs))


@dataclasses.dataclass(frozen=True)
class Node:
    """A stored op of `tf.data`, with the `specs` of the elements that it states it gives."""

    site: Site
    specs: Specs

    def alike(self, variant: Tensor) -> Any:
        """An input whose elements are like the node's own."""
        return as_dataset(variant, self.specs)

    def unbatched(self, variant: Tensor) -> Any:
        """An input whose elements the node stacks."""
        return as_dataset(variant, [TensorSpec(spec.shape[1:], spec.dtype) for spec in self.specs])

    def read_by(self, variant: Tensor, function: str, others: int, skipped: int = 0) -> Any:
        """An input whose elements `function` takes, after `skipped` arguments and before `others`."""
        specs = known_specs(variant)
        if specs is None:
            arguments = self.site.importer.library.function(function).proto.signature.input_arg
            kinds = [attributes.decode_dtype(argument.type) for argument in arguments]
            specs = tuple(TensorSpec(None, kind) for kind in kinds[skipped : len(kinds) - others])
        return as_dataset(variant, specs)

    @property
    def stated(self) -> dict[str, Any]:
        kinds, shapes = tuple(s.dtype for s in self.specs), tuple(s.shape for s in self.specs)
        return {"output_types": kinds, "output_shapes": shapes}

    def after_any(self, op_type: str, make: Callable[..., Any], variant: Tensor, *inputs: Tensor) -> Any:
        """`make(dataset, *inputs)`, for an op that says nothing of its input's elements."""
        if (specs := known_specs(variant)) is not None:
            return make(as_dataset(variant, specs), *inputs)
        return self.alike(_LateDataset(variant, *inputs, op_type=op_type, make=make, **self.stated))

    def function(self, name: str, captured: Sequence[Tensor]) -> Callable[..., tuple[Any, ...]]:
        """A stored function, as one of an element's tensors."""
        return lambda *tensors: tuple(self.site.importer.call(name, [*tensors, *captured]))

    def scalar_function(self, name: str, captured: Sequence[Tensor]) -> Callable[..., Any]:
        return lambda *tensors: self.function(name, captured)(*tensors)[0]

    def dataset_function(self, name: str, captured: Sequence[Tensor]) -> Callable[..., Any]:
        """A stored function that gives a dataset of the node's own elements."""
        return lambda *tensors: self.alike(self.function(name, captured)(*tensors)[0])

    def require_file_writes(self, op_type: str) -> None:
        """For an op that writes only with some inputs. Any other says so in its entry."""
        self.site.importer.check(Needs(file_writers={op_type}), f"the node {self.site.name!r}")


def data_op(names: str, unused: str = "", **traits: Any) -> Callable[[catalog.Function], catalog.Function]:
    """Like `composition`, for a function that takes a `Node` first and may give a `tf.data.Dataset`."""

    def define(function: catalog.Function) -> catalog.Function:
        def apply(site: Site, *inputs: Any, **attrs: Any) -> Any:
            stated = {name: attrs.pop(name, ()) for name in _STATED}
            kinds, shapes = stated["output_types"] or stated["Toutput_types"], stated["output_shapes"]
            specs = tuple(TensorSpec(*pair) for pair in zip(shapes, kinds, strict=True))
            result = function(Node(site, specs), *inputs, **attrs)
            if not isinstance(result, tf.data.Dataset):
                return result
            if (found := result._structure.dtypes) != tuple(kinds):
                raise ValueError(f"it states elements of {list(kinds)}, but gives {list(found)}")
            return note_specs(tf.data.experimental.to_variant(result), specs)

        attrs, implied = catalog.keyword_parameters(function) | _STATED, _HINTS | set(unused.split())
        for name in names.split():
            catalog.add(name, catalog.Entry(apply, attrs, None, implied, takes_site=True, **traits))
        return function

    return define
