"""Why every gradient came out as None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from everflow._src.autodiff.gradients import DIFFERENTIABLE
from everflow._src.autodiff.tape import Tape, variable_of
from everflow._src.core import dtypes
from everflow._src.core.graph import user_origin
from everflow._src.core.log import get_logger
from everflow._src.core.tensor import Tensor

_warned: set[tuple[Any, str]] = set()


def warn_all_none(tape: Tape, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Logs the reason, once for each line of the user's code."""
    origin, reason = user_origin(), _reason(tape, targets, sources)
    if (origin, reason) not in _warned:
        _warned.add((origin, reason))
        where = "" if origin is None else f" at {origin.file}:{origin.line}"
        get_logger().warning("Every gradient%s is None: %s", where, reason)


def _reason(tape: Tape, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> str:
    if not any(source._mark in tape.watched for source in sources):
        return _why_unwatched(tape, sources[0])
    if not any(target.dtype in DIFFERENTIABLE for target in targets):
        return f"the target has dtype {targets[0].dtype.name}, and gradients need a float or complex one."
    if any(target._mark in tape.watched for target in targets):
        return "the target depends on watched tensors, but no path with a gradient leads to these sources."
    stops = [f"{op.name} (giving {dtype.name})" for op, dtype in tape.dead_ends.items() if op.known is None]
    if stops:
        return f"no gradient passes through {', '.join(stops[:3])}, and no other path reaches the target."
    return (
        "no recorded op leads from a source to the target. Either the target was computed outside the "
        "`with` block, or a value left TensorFlow on the way, as with `.numpy()` or a NumPy function."
    )


def _why_unwatched(tape: Tape, source: Tensor) -> str:
    variable = variable_of(source) if source.dtype is dtypes.resource else None
    dtype = (source if variable is None else variable).dtype
    if dtype not in DIFFERENTIABLE:
        return f"the source has dtype {dtype.name}, and gradients need a float or complex one."
    if variable is None:
        return (
            "the source is a tensor that the tape never watched. Call `tape.watch(source)` before using it."
        )
    if not variable.trainable or not tape.watch_variables:
        cause = "`watch_accessed_variables` is off" if variable.trainable else "it is not trainable"
        return f"the variable '{variable.name}' was not watched, because {cause}. Call `tape.watch` on it."
    return f"the variable '{variable.name}' was not used inside the tape's `with` block."
