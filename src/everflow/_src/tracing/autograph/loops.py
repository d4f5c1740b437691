"""`while` and `for`: Python's loops until a tensor decides whether they go on, then the graph's."""

import functools
from collections.abc import Callable, Sized
from typing import Any

import everflow as tf
from everflow._src.core.state import state
from everflow._src.tracing.autograph.conditionals import Block, and_, if_statement, not_, stage_if
from everflow._src.tracing.autograph.graph_loop import GraphLoop, LoopOptions
from everflow._src.tracing.autograph.iteration import Source, is_staged_iterable, source_of
from everflow._src.tracing.autograph.state import Place, Slot, State
from everflow._src.tracing.autograph.values import as_condition, is_staged

# A Python iterator that is left by a tensor-dependent `break` is unrolled to its end, if it has one.
_MAX_UNROLLED = 1000


def while_statement(
    test: Block,
    body: Block,
    places: State,
    stopped: Block = lambda: False,
    options: Callable[[], LoopOptions] = LoopOptions,
    test_assigns: bool = False,
) -> None:
    graph = state.graph
    while True:
        if is_staged(stopped()):
            is_repeatable = False
            condition = _test_unless_stopped(test, stopped, places())
            break
        if stopped():
            return
        first_new_node = len(graph.nodes) if graph else 0
        condition = test()
        if graph and is_staged(condition):
            is_repeatable = not test_assigns and not any(n.stateful for n in graph.nodes[first_new_node:])
            break
        if not condition:
            return
        body()
    condition = as_condition(condition, "a while loop")
    if is_repeatable:
        GraphLoop(places(), options()).stage(lambda: and_(not_(stopped()), test), body, lambda: condition)
        return

    # The test has been evaluated once already and must not be again, so it moves to the end of the body.
    goes_on = Slot("The loop's condition", condition)

    def body_then_test() -> None:
        body()
        goes_on.set(_test_unless_stopped(test, stopped, places() if test_assigns else []))

    GraphLoop([goes_on, *places()], options()).stage(goes_on.get, body_then_test, lambda: condition)


def _test_unless_stopped(test: Block, stopped: Block, places: list[Place]) -> Any:
    result = Slot("The loop's condition", False)

    def evaluate() -> None:
        value = test()
        result.set(as_condition(value, "a while loop") if is_staged(value) else bool(value))

    if_statement(stopped(), lambda: None, evaluate, lambda: [result, *places])
    return result.value


def for_statement(
    iterable: Any,
    body: Callable[[Any], None],
    places: State,
    stopped: Block | None = None,
    options: Callable[[], LoopOptions] = LoopOptions,
) -> None:
    if is_staged_iterable(iterable):
        _stage_for(source_of(iterable), body, places(), stopped, options())
        return
    unrolled = 0
    for item in iterable:
        if stopped is not None and is_staged(stopped()):
            unrolled += 1
            if unrolled > _MAX_UNROLLED and not isinstance(iterable, Sized):
                raise NotImplementedError(
                    f"A loop over a Python {type(iterable).__name__} is left on a tensor condition, so all "
                    f"its items are traced, and it has over {_MAX_UNROLLED}. Loop over `tf.range` instead."
                )
            stage_if(stopped(), None, lambda: body(item), places())  # noqa: B023 (called at once)
        else:
            body(item)
        if stopped is not None and stopped() is True:
            return


def _stage_for(
    source: Source,
    body: Callable[[Any], None],
    places: list[Place],
    stopped: Block | None,
    options: LoopOptions,
) -> None:
    index = Slot(
        "The loop's counter", tf.constant(0, tf.int64 if source.length is None else source.length.dtype)
    )
    has_more = Slot("Whether items remain", True)

    def test() -> Any:
        conditions = [] if source.length is None else [index.value < source.length]
        conditions += [has_more.value] if source.has_stream else []
        conditions += [] if stopped is None else [not_(stopped())]
        return functools.reduce(tf.logical_and, conditions)

    def step() -> None:
        present, get = source.fetch(index.value)

        def consume() -> None:
            body(get())
            index.set(index.value + 1)

        if present is None:
            consume()
        else:
            has_more.set(present)
            stage_if(present, consume, None, [index, *places], fill=True)

    own = [index, has_more] if source.has_stream else [index]
    GraphLoop([*own, *places], options).stage(test, step, lambda: index.value > 0)
