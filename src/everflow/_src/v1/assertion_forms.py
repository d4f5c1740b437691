"""The TensorFlow 1 forms of the assertions, which take `data` to show when they fail."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.v1.older_forms import older


def _of_pair(check: Callable[..., Any], holds: Callable[..., Any]) -> Callable[..., Any]:
    def assertion(
        x: Any, y: Any, data: Any = None, summarize: Any = None, message: Any = None, name: Any = None
    ) -> Any:
        if data is None:
            return check(x, y, message=message, summarize=summarize, name=name)
        shown = list(data) if message is None else [message, *data]
        return tf.Assert(tf.reduce_all(holds(x, y)), shown, summarize, name)

    assertion.__doc__ = check.__doc__
    return assertion


def _of_sign(check: Callable[..., Any], holds: Callable[..., Any]) -> Callable[..., Any]:
    against_zero = _of_pair(lambda x, zero, **options: check(x, **options), holds)

    def assertion(
        x: Any, data: Any = None, summarize: Any = None, message: Any = None, name: Any = None
    ) -> Any:
        return against_zero(x, 0, data, summarize, message, name)

    assertion.__doc__ = check.__doc__
    return assertion


_checks = tf.debugging
assert_equal = export("compat.v1.assert_equal")(_of_pair(_checks.assert_equal, tf.equal))
assert_none_equal = export("compat.v1.assert_none_equal")(_of_pair(_checks.assert_none_equal, tf.not_equal))
assert_greater = export("compat.v1.assert_greater")(_of_pair(_checks.assert_greater, tf.greater))
assert_greater_equal = export("compat.v1.assert_greater_equal")(
    _of_pair(_checks.assert_greater_equal, tf.greater_equal)
)
assert_less = export("compat.v1.assert_less")(_of_pair(_checks.assert_less, tf.less))
assert_less_equal = export("compat.v1.assert_less_equal")(_of_pair(_checks.assert_less_equal, tf.less_equal))
assert_positive = export("compat.v1.assert_positive")(_of_sign(_checks.assert_positive, tf.greater))
assert_negative = export("compat.v1.assert_negative")(_of_sign(_checks.assert_negative, tf.less))
assert_non_negative = export("compat.v1.assert_non_negative")(
    _of_sign(_checks.assert_non_negative, tf.greater_equal)
)
assert_non_positive = export("compat.v1.assert_non_positive")(
    _of_sign(_checks.assert_non_positive, tf.less_equal)
)

# These always show the values or shapes that failed, in place of `data`.
assert_near = export("compat.v1.assert_near")(
    older(_checks.assert_near, "x, y, rtol, atol, data:, summarize, message, name")
)
assert_rank = export("compat.v1.assert_rank")(
    older(_checks.assert_rank, "x, rank, data:, summarize:, message, name")
)
assert_rank_at_least = export("compat.v1.assert_rank_at_least")(
    older(_checks.assert_rank_at_least, "x, rank, data:, summarize:, message, name")
)
assert_rank_in = export("compat.v1.assert_rank_in")(
    older(_checks.assert_rank_in, "x, ranks, data:, summarize:, message, name")
)
assert_shapes = export("compat.v1.debugging.assert_shapes")(_checks.assert_shapes)
assert_all_finite = export("compat.v1.debugging.assert_all_finite")(
    older(_checks.assert_all_finite, "t:x, msg:message, name, x, message")
)
check_numerics = export("compat.v1.check_numerics")(_checks.check_numerics)


@export("compat.v1.assert_integer")
def assert_integer(x: Any, message: Any = None, name: str | None = None) -> Any:
    """Raises TypeError unless `x` has an integer dtype."""
    _checks.assert_integer(x, message, name)
    return tf.no_op()


@export("compat.v1.assert_type")
def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: str | None = None) -> Any:
    """Raises TypeError unless the tensor has this dtype."""
    _checks.assert_type(tensor, tf_type, message, name)
    return tf.no_op()


@export("compat.v1.assert_scalar")
def assert_scalar(tensor: Any, name: str | None = None, message: Any = None) -> Any:
    """The tensor, which must be a scalar."""
    _checks.assert_scalar(tensor, message, name)
    return tf.convert_to_tensor(tensor)
