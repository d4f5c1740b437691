import pickle

import numpy as np
import pytest

import everflow as tf
from support.processes import output_of


def test_keras_is_imported_on_first_use_and_by_any_name(keras):
    code = """
        import inspect, sys
        import everflow as tf
        inspect.unwrap(tf.keras), repr(tf.optimizers)
        print("keras" in sys.modules)
        dense = tf.keras.layers.Dense
        import everflow.keras.layers, tensorflow.keras.layers, keras
        from tensorflow.keras import layers
        from tensorflow.keras.preprocessing.sequence import pad_sequences
        modules = (everflow.keras.layers, tensorflow.keras.layers, keras.layers, layers)
        print({module.Dense for module in modules} == {dense})
        print(tf.optimizers.Adam is keras.optimizers.Adam, tf.keras.__version__ == keras.__version__)
    """
    assert output_of(code).split() == ["False", "True", "True", "True"]


@pytest.mark.parametrize(("legacy", "package"), [("0", "keras"), ("1", "tf_keras")])
def test_a_missing_package_is_named(legacy, package):
    code = f"""
        import sys
        sys.modules["{package}"] = None
        import everflow as tf
        for attempt in ("tf.keras.layers", "import everflow.keras.layers", "import everflow.compat.v1.keras"):
            try:
                exec(attempt)
            except ImportError as error:
                print(error.name, "`{package}`" in str(error))
    """
    assert output_of(code, TF_USE_LEGACY_KERAS=legacy).split() == [package, "True"] * 3


def test_the_layers_of_tensorflow_1_need_keras_2(keras):
    with pytest.raises(AttributeError, match="TF_USE_LEGACY_KERAS"):
        _ = tf.compat.v1.layers.dense


def test_the_classes_that_keras_knows_by_module_name_can_be_pickled():
    ragged = tf.ragged.constant([[1], [2, 3]])
    assert pickle.loads(pickle.dumps(ragged)).to_list() == [[1], [2, 3]]
    assert pickle.loads(pickle.dumps(tf.SparseTensor)) is tf.SparseTensor


def test_only_what_has_a_dtype_is_a_tensor():
    dataset = tf.data.Dataset.range(2)
    assert not any(map(tf.is_tensor, [dataset, iter(dataset), tf.experimental.Optional.from_value(1)]))
    assert all(map(tf.is_tensor, [tf.Variable(1), tf.ragged.constant([[1]]), tf.sparse.from_dense([1])]))


def test_the_shape_of_a_ragged_tensor_has_its_uniform_sizes():
    shape = tf.shape(tf.RaggedTensor.from_row_lengths(tf.zeros([3, 4]), [1, 2]))
    assert (int(shape[0]), int(shape[-1]), shape.rank) == (2, 4, 3)
    with pytest.raises(ValueError, match="not uniform"):
        shape[1]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_an_updated_slice_is_moved_to_fit(keras, jit_compile):
    @tf.function(jit_compile=jit_compile)
    def updated(x, start, update):
        with tf.GradientTape() as tape:
            tape.watch([x, update])
            y = keras.ops.slice_update(x, start, update)
        return y, *tape.gradient(y, [x, update], tf.constant([[1.0, 2, 3], [4, 5, 6]]))

    results = updated(tf.zeros([2, 3]), tf.constant([-1, 2]), tf.constant([[7.0, 8]]))
    wanted = [[[0, 7, 8], [0, 0, 0]], [[1, 0, 0], [4, 5, 6]], [[2, 3]]]
    assert [result.numpy().tolist() for result in results] == wanted


@pytest.mark.parametrize("stack", [(), (2,)])
def test_the_product_of_sparse_matrices(keras, stack):
    a, b = (
        np.random.default_rng(0).integers(-1, 2, (*stack, *shape)).astype("f") for shape in ((3, 4), (4, 5))
    )
    product = keras.ops.matmul(tf.sparse.from_dense(a), tf.sparse.from_dense(b))
    np.testing.assert_array_equal(tf.sparse.to_dense(product), a @ b)
