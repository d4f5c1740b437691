import collections
import copy
import json
import pickle

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.trackable import no_automatic_dependency_tracking
from everflow._src.core.tracking import NoDependency

children = tf.train.TrackableView.children


def tracked(value):
    module = tf.Module()
    module.value = value
    return module.value


LIST_USES = [
    *(lambda x: x + [1], lambda x: [1] + x, lambda x: x + x, lambda x: x * 2, lambda x: 2 * x),  # noqa: RUF005
    *(lambda x: x[1:], lambda x: x < [9], lambda x: [3, 1, 2] == x, lambda x: 1 in x),  # noqa: SIM300
    *(lambda x: x.sort(reverse=True), lambda x: x.pop(), lambda x: x.insert(-9, 4), lambda x: x.extend(x)),
    *(lambda x: x.__setitem__(slice(1), [7, 8]), lambda x: x.__imul__(2), lambda x: x.clear()),
    *(lambda x: list(reversed(x)), lambda x: np.array(x).tolist(), lambda x: tf.constant(x).numpy().tolist()),
    *(lambda x: tf.zeros(x).shape, lambda x: tf.stack(x).shape, lambda x: tf.TensorShape(x), lambda x: [*x]),
    *(json.dumps, tuple, sorted, bool, bytes, copy.copy, copy.deepcopy, tf.nest.flatten),
    *(lambda x: pickle.loads(pickle.dumps(x)), lambda x: isinstance(x, list)),
    lambda x: tf.nest.assert_same_structure(x, [0, 0, 0]),
    lambda x: tf.data.Dataset.from_tensor_slices(x).element_spec,
]
DICT_USES = [
    *(dict, list, len, copy.copy, copy.deepcopy, tf.nest.flatten, lambda x: {**x}, lambda x: x.copy()),
    *(lambda x: x | {"c": 1}, lambda x: {"c": 1} | x, lambda x: x.pop("a"), lambda x: x.popitem()),
    *(lambda x: x.setdefault("l", []).append(1), lambda x: x.update(z=1), lambda x: x.get("q", 5)),
    *(lambda x: pickle.loads(pickle.dumps(x)), lambda x: isinstance(x, dict), lambda x: x.clear()),
    *(lambda x: tf.nest.map_structure(str, x), lambda x: x != {"a": 1, "b": 2}),
    lambda x: tf.data.Dataset.from_tensors(x).element_spec,
]


@pytest.mark.parametrize(
    ("plain", "use"), [([3, 1, 2], use) for use in LIST_USES] + [({"b": 2, "a": 1}, use) for use in DICT_USES]
)
def test_a_wrapper_behaves_as_its_container(plain, use):
    expected, original = plain.copy(), plain.copy()
    wrapper = tracked(original)
    assert use(wrapper) == use(expected)
    assert wrapper == expected == original


def test_functions_take_wrappers_as_plain_containers():
    function = tf.function(lambda items: items[0]["x"] + 1)
    plain = [{"x": tf.constant(1)}]
    assert int(function(plain)) == int(function(tracked(plain))) == 2
    assert function.experimental_get_tracing_count() == 1


def test_tuples_and_ordered_dicts_keep_their_types():
    pair = collections.namedtuple("Pair", "a b")
    value = tracked(pair([], tf.Variable(1)))
    assert type(value) is pair
    ordered = tracked(collections.OrderedDict(a=1, b=2))
    ordered.move_to_end("a")
    assert isinstance(ordered, collections.OrderedDict)
    assert list(ordered) == ["b", "a"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_tracks_its_own_objects(duplicate):
    module = tf.Module()
    module.parts = [{"w": tf.Variable(1)}, (tf.Variable(2), [tf.Variable(3)])]
    twin = duplicate(module)
    found = [item for item in tf.train.TrackableView(twin).descendants() if isinstance(item, tf.Variable)]
    assert list(map(id, found)) == list(map(id, twin.variables))
    assert len({*map(id, found), *map(id, module.variables)}) == 6


def test_tracking_can_be_turned_off():
    class Quiet(tf.Module):
        @no_automatic_dependency_tracking
        def build(self):
            self.hidden = [tf.Variable(1)]

    module = Quiet()
    module.build()
    module.marked = NoDependency(tf.Variable(2))
    module.shown = [NoDependency(tf.Variable(3))]
    assert type(module.hidden) is list
    assert list(children(module)) == ["shown"]
    assert children(module.shown) == {}


def test_a_change_behind_the_wrapper_is_refused_and_not_lost():
    original = []
    wrapper = tracked(original)
    original.append(tf.Variable(1))
    with pytest.raises(ValueError, match="outside its wrapper"):
        children(wrapper)


def test_a_saved_model_also_sees_methods_and_the_steps_of_a_resource():
    class Model(tf.Module):
        @tf.function
        def call(self):
            return 1

    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    assert (list(children(Model())), list(children(Model(), "savedmodel"))) == ([], ["call"])
    creator = children(table, "savedmodel")["_create_resource"].get_concrete_function()
    assert "MutableHashTableV2" in [op.type for op in creator.graph.get_operations()]
