"""What Keras 2 relies on, without Keras 2. tests/libraries runs the library itself."""

import collections
import copy
import inspect

import pytest

import everflow as tf
from everflow.python.framework import type_spec_registry
from everflow.python.util import tf_export
from support.processes import output_of

Pair = collections.namedtuple("Pair", "first second")


def test_a_tape_goes_on_when_the_current_graph_is_entered_again():
    @tf.function
    def slope(x):
        with tf.GradientTape() as tape, tf.compat.v1.get_default_graph().as_default():
            tape.watch(x)
            y = x * x
        return tape.gradient(y, x)

    assert float(slope(tf.constant(3.0))) == 6


def test_a_tracked_container_lists_the_weights_in_it():
    module, (a, b), frozen = tf.Module(), map(tf.Variable, [1, 2]), tf.Variable(3, trainable=False)
    module.held = {"z": [(a,), frozen], "y": [b], "other": "text"}
    assert [int(weight) for weight in module.held.trainable_weights] == [2, 1]
    assert [int(weight) for weight in module.held.weights] == [2, 1, 3]


@pytest.mark.parametrize("make", [tuple, Pair._make])
def test_a_tuple_of_modules_is_tracked_and_stays_a_tuple(make):
    items = make([tf.Module(), 5])
    stored = tf.__internal__.tracking.sticky_attribute_assignment(tf.Module(), "items", items)
    assert isinstance(stored, tf.__internal__.tracking.TrackableDataStructure)
    assert isinstance(stored, type(items))
    assert stored == items
    assert tf.nest.map_structure(lambda item: 0, stored) == make([0, 0])
    assert copy.deepcopy(stored)[1] == 5


@pytest.mark.parametrize("name", ["math.multiply", "cast", "nn.softmax", "concat", "__operators__.getitem"])
def test_a_function_is_found_by_its_canonical_name(name):
    assert tf_export.get_canonical_name_for_symbol(tf_export.get_symbol_from_name(name)) == name


def test_built_in_specs_have_registered_names():
    assert type_spec_registry.lookup(type_spec_registry.get_name(tf.RaggedTensorSpec)) is tf.RaggedTensorSpec


def test_a_decorator_states_the_parameters_of_a_method_without_self():
    class Layer:
        def call(self, x):
            return x

    stated = inspect.getfullargspec(lambda self, x, training=False: None)
    wrapper = tf.__internal__.decorator.make_decorator(
        Layer().call, lambda *a, **k: a, decorator_argspec=stated
    )
    assert str(inspect.signature(wrapper)) == "(x, training=False)"


def test_a_dispatcher_gets_only_the_outermost_of_the_calls_that_are_refused():
    code = """
        import everflow as tf
        from everflow import exp

        class Symbol: ...

        class Naming(tf.__internal__.dispatch.GlobalOpDispatcher):
            def handle(self, op, args, kwargs):
                return op.__name__ if isinstance(args[0], Symbol) else self.NOT_SUPPORTED

        Naming().register()
        print(exp(Symbol()), tf.nn.gelu(Symbol()), tf.convert_to_tensor(Symbol()), float(exp(0.0)))
        try:
            exp(1)
        except Exception:
            print("refused")
    """
    assert output_of(code).split() == ["exp", "gelu", "convert_to_tensor", "1.0", "refused"]
