"""Columns to and from plain data. Only known classes and the caller's own objects are ever named by it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.v1.columns import derived, encoded, ids, numeric
from everflow._src.v1.columns.base import FeatureColumn

_CLASSES = {
    cls.__name__: cls
    for cls in (
        *(numeric.NumericColumn, numeric.SequenceNumericColumn, numeric.BucketizedColumn),
        *(ids.HashedCategoricalColumn, ids.IdentityCategoricalColumn),
        *(ids.VocabularyListCategoricalColumn, ids.VocabularyFileCategoricalColumn),
        *(derived.WeightedCategoricalColumn, derived.CrossedColumn, derived.SequenceCategoricalColumn),
        *(encoded.IndicatorColumn, encoded.EmbeddingColumn),
    )
}


@export("__internal__.feature_column.serialize_feature_column")
def serialize_feature_column(fc: Any) -> Any:
    """A column's class and config. The key of a raw feature stays as it is."""
    if not isinstance(fc, str | FeatureColumn):
        raise ValueError(f"Instance: {fc!r} is not a FeatureColumn")
    return _plain(fc)


def _plain(value: Any) -> Any:
    if hasattr(value, "get_config"):
        return {"class_name": type(value).__name__, "config": value.get_config()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, dtypes.DType):
        return value.name
    return value.__name__ if callable(value) else value


def config_of(column: Any) -> dict[str, Any]:
    if type(column) not in _CLASSES.values():
        raise NotImplementedError(f"A {type(column).__name__} has no config.")
    return {field.name: _plain(getattr(column, field.name)) for field in dataclasses.fields(column)}


def _named(name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise ValueError(f"Unknown object {name!r} in a feature column. Pass it in `custom_objects`.")
    return known[name]


def column_of(cls: Any, config: Mapping[str, Any], custom_objects: Any, columns_by_name: Any) -> Any:
    def restored(field: str, value: Any) -> Any:
        if field == "dtype":
            return dtypes.as_dtype(value)
        if field == "keys":
            return tuple(deserialize_feature_column(key, custom_objects, columns_by_name) for key in value)
        if field.endswith("_column"):
            return deserialize_feature_column(value, custom_objects, columns_by_name)
        if field not in ("initializer", "normalizer_fn") or value is None:
            return numeric.as_tuples(value)
        known = {"TruncatedNormal": tf.compat.v1.truncated_normal_initializer, **custom_objects}
        if isinstance(value, str):
            return _named(value, known)
        return _named(value["class_name"], known).from_config(value["config"])

    if unknown := config.keys() - {field.name for field in dataclasses.fields(cls)}:
        raise ValueError(f"Invalid config: a {cls.__name__} has no {sorted(unknown)}.")
    return cls(**{field: restored(field, value) for field, value in config.items()})


@export("__internal__.feature_column.deserialize_feature_column")
def deserialize_feature_column(config: Any, custom_objects: Any = None, columns_by_name: Any = None) -> Any:
    """The inverse of `serialize_feature_column`. Calls that share `columns_by_name` share like columns."""
    if isinstance(config, str):
        return config
    columns_by_name = {} if columns_by_name is None else columns_by_name
    cls = _named(config["class_name"], {**_CLASSES, **(custom_objects or {})})
    column = cls.from_config(config["config"], custom_objects, columns_by_name)
    return columns_by_name.setdefault(f"{cls.__name__}:{column.name}", column)
