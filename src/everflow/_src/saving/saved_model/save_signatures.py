"""A model's signatures: functions from named tensors to a dict of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.core.tensor import Tensor
from everflow._src.saving.saved_model import constants
from everflow._src.saving.saved_model.load_objects import _SignatureMap
from everflow._src.saving.saved_model.save_functions import without_replicas
from everflow._src.tracing.concrete import ConcreteFunction
from everflow._src.tracing.function import Function, Options

ATTRIBUTE = "signatures"
_DEFAULT_ATTRIBUTE = "_default_save_signature"


def stored_form(value: Any) -> Any:
    """The concrete function of what `wrap_function` made. Anything else is stored as it is."""
    return value._as_concrete_function if hasattr(type(value), "_as_concrete_function") else value


def _concrete(function: Any) -> ConcreteFunction | None:
    function = stored_form(function)
    if isinstance(function, Function) and function.input_signature is not None:
        return without_replicas(function, function.get_concrete_function())
    return function if isinstance(function, ConcreteFunction) else None


def _check_inputs(function: ConcreteFunction) -> None:
    if any(tensor.dtype is dtypes.resource for tensor in function.graph.arguments):
        raise ValueError(f"`{function.graph.name}` takes a tf.Variable, so it cannot be a signature.")


def _named_outputs(outputs: Any, key: str) -> dict[str, Any]:
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    elif not isinstance(outputs, Mapping):
        items = outputs if isinstance(outputs, Sequence) else [outputs]
        outputs = {f"output_{index}": item for index, item in enumerate(items)}
    for name, value in outputs.items():
        if not isinstance(name, str):
            raise ValueError(f"Got a dictionary with a non-string key {name!r} from the signature {key!r}.")
        if not isinstance(value, Tensor | CompositeTensor | TypeSpec):
            raise ValueError(
                f"Got a non-Tensor value {value!r} for key {name!r} in the output of the signature {key!r}. "
                "A signature gives one tensor, a sequence of them, or a dict of them by name."
            )
    return dict(outputs)


def default_signatures(children: Mapping[str, Any]) -> Any:
    """For `signatures=None`: the one suitable function of the root, or else those it was loaded with."""
    if isinstance(children.get(_DEFAULT_ATTRIBUTE), Function | ConcreteFunction):
        return children[_DEFAULT_ATTRIBUTE]
    suitable = []
    for function in filter(None, map(_concrete, children.values())):
        with suppress(ValueError):
            _check_inputs(function)
            if _named_outputs(function.output_specs, ""):
                suitable.append(function)
    return suitable[0] if len(suitable) == 1 else children.get(ATTRIBUTE, {})


def signature_map(signatures: Any) -> _SignatureMap:
    if not isinstance(signatures, Mapping):
        signatures = {constants.DEFAULT_SERVING_SIGNATURE_DEF_KEY: signatures}
    return _SignatureMap({key: _wrapped(key, function) for key, function in signatures.items()})


def _wrapped(key: str, given: Any) -> ConcreteFunction:
    function = _concrete(given)
    if function is None:
        raise ValueError(
            f"Expected a TensorFlow function for which to generate a signature, but got {given}. Pass a "
            "tf.function that has an input_signature, or a concrete function."
        )
    _check_inputs(function)
    specs = {x.op.name: TensorSpec(x.shape, x.dtype, x.op.name) for x in function.graph.arguments}

    def signature_wrapper(**tensors: Any) -> dict[str, Any]:
        return _named_outputs(function.call_flat([tensors[name] for name in specs]), key)

    return Function(signature_wrapper, Options(autograph=False)).get_concrete_function(**specs)
