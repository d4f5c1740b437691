"""The definition of an op, and the one function through which every call of it goes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.overloads import NotDense
from everflow._src.core.quiet import quiet_context
from everflow._src.core.signature import layout, parse_signature
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor, SymbolicTensor, Tensor, wrap

if TYPE_CHECKING:
    from everflow._src.core.graph import Node

Rule = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)

KERNEL_FAULTS = (ValueError, IndexError, MemoryError)
"""What a kernel raises for bad input. `kernel_error` turns these into TensorFlow's errors."""

registry: dict[str, Op] = {}


def no_gradient() -> None:
    """The gradient rule of an op through which, by definition, nothing flows."""


@dataclasses.dataclass(eq=False, repr=False)
class Op:
    """An op type with all its rules. `docs/architecture.md` explains each field."""

    name: str
    signature: str
    _: dataclasses.KW_ONLY
    types: Mapping[str, Collection[DType]] = dataclasses.field(default_factory=dict)
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    kernel: Rule | None = None
    numpy: Rule | None = None
    xla: Rule | None = None
    shape: Rule | None = None
    grad: Rule | Mapping[str, Rule] | None = None
    batch: Rule | None = None
    static: Collection[str] = ()
    stateful: bool = False
    reads_only: bool = False
    writes_files: bool | Callable[[Mapping[str, Any]], bool] = False
    reads_files: bool = False
    heavy: bool = False
    decodes: bool = False
    elementwise: bool = False
    allocates: bool = False
    moves: Collection[str] = ()
    known: Rule | None = None
    sparse_upstream: bool = False
    compiles: Callable[[Node], bool] | None = None
    specialize: Rule | None = None
    flops: Callable[[Node], float] | None = None

    def __post_init__(self) -> None:
        if registry.setdefault(self.name, self) is not self:
            raise ValueError(f"The op type {self.name} is defined twice.")
        self.inputs, self.outputs = parse_signature(self.signature)
        self.single_output = len(self.outputs) == 1 and not self.outputs[0].is_list
        self.has_several_lists = any(sum(a.is_list for a in side) > 1 for side in (self.inputs, self.outputs))
        # Output dtypes by input dtypes, for calls in which no attribute has a say in them.
        self._output_dtypes: dict[Any, tuple[DType, ...]] = {}
        # For `on_pair`: the kernel and its result's dtype, by the dtype of both inputs.
        self._pair_kernels: dict[DType, tuple[Rule, DType]] = {}
        bound = {name for a in self.inputs for name in (a.type_attr, a.count_attr, a.types_attr)}
        self._typing_attrs = sorted(
            {name for a in self.outputs for name in (a.type_attr, a.count_attr, a.types_attr) if name} - bound
        )

    def rule(self, field: str) -> Callable[[RuleT], RuleT]:
        """A decorator that sets one of the rules, for those that read better below the op."""

        def attach(function: RuleT) -> RuleT:
            setattr(self, field, function)
            return function

        return attach

    def may_write_files(self, attrs: Mapping[str, Any]) -> bool:
        """Whether a call with these attributes can create, change or delete a file."""
        rule = self.writes_files
        return rule if isinstance(rule, bool) else rule({**self.defaults, **attrs})

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        """Applies the op: a tensor for one output, None for none, otherwise a tuple."""
        if self.defaults:
            attrs = {**self.defaults, **attrs}
        for tensor in inputs:
            if type(tensor) is not EagerTensor:
                try:
                    inputs = self._converted(inputs, attrs)
                except NotDense as refusal:
                    if not self.elementwise:
                        raise
                    return refusal.mapped(self.name, functools.partial(self, name=name, **attrs), inputs)
                break
        handler = state.handler
        outputs = self.execute(inputs, attrs) if handler is None else handler.apply(self, inputs, attrs, name)
        for recorder in state.recorders:
            recorder.record(self, inputs, attrs, outputs)
        return outputs[0] if self.single_output else tuple(outputs) or None

    def on_pair(self, x: Any, y: Any, name: str | None = None) -> Any:
        """`self(x, y)` for the operators: in half the time, once these dtypes have passed the checks."""
        if type(x) is EagerTensor and type(y) is EagerTensor and state.handler is None:
            known = self._pair_kernels.get(x.dtype)
            if known is not None and y.dtype is x.dtype:
                result = EagerTensor()
                kernel, result.dtype = known
                result._mark = 0
                try:
                    result._value = quiet_context().run(kernel, x._value, y._value)
                except KERNEL_FAULTS as fault:
                    raise kernel_error(self, fault, (x, y), {}) from None
                for recorder in state.recorders:
                    recorder.record(self, (x, y), {}, (result,))
                return result
        return self(x, y, name=name)

    def execute(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[EagerTensor]:
        """Runs the NumPy kernel now."""
        key: tuple[Any, ...]
        values: Sequence[Any]
        try:
            # Spelled out for one and two inputs, where a comprehension would double the cost of the call.
            if len(inputs) == 2:
                x, y = inputs
                key, values = (x.dtype, y.dtype), (x._value, y._value)
            elif len(inputs) == 1:
                (x,) = inputs
                key, values = (x.dtype,), (x._value,)
            else:
                key, values = tuple([x.dtype for x in inputs]), [x._value for x in inputs]
        except AttributeError:
            raise out_of_scope(next(x for x in inputs if isinstance(x, SymbolicTensor))) from None
        if self._typing_attrs:
            key = (*key, *[attrs[name] for name in self._typing_attrs])
        kinds = self._output_dtypes.get(key)
        if kinds is None:
            kinds = self._checked_eagerly(key, inputs, attrs)
        try:
            run, kernel = quiet_context().run, self.host_kernel
            result = run(kernel, *values, **attrs) if attrs else run(kernel, *values)
        except KERNEL_FAULTS as fault:
            raise kernel_error(self, fault, inputs, attrs) from None
        if self.single_output and kinds[0] is not dtypes.string:
            tensor = EagerTensor()
            tensor._value, tensor.dtype, tensor._mark = result, kinds[0], 0
            return (tensor,)
        results = (result,) if self.single_output else result or ()
        return [wrap(as_value(item, kind), kind) for item, kind in zip(results, kinds, strict=True)]

    @functools.cached_property
    def host_kernel(self) -> Rule:
        """The kernel on NumPy values: `(*values, **attrs)` to one value, or to a sequence of them."""
        if self.numpy is not None:
            return self.numpy
        if self.kernel is None:
            raise errors.fail(errors.UnimplementedError, f"{self.name} has no kernel, so it cannot run.")
        return functools.partial(self.kernel, np)

    def _checked_eagerly(
        self, key: Any, inputs: Sequence[Tensor], attrs: dict[str, Any]
    ) -> tuple[DType, ...]:
        try:
            kinds = self.output_dtypes(inputs, attrs)
        except TypeError as error:
            raise errors.fail(errors.InvalidArgumentError, str(error)) from None
        if len(self._output_dtypes) < 1024:  # list arguments make the keys unbounded
            self._output_dtypes[key] = kinds
        if len(key) == 2 and key[0] is key[1] and self.single_output and kinds[0].size and not attrs:
            self._pair_kernels[key[0]] = self.host_kernel, kinds[0]
        return kinds

    def type_attrs(self, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that the inputs imply, such as `T` and `N`. Raises TypeError where they clash."""
        found: dict[str, Any] = {}
        for argument, span in zip(self.inputs, layout(self.inputs, len(inputs), attrs), strict=True):
            if argument.types_attr:
                found[argument.types_attr] = tuple(inputs[i].dtype for i in span)
                continue
            if argument.count_attr:
                found[argument.count_attr] = len(span)
            for i in span:
                wanted = argument.dtype or found.setdefault(argument.type_attr or "", inputs[i].dtype)
                if inputs[i].dtype is not wanted:
                    raise TypeError(
                        f"cannot compute {self.name}: input #{i} (`{argument.name}`) was expected to be a "
                        f"{wanted.name} tensor but is a {inputs[i].dtype.name} tensor. Use `tf.cast`."
                    )
        return found

    def output_dtypes(self, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> tuple[DType, ...]:
        """Checks the dtypes of a call, raising TypeError, and gives those of its outputs."""
        known = {**attrs, **self.type_attrs(inputs, attrs)}
        for name, allowed in self.types.items():
            if name in known and known[name] not in allowed:
                names = ", ".join(sorted(dtype.name for dtype in allowed))
                raise TypeError(
                    f"{self.name}: value for attr '{name}' of {known[name].name} is not in the list of "
                    f"allowed values: {names}."
                )
        kinds: list[DType] = []
        for argument in self.outputs:
            if argument.types_attr:
                kinds += known[argument.types_attr]
            else:
                count = known[argument.count_attr] if argument.count_attr else 1
                kinds += [argument.dtype or known[argument.type_attr or ""]] * count
        return tuple(kinds)

    def positions(self, names: Collection[str], count: int, attrs: Mapping[str, Any]) -> list[int]:
        """Where the named arguments lie among `count` flat inputs."""
        spans = zip(self.inputs, layout(self.inputs, count, attrs), strict=True)
        return [i for argument, span in spans if argument.name in names for i in span]

    @functools.cached_property
    def _fixed_arguments(self) -> Sequence[Any] | None:
        return None if any(argument.is_list for argument in self.inputs) else self.inputs

    def _converted(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> tuple[Any, ...]:
        """The inputs as tensors. A plain value takes the dtype of the tensors that share its type."""
        arguments = self._fixed_arguments
        if arguments is None:
            spans = layout(self.inputs, len(inputs), attrs)
            arguments = [argument for argument, span in zip(self.inputs, spans, strict=True) for _ in span]
        hints: dict[str | None, DType] = {}
        for argument, value in zip(arguments, inputs, strict=True):
            dtype = getattr(value, "dtype", None)
            if type(dtype) is DType:
                hints.setdefault(argument.type_attr, dtype)
        converted: list[Any] = []
        for argument, value in zip(arguments, inputs, strict=False):
            if not isinstance(value, Tensor):
                type_attr = argument.type_attr
                hint = argument.dtype or (hints.get(type_attr) if type_attr else None)
                given, value = value, convert_to_tensor(value, None, hint)
                if value.dtype is not hint and type_attr in hints and _misfits(given, hint, converted):
                    value = convert_to_tensor(given, hint)  # raises TypeError
                if hint is None and type_attr:
                    value = self._as_index_if_empty(value, type_attr)
                    hints[type_attr] = value.dtype
            converted.append(value)
        return tuple(converted)

    def _as_index_if_empty(self, tensor: Tensor, type_attr: str) -> Tensor:
        """An empty list is float32 by default, but means no indices where only indices are allowed."""
        if tensor.dtype is dtypes.float32 and tensor.shape.num_elements() == 0:
            allowed = self.types.get(type_attr)
            if allowed and dtypes.float32 not in allowed and dtypes.int32 in allowed:
                return convert_to_tensor(np.zeros(tuple(tensor.shape), np.int32))
        return tensor


def _misfits(given: Any, wanted: DType | None, earlier: Sequence[Tensor]) -> bool:
    """Whether `given` is a Python value that comes after an input of the dtype that it could not take."""
    return type(given) in (bool, int, float, list, tuple) and any(x.dtype is wanted for x in earlier)


def as_value(result: Any, dtype: DType) -> Any:
    """A kernel's result as a tensor's value. Indexing an array of strings leaves bare bytes."""
    if dtype is dtypes.string and not isinstance(result, np.ndarray):
        return np.array(result, object)
    return result


def kernel_error(
    op: Op, fault: Exception, inputs: Sequence[Tensor], attrs: Mapping[str, Any]
) -> errors.OpError:
    """TensorFlow's error for a kernel's fault, in the words of the shape rule if that sees it too."""
    if isinstance(fault, MemoryError):
        return errors.fail(errors.ResourceExhaustedError, f"{op.name}: out of memory. {fault}")
    try:
        if op.shape is not None:
            op.shape(*inputs, **attrs)
    except ValueError as explained:
        fault = explained
    except (IndexError, TypeError):
        pass  # the inputs are too odd for the rule; the kernel's own words stand
    return errors.fail(errors.InvalidArgumentError, f"{op.name}: {fault}")


def out_of_scope(tensor: SymbolicTensor) -> TypeError:
    return TypeError(
        f"{tensor!r} is out of scope and cannot be used here. It was made while tracing "
        f"`{tensor.graph.name}`{tensor.op.where()}, and has no value outside that trace. "
        "Return it from the function, or keep it in a `tf.Variable`."
    )
