"""The functions of a loaded model. Their graphs are imported when they are first needed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from everflow._src.core import errors, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.specs import TensorSpec, TypeSpec, VariableSpec
from everflow._src.core.state import init_scope
from everflow._src.core.tensor import Tensor
from everflow._src.ops.variables import Variable
from everflow._src.saving import structures
from everflow._src.saving.graph_import import boxes
from everflow._src.saving.graph_import.elements import note_specs
from everflow._src.saving.graph_import.variables import unset_variable
from everflow._src.tracing import results
from everflow._src.tracing.concrete import ConcreteFunction, call_type
from everflow._src.tracing.function import Function, Options
from everflow._src.tracing.parameters import Call, Parameters
from everflow._src.tracing.trace_type import Describer

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_JIT_COMPILE = {1: True, 2: False}
_TRACED_FIELDS = ("graph", "signature", "output_specs", "pack", "captured", "run", "_parameters", "_keywords")

_importing = threading.RLock()


def python_signature(spec: Any) -> inspect.Signature:
    """The parameters that a FunctionSpec describes."""
    if not spec.HasField("fullargspec"):
        return _ANY_ARGUMENTS
    stored = {pair.key: pair.value for pair in spec.fullargspec.named_tuple_value.values}

    def field(name: str) -> Any:
        return structures.decode(stored[name]) if name in stored else None

    names, defaults = list(field("args") or ())[int(spec.is_method) :], field("defaults") or ()
    known = dict(zip(reversed(names), reversed(defaults), strict=False)) | (field("kwonlydefaults") or {})
    kinds = [
        *((name, Parameter.POSITIONAL_OR_KEYWORD) for name in names),
        (field("varargs"), Parameter.VAR_POSITIONAL),
        *((name, Parameter.KEYWORD_ONLY) for name in field("kwonlyargs") or ()),
        (field("varkw"), Parameter.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [Parameter(name, kind, default=known.get(name, Parameter.empty)) for name, kind in kinds if name]
    )


def _with_signature(function: Callable[..., Any], name: str, signature: inspect.Signature) -> Any:
    def restored(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    restored.__name__ = restored.__qualname__ = name
    restored.__signature__ = signature  # type: ignore[attr-defined]
    return restored


class LoadedFunction(ConcreteFunction):
    """A concrete function whose graph comes from a file.

    `describe()` gives its `(args, kwargs)` and its results as specs, and `apply` maps the flat
    tensors of the one to those of the other.
    """

    def __init__(
        self, name: str, describe: Callable[[], tuple[Any, Any]], apply: Callable[[list[Any]], Sequence[Any]]
    ) -> None:
        self.name = name.encode()
        self._describe = functools.cache(describe)
        self._apply = apply
        self._is_importing = False
        self.python_signature = _ANY_ARGUMENTS
        self.argument_names: Sequence[str] = ()
        self.jit_compile: bool | None = None

    def __getattr__(self, field: str) -> Any:
        if field == "structured_input_signature":
            return self._describe()[0]
        if field == "structured_outputs":
            return self._describe()[1]
        if field not in _TRACED_FIELDS:
            raise AttributeError(f"A concrete function has no attribute {field!r}.")
        with _importing:
            if field not in vars(self):
                self._import()
        return vars(self)[field]

    def _import(self) -> None:
        name = self.name.decode()
        if self._is_importing:
            raise ValueError(f"The function {name!r} needs its own result.")
        inputs, outputs = self._describe()
        args, kwargs = _with_stand_ins(inputs)

        def body(*args: Any, **kwargs: Any) -> Any:
            given = nest.flatten(parameters.bind(args, kwargs).values)
            tensors = _flat_tensors(list(map(boxes.stored_argument, given)))
            if len(tensors) != len(order):
                raise ValueError(f"The arguments of the function {name!r} do not fit its signature.")
            return _packed(outputs, self._apply([tensors[i] for i in order]))

        parameters = Parameters(_with_signature(body, name, self.python_signature), name)
        call = parameters.bind(tuple(args), kwargs)
        order = self._stored_order(parameters)
        describer = Describer(allow_specs=True)
        self._is_importing = True
        try:
            with init_scope():
                traced = ConcreteFunction(
                    body, parameters, call, call_type(call, describer), describer.tensors, self.jit_compile
                )
        finally:
            self._is_importing = False
        for position, keyword in zip(order, self.argument_names, strict=False):
            traced.graph.arguments[position].op.name = keyword
        vars(self).update({field: getattr(traced, field) for field in _TRACED_FIELDS})

    def _stored_order(self, parameters: Parameters) -> list[int]:
        """For each input of the stored function, its place among the tensors of a call in standard form."""
        count = 0
        variables: dict[Any, _Inputs] = {}

        def numbered(leaf: Any) -> Any:
            nonlocal count
            if isinstance(leaf, VariableSpec):
                if leaf.alias not in variables:
                    variables[leaf.alias] = _Inputs(range(count, count + 1))
                    count += 1
                return variables[leaf.alias]
            size = len(nest.flatten(leaf, expand_composites=True)) if isinstance(leaf, TypeSpec) else 0
            count += size
            return _Inputs(range(count - size, count))

        args, kwargs = nest.map_structure(numbered, self.structured_input_signature)
        leaves = nest.flatten(parameters.bind(tuple(args), kwargs).values)
        distinct = dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, _Inputs))
        stored = [i for leaf in distinct for i in leaf.positions]
        return sorted(range(len(stored)), key=stored.__getitem__)

    def __repr__(self) -> str:
        args, kwargs = self.structured_input_signature
        shown = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"<ConcreteFunction ({', '.join(shown)}) -> {self.structured_outputs!r} at 0x{id(self):X}>"


class _Inputs:
    def __init__(self, positions: range) -> None:
        self.positions = positions


def _with_stand_ins(specs: Any) -> Any:
    """`specs` with variables in place of theirs, since a function is traced for a variable itself."""
    variables: dict[Any, Any] = {}

    def replaced(leaf: Any) -> Any:
        if not isinstance(leaf, VariableSpec):
            return leaf
        stand_in = unset_variable("argument", leaf.dtype, leaf.shape, trainable=leaf.trainable)
        return variables.setdefault(leaf.alias, stand_in)

    return nest.map_structure(replaced, specs)


def _flat_tensors(values: Any) -> list[Any]:
    """The inputs of a stored function, among which each variable is once."""
    tensors: list[Any] = []
    seen = set()
    for leaf in nest.flatten(values):
        if isinstance(leaf, Variable):
            if id(leaf.handle) not in seen:
                seen.add(id(leaf.handle))
                tensors.append(leaf.handle)
        elif hasattr(leaf, "_variant_tensor"):
            tensors.append(note_specs(leaf._variant_tensor, leaf._structure.components))
        else:
            tensors += [x for x in nest.flatten(leaf, expand_composites=True) if isinstance(x, Tensor)]
    return tensors


def _packed(specs: Any, tensors: Sequence[Any]) -> Any:
    """Flat results in the structure of `specs`, with the shapes that those state."""
    leaves = nest.flatten(specs, expand_composites=True)
    wanted = [leaf for leaf in leaves if leaf is not None]
    if len(tensors) < len(wanted) or not all(isinstance(leaf, TensorSpec) for leaf in wanted):
        raise ValueError(f"A stored function gives {len(tensors)} results, which do not fit {specs}.")
    for tensor, spec in zip(tensors, wanted, strict=False):
        if tensor.shape.is_compatible_with(spec.shape):
            tensor.set_shape(spec.shape)
    packed = results.packer(specs)(tensors[: len(wanted)])
    has_boxes = any(map(boxes.differs, nest.flatten(specs)))
    return nest.map_structure(boxes.own_result, packed) if has_boxes else packed


class RestoredFunction(Function):
    """A `tf.function` without its Python code: a call takes the saved trace that fits its arguments."""

    def __init__(self, name: str, spec: Any, concrete_functions: Sequence[LoadedFunction]) -> None:
        self.concrete_functions = list(concrete_functions)
        self._function_spec_proto = spec
        self._problem: Exception | None = None
        try:
            signature = python_signature(spec)
        except (errors.UnimplementedError, ValueError, TypeError) as error:
            signature, self._problem = _ANY_ARGUMENTS, error  # it matters only if the function is called
        jit_compile = _JIT_COMPILE.get(spec.jit_compile)
        for concrete in self.concrete_functions:
            concrete.python_signature, concrete.jit_compile = signature, jit_compile
        function = _with_signature(self._dispatch, name, signature)
        declared = None
        # Without its input signature a function still accepts only what its trace does.
        with contextlib.suppress(errors.UnimplementedError, ValueError, TypeError):
            if spec.input_signature.WhichOneof("kind") not in (None, "none_value"):
                parameters = Parameters(function, name)
                checked = parameters.check_input_signature(structures.decode(spec.input_signature))
                parameters.bind_input_signature(checked)
                declared = checked
        super().__init__(function, Options(declared, autograph=False, jit_compile=jit_compile))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self

    @property
    def function_spec(self) -> Any:
        """Keras 2 looks here for a `training` parameter, when it revives a layer without its class."""
        return types.SimpleNamespace(arg_names=inspect.getfullargspec(self.python_function).args)

    def _list_all_concrete_functions_for_serialization(self) -> list[ConcreteFunction]:
        return list(self.concrete_functions)

    def _dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._problem is not None:
            raise self._problem
        parameters = self._cache.parameters
        call = parameters.bind(args, kwargs)
        options = []
        for concrete in self.concrete_functions:
            with contextlib.suppress(TypeError, errors.UnimplementedError):
                saved_args, saved_kwargs = concrete.structured_input_signature
                options.append((concrete, parameters.bind(tuple(saved_args), saved_kwargs)))
        for may_convert in (False, True):
            fitting = [
                (concrete, saved, tensors)
                for concrete, saved in options
                if saved.keywords == call.keywords
                and (tensors := _tensors_for(saved.values, call.values, may_convert)) is not None
                and _sharing(tensors) == _sharing(nest.flatten(saved.values))
            ]
            if fitting:
                concrete, _, tensors = max(fitting, key=lambda option: known_sizes(option[1].values))
                return concrete.call_flat(_flat_tensors(tensors))
        raise ValueError(self._mismatch(call, [saved for _, saved in options]))

    def _mismatch(self, call: Call, saved: Sequence[Call]) -> str:
        def shown(call: Call) -> str:
            names = [parameter.name for parameter in self._cache.parameters.describe(call)]
            return ", ".join(f"{name}={value!r}" for name, value in zip(names, call.values, strict=True))

        if not self.concrete_functions:
            return (
                f"Found zero restored functions for `{self.__name__}`. Before saving, call it once or give "
                "it an input_signature."
            )
        lines = [f"  Option {i}: ({shown(option)})" for i, option in enumerate(saved, 1)]
        if unreadable := len(self.concrete_functions) - len(saved):
            lines.append(f"  and {unreadable} with arguments of a kind that is not supported")
        return (
            f"Could not find matching concrete function to call loaded from the SavedModel. "
            f"`{self.__name__}` got ({shown(call)}), and was saved for:\n" + "\n".join(lines)
        )


def _sharing(leaves: Sequence[Any]) -> list[int]:
    """A number for each variable, or spec of one, that is equal for those that are the same variable."""
    keys = [
        leaf.alias if isinstance(leaf, VariableSpec) else id(leaf.handle)
        for leaf in leaves
        if isinstance(leaf, Variable | VariableSpec)
    ]
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def known_sizes(arguments: Any) -> int:
    """How specific a trace is: the ranks and sizes that are known of its tensors, or of their specs."""
    shapes = [leaf.shape for leaf in nest.flatten(arguments) if isinstance(leaf, Tensor | TensorSpec)]
    return sum(1 + sum(size is not None for size in shape) for shape in shapes if shape.rank is not None)


def _tensors_for(saved: Any, given: Any, may_convert: bool) -> list[Any] | None:
    """The flat tensors and variables of `given`, or None if a trace for `saved` cannot take it."""
    if isinstance(saved, VariableSpec):
        is_alike = isinstance(given, Variable) and given.dtype is saved.dtype
        return [given] if is_alike and saved.shape.is_compatible_with(given.shape) else None
    if isinstance(saved, TensorSpec):
        if may_convert and not isinstance(given, Tensor):
            with contextlib.suppress(TypeError, ValueError):
                given = convert_to_tensor(given, None, saved.dtype)
        return [given] if isinstance(given, Tensor) and saved.is_compatible_with(given) else None
    if isinstance(saved, TypeSpec):
        fits = hasattr(given, "_type_spec") and saved.is_compatible_with(given._type_spec)
        return nest.flatten(given, expand_composites=True) if fits else None
    if isinstance(saved, Mapping):
        if not isinstance(given, Mapping) or set(given) != set(saved):
            return None
        saved, given = ([items[key] for key in sorted(saved)] for items in (saved, given))
    if not isinstance(saved, list | tuple):
        is_plain = not hasattr(given, "_type_spec") and not hasattr(given, "__array__")
        return [] if is_plain and given == saved else None
    if not isinstance(given, list | tuple) or len(given) != len(saved):
        return None
    parts = [_tensors_for(a, b, may_convert) for a, b in zip(saved, given, strict=True)]
    return None if any(part is None for part in parts) else [x for part in parts for x in part or ()]
