"""`tensorflow.core`: the messages that have no public name."""

from everflow._src.core.exports import export
from everflow._src.protos.messages import (
    BoundedTensorSpecProto,
    SavedModel,
    SignatureDef,
    StructuredValue,
    TensorProto,
    TensorShapeProto,
    TensorSpecProto,
    TrackableObjectGraph,
    TypeSpecProto,
)

export("core.framework.tensor_pb2.TensorProto")(TensorProto)
export("core.framework.tensor_shape_pb2.TensorShapeProto")(TensorShapeProto)
export("core.protobuf.meta_graph_pb2.SignatureDef")(SignatureDef)
export("core.protobuf.saved_model_pb2.SavedModel")(SavedModel)
export("core.protobuf.struct_pb2.BoundedTensorSpecProto")(BoundedTensorSpecProto)
export("core.protobuf.struct_pb2.StructuredValue")(StructuredValue)
export("core.protobuf.struct_pb2.TensorSpecProto")(TensorSpecProto)
export("core.protobuf.struct_pb2.TypeSpecProto")(TypeSpecProto)
export("core.protobuf.trackable_object_graph_pb2.TrackableObjectGraph")(TrackableObjectGraph)
