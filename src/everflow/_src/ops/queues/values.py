"""The state of a queue: elements, each a tuple of arrays, and the threads that wait for them."""

from __future__ import annotations

import bisect
import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.shapes import TensorShape
from everflow._src.kernels.philox import WordStream
from everflow._src.ops.tensor_list_values import zeros

Element = Sequence[Any]


class Fifo(Opaque):
    """First in, first out. A batch of elements whose shapes differ is padded."""

    reserve = 0  # how many elements stay in the queue until it is closed

    def __init__(self, dtypes: Sequence[DType], shapes: Sequence[TensorShape], capacity: int) -> None:
        self.dtypes, self._shapes = tuple(dtypes), shapes
        self._capacity = capacity if capacity >= 0 else float("inf")
        self.elements: collections.deque[Element] = collections.deque()
        self.is_closed = self._is_cancelled = self._is_abandoned = False
        self._writers = 0
        self._changed = threading.Condition()
        self._writing, self._reading = threading.Lock(), threading.Lock()  # they keep batches together

    def _put(self, element: Element) -> None:
        self.elements.append(element)

    def _take(self) -> Element:
        return self.elements.popleft()

    def _put_back(self, taken: Sequence[Element]) -> None:
        self.elements.extendleft(reversed(taken))

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        self._changed.notify_all()
        self._changed.wait_for(lambda: self._is_abandoned or is_ready())
        if self._is_abandoned:
            raise errors.fail(errors.CancelledError, "The session of the queue has been closed.")

    def enqueue(self, elements: Sequence[Element]) -> None:
        for element in elements:
            self._check(element)
        with self._changed:
            if self.is_closed:
                raise errors.fail(errors.CancelledError, "The queue is closed.")
            self._writers += 1
        try:
            with self._writing, self._changed:
                for element in elements:
                    self._wait(lambda: self._is_cancelled or len(self.elements) < self._capacity)
                    if self._is_cancelled:
                        raise errors.fail(errors.CancelledError, "Enqueue operation was cancelled.")
                    self._put(element)
        finally:
            with self._changed:
                self._writers -= 1
                self._changed.notify_all()

    def _check(self, element: Element) -> None:
        kinds = [np.asarray(part).dtype for part in element]
        if kinds != [dtype.numpy for dtype in self.dtypes]:
            raise ValueError(f"the queue holds {[dtype.name for dtype in self.dtypes]}, got {kinds}.")
        for part, shape in zip(element, self._shapes, strict=False):
            if not shape.is_compatible_with(part.shape):
                raise ValueError(f"Shape mismatch in a tuple component. Expected {shape}, got {part.shape}.")

    def _is_finished(self) -> bool:
        return self.is_closed and not self._writers

    def _needed(self, count: int) -> int:
        """How many elements must be there before the next of `count` is taken."""
        return self.reserve + 1

    def dequeue(self, count: int, takes_fewer: bool = False) -> list[Element]:
        if count < 0:
            raise ValueError(f"cannot dequeue {count} elements.")
        taken: list[Element] = []
        with self._reading, self._changed:
            try:
                while missing := count - len(taken):
                    self._wait(lambda: self._is_finished() or len(self.elements) >= self._needed(missing))
                    if self._is_finished() and len(self.elements) < (1 if takes_fewer else missing):
                        if takes_fewer and taken:
                            break
                        message = (
                            f"The queue is closed and has insufficient elements (requested {count}, "
                            f"current size {len(taken) + len(self.elements)})."
                        )
                        raise errors.fail(errors.OutOfRangeError, message)
                    taken.append(self._take())
            except BaseException:
                self._put_back(taken)
                raise
            finally:
                self._changed.notify_all()
        return taken

    def batch(self, count: int, takes_fewer: bool) -> list[np.ndarray]:
        if not self._shapes:
            raise ValueError("dequeuing a batch requires the components to have specified shapes.")
        elements, batches = self.dequeue(count, takes_fewer), []
        for i, (dtype, shape) in enumerate(zip(self.dtypes, self._shapes, strict=True)):
            dims = np.max([[size or 0 for size in shape], *(element[i].shape for element in elements)], 0)
            batches.append(zeros((len(elements), *map(int, dims)), dtype))
            for row, element in enumerate(elements):
                batches[i][(row, *map(slice, element[i].shape), ...)] = element[i]
        return batches

    def close(self, cancels_enqueues: bool) -> None:
        with self._changed:
            self.is_closed = True
            self._is_cancelled |= cancels_enqueues
            self._changed.notify_all()

    def abandon(self) -> None:
        """Fails all that waits, now and later."""
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()


class ByPriority(Fifo):
    """The element with the least first component comes out first."""

    def _put(self, element: Element) -> None:
        bisect.insort(self.elements, element, key=lambda each: int(each[0]))

    def _put_back(self, taken: Sequence[Element]) -> None:
        for element in taken:
            self._put(element)

    def _needed(self, count: int) -> int:
        return count


class Shuffling(Fifo):
    """A random element comes out."""

    def __init__(self, *args: Any, reserve: int, words: WordStream) -> None:
        super().__init__(*args)
        self.reserve, self._words = reserve, words

    def _take(self) -> Element:
        elements = self.elements
        index = int(self._words.take(1)[0]) % len(elements)
        elements[index], elements[-1] = elements[-1], elements[index]
        return elements.pop()

    def _put_back(self, taken: Sequence[Element]) -> None:
        self.elements.extend(reversed(taken))
