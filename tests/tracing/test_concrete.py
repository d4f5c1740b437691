import collections
import re

import numpy as np
import pytest

import everflow as tf
from everflow._src.tracing.concrete import trace_with_specs


def descriptions(tf):
    Pair = collections.namedtuple("Pair", "a b")

    @tf.function
    def model(x, y=2, *args, z=None, **kwargs):
        return {"n": None, "o": x * kwargs["w"], "p": 3}

    arguments = tf.TensorSpec([None]), [tf.TensorSpec([], tf.int32, "given"), "s"], Pair(tf.constant(1), 2.0)
    concrete = model.get_concrete_function(*arguments, w=tf.Variable(1.0), z={"a": 1, "b": tf.constant(1.0)})
    plain = tf.function(lambda a, b=2: a * b).get_concrete_function(tf.ones([2]))
    return [
        *(str(plain), plain.pretty_printed_signature(False), str(plain.inputs), str(plain.outputs)),
        *(str(plain.structured_input_signature), str(concrete.structured_input_signature[0])),
        *(str(concrete.structured_outputs), str(concrete.output_shapes), str(concrete.output_dtypes)),
        *sorted(concrete.pretty_printed_signature().splitlines()),
    ]


def test_describes_itself_as_tensorflow_does(oracle):
    assert descriptions(tf) == oracle.run(descriptions)


@pytest.fixture
def scale():
    return tf.function(lambda a, b=2: a * b).get_concrete_function(tf.TensorSpec([None], name="vector"), 3)


def test_signature(scale):
    assert isinstance(scale, tf.types.experimental.ConcreteFunction)
    assert scale.structured_input_signature == ((tf.TensorSpec([None], name="vector"), 3), {})
    assert [tensor.name for tensor in scale.inputs + scale.outputs] == ["vector:0", "Identity:0"]
    assert "  b (POSITIONAL_OR_KEYWORD): Literal[3]\nOutput Type:" in str(scale)
    assert re.fullmatch(
        r"<ConcreteFunction \(a: TensorSpec.*, b: Literal\[3\]\) -> .* at 0x\w+>", repr(scale)
    )


def test_structured_and_flat_calls(scale):
    x = tf.constant([1.0])
    results = [scale(x), scale(x, 3), scale(a=x), scale(vector=x), scale([1]), scale(np.ones(1), b=3)]
    assert [result.numpy().tolist() for result in results] == [[3]] * 6
    add = tf.function(lambda pair: pair[0] + pair[1]).get_concrete_function([x, x])
    assert add([x, x]) == add(x, x) == add(pair=x, pair_1=x) == 2


@pytest.mark.parametrize(
    ("args", "kwargs", "kind", "message"),
    [
        ((), {}, TypeError, "missing a required argument: 'a'"),
        (([1.0], 4), {}, TypeError, r"`b`, expected Literal\[3\], got Literal\[4\]"),
        (([1.0], 3, 5), {}, TypeError, "takes 2 positional arguments, got 3"),
        (([1.0],), {"c": 1}, TypeError, "keyword arguments: c"),
        (("text",), {}, TypeError, "`a`, expected TensorSpec"),
        ((tf.constant([1]),), {}, tf.errors.InvalidArgumentError, "traced as float32.* got int32"),
        ((tf.constant(1.0),), {}, tf.errors.InvalidArgumentError, r"shape \(None,\), but got .* shape \(\)"),
    ],
)
def test_bad_calls(scale, args, kwargs, kind, message):
    with pytest.raises(kind, match=message):
        scale(*args, **kwargs)


def test_variables_and_captures():
    weight, frozen, table = tf.Variable(1.0), tf.Variable(2.0, trainable=False), tf.constant([1.0, 2.0])
    concrete = tf.function(lambda: weight * frozen * table).get_concrete_function()
    assert [v.ref() for v in concrete.variables] == [weight.ref(), frozen.ref()]
    assert [v.ref() for v in concrete.trainable_variables] == [weight.ref()]
    assert concrete.captured_inputs[-1] is table and len(concrete.inputs) == 3
    weight.assign(5.0)
    assert concrete().numpy().tolist() == [10, 20]


def test_trace_with_specs():
    concrete = trace_with_specs(lambda item: (item["x"] + 1, None), [{"x": tf.TensorSpec([None])}])
    assert concrete.output_specs == (tf.TensorSpec([None]), None)
    assert concrete.call_flat([tf.ones([1])]) == (2, None)


def test_output_shapes_and_dtypes_are_those_of_a_composite_s_components():
    concrete = tf.function(tf.sparse.from_dense).get_concrete_function(tf.TensorSpec([2, 3]))
    assert [shape.as_list() for shape in concrete.output_shapes] == [[None, 2], [None], [2]]
    assert list(concrete.output_dtypes) == [tf.int64, tf.float32, tf.int64]
