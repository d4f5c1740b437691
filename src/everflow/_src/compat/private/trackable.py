"""`tensorflow.python.trackable` and `tensorflow.python.saved_model`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.trackable import Trackable, TrackableReference, no_automatic_dependency_tracking
from everflow._src.core.tracking import (
    AutoTrackable,
    ListWrapper,
    NoDependency,
    _DictWrapper,
    sticky_attribute_assignment,
    wrap_or_unwrap,
)
from everflow._src.saving import structures

export("python.trackable.autotrackable.AutoTrackable")(AutoTrackable)
export("python.trackable.base.Trackable")(Trackable)
export("python.trackable.base.TrackableReference")(TrackableReference)
export("python.trackable.base.no_automatic_dependency_tracking")(no_automatic_dependency_tracking)
export("python.trackable.data_structures.ListWrapper")(ListWrapper)
export("python.trackable.data_structures.NoDependency")(NoDependency)
export("python.trackable.data_structures._DictWrapper")(_DictWrapper)
export("python.trackable.data_structures.sticky_attribute_assignment")(sticky_attribute_assignment)
export("python.trackable.data_structures.wrap_or_unwrap")(wrap_or_unwrap)


@export("python.trackable.base.no_automatic_dependency_tracking_scope")
@contextlib.contextmanager
def no_automatic_dependency_tracking_scope(obj: Any) -> Iterator[None]:
    """A block in which the attributes set on `obj` are neither wrapped nor tracked."""
    previous, obj._setattr_tracking = obj._setattr_tracking, False
    try:
        yield
    finally:
        obj._setattr_tracking = previous


@export(
    "python.saved_model.nested_structure_coder.encode_structure", "__internal__.saved_model.encode_structure"
)
def encode_structure(nested_structure: Any) -> Any:
    """A nest of specs and plain values as a `StructuredValue`."""
    return structures.encode(nested_structure)


@export("python.saved_model.nested_structure_coder.decode_proto", "__internal__.saved_model.decode_proto")
def decode_proto(proto: Any) -> Any:
    """The nest that a `StructuredValue` describes."""
    return structures.decode(proto)
