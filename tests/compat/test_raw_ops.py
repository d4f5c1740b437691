import inspect

import numpy as np
import pytest

import everflow as tf

X = np.arange(6, dtype=np.float32).reshape(2, 3)
IMAGE = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
WINDOW = {"strides": [1, 2, 2, 1], "padding": "SAME"}

CALLS = [
    ("AddV2", {"x": 1, "y": X}),
    ("Sum", {"input": X, "axis": [1], "keep_dims": True}),
    ("Squeeze", {"input": IMAGE, "axis": [0]}),
    ("Cast", {"x": X, "DstT": tf.int8}),
    ("ConcatV2", {"values": [X, X], "axis": 1}),
    ("Concat", {"concat_dim": 0, "values": [X, X]}),
    ("Split", {"axis": 1, "value": X, "num_split": 3}),
    ("Unpack", {"value": X[:1], "num": 1}),
    ("IdentityN", {"input": [X, 1]}),
    ("Unique", {"x": [3, 1, 3], "out_idx": tf.int64}),
    ("TopKV2", {"input": X, "k": 2}),
    ("MatMul", {"a": X, "b": X, "transpose_b": True}),
    ("Conv2D", {"input": IMAGE, "filter": np.ones((2, 2, 1, 1), np.float32), **WINDOW}),
    ("MaxPool", {"input": IMAGE, "ksize": [1, 2, 2, 1], **WINDOW}),
    ("LeakyRelu", {"features": -X}),
    ("TanhGrad", {"y": X, "dy": X}),
    ("GatherV2", {"params": X, "indices": [2], "axis": 1}),
    ("OneHot", {"indices": [1], "depth": 2, "on_value": 1.0, "off_value": 0.0}),
    ("Select", {"condition": [True, False], "x": X, "y": -X}),
    ("ResizeBilinear", {"images": IMAGE, "size": [2, 3]}),
    ("StringJoin", {"inputs": ["a", "b"], "separator": "é"}),
    ("StringSplitV2", {"input": ["a b"], "sep": " "}),
    ("DecodeRaw", {"bytes": b"ab", "out_type": tf.uint8}),
    ("EnsureShape", {"input": X, "shape": [None, 3]}),
    ("Einsum", {"inputs": [X], "equation": b"ij->j"}),
    ("Qr", {"input": np.eye(2)}),
    ("BroadcastGradientArgs", {"s0": [2, 1], "s1": [3]}),
]


def described(tf, name, arguments):
    result = getattr(tf.raw_ops, name)(**arguments)
    layout = getattr(result, "_fields", isinstance(result, list))
    return layout, [np.asarray(x) for x in tf.nest.flatten(result)]


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=[name for name, _ in CALLS])
def test_the_same_results(oracle, name, arguments):
    if name == "AddV2":
        arguments = {**arguments, "y": tf.constant(X)}
    (layout, ours), (their_layout, theirs) = (
        described(tf, name, arguments),
        oracle.run(described, name, arguments),
    )
    assert layout == their_layout
    for a, b in zip(ours, theirs, strict=True):
        (np.testing.assert_allclose if a.dtype.kind == "f" else np.testing.assert_array_equal)(
            a, b, strict=True
        )


def parameters(tf, names):
    return {name: list(inspect.signature(getattr(tf.raw_ops, name)).parameters) for name in names}


def test_the_same_parameters(oracle):
    names = [name for name in dir(tf.raw_ops) if not name.startswith("_")]
    assert len(names) > 500
    assert parameters(tf, names) == oracle.run(parameters, names)


def test_gradients_and_tracing():
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        values, _ = tf.function(lambda x: tf.raw_ops.TopKV2(input=x, k=1))(x)
    assert tape.gradient(values, x).numpy().tolist() == [[0, 0, 1]] * 2


def test_an_update_of_a_variable():
    v = tf.Variable([1.0, 2.0])
    assert tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=0.5, delta=[2.0, 2.0]) is None
    assert tf.compat.v1.raw_ops.ReadVariableOp(resource=v.handle, dtype=tf.float32).numpy().tolist() == [0, 1]


def resources(tf):
    ops = tf.raw_ops
    table = ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="raw table")
    ops.LookupTableImportV2(table_handle=table, keys=["a"], values=np.int64([7]))
    again = ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="raw table")
    handle = ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="raw variable")
    ops.AssignVariableOp(resource=handle, value=2.0)
    numbers = ops.RangeDataset(start=0, stop=3, step=1, output_types=[tf.int64], output_shapes=[[]])
    batches = ops.BatchDatasetV2(
        input_dataset=numbers,
        batch_size=2,
        drop_remainder=False,
        output_types=[tf.int64],
        output_shapes=[[None]],
    )
    found = [
        ops.LookupTableFindV2(table_handle=again, keys=["a", "b"], default_value=np.int64(0)),
        ops.ReadVariableOp(resource=handle, dtype=tf.float32),
        *tf.data.experimental.from_variant(batches, tf.TensorSpec([None], tf.int64)),
    ]
    return [x.numpy().tolist() for x in found]


def test_tables_variables_and_datasets():
    assert resources(tf) == [[7, 0], 2, [0, 1], [2]]


def test_tables_variables_and_datasets_in_tensorflow(oracle):
    assert oracle.run(resources) == [[7, 0], 2, [0, 1], [2]]


def test_seeded_calls_go_on_along_one_stream():
    def draws():
        tf.random.set_seed(None)
        return [float(tf.raw_ops.RandomUniform(shape=[], dtype=tf.float32, seed=1, seed2=2)) for _ in "ab"]

    first = draws()
    assert first == draws() and first[0] != first[1]


def test_refusals():
    with pytest.raises(TypeError, match="only takes keyword args"):
        tf.raw_ops.Abs(1.0)
    with pytest.raises(TypeError, match="'y'"):
        tf.raw_ops.AddV2(x=1)
    with pytest.raises(AttributeError, match=r"does not implement `tf\.raw_ops\.MapDataset`"):
        tf.raw_ops.MapDataset  # noqa: B018
