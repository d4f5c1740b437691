"""Graphs that TensorFlow traces give the same values here."""

import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest

import everflow as tf
from everflow._src.protos import messages
from everflow._src.saving import attributes
from everflow._src.saving.graph_import import catalog
from everflow._src.saving.graph_import.importer import Importer
from support.cases import Case, floats, ints, strings
from support.compare import arrays, assert_close

sys.path.insert(0, str(Path(__file__).parents[1] / "ops"))
import records

RECORDS = [
    case
    for module in pkgutil.iter_modules(records.__path__)
    for case in importlib.import_module(f"records.{module.name}").CASES
]


def raw(name, *inputs, gradient=1, **attrs):
    """A case for an op type that none of our functions uses. `inputs` are (argument, value) pairs."""

    def function(tf, *values):
        return getattr(tf.raw_ops, name)(**{k: v for (k, _), v in zip(inputs, values, strict=True)}, **attrs)

    return Case(name, function, *(value for _, value in inputs), gradient=gradient, tolerance=1e-4)


def batch_norm(tf, x, scale, offset, mean, variance):
    results = []
    for op in (tf.raw_ops.FusedBatchNorm, tf.raw_ops.FusedBatchNormV2, tf.raw_ops.FusedBatchNormV3):
        inputs = {"x": x, "scale": scale, "offset": offset, "mean": mean, "variance": variance}
        results += op(**inputs, is_training=False, data_format="NCHW")[:1]
        results += op(**inputs)[:3] + op(**inputs, exponential_avg_factor=0.25, epsilon=0.1)[:3]
    return results


def updates(tf, x, g, rows=None):
    results = []
    for name, slots, scalars, attrs in [
        ("GradientDescent", "", "alpha", {}),
        ("Momentum", "accum", "lr momentum", {"use_nesterov": True}),
        ("KerasMomentum", "accum", "lr momentum", {"use_nesterov": True}),
        ("Adam", "m v", "beta1_power beta2_power lr beta1 beta2 epsilon", {"use_nesterov": True}),
        ("Adagrad", "accum", "lr", {}),
        ("AdagradV2", "accum", "lr epsilon", {}),
        ("Adadelta", "accum accum_update", "lr rho epsilon", {}),
        ("RMSProp", "ms mom", "lr rho momentum epsilon", {}),
        ("CenteredRMSProp", "mg ms mom", "lr rho momentum epsilon", {}),
        ("AdaMax", "m v", "beta1_power lr beta1 beta2 epsilon", {}),
        ("AdamWithAmsgrad", "m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon", {}),
        ("ProximalGradientDescent", "", "alpha l1 l2", {}),
        ("ProximalAdagrad", "accum", "lr l1 l2", {}),
        ("Ftrl", "accum linear", "lr l1 l2 lr_power", {}),
        ("FtrlV2", "accum linear", "lr l1 l2 l2_shrinkage lr_power", {"multiply_linear_by_lr": True}),
    ]:
        op = getattr(tf.raw_ops, f"Resource{'' if rows is None else 'Sparse'}Apply{name}", None)
        if op is None:
            continue
        keys = ["var", *slots.split()]
        handles = {
            k: tf.raw_ops.VarHandleOp(dtype=x.dtype, shape=x.shape, shared_name=name + k) for k in keys
        }
        for i, handle in enumerate(handles.values()):
            tf.raw_ops.AssignVariableOp(resource=handle, value=x / 4 if keys[i] == "mg" else x + i)
        given = {key: 0.9 - 0.1 * i for i, key in enumerate(scalars.split())}
        given["delta" if name.endswith("GradientDescent") and rows is None else "grad"] = g
        given |= {"lr_power": -0.4} if "lr_power" in given else {}
        given |= {} if rows is None else {"indices": rows}
        update = op(**handles, **given, **attrs)
        with tf.control_dependencies([update]):
            results += [tf.raw_ops.ReadVariableOp(resource=h, dtype=x.dtype) for h in handles.values()]
    return results


def crosses(tf, words, numbers):
    features = [numbers, tf.sparse.from_dense(words), words, tf.sparse.from_dense(numbers)]
    hashed = tf.sparse.cross_hashed(features, 1000, hash_key=7), tf.sparse.cross_hashed(features[2:])
    joined = tf.raw_ops.SparseCross(
        **dict.fromkeys(["indices", "values", "shapes"], ()),
        dense_inputs=[words, numbers],
        **dict.fromkeys(["num_buckets", "hash_key"], 0),
        out_type=tf.string,
        internal_type=tf.int64,
        hashed_output=False,
    )
    return hashed, tf.sparse.cross(features, separator="+"), joined


def old_parsers(tf):
    feature = {"a": {"int64_list": {"value": [1, 2]}}, "b": {"float_list": {"value": [0.5]}}}
    text = tf.train.Example(features={"feature": feature}).SerializeToString()
    shared = {"sparse_keys": ["a"], "dense_keys": ["b"], "sparse_types": [tf.int64], "dense_shapes": [[1]]}
    shared["dense_defaults"] = [tf.zeros([1])]
    return [
        tf.raw_ops.ParseExample(serialized=[text, b""], names=[], **shared),
        tf.raw_ops.ParseSingleExample(serialized=text, num_sparse=1, **shared),
    ]


X, Y, IMAGES = floats(3, 3), floats(3, 3, seed=1), floats(2, 3, 4, 3)
SPARSE = np.array([[0, 1], [2, 0]]), floats(2), np.array([3, 3])
SEGMENTS = ("data", X), ("indices", np.int32([0, 2, 1])), ("segment_ids", np.int32([0, 0, 2]))
OLDER = [
    Case("FusedBatchNorm", batch_norm, IMAGES, *(floats(3, low=1, seed=i) for i in range(4)), tolerance=1e-4),
    Case("ResourceApply", updates, floats(3, low=1), floats(3), gradient=0),
    Case(
        "ResourceSparseApply", updates, floats(3, 2, low=1), floats(4, 2), np.int32([2, 0, 2, 2]), gradient=0
    ),
    Case(
        "SparseCross", crosses, strings([["a", ""], ["", ""], ["b", "c"]]), np.int64([[1, 0], [2, 3], [0, 4]])
    ),
    Case("ParseExample", old_parsers),
    Case("Concat", lambda tf, x, y: tf.raw_ops.Concat(concat_dim=1, values=[x, y]), X, Y, gradient=0),
    Case("RaggedGather", lambda tf, x: tf.gather(tf.RaggedTensor.from_row_lengths(x, [1, 2]), [[1, 0]]), X),
    Case("scalar RaggedGather", lambda tf, x: tf.gather(tf.RaggedTensor.from_row_lengths(x, [1, 2]), 1), X),
    Case(
        "SparseBincount",
        lambda tf, x: tf.raw_ops.SparseBincount(
            indices=SPARSE[0], values=x, dense_shape=SPARSE[2], size=3, weights=[0.5, 2.0]
        ),
        np.int32([1, 4]),
    ),
    raw("Select", ("condition", [True, False, True]), ("x", X), ("y", Y)),
    raw("Div", ("x", ints(4)), ("y", np.int32([2, -2, 3, -3]))),
    raw("Mod", ("x", ints(4)), ("y", np.int32([2, -2, 3, -3]))),
    raw("BatchMatMul", ("x", X[None]), ("y", Y[None]), adj_x=True),
    raw("Gather", ("params", X), ("indices", [2, 0])),
    raw("Cross", ("a", X), ("b", Y)),
    raw("LRN", ("input", IMAGES), depth_radius=1, alpha=0.5, beta=0.75, gradient=0),
    raw("Bucketize", ("input", X), boundaries=[-1.0, 0.0, 1.0], gradient=0),
    raw("Bincount", ("arr", ints(6, low=0)), ("size", np.int32(4)), ("weights", floats(6)), gradient=0),
    raw(
        "MatrixDiagV2", ("diagonal", X[:2]), k=[0, 1], num_rows=-1, num_cols=-1, padding_value=0.0, gradient=0
    ),
    raw("MaxPoolV2", ("input", IMAGES), ksize=[1, 2, 2, 1], strides=[1] * 4, padding="SAME", gradient=0),
    raw("FakeQuantWithMinMaxArgs", ("inputs", X), min=-0.7, max=1.0, num_bits=4, gradient=0),
    raw("StaticRegexFullMatch", ("input", strings(["ab", "b"])), pattern="a.*"),
    raw("PlaceholderWithDefault", ("input", X), shape=[None, 3]),
    raw("SparseSegmentMeanWithNumSegments", *SEGMENTS, num_segments=4),
    raw(
        "SparseDenseCwiseMul",
        *zip(("sp_indices", "sp_values", "sp_shape", "dense"), (*SPARSE, X[0]), strict=True),
    ),
]


def traced(tf, case, with_gradient):
    """The graph, its inputs' and outputs' names and its results, or None if it cannot stand alone."""

    def function(*inputs):
        sources = [x for x in inputs if x.dtype.is_floating or x.dtype.is_complex]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            leaves = tf.nest.flatten(case.function(tf, *inputs), expand_composites=True)
            outputs = [tf.convert_to_tensor(y) for y in leaves if y is not None]
        if with_gradient:
            targets = [y for y in outputs if y.dtype.is_floating or y.dtype.is_complex]
            outputs += [tf.convert_to_tensor(g) for g in tape.gradient(targets, sources) if g is not None]
        return outputs

    inputs = [tf.constant(x, tf.string if x.dtype == object else None) for x in case.inputs]
    try:
        concrete = tf.function(function, autograph=False).get_concrete_function(*inputs)
        results = arrays(tf, concrete(*inputs))
    except Exception:  # TensorFlow lacks some gradients, and runs some functions only eagerly
        return traced(tf, case, False) if with_gradient else None
    if concrete.captured_inputs:
        return None
    names = [[tensor.name for tensor in tensors] for tensors in (concrete.inputs, concrete.outputs)]
    stored = tf.compat.v1.MetaGraphDef(graph_def=concrete.graph.as_graph_def())
    importlib.import_module("tensorflow.python.framework.meta_graph").strip_graph_default_valued_attrs(stored)
    return stored.graph_def.SerializeToString(), *names, results


@pytest.mark.parametrize("case", RECORDS + OLDER, ids=lambda case: case.name)
def test_what_tensorflow_traces_runs_here(oracle, case):
    stored = oracle.run(traced, case, bool(case.gradient))
    if stored is None:
        assert case not in OLDER
        pytest.skip("TensorFlow cannot make a graph of it that stands alone")
    data, fed, fetched, want = stored
    importer = Importer(messages.GraphDef.FromString(data))
    run = tf.function(lambda *xs: importer.apply(fetched, dict(zip(fed, xs, strict=True))), autograph=False)
    if b"PyFunc" in data:
        with pytest.raises(tf.errors.InvalidArgumentError, match="key=pyfunc_"):
            run(*case.inputs)
    else:
        assert_close(arrays(tf, run(*case.inputs)), want, case.tolerance)


def op_list(tf):
    session = importlib.import_module("tensorflow.python.client.pywrap_tf_session")
    return session.TF_GetBuffer(session.TF_GetAllOpList())


def test_every_default_attribute_is_accepted_and_known(oracle):
    for stored in messages.OpList.FromString(oracle.run(op_list)).op:
        entry = catalog.find(stored.name)
        for attr in stored.attr if entry else ():
            if not attr.HasField("default_value") or "seed" in attr.name or attr.type == "tensor":
                continue
            default = attributes.decode(attr.default_value)
            if attr.name in entry.accepted({attr.name: default}) and entry.op is not None:
                wanted = pytest.approx(default) if "float" in attr.type else default
                parameters = inspect.signature(entry.op.host_kernel).parameters
                known = {name: parameter.default for name, parameter in parameters.items()} | entry.defaults
                assert known.get(attr.name) == wanted, (stored.name, attr.name)
