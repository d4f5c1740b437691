"""Recurrent cells that add dropout, a residual connection or a device to another cell."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.ops.modules import Module


class _Wrapper(Module):
    """Has the sizes, the first state and the variables of the cell within."""

    def __init__(self, cell: Any, name: str | None = None) -> None:
        super().__init__(name)
        self.cell = cell

    @property
    def state_size(self) -> Any:
        return self.cell.state_size

    @property
    def output_size(self) -> Any:
        return self.cell.output_size

    def build(self, inputs_shape: Any) -> None:
        self.cell.build(inputs_shape)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        def zeros(size: Any) -> Any:
            return tf.zeros([batch_size, *tf.TensorShape(size)], dtype)

        return nest.map_structure(zeros, self.state_size)

    def get_initial_state(self, inputs: Any = None, batch_size: Any = None, dtype: Any = None) -> Any:
        if inputs is not None:
            batch_size, dtype = tf.shape(inputs)[0], inputs.dtype
        return self.zero_state(batch_size, dtype or tf.float32)

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.cell(inputs, state, **kwargs)

    def __call__(self, inputs: Any, state: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, state, **kwargs)


@export("nn.RNNCellDeviceWrapper")
class DeviceWrapper(_Wrapper):
    """Runs a cell on one device."""

    def __init__(self, cell: Any, device: Any, name: str | None = None) -> None:
        super().__init__(cell, name)
        self._device = device

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> tuple[Any, Any]:
        with tf.device(self._device):
            return super().call(inputs, state, **kwargs)


def _add(inputs: Any, outputs: Any) -> Any:
    def add(x: Any, y: Any) -> Any:
        tf.TensorShape(x.shape).assert_is_compatible_with(y.shape)
        return x + y

    return nest.map_structure(add, inputs, outputs)


@export("nn.RNNCellResidualWrapper")
class ResidualWrapper(_Wrapper):
    """Gives `residual_fn(inputs, outputs)`, by default their sum, in place of a cell's outputs."""

    def __init__(
        self, cell: Any, residual_fn: Callable[..., Any] | None = None, name: str | None = None
    ) -> None:
        super().__init__(cell, name)
        self._residual_fn = residual_fn or _add

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> tuple[Any, Any]:
        outputs, state = super().call(inputs, state, **kwargs)
        return self._residual_fn(inputs, outputs), state


def _all_but_memory(part: Any) -> Any:
    if getattr(part, "_fields", None) == ("c", "h"):
        return type(part)(c=False, h=True)
    return not isinstance(part, tf.TensorArray)


def _chosen_leaves(visitor: Callable[[Any], Any], part: Any) -> list[bool]:
    """The visitor answers for a whole part with a bool, or for its children with a structure of them."""
    verdict = visitor(part)
    if not nest.is_nested(part) or verdict is False:
        return [bool(verdict)] * len(nest.flatten(part))
    children = [part[key] for key in sorted(part)] if isinstance(part, dict) else list(part)
    verdicts = [True] * len(children) if verdict is True else nest.flatten(verdict)
    pairs = zip(verdicts, children, strict=True)
    return [is_open and leaf for is_open, child in pairs for leaf in _chosen_leaves(visitor, child)]


@export("nn.RNNCellDropoutWrapper")
class DropoutWrapper(_Wrapper):
    """Applies dropout to a cell's inputs, outputs and state, whether or not it is training.

    With `variational_recurrent`, the masks are drawn once, and serve every step and every example.
    """

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: Any = None,
        dropout_state_filter_visitor: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(cell, name)
        self._visitor, self._seed = dropout_state_filter_visitor or _all_but_memory, seed
        if not callable(self._visitor):
            raise TypeError("`dropout_state_filter_visitor` must be callable.")
        self._kept: dict[str, Any] = {}
        for role, share in (
            ("input", input_keep_prob),
            ("state", state_keep_prob),
            ("output", output_keep_prob),
        ):
            if (known := tf.get_static_value(share)) is not None and not 0 <= known <= 1:
                raise ValueError(f"`{role}_keep_prob` must be between 0 and 1, got {known}.")
            if known != 1:
                self._kept[role] = share if known is None else float(known)
        self._noise: dict[str, list[Any]] = {}
        if variational_recurrent:
            if dtype is None or (input_size is None and "input" in self._kept):
                raise ValueError("`variational_recurrent` needs `dtype`, and `input_size` to drop inputs.")
            sizes = {"input": input_size} if "input" in self._kept else {}
            for role, size in (sizes | {"state": cell.state_size, "output": cell.output_size}).items():
                self._noise[role] = [
                    tf.random.uniform([1, *tf.TensorShape(part)], dtype=dtype, seed=self._seed_of(role, i))
                    for i, part in enumerate(nest.flatten(size))
                ]

    @property
    def wrapped_cell(self) -> Any:
        return self.cell

    def _seed_of(self, role: str, index: int) -> int | None:
        """The op seed that TensorFlow derives, so that seeded masks are the same."""
        digest = hashlib.md5(f"{self._seed}{role}_{index}".encode(), usedforsecurity=False).digest()
        return None if self._seed is None else int.from_bytes(digest[:4]) % 2**31

    def _dropped(self, role: str, values: Any) -> Any:
        if (kept := self._kept.get(role)) is None:
            return values
        leaves = nest.flatten(values)
        chosen = _chosen_leaves(self._visitor, values) if role == "state" else [True] * len(leaves)
        for i, is_chosen in enumerate(chosen):
            if is_chosen and role in self._noise:
                leaves[i] = leaves[i] / kept * tf.floor(kept + self._noise[role][i])
            elif is_chosen:
                leaves[i] = tf.nn.dropout(leaves[i], 1 - kept, seed=self._seed_of(role, i))
        return nest.pack_sequence_as(values, leaves)

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> tuple[Any, Any]:
        outputs, state = super().call(self._dropped("input", inputs), state, **kwargs)
        state = self._dropped("state", state)
        return self._dropped("output", outputs), state
