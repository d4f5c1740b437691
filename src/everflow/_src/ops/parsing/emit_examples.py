"""Generates the scanners of the Example and SequenceExample wire format. `wire.py` calls them.

A span is a pair of offsets into the buffer. A scanner that meets malformed bytes in item `i` of its
input returns `-1 - i`.
"""

from collections.abc import Callable

from llvmlite import ir

from everflow._src.kernels.emit import INT, INT32, Array, Value
from everflow._src.ops.parsing.emit_bytes import Bytes, Output, add_to, counter, scanner
from everflow._src.ops.parsing.wire import (
    FIRST_FIELD,
    HASH_FACTOR,
    LIST_TAGS,
    ONE_FLOAT,
    ONE_INT64,
    SECOND_FIELD,
)

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def emit(module: ir.Module) -> None:
    _emit_find(module)
    _emit_lists(module, "read_steps", None, INT, _read_span)
    _emit_lists(module, "read_bytes", LIST_TAGS["O"], INT, _read_span)
    _emit_lists(module, "read_floats", LIST_TAGS["f"], INT32, _numbers(ONE_FLOAT, Bytes.word))
    _emit_lists(module, "read_int64s", LIST_TAGS["i"], INT, _numbers(ONE_INT64, Bytes.varint))


def _skip_field(source: Bytes, tag: Value, limit: Value) -> None:
    code, wire_type = source.code, tag & 7
    end = counter(code, -1)
    with code.when(wire_type.equals(_VARINT)):
        source.varint(limit)
        end.set(source.at)
    with code.when(wire_type.equals(_DELIMITED)):
        end.set(source.delimited(limit))
    for fixed, size in ((_FIXED64, 8), (_FIXED32, 4)):
        with code.when(wire_type.equals(fixed)):
            end.set(source.at + size)
    source.refuse_if((end.get() < 0) | (end.get() > limit) | (tag < 8))
    source.position.set(end.get())


def _read_entry(source: Bytes, limit: Value) -> list[Value]:
    """The spans of a map entry's key and value, which may come in either order."""
    code = source.code
    source.refuse_if(source.varint(limit).differs(FIRST_FIELD))
    entry_end = source.delimited(limit)
    bounds = code.stack(INT, 4)
    for index in range(4):
        bounds[index] = 0
    with code.loop(0, 2):
        tag = source.varint(entry_end)
        source.refuse_if(tag.differs(FIRST_FIELD) & tag.differs(SECOND_FIELD))
        end = source.delimited(entry_end)
        span = bounds + tag.equals(FIRST_FIELD).select(code.constant(0), 2)
        span[0], span[1] = source.at, end
        source.position.set(end)
    source.refuse_if(source.at.differs(entry_end))
    return [bounds[index] for index in range(4)]


def _emit_find(module: ir.Module) -> None:
    """Stores in `found[key, record]` the span of the last value that each record has for each wanted key.

    `slots` is an open-addressed table of (key number or -1, start, length). As in TensorFlow, a Feature
    with no list counts as absent, while an empty FeatureList does not.
    """
    with scanner(module, "find_features", "ppiipipp") as code:
        data, lengths, count, map_tag, slots, slot_mask, names, found = code.parameters
        current, record_start = counter(code), counter(code)
        source = Bytes(code, data, lambda: code.leave(code.constant(-1) - current.get()))
        wanted = Bytes(code, names)

        def note(key_start: Value, key_end: Value, start: Value, end: Value) -> None:
            hashed = counter(code)
            with code.loop(key_start, key_end) as index:
                hashed.set(hashed.get() * HASH_FACTOR + source.byte(index))

            def slot() -> Array:
                return slots.array_of(INT) + (hashed.get() & slot_mask) * 3

            with code.repeat_while(lambda: slot()[0] >= 0):
                key = slot()
                with code.when(
                    key[2].equals(key_end - key_start) & ((end > start) | map_tag.equals(SECOND_FIELD))
                ):
                    differences = counter(code)
                    with code.loop(0, key[2]) as index:
                        difference = source.byte(key_start + index) - wanted.byte(key[1] + index)
                        differences.set(differences.get() | difference)
                    with code.when(differences.get().equals(0)):
                        span = found.array_of(INT) + (key[0] * count + current.get()) * 2
                        span[0], span[1] = start, end
                add_to(hashed)

        with code.loop(0, count) as record:
            current.set(record)
            limit = record_start.get() + lengths.array_of(INT)[record]
            with code.repeat_while(lambda: source.at < limit):
                tag = source.varint(limit)
                with code.branches(tag.equals(map_tag)) as (the_map, another_field):
                    with the_map:
                        map_end = source.delimited(limit)
                        with code.repeat_while(lambda: source.at < map_end):
                            note(*_read_entry(source, map_end))
                    with another_field:
                        _skip_field(source, tag, limit)
            record_start.set(limit)


_ReadField = Callable[[Bytes, Value, Output], None]


def _read_span(source: Bytes, limit: Value, output: Output) -> None:
    source.refuse_if(source.varint(limit).differs(FIRST_FIELD))
    end = source.delimited(limit)
    output.append(source.at, end)
    source.position.set(end)


def _numbers(single_tag: int, read: Callable[[Bytes, Value], Value]) -> _ReadField:
    def read_field(source: Bytes, limit: Value, output: Output) -> None:
        code, tag = source.code, source.varint(limit)
        with code.branches(tag.equals(FIRST_FIELD)) as (packed, single):
            with packed:
                end = source.delimited(limit)
                with code.repeat_while(lambda: source.at < end):
                    output.append(read(source, end))
            with single:
                source.refuse_if(tag.differs(single_tag))
                output.append(read(source, limit))

    return read_field


def _emit_lists(module: ir.Module, name: str, list_tag: int | None, item: ir.Type, read: _ReadField) -> None:
    """Reads the repeated field of each span, or of the list with `list_tag` in it. Returns the total."""
    with scanner(module, name, "ppippi") as code:
        data, spans, count, counts, values, capacity = code.parameters
        current, limit = counter(code), counter(code)
        source = Bytes(code, data, lambda: code.leave(code.constant(-1) - current.get()))
        output = Output(values.array_of(item), capacity)
        with code.loop(0, count) as index:
            current.set(index)
            span, before = spans.array_of(INT) + index * 2, output.size
            source.position.set(span[0])
            limit.set(span[1])
            if list_tag is not None:
                with code.when(source.at < limit.get()):
                    source.refuse_if(source.byte(source.at).differs(list_tag))
                    source.advance()
                    limit.set(source.delimited(limit.get()))
            with code.repeat_while(lambda: source.at < limit.get()):
                read(source, limit.get(), output)
            counts.array_of(INT)[index] = output.size - before
        with code.when(output.size > 0):
            code.leave(output.size)
