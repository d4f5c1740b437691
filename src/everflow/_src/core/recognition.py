"""The classes and module names by which libraries know TensorFlow's types without importing it.

Keras looks through a value's classes for a given name whose module has "tensorflow.python." in it.
"""

# Real modules, so that pickle finds the classes that claim to be from them.
COMPOSITES_MODULE = "everflow._src.compat.tensorflow.python.composites"
# Keras's preprocessing layers also look for "ragged_tensor.RaggedTensor" in the text of a value's type.
RAGGED_MODULE = "everflow._src.compat.tensorflow.python.ragged_tensor"


class Tensor:
    """The base of whatever stands for a dense tensor: tensors, variables and the weights of Keras."""

    __module__ = "everflow._src.compat.tensorflow.python.types"
    __slots__ = ()


class DatasetV2:
    """A base of `tf.data.Dataset`."""

    __module__ = "everflow._src.compat.tensorflow.python.data"
    __slots__ = ()


class DistributedDataset:
    """A base of `tf.distribute.DistributedDataset`."""

    __module__ = "everflow._src.compat.tensorflow.python.data"
    __slots__ = ()
