"""What must hold for every op, driven by the records in `records/`."""

import importlib
import pkgutil

import numpy as np
import pytest

import everflow as tf
import everflow._src
from everflow._src.core.op import registry
from everflow._src.core.replay import trace
from everflow._src.engines.analysis import is_compilable
from everflow._src.engines.executable import Executable
from everflow._src.engines.specialize import specialize
from support import exporting
from support.compare import arrays, assert_close
from support.oracle import OracleError

WIDER = {np.dtype("float32"): np.float64, np.dtype("complex64"): np.complex128}


def only(applies):
    def mark(test):
        test.applies = applies
        return test

    return mark


def is_inexact(tf, value):
    dtype = tf.as_dtype(value.dtype)
    return dtype.is_floating or dtype.is_complex


def has_gradient(case):
    return case.gradient and any(is_inexact(tf, x) for x in case.inputs)


def flat_outputs(tf, function, inputs):
    return tf.nest.flatten(function(tf, *inputs), expand_composites=True)


def weights(tf, like):
    """Unequal factors, so that a gradient which mixes up elements shows."""
    ramp = tf.reshape(tf.sin(tf.cast(tf.range(tf.size(like)), tf.float64) + 1.0), tf.shape(like))
    return tf.cast(tf.complex(ramp, ramp * ramp) if like.dtype.is_complex else ramp, like.dtype)


def gradient_of(function):
    """The function that gives the gradients of a weighted sum of `function`'s outputs."""

    def gradients(tf, *inputs):
        sources = [x for x in inputs if is_inexact(tf, x)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = [y for y in flat_outputs(tf, function, inputs) if is_inexact(tf, y)]
        upstream = [weights(tf, y) for y in outputs]
        found = tape.gradient(outputs, sources, upstream, unconnected_gradients="zero") if outputs else []
        return [tf.convert_to_tensor(g) for g in found]

    return gradients


def with_gradient(case):
    if not has_gradient(case):
        return case.function
    return lambda tf, *inputs: [case.function(tf, *inputs), gradient_of(case.function)(tf, *inputs)]


def eager(tf, function, inputs):
    tf.random.set_seed(1)
    return arrays(tf, flat_outputs(tf, function, [tf.constant(x) for x in inputs]))


def traced(function, inputs, shape_of=lambda x: x.shape):
    tf.random.set_seed(1)
    specs = [tf.TensorSpec(shape_of(x), x.dtype) for x in inputs]
    return trace(lambda *tensors: flat_outputs(tf, function, tensors), specs, "case")


def run(graph, inputs, jit_compile=None):
    return arrays(tf, list(Executable(graph, jit_compile).run([*map(tf.constant, inputs), *graph.captured])))


def test_traced_equals_eager(case):
    function = with_gradient(case)
    want = eager(tf, function, case.inputs)
    for shape_of in (lambda x: x.shape, lambda x: [None, *x.shape[1:]] if x.ndim else []):
        graph = traced(function, case.inputs, shape_of)
        for output, value in zip(graph.outputs, want, strict=True):
            assert output.dtype == value.dtype
            assert output.shape.is_compatible_with(value.shape)
        assert_close(run(graph, case.inputs), want, case.tolerance)


@pytest.mark.slow
@only(lambda case: case.vectorizes is not None)  # a session would skip the effects of those with state
def test_a_session_equals_eager(case):
    function, v1 = with_gradient(case), tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        tf.random.set_seed(1)
        fed = [v1.placeholder(x.dtype, x.shape) for x in case.inputs]
        fetches = [tf.convert_to_tensor(y) for y in flat_outputs(tf, function, fed)]
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        got = session.run(fetches, dict(zip(fed, case.inputs, strict=True)))
    got = [tf.constant(value, y.dtype) for value, y in zip(got, fetches, strict=True)]
    assert_close(arrays(tf, got), eager(tf, function, case.inputs), case.tolerance)


@only(lambda case: not case.dynamic)
def test_static_shapes_are_exact(case):
    shapes = [output.shape for output in traced(case.function, case.inputs).outputs]
    assert shapes == [tf.TensorShape(value.shape) for value in eager(tf, case.function, case.inputs)]


@pytest.mark.slow
def test_compiled_equals_eager(case):
    function = with_gradient(case)
    graph = traced(function, case.inputs)
    assert_close(run(graph, case.inputs, jit_compile=True), eager(tf, function, case.inputs), case.tolerance)
    if case.compiles and not case.dynamic and not any(x.dtype == object for x in case.inputs):
        assert is_compilable(specialize(graph, [*graph.arguments, *graph.captured]))


@only(lambda case: case.inputs and case.vectorizes is not None)
def test_vectorized_equals_eager(case):
    # The second element differs where any value is a valid one.
    second = [np.asarray(x * x.dtype.type(0.875)) if is_inexact(tf, x) else x for x in case.inputs]
    choices = {tuple(range(len(second))), (0,), (len(second) - 1,)}
    for mapped in sorted(choices):
        other = [second[i] if i in mapped else x for i, x in enumerate(case.inputs)]
        rows = [eager(tf, case.function, inputs) for inputs in (case.inputs, other)]
        if any(a.shape != b.shape for a, b in zip(*rows, strict=True)):
            continue

        def one(row, mapped=mapped):
            inputs = [row[i] if i in mapped else tf.constant(x) for i, x in enumerate(case.inputs)]
            return flat_outputs(tf, case.function, inputs)

        batch = {i: tf.constant(np.stack([case.inputs[i], second[i]])) for i in mapped}
        got = tf.vectorized_map(one, batch, fallback_to_while_loop=not case.vectorizes or case.dynamic)
        assert_close(arrays(tf, got), [np.stack(pair) for pair in zip(*rows, strict=True)], case.tolerance)


def weighted_sum(function, inputs):
    outputs = [y for y in eager(tf, function, inputs) if is_inexact(tf, y)]
    return sum(np.vdot(weights(tf, tf.constant(y)).numpy(), y).real for y in outputs)


@only(lambda case: has_gradient(case) and all(x.itemsize > 2 for x in case.inputs if is_inexact(tf, x)))
def test_gradients_match_finite_differences(case):
    inputs = [x.astype(WIDER.get(x.dtype, x.dtype)) for x in case.inputs]
    generator = np.random.default_rng(0)
    function = case.function
    for order in range(1, case.gradient + 1):
        positions = [i for i, x in enumerate(inputs) if is_inexact(tf, x)]
        for i, gradient in zip(positions, eager(tf, gradient_of(function), inputs), strict=False):
            x = inputs[i]
            assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
            direction = generator.normal(size=x.shape) + (
                1j * generator.normal(size=x.shape) if x.dtype.kind == "c" else 0
            )
            above, below = (
                weighted_sum(function, [*inputs[:i], np.asarray(x + step * direction), *inputs[i + 1 :]])
                for step in (1e-6, -1e-6)
            )
            slope = pytest.approx((above - below) / 2e-6, rel=1e-4, abs=1e-5)
            assert np.vdot(gradient, direction).real == slope, f"order {order}, input {i}"
        function = gradient_of(function)


@only(lambda case: case.bad)
def test_bad_input_is_refused(case):
    for inputs, error in case.bad:
        with pytest.raises(Exception) as raised:
            eager(tf, case.function, inputs)
        assert type(raised.value).__name__ == error, raised.value
        with pytest.raises((TypeError, ValueError, tf.errors.OpError)):
            run(traced(case.function, inputs), inputs, jit_compile=True)


def test_agrees_with_tensorflow(case, oracle):
    function = with_gradient(case)
    assert_close(eager(tf, function, case.inputs), oracle.run(eager, function, case.inputs), case.tolerance)
    for inputs, error in case.bad:
        with pytest.raises(OracleError) as raised:
            oracle.run(eager, case.function, inputs)
        assert raised.value.type_name == error


def registered_signatures(tf, names):
    registry = importlib.import_module("tensorflow.python.framework.op_def_registry")

    def text(argument):
        kind = argument.type_attr or (
            f"*{argument.type_list_attr}" if argument.type_list_attr else tf.as_dtype(argument.type).name
        )
        return f"{argument.name}:{argument.number_attr}{'*' if argument.number_attr else ''}{kind}"

    definitions = {name: registry.get(name) for name in names}
    return {
        name: op and "->".join(",".join(map(text, side)) for side in (op.input_arg, op.output_arg))
        for name, op in definitions.items()
    }


def test_signatures_are_tensorflows(oracle):
    for module in pkgutil.walk_packages(everflow._src.__path__, "everflow._src."):
        if module.name.split(".")[2] in ("ops", "autodiff", "tracing", "data"):
            importlib.import_module(module.name)
    ours = {name: op.signature.replace(" ", "") for name, op in registry.items() if not name.startswith("_")}
    assert ours == oracle.run(registered_signatures, list(ours))


def test_export_runs_on_tensorflow(case, oracle):
    function = with_gradient(case)
    want = eager(tf, function, case.inputs)
    flat = traced(function, case.inputs)
    called = traced(function, case.inputs, lambda x: [None, *x.shape[1:]] if x.ndim else [])
    if exporting.holds_python_or_live_resources(flat):
        pytest.skip("only a SavedModel carries resources, and nothing carries Python code")
    for exported in (exporting.as_nodes(flat, case.inputs), exporting.as_function(called, case.inputs)):
        assert_close(oracle.run(exporting.run_in_session, *exported), want, case.tolerance)
