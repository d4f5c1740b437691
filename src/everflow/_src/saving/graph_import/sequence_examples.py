"""TensorFlow 1's two parsers of `SequenceExample`s, as the one that replaced them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import import catalog
from everflow._src.saving.graph_import.renamed import string_vector

_GROUPS = ("context_sparse", "context_dense", "feature_list_sparse", "feature_list_dense")
_COUNTS = tuple(f"N{group}" for group in _GROUPS)
_KEYS = tuple(f"{group}_keys" for group in _GROUPS)
_MAY_BE_MISSING = "feature_list_dense_missing_assumed_empty"
_FORMS = (
    *("context_sparse_types", "context_dense_shapes"),
    *("feature_list_sparse_types", "feature_list_dense_types", "feature_list_dense_shapes"),
)
_NO_RAGGED = {
    f"{part}_ragged_{kind}_types": () for part in ("context", "feature_list") for kind in ("value", "split")
}
# Each output, with the attribute that is its length.
_OUTPUTS = {
    f"{group}_{part}": f"N{group}"
    for group in _GROUPS
    for part in (("indices", "values", "shapes") if group.endswith("sparse") else ("values",))
}


def _parsed(
    serialized: Tensor,
    names: Tensor,
    keys: Sequence[Sequence[Any]],
    may_be_missing: Any,
    defaults: Sequence[Tensor],
    attrs: dict[str, Any],
) -> list[Any]:
    context_sparse, context_dense, list_sparse, list_dense = map(string_vector, keys)
    is_optional = tf.reduce_any(tf.equal(list_dense[:, None], may_be_missing), 1)
    no_keys = string_vector(())
    inputs = (context_sparse, context_dense, no_keys, list_sparse, list_dense, no_keys, is_optional)
    stated: dict[str, Any] = {name: attrs.get(name, ()) for name in _FORMS} | _NO_RAGGED
    stated |= {name: len(each) for name, each in zip(_COUNTS, keys, strict=True) if name != "Ncontext_dense"}
    return list(catalog.own("ParseSequenceExampleV2")(serialized, names, *inputs, *defaults, **stated))


def _parse_batch(serialized: Tensor, names: Tensor, *defaults: Tensor, **attrs: Any) -> list[Any]:
    keys = [attrs.get(name, ()) for name in _KEYS]
    return _parsed(serialized, names, keys, string_vector(attrs.get(_MAY_BE_MISSING, ())), defaults, attrs)


def _parse_one(serialized: Tensor, may_be_missing: Tensor, *inputs: Tensor, **attrs: Any) -> list[Any]:
    remaining = iter(inputs)
    keys = [list(itertools.islice(remaining, attrs.get(name, 0))) for name in _COUNTS]
    *defaults, name = remaining
    results = _parsed(serialized, name, keys, may_be_missing, defaults, attrs)
    return results[: len(results) - len(keys[-1])]  # without the lists' lengths


def _add(name: str, parse: Any, attrs: Sequence[str], outputs: dict[str, str]) -> None:
    taken = frozenset([*_COUNTS, *_FORMS, *attrs])
    catalog.add(name, catalog.Entry(parse, taken, outputs=[*outputs], list_length=" ".join(outputs.values())))


_add("ParseSingleSequenceExample", _parse_one, (), _OUTPUTS)
_add(
    "ParseSequenceExample",
    _parse_batch,
    (*_KEYS, _MAY_BE_MISSING),
    _OUTPUTS | {"feature_list_dense_lengths": "Nfeature_list_dense"},
)
