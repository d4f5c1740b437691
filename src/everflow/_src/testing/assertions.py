"""The assertions that `tf.test.TestCase` adds to Abseil's."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from absl.testing import absltest

import everflow as tf
from everflow._src.core import dtypes, errors, nest
from everflow._src.core.tensor import EagerTensor, Operand
from everflow._src.core.version import GRAPH_DEF_VERSION, GRAPH_DEF_VERSION_MIN_CONSUMER
from everflow._src.testing import comparisons
from everflow._src.testing.comparisons import as_array, listing, require


def _deferred(assertion: Callable[..., None]) -> Callable[..., None]:
    """Inside a `tf.function` the tensors have no values yet, so the assertion becomes one of its ops."""

    @functools.wraps(assertion)
    def method(self: Any, *args: Any, **kwargs: Any) -> None:
        if not tf.inside_function():
            return assertion(self, *args, **kwargs)
        leaves = nest.flatten((args, kwargs), expand_composites=True)

        def run(*values: Any) -> None:
            given = iter(values)
            filled = [next(given) if isinstance(leaf, Operand) else leaf for leaf in leaves]
            positional, named = nest.pack_sequence_as((args, kwargs), filled, expand_composites=True)
            assertion(self, *positional, **named)

        tf.py_function(run, [leaf for leaf in leaves if isinstance(leaf, Operand)], [])

    return method


def _is_evaluated(value: Any) -> bool:
    return isinstance(value, Operand | tf.RaggedTensor) and not isinstance(value, EagerTensor)


class Assertions(absltest.TestCase):
    """They take tensors, arrays and Python values alike."""

    assertRaisesRegexp = absltest.TestCase.assertRaisesRegex
    assertItemsEqual = absltest.TestCase.assertCountEqual
    evaluate: Callable[[Any], Any]

    def evaluate_if_both_tensors(self, a: Any, b: Any) -> Any:
        """Evaluates two graph tensors in one run, so that they see the same random numbers."""
        return self.evaluate((a, b)) if _is_evaluated(a) and _is_evaluated(b) else (a, b)

    def _on_host(self, a: Any, b: Any) -> list[Any]:
        return [self.evaluate(x) if _is_evaluated(x) else x for x in self.evaluate_if_both_tensors(a, b)]

    def _GetNdArray(self, a: Any) -> np.ndarray:  # subclasses in other libraries call this
        return as_array(self.evaluate(a) if _is_evaluated(a) else a)

    @_deferred
    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """The same shape and elements. NaNs are equal."""
        a, b = self._on_host(a, b)
        comparisons.check_equal(a, b, msg)

    @_deferred
    def assertAllClose(self, a: Any, b: Any, rtol: Any = 1e-6, atol: Any = 1e-6, msg: Any = None) -> None:
        """Two arrays, or two nests of them, differ nowhere by more than `atol + rtol * abs(b)`."""
        comparisons.check_close(a, b, rtol, atol, msg, self._on_host)

    @_deferred
    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        """`assertAllClose` with the loosest of the tolerances that apply to the two dtypes."""
        by_dtype = {
            "float32": (float_rtol, float_atol),
            "complex64": (float_rtol, float_atol),
            "float16": (half_rtol, half_atol),
            "bfloat16": (bfloat16_rtol, bfloat16_atol),
        }
        a, b = map(as_array, self._on_host(a, b))
        rtols, atols = zip((rtol, atol), *(by_dtype.get(x.dtype.name, (0, 0)) for x in (a, b)), strict=True)
        self.assertAllClose(a, b, rtol=max(rtols), atol=max(atols), msg=msg)

    @_deferred
    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """The opposite of `assertAllEqual`."""
        require(_fails(self.assertAllEqual, a, b), "The two values are equal at all elements.", msg)

    @_deferred
    def assertNotAllClose(self, a: Any, b: Any, rtol: Any = 1e-6, atol: Any = 1e-6, msg: Any = None) -> None:
        """The opposite of `assertAllClose`."""
        differ = _fails(self.assertAllClose, a, b, rtol=rtol, atol=atol)
        require(differ, "The two values are close at all elements.", msg)

    @_deferred
    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        """Two numbers differ by at most `err`."""
        f1, f2 = (as_array(x).item() for x in self._on_host(f1, f2))
        require(f1 == f2 or abs(f1 - f2) <= err, f"{f1} != {f2} +/- {err}", msg)

    @_deferred
    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        """`assertNear` for each pair of items of two sequences."""
        self.assertEqual(len(farray1), len(farray2), msg)
        for pair in zip(farray1, farray2, strict=True):
            self.assertNear(*pair, err, msg)

    @_deferred
    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        """The norm of the difference is below `err`."""
        distance = np.linalg.norm(np.subtract(*self._on_host(ndarray1, ndarray2)))
        require(distance < err, f"The arrays are {distance} apart, which is not less than {err}.", msg)

    @_deferred
    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        """Every element is above the target."""
        a, bound = self._on_host(a, comparison_target)
        self.assertGreater(as_array(a).min(), as_array(bound))

    @_deferred
    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        """No element is below the target."""
        a, bound = self._on_host(a, comparison_target)
        self.assertGreaterEqual(as_array(a).min(), as_array(bound))

    @_deferred
    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        """Every element is below the target."""
        a, bound = self._on_host(a, comparison_target)
        self.assertLess(as_array(a).max(), as_array(bound))

    @_deferred
    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        """No element is above the target."""
        a, bound = self._on_host(a, comparison_target)
        self.assertLessEqual(as_array(a).max(), as_array(bound))

    @_deferred
    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        """Every element is a real number between the bounds."""
        x, low, high = map(self._GetNdArray, (target, lower_bound, upper_bound))
        require(x.dtype.kind in "iuf", f"The value does not have an ordered numeric type: it is {x.dtype}.")
        nan = np.isnan(x)
        require(not nan.any(), f"{nan.sum()} of the {x.size} element(s) are NaN.{listing(nan, x)}")
        outside = (x <= low if open_lower_bound else x < low) | (x >= high if open_upper_bound else x > high)
        interval = f"{'[('[open_lower_bound]}{low}, {high}{'])'[open_upper_bound]}"
        problem = f"{outside.sum()} of the {x.size} element(s) are outside the range {interval}."
        require(not outside.any(), problem + listing(outside, np.broadcast_to(x, outside.shape)))

    @_deferred
    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        """Every element is one of `expected_set`."""
        others = np.setdiff1d(self._GetNdArray(target), list(expected_set))
        require(
            not others.size, f"{others.size} unique element(s) are not in the set {expected_set}: {others}"
        )

    @_deferred
    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        """The value has this NumPy dtype."""
        if isinstance(expected_dtype, dtypes.DType):
            expected_dtype = expected_dtype.as_numpy_dtype
        self.assertEqual(self._GetNdArray(target).dtype, expected_dtype)

    @_deferred
    def assertDictEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """The same keys and values. Arrays of floats need only be close."""
        try:
            return super().assertDictEqual(a, b, msg)
        except Exception:  # Arrays have no truth value, and tensors raise errors of several kinds.
            self.assertCountEqual(a.keys(), b.keys(), msg)
        for key in a:
            x, y = map(as_array, self._on_host(a[key], b[key]))
            compare = self.assertAllClose if x.dtype.kind == "f" else self.assertAllEqual
            compare(x, y, msg=f"At key {key!r}. {msg or ''}")

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        """Two arrays or tensors have the same static shape."""
        for name, value in (("input_a", input_a), ("input_b", input_b)):
            if not isinstance(value, np.ndarray | np.generic | tf.Tensor):
                raise TypeError(f"{name} must be a NumPy array or a tensor, got {type(value).__name__}.")
        a, b = list(input_a.shape), list(input_b.shape)
        require(a == b, f"Shape mismatch: {a} != {b}.", msg)

    def assertDeviceEqual(self, device1: Any, device2: Any, msg: Any = None) -> None:
        """Two names or specs mean the same device."""
        a, b = (
            (x if isinstance(x, tf.DeviceSpec) else tf.DeviceSpec.from_string(x or "")).to_string()
            for x in (device1, device2)
        )
        require(a == b, f"Devices {a} and {b} are not equal.", msg)

    def assertProtoEquals(
        self,
        expected_message_maybe_ascii: Any,
        validate_message: Any,
        msg: Any = None,
        relative_tolerance: float | None = None,
    ) -> None:
        """A protocol message equals another, which may be given in its text form."""
        from google.protobuf import text_format

        expected, kind = expected_message_maybe_ascii, type(validate_message)
        if isinstance(expected, str | bytes):
            expected = text_format.Merge(expected, kind())
        require(isinstance(expected, kind), f"Can't compare protos of type {type(expected)} and {kind}.")
        found = list(comparisons.message_differences(expected, validate_message, relative_tolerance or 0))
        require(not found, "\n  ".join([f"The {kind.__name__} messages differ:", *found]), msg)

    def assertProtoEqualsVersion(
        self,
        expected: str,
        actual: Any,
        producer: int = GRAPH_DEF_VERSION,
        min_consumer: int = GRAPH_DEF_VERSION_MIN_CONSUMER,
        msg: Any = None,
    ) -> None:
        """`assertProtoEquals` for the text of a GraphDef that leaves out its versions."""
        versions = f"versions {{ producer: {producer} min_consumer: {min_consumer} }}"
        self.assertProtoEquals(f"{versions}\n{expected}", actual, msg)

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(  # type: ignore[override]
        self, exception_type: Any, expected_err_re_or_predicate: Any
    ) -> Iterator[None]:
        """The block raises this type, with a message that a pattern finds or an error that a test accepts."""
        wanted = expected_err_re_or_predicate
        try:
            yield
        except Exception as error:
            accepts = wanted if callable(wanted) else lambda raised: re.search(wanted, str(raised))
            if not (isinstance(error, exception_type) and accepts(error)):
                self.fail(f"Exception of type {type(error)}: {error}\nExpected {exception_type}: {wanted}")
        else:
            self.fail(f"{getattr(exception_type, '__name__', exception_type)} not raised")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        """The block raises a `tf.errors.OpError` that matches."""
        return self.assertRaisesWithPredicateMatch(errors.OpError, expected_err_re_or_predicate)

    def assertRaisesIncompatibleShapesError(self, exception_type: Any = errors.InvalidArgumentError) -> Any:
        """The block fails because shapes do not broadcast."""
        pattern = "(?i)incompatible shapes|dimensions must be equal|broadcast"
        return self.assertRaisesWithPredicateMatch(exception_type, pattern)


def _fails(assertion: Callable[..., None], *args: Any, **kwargs: Any) -> bool:
    try:
        assertion(*args, **kwargs)
    except AssertionError:
        return True
    return False
