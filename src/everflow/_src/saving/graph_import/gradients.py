"""Custom gradients, which a SavedModel stores as functions attached to `IdentityN` nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from everflow._src.autodiff.custom_gradient import _attach
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.bodies import Source, Step

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Frame


class Captured(NamedTuple):
    """A tensor of the forward function that a gradient function uses."""

    function: str
    name: str


class SavedGradient(NamedTuple):
    captures: Sequence[Tensor | Captured]
    present: Sequence[bool]  # for each input of the node, whether the function gives it a gradient


def with_custom_gradient(frame: Frame, step: Step, inputs: list[Any]) -> Sequence[Any]:
    importer = frame.importer
    kind = step.proto.attr["_gradient_op_type"].s.decode()
    function = importer.library.gradients.get(kind, "")
    gradient = importer.saved_gradients[function]() if function in importer.saved_gradients else None
    saved = None if gradient is None else [_captured(frame, capture) for capture in gradient.captures]
    if gradient is None or saved is None or any(value is None for value in saved):

        def refuse(upstream: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Any]:
            raise LookupError(f"The custom gradient of {step.name!r} ({kind}) was not saved with the model.")

        return _attach(inputs, inputs, [], refuse)

    def backward(upstream: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Any]:
        results = iter(importer.call(function, [*upstream, *saved]))
        return [next(results) if is_present else None for is_present in gradient.present]

    return _attach(inputs, inputs, saved, backward)


def _captured(frame: Frame, capture: Tensor | Captured) -> Any:
    if not isinstance(capture, Captured):
        return capture
    if capture.function != frame.function:
        return None
    source = Source.parse(capture.name)
    if source.node not in frame.body.steps:
        # The names of arguments are stored in lower case, with underscores for other characters.
        name = "".join(letter if letter.isalnum() else "_" for letter in source.node.lower())
        return frame.outputs.get(name, (None,))[0]
    steps = frame.body.needed([frame.body.step(source.node)])
    missing = [step for step in steps if step.name not in frame.outputs]
    frame.importer.check(frame.importer.library.needs(missing), "a custom gradient")
    for step in missing:
        frame.apply(step)
    return frame.value(source)
