"""Between our elements, which hold the parts of sparse and ragged tensors, and a stored graph's.

There each such tensor is *boxed* in one variant. A `structure` is that of a dataset of ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import import variants


def _is_boxed(leaf: Any) -> bool:
    return isinstance(leaf, tf.SparseTensorSpec | tf.RaggedTensorSpec)


def has_boxes(structure: Any) -> bool:
    return any(map(_is_boxed, structure.atoms.leaves))


def stored_specs(structure: Any) -> tuple[TensorSpec, ...]:
    """A box has no stated shape, since a batch of sparse or ragged tensors may be a batch of boxes."""
    specs: list[TensorSpec] = []
    for leaf, span in zip(structure.atoms.leaves, structure.atoms.spans, strict=True):
        specs += [TensorSpec(None, dtypes.variant)] if _is_boxed(leaf) else structure.components[span]
    return tuple(specs)


def box(structure: Any, components: Sequence[Tensor], by_row: bool = False) -> list[Tensor]:
    """The stored tensors of an element. With `by_row` there is a box for each slice of the first axis."""
    stored: list[Tensor] = []
    for leaf, span in zip(structure.atoms.leaves, structure.atoms.spans, strict=True):
        parts = components[span]
        if isinstance(leaf, tf.SparseTensorSpec):
            stored.append(variants.encode_sparse(*parts, by_row=by_row))
        elif isinstance(leaf, tf.RaggedTensorSpec):
            stored.append(variants.encode_ragged(*parts[1:], parts[0], batched_input=by_row))
        else:
            stored += parts
    return stored


def unbox(structure: Any, stored: Sequence[Tensor]) -> list[Tensor]:
    """The components of an element, with the shapes that its structure states."""
    remaining = iter(stored)
    components: list[Tensor] = []
    for leaf, span in zip(structure.atoms.leaves, structure.atoms.spans, strict=True):
        if isinstance(leaf, tf.SparseTensorSpec):
            components += variants.decode_sparse(next(remaining), dtype=leaf.dtype)
        elif isinstance(leaf, tf.RaggedTensorSpec):
            types = {"Tvalues": leaf.dtype, "Tsplits": leaf.row_splits_dtype}
            rank = span.stop - span.start - 1
            *splits, values = variants.decode_ragged(next(remaining), output_ragged_rank=rank, **types)
            components += [values, *splits]
        else:
            components += [next(remaining) for _ in structure.components[span]]
    for tensor, spec in zip(components, structure.components, strict=True):
        tensor.set_shape(spec.shape)
    return components


def differs(spec: Any) -> bool:
    """Whether `spec` is of a dataset or an iterator with boxes, perhaps within the datasets that it gives."""
    if type(spec).__name__ not in ("DatasetSpec", "IteratorSpec"):
        return False
    return any(_is_boxed(leaf) or differs(leaf) for leaf in spec._structure.atoms.leaves)


def stored_spec(spec: Any) -> Any:
    """What a stored graph has in place of a dataset or an iterator."""
    return type(spec)(stored_specs(spec._structure))


def _inner_converted(structure: Any, components: Sequence[Tensor], convert: Any) -> list[Tensor]:
    converted = list(components)
    for leaf, span in zip(structure.atoms.leaves, structure.atoms.spans, strict=True):
        if differs(leaf):
            converted[span.start] = convert(leaf, components[span.start])
    return converted


def _mapped(handle: Tensor, given: Any, wanted: Any, convert: Any) -> Any:
    """The handle of a dataset or iterator of the spec `wanted`, from `convert` of flat elements."""
    element_spec = wanted._structure.spec
    if isinstance(given, tf.data.DatasetSpec):
        return given._from_components(handle)._map_as(convert, element_spec)._variant_tensor
    source, ticks = given._from_components([handle]), tf.data.Dataset.from_tensors(0).repeat()
    rest = ticks._map_to_end(lambda _: tuple(convert(given._structure.flatten(source.get_next()))))
    # If this is saved again, TensorFlow must not add a prefetch, which would take elements from `source`.
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    return iter(rest._map_as(list, element_spec).with_options(options))._iterator_resource


def to_stored(spec: Any, handle: Tensor) -> Any:
    """The variant or resource tensor that a stored graph takes for that of a dataset or iterator of ours."""
    own = spec._structure
    return _mapped(handle, spec, stored_spec(spec), lambda xs: box(own, _inner_converted(own, xs, to_stored)))


def from_stored(spec: Any, handle: Tensor) -> Any:
    """The inverse of `to_stored`."""
    own = spec._structure
    return _mapped(
        handle, stored_spec(spec), spec, lambda xs: _inner_converted(own, unbox(own, xs), from_stored)
    )


def stored_argument(value: Any) -> Any:
    """A function's argument as its stored graph takes it."""
    if not differs(spec := getattr(value, "_type_spec", None)):
        return value
    (handle,) = nest.flatten(value, expand_composites=True)
    return nest.pack_sequence_as(stored_spec(spec), [to_stored(spec, handle)], expand_composites=True)


def own_result(value: Any) -> Any:
    """A result that was packed from the tensors of a stored graph, as we use it."""
    if not differs(spec := getattr(value, "_type_spec", None)):
        return value
    (handle,) = nest.flatten(value, expand_composites=True)
    return nest.pack_sequence_as(spec, [from_stored(spec, handle)], expand_composites=True)
