"""We write a model, and we, TensorFlow's two loaders and OpenVINO read it."""

import importlib
import shutil

import numpy as np
import pytest

import everflow as tf
from support import saved_programs as programs
from support.cases import floats
from support.compare import assert_close


def close(got, want):
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        if np.asarray(b).dtype.kind == "f":
            np.testing.assert_allclose(a, b, 1e-4, 1e-5)
        else:
            np.testing.assert_array_equal(a, b)


def saved(build, folder):
    """The model's path, an input, and what the model gave for it. The files it was made from are gone."""
    (folder / "sources").mkdir()
    model, x = build(tf, folder / "sources")
    tf.saved_model.save(model, folder / "first")
    want = programs.outputs_and_gradients(tf, model, model.serve, x)
    shutil.rmtree(folder / "sources")
    return str((folder / "first").rename(folder / "moved")), x, want


def fine_tuned(path, x):
    """Takes a step of descent, saves over the model, and gives its new results."""
    model = tf.saved_model.load(path)
    _, *gradients = programs.outputs_and_gradients(tf, model, model.serve, x)
    for weight, gradient in zip(model.weights, gradients, strict=True):
        weight.assign_sub(0.1 * gradient)
    tf.saved_model.save(model, path)
    return programs.outputs_and_gradients(tf, model, model.serve, x)


@pytest.mark.parametrize("build", programs.MODELS)
def test_we_read_what_we_wrote_and_save_it_again(build, tmp_path):
    path, x, want = saved(build, tmp_path)
    close(programs.through_objects(tf, path, x), want * 2)
    tuned = fine_tuned(path, x)
    assert not np.allclose(tuned[0], want[0])
    close(programs.through_objects(tf, path, x), tuned * 2)


@pytest.mark.parametrize("build", programs.MODELS)
def test_both_of_tensorflows_loaders_read_it(build, tmp_path, oracle):
    path, x, want = saved(build, tmp_path)
    close(oracle.run(programs.through_objects, path, x), want * 2)
    loaded, zeroed, restored = oracle.run(programs.through_session, path, x, str(tmp_path / "prefix"))
    close([loaded, restored], [want[0]] * 2)
    assert not np.allclose(zeroed, loaded)
    tuned = fine_tuned(path, x)
    close(oracle.run(programs.through_objects, path, x), tuned * 2)


@pytest.mark.parametrize("build", programs.MODELS)
def test_a_model_goes_from_tensorflow_through_us_and_back(build, tmp_path, oracle):
    def write(tf, path):
        model, x = build(tf, tmp_path)
        tf.saved_model.save(model, path)
        return x

    path = str(tmp_path / "model")
    x = oracle.run(write, path)
    tuned = fine_tuned(path, x)
    close(oracle.run(programs.through_objects, path, x), tuned * 2)


def test_openvino_runs_it(tmp_path, oracle):
    def run(tf, path, x):
        core = importlib.import_module("openvino").Core()
        return core.compile_model(core.read_model(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]

    path, x, want = saved(programs.cnn, tmp_path)
    close([oracle.run(run, path, x)], want[:1])


def save_assorted(path):
    model = programs.assorted(tf)
    tf.saved_model.save(model, path, {"find": model.find, "rows": model.rows.get_concrete_function()})
    return programs.use_assorted(tf, model)


def use_signatures(tf, path):
    signatures = tf.saved_model.load(path).signatures
    found = signatures["find"](**{"the/key": tf.constant("a"), "number": tf.constant(1)})
    rows = signatures["rows"](ragged=tf.constant([1.0, 2.0]), ragged_1=tf.constant([0, 0, 2], tf.int64))
    return int(found["count"]), rows["output_0"].to_list(), rows["output_1"].indices.numpy().tolist()


FROM_SIGNATURES = (11, [[], [2.0, 4.0]], [[1, 0], [1, 1]])


def test_objects_of_every_kind(tmp_path):
    want = save_assorted(tmp_path / "a")
    assert want[0]
    loaded = tf.saved_model.load(tmp_path / "a")
    tf.saved_model.save(loaded, tmp_path / "b", loaded.signatures)
    for path in (tmp_path / "a", tmp_path / "b"):
        loaded = tf.saved_model.load(path)
        assert loaded.optimizer.get_slot(loaded.v, "m").numpy().tolist() == [7, 8]
        close(programs.use_assorted(tf, loaded), want)
        assert use_signatures(tf, path) == FROM_SIGNATURES


def test_tensorflow_reads_objects_of_every_kind(tmp_path, oracle):
    def in_session(tf, path):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            find = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def["find"]
            feeds = {find.inputs["the/key"].name: "a", find.inputs["number"].name: 2}
            return session.run([find.outputs[name].name for name in ("count", "fixed", "dense")], feeds)

    path = str(tmp_path)
    want = save_assorted(path)
    close(oracle.run(lambda tf: programs.use_assorted(tf, tf.saved_model.load(path))), want)
    assert oracle.run(use_signatures, path) == FROM_SIGNATURES
    close(oracle.run(in_session, path), [11, 1.5, [4.0]])


def test_the_variables_folder_is_a_checkpoint_of_the_object(tmp_path):
    model = programs.assorted(tf)
    tf.saved_model.save(model, tmp_path)
    model.step()
    model.optimizer.get_slot(model.v, "m").assign([0, 0])
    tf.train.Checkpoint(model).read(
        str(tmp_path / "variables" / "variables")
    ).assert_existing_objects_matched()
    assert model.v.numpy().tolist() == [1, 2]
    assert model.optimizer.get_slot(model.v, "m").numpy().tolist() == [7, 8]


def scalar_function(body):
    return tf.function(body, input_signature=[tf.TensorSpec([])])


def signature_names(module, path, *signatures):
    tf.saved_model.save(module, path, *signatures)
    return sorted(tf.saved_model.load(path).signatures)


def test_the_default_signature_is_the_only_suitable_function(tmp_path):
    module = tf.Module()
    module.nested = scalar_function(lambda x: [[x]])
    module.open = tf.function(lambda x: x)
    assert signature_names(module, tmp_path) == []
    module.first = scalar_function(lambda x: x)
    assert signature_names(module, tmp_path) == ["serving_default"]
    module.second = scalar_function(lambda x: -x)
    assert signature_names(module, tmp_path) == []
    assert signature_names(module, tmp_path, module.second) == ["serving_default"]
    for bad, words in ((module.open, "input_signature"), (module.nested, "non-Tensor value")):
        with pytest.raises(ValueError, match=words):
            tf.saved_model.save(module, tmp_path, bad)


def test_tensors_inside_a_default_argument_are_saved(tmp_path):
    default = {"scales": [tf.constant(2.0), tf.constant(5.0)]}
    module = tf.Module()
    module.f = tf.function(lambda x, options=default: x * options["scales"][0] + options["scales"][1])
    module.f(tf.constant(1.0))
    tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).f(tf.constant(3.0)) == 11


def test_tensorflow_loads_a_default_argument_of_strings(oracle, tmp_path):
    default = tf.constant(["b", "c"])
    module = tf.Module()
    module.f = tf.function(lambda x, ends=default: x + ends)
    module.f(tf.constant("a"))
    path = str(tmp_path)
    tf.saved_model.save(module, path)
    assert oracle.run(lambda tf: tf.saved_model.load(path).f(tf.constant("z"))).tolist() == [b"zb", b"zc"]


def test_a_sharding_callback_must_be_one():
    with pytest.raises(ValueError, match="Expected a ShardingCallback"):
        tf.saved_model.SaveOptions(experimental_sharding_callback=lambda tensors: [])


def test_variables_that_the_first_trace_creates_are_saved(tmp_path):
    class Lazy(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([])])
        def __call__(self, x):
            if not hasattr(self, "v"):
                self.v = tf.Variable(3.0)
            return x * self.v

    tf.saved_model.save(Lazy(), tmp_path)
    assert tf.saved_model.load(tmp_path)(2.0) == 6


def test_what_cannot_be_saved_is_named_and_leaves_the_old_model(tmp_path):
    module = tf.Module()
    module.f = scalar_function(lambda x: x + 1)
    tf.saved_model.save(module, tmp_path / "m")
    stray = tf.Variable(1.0, name="stray")
    for body, error, words in (
        (lambda x: x * stray, AssertionError, "'untracked' resource.*stray"),
        (lambda x: tf.numpy_function(np.sin, [x], x.dtype), tf.errors.UnimplementedError, "numpy_function"),
    ):
        module.f = scalar_function(body)
        with pytest.raises(error, match=words):
            tf.saved_model.save(module, tmp_path / "m")
    del module.f
    module.asset = tf.saved_model.Asset(tmp_path / "missing")
    with pytest.raises(tf.errors.NotFoundError, match="missing"):
        tf.saved_model.save(module, tmp_path / "m")
    module.signatures = tf.Variable(1)
    with pytest.raises(ValueError, match="reserved"):
        tf.saved_model.save(module, tmp_path / "m")
    with pytest.raises(ValueError, match="Trackable"):
        tf.saved_model.save([1], tmp_path / "m")
    with pytest.raises(AssertionError, match="inside a traced"):
        tf.function(lambda: tf.saved_model.save(module, tmp_path / "m"))()
    assert tf.saved_model.load(tmp_path / "m").f(1.0) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_options(tmp_path):
    module = tf.Module()
    module.f = scalar_function(lambda x: x + 1)
    module.g = tf.function(lambda x: x * 3)
    traces = [module.g.get_concrete_function(tf.TensorSpec([], kind)) for kind in (tf.int32, tf.float32)]
    aliases = {"plus": module.f, "part": traces[0]}
    options = tf.saved_model.SaveOptions(function_aliases=aliases, extra_tags=["gpu"])
    tf.saved_model.save(module, tmp_path, options=options)
    reading = tf.saved_model.LoadOptions(experimental_load_function_aliases=True)
    loaded = tf.saved_model.load(tmp_path, ["serve", "gpu"], reading)
    assert loaded.function_aliases["plus"] is loaded.f
    (part,) = loaded.function_aliases["part"]
    assert part(tf.constant(2)) == 6
    with pytest.raises(NotImplementedError, match="experimental_debug_stripper"):
        tf.saved_model.SaveOptions(experimental_debug_stripper=True)


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("strides", "padding"), [(1, "SAME"), (2, "SAME"), (3, "VALID"), (1, "EXPLICIT")])
def test_dilated_convolutions_are_rewritten_to_equal_ones(tmp_path, data_format, strides, padding):
    if padding == "EXPLICIT":
        padding = (
            [[0, 0], [1, 2], [3, 0], [0, 0]] if data_format == "NHWC" else [[0, 0], [0, 0], [1, 2], [3, 0]]
        )

    @tf.function(input_signature=[tf.TensorSpec([None] * 4), tf.TensorSpec([3, 2, 8, 2])])
    def convolve(x, filters):
        with tf.GradientTape() as tape:
            tape.watch([x, filters])
            y = tf.nn.conv2d(x, filters, strides, padding, data_format, [2, 3])
        return [y, *tape.gradient(y, [x, filters], tf.sin(y))]

    module = tf.Module()
    module.convolve = convolve
    tf.saved_model.save(module, tmp_path)
    inputs = floats(2, 8, 9, 8), floats(3, 2, 8, 2)
    got, want = ([y.numpy() for y in m.convolve(*inputs)] for m in (tf.saved_model.load(tmp_path), module))
    assert_close(got, want, 1e-3)


def looping_module(tf):
    @tf.custom_gradient
    def halved(x):
        return tf.sin(x), lambda g: g * 0.5

    def serve(x):
        for i in tf.range(3):
            x = tf.switch_case(i, [lambda x=x: x * module.weights[0], lambda x=x: x + module.weights[0]])
            x = halved(x)
        return x

    module = tf.Module()
    module.weights = [tf.Variable([0.5, 2.0])]
    module.serve = tf.function(serve, input_signature=[tf.TensorSpec([2])])
    module.noise = tf.function(lambda: tf.random.uniform([3], seed=4), input_signature=[])
    return module


def test_cases_custom_gradients_in_loops_and_seeds(tmp_path, oracle):
    def use(tf, path):
        noise = tf.saved_model.load(path).noise
        return [*programs.through_objects(tf, path, floats(2)), noise(), noise()]

    module = looping_module(tf)
    tf.saved_model.save(module, tmp_path, module.serve)
    want = programs.outputs_and_gradients(tf, module, module.serve, floats(2)) * 2
    want += [module.noise().numpy(), module.noise().numpy()]
    close(use(tf, str(tmp_path)), want)
    close(oracle.run(use, str(tmp_path)), want)


def test_a_tensorflow_1_model_keeps_its_signatures(tmp_path, oracle):
    def write(tf, path):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None])
            y = x * v1.Variable(3.0, use_resource=False)
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, path, {"x": x}, {"y": y})

    path = str(tmp_path / "model")
    oracle.run(write, path)
    model = tf.saved_model.load(path)
    model.variables[0].assign(5.0)
    tf.saved_model.save(model, path)
    found = oracle.run(lambda tf: tf.saved_model.load(path).signatures["serving_default"](x=tf.ones([2])))
    assert found["y"].tolist() == [5, 5]
