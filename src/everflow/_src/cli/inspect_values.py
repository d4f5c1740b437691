"""Stored values as short plain data, and the features that a file's Examples have."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from everflow._src.core import errors, nest
from everflow._src.data import composites
from everflow._src.data.blocks import Row
from everflow._src.data.structure import Structure
from everflow._src.ops.optional import OptionalValue
from everflow._src.protos import messages, tensors

_SHOWN_VALUES = 16
_SHOWN_BYTES = 80
_FEATURE_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}


def _scalar(value: Any) -> Any:
    if isinstance(value, bytes):
        text = value[:_SHOWN_BYTES].decode(errors="backslashreplace")
        return text if len(value) <= _SHOWN_BYTES else f"{text}... ({len(value)} bytes)"
    if isinstance(value, tensors.Variant):
        return {"variant": value.type_name}
    is_json = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)


def _values(values: Sequence[Any]) -> list[Any]:
    shown = [_scalar(value) for value in values[:_SHOWN_VALUES]]
    return shown if len(values) <= _SHOWN_VALUES else [*shown, f"... ({len(values)} values)"]


def _nested(value: Any) -> Any:
    return [_nested(item) for item in value] if isinstance(value, list) else _scalar(value)


def tensor(value: Any) -> Any:
    """A small tensor as nested lists, and any other as its shape and first values."""
    if isinstance(value, OptionalValue):
        return {"optional": None if value.values is None else [tensor(part) for part in value.values]}
    array = np.asarray(value)
    if math.prod(size or 1 for size in array.shape) <= _SHOWN_VALUES:
        return _nested(array.tolist())
    return {"shape": list(array.shape), "first_values": _nested(array.flat[:_SHOWN_VALUES].tolist())}


def _leaf(spec: Any, values: Row) -> Any:
    parts = [tensor(value) for value in values]
    if composites.is_sparse(spec):
        return dict(zip(("indices", "values", "dense_shape"), parts, strict=True))
    if composites.is_ragged(spec):
        return {"values": parts[0], "row_splits": parts[1:]}
    return parts[0] if len(parts) == 1 else parts or None


def element(structure: Structure, row: Row) -> Any:
    leaves = iter(
        [_leaf(leaf, row[span]) for leaf, span in zip(structure.leaves, structure.spans, strict=True)]
    )

    def shaped(spec: Any) -> Any:
        if isinstance(spec, Mapping):
            return {key: shaped(spec[key]) for key in sorted(spec)}
        if hasattr(spec, "_fields"):
            return dict(zip(spec._fields, map(shaped, spec), strict=True))
        return [shaped(item) for item in spec] if nest.is_nested(spec) else next(leaves)

    return shaped(structure.spec)


def _feature_values(feature: Any) -> Sequence[Any]:
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value if kind else []


def _summary(found: list[Any], is_always_present: bool) -> dict[str, Any]:
    kinds = sorted({_FEATURE_DTYPES[kind] for feature in found if (kind := feature.WhichOneof("kind"))})
    lengths = [len(_feature_values(feature)) for feature in found] or [0]
    is_fixed = is_always_present and min(lengths) == max(lengths)
    summary = {"dtype": " or ".join(kinds) or None, "min_length": min(lengths), "max_length": max(lengths)}
    return {**summary, "fixed_length": is_fixed, "always_present": is_always_present}


def _inferred(maps: list[dict[str, list[Any]]]) -> dict[str, Any]:
    by_name: dict[str, list[list[Any]]] = {}
    for features in maps:
        for name, found in features.items():
            by_name.setdefault(name, []).append(found)
    return {
        name: _summary(
            [feature for found in by_name[name] for feature in found], len(by_name[name]) == len(maps)
        )
        for name in sorted(by_name)
    }


def _as_examples(payloads: list[bytes]) -> list[Any]:
    """The payloads as SequenceExamples, of which an Example is one with only a context; or nothing."""
    try:
        examples = [messages.parse(messages.SequenceExample, payload, "record") for payload in payloads]
    except errors.DataLossError:
        return []
    for example in examples:
        size = example.ByteSize()
        example.DiscardUnknownFields()
        if example.ByteSize() != size:
            return []
    return (
        examples if any(each.context.feature or each.feature_lists.feature_list for each in examples) else []
    )


def _example(example: Any) -> dict[str, Any]:
    shown: dict[str, Any] = {name: _values(_feature_values(f)) for name, f in example.context.feature.items()}
    for name, steps in example.feature_lists.feature_list.items():
        shown[name] = [_values(_feature_values(step)) for step in steps.feature[:_SHOWN_VALUES]]
    return dict(sorted(shown.items()))


def describe_records(sample: list[bytes], shown: int) -> dict[str, Any]:
    """What a sample of a TFRecord file's payloads holds, with the first `shown` of them."""
    examples = _as_examples(sample)
    if not examples:
        return {"record_type": "bytes", "elements": [_scalar(payload) for payload in sample[:shown]]}
    contexts = [{name: [feature] for name, feature in each.context.feature.items()} for each in examples]
    lists = [{name: steps.feature for name, steps in e.feature_lists.feature_list.items()} for e in examples]
    return {
        "record_type": "tf.train.SequenceExample" if any(lists) else "tf.train.Example",
        "sampled_records": len(examples),
        "features": _inferred(contexts),
        **({"feature_lists": _inferred(lists)} if any(lists) else {}),
        "elements": [_example(example) for example in examples[:shown]],
    }
