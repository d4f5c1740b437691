import contextlib
import json
import subprocess
import sys
import unittest

import numpy as np
import pytest
from absl.testing import parameterized

import everflow as tf

NAN = float("nan")

# An assertion, a function that makes its arguments, and its outcome.
VERDICTS = [
    ("AllEqual", lambda tf: (tf.constant([1.0, NAN]), [1, NAN]), None),
    ("AllEqual", lambda tf: (tf.constant([1, 2]), [1, 3]), "AssertionError"),
    ("AllEqual", lambda tf: (tf.constant([1]), 1), "AssertionError"),
    ("AllEqual", lambda tf: (tf.constant(["é", "b"]), ["é", "b"]), None),
    ("AllEqual", lambda tf: (tf.constant("a"), b"b"), "AssertionError"),
    ("AllEqual", lambda tf: (tf.zeros([2, 3]).shape, [2, 3]), None),
    ("AllEqual", lambda tf: (tf.TensorShape([None, 3]).as_list(), [None, 3]), None),
    ("AllEqual", lambda tf: (tf.constant([1.5], tf.bfloat16), [1.5]), None),
    ("AllEqual", lambda tf: (tf.ragged.constant([[1], [2, 3]]), [[1], [2, 3]]), None),
    ("AllEqual", lambda tf: (tf.ragged.constant([[1], [2, 3]]), [[1, 2], [3]]), "AssertionError"),
    ("AllEqual", lambda tf: (tf.ragged.constant([[1], [2]]), tf.constant([[1], [2]])), "AssertionError"),
    ("NotAllEqual", lambda tf: (tf.constant([1, 2]), [1, 3]), None),
    ("NotAllEqual", lambda tf: (tf.constant([1, 2]), [1, 2]), "AssertionError"),
    ("AllClose", lambda tf: (tf.constant([1.0, NAN]), [1 + 1e-7, NAN]), None),
    ("AllClose", lambda tf: (tf.constant([1.0]), [1.001]), "AssertionError"),
    ("AllClose", lambda tf: (tf.constant([1.0]), [1.001], 0, 0.01), None),
    ("AllClose", lambda tf: ({"a": (tf.ones(2), tf.ones(3))}, {"a": [[1, 1], [1, 1, 1]]}), None),
    ("AllClose", lambda tf: ({"a": (tf.ones(2), tf.ones(1))}, {"a": [[1, 1], [2]]}), "AssertionError"),
    ("AllClose", lambda tf: ([{"a": 1.0}], [{"a": 1.0}]), None),
    ("AllClose", lambda tf: ({"a": 1.0}, {"b": 1.0}), "AssertionError"),
    ("AllClose", lambda tf: ({"a": 1.0}, [1.0]), "ValueError"),
    ("AllClose", lambda tf: (tf.constant([True]), [True]), None),
    ("AllClose", lambda tf: (tf.ragged.constant([[1.0], []]), [[1.0000001], []]), None),
    ("AllClose", lambda tf: (tf.ragged.constant([[1.0], []]), [[], [1.0]]), "AssertionError"),
    ("NotAllClose", lambda tf: (tf.ones(2), [1, 1]), "AssertionError"),
    ("AllCloseAccordingToType", lambda tf: (tf.ones(2, tf.float16), [1.001, 1]), None),
    ("AllCloseAccordingToType", lambda tf: (tf.ones(2), [1.001, 1]), "AssertionError"),
    ("Near", lambda tf: (1.0, np.array([1.05]), 0.1), None),
    ("Near", lambda tf: (NAN, NAN, 0.1), "AssertionError"),
    ("ArrayNear", lambda tf: ([1, 2], [1, 2.5], 0.1), "AssertionError"),
    ("NDArrayNear", lambda tf: (np.ones(4), np.ones(4) + 0.1, 0.15), "AssertionError"),
    ("AllGreater", lambda tf: (tf.constant([1, 2]), 1), "AssertionError"),
    ("AllGreaterEqual", lambda tf: (tf.constant([1, 2]), 1), None),
    ("AllLess", lambda tf: (tf.constant([1, 2]), 2), "AssertionError"),
    ("AllLessEqual", lambda tf: (tf.constant([1, 2]), tf.constant(2)), None),
    ("AllInRange", lambda tf: (tf.constant([0, 1]), 0, 1), None),
    ("AllInRange", lambda tf: (tf.constant([0, 1]), 0, 1, False, True), "AssertionError"),
    ("AllInRange", lambda tf: (tf.constant([NAN]), 0, 1), "AssertionError"),
    ("AllInSet", lambda tf: (tf.constant([[0, 2]]), {0, 1, 2}), None),
    ("AllInSet", lambda tf: (tf.constant([3]), {0}), "AssertionError"),
    ("DTypeEqual", lambda tf: (tf.ones(1), np.float32), None),
    ("DTypeEqual", lambda tf: (tf.ones(1), np.float64), "AssertionError"),
    ("DictEqual", lambda tf: ({"a": tf.ones(2), "b": "x"}, {"a": [1, 1], "b": "x"}), None),
    ("DictEqual", lambda tf: ({"a": tf.ones(2)}, {"a": [1, 2]}), "AssertionError"),
    ("ShapeEqual", lambda tf: (np.ones((2, 1)), tf.ones([2, 1])), None),
    ("ShapeEqual", lambda tf: ([1], tf.ones([1])), "TypeError"),
    ("DeviceEqual", lambda tf: ("/cpu:0", "/device:CPU:0"), None),
    ("DeviceEqual", lambda tf: ("/cpu:0", "/gpu:0"), "AssertionError"),
    ("ProtoEquals", lambda tf: ("value: 0.1", tf.train.FloatList(value=[0.1])), None),
    ("ProtoEquals", lambda tf: ("value: 0.1", tf.train.FloatList(value=[0.1, 1])), "AssertionError"),
    ("ProtoEquals", lambda tf: ("value: 1", tf.train.FloatList(value=[1.01]), None, 0.1), None),
]


def outcomes(tf, in_graph):
    found = []
    for name, arguments, _ in VERDICTS:
        with tf.Graph().as_default() if in_graph else contextlib.nullcontext():
            try:
                found.append(getattr(tf.test.TestCase(), f"assert{name}")(*arguments(tf)))
            except Exception as error:
                found.append(type(error).__name__)
    return found


@pytest.mark.parametrize("in_graph", [False, True])
def test_assertions(in_graph):
    assert outcomes(tf, in_graph) == [outcome for *_, outcome in VERDICTS]


def test_tensorflow_gives_the_same_verdicts(oracle):
    for (name, _, outcome), theirs in zip(VERDICTS, oracle.run(outcomes, False), strict=True):
        # With a recent protobuf, TensorFlow fails while it words the difference of two messages.
        assert theirs == outcome or (name, theirs) == ("ProtoEquals", "AttributeError")


def test_a_failure_says_where():
    with pytest.raises(AssertionError, match=r"(?s)a\[w\].*1 / 2.*\[1\]: 2.0 vs 3.*note"):
        tf.test.TestCase().assertAllClose({"w": tf.constant([1.0, 2.0])}, {"w": [1, 3]}, msg="note")


def test_an_assertion_in_a_function_runs_with_it():
    check = tf.function(lambda x: tf.test.TestCase().assertAllClose({"x": x}, b={"x": [1.0]}))
    check(tf.constant([1.0]))
    with pytest.raises(tf.errors.OpError, match="Not equal to tolerance"):
        check(tf.constant([2.0]))


def test_expected_errors():
    case = tf.test.TestCase()
    with case.assertRaisesIncompatibleShapesError():
        tf.ones(2) + tf.ones(3)
    with pytest.raises(AssertionError, match="InvalidArgumentError"), case.assertRaisesOpError("other words"):
        tf.ones(2) + tf.ones(3)
    with pytest.raises(AssertionError, match="not raised"), case.assertRaisesOpError(""):
        pass


def test_a_suite_with_parameters_sessions_and_threads(tmp_path):
    draws = []

    class Suite(tf.test.TestCase, parameterized.TestCase):
        @parameterized.parameters(1, 2)
        def test_seeded(self, _):
            draws.append((float(tf.random.uniform([])), np.random.rand()))

        def test_the_cached_session_keeps_variables(self):
            with tf.Graph().as_default():
                v = tf.Variable(1.0)
                self.evaluate(v.initializer)
                with self.cached_session() as session:
                    session.run(v.assign_add(1.0))
                self.assertAllEqual(v, 2)
                with self.session(), self.assertRaises(tf.errors.FailedPreconditionError):
                    self.evaluate(v)

        def test_evaluate(self):
            sparse, nothing = self.evaluate([tf.sparse.from_dense([0, 5]), None])
            self.assertEqual((sparse.values.tolist(), nothing), ([5], None))

        def test_capture(self):
            with open(tmp_path / "out", "w") as stream, self.captureWritesToStream(stream) as captured:
                stream.write("é")
            self.assertEqual(captured.contents(), "é")

        def test_thread_fails(self):
            thread = self.checkedThread(lambda: 1 / 0)
            thread.start()
            thread.join()

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Suite).run(result)
    tf.random.set_seed(None)
    assert [test._testMethodName for test, _ in result.failures] == ["test_thread_fails"]
    assert (result.errors, len(result.skipped), draws[0]) == ([], 1, draws[1])


def jacobians(tf):
    x, z = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1 + 2j, 3j])
    found = [
        tf.test.compute_gradient(lambda a, b: tf.gather(a, [1]) * b, [x, x[0]]),
        tf.test.compute_gradient(lambda z: z * z, [z]),
        tf.test.compute_gradient(lambda z: tf.abs(z), [z]),
        tf.test.compute_gradient(lambda a: a * 2, [np.zeros((0, 2))]),
    ]
    with tf.Graph().as_default(), tf.compat.v1.Session():
        found.append(tf.test.compute_gradient(lambda a: tf.reduce_sum(a * a, 0), [x]))
        a = tf.constant(x)
        found.append(tf.compat.v1.test.compute_gradient(a, [2, 2], tf.reduce_sum(a * a, 0), [2], x))
    return found


def test_the_two_jacobians_agree():
    for theoretical, numerical in jacobians(tf):
        for a, b in zip(theoretical, numerical, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-6)


def test_jacobians_are_laid_out_as_in_tensorflow(oracle):
    for ours, theirs in zip(*map(tf.nest.flatten, (jacobians(tf), oracle.run(jacobians))), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9, strict=True)


def test_a_wrong_gradient_shows():
    wrong = tf.custom_gradient(lambda x: (x * x, lambda g: g * x))
    (theoretical,), (numerical,) = tf.test.compute_gradient(wrong, [3.0])
    assert (theoretical.item(), numerical.item()) == (3, 6)


def test_graph_defs():
    def graph_def(*values):
        with tf.Graph().as_default() as graph:
            for value in values:
                tf.constant(value, name=f"c{value:.0f}")
        return graph.as_graph_def()

    tf.test.assert_equal_graph_def(graph_def(1.0, 2.0), graph_def(2.0, 1.0))
    with pytest.raises(AssertionError, match=r"node\.c2\.attr\.value"):
        tf.test.assert_equal_graph_def(graph_def(1.0, 2.0), graph_def(1.0, 2.1))


def test_stubs_are_undone():
    class Thing:
        size = staticmethod(lambda: 1)

    with tf.compat.v1.test.StubOutForTesting() as stubs:
        stubs.SmartSet(Thing(), "size", staticmethod(lambda: 2))
        assert Thing().size() == 2
    assert Thing().size() == 1


PROGRAM = """
import everflow as tf
class Tests(tf.test.TestCase):
    def test_wrong(self):
        self.assertAllEqual(self.create_tempfile(content="a").read_text(), "b")
class Speed(tf.test.Benchmark):
    def benchmark_sum(self):
        self.report_benchmark(iters=3)
tf.test.main()
"""


@pytest.mark.slow
def test_main(tmp_path):
    script = tmp_path / "suite.py"
    script.write_text(PROGRAM)
    tests = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert tests.returncode == 1 and "failures=1" in tests.stderr
    output = subprocess.check_output([sys.executable, script, "--benchmark_filter=sum"])
    assert json.loads(output) == {"name": "Speed.benchmark_sum", "iters": 3}
