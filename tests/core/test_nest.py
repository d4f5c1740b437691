import collections
import dataclasses
import types

import numpy as np
import pytest

import everflow as tf
from everflow._src.core import nest
from support.outcomes import assert_same_outcomes

Point = collections.namedtuple("Point", ["x", "y"])
Size = collections.namedtuple("Size", ["x", "y"])


class Row(list):
    pass


class Frozen(collections.abc.Mapping):
    def __init__(self, pairs):
        self.pairs = dict(pairs)

    def __getitem__(self, key):
        return self.pairs[key]

    def __iter__(self):
        return iter(self.pairs)

    def __len__(self):
        return len(self.pairs)

    def __repr__(self):
        return f"Frozen({self.pairs})"


@dataclasses.dataclass
class Record:
    __attrs_attrs__ = (types.SimpleNamespace(name="y"), types.SimpleNamespace(name="x"))
    y: object
    x: object


@dataclasses.dataclass
class Tagged:
    tag: str
    values: tuple

    def __tf_flatten__(self):
        return (self.tag,), self.values

    @classmethod
    def __tf_unflatten__(cls, metadata, components):
        return cls(*metadata, components)


class IntervalSpec(tf.TypeSpec):
    _component_specs = ("low spec", "high spec")

    def _serialize(self):
        return ()

    def _to_components(self, value):
        return value.low, value.high

    def _from_components(self, components):
        return Interval(*components)


@dataclasses.dataclass
class Interval(tf.__internal__.CompositeTensor):
    _type_spec = IntervalSpec()
    low: int
    high: int


def structures():
    return [
        *(None, 1, "ab", b"ab", {1}, np.zeros(2), [], (), {}, [1], [1, 2], (1, 2), Row([1, 2]), range(2)),
        *([1, [2]], [None, (2, {"k": 3})], Point(1, 2), Size(1, 2), Record(1, 2), Tagged("t", (1, 2))),
        *({"y": 1, "x": 2}, {"x": 1, "z": 2}, {"x": 1}, Frozen({"y": 1, "x": 2}), {"x": 1, "y": 2}.values()),
        collections.OrderedDict(y=1, x=2),
        collections.defaultdict(list, y=1, x=2),
        collections.deque([1, 2]),
    ]


def test_dicts_flatten_by_sorted_key_and_keep_their_order():
    structure = {"b": [1, None], "a": Point(2, "text")}
    assert tf.nest.flatten(structure) == [2, "text", 1, None]
    packed = tf.nest.pack_sequence_as(structure, [10, 11, 12, 13])
    assert list(packed.items()) == [("b", [12, 13]), ("a", Point(10, 11))]
    paths = [path for path, _ in nest.flatten_with_paths(structure)]
    assert paths == [("a", "x"), ("a", "y"), ("b", 0), ("b", 1)]


def test_containers_keep_their_type():
    structure = [Row([1]), Record(1, 2), Tagged("t", (3,)), Frozen({"k": 4})]
    mapped = tf.nest.map_structure(lambda a, b: a + b, structure, structure)
    assert mapped == [[2], Record(2, 4), Tagged("t", (6,)), {"k": 8}]
    assert list(map(type, mapped)) == list(map(type, structure))


def test_mismatches_show_both_layouts():
    with pytest.raises(ValueError, match=r"(?s)\[\., \{'k': \.\}\].*\[\., \.\]"):
        tf.nest.assert_same_structure([1, {"k": 2}], [1, 2])
    with pytest.raises(TypeError, match="list where the other has a tuple"):
        tf.nest.assert_same_structure([1], (1,))
    for flat in ([1], [1, 2, 3]):
        with pytest.raises(ValueError, match=f"2 atoms, but flat_sequence had {len(flat)}"):
            tf.nest.pack_sequence_as((0, 0), flat)
    with pytest.raises(TypeError, match="sortable keys"):
        tf.nest.flatten({1: 1, "a": 2})


def test_a_cycle_is_an_error():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(RecursionError):
        tf.nest.flatten(cycle)


def test_composites_expand_only_on_request():
    value, spec = Interval(1, 2), IntervalSpec()
    assert tf.nest.flatten([value, spec]) == [value, spec]
    flat = tf.nest.flatten([value, spec, Interval], expand_composites=True)
    assert flat == [1, 2, "low spec", "high spec", Interval]
    assert tf.nest.pack_sequence_as(spec, [3, 4], expand_composites=True) == Interval(3, 4)
    paired = tf.nest.map_structure(lambda x, s: (x, s), value, spec, expand_composites=True)
    assert paired == Interval((1, "low spec"), (2, "high spec"))


def test_shallow_structures_stop_the_walk():
    shallow, deep = {"a": 0, "b": (0, 0)}, {"b": ([1, 2], 3), "a": [4]}
    assert nest.flatten_up_to(shallow, deep) == [[4], [1, 2], 3]
    assert nest.map_structure_up_to(shallow, str, deep) == {"a": "[4]", "b": ("[1, 2]", "3")}
    assert nest.flatten_up_to((0, 0), [1, [2]], check_types=False) == [1, [2]]
    for bad, error in [(1, TypeError), ({"a": 1}, ValueError), ({"a": 1, "c": (2, 3)}, ValueError)]:
        with pytest.raises(error, match="don't have the same"):
            nest.flatten_up_to(shallow, bad)


def test_one_structure_matches_tensorflow(oracle):
    def describe(tf, structure):
        return tf.nest.is_nested(structure), tf.nest.flatten(structure), tf.nest.map_structure(str, structure)

    assert_same_outcomes(oracle, describe, lambda tf: [structures()])
    assert_same_outcomes(
        oracle,
        lambda tf, structure, flat: tf.nest.pack_sequence_as(structure, flat),
        lambda tf: [structures(), [[], [7], (7, 8), [7, [8], 9], "ab", np.zeros(2)]],
    )


def test_pairs_match_tensorflow(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, a, b, check: tf.nest.map_structure(lambda *xs: xs, a, b, check_types=check),
        lambda tf: [structures(), structures(), [True, False]],
    )
