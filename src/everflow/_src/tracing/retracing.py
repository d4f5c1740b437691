"""Warns when a function keeps being traced, and says which argument is the cause."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any

from everflow._src.core.graph import user_origin
from everflow._src.core.log import get_logger
from everflow._src.tracing.trace_type import ContainerType, LiteralType, TensorType, same_layout

_TRACES, _CALLS = 5, 10  # so many traces within so many calls draw a warning
_MAX_WARNINGS = 2
_MAX_CHANGES_SHOWN = 3


class RetraceMonitor:
    def __init__(self) -> None:
        self._recent: collections.deque[int] = collections.deque(maxlen=_TRACES)
        self._previous: ContainerType | None = None
        self._warnings = 0

    def note(self, function_name: str, call_number: int, names: Sequence[str], signature: Any) -> None:
        """Records that the call with this number was traced, for parameters `names` of types `signature`."""
        previous, self._previous = self._previous, signature
        self._recent.append(call_number)
        calls = call_number - self._recent[0] + 1
        if len(self._recent) < _TRACES or calls > _CALLS or self._warnings == _MAX_WARNINGS:
            return
        self._warnings += 1
        self._recent.clear()
        origin = user_origin()
        get_logger().warning(
            "%d out of the last %d calls to `%s` triggered tf.function retracing, which is slow%s. %s",
            _TRACES,
            calls,
            function_name,
            f' (File "{origin.file}", line {origin.line})' if origin else "",
            _explain(names, previous, signature),
        )


def _explain(names: Sequence[str], old: Any, new: ContainerType) -> str:
    if not same_layout(old, new):
        return "The number or the keywords of its arguments changed."
    changes = [
        found for item in zip(names, old.children, new.children, strict=True) for found in _changes(*item)
    ]
    sentences = [_sentence(*change) for change in changes[:_MAX_CHANGES_SHOWN]]
    return " ".join(sentences) or "It uses tensors of the function that calls it, which was traced anew."


def _changes(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if same_layout(old, new):
        for (key, before), after in zip(old.items(), new.children, strict=True):
            yield from _changes(f"{path}[{key!r}]", before, after)
    elif old != new:
        yield path, old, new


def _sentence(path: str, old: Any, new: Any) -> str:
    subject = f"Argument `{path}`"
    if type(old) is type(new) is TensorType:
        if old.dtype is not new.dtype:
            return f"{subject} changed dtype from {old.dtype.name} to {new.dtype.name}."
        return (
            f"{subject} changed shape from {old.shape} to {new.shape}: "
            "use `reduce_retracing=True`, or an `input_signature` with None for the sizes that vary."
        )
    if type(old) is type(new) is LiteralType:
        if new.is_weak:
            return f"{subject} is another {new.kind.__name__} object each time: create it once and reuse it."
        return (
            f"{subject} is a Python value that changed from {old.value!r:.80} to {new.value!r:.80}: "
            "pass a tensor, and one trace serves every value."
        )
    if type(old) is type(new) is ContainerType and len(old.children) != len(new.children):
        return f"{subject} changed length from {len(old.children)} to {len(new.children)}."
    return f"{subject} changed from {old!s:.200} to {new!s:.200}."
