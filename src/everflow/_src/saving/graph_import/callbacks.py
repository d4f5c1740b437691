"""The tokens that stand for Python callables in a GraphDef.

A token is a random number, which means something only in the process that exported it. Nothing is ever
looked up or imported by a name from a file.
"""

from __future__ import annotations

import dataclasses
import functools
import secrets
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.tracing.callbacks import EagerPyFunc, PyFunc, PyFuncStateless

Signature = tuple[str, tuple[DType, ...], tuple[DType, ...]]  # the op type, `Tin` and `Tout`


@dataclasses.dataclass(eq=False)
class Callback:
    """`apply` adds the exported node again. The token holds for as long as somebody keeps this object."""

    signature: Signature
    apply: Callable[..., Any]
    token: str = dataclasses.field(default_factory=lambda: f"pyfunc_{secrets.token_hex(16)}")


@dataclasses.dataclass(frozen=True)
class Absent:
    """In place of a callable that this process does not have."""

    token: str | bytes

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ValueError(
            f"Could not find callback with key={self.token!s} in the registry. A stored graph does not hold "
            "Python code: such a node runs only in the process that exported it, while that graph exists."
        )


_by_token: weakref.WeakValueDictionary[Any, Callback] = weakref.WeakValueDictionary()
_by_key: weakref.WeakValueDictionary[Hashable, Callback] = weakref.WeakValueDictionary()


def exported(key: Hashable, signature: Signature, apply: Callable[..., Any]) -> Callback:
    """The callback of `key`, which is made if there is none."""
    callback = _by_key.setdefault((key, signature), Callback(signature, apply))
    return _by_token.setdefault(callback.token, callback)


def _apply(op: Op, *inputs: Tensor, token: str | bytes, Tout: Sequence[DType]) -> Any:
    Tin = tuple(tensor.dtype for tensor in inputs)
    if (callback := _by_token.get(token)) is None:
        types: dict[str, Any] = {"Tin": Tin, "Tout": Tout} if op is EagerPyFunc else {"Tout": Tout}
        return op(*inputs, _function=Absent(token), **types)
    if callback.signature != (op.name, Tin, tuple(Tout)):
        raise ValueError("its op type or dtypes are not those that its token was exported with")
    return callback.apply(*inputs)


for _op in (EagerPyFunc, PyFunc, PyFuncStateless):
    _define = composition(_op.name, unused="is_async", has_effects=_op.stateful, runs_python=True)
    _define(functools.partial(_apply, _op))
