"""An iterator's position as plain data: None, numbers, strings, bytes, arrays, lists and dicts.

What belongs to the pipeline's description is referred to by its place in `walk`, and is never stored.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import json
import zlib
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.replay import nested_nodes
from everflow._src.data.blocks import Block
from everflow._src.data.building import Recipe
from everflow._src.data.functions import Call, Function
from everflow._src.data.running import streams_of
from everflow._src.data.stage import Context, Cursor, Feed, Stage, invalid, stage_types
from everflow._src.data.walking import walk
from everflow._src.ops.optional import OptionalValue

FORMAT_VERSION = 1

_PLAIN = (type(None), bool, int, float, str, bytes)
_SEQUENCES = {"tuple": tuple, "deque": collections.deque, "set": set}
# These differ between builds of one pipeline; the position holds the seeds that were in use.
_UNCOMPARED = frozenset({"seeds", "structure"})


def _outline(parts: list[Any]) -> list[str]:
    """What must agree between the pipeline that saved a position and the one that restores it."""
    lines = []
    for part in parts:
        if isinstance(part, Stage):
            items = [(name, value) for name, value in part.parameters().items() if name not in _UNCOMPARED]
            numbers = "".join(f", {name}={value}" for name, value in items if type(value) in (int, bool))
            layout = ", ".join(f"{c.dtype.name}{c.shape}" for c in part.structure.components)
            count = f", {part.cardinality()} elements" if part.is_indexable else ""
            lines.append(f"{type(part).__name__}({layout}{numbers}{count})")
        elif isinstance(part, Function):
            lines.append(f"function({', '.join(node.type for node in nested_nodes(part.graph))})")
        elif isinstance(part, Recipe):
            lines.append(part.kind.__name__)
    return lines


class _Encoder:
    """Puts cursors, and stages made while iterating, in tables: the data is flat however deep they nest."""

    def __init__(self, parts: list[Any]) -> None:
        self._known = {id(part): index for index, part in enumerate(parts)}
        self._made_indices: dict[int, int] = {}
        self._cursors: list[Cursor] = []
        self.made: list[Stage] = []
        self.made_table: list[Any] = []

    def cursor_table(self, pauses: contextlib.ExitStack) -> list[Any]:
        """Each cursor that was met, before those that it holds. All stay paused."""
        table = []
        for cursor in self._cursors:  # grows on the way
            pauses.enter_context(cursor.paused())
            stage, state = self.encode(cursor.stage), self.encode(cursor.get_state())
            table.append({"type": type(cursor).__name__, "stage": stage, "state": state})
        return table

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is list:
            return [self.encode(item) for item in value]
        if kind in _SEQUENCES.values():
            return {"is": kind.__name__, "items": self.encode(list(value))}
        if kind is dict:
            return {"is": "dict", "items": [self.encode(list(pair)) for pair in value.items()]}
        if id(value) in self._known:
            return {"is": "known", "index": self._known[id(value)]}
        if isinstance(value, np.ndarray | np.generic):
            return self._array(np.asarray(value))
        return self._object(value)

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype == object and array.size and type(array.flat[0]) is not bytes:
            return {"is": "variants", "shape": list(array.shape), "items": self.encode(list(array.flat))}
        view = array.view()
        view.flags.writeable = False
        return view

    def _object(self, value: Any) -> Any:
        if isinstance(value, Block):
            return {"is": "block", "columns": self.encode(list(value.columns)), "size": value.size}
        if isinstance(value, Cursor):
            self._cursors.append(value)
            return {"is": "cursor", "index": len(self._cursors) - 1}
        if isinstance(value, Stage):
            return self._stage(value)
        if isinstance(value, Call):
            return {"is": "call", "items": self.encode([value.function, value.captured])}
        if isinstance(value, OptionalValue):
            return {"is": "optional", "values": self.encode(value.values)}
        if isinstance(value, errors.OpError):
            return {"is": "error", "code": value.error_code, "message": value.message}
        raise errors.fail(
            errors.UnimplementedError,
            f"The iterator's position cannot be saved while it holds a {type(value).__name__}.",
        )

    def _stage(self, stage: Stage) -> Any:
        """A dataset that was made while iterating, such as by the function of a `flat_map`."""
        if id(stage) not in self._made_indices:
            entry = {"type": type(stage).__name__, "parameters": self.encode(stage.parameters())}
            self._made_indices[id(stage)] = len(self.made)
            self.made.append(stage)
            self.made_table.append(entry)
        return {"is": "made", "index": self._made_indices[id(stage)]}


class _Decoder:
    def __init__(self, parts: list[Any], context: Context, made: list[Any], cursors: list[Any]) -> None:
        self._parts = parts
        self._context = context
        self._made: list[Stage] = []
        self._cursors: dict[int, Cursor] = {}
        for entry in made:
            self._made.append(stage_types[entry["type"]](**self.decode(entry["parameters"])))
        for index in reversed(range(len(cursors))):
            self._cursors[index] = self._cursor(cursors[index])

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return [self.decode(item) for item in value]
        if type(value) is not dict:
            return np.array(value) if isinstance(value, np.ndarray) else value
        match value["is"]:
            case "known":
                return self._parts[value["index"]]
            case "made":
                return self._made[value["index"]]
            case "dict":
                return dict(self.decode(value["items"]))
            case "variants":
                return np.fromiter(self.decode(value["items"]), object).reshape(value["shape"])
            case "block":
                return Block(self.decode(value["columns"]), value["size"])
            case "cursor":
                return self._cursors[value["index"]]
            case "call":
                return Call(*self.decode(value["items"]))
            case "optional":
                return OptionalValue(self.decode(value["values"]))
            case "error":
                return errors.fail(_error_class(value["code"]), value["message"])
        return _SEQUENCES[value["is"]](self.decode(value["items"]))

    def _cursor(self, value: dict[str, Any]) -> Cursor:
        stage = self.decode(value["stage"])
        cursor = Feed(stage, self._context) if value["type"] == Feed.__name__ else stage.open(self._context)
        if type(cursor).__name__ != value["type"]:
            raise ValueError(f"it was saved by a {value['type']}, and not by a {type(cursor).__name__}")
        cursor.set_state(self.decode(value["state"]))
        return cursor


def _error_class(code: int) -> Any:
    kinds = errors.CodedError.__subclasses__()
    return {errors.fail(kind, "").error_code: kind for kind in kinds}[code]


def _shared_states(stages: list[Any]) -> list[tuple[Stage, Any]]:
    distinct = {id(stage): stage for stage in stages if isinstance(stage, Stage)}
    pairs = [(stage, stage.get_shared()) for stage in distinct.values()]
    return [(stage, shared) for stage, shared in pairs if shared is not None]


def save(root: Stage, feed: Feed, unread: Block | None) -> dict[str, Any]:
    """The position of `feed`, whose reader has yet to pass on `unread`."""
    parts = list(walk(root))
    with contextlib.ExitStack() as pauses:
        encoder = _Encoder(parts)
        position = encoder.encode([feed, unread])
        cursors = encoder.cursor_table(pauses)
        # Also of the functions that have yet to run, whose unseeded ops would otherwise start elsewhere.
        functions = [part for part in parts if isinstance(part, Function)]
        streams = {f: [stream.value for stream in streams_of(f, feed.context)] for f in functions}
        return {
            "version": FORMAT_VERSION,
            "pipeline": _outline(parts),
            "position": position,
            "cursors": cursors,
            "entropy": encoder.encode(feed.context.entropy),
            "streams": encoder.encode(streams),
            "shared": encoder.encode(_shared_states([*parts, *encoder.made])),
            "made": encoder.made_table,
        }


def restore(root: Stage, context: Context, saved: Any) -> tuple[Feed, Block | None]:
    """What `save` was given, made anew in `context`. Nothing changes if `saved` is refused."""
    parts = list(walk(root))
    _check_fit(saved, _outline(parts))
    before = _shared_states(parts)
    try:
        decoder = _Decoder(parts, context, saved["made"], saved["cursors"])
        feed, unread = decoder.decode(saved["position"])
        context.entropy = decoder.decode(saved["entropy"])
        for function, values in decoder.decode(saved["streams"]).items():
            for stream, value in zip(streams_of(function, context), values, strict=True):
                stream.value = value
        for stage, shared in decoder.decode(saved["shared"]):
            stage.set_shared(shared)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        for stage, shared in before:
            stage.set_shared(shared)
        raise invalid(
            f"The saved iterator state is damaged, or is not of this pipeline: {error!r}"
        ) from error
    return feed, unread


def _check_fit(saved: Any, outline: list[str]) -> None:
    if not isinstance(saved, dict) or not isinstance(saved.get("pipeline"), list):
        raise invalid(f"Expected a saved iterator state, but got a {type(saved).__name__}.")
    if saved.get("version") != FORMAT_VERSION:
        raise invalid(
            f"The iterator state has version {saved.get('version')}; {FORMAT_VERSION} is supported."
        )
    for theirs, mine in zip([*saved["pipeline"], "nothing"], [*outline, "nothing"], strict=False):
        if theirs != mine:
            raise invalid(
                f"The saved iterator state does not fit this pipeline: it has {theirs} where this one has "
                f"{mine}. Restore it into a dataset that is built in the same way."
            )


def to_bytes(saved: dict[str, Any]) -> bytes:
    """A position as JSON, after a checksum."""
    from everflow._src.protos import tensors

    def binary(value: Any) -> dict[str, str]:
        if isinstance(value, bytes):
            return {"bytes": base64.b64encode(value).decode()}
        return {"array": base64.b64encode(tensors.serialize(value)).decode()}

    text = json.dumps(saved, default=binary, separators=(",", ":")).encode()
    return b"%08x%s" % (zlib.crc32(text), text)


def from_bytes(data: bytes) -> Any:
    from everflow._src.protos import tensors

    def binary(value: dict[str, Any]) -> Any:
        if "array" in value:
            return tensors.parse(base64.b64decode(value["array"]))
        return base64.b64decode(value["bytes"]) if "bytes" in value else value

    if data[:8] != b"%08x" % zlib.crc32(data[8:]):
        raise errors.fail(
            errors.DataLossError, "This is not an iterator state of everflow, or it is damaged."
        )
    return json.loads(data[8:], object_hook=binary)
