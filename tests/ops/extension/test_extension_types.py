"""Users' own composite tensors. Each program checks itself, and TensorFlow passes the same checks."""

import importlib
import inspect
import pickle
from collections.abc import Mapping
from typing import Union

import numpy as np
import pytest

import everflow


def private(tf, path):
    return importlib.import_module(f"{tf.__name__}.python.{path}")


def plain(tf, value):
    return [np.asarray(part).tolist() for part in tf.nest.flatten(value, expand_composites=True)]


def masked_type(tf):
    class Gradient:
        def get_gradient_components(self, value):
            return value.values

        def replace_gradient_components(self, value, component_grads):
            return type(value)(component_grads, value.mask)

    class Masked(tf.experimental.BatchableExtensionType):
        values: tf.Tensor
        mask: tf.Tensor
        label: str = "m"
        __composite_gradient__ = Gradient()

        def __validate__(self):
            self.values.shape.assert_is_compatible_with(self.mask.shape)

    return Masked


def scaled_type(tf):
    """A composite tensor as libraries write them, whose part may be a variable."""

    class Spec(private(tf, "framework.type_spec").BatchableTypeSpec):
        def __init__(self, part, factor):
            self.part, self.factor = part, factor

        value_type = property(lambda self: Scaled)
        _component_specs = property(lambda self: {"part": self.part})

        def _serialize(self):
            return self.part, self.factor

        def _to_components(self, value):
            return {"part": value.part}

        def _from_components(self, components):
            return Scaled(components["part"], self.factor)

        def _batch(self, batch_size):
            return Spec(self.part._batch(batch_size), self.factor)

        def _unbatch(self):
            return Spec(self.part._unbatch(), self.factor)

    class Scaled(tf.__internal__.CompositeTensor):
        def __init__(self, part, factor):
            self.part, self.factor = part, factor

        _type_spec = property(lambda self: Spec(tf.type_spec_from_value(self.part), self.factor))

        def _convert_variables_to_tensors(self):
            return Scaled(tf.identity(self.part), self.factor)

    return Scaled


def fields_are_converted_and_frozen(tf):
    table_type, rows_type = Mapping[str, tuple[tf.Tensor, ...]], Union[tf.RaggedTensor, None]  # noqa: UP007

    class Record(tf.experimental.ExtensionType):
        table: table_type
        shape: tf.TensorShape
        dtype: tf.DType = tf.int8
        rows: rows_type = None

    record = Record({"a": [1, [2.0]]}, [None, 2])
    assert plain(tf, record) == [1, [2.0]] and record.shape.as_list() == [None, 2]
    assert list(tf.experimental.extension_type.as_dict(record)) == ["table", "shape", "dtype", "rows"]
    assert list(inspect.signature(Record).parameters) == ["table", "shape", "dtype", "rows"]
    specs = {"a": (tf.TensorSpec([], tf.int32), tf.TensorSpec([1]))}
    assert tf.type_spec_from_value(record) == Record.Spec(specs, [None, 2], tf.int8, None)
    assert record == Record({"a": [1, [2.0]]}, [None, 2]) and record != Record({"a": [3, [2.0]]}, [None, 2])
    with pytest.raises(AttributeError, match="Cannot mutate attribute `shape`"):
        record.shape = [1]
    with pytest.raises(TypeError, match=r"table\['a'\]\[0\]: expected a Tensor"):
        Record({"a": [object()]}, [])
    with pytest.raises(TypeError, match="rows: expected"):
        Record({}, [], rows=3)
    with pytest.raises(ValueError, match="incompatible"):
        masked_type(tf)([1, 2], [True])
    for body, error in [({"x": 1}, ValueError), ({"__annotations__": {"x": list}}, TypeError)]:
        with pytest.raises(error):
            type(Record)("Bad", (tf.experimental.ExtensionType,), body)


def own_constructors_set_the_fields(tf):
    class Doubled(tf.experimental.ExtensionType):
        values: tf.Tensor

        def __init__(self, half):
            if half:
                self.values = half * 2

        class Spec:
            def __init__(self, shape):
                self.values = tf.TensorSpec(shape, tf.int32)

    assert tf.function(lambda d: d.values + 1, [Doubled.Spec(None)])(Doubled(2)) == 5
    with pytest.raises(ValueError, match="Missing required fields"):
        Doubled(0)


def functions_retrace_for_static_parts_only(tf):
    Scaled, traces = scaled_type(tf), []

    @tf.function
    def doubled(x):
        traces.append(x.factor)
        return Scaled(x.part * x.factor, 1)

    results = [doubled(Scaled(tf.constant(x), factor)) for x, factor in [(1.0, 2), (2.0, 2), (2.0, 3)]]
    assert plain(tf, results) == [2, 4, 6] and traces == [2, 3]


def variables_stay_variables_inside_a_function(tf):
    Scaled = scaled_type(tf)
    first, second = tf.Variable(1.0), tf.Variable(5.0)

    @tf.function
    def step(x):
        x.part.assign_add(1.0)
        return x, x.part * x.part

    concrete = step.get_concrete_function(Scaled(first, 2))
    with tf.GradientTape() as tape:
        returned, square = step(Scaled(second, 2))
    assert tape.gradient(square, second) == 12 and isinstance(returned.part, tf.Tensor)
    assert concrete(Scaled(first, 2))[1] == 4 and plain(tf, [first, second]) == [2, 6]
    assert tf.nest.flatten(Scaled(first, 2), expand_composites=True)[0] is first


def control_flow_carries_composites(tf):
    Scaled = scaled_type(tf)
    loose = tf.type_spec_from_value(Scaled(tf.ones(1), 2))._with_tensor_ranks_only()

    @tf.function
    def grown(x, count):
        x = tf.cond(count > 1, lambda: x, lambda: Scaled(-x.part, 2))
        return tf.while_loop(
            lambda i, x: i < count,
            lambda i, x: (i + 1, Scaled(tf.tile(x.part, [2]), 2)),
            (0, x),
            (tf.TensorShape([]), loose),
        )[1]

    one = Scaled(tf.ones(1), 2)
    assert plain(tf, [grown(one, tf.constant(n)) for n in (1, 2)]) == [[-1, -1], [1, 1, 1, 1]]
    with pytest.raises((TypeError, ValueError)):
        tf.function(lambda p: tf.cond(p, lambda: one, lambda: Scaled(one.part, 3)))(tf.constant(True))
    with pytest.raises((TypeError, ValueError)):
        tf.function(lambda: tf.while_loop(lambda x: False, lambda x: [Scaled(x.part, 3)], [one]))()
    with pytest.raises(ValueError, match="Incompatible CompositeTensor TypeSpecs"):
        tf.nest.assert_same_structure(one, Scaled(one.part, 3), expand_composites=True)


def rows_are_mapped(tf):
    Scaled = scaled_type(tf)
    dense, ragged = (
        Scaled(tf.constant([[1, 2], [3, 4]]), 2),
        Scaled(tf.ragged.constant([[[1]], [[2], []]]), 2),
    )

    def doubled(x):
        return Scaled(x.part * x.factor, 2)

    for run in (tf.map_fn, tf.function(tf.map_fn), tf.vectorized_map):
        assert plain(tf, run(doubled, dense)) == [[[2, 4], [6, 8]]]
    assert tf.map_fn(doubled, ragged).part.to_list() == [[[2]], [[4], []]]


def datasets_batch_and_unbatch(tf):
    class Document(tf.experimental.BatchableExtensionType):
        words: tf.RaggedTensor
        shape: tf.TensorShape
        score: tf.Tensor

    whole = Document(tf.ragged.constant([[[1], [2, 3]], [], [[4]]]), [3], [0.5, 1.5, 2.5])
    rows = tf.data.Dataset.from_tensor_slices(whole).map(lambda d: Document(d.words + 1, d.shape, d.score))
    first, last = rows.batch(2)
    assert first.words.to_list() == [[[2], [3, 4]], []] and plain(tf, last.score) == [[2.5]]
    assert first.shape.as_list() == [None]
    assert [row.words.to_list() for row in rows.batch(2).unbatch()] == [[[2], [3, 4]], [], [[5]]]


def batch_encoders_choose_what_is_stacked(tf):
    class Encoder(tf.experimental.ExtensionTypeBatchEncoder):
        def encode(self, spec, value, minimum_rank=0):
            return tf.stack([value.low, value.high], -1)

        def decode(self, spec, encoded_value):
            return spec.value_type(encoded_value[..., 0], encoded_value[..., 1])

        def encoding_specs(self, spec):
            return tf.TensorSpec([*spec.low.shape, 2], spec.low.dtype)

    class Span(tf.experimental.BatchableExtensionType):
        low: tf.Tensor
        high: tf.Tensor
        __batch_encoder__ = Encoder()

    rows = tf.data.Dataset.from_tensor_slices(Span([1, 2], [5, 7]))
    assert plain(tf, list(rows.batch(2))) == [[1, 2], [5, 7]]
    assert plain(tf, iter(rows).get_next_as_optional().get_value()) == [1, 5]


def gradients_have_the_type_of_their_source(tf):
    Masked = masked_type(tf)
    x = Masked([1.0, 2.0], [True, False])

    @tf.custom_gradient
    def tripled_back(m):
        return m, lambda g: Masked(g.values * 3, g.mask)

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = tf.function(lambda m: Masked(m.values**2, m.mask))(tripled_back(x))
    assert plain(tf, tape.gradient(y, x)) == [[6, 12], [True, False]]
    assert plain(tf, tape.gradient(y, x, Masked([1.0, 0.0], x.mask)).values) == [[6, 0]]
    with pytest.raises(ValueError, match="not supported as a gradient source"):
        tape.gradient(y, scaled_type(tf)(x.values, 2))


def dispatch_reaches_earlier_references(tf):
    Masked, stack, total = masked_type(tf), tf.stack, tf.reduce_sum
    x = Masked([1, 2], [True, False])

    @tf.experimental.dispatch_for_api(tf.stack)
    def stacked(values: list[Union[Masked, tf.Tensor]], axis=0):  # noqa: UP007
        return [type(value).__name__ for value in values], axis

    @tf.experimental.dispatch_for_api(tf.reduce_sum, {"input_tensor": Masked})
    def summed(input_tensor, axis=None, keepdims=False, name=None):
        return total(tf.where(input_tensor.mask, input_tensor.values, 0), axis)

    assert stack([x, x.mask], 1, "scope") == (["Masked", "EagerTensor"], 1)
    assert stack([x.values, x.values]).shape == [2, 2]
    assert total(input_tensor=x) == 1 and tf.function(lambda m: total(m))(x) == 1
    assert list(inspect.signature(stack).parameters) == ["values", "axis", "name"]
    with pytest.raises(ValueError, match="does not match"):
        tf.experimental.dispatch_for_api(tf.stack, {"values": Masked})(lambda other: None)
    twin = tf.experimental.dispatch_for_api(tf.reduce_sum, {0: Masked})(lambda *args, **kwargs: None)
    with pytest.raises(ValueError, match="Multiple dispatch targets"):
        total(x)
    for target in (stacked, summed, twin):
        tf.experimental.unregister_dispatch_for(target)
    with pytest.raises((TypeError, ValueError)):
        total(x)
    with pytest.raises(ValueError, match="was not registered"):
        tf.experimental.unregister_dispatch_for(summed)


def elementwise_dispatch_covers_families(tf):
    Masked = masked_type(tf)
    x = Masked([-1.0, 2.0], [True, False])

    @tf.experimental.dispatch_for_unary_elementwise_apis(Masked)
    def unary(api, x):
        return Masked(api(x.values), x.mask)

    @tf.experimental.dispatch_for_binary_elementwise_apis(Masked, Union[Masked, float])  # noqa: UP007
    def binary(api, x, y):
        return Masked(api(x.values, getattr(y, "values", y)), x.mask)

    @tf.experimental.dispatch_for_binary_elementwise_assert_apis(Masked, Masked)
    def assertion(api, x, y):
        return api(x.values[x.mask], y.values[x.mask])

    results = [
        tf.abs(x),
        tf.clip_by_value(x, 0, 1),
        tf.cast(x, dtype=tf.bool),
        tf.add(x, x),
        tf.pow(x, y=2.0),
    ]
    assert [plain(tf, result)[0] for result in results] == [[1, 2], [0, 1], [True, True], [-2, 4], [1, 4]]
    tf.debugging.assert_equal(x, Masked([-1.0, 9.0], x.mask))
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.debugging.assert_less(x, x)
    for handler in (unary, binary):  # TensorFlow fails to unregister a handler of assertions
        tf.experimental.unregister_dispatch_for(handler)


PROGRAMS = [
    fields_are_converted_and_frozen,
    own_constructors_set_the_fields,
    functions_retrace_for_static_parts_only,
    variables_stay_variables_inside_a_function,
    control_flow_carries_composites,
    rows_are_mapped,
    datasets_batch_and_unbatch,
    batch_encoders_choose_what_is_stacked,
    gradients_have_the_type_of_their_source,
    dispatch_reaches_earlier_references,
    elementwise_dispatch_covers_families,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(program):
    program(everflow)


@pytest.mark.parametrize("program", PROGRAMS)
def test_tensorflow_passes_the_same_checks(oracle, program):
    oracle.run(program)


def test_a_function_gets_its_own_code_back():
    tf, before = everflow, everflow.math.tanh.__code__
    handler = tf.experimental.dispatch_for_unary_elementwise_apis(masked_type(tf))(lambda api, x: x)
    assert tf.math.tanh.__code__ is not before
    tf.experimental.unregister_dispatch_for(handler)
    assert tf.math.tanh.__code__ is before


def test_a_function_is_traced_for_the_spec_of_a_variable():
    tf, Scaled = everflow, scaled_type(everflow)
    x = Scaled(tf.Variable(2.0), 3)
    tripled = tf.function(lambda x: x.part.assign(x.part * x.factor), [tf.type_spec_from_value(x)])
    assert tripled(x) == 6 and x.part.numpy() == 6
    assert pickle.loads(pickle.dumps(x._type_spec.part)) == x._type_spec.part


def stored_type(tf, name):
    parts_type = Mapping[str, tf.Tensor]

    class Pair(tf.experimental.ExtensionType):
        __name__ = f"tests.{name}"
        parts: parts_type
        power: int

    return Pair


def save_model(tf, folder, name):
    Pair, model = stored_type(tf, name), tf.Module()
    spec = Pair.Spec({"a": tf.TensorSpec([None])}, 2)
    model.square = tf.function(lambda p: Pair({"a": p.parts["a"] ** p.power}, 1), [spec])
    model.make = tf.function(lambda: Pair({"a": tf.constant([3.0])}, 2), [])
    tf.saved_model.save(model, folder)


def use_model(tf, folder, name):
    unaware = tf.saved_model.load(folder)
    anonymous = unaware.square(unaware.make())
    Pair = stored_type(tf, name)
    result = tf.saved_model.load(folder).square(Pair({"a": [2.0, 4.0]}, 2))
    return (
        type(anonymous).__name__,
        plain(tf, anonymous),
        isinstance(result, Pair),
        plain(tf, result),
        result.power,
    )


def test_saved_models_open_both_ways(oracle, tmp_path):
    wanted = ("AnonymousExtensionType", [[9]], True, [[4, 16]], 1)
    save_model(everflow, str(tmp_path / "ours"), "Ours")
    oracle.run(save_model, str(tmp_path / "theirs"), "Theirs")
    assert tuple(oracle.run(use_model, str(tmp_path / "ours"), "Ours")) == wanted
    assert use_model(everflow, str(tmp_path / "theirs"), "Theirs") == wanted


def test_a_registered_spec_is_saved_and_loaded(tmp_path):
    tf, Scaled = everflow, scaled_type(everflow)
    x, model = Scaled(tf.constant(2.0), 3), tf.Module()
    model.run = tf.function(lambda: x, [])
    with pytest.raises(TypeError, match="no registered name"):
        tf.saved_model.save(model, tmp_path)
    private(tf, "framework.type_spec_registry").register("tests.Scaled")(type(x._type_spec))
    model.run = tf.function(lambda x: Scaled(x.part * x.factor, 1), [x._type_spec])
    tf.saved_model.save(model, tmp_path)
    result = tf.saved_model.load(tmp_path).run(x)
    assert (result.part, result.factor) == (6, 1)
