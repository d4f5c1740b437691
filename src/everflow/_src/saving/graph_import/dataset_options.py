"""`tf.data.Options`, to and from the bytes that a stored graph holds."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

import everflow as tf
from everflow._src.protos import messages

_STORED_NAMES = {
    "autotune": "autotune_options",
    "experimental_distribute": "distribute_options",
    "experimental_external_state_policy": "external_state_policy",
    "experimental_optimization": "optimization_options",
    "experimental_service": "service_options",
    "experimental_slack": "slack",
    "experimental_symbolic_checkpoint": "symbolic_checkpoint",
    "experimental_warm_start": "warm_start",
    "threading": "threading_options",
}
_OWN_NAMES = {stored: own for own, stored in _STORED_NAMES.items()}


def encode(settings: Iterable[tuple[str, Any]]) -> bytes:
    """`settings` are the options that were set, by their dotted names."""
    fields: dict[str, Any] = {}
    for path, value in settings:
        group, _, name = path.rpartition(".")
        owner = fields.setdefault(_STORED_NAMES[group], {}) if group else fields
        owner[_STORED_NAMES.get(name, name)] = value.value if isinstance(value, enum.Enum) else value
    return bytes(messages.DatasetOptions(**fields).SerializeToString(deterministic=True))


def _filled(options: Any, proto: Any) -> Any:
    for field, value in proto.ListFields():
        name = _OWN_NAMES.get(field.name, field.name)
        if field.message_type is None:
            setattr(options, name, options._types[name](value))
        else:
            _filled(getattr(options, name), value)
    return options


def decode(serialized: str | bytes) -> Any:
    data = tf.compat.as_bytes(serialized)
    return _filled(tf.data.Options(), messages.parse(messages.DatasetOptions, data, "`serialized_options`"))
