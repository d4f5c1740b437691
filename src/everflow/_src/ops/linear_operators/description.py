"""What an operator knows without computing: its dtype, hints, shape and parameters."""

from __future__ import annotations

import abc
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dimension import Dimension
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor
from everflow._src.ops import scopes
from everflow._src.ops.linear_operators.hints import Hint, settled
from everflow._src.ops.linear_operators.indexing import BatchIndex
from everflow._src.ops.linear_operators.spec import OperatorGradient, spec_class
from everflow._src.ops.modules import Module
from everflow._src.ops.variables import Variable


def _sizes(known: Any) -> Any:
    return convert_to_tensor(known, dtypes.int32)


class Described(Module, CompositeTensor, metaclass=abc.ABCMeta):
    """The half of `LinearOperator` that does no algebra."""

    __composite_gradient__ = OperatorGradient()
    is_tensor_like = False

    def __init__(
        self,
        dtype: Any,
        graph_parents: Any = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        # Module's constructor is left out: it would refuse names that an operator may have.
        if is_positive_definite:
            is_non_singular = settled("A positive definite matrix", "is_non_singular", is_non_singular, True)
        if is_non_singular or is_self_adjoint:
            is_square = settled("A non-singular or self-adjoint matrix", "is_square", is_square, True)
        for index, parent in enumerate(graph_parents or ()):
            if not tf.is_tensor(parent) and not isinstance(parent, Module):
                raise ValueError(f"Graph parent item {index} is not a Tensor: {parent!r}.")
        vars(self).update(
            _dtype=dtype and dtypes.as_dtype(dtype),
            _graph_parents=list(graph_parents or ()),
            _is_non_singular=is_non_singular,
            _is_self_adjoint=is_self_adjoint,
            _is_positive_definite=is_positive_definite,
            _is_square_set_or_implied_by_hints=is_square,
            _name=name or type(self).__name__,
            _parameters=parameters,
        )

    _dtype: Any
    _graph_parents: list[Any]
    _is_non_singular: Hint
    _is_self_adjoint: Hint
    _is_positive_definite: Hint
    _is_square_set_or_implied_by_hints: Hint
    _parameters: Any

    def _name_scope(self, name: str | None = None) -> scopes.name_scope:  # type: ignore[override]
        return scopes.name_scope(self.name if name is None else f"{self.name}/{name}")

    @property
    def name_scope(self) -> scopes.name_scope:
        return self._name_scope()

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments that the constructor was given."""
        if self._parameters is None:
            raise TypeError(f"{type(self).__name__} gave no `parameters` to `LinearOperator.__init__`.")
        return dict(self._parameters)

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def graph_parents(self) -> list[Any]:
        return self._graph_parents

    @property
    def is_non_singular(self) -> Hint:
        return self._is_non_singular

    @property
    def is_self_adjoint(self) -> Hint:
        return self._is_self_adjoint

    @property
    def is_positive_definite(self) -> Hint:
        return self._is_positive_definite

    @property
    def is_square(self) -> Hint:
        """The hint if there is one, otherwise what the static shape tells."""
        hint = self._is_square_set_or_implied_by_hints
        if hint:
            return hint
        shown: Hint = self.range_dimension == self.domain_dimension
        if shown and hint is False:
            raise ValueError(
                f"The hint is_square=False was given, but the operator was square: {self.shape}."
            )
        return shown if hint is None else hint

    @abc.abstractmethod
    def _shape(self) -> TensorShape:
        raise NotImplementedError(f"{type(self).__name__} does not implement `_shape`.")

    def _shape_tensor(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement `_shape_tensor`.")

    @property
    def shape(self) -> TensorShape:
        """The static shape of the batch of matrices."""
        return self._shape()

    @property
    def batch_shape(self) -> TensorShape:
        return self.shape[:-2]

    @property
    def tensor_rank(self) -> int | None:
        return self.shape.rank

    @property
    def range_dimension(self) -> Dimension:
        """The number of rows."""
        return Dimension(self.shape[-2])

    @property
    def domain_dimension(self) -> Dimension:
        """The number of columns."""
        return Dimension(self.shape[-1])

    def shape_tensor(self, name: str = "shape_tensor") -> Any:
        with self._name_scope(name):
            shape = self.shape
            return _sizes(shape) if shape.is_fully_defined() else self._shape_tensor()

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Any:
        with self._name_scope(name):
            return self._batch_shape_tensor()

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Any:
        with self._name_scope(name):
            return self._tensor_rank_tensor()

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Any:
        with self._name_scope(name):
            return self._range_dimension_tensor()

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Any:
        with self._name_scope(name):
            return self._domain_dimension_tensor()

    def _part_of_shape(self, key: Any, shape: Any) -> Any:
        """Subclasses pass `shape` where they have it already, to spare reading their variables again."""
        known = self.shape[key]
        if TensorShape([known] if isinstance(key, int) else known).is_fully_defined():
            return _sizes(known)
        return (self.shape_tensor() if shape is None else shape)[key]

    def _batch_shape_tensor(self, shape: Any = None) -> Any:
        return self._part_of_shape(slice(-2), shape)

    def _range_dimension_tensor(self, shape: Any = None) -> Any:
        return self._part_of_shape(-2, shape)

    def _domain_dimension_tensor(self, shape: Any = None) -> Any:
        return self._part_of_shape(-1, shape)

    def _tensor_rank_tensor(self, shape: Any = None) -> Any:
        if self.tensor_rank is not None:
            return _sizes(self.tensor_rank)
        return tf.size(self.shape_tensor() if shape is None else shape)

    @property
    def _composite_tensor_fields(self) -> tuple[str, ...]:
        """The constructor's parameters that, with the hints, make this operator again."""
        return tuple(name for name in self.parameters if name != "name")

    @property
    def _composite_tensor_prefer_static_fields(self) -> tuple[str, ...]:
        """Those of the fields that are sizes, and so belong in the spec wherever they are known."""
        return ()

    @property
    def _type_spec(self) -> Any:
        return spec_class(type(self)).from_operator(self)

    def _convert_variables_to_tensors(self) -> Any:
        def read(leaf: Any) -> Any:
            return convert_to_tensor(leaf) if isinstance(leaf, Variable) else leaf

        return nest.map_structure(read, self, expand_composites=True)

    @property
    def _experimental_parameter_ndims_to_matrix_ndims(self) -> Any:
        """For each parameter that has batch axes, how many axes follow them; 0 for an operator."""
        return {}

    def __getitem__(self, slices: Any) -> Any:
        """The operator of some of the batch. The index does not reach the two axes of the matrices."""
        key = tuple(slices) if isinstance(slices, tuple | list) else (slices,)
        if len(key) == 1 and key[0] is Ellipsis:
            return type(self)(**self.parameters)
        return self._indexed(BatchIndex(self, key))

    def _indexed(self, index: Any) -> Any:
        ranks, parameters = self._experimental_parameter_ndims_to_matrix_ndims, self.parameters
        if not ranks:
            raise NotImplementedError(
                f"To be indexed, {type(self).__name__} needs `_experimental_parameter_ndims_to_matrix_ndims`."
            )
        for name in ranks:
            if parameters.get(name) is not None:
                parameters[name] = index.apply(getattr(self, name), ranks[name])
        return type(self)(**parameters)
