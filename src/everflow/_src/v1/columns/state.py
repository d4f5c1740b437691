"""Who keeps the variables and tables of columns: a Keras layer, or the variable scopes of a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.v1.columns.base import FeatureColumn


class _State:
    def __init__(self, trainable: bool) -> None:
        self._trainable = trainable
        self._variables: dict[tuple[FeatureColumn, str], Any] = {}
        self._tables: dict[tuple[FeatureColumn, str], Any] = {}

    def _new_variable(self, column: FeatureColumn, name: str, **options: Any) -> Any:
        raise NotImplementedError

    def create_variable(
        self,
        feature_column: FeatureColumn,
        name: str,
        shape: Any,
        dtype: Any = None,
        trainable: bool = True,
        use_resource: bool = True,
        initializer: Any = None,
    ) -> Any:
        if (feature_column, name) in self._variables:
            raise ValueError(f"Variable already exists: {name!r} of {feature_column.name}.")
        options = {
            "shape": shape,
            "dtype": dtype,
            "initializer": initializer,
            "trainable": trainable and self._trainable,
        }
        self._variables[feature_column, name] = self._new_variable(feature_column, name, **options)
        return self._variables[feature_column, name]

    def get_variable(self, feature_column: FeatureColumn, name: str) -> Any:
        if (feature_column, name) not in self._variables:
            raise ValueError(f"Variable does not exist: {name!r} of {feature_column.name}.")
        return self._variables[feature_column, name]

    def add_resource(self, feature_column: FeatureColumn, resource_name: str, resource: Any) -> None:
        self._tables[feature_column, resource_name] = resource

    def has_resource(self, feature_column: FeatureColumn, resource_name: str) -> bool:
        return (feature_column, resource_name) in self._tables

    def get_resource(self, feature_column: FeatureColumn, resource_name: str) -> Any:
        if not self.has_resource(feature_column, resource_name):
            raise ValueError(f"Resource does not exist: {resource_name!r} of {feature_column.name}.")
        return self._tables[feature_column, resource_name]


@export("__internal__.feature_column.StateManager")
class LayerState(_State):
    """Makes the variables of columns weights of a `tf_keras` layer, which also tracks their tables."""

    def __init__(self, layer: Any, trainable: bool) -> None:
        super().__init__(trainable)
        self._layer = layer
        if layer is not None and not hasattr(layer, "_resources"):
            layer._resources = {}

    def _new_variable(self, column: FeatureColumn, name: str, **options: Any) -> Any:
        variable = self._layer.add_weight(name=name, **options)
        # The layer would track the variables of all its columns under the one name.
        self._layer._delete_tracking(name)
        return self._layer._track_trackable(variable, f"{column.name}/{name}")

    def add_resource(self, feature_column: FeatureColumn, resource_name: str, resource: Any) -> None:
        super().add_resource(feature_column, resource_name, resource)
        if self._layer is not None:
            self._layer._resources.setdefault(feature_column.name, {})
            self._layer._resources[feature_column.name][resource_name] = resource


class ScopedState(_State):
    """Makes variables in the present variable scope, and lists those that it has made."""

    def __init__(self, collections: Iterable[str] | None, trainable: bool) -> None:
        super().__init__(trainable)
        keys = tf.compat.v1.GraphKeys
        self._collections = list(
            dict.fromkeys([*(collections or ()), keys.GLOBAL_VARIABLES, keys.MODEL_VARIABLES])
        )
        self.made: list[Any] = []

    def get_scoped_variable(
        self, name: str, shape: Any, dtype: Any, initializer: Any, trainable: bool = True
    ) -> Any:
        trainable = trainable and self._trainable
        self.made.append(
            tf.compat.v1.get_variable(
                name, shape, dtype, initializer, trainable=trainable, collections=self._collections
            )
        )
        return self.made[-1]

    def _new_variable(self, column: FeatureColumn, name: str, **options: Any) -> Any:
        return self.get_scoped_variable(name, **options)
