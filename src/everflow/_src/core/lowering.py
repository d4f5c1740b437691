"""What the rules of an op see of the engine or transform that calls them."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from everflow._src.core.graph import Graph, Node
    from everflow._src.core.handles import Cell
    from everflow._src.core.tensor import Tensor


class Lowering(Protocol):
    """The first argument of an `xla` rule."""

    jax: Any
    jnp: Any
    lax: Any
    platform: str  # "cpu" or "gpu"
    has_kernels: bool  # whether `run_plan` can be used
    node: Node  # the node being lowered; the shapes of its tensors are fully known

    def require(self, holds: Any) -> None:
        """Has the step run again on NumPy, which raises, unless all of `holds` is true."""

    def call(self, graph: Graph, values: Sequence[Any]) -> list[Any]:
        """Lowers a specialised subgraph on `values`, one for each of its inputs."""

    def run_plan(self, plan: Any, *inputs: Any, terms: Any = None) -> Any:
        """The result of a tuned kernel's plan, into which the ops that follow may then be folded.

        If `terms` say the same as a contraction, so may the transposes on either side.
        """

    def repeating(self, body: Graph, values: Sequence[Any]) -> AbstractContextManager[None]:
        """Packs the weights among a loop's inputs, for the products that are lowered inside the block."""

    def panels_of(self, matrix: Any, transposed: bool) -> Any:
        """The matrix as `kernels/panels.py` packs it, if that was done before the loop; otherwise None."""

    def cells_written(self, graph: Graph, values: Sequence[Any]) -> list[Cell]:
        """The cells that `call` would change, which a branch or loop must carry through."""


class _Active(threading.local):
    lowering: Lowering | None = None


active = _Active()


def require(xp: Any, holds: Any, message: Callable[[], str]) -> None:
    """A check on values inside a kernel, which works in compiled code too."""
    if xp is np:
        if not (holds.all() if isinstance(holds, np.ndarray) else np.all(holds)):
            raise ValueError(message())
    else:
        assert active.lowering is not None
        active.lowering.require(holds)


class Batch(Protocol):
    """The first argument of a `batch` rule. A mapped input has an extra leading axis."""

    mapped: Sequence[bool]  # one for each flat input
    size: Any  # the length of that axis: an int, or a scalar int32 tensor

    def stacked(self, index: int) -> Tensor:
        """Input `index` with the leading axis, repeated along it if the input is not mapped."""


@dataclasses.dataclass(frozen=True)
class Unmapped:
    """An output of a `batch` rule that is the same for every element, and has no leading axis."""

    tensor: Tensor
