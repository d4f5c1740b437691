"""What libraries import or test their arguments against, for features that everflow does not have."""

from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export


@export(
    "core.protobuf.cluster_pb2._find",
    "python.autograph.converters.break_statements._find",
    "python.autograph.converters.continue_statements._find",
    "python.autograph.converters.return_statements._find",
    "python.autograph.core.converter._find",
    "python.autograph.pyct.anno._find",
    "python.autograph.pyct.common_transformers.anf._find",
    "python.autograph.pyct.inspect_utils._find",
    "python.autograph.pyct.loader._find",
    "python.autograph.pyct.naming._find",
    "python.autograph.pyct.parser._find",
    "python.autograph.pyct.qual_names._find",
    "python.autograph.pyct.static_analysis.activity._find",
    "python.autograph.pyct.templates._find",
    "python.distribute.distribute_utils._find",
    "python.distribute.input_ops._find",
    "python.ops.gen_resource_variable_ops._find",
)
def find_nothing(name: str) -> None:
    """These modules can be imported, and each name in them is reported as missing when it is used."""


class _Absent:
    """A class that has no instances. Its docstring is the error."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise errors.fail(errors.UnimplementedError, str(self.__doc__))


@export(
    "compat.v1.distribute.MirroredStrategy",
    "compat.v1.distribute.OneDeviceStrategy",
    "compat.v1.distribute.experimental.CentralStorageStrategy",
    "compat.v1.distribute.experimental.MultiWorkerMirroredStrategy",
    "compat.v1.distribute.experimental.ParameterServerStrategy",
    "compat.v1.distribute.experimental.TPUStrategy",
)
class StrategyV1(_Absent):
    """The strategies of `tf.compat.v1.distribute` are not implemented. Use those of `tf.distribute`."""


@export("distribute.ParameterServerStrategy", "distribute.experimental.ParameterServerStrategy")
class ParameterServerStrategy(_Absent):
    """`tf.distribute.ParameterServerStrategy` is not implemented."""


@export("distribute.experimental.coordinator.RemoteValue")
class RemoteValue(_Absent):
    """The remote values of `ParameterServerStrategy` are not implemented."""


@export("experimental.dtensor.DTensorDataset", "experimental.dtensor.DVariable")
class DTensor(_Absent):
    """DTensor is not implemented."""


@export("__internal__.distribute.ShardedVariable")
class ShardedVariable(_Absent):
    """The sharded variables of `ParameterServerStrategy` are not implemented."""


@export(
    "python.data.ops.from_generator_op._GeneratorDataset",
    "python.data.ops.from_sparse_tensor_slices_op._SparseTensorSliceDataset",
    "python.data.ops.from_tensor_slices_op._TensorSliceDataset",
    "python.data.ops.from_tensors_op._TensorDataset",
    "python.data.ops.range_op._RangeDataset",
)
class SourceDataset(_Absent):
    """Sources of data have no classes of their own. Use the methods of `tf.data.Dataset`."""
