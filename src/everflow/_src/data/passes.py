"""One pass over a pipeline, as an iterator's resource holds it, and the ops that consume datasets."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.replay import nested_nodes
from everflow._src.data import positions
from everflow._src.data.blocks import Block, Row
from everflow._src.data.functions import Call, Function, is_random
from everflow._src.data.running import Runner
from everflow._src.data.stage import Context, Cursor, Feed, Stage, invalid
from everflow._src.data.stages.sequence import Repeat, options_of
from everflow._src.data.walking import walk
from everflow._src.ops.optional import OptionalValue

_ROWS_AT_HAND = 1024


def context_for(stage: Stage) -> Context:
    return Context(options_of(stage), reads_ahead=not _loses_draws(stage, False, False))


def _loses_draws(stage: Stage, repeated: bool, cut: bool) -> bool:
    """Whether elements that were read ahead, and then dropped, would use up seeded draws of a later pass."""
    if cut:
        functions = [part for part in walk(stage) if isinstance(part, Function)]
        nodes = [node for function in functions for node in nested_nodes(function.graph)]
        return any(is_random(node) and any(node.attrs["_stream"].seeds) for node in nodes)
    cut, repeated = repeated and stage.may_stop_early, repeated or isinstance(stage, Repeat)
    # A list, since recursing through a generator uses the C stack, which is short.
    return True in [_loses_draws(source, repeated, cut) for source in stage.inputs]


@contextlib.contextmanager
def reading(stage: Stage, resume: Callable[[Context], Feed] | None = None) -> Iterator[Feed]:
    """A pass over a whole pipeline, whose threads and files are released after the block."""
    context = context_for(stage)
    feed = context.open(stage) if resume is None else resume(context)
    try:
        yield feed
    finally:
        context.workers.cancel()
        feed.close()


class Pass(Opaque):
    """Hands out a pipeline's elements one by one, to any number of threads.

    No thread of the pipeline refers to it, so they stop when it is dropped.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.ready: collections.deque[Row] = collections.deque()
        self._lock = threading.RLock()
        self._feed = context_for(stage).open(stage)

    def next_row(self) -> Row | None:
        """The next element, or None at the end."""
        with self._lock:
            try:
                return self.ready.popleft()
            except IndexError:
                pass
            workers = self._feed.context.workers
            try:
                return self._refill()
            except errors.OpError:
                raise
            except BaseException as error:
                # Elements may have been lost half way, so going on would skip them unnoticed.
                workers.cancel(f"The iterator was stopped by {type(error).__name__}. Make a new one.")
                raise

    def _refill(self) -> Row | None:
        feed = self._feed
        self._check_running()
        block = feed.read(1)
        if block is None:
            feed.context.workers.cancel()
            return None
        if feed.held and not self.stage.effects:
            feed.unread(1)
            block = feed.read(_ROWS_AT_HAND) or block
        rows = iter(block.rows())
        first = next(rows)
        self.ready.extend(rows)
        return first

    def _check_running(self) -> None:
        workers = self._feed.context.workers
        if workers.cancelled and self._feed.cursor is not None:
            raise workers.cancellation()

    def to_bytes(self, refuses_external_state: bool = False) -> bytes:
        return positions.to_bytes(self.get_state(refuses_external_state))

    def from_bytes(self, data: bytes) -> None:
        self.set_state(positions.from_bytes(data))

    def get_state(self, refuses_external_state: bool = False) -> dict[str, Any]:
        with self._lock:
            self._check_running()
            policy = self._feed.context.options.get("experimental_external_state_policy")
            if self.stage.effects and (refuses_external_state or getattr(policy, "name", None) == "FAIL"):
                raise errors.fail(
                    errors.FailedPreconditionError,
                    "The pipeline depends on state outside it, and its external state policy is FAIL.",
                )
            rows = list(self.ready)
            return positions.save(self.stage, self._feed, Block.of_rows(rows) if rows else None)

    def set_state(self, saved: Any) -> None:
        with self._lock:
            # Threads that went on reading could start further passes, which the dataset counts.
            with contextlib.ExitStack() as pauses:
                if not self._feed.context.workers.cancelled:
                    _pause(self._feed, pauses)
                feed, unread = positions.restore(self.stage, context_for(self.stage), saved)
                self._close()
            self._feed = feed
            self.ready.clear()
            self.ready.extend(unread.rows() if unread else ())

    def _close(self) -> None:
        self._feed.context.workers.cancel()
        self._feed.close()

    def __del__(self) -> None:
        if hasattr(self, "_feed"):
            self._close()


def _pause(cursor: Cursor, pauses: contextlib.ExitStack) -> None:
    pauses.enter_context(cursor.paused())
    for source in cursor.sources():
        _pause(source, pauses)


def _get_next(iterator: Pass, **attrs: Any) -> Row:
    row = iterator.next_row()
    if row is None:
        raise errors.fail(errors.OutOfRangeError, "End of sequence")
    return row


def _single_element(stage: Stage, **attrs: Any) -> Row:
    with reading(stage) as feed:
        row = feed.row()
        if row is None:
            raise invalid("Dataset was empty.")
        if feed.read(1) is not None:
            raise invalid("Dataset had more than one element.")
    return row


def _reduce(stage: Stage, *values: Any, function: Function, **attrs: Any) -> Row:
    count = len(function.result.components)
    state: Row = values[:count]
    with reading(stage) as feed:
        run = Runner(Call(function, values[count:]), feed.context)
        limit = 1 if stage.effects else _ROWS_AT_HAND
        while (block := feed.read(limit)) is not None:
            for row in block.rows():
                state = run([*state, *row])
    return state


def _declared_shapes(*inputs: Any, output_shapes: Any, **attrs: Any) -> Any:
    return output_shapes


NewIterator = Op(
    "_NewIterator",
    "dataset: variant -> handle: resource",
    numpy=lambda stage, _structure: Pass(stage),
    shape=lambda dataset, _structure: [],
    grad=no_gradient,
    stateful=True,
)
IteratorGetNext = Op(
    "IteratorGetNext",
    "iterator: resource -> components: *output_types",
    numpy=_get_next,
    shape=_declared_shapes,
    grad=no_gradient,
    stateful=True,
)
IteratorGetNextAsOptional = Op(
    "IteratorGetNextAsOptional",
    "iterator: resource -> optional: variant",
    numpy=lambda iterator, **attrs: OptionalValue(iterator.next_row()),
    shape=lambda iterator, **attrs: [],
    grad=no_gradient,
    stateful=True,
)
DatasetCardinality = Op(
    "DatasetCardinality",
    "input_dataset: variant -> cardinality: int64",
    numpy=lambda stage: np.int64(min(stage.cardinality(), np.iinfo(np.int64).max)),
    shape=lambda input_dataset: [],
    grad=no_gradient,
)
DatasetToSingleElement = Op(
    "DatasetToSingleElement",
    "dataset: variant -> components: *output_types",
    numpy=_single_element,
    shape=_declared_shapes,
    grad=no_gradient,
    stateful=True,
)
ReduceDataset = Op(
    "_ReduceDataset",
    "input_dataset: variant, arguments: *Targuments -> components: *output_types",
    numpy=_reduce,
    shape=_declared_shapes,
    grad=no_gradient,
    stateful=True,
)
StackDatasets = Op(
    "_StackDatasets",
    "datasets: N*variant -> output: variant",
    numpy=lambda *stages: np.fromiter(stages, object),
    shape=lambda *datasets: [len(datasets)],
    grad=no_gradient,
)
