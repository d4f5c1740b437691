"""`tensorflow.python.framework`: composites, specs, and what is known of a tensor while tracing."""

import types
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.autodiff.composites import CompositeTensorGradient
from everflow._src.core.composite import CompositeTensor, ValuesGradient
from everflow._src.core.config import settings
from everflow._src.core.encoding import BatchEncoder
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape, as_shape
from everflow._src.core.spec_registry import classes_by_name, get_name, lookup, register, registered_name
from everflow._src.core.specs import (
    BatchableTypeSpec,
    TensorSpec,
    TypeSpec,
    register_type_spec_from_value_converter,
    type_spec_from_value,
    without_variables,
)
from everflow._src.core.static import static_items
from everflow._src.core.tensor import EagerTensor, SymbolicTensor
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
export("python.framework.type_spec_registry._NAME_TO_TYPE_SPEC")(classes_by_name)
export("python.framework.ops.EagerTensor")(EagerTensor)
export("python.framework.ops.SymbolicTensor", "__internal__.SymbolicTensor")(SymbolicTensor)
export("python.framework.tensor_shape.as_shape")(as_shape)
export("python.framework.tensor.DenseSpec", "python.framework.tensor_spec.DenseSpec")(TensorSpec)


def _forget_class(cls: type) -> str | None:
    name = registered_name(cls)
    classes_by_name.pop(name or "", None)
    return name


# TensorFlow keeps a second dict, from which libraries pop a class in order to register its name again.
names_by_class = export("python.framework.type_spec_registry._TYPE_SPEC_TO_NAME")(
    types.SimpleNamespace(pop=_forget_class)
)


@export("python.framework.config.disable_op_determinism")
def disable_op_determinism() -> None:
    """Undoes `tf.config.experimental.enable_op_determinism`."""
    settings.deterministic_ops = False


@export("python.framework.config.is_op_determinism_enabled")
def is_op_determinism_enabled() -> bool:
    """Whether `tf.config.experimental.enable_op_determinism` was called."""
    return settings.deterministic_ops


@export("python.framework.ops.convert_to_tensor_or_composite")
def convert_to_tensor_or_composite(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """A composite as it is, and anything else as a tensor."""
    if not isinstance(value, CompositeTensor):
        return tf.convert_to_tensor(value, dtype, name=name)
    own = getattr(value, "dtype", None)
    if dtype is not None and not tf.as_dtype(dtype).is_compatible_with(own):
        raise ValueError(f"Tensor conversion dtype mismatch: {dtype!r} was requested of a value of {own!r}.")
    return value


@export("python.framework.tensor_util.try_evaluate_constant")
def try_evaluate_constant(tensor: Any) -> Any:
    """The tensor's value if tracing knows it, otherwise None."""
    return tf.get_static_value(tensor)


@export("python.framework.tensor_util.constant_value_as_shape")
def constant_value_as_shape(tensor: Any) -> TensorShape:
    """The shape that an integer vector describes, as far as it is known. -1 stands for the unknown."""
    if isinstance(tensor, tf.Variable):
        return TensorShape(None).with_rank(tensor.shape.with_rank(1)[0])
    items = static_items(tensor)
    if tensor.shape.rank == 0 and items == [-1]:
        return TensorShape(None)
    tensor.shape.assert_has_rank(1)
    return TensorShape(items and [None if item is None or item < 0 else item for item in items])


@export("python.framework.tensor.BoundedTensorSpec", "python.framework.tensor_spec.BoundedTensorSpec")
class BoundedTensorSpec(TensorSpec):
    """A `TensorSpec` with the least and greatest values, which broadcast to its shape."""

    __slots__ = ("_maximum", "_minimum")

    def __init__(self, shape: Any, dtype: Any, minimum: Any, maximum: Any, name: str | None = None) -> None:
        super().__init__(shape, dtype, name)
        if minimum is None or maximum is None:
            raise ValueError("`minimum` and `maximum` can not be None.")
        self._minimum, self._maximum = (np.array(bound, self.dtype.numpy) for bound in (minimum, maximum))
        for bound in (self._minimum, self._maximum):
            tf.broadcast_static_shape(TensorShape(bound.shape), self.shape)
            bound.flags.writeable = False

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> "BoundedTensorSpec":
        dtype = tf.as_dtype(spec.dtype)
        bounds = getattr(spec, "minimum", dtype.min), getattr(spec, "maximum", dtype.max)
        return cls(spec.shape, dtype, *bounds, name or spec.name)

    @property
    def minimum(self) -> np.ndarray:
        return self._minimum

    @property
    def maximum(self) -> np.ndarray:
        return self._maximum

    def _serialize(self) -> tuple[Any, ...]:
        return (self.shape, self.dtype, self._minimum, self._maximum, self.name)

    def _without_tensor_names(self) -> Any:
        return BoundedTensorSpec(self.shape, self.dtype, self._minimum, self._maximum)

    def most_specific_common_supertype(self, others: Any) -> Any:
        """The bounds are kept only where all the specs have the same ones."""
        others = list(others)
        bounded = TypeSpec.most_specific_common_supertype(self, others)
        return bounded or TensorSpec.from_spec(self).most_specific_common_supertype(others)

    def __repr__(self) -> str:
        return f"Bounded{super().__repr__()[:-1]}, minimum={self._minimum!r}, maximum={self._maximum!r})"
