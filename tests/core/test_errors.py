import copy
import pickle

import pytest

import everflow as tf

CODED = [name for name in dir(tf.errors) if name.endswith("Error") and not name.startswith("Op")]


@pytest.mark.parametrize("name", CODED)
def test_errors_survive_pickling(name):
    error = getattr(tf.errors, name)(None, None, "it broke", {"key": b"detail"})
    error.add_note("at line 3")
    for clone in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert type(clone) is type(error)
        assert isinstance(clone, tf.errors.OpError)
        assert (str(clone), clone.message, clone.error_code) == ("it broke", "it broke", error.error_code)
        assert (clone.experimental_payloads, clone.__notes__) == ({"key": b"detail"}, ["at line 3"])


def test_the_base_class_takes_its_code():
    error = pickle.loads(pickle.dumps(tf.errors.OpError("node", None, "gone", tf.errors.NOT_FOUND)))
    assert (error.node_def, error.op, error.error_code) == ("node", None, 5)


def test_names_and_codes_match_tensorflow(oracle):
    def describe(tf):
        names = [name for name in dir(tf.errors) if not name.startswith("_")]
        errors = [getattr(tf.errors, name)(None, None, "text") for name in CODED]
        return (
            names,
            [getattr(tf.errors, name) for name in names if name.isupper()],
            [(error.error_code, str(error), error.experimental_payloads) for error in errors],
            issubclass(tf.errors.OperatorNotAllowedInGraphError, TypeError),
        )

    assert describe(tf) == oracle.run(describe)
