"""Python code in a stored graph: a token that only the exporting process can redeem."""

import gc
import re
import weakref

import numpy as np
import pytest

import everflow as tf
from everflow._src.cli.main import main

v1 = tf.compat.v1


def steps(tf):
    def total(dataset):
        return dataset.reduce(0.0, lambda a, b: a + b)

    def generated(x):
        spec = tf.TensorSpec([])
        return total(tf.data.Dataset.from_generator(lambda x: [x, x * 2], args=[x], output_signature=spec))

    def ragged(x):
        spec = {"r": tf.RaggedTensorSpec([2, None], tf.float32)}
        rows = tf.data.Dataset.from_generator(
            lambda: [{"r": tf.ragged.constant([[1.0], [1.0, 1.0]])}], output_signature=spec
        )
        return x * total(rows.map(lambda row: tf.reduce_sum(row["r"])))

    def mapped(x):
        squares = tf.data.Dataset.from_tensors(x).map(lambda x: tf.py_function(tf.square, [x], tf.float32))
        return total(squares.map(lambda x: tf.reshape(x, [])))

    return {
        "eager": lambda x: tf.py_function(lambda x: x * x, [x], tf.float32),
        "numpy": lambda x: tf.numpy_function(np.square, [x], tf.float32),
        "stateless": lambda x: tf.numpy_function(np.square, [tf.constant(3.0)], tf.float32, stateful=False),
        "generated": generated,
        "ragged": ragged,
        "mapped": mapped,
    }


NAMES = list(steps(tf))


def built(tf, step):
    with tf.Graph().as_default() as graph:
        tf.identity(step(tf.compat.v1.placeholder(tf.float32, [], "x")), "y")
    return graph


def imported(tf, graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def run(tf, graph, fetch="y:0"):
    with tf.compat.v1.Session(graph=graph) as session:
        return float(session.run(fetch, {"x:0": 3.0}))


def with_tokens(graph_def):
    nodes = [*graph_def.node, *(node for each in graph_def.library.function for node in each.node_def)]
    return [node for node in nodes if "token" in node.attr]


def round_trip(tf, name):
    graph = built(tf, steps(tf)[name])
    return run(tf, imported(tf, graph.as_graph_def()))


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_def_works_in_the_process_that_exported_it(name):
    assert round_trip(tf, name) == 9


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("token", ["pyfunc_0", "os.system"])
def test_any_other_token_fails_when_it_is_run(name, token):
    graph = built(tf, steps(tf)[name])
    graph_def = graph.as_graph_def()
    (node,) = with_tokens(graph_def)
    node.attr["token"].s = token.encode()
    again = imported(tf, imported(tf, graph_def).as_graph_def())
    assert run(tf, again, "x:0") == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"key={token} "):
        run(tf, again)


def test_gradients_go_through_and_come_along():
    graph = built(tf, steps(tf)["eager"])
    for each in (imported(tf, graph.as_graph_def()), graph):
        with each.as_default():
            tf.identity(tf.gradients(*map(each.get_tensor_by_name, ["y:0", "x:0"]))[0], "slope")
        assert run(tf, each, "slope:0") == run(tf, imported(tf, each.as_graph_def()), "slope:0") == 6


def test_a_frozen_graph_keeps_its_tokens():
    graph = built(tf, steps(tf)["eager"])
    with v1.Session(graph=graph) as session:
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    gc.collect()
    assert run(tf, imported(tf, frozen)) == 9


def test_a_token_is_random_and_ends_with_its_graph():
    first, second = (built(tf, steps(tf)["eager"]) for _ in range(2))
    graph_def = first.as_graph_def()
    tokens = [with_tokens(graph.as_graph_def())[0].attr["token"].s for graph in (first, first, second)]
    assert tokens[0] == tokens[1] != tokens[2] and re.fullmatch(rb"pyfunc_[0-9a-f]{32}", tokens[0])
    alive = weakref.ref(first)
    del first
    gc.collect()
    assert alive() is None
    with pytest.raises(tf.errors.InvalidArgumentError, match=tokens[0].decode()):
        run(tf, imported(tf, graph_def))


def test_a_token_serves_only_the_kind_of_node_that_it_was_made_for():
    graph = built(tf, steps(tf)["numpy"])
    graph_def = graph.as_graph_def()
    with_tokens(graph_def)[0].op = "EagerPyFunc"
    with pytest.raises(ValueError, match="its token was exported with"):
        imported(tf, graph_def)


def there(tf, folder, ours):
    from tensorflow.python.data.ops.from_generator_op import _GeneratorDataset

    model = tf.Module()
    for name, step in steps(tf).items():
        setattr(model, name, tf.function(step, input_signature=[tf.TensorSpec([])]))
    model.state = tf.Variable(0)

    @tf.function(input_signature=[])
    def native():
        rest = iter(tf.data.Dataset.range(3))
        made = _GeneratorDataset(
            tf.constant(2, tf.int64),
            lambda x: x * 5,
            lambda x: x + next(rest),
            lambda x: model.state.assign_add(1),
            tf.TensorSpec([], tf.int64),
        )
        return made.batch(9).get_single_element()

    model.native = native
    tf.saved_model.save(model, folder)
    messages = []
    for data in ours:
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            run(tf, imported(tf, tf.compat.v1.GraphDef.FromString(data)))
        messages.append(caught.value.message)
    return [round_trip(tf, name) for name in NAMES], messages, native().numpy().tolist()


def test_each_side_names_the_token_of_the_other(oracle, tmp_path):
    graphs = [built(tf, step) for step in steps(tf).values()]
    ours = [graph.as_graph_def() for graph in graphs]
    results, messages, native = oracle.run(there, str(tmp_path), [each.SerializeToString() for each in ours])
    assert results == [9] * len(NAMES)
    for graph_def, message in zip(ours, messages, strict=True):
        assert f"key={with_tokens(graph_def)[0].attr['token'].s.decode()} in the registry" in message
    model = tf.saved_model.load(tmp_path)
    for name in NAMES:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"key=pyfunc_\d+ in the registry"):
            getattr(model, name)(3.0)
    assert (model.native().numpy().tolist(), int(model.state)) == (native, 1)
    assert main(["verify", str(tmp_path)]) != 0
