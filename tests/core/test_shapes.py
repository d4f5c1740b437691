import itertools
import operator
import pickle

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.shapes import broadcast_shapes
from support.outcomes import assert_same_outcomes

SHAPES = [None, [], [0], [3], [None], [2, 3], [None, 3], [2, None], [4, 3], [None, None], [1, 2, 3]]


def test_a_partly_known_shape():
    shape = tf.TensorShape([np.int64(2), None, 3])
    assert (str(shape), repr(shape[1:])) == ("(2, None, 3)", "TensorShape([None, 3])")
    assert type(shape[0]) is int
    assert shape.num_elements() is None
    assert shape.merge_with([None, 5, None]).num_elements() == 30
    assert operator.add([1], shape) == [1, 2, None, 3]
    assert {(2, None, 3): "found"}[pickle.loads(pickle.dumps(shape))] == "found"


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="-1 must be >= 0"):
        tf.TensorShape([-1])
    with pytest.raises(TypeError, match=r"2\.5"):
        tf.TensorShape([2.5])


def test_eager_tensors_are_shapes_and_sizes():
    assert tf.TensorShape(tf.constant([2, 3])).as_list() == [2, 3]
    assert tf.TensorShape([tf.constant(2), None]).as_list() == [2, None]
    assert tf.TensorShape(tf.constant(4)).as_list() == [4]


def test_broadcasting_knows_all_that_every_completion_shares():
    def completions(shape):
        return itertools.product(*([1, 2, 3, 4] if size is None else [size] for size in shape))

    shapes = [shape for rank in range(3) for shape in itertools.product([None, 1, 2, 3], repeat=rank)]
    for a, b in itertools.product(shapes, repeat=2):
        results = [
            tf.TensorShape(np.broadcast_shapes(x, y))
            for x, y in itertools.product(completions(a), completions(b))
            if all(m == n or 1 in (m, n) for m, n in zip(x[::-1], y[::-1], strict=False))
        ]
        if results:
            assert broadcast_shapes(a, b) == results[0].most_specific_common_supertype(results)
        else:
            with pytest.raises(ValueError, match="Incompatible shapes"):
                broadcast_shapes(a, b)
    assert broadcast_shapes(None, [2]).rank is None


def test_construction_matches_tensorflow(oracle):
    odd = [5, -1, [-1], [1.0], "ab", [[1]], range(3), np.array([1, 2]), np.array(3), np.ones(2), 2.5]
    assert_same_outcomes(oracle, lambda tf, dims: tf.TensorShape(dims), lambda tf: [SHAPES + odd])
    assert_same_outcomes(oracle, lambda tf, dims: tf.TensorShape([3]) == dims, lambda tf: [SHAPES + odd])


def test_queries_match_tensorflow(oracle):
    methods = ["as_list", "num_elements", "is_fully_defined", "assert_is_fully_defined"]
    ranked = ["with_rank", "with_rank_at_least", "with_rank_at_most", "assert_has_rank"]
    keys = [0, -1, 2, slice(None), slice(1, 3), slice(-1), slice(None, None, -1), slice(2, 1)]
    queries = [
        *(str, len, bool, list, operator.attrgetter("rank", "ndims", "dims")),
        *map(operator.methodcaller, methods),
        *(operator.methodcaller(name, rank) for name in ranked for rank in (0, 2)),
        *map(operator.itemgetter, keys),
    ]
    assert_same_outcomes(oracle, lambda tf, f, dims: f(tf.TensorShape(dims)), lambda tf: [queries, SHAPES])
    assert_same_outcomes(
        oracle, lambda tf, dims: tf.compat.dimension_at_index(tf.TensorShape(dims), 1), lambda tf: [SHAPES]
    )


def test_relations_match_tensorflow(oracle):
    methods = [
        *(
            "merge_with",
            "concatenate",
            "is_compatible_with",
            "most_specific_compatible_shape",
            "is_subtype_of",
        ),
        *("assert_same_rank", "assert_is_compatible_with", "__eq__", "__ne__", "__radd__"),
    ]
    assert_same_outcomes(
        oracle,
        lambda tf, method, a, b: getattr(tf.TensorShape(a), method)(b),
        lambda tf: [methods, SHAPES, SHAPES + [tf.TensorShape(dims) for dims in SHAPES]],
    )


def test_dimensions_match_tensorflow(oracle):
    names = ["add", "sub", "mul", "floordiv", "mod", "truediv", "eq", "ne", "lt", "le", "gt", "ge"]

    def both_ways(tf, name, size, other, swap):
        operands = [tf.compat.v1.Dimension(size), other]
        return getattr(operator, name)(*(operands[::-1] if swap else operands))

    assert_same_outcomes(
        oracle,
        both_ways,
        lambda tf: [names, [None, 0, 7], [None, 2, tf.compat.v1.Dimension(7)], [False, True]],
    )


@pytest.mark.parametrize("dims", [None, [], [2, None, 0]])
def test_a_shape_survives_its_proto(dims):
    assert tf.TensorShape(tf.TensorShape(dims).as_proto()) == tf.TensorShape(dims)
