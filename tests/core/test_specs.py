import copy
import dataclasses
import pickle

import numpy as np
import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes


def specs(tf):
    shapes = [None, [], [2], [None], [3], [2, None]]
    named = [tf.TensorSpec([2], name="x"), tf.TensorSpec([2], name="y")]
    slices = [tf.IndexedSlicesSpec([None, 2]), tf.IndexedSlicesSpec([3, 2]), tf.IndexedSlicesSpec()]
    return [*map(tf.TensorSpec, shapes), tf.TensorSpec([2], tf.int32), *named, *slices]


def test_relations_are_tensorflows(oracle):
    relations = {
        "equal": lambda a, b: (a == b, a != b, hash(a) == hash(b) or a != b),
        "compatible": lambda a, b: a.is_compatible_with(b),
        "subtype": lambda a, b: a.is_subtype_of(b),
        "supertype": lambda a, b: a.most_specific_common_supertype([b]),
        "most specific": lambda a, b: a.most_specific_compatible_type(b),
    }
    assert_same_outcomes(
        oracle,
        lambda tf, name, a, b: relations[name](a, b),
        lambda tf: [list(relations), specs(tf), specs(tf)],
    )


def test_specs_of_values_are_tensorflows(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, value: tf.type_spec_from_value(value),
        lambda tf: [[1, [1.5, 2], "a", np.ones((2, 3)), tf.ones([2]), {"a": 1}]],
    )


def test_constructor_is_tensorflows(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, shape, dtype: tf.TensorSpec(shape, dtype),
        lambda tf: [[None, 3, (), [None, 0], [-1], "a"], ["int8", np.float64, bool, None, "nothing"]],
    )


def test_a_spec_describes_the_tensors_that_fit_it():
    spec = tf.TensorSpec([None, 3], name="x")
    assert repr(spec) == "TensorSpec(shape=(None, 3), dtype=tf.float32, name='x')"
    assert spec.is_compatible_with(tf.zeros([2, 3]))
    assert not spec.is_compatible_with(tf.zeros([2, 4]))
    assert not spec.is_compatible_with(tf.zeros([2, 3], tf.int32))
    assert tf.TensorSpec.from_tensor(tf.zeros([2, 3])).is_subtype_of(tf.TensorSpec([None, 3]))
    assert tf.TensorSpec.from_spec(spec, "y") == tf.TensorSpec([None, 3], name="y")


@pytest.mark.parametrize("spec", specs(tf), ids=repr)
def test_copies_and_pickles(spec):
    assert copy.deepcopy(spec) == pickle.loads(pickle.dumps(spec)) == spec


def test_indexed_slices_are_composite():
    slices = tf.IndexedSlices(tf.ones([2, 3]), tf.constant([1, 1]), tf.constant([2, 3]))
    doubled = tf.function(lambda x: tf.IndexedSlices(2 * x.values, x.indices, x.dense_shape))(slices)
    assert len(tf.nest.flatten(slices, expand_composites=True)) == 3
    assert tf.type_spec_from_value(slices).is_compatible_with(doubled)
    assert tf.convert_to_tensor(-doubled).numpy().tolist() == [[0, 0, 0], [-4, -4, -4]]
    with pytest.raises(ValueError, match="dense_shape"):
        tf.convert_to_tensor(tf.IndexedSlices(slices.values, slices.indices))


def test_cast_converts_what_is_no_tensor_and_refuses_what_does_not_fit():
    spec = tf.TensorSpec([None], tf.float64)
    tensor, ragged = spec.cast([1, 2], None), tf.ragged.constant([[1], []])
    assert (tensor.dtype, tensor.numpy().tolist()) == (tf.float64, [1, 2])
    assert spec.cast(tensor, None) is tensor
    assert tf.RaggedTensorSpec([2, None], tf.int32).cast(ragged, None) is ragged
    for other, value in ((spec, 1.0), (spec, tf.constant([1])), (tf.RaggedTensorSpec([2, None]), ragged)):
        with pytest.raises(TypeError, match="Can not cast"):
            other.cast(value, None)


def test_a_trace_type_gets_its_placeholders_from_specs():
    class Box:
        def __init__(self, content):
            self.content = content

        def __tf_tracing_type__(self, context):
            return BoxType(tf.type_spec_from_value(self.content))

    @dataclasses.dataclass(frozen=True)
    class BoxType(tf.types.experimental.TraceType):
        spec: tf.TypeSpec

        def is_subtype_of(self, other):
            return self == other

        def most_specific_common_supertype(self, others):
            return None

        def placeholder_value(self, placeholder_context):
            return Box(self.spec.placeholder_value(placeholder_context))

        def to_tensors(self, value):
            return self.spec.to_tensors(value.content)

        def flatten(self):
            return self.spec.flatten()

    total = tf.function(lambda box: tf.reduce_sum(box.content), autograph=False)
    contents = [tf.constant([1, 2]), tf.constant([3, 4]), tf.ragged.constant([[5], [6, 7]])]
    assert [int(total(Box(content))) for content in contents] == [3, 7, 18]
    assert total.experimental_get_tracing_count() == 2
    with pytest.raises(TypeError, match="must list it in `flatten`"):
        tf.TensorSpec([]).placeholder_value(None)
