"""Loading hand-made, damaged and hostile models."""

import contextlib
import itertools
import json
import random

import numpy as np
import pytest
from google.protobuf import text_format

import everflow as tf
from everflow._src.cli.main import main
from everflow._src.protos import messages
from everflow._src.saving import attributes
from everflow._src.saving.attributes import FunctionName


def node(name, op, *inputs, **attrs):
    encoded = {key: attributes.encode(value) for key, value in attrs.items()}
    return messages.NodeDef(name=name, op=op, input=inputs, attr=encoded)


def const(name, value, *inputs):
    tensor = tf.constant(value)
    array = np.array(tensor.numpy(), tensor.dtype.as_numpy_dtype)
    return node(name, "Const", *inputs, value=array, dtype=tensor.dtype)


def function(name, nodes, result):
    signature = {
        "name": name,
        "input_arg": [{"name": "x", "type": 1}],
        "output_arg": [{"name": "y", "type": 1}],
    }
    return messages.FunctionDef(signature=signature, node_def=nodes, ret={"y": result})


def model_of(nodes, functions=(), outputs=("y",), **fields):
    """A model with a signature from the float `x` to each of `outputs`."""

    def info(name):
        return {"name": f"{name}:0", "dtype": 1, "tensor_shape": {"unknown_rank": True}}

    graph = {"node": [node("x", "Placeholder", dtype=tf.float32), *nodes], "library": {"function": functions}}
    signatures = {name: {"inputs": {"x": info("x")}, "outputs": {"y": info(name)}} for name in outputs}
    meta_graph = {"meta_info_def": {"tags": ["serve"]}, "graph_def": graph, "signature_def": signatures}
    return messages.SavedModel(meta_graphs=[meta_graph | fields])


def write(folder, model):
    (folder / "saved_model.pb").write_bytes(model.SerializeToString(deterministic=True))
    return folder


def run(folder, model, key="y", **options):
    loaded = tf.saved_model.load(write(folder, model), options=tf.saved_model.LoadOptions(**options))
    return loaded.signatures[key](x=tf.constant(2.0))["y"].numpy()


# Doubles x until it passes 20, then negates it if x was positive.
DATAFLOW = [
    node("enter", "Enter", "x", frame_name="loop"),
    node("merge", "Merge", "enter", "next"),
    const("limit", 20.0, "^merge"),
    node("less", "Less", "merge", "limit"),
    node("test", "LoopCond", "less"),
    node("switch", "Switch", "merge", "test"),
    node("double", "Add", "switch:1", "switch:1"),
    node("next", "NextIteration", "double"),
    node("exit", "Exit", "switch"),
    const("zero", 0.0),
    node("positive", "Greater", "x", "zero"),
    node("choice", "Switch", "exit", "positive"),
    node("negated", "Neg", "choice:1"),
    node("y", "Merge", "choice", "negated"),
]


@pytest.mark.parametrize(
    "value", [True, 3, 0.5, "text", b"\xff", tf.int8, tf.TensorShape([None, 2]), (1, 2), ()]
)
def test_attributes_survive_encoding(value):
    decoded = attributes.decode(attributes.encode(value))
    assert (type(decoded), repr(decoded)) == (type(value), repr(value))


def test_switches_and_frames_become_functional(tmp_path):
    assert run(tmp_path, model_of(DATAFLOW)) == -32
    serve, x = tf.saved_model.load(tmp_path).signatures["y"], tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = serve(x)["y"]
    assert tape.gradient(y, x) == -16


def test_files_and_tags(tmp_path):
    assert not tf.saved_model.contains_saved_model(tmp_path)
    with pytest.raises(OSError, match="does not exist"):
        tf.saved_model.load(tmp_path)
    model = model_of([node("y", "Neg", "x")])
    model.meta_graphs.add(meta_info_def={"tags": ["train"]})
    (tmp_path / "saved_model.pbtxt").write_text(text_format.MessageToString(model))
    assert tf.saved_model.load(tmp_path, [tf.saved_model.SERVING]).signatures["y"](x=1.0)["y"] == -1
    with pytest.raises(ValueError, match="2 MetaGraphs"):
        tf.saved_model.load(tmp_path)
    with pytest.raises(RuntimeError, match="could not be found"):
        tf.saved_model.load(tmp_path, "gpu")


def test_missing_ops_are_all_listed_and_only_when_needed(tmp_path, capsys):
    call = node("z", "PartitionedCall", "odd", f=FunctionName("f"))
    functions = [function("f", [node("a", "Stranger", "x")], "a:out:0")]
    model = model_of([node("y", "Neg", "x"), node("odd", "Strange", "x"), call], functions, ("y", "z"))
    assert run(tmp_path, model) == -2
    with pytest.raises(tf.errors.NotFoundError, match="Strange, Stranger"):
        run(tmp_path, model, "z")
    assert main(["inspect", "--json", str(tmp_path)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (list(report["signatures"]), report["unsupported_ops"]) == (["y", "z"], ["Strange", "Stranger"])
    assert main(["verify", str(tmp_path)]) == 1
    assert main(["verify", str(write(tmp_path, model_of(DATAFLOW)))]) == 0


def nested_calls(depth, calls):
    """Each function calls the next one `calls` times."""
    functions = [function(f"f{depth}", [], "x")]
    for level in range(depth):
        sources = ["x", *(f"n{i}:y:0" for i in range(calls))]
        nodes = [node(f"n{i}", f"f{level + 1}", sources[i]) for i in range(calls)]
        functions.append(function(f"f{level}", nodes, sources[-1]))
    return model_of([node("y", "f0", "x")], functions)


def one_node(op, *inputs, **attrs):
    return model_of([node("y", op, *inputs, **attrs)])


HUGE = {"dtype": tf.float32, "shape": tf.TensorShape([1 << 40] * 2)}
RECURSIVE = function("f", [node("a", "f", "x")], "a:y:0")
REFUSED = {
    "cycle": (model_of([node("y", "Neg", "z"), node("z", "Neg", "y")]), ValueError),
    "calls itself": (model_of([node("y", "f", "x")], [RECURSIVE]), ValueError),
    "nested deeper": (nested_calls(2000, 1), ValueError),
    "over the limit of 2000000": (nested_calls(40, 2), tf.errors.ResourceExhaustedError),
    "outputs are over the limit": (one_node("Unpack", "x", num=1 << 40), ValueError),
    "items": (one_node("VariableV2", **HUGE), ValueError),
    "key=pyfunc_0": (
        one_node("PyFunc", "x", token="pyfunc_0", Tout=(tf.float32,)),
        tf.errors.InvalidArgumentError,
    ),
    "_CustomGradient": (one_node("_CustomGradient", "x"), tf.errors.NotFoundError),
    "attribute fancy": (one_node("Neg", "x", fancy=True), tf.errors.UnimplementedError),
    "before it was initialized": (
        one_node("VariableV2", dtype=tf.float32, shape=tf.TensorShape([])),
        tf.errors.FailedPreconditionError,
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_bad_graphs_get_a_clear_error(tmp_path, words):
    model, error = REFUSED[words]
    with pytest.raises(error, match=words):
        run(tmp_path, model)


def test_files_are_written_only_if_allowed(tmp_path):
    target = tmp_path / "out"
    writer = [const("path", str(target)), node("write", "WriteFile", "path", "path")]
    model = model_of([*writer, node("y", "Neg", "x", "^write")])
    with pytest.raises(tf.errors.PermissionDeniedError, match="WriteFile"):
        run(tmp_path, model)
    assert not target.exists()
    run(tmp_path, model, allow_file_writes=True)
    assert target.exists()


@pytest.mark.parametrize(
    "op",
    [
        "RegisterDataset",
        "RegisterDatasetV2",
        "DataServiceDataset",
        "ExperimentalDataServiceDatasetV4",
        "DistributedSave",
    ],
)
def test_the_network_is_used_only_if_allowed(tmp_path, op):
    model = model_of([node("remote", op), node("y", "Neg", "x", "^remote")])
    with pytest.raises(tf.errors.PermissionDeniedError, match=f"{op}.*allow_network"):
        run(tmp_path, model, allow_file_writes=True)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(model.meta_graphs[0].graph_def, name="")
    assert [each.name for each in graph.get_operations()] == ["x"]


def test_inspect_lists_what_needs_a_permission(tmp_path, capsys):
    writers = ["DatasetToTFRecord", "DistributedSave", "SaveDataset", "SaveDatasetV2", "SnapshotDatasetV2"]
    model = model_of(
        [*(node(op, op) for op in writers), node("y", "Neg", "x", *(f"^{op}" for op in writers))]
    )
    main(["inspect", "--json", str(write(tmp_path, model))])
    report = json.loads(capsys.readouterr().out)
    assert (report["writes_files"], report["reaches_network"]) == (writers, ["DistributedSave"])


@pytest.mark.parametrize("name", ["../../secret", "{root}/secret", "link"])
def test_assets_stay_inside_the_model(tmp_path, name):
    folder = tmp_path / "model"
    (folder / "assets").mkdir(parents=True)
    (tmp_path / "secret").write_text("")
    (folder / "assets" / "link").symlink_to(tmp_path / "secret")
    asset = {"filename": name.format(root=tmp_path), "tensor_info": {"name": "path:0"}}
    with pytest.raises(tf.errors.PermissionDeniedError, match="outside the folder"):
        run(folder, model_of(DATAFLOW, asset_file_def=[asset]))


def test_names_stay_text(tmp_path):
    name = "a'); raise SystemExit #\n"
    assert run(tmp_path, model_of([node(name, "Neg", "x"), node("y", "Neg", name)])) == 2


@pytest.mark.slow
def test_a_chain_of_100_000_nodes_loads_and_runs(tmp_path):
    names = ["x", *(f"n{i}" for i in range(99_999)), "y"]
    nodes = [{"name": b, "op": "Add", "input": [a, "x"]} for a, b in itertools.pairwise(names)]
    assert run(tmp_path, model_of(nodes[::-1])) == 2 * 100_001


def test_damaged_files_load_or_fail_cleanly(tmp_path):
    call = node("z", "PartitionedCall", "y", f=FunctionName("f"))
    model = model_of([*DATAFLOW, call], [function("f", [node("a", "Neg", "x")], "a:y:0")], ["z"])
    data, chance, failures = model.SerializeToString(deterministic=True), random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice([*b"xyz:1^", 0, 1, 7, 255])
        (tmp_path / "saved_model.pb").write_bytes(damaged)
        failures += 1
        with contextlib.suppress(OSError, ValueError, tf.errors.OpError):
            assert all(each.graph.nodes for each in tf.saved_model.load(tmp_path).signatures.values())
            failures -= 1
    assert 0 < failures < 600


@pytest.mark.slow
def test_a_loaded_function_is_compiled_once_that_pays(tmp_path):
    names = ["x", *(f"n{i}" for i in range(60)), "y"]
    model = model_of([node(b, "Sin", a) for a, b in itertools.pairwise(names)])
    serve = tf.saved_model.load(write(tmp_path, model)).signatures["y"]
    x, before = tf.ones([500, 500]), len(tf.compilation.activity())
    first = serve(x=x)["y"]
    while len(tf.compilation.activity()) == before:  # the test's time limit ends it otherwise
        serve(x=x)
    np.testing.assert_allclose(serve(x=x)["y"], first, rtol=1e-5)
