import collections
import copy
import dataclasses
import gc
import logging
import pickle
import threading
import traceback
import weakref

import numpy as np
import pytest

import everflow as tf
from support.processes import output_of

Pair = collections.namedtuple("Pair", "first second")


class Thing:
    def method(self):
        pass


def counts_of_traces(tf):
    """How many traces each series of arguments causes."""
    v, w, thing = tf.Variable(1.0), tf.Variable(2.0), type("Thing", (), {})()
    ones = tf.ones
    series = {
        "tensors": [ones([2]), tf.zeros([2]), ones([3]), ones([2], tf.int32)],
        "arrays": [np.ones(2), np.zeros(2), ones([2], tf.float64), np.float32(1), np.float32(2)],
        "python": [1, 1, 2, "a", None, float("nan"), float("nan"), range(3), range(3), tf.float32],
        "nests": [[ones([1])], [ones([1])], (ones([1]),), {"a": 1, "b": 2}, {"b": 2, "a": 1}],
        "variables": [v, w, tf.Variable([1.0])],
        "aliases": [[v, v], [w, w], [v, w], [w, v]],
        "objects": [thing, thing, type(thing)()],
        "composites": [tf.IndexedSlices(ones([n]), tf.range(n)) for n in (2, 2, 3)],
    }
    counts = {}
    for name, arguments in series.items():
        function = tf.function(lambda x: 0)
        for argument in arguments:
            function(argument)
        counts[name] = function.experimental_get_tracing_count()
    return counts


def test_what_causes_a_trace():
    expected = {"tensors": 3, "arrays": 2, "python": 7, "nests": 3}
    assert counts_of_traces(tf) == expected | {"variables": 2, "aliases": 2, "objects": 2, "composites": 2}


def test_traces_as_often_as_tensorflow(oracle):
    assert counts_of_traces(tf) == oracle.run(counts_of_traces)


def test_equal_python_values_of_different_types_do_not_share_a_trace():
    same = tf.function(lambda x: x)
    assert [same(x).dtype for x in (1, 1.0, True)] == [tf.int32, tf.float32, tf.bool]
    assert [np.signbit(same(x)) for x in (0.0, -0.0)] == [False, True]


def test_positional_keyword_and_default_arguments_share_a_trace():
    @tf.function
    def scale(x, factor=2, *, offset=1):
        return x * factor + offset

    x = tf.constant(3)
    assert [scale(x), scale(x), scale(x, 2), scale(offset=1, x=x)] == [7] * 4
    assert scale.experimental_get_tracing_count() == 1
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        scale()


def test_default_that_is_a_tensor_or_a_mutable_list():
    step, extras = tf.constant(2), []
    add = tf.function(lambda x, step=step, extras=extras: x + step + len(extras))
    assert [add(tf.constant(1)), add(tf.constant(2))] == [3, 4]
    extras.append(None)
    assert add(tf.constant(2)) == 5


def test_results_keep_their_structure():
    @tf.function
    def build(x):
        return {"z": Pair(x, None), "a": [1, "text"], "slices": tf.IndexedSlices(x, tf.constant([0]))}

    result = build(tf.ones([1]))
    assert list(result) == ["z", "a", "slices"] and result["z"].second is None
    assert [item.numpy() for item in result["a"]] == [1, b"text"]
    assert result["slices"].values.numpy().tolist() == [1]
    flat = tf.function(lambda x: {"b": x, "a": -x})(tf.constant(1))
    assert list(flat.items()) == [("b", 1), ("a", -1)]


def test_bad_arguments_and_results():
    with pytest.raises(TypeError, match="not hashable"):
        tf.function(lambda x: 0)({1})
    with pytest.raises(ValueError, match="get_concrete_function"):
        tf.function(lambda x: 0)(tf.TensorSpec([]))
    with pytest.raises(TypeError, match="returned a value of type Thing"):
        tf.function(lambda: Thing())()


@pytest.mark.parametrize(
    "change", [lambda x: x["a"].append(1), lambda x: x.pop("a"), lambda x: x.update(a=[1])]
)
def test_changing_an_argument_is_refused(change):
    with pytest.raises(ValueError, match="should not modify its Python input arguments"):
        tf.function(change)({"a": [1]})


def test_input_signature_checks_a_less_specific_tensor_when_the_graph_runs():
    inner = tf.function(lambda x: tf.reduce_sum(x) + x.shape[0], input_signature=[tf.TensorSpec([2])])
    outer = tf.function(lambda x: inner(x) + 1, input_signature=[tf.TensorSpec([None])])
    assert outer([0, 0]) == 3
    with pytest.raises(tf.errors.InvalidArgumentError):
        outer([0, 0, 0])


def test_general_trace_serves_specific_calls():
    double = tf.function(lambda x: x * 2)
    general = double.get_concrete_function(tf.TensorSpec([None]))
    assert double(tf.ones([3])).shape == [3] and double.get_concrete_function(tf.ones([4])) is general
    assert double.experimental_get_tracing_count() == 1


def test_reduce_retracing():
    shapes = []
    function = tf.function(lambda x: shapes.append(str(x.shape)), reduce_retracing=True)
    for shape in [1, 2], [2, 2], [3, 2], [3], [4, 4, 4]:
        function(tf.ones(shape))
    assert shapes == ["(1, 2)", "(None, 2)", "<unknown>"]


def test_input_signature_converts_and_checks():
    @tf.function(input_signature=[tf.TensorSpec([None]), {"k": tf.TensorSpec([], tf.int64)}])
    def scale(x, options, power=2):
        return x**power * tf.cast(options["k"], tf.float32)

    for x in [2], np.array([2.0]), tf.constant([2.0]), tf.Variable([2.0]):
        assert scale(x, options={"k": 3}).numpy().tolist() == [12]
    assert scale.experimental_get_tracing_count() == 1
    for args in (tf.ones([1, 1]), {"k": 1}), (tf.constant([1]), {"k": 1}), ("a", {"k": 1}), ([1], {"j": 1}):
        with pytest.raises(TypeError, match=r"input_signature: for `(x|options)`, expected"):
            scale(*args)
    with pytest.raises(TypeError, match=r"`power`, expected Literal\[2\]"):
        scale([1], {"k": 1}, 3)


@pytest.mark.parametrize(
    ("function", "signature", "message"),
    [
        (lambda a: a, tf.TensorSpec([]), "tuple or a list"),
        (lambda a: a, [1], "sequence of TensorSpecs"),
        (lambda a: a, [tf.TensorSpec([])] * 2, "1 more specs"),
        (lambda a, b: a, [tf.TensorSpec([])], "no spec for `b`"),
        (lambda a, *, b: a, [tf.TensorSpec([])], "`b` needs a default"),
    ],
)
def test_bad_input_signature(function, signature, message):
    with pytest.raises(TypeError, match=message):
        tf.function(function, input_signature=signature).get_concrete_function()


def test_variable_arguments_are_passed_by_reference():
    bump = tf.function(lambda v: v.assign_add(1))
    first, second = tf.Variable(0), tf.Variable(10)
    assert [bump(first), bump(second), bump(first)] == [1, 11, 2]
    assert (first.numpy(), second.numpy()) == (2, 11)


def test_variable_that_is_both_an_argument_and_captured():
    weight, other = tf.Variable(3.0), tf.Variable(5.0)

    @tf.function
    def gradient(source):
        with tf.GradientTape() as tape:
            loss = weight * weight + source
        return tape.gradient(loss, source)

    assert [gradient(weight), gradient(other), gradient(weight)] == [7, 1, 7]


def test_gradients_reach_arguments_and_captures():
    weight, scale, x = tf.Variable(3.0), tf.constant(2.0), tf.constant(5.0)
    product = tf.function(lambda x: x * weight * scale)
    for _ in range(2):
        with tf.GradientTape() as tape:
            tape.watch([x, scale])
            y = product(x)
        assert tape.gradient(y, [x, weight, scale]) == [6, 10, 15]


class Accumulator:
    total = None

    @tf.function
    def add(self, x):
        if self.total is None:
            self.total = tf.Variable(x * 10)
        return self.total.assign_add(x)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def double(self, x):
        return x * 2


def test_each_instance_creates_its_variables_on_its_first_call():
    first, second = Accumulator(), Accumulator()
    one = tf.constant(1)
    assert [first.add(one), first.add(one), second.add(one * 2), Accumulator().add(one)] == [11, 12, 22, 11]
    assert first.add.experimental_get_tracing_count() == 2
    assert first.add is first.add is not second.add
    assert first.double(2) == 4


def test_variables_are_created_through_a_nested_function():
    accumulator = Accumulator()
    outer = tf.function(lambda x: accumulator.add(x + 1))
    assert [outer(tf.constant(1)), outer(tf.constant(1))] == [22, 24]


def test_variables_cannot_be_created_again():
    with pytest.raises(ValueError, match=r"singleton tf\.Variables created on the first call"):
        tf.function(lambda: tf.Variable(1.0) + 1)()
    late = tf.function(lambda create: tf.Variable(1.0, name="late") if create else 0.0)
    late(False)
    with pytest.raises(ValueError, match="'late:0'"):
        late(True)


def test_init_scope_runs_once_and_eagerly():
    calls = tf.Variable(0)

    @tf.function
    def read():
        with tf.init_scope():
            calls.assign_add(1)
            seen = int(calls.numpy())
        return seen

    assert [read(), read(), calls.numpy()] == [1, 1, 1]


def test_inner_function_that_uses_the_callers_tensors_is_traced_for_each_caller():
    current = {}
    inner = tf.function(lambda: current["x"] + 1)

    @tf.function
    def outer(x):
        current["x"] = x
        return inner()

    assert outer(tf.constant(1)) == 2 and outer(tf.constant([2.0])).numpy().tolist() == [3]
    with pytest.raises(TypeError, match="out of scope"):
        inner()


def test_recursion():
    @tf.function
    def factorial(n):
        return n * factorial(n - 1) if n > 0 else 1

    assert factorial(4) == 24
    with pytest.raises(RecursionError, match="`factorial` calls itself"):
        factorial(tf.constant(4))


def test_errors_point_at_the_users_line():
    @tf.function
    def pick(x, index):
        return tf.gather(x, index) + tf.ones([2])

    with pytest.raises(ValueError) as caught:
        pick(tf.ones([3]), tf.range(3))
    frames = traceback.extract_tb(caught.value.__traceback__)
    (frame,) = (frame for frame in frames if frame.name == "pick")
    assert frame.line == "return tf.gather(x, index) + tf.ones([2])"
    with pytest.raises(tf.errors.InvalidArgumentError, match=f'test_function.py", line {frame.lineno}'):
        pick(tf.ones([3]), tf.constant(7))


def test_run_functions_eagerly():
    is_eager = tf.function(lambda: tf.executing_eagerly())
    assert not is_eager()
    tf.config.run_functions_eagerly(True)
    try:
        assert tf.config.functions_run_eagerly() and is_eager() is True
    finally:
        tf.config.run_functions_eagerly(False)
    assert not is_eager()


@dataclasses.dataclass(frozen=True)
class FlavorType(tf.types.experimental.TraceType):
    fruit: object = dataclasses.field(compare=False)
    flavor: int

    def is_subtype_of(self, other):
        return self == other

    def most_specific_common_supertype(self, others):
        return self if all(self == other for other in others) else None

    def placeholder_value(self, placeholder_context):
        return self.fruit


@dataclasses.dataclass
class Fruit:
    flavor: int

    def __tf_tracing_type__(self, context):
        return FlavorType(self, self.flavor)


def test_tracing_protocol():
    taste = tf.function(lambda fruit: fruit.flavor)
    assert [taste(Fruit(1)), taste(Fruit(1)), taste(Fruit(2))] == [1, 1, 2]
    assert taste.experimental_get_tracing_count() == 2


def test_bound_method_argument_is_traced_once():
    thing, function = Thing(), tf.function(lambda callback: 0)
    function(thing.method), function(thing.method)
    assert function.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (float, "Argument `step` is a Python value that changed from 3.0 to 4.0"),
        (lambda i: {"ids": tf.ones([i])}, "Argument `step['ids']` changed shape from (3,) to (4,)"),
        (lambda i: [1] * i, "Argument `step` changed length from 3 to 4"),
        (lambda i: Thing(), "Argument `step` is another Thing object"),
    ],
)
def test_retracing_warning_names_the_argument_and_the_change(argument, words, caplog):
    function = tf.function(lambda x, step: x)
    with caplog.at_level(logging.WARNING):
        for i in range(8):
            function(tf.ones([2]), argument(i))
    (message,) = caplog.messages
    assert words in message and "test_function.py" in message


def test_occasional_retracing_is_quiet(caplog):
    function = tf.function(lambda x: x)
    for i in range(40):
        function(tf.ones([i // 4]))
    assert not caplog.messages


@tf.custom_gradient
def straight_through(x):
    return tf.round(x), lambda g: g


@pytest.mark.parametrize("op", [tf.identity, straight_through, tf.function(tf.identity)])
def test_dropped_function_frees_its_graph(op):
    function = tf.function(lambda x: op(x) + 1.0)
    function(tf.ones([3]))
    graph = weakref.ref(function.get_concrete_function(tf.ones([3])).graph)
    del function
    gc.collect()
    assert graph() is None


def test_traces_keep_no_instance_object_or_argument_alive():
    function, accumulator, thing, tensor = tf.function(lambda x, y: y), Accumulator(), Thing(), tf.ones([2])
    function(thing, tensor), accumulator.add(tensor)
    graphs = [function.get_concrete_function(thing, tensor).graph]
    graphs.append(accumulator.add.get_concrete_function(tensor).graph)
    references = [weakref.ref(target) for target in [accumulator, accumulator.total, thing, tensor, *graphs]]
    del accumulator, thing, tensor, graphs
    gc.collect(), gc.collect()
    assert [reference() for reference in references] == [None] * 6


def increment(x):
    return x + 1


def test_copies_start_with_no_traces():
    function = tf.function(increment)
    function(1)
    for duplicate in copy.deepcopy(function), pickle.loads(pickle.dumps(function)):
        assert duplicate.experimental_get_tracing_count() == 0 and duplicate(2) == 3


def test_threads_share_one_trace():
    barrier, results = threading.Barrier(4), []
    accumulator = Accumulator()
    read = tf.function(lambda x: accumulator.add(x * 0) + x)

    def work():
        barrier.wait()
        results.append(int(read(tf.constant(1))))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [1] * 4 and read.experimental_get_tracing_count() == 2


FORK_WHILE_TRACING = """
import os, signal, threading
import everflow as tf

parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()

@tf.function
def slow(x):
    if os.getpid() == parent:
        tracing.set()
        forked.wait()
    return x + 1

threading.Thread(target=slow, args=[1]).start()
tracing.wait()
if os.fork() == 0:
    signal.alarm(20)
    print(int(slow(1)), flush=True)
    os._exit(0)
forked.set()
os.wait()
"""


def test_child_forked_while_another_thread_traces_can_trace():
    assert output_of(FORK_WHILE_TRACING).strip() == "2"
