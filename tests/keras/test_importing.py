import importlib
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


def test_preprocessing_layers_recognise_a_ragged_tensor(keras):
    boxes = {"boxes": tf.ragged.constant([[[0.0, 0, 1, 1]], []]), "labels": tf.ragged.constant([[2], []])}
    data = {"images": np.zeros([2, 3, 3, 1], np.float32), "bounding_boxes": boxes}
    padded = keras.layers.MaxNumBoundingBoxes(2, bounding_box_format="xyxy")(data)["bounding_boxes"]
    assert padded["labels"].numpy().tolist() == [[2, -1], [-1, -1]]


def batch_sizes(tf):
    distribute = importlib.import_module(f"{tf.__name__}.python.data.experimental.ops.distribute")
    rows, zipped = tf.data.Dataset.range(9), tf.data.Dataset.zip
    datasets = [
        rows.batch(4, drop_remainder=True),
        rows.batch(4).take(2).prefetch(1),
        rows.batch(2).batch(3),
        zipped(rows.batch(2), rows.batch(2)),
        zipped(rows.batch(2), rows.batch(3)),
        rows.batch(4).map(lambda x: x[1:]),
    ]
    return [int(distribute.compute_batch_size(dataset)) for dataset in datasets]


def test_the_batch_size_of_a_dataset():
    assert batch_sizes(tf) == [4, 4, 3, 2, -1, -1]


def test_the_batch_size_of_a_dataset_is_that_of_tensorflow(oracle):
    assert batch_sizes(tf) == oracle.run(batch_sizes)


def test_a_reset_context_has_one_cpu_again():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    importlib.import_module("everflow.python.eager.context")._reset_context()
    assert len(tf.config.list_logical_devices("CPU")) == 1


def test_determinism_can_be_switched_off_again():
    config = importlib.import_module("everflow.python.framework.config")
    config.enable_op_determinism()
    config.disable_op_determinism()
    assert not config.is_op_determinism_enabled()


def gathered_shapes(tf):
    uniform = tf.RaggedTensor.from_tensor(tf.ones([3, 4, 2]), ragged_rank=2)
    return [tf.gather(uniform, indices).shape.as_list() for indices in ([2, 0], 1)]


def test_a_batch_of_uniform_ragged_rows_is_ragged():
    assert gathered_shapes(tf) == [[2, None, None], [4, None]]


def test_a_batch_of_uniform_ragged_rows_has_the_shape_of_tensorflow(oracle):
    assert gathered_shapes(tf) == oracle.run(gathered_shapes)


def test_a_traced_tensor_is_an_int_only_if_its_value_is_known():
    @tf.function(input_signature=[tf.TensorSpec([None, 2])], autograph=False)
    def last_axis(x):
        with pytest.raises(TypeError, match="not known while tracing"):
            int(tf.size(x))
        return int(tf.rank(x) - 1)

    assert last_axis(tf.ones([3, 2])) == 1
