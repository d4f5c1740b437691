"""Reading ahead on other threads: `prefetch`, and the base of the parallel stages."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

from everflow._src.core.config import usable_cpus
from everflow._src.data.blocks import BLOCK_BYTES, BLOCK_ROWS, Block
from everflow._src.data.stage import AUTOTUNE, Context, Cursor, InputCursor, Transform, invalid

_AUTOTUNED_ELEMENTS = 2
_MOST_BLOCKS_OF_SPARE = 8


def parallelism_of(requested: int, context: Context) -> int:
    """How many calls may run at once."""
    options = context.options
    if requested == AUTOTUNE:
        requested = options.get("autotune.cpu_budget") or usable_cpus()
        requested = max(requested, options.get("autotune.min_parallelism") or 1)
    return min(requested, options.get("threading.private_threadpool_size") or requested)


def check_parallelism(requested: int | None) -> None:
    if requested is not None and requested <= 0 and requested != AUTOTUNE:
        raise invalid(f"num_parallel_calls must be greater than zero, or AUTOTUNE, but is {requested}.")


def is_ordered(deterministic: bool | None, context: Context) -> bool:
    return context.options.get("deterministic", True) if deterministic is None else deterministic


class BackgroundCursor(InputCursor):
    """Fills `buffer` from its input on another thread, which runs only while there is room.

    The buffer is saved with the input's state, so a restored cursor goes on from what was consumed.
    """

    saved: ClassVar[tuple[str, ...]] = ("input", "buffer", "ended")

    def __init__(self, stage: Any, context: Context) -> None:
        super().__init__(stage, context)
        self.workers = context.workers
        self.buffer: collections.deque[Any] = collections.deque()
        self.ended = False
        self._filling = False
        self._halted = False
        self._closed = False

    def has_room(self) -> bool:
        raise NotImplementedError

    def fetch(self) -> Any:
        """The next item for the buffer, or None at the end. Runs on the filling thread."""
        raise NotImplementedError

    def add(self, item: Any) -> None:
        self.buffer.append(item)

    def pop(self) -> Any:
        """Removes and returns a block or an error that is ready, or returns None."""
        return self.buffer.popleft() if self.buffer else None

    def is_busy(self) -> bool:
        return self._filling

    def start(self) -> None:
        """Call it, as all the hooks but `fetch` are called, with `workers.changed` held."""
        if not self._filling and self._should_fill():
            self.workers.submit(self._fill)
            self._filling = True

    def _should_fill(self) -> bool:
        return not (self.ended or self._halted or self.workers.cancelled) and self.has_room()

    def _fill(self) -> None:
        filling = True
        while filling:
            try:
                item = self.fetch()
            except BaseException as error:
                item = error
            with self.workers.changed:
                if item is None:
                    self.ended = True
                elif not self._closed:
                    self.add(item)
                filling = self._filling = self._should_fill()
                must_close = self._closed and not filling
                self.workers.changed.notify_all()
            del item  # an error's traceback holds this frame
        if must_close:
            self.input.close()

    def read(self, limit: int) -> Block | None:
        with self.workers.changed:
            while (item := self.pop()) is None:
                if self.ended and not self.buffer:
                    return None
                self.start()
                self.workers.wait()
            self.start()
        try:
            if isinstance(item, BaseException):
                raise item
            return item
        finally:
            del item  # or the error and its traceback would keep each other, and the iterator, alive

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        try:
            with self.workers.changed:
                self._halted = True
                while self.is_busy():
                    self.workers.wait()
            yield
        finally:
            self._halted = self._closed

    def close(self) -> None:
        with self.workers.changed:
            self._closed = self._halted = True
            self.buffer.clear()
            filling = self._filling
        if not filling:
            self.input.close()  # otherwise the filling thread does, when it has let go of the input


class Prefetch(Transform):
    buffer_size: int

    def __post_init__(self) -> None:
        if self.buffer_size < 0 and self.buffer_size != AUTOTUNE:
            raise invalid(f"buffer_size must be >= 0, or AUTOTUNE, but is {self.buffer_size}.")

    def cardinality(self) -> int:
        return self.input.cardinality()

    def open(self, context: Context) -> Cursor:
        return PrefetchCursor(self, context) if self.buffer_size else _PassingCursor(self, context)


class _PassingCursor(InputCursor):
    def read(self, limit: int) -> Block | None:
        return self.input.read(limit)


class PrefetchCursor(BackgroundCursor):
    """Keeps `buffer_size` elements ready, and a few blocks more where making them has no effects."""

    saved = (*BackgroundCursor.saved, "elements", "taken")

    def __init__(self, stage: Prefetch, context: Context) -> None:
        super().__init__(stage, context)
        self.capacity = _AUTOTUNED_ELEMENTS if stage.buffer_size == AUTOTUNE else stage.buffer_size
        self.is_free = not stage.effects and context.reads_ahead
        self.elements = 0
        self.taken = 0
        self.gate: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        self._last_bytes = 0

    def has_room(self) -> bool:
        if self.elements < self.capacity:
            return True
        # Spare blocks let the threads take long turns. They grow with use, for those who take just a few.
        is_small = self.is_free and self._last_bytes <= 2 * BLOCK_BYTES
        return is_small and len(self.buffer) < min(self.taken, _MOST_BLOCKS_OF_SPARE)

    def fetch(self) -> Block | None:
        with self.gate:
            if not self.is_free:
                return self.input.read(max(1, self.capacity - self.elements))
            block = self.input.read(1)
            if block is not None:
                # The input chose how much to make; all of it is passed on.
                self.input.unread(1)
                block = self.input.read(BLOCK_ROWS)
                self._last_bytes = block.nbytes if block else 0
            return block

    def add(self, item: Any) -> None:
        self.buffer.append(item)
        self.elements += item.size if isinstance(item, Block) else 1

    def pop(self) -> Any:
        if not self.buffer:
            return None
        item = self.buffer.popleft()
        if not self.is_free and isinstance(item, Block) and item.size > 1:
            # What has left the buffer makes room, so more than one would let the input run too far ahead.
            self.buffer.appendleft(item.part(1, item.size))
            item = item.part(0, 1)
        self.elements -= item.size if isinstance(item, Block) else 1
        self.taken += 1
        return item
