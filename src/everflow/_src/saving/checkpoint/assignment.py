"""Giving stored tensors to objects: to all of them, or to none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from everflow._src.core import errors
from everflow._src.core.tensor import wrap
from everflow._src.saving.checkpoint.python_state import PythonState
from everflow._src.saving.checkpoint.writing import load_tensors, own_tensors
from everflow._src.storage.bundle import BundleReader

Keys = Mapping[str, str]
"""The key in the bundle of each of an object's tensors, by name."""


def read_tensors(reader: BundleReader, keys: Keys) -> dict[str, Any]:
    return {name: wrap(reader.read(key), reader.info(key).dtype) for name, key in keys.items()}


def assign_all(reader: BundleReader, targets: Sequence[tuple[Any, Keys]]) -> None:
    """Reads everything before it changes anything, and puts the old state back if an object refuses."""
    steps = []
    for trackable, keys in targets:
        before = _present_state(trackable)
        _check(reader, before, keys)
        steps.append((trackable, before, read_tensors(reader, keys)))
    with ExitStack() as undo:
        # What cannot be put back goes last.
        for trackable, before, tensors in sorted(steps, key=lambda step: not step[1]):
            if before:
                undo.callback(load_tensors, trackable, before)
            load_tensors(trackable, tensors)
        undo.pop_all()


def _present_state(trackable: Any) -> dict[str, Any]:
    # Until it is restored, an object of the user's or a stopped iterator may have no state to give.
    if not isinstance(trackable, PythonState):
        with suppress(errors.OpError):
            return own_tensors(trackable)
    return {}


def _check(reader: BundleReader, present: Mapping[str, Any], keys: Keys) -> None:
    for name, tensor in present.items():
        if name not in keys:
            message = f"Key {name!r} not found in checkpoint, which has {list(keys.values())} for its object."
            raise errors.fail(errors.NotFoundError, message)
        stored = reader.info(keys[name]).dtype
        if stored is not tensor.dtype:
            raise errors.fail(
                errors.InvalidArgumentError,
                f"{keys[name]!r} is stored as {stored.name}, but its object holds {tensor.dtype.name}.",
            )
