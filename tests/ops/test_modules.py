import copy
import threading

import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes


def tree(tf):
    """What a module finds in a tree with nests, sharing and a cycle."""
    root, left, right, leaf = (tf.Module(name) for name in ("root", "left", "right", "leaf"))
    made = {name: tf.Variable(0.0, name=name, trainable=name != "c") for name in "abcdef"}
    root.z, root.a = made["a"], [left, {"y": right, "x": made["b"]}]
    left.child, left.w, left.parent = leaf, (made["c"], made["a"]), root
    leaf.w, leaf.other = made["d"], right
    right.w, right._hidden = made["e"], made["f"]
    groups = root.variables, root.trainable_variables, root.non_trainable_variables, root.submodules
    paths = root._flatten(predicate=lambda x: x is made["a"], with_path=True)
    return [" ".join(x.name for x in group) for group in groups], [path for path, _ in paths]


def test_own_variables_come_before_those_of_submodules():
    names, paths = tree(tf)
    assert names == ["b:0 a:0 c:0 d:0 f:0 e:0", "b:0 a:0 d:0 f:0 e:0", "c:0", "left right leaf"]
    assert paths == [("z",), ("a", 0, "w", 1), ("a", 0, "parent", "z")]


def scoped_names(tf):
    class Dense(tf.Module):
        @tf.Module.with_name_scope
        def build(self):
            return tf.Variable(0.0, name="w").name, tf.get_current_name_scope()

    with tf.name_scope("outer") as outer:
        layer = Dense()
        with tf.name_scope("top/") as top, tf.name_scope("") as empty:
            pass
    with tf.name_scope("elsewhere"):
        built = layer.build()

    @tf.function
    def traced(x):
        for _ in range(2):
            with tf.name_scope("block"):
                names.append(tf.identity(x).name)

    names = []
    traced(tf.constant(1.0))
    return outer, top, empty, layer.name_scope.name, built, names


def test_name_scopes():
    built, traced = ("outer/dense/w:0", "outer/dense"), ["block/Identity:0", "block_1/Identity:0"]
    assert scoped_names(tf) == ("outer/", "top/", "", "outer/dense/", built, traced)


@pytest.mark.parametrize("function", [tree, scoped_names])
def test_agrees_with_tensorflow(oracle, function):
    assert function(tf) == oracle.run(function)


def test_names_are_tensorflows(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, kind, name: type(kind, (tf.Module,), {})(name).name,
        lambda tf: [["MLP", "MyRNNCell", "Conv2D", "_Private", "lower"], [None, "ok_1", "not ok", "1st", ""]],
    )


def test_a_scope_is_left_after_an_error():
    with pytest.raises(KeyError), tf.name_scope("a"):
        raise KeyError
    assert tf.get_current_name_scope() == ""


def test_threads_can_share_a_scope():
    scope, entered, may_leave = tf.Module("shared").name_scope, threading.Event(), threading.Event()

    def visit():
        with tf.name_scope("other"), scope:
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=visit)
    with scope:
        thread.start()
        entered.wait()
    after = tf.get_current_name_scope()
    may_leave.set()
    thread.join()
    assert after == ""


def test_a_deep_copy_keeps_sharing_within_itself():
    module = tf.Module()
    module.a = module.b = tf.Variable(1.0)
    twin = copy.deepcopy(module)
    assert twin.a is twin.b is not module.a
    assert twin.name_scope.name == "module/"


def test_a_long_chain_of_modules():
    head = tail = tf.Module()
    for _ in range(2000):
        tail.next = tail = tf.Module()
    assert len(head.submodules) == 2000
