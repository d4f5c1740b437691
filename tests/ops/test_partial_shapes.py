"""Static shapes that survive an unknown batch size."""

import everflow as tf


def test_an_unknown_batch_leaves_the_other_sizes_known():
    def function(images, offsets, labels):
        return [tf.image.extract_glimpse(images, [3, 2], offsets), *tf.nn.ctc_unique_labels(labels)]

    specs = tf.TensorSpec([None, 9, 9, 4]), tf.TensorSpec([None, 2]), tf.TensorSpec([None, 5], tf.int32)
    outputs = tf.function(function).get_concrete_function(*specs).structured_outputs
    assert [y.shape.as_list() for y in outputs] == [[None, 3, 2, 4], [None, 5], [None, 5]]
