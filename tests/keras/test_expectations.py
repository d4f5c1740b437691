"""Small things that Keras and its own tests expect of TensorFlow."""

import importlib

import numpy as np
import pytest

import everflow as tf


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
