"""The private paths by which libraries define composite tensors of their own."""

from everflow._src.autodiff.composites import CompositeTensorGradient
from everflow._src.core.composite import CompositeTensor, ValuesGradient
from everflow._src.core.encoding import BatchEncoder
from everflow._src.core.exports import export
from everflow._src.core.spec_registry import get_name, lookup, register
from everflow._src.core.specs import (
    BatchableTypeSpec,
    TypeSpec,
    VariableSpec,
    register_type_spec_from_value_converter,
    type_spec_from_value,
    without_variables,
)
from everflow._src.ops.extension.specs import BatchableExtensionTypeSpec, ExtensionTypeSpec
from everflow._src.ops.extension.types import (
    AnonymousExtensionType,
    BatchableExtensionType,
    ExtensionType,
    reinterpret,
)

export("python.framework.composite_tensor.CompositeTensor")(CompositeTensor)
export("python.framework.composite_tensor.convert_variables_to_tensors")(without_variables)
export("python.framework.composite_tensor_gradient.CompositeTensorGradient")(CompositeTensorGradient)
export("python.framework.composite_tensor_gradient.WithValuesCompositeTensorGradient")(ValuesGradient)
export("python.framework.extension_type.AnonymousExtensionType")(AnonymousExtensionType)
export("python.framework.extension_type.BatchableExtensionType")(BatchableExtensionType)
export("python.framework.extension_type.BatchableExtensionTypeSpec")(BatchableExtensionTypeSpec)
export("python.framework.extension_type.ExtensionType")(ExtensionType)
export("python.framework.extension_type.ExtensionTypeSpec")(ExtensionTypeSpec)
export("python.framework.extension_type.reinterpret")(reinterpret)
export("python.framework.type_spec.BatchableTypeSpec")(BatchableTypeSpec)
export("python.framework.type_spec.TypeSpec")(TypeSpec)
export("python.framework.type_spec.TypeSpecBatchEncoder")(BatchEncoder)
export("python.framework.type_spec.register_type_spec_from_value_converter")(
    register_type_spec_from_value_converter
)
export("python.framework.type_spec.type_spec_from_value")(type_spec_from_value)
export("python.framework.type_spec_registry.get_name")(get_name)
export("python.framework.type_spec_registry.lookup")(lookup)
export("python.framework.type_spec_registry.register")(register)
export("python.ops.resource_variable_ops.VariableSpec")(VariableSpec)
