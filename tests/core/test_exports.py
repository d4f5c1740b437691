import functools
import inspect

import pytest

import everflow as tf
from support.processes import output_of, run_python


def public_values(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield value
        if getattr(value, "__name__", None) == f"{module.__name__}.{name}":
            yield from public_values(value)


def test_every_public_name_loads():
    values = list(public_values(tf))
    assert any(value is tf.nest.flatten for value in values)
    assert any(value is tf.compat.v1.Session for value in values)


def has_docstring(value):
    """An instance, such as a `functools.partial`, needs another than that of its class."""
    return bool(value.__doc__) and value.__doc__ != type(value).__doc__


def test_our_public_functions_and_classes_have_docstrings():
    routines = [
        value
        for value in public_values(tf)
        if isinstance(value, functools.partial)
        or (callable(value) and hasattr(value, "__qualname__") and value.__module__.startswith("everflow"))
    ]
    assert len(routines) > 1000
    assert {repr(value) for value in routines if not has_docstring(value)} == set()


def test_the_members_of_the_main_classes_have_docstrings():
    classes = [tf.Tensor, tf.Variable, tf.GradientTape, tf.data.Dataset, tf.TensorArray, tf.TensorShape]
    classes += [tf.DType, tf.train.Checkpoint, tf.RaggedTensor, tf.SparseTensor, tf.distribute.Strategy]
    bare = [
        f"{cls.__name__}.{name}"
        for cls in classes
        for name, member in inspect.getmembers(cls, lambda x: callable(x) or isinstance(x, property))
        if not name.startswith("_") and not inspect.getdoc(member)
    ]
    assert bare == []


def test_importing_is_silent_and_loads_no_library():
    code = "import sys, everflow; sys.exit(sorted({'numpy', 'jax', 'llvmlite'} & set(sys.modules)) or 0)"
    result = run_python("-c", code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_missing_name_says_so():
    with pytest.raises(AttributeError, match=r"TensorFlow 2\.21 has no `tf\.nest\.absent`"):
        _ = tf.nest.absent
    assert "flatten" in dir(tf.nest)


def test_compat_v2_is_the_top_level():
    code = """
        import everflow.compat.v2 as v2
        import everflow.compat.v2.nest as nest
        import everflow
        print(v2 is everflow is everflow.compat.v2, nest is everflow.nest, nest.__name__)
    """
    assert output_of(code) == "True True everflow.nest"
