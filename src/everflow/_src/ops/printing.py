"""`tf.print` and `tf.strings.format`."""

from __future__ import annotations

import logging
import os
import pprint
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, log, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import state
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.kernels.number_text import summarize as summary_of
from everflow._src.ops.families import scalar_shape
from everflow._src.ops.ragged.summary import summary

_FILE_PREFIX = "file://"
_LOG_LEVELS = {"log(info)": logging.INFO, "log(warning)": logging.WARNING, "log(error)": logging.ERROR}
# A log is named by its function or its level, from `logging` or from absl (which counts down from 0).
_LOG_STREAMS = {
    **dict.fromkeys(("info", logging.INFO, 0), "log(info)"),
    **dict.fromkeys(("warning", "warn", logging.WARNING, -1), "log(warning)"),
    **dict.fromkeys(("error", logging.ERROR, -2), "log(error)"),
}

StringFormat = Op("StringFormat", "inputs: *T -> output: string", shape=scalar_shape, grad=no_gradient)


@StringFormat.rule("numpy")
def _format(*values: Any, template: str, placeholder: str, summarize: int) -> bytes:
    start, *rest = template.encode().split(placeholder.encode())
    return start + b"".join(
        summary_of(np.asarray(value), summarize) + text for value, text in zip(values, rest, strict=True)
    )


PrintV2 = Op(
    "PrintV2",
    "input: string ->",
    grad=no_gradient,
    stateful=True,
    writes_files=lambda attrs: attrs.get("output_stream", "").startswith(_FILE_PREFIX),
)


@PrintV2.rule("numpy")
def _print(text: np.ndarray, output_stream: str, end: str) -> None:
    line = text.item() + end.encode()
    if output_stream.startswith(_FILE_PREFIX):
        from everflow._src.storage import files

        with files.open_write(output_stream.removeprefix(_FILE_PREFIX), append=True) as file:
            file.write(line)
    elif output_stream in _LOG_LEVELS:
        log.get_logger().log(_LOG_LEVELS[output_stream], "%s", text.item().decode(errors="backslashreplace"))
    else:
        stream = sys.stdout if output_stream == "stdout" else sys.stderr
        print(line.decode(errors="backslashreplace"), end="", file=stream, flush=True)


@export("strings.format")
def string_format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Any:
    """The template with a summary of a tensor in place of each placeholder.

    A summary shows the first and last `summarize` items of each axis, or all of them for -1.
    """
    inputs = [inputs] if isinstance(inputs, Operand | tf.RaggedTensor) else list(inputs)
    if not placeholder or template.count(placeholder) != len(inputs):
        raise ValueError(
            f"The template has {template.count(placeholder)} placeholders ({placeholder!r}), "
            f"but {len(inputs)} tensors were given."
        )
    summarize = 3 if summarize is None else summarize
    if any(isinstance(x, tf.RaggedTensor) for x in inputs):
        start, *rest = template.split(placeholder)
        parts: list[Any] = [start]
        for x, text in zip(inputs, rest, strict=True):
            is_ragged = isinstance(x, tf.RaggedTensor)
            parts += [summary(x, summarize) if is_ragged else string_format("{}", [x], "{}", summarize), text]
        return tf.strings.join(parts, name=name)
    return StringFormat(*inputs, template=template, placeholder=placeholder, summarize=summarize, name=name)


def _stream_name(stream: Any) -> str:
    if stream is sys.stdout or stream is sys.__stdout__:
        return "stdout"
    if stream is sys.stderr or stream is sys.__stderr__:
        return "stderr"
    if isinstance(stream, str) and stream.startswith(_FILE_PREFIX):
        return stream
    key = stream if isinstance(stream, int) else getattr(stream, "__name__", None)
    if key not in _LOG_STREAMS:
        raise ValueError(
            f"Unsupported output stream {stream!r}. Use sys.stdout, sys.stderr, a logging level, or "
            f"'{_FILE_PREFIX}' followed by a path."
        )
    return _LOG_STREAMS[key]


def _shown_tensors(leaf: Any) -> list[Any]:
    if isinstance(leaf, tf.SparseTensor):
        return [leaf.indices, leaf.values, leaf.dense_shape]
    return [leaf] if isinstance(leaf, Operand | tf.RaggedTensor) else []


def _stand_in(leaf: Any, slot: str) -> Any:
    """What stands for a leaf in the template, with a slot for each of its `_shown_tensors`."""
    if isinstance(leaf, tf.SparseTensor):
        return f"SparseTensor(indices={slot}, values={slot}, shape={slot})"
    return slot if _shown_tensors(leaf) else leaf


def _formatted(inputs: Sequence[Any], sep: str, summarize: int) -> Tensor:
    """The inputs as Python would print them, with a summary where each tensor stands."""
    leaves = [nest.flatten(item) for item in inputs]
    tensors = [tensor for group in leaves for leaf in group for tensor in _shown_tensors(leaf)]

    def template_with(slot: str) -> str:
        parts = []
        for item, group in zip(inputs, leaves, strict=True):
            item = nest.pack_sequence_as(item, [_stand_in(leaf, slot) for leaf in group])
            parts.append(item if isinstance(item, str) else pprint.pformat(item))
        return sep.join(parts)

    own_text, placeholder = template_with(""), "{}"
    while placeholder in own_text:
        placeholder += "0"
    template = template_with(placeholder).replace(repr(placeholder), placeholder)
    return string_format(template, tensors, placeholder, summarize)


@export("print")
def print_tensors(*inputs: Any, **kwargs: Any) -> Any:
    """Prints tensors, and Python values and nests that hold them, each time that the op runs.

    Takes `output_stream` (`sys.stderr` by default), `summarize`, `sep`, `end` and `name`.
    """
    defaults = {"output_stream": sys.stderr, "summarize": 3, "sep": " ", "end": os.linesep, "name": None}
    if unknown := sorted(kwargs.keys() - defaults.keys()):
        raise ValueError(
            f"Unrecognized keyword arguments for tf.print: {unknown}. It takes {list(defaults)}."
        )
    options: dict[str, Any] = {**defaults, **kwargs}
    stream = _stream_name(options["output_stream"])
    alone = inputs[0] if len(inputs) == 1 else None
    if isinstance(alone, Operand) and (tensor := convert_to_tensor(alone)).dtype is dtypes.string:
        text = tensor if tensor.shape.rank == 0 else _formatted([tensor], "", options["summarize"])
    else:
        text = _formatted(inputs, options["sep"], options["summarize"])
    end = os.linesep if options["end"] is None else options["end"]
    PrintV2(text, output_stream=stream, end=end, name=options["name"])
    return None if state.graph is None else state.graph.nodes[-1]
