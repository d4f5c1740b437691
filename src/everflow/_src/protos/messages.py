"""The classes of the messages in `schema/`. Importing this module imports protobuf.

They are built from a committed descriptor set (`tools/generate_protos.py`) and not from generated
Python, which would tie them to one protobuf release. They live in a pool of their own, because
TensorFlow registers the same names in the default pool.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from everflow._src.core import errors
from everflow._src.core.exports import export


def _load_pool() -> descriptor_pool.DescriptorPool:
    serialized = resources.files("everflow._src.protos").joinpath("descriptors.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(serialized).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


POOL = _load_pool()


def _build_class(descriptor: Any) -> Any:
    message_class: Any = message_factory.GetMessageClass(descriptor)
    message_class.__module__ = __name__  # Where pickle looks for it.
    message_class.__doc__ = f"The protocol buffer message `{descriptor.full_name}`."
    for nested in descriptor.nested_types:
        setattr(message_class, nested.name, _build_class(nested))
    return message_class


def _message(name: str) -> Any:
    return _build_class(POOL.FindMessageTypeByName(f"tensorflow.{name}"))


def parse(message_class: Any, data: bytes, source: str) -> Any:
    """Parses stored bytes, raising a DataLossError that names their `source` if they are malformed."""
    try:
        return message_class.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise errors.fail(
            errors.DataLossError, f"{source} is not a valid {message_class.__name__}"
        ) from error


BytesList: Any = export("train.BytesList")(_message("BytesList"))
FloatList: Any = export("train.FloatList")(_message("FloatList"))
Int64List: Any = export("train.Int64List")(_message("Int64List"))
Feature: Any = export("train.Feature")(_message("Feature"))
Features: Any = export("train.Features")(_message("Features"))
FeatureList: Any = export("train.FeatureList")(_message("FeatureList"))
FeatureLists: Any = export("train.FeatureLists")(_message("FeatureLists"))
Example: Any = export("train.Example")(_message("Example"))
SequenceExample: Any = export("train.SequenceExample")(_message("SequenceExample"))

TensorShapeProto: Any = _message("TensorShapeProto")
TensorProto: Any = _message("TensorProto")
VariantTensorDataProto: Any = _message("VariantTensorDataProto")

StructuredValue: Any = _message("StructuredValue")
NoneValue: Any = _message("NoneValue")
ListValue: Any = _message("ListValue")
TupleValue: Any = _message("TupleValue")
DictValue: Any = _message("DictValue")
PairValue: Any = _message("PairValue")
NamedTupleValue: Any = _message("NamedTupleValue")
TensorSpecProto: Any = _message("TensorSpecProto")
BoundedTensorSpecProto: Any = _message("BoundedTensorSpecProto")
TypeSpecProto: Any = _message("TypeSpecProto")

DatasetOptions: Any = _message("data.Options")
SnapshotRecord: Any = _message("data.experimental.SnapshotRecord")
SnapshotMetadataRecord: Any = _message("data.experimental.SnapshotMetadataRecord")
TensorMetadata: Any = _message("data.experimental.TensorMetadata")
SnapshotTensorMetadata: Any = _message("data.experimental.SnapshotTensorMetadata")
DistributedSnapshotMetadata: Any = _message("data.experimental.DistributedSnapshotMetadata")
StatusProto: Any = _message("StatusProto")

BundleHeaderProto: Any = _message("BundleHeaderProto")
BundleEntryProto: Any = _message("BundleEntryProto")
TensorSliceProto: Any = _message("TensorSliceProto")
VersionDef: Any = _message("VersionDef")

TrackableObjectGraph: Any = _message("TrackableObjectGraph")
CheckpointState: Any = _message("CheckpointState")

ConfigProto: Any = _message("ConfigProto")
GPUOptions: Any = _message("GPUOptions")
GraphOptions: Any = _message("GraphOptions")
OptimizerOptions: Any = _message("OptimizerOptions")

GraphDef: Any = _message("GraphDef")
NodeDef: Any = _message("NodeDef")
AttrValue: Any = _message("AttrValue")
NameAttrList: Any = _message("NameAttrList")
OpDef: Any = _message("OpDef")
OpList: Any = _message("OpList")
FunctionDef: Any = _message("FunctionDef")
FunctionDefLibrary: Any = _message("FunctionDefLibrary")
GradientDef: Any = _message("GradientDef")
RegisteredGradient: Any = _message("RegisteredGradient")
VariableDef: Any = _message("VariableDef")
SaveSliceInfoDef: Any = _message("SaveSliceInfoDef")
SaverDef: Any = _message("SaverDef")
QueueRunnerDef: Any = _message("QueueRunnerDef")
MetaGraphDef: Any = _message("MetaGraphDef")
CollectionDef: Any = _message("CollectionDef")
TensorInfo: Any = _message("TensorInfo")
SignatureDef: Any = _message("SignatureDef")
AssetFileDef: Any = _message("AssetFileDef")
SavedModel: Any = _message("SavedModel")
SavedObjectGraph: Any = _message("SavedObjectGraph")
SavedObject: Any = _message("SavedObject")
SavedConcreteFunction: Any = _message("SavedConcreteFunction")
FunctionSpec: Any = _message("FunctionSpec")
FingerprintDef: Any = _message("FingerprintDef")

Event: Any = export("compat.v1.Event", "compat.v1.summary.Event")(_message("Event"))
Summary: Any = export("compat.v1.Summary", "compat.v1.summary.Summary")(_message("Summary"))
SummaryMetadata: Any = export("compat.v1.SummaryMetadata")(_message("SummaryMetadata"))
SessionLog: Any = _message("SessionLog")
HistogramProto: Any = export("compat.v1.HistogramProto")(_message("HistogramProto"))

JobDef: Any = export("train.JobDef")(_message("JobDef"))
ClusterDef: Any = export("train.ClusterDef")(_message("ClusterDef"))
ServerDef: Any = export("train.ServerDef")(_message("ServerDef"))
