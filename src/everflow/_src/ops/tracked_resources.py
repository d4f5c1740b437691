"""Files and resources that a SavedModel carries along."""

from __future__ import annotations

import os
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.state import init_scope
from everflow._src.core.trackable import SaveType, Trackable


@export("saved_model.Asset")
class Asset(Trackable):
    """A file that is copied into a SavedModel. As a tensor it is the file's path."""

    def __init__(self, path: Any) -> None:
        with init_scope():
            path = os.fspath(path) if isinstance(path, os.PathLike) else path
            self._path = convert_to_tensor(path, dtypes.string)
        vars(self._path)["_is_asset_path"] = True
        if (graph := getattr(self._path, "graph", None)) is not None and graph.keeps_state:
            graph.add_to_collection("asset_filepaths", self._path)

    @property
    def asset_path(self) -> Any:
        """Where the file now is, as a string tensor."""
        return self._path

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Any:
        return self._path

    def _add_trackable_child(self, name: str, value: Any) -> None:
        setattr(self, name, value)


@export("saved_model.experimental.TrackableResource")
class TrackableResource(Trackable):
    """The holder of a resource that a loaded model makes anew, with `_create_resource` and `_initialize`."""

    _resource_handle: Any = None

    def __init__(self, device: str = "") -> None:
        self._resource_device = device

    def _create_resource(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `_create_resource`.")

    def _initialize(self) -> Any:
        """Fills the resource."""

    def _destroy_resource(self) -> Any:
        """Releases the resource."""

    @property
    def resource_handle(self) -> Any:
        """The resource, which is made on first use."""
        if self._resource_handle is None:
            with init_scope():
                self._resource_handle = self._create_resource()
        return self._resource_handle

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        children = super()._trackable_children(save_type, **kwargs)
        if save_type != SaveType.SAVEDMODEL:
            return children

        def _creator() -> Any:
            return self._create_resource()

        def _initializer() -> int:
            self._initialize()
            return 1

        def _destroyer() -> int:
            self._destroy_resource()
            return 1

        steps = {"_create_resource": _creator, "_initialize": _initializer, "_destroy_resource": _destroyer}
        traced = {
            name: tf.function(step, input_signature=[], autograph=False) for name, step in steps.items()
        }
        return children | traced

    def __del__(self) -> None:
        if self._resource_handle is not None and type(self)._destroy_resource is not _NOTHING_TO_DESTROY:
            with init_scope():
                self._destroy_resource()


_NOTHING_TO_DESTROY = TrackableResource._destroy_resource
