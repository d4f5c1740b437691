"""TensorFlow's private paths and rare habits that libraries rely on.

Each program runs on both runtimes, and must give the listed result.
"""

import importlib
import types

import pytest

import everflow


def private(tf, path):
    return importlib.import_module(f"{tf.__name__}.{path}")


def nests_to_a_depth(tf):
    nest = private(tf, "python.util.nest")
    tree = {"b": [1, (2, 3)], "a": 4}
    return [
        nest.flatten_up_to({"b": [0, 0], "a": 0}, tree),
        nest.flatten_with_joined_string_paths(tree),
        nest.map_structure_with_tuple_paths(lambda path, x: len(path) * x, tree),
        nest.get_traverse_shallow_structure(lambda node: not isinstance(node, tuple), tree),
        nest.list_to_tuple(tree),
        private(tf, "python.data.util.nest").flatten(({"x": [1, 2]}, (3, 4))),
    ]


def inspection_through_decorators(tf):
    tf_inspect = private(tf, "python.util.tf_inspect")
    tf_decorator = private(tf, "python.util.tf_decorator")

    def scaled(x, by=2):
        return x * by

    wrapper = tf_decorator.make_decorator(scaled, lambda *args, **kwargs: scaled(*args, **kwargs))
    return [
        tf_inspect.getfullargspec(wrapper).args,
        tf_inspect.getcallargs(wrapper, 5),
        tf_decorator.unwrap(wrapper)[1] is scaled,
        tf_inspect.getfullargspec(tf.reshape).args,
    ]


def what_tracing_knows(tf):
    tensor_util = private(tf, "python.framework.tensor_util")
    smart_cond = private(tf, "python.framework.smart_cond").smart_cond
    in_xla = private(tf, "python.ops.control_flow_util").GraphOrParentsInXlaContext
    seen = []

    def look(x):
        seen.append(tensor_util.constant_value_as_shape(tf.stack([tf.shape(x)[0], 3, -1])).as_list())
        seen.append(smart_cond(tf.constant(False), lambda: "then", lambda: "else"))
        seen.append(in_xla(x.graph))

    for jit_compile in (False, True):
        tf.function(look, autograph=False, jit_compile=jit_compile).get_concrete_function(
            tf.TensorSpec([None])
        )
    return seen


def bounded_specs_are_stored(tf):
    specs = private(tf, "python.framework.tensor_spec")
    coder = private(tf, "python.saved_model.nested_structure_coder")
    struct_pb2 = private(tf, "core.protobuf.struct_pb2")
    stored = coder.encode_structure({"action": specs.BoundedTensorSpec([2], tf.int32, 0, [3, 4], "a")})
    spec = coder.decode_proto(struct_pb2.StructuredValue.FromString(stored.SerializeToString()))["action"]
    kind = stored.dict_value.fields["action"].WhichOneof("kind")
    return [kind, type(spec).__name__, spec.name, spec.minimum.tolist(), spec.maximum.tolist()]


def freezing(tf):
    module = private(tf, "python.framework.convert_to_constants")
    table, scale, offset = tf.Variable([1.0, 2.0, 3.0]), tf.Variable(2.0), tf.constant(0.5)

    @tf.function
    def scaled(x):
        return x * scale

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "ids")])
    def model(ids):
        rows = scaled(tf.gather(table, ids))
        return {"rows": rows + offset, "total": tf.cond(ids[0] > 0, lambda: scale + 1, lambda: scale - 1)}

    frozen = module.convert_variables_to_constants_v2(model.get_concrete_function())
    scale.assign(100.0)
    stored = frozen.graph.as_graph_def()
    names = [tensor.name for tensor in frozen.outputs]
    loaded = tf.compat.v1.wrap_function(lambda: tf.compat.v1.import_graph_def(stored, name=""), [])
    return [
        [tensor.name for tensor in frozen.inputs],
        [node.op for node in stored.node if "Var" in node.op or "Resource" in node.op],
        [x.numpy().tolist() for x in frozen(tf.constant([2, 0]))],
        [x.numpy().tolist() for x in loaded.prune("ids:0", names)(tf.constant([0]))],
    ]


def starting_centres(tf):
    points = [[0.0], [0.0], [0.0], [10.0], [10.0], [25.0]]
    choose = private(tf, "python.ops.clustering_ops").kmeans_plus_plus_initialization
    return [sorted(run(points, 3, 9, -1).numpy().ravel().tolist()) for run in (choose, tf.function(choose))]


def private_members(tf):
    function = tf.function(lambda x: x + 1)
    function._decorate(lambda inner: lambda x: inner(x) * 10)
    module = tf.Module()
    module.weight = tf.Variable(1)
    children = [name for name, _ in module._unconditional_checkpoint_dependencies]
    return [function(tf.constant([1]))._numpy().tolist(), children]


def variable_of_another_make(tf):
    class Fixed(tf.Variable):
        shape, dtype, name = tf.TensorShape([]), tf.float32, "fixed"

        def __init__(self):
            self.tensor = tf.constant(3.0)

    tf.register_tensor_conversion_function(Fixed, lambda value, **options: value.tensor)
    return float(tf.square(Fixed()))


def references_as_keys(tf):
    a, b = tf.Variable(1), tf.Variable(2)
    doubled = tf.nest.map_structure(lambda x: 2 * x, {a.ref(): 1, b.ref(): 2})
    return [doubled[a.ref()], doubled[b.ref()]]


def true_as_an_axis(tf):
    return tf.function(lambda x: tf.reduce_sum(x, [True]))(tf.ones([1, 3])).numpy().tolist()


def requested_device(tf):
    context = private(tf, "python.eager.context").context()
    with tf.device("CPU:0"):
        inside = context.device_spec.device_type
    return [inside, context.device_spec.device_type]


def attributes_of_what_a_function_wraps(tf):
    class Scale(tf.Module):
        def __call__(self, x):
            return x * self.factor

    module = Scale()
    module.factor = tf.Variable(3)
    return tf.function(module).factor is module.factor


def control_flow_in_a_method_of_a_library(tf):
    def sign(self, x):
        return 1 if x > 0 else -1

    in_library = types.FunctionType(sign.__code__, {"__name__": "tensorflow_probability.layer"})
    return int(type("Layer", (), {"sign": tf.function(in_library)})().sign(tf.constant(-2)))


def jacobian_of_a_custom_gradient_in_a_graph(tf):
    @tf.custom_gradient
    def exp(x):
        return tf.exp(x), lambda g: g * exp(x)

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.zeros(2)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = exp(x)
        return session.run(tape.jacobian(y, x)).tolist()


def shape_in_a_variable(tf):
    tf.compat.v2.enable_v2_behavior()
    with tf.Graph().as_default():
        as_shape = private(tf, "python.framework.tensor_util").constant_value_as_shape
        return as_shape(tf.Variable([4, 5])).as_list()


def tensor_of_an_earlier_scratch_graph(tf):
    with tf.__internal__.FuncGraph("first").as_default():
        earlier = tf.zeros([2, 3])
    with tf.__internal__.FuncGraph("second").as_default():
        return tf.transpose(earlier).shape.as_list()


def local_devices(tf):
    first = private(tf, "python.client.device_lib").list_local_devices()[0]
    return [first.name, first.device_type, first.physical_device_desc]


def older_versions_of_a_raw_op(tf):
    inputs = {"x": [[[[1.0]]], [[[3.0]]]], "scale": [2.0], "offset": [1.0], "mean": [], "variance": []}
    results = [getattr(tf.raw_ops, f"FusedBatchNorm{version}")(**inputs) for version in ("", "V2", "V3")]
    return [(len(result), round(float(result.y[1, 0, 0, 0]), 3)) for result in results]


def singular_operators(tf):
    operators = [
        tf.linalg.LinearOperatorDiag([0.0]),
        tf.linalg.LinearOperatorLowerTriangular([[0.0]]),
        tf.linalg.LinearOperatorCirculant([0j]),
    ]
    messages = []
    for operator in operators:
        try:
            operator.assert_non_singular()
        except tf.errors.InvalidArgumentError as error:
            messages.append(error.message.partition(" contained")[0])
    return messages


RESULTS = {
    nests_to_a_depth: [
        [4, 1, (2, 3)],
        [("a", 4), ("b/0", 1), ("b/1/0", 2), ("b/1/1", 3)],
        {"b": [2, (6, 9)], "a": 4},
        {"b": [True, False], "a": True},
        {"b": (1, (2, 3)), "a": 4},
        [[1, 2], 3, 4],
    ],
    inspection_through_decorators: [["x", "by"], {"x": 5, "by": 2}, True, ["tensor", "shape", "name"]],
    what_tracing_knows: [[None, 3, None], "else", False, [None, 3, None], "else", True],
    bounded_specs_are_stored: ["bounded_tensor_spec_value", "BoundedTensorSpec", "a", 0, [3, 4]],
    freezing: [["ids:0"], [], [[6.5, 2.5], 3.0], [[2.5], 1.0]],
    starting_centres: [[0.0, 10.0, 25.0]] * 2,
    private_members: [[20], ["weight"]],
    variable_of_another_make: 9,
    references_as_keys: [2, 4],
    true_as_an_axis: [3],
    requested_device: ["CPU", None],
    attributes_of_what_a_function_wraps: True,
    control_flow_in_a_method_of_a_library: -1,
    jacobian_of_a_custom_gradient_in_a_graph: [[1, 0], [0, 1]],
    shape_in_a_variable: [None, None],
    tensor_of_an_earlier_scratch_graph: [3, 2],
    local_devices: ["/device:CPU:0", "CPU", ""],
    older_versions_of_a_raw_op: [(5, 3.0), (5, 3.0), (6, 3.0)],
    singular_operators: [f"Singular operator:  {part}" for part in ("Diagonal", "Diagonal", "Spectrum")],
}


@pytest.mark.parametrize("program", RESULTS)
def test_program(program):
    assert program(everflow) == RESULTS[program]


@pytest.mark.parametrize("program", RESULTS)
def test_program_on_tensorflow(program, oracle):
    assert oracle.run(program) == RESULTS[program]


def test_a_private_name_of_a_public_symbol_is_that_symbol():
    assert private(everflow, "python.ops.math_ops").matmul is everflow.matmul
    assert private(everflow, "core.example.example_pb2").Example is everflow.train.Example
    assert private(everflow, "python.saved_model.tag_constants").SERVING == "serve"


def test_a_deprecated_argument_warns_once_and_only_when_given(caplog):
    deprecation = private(everflow, "python.util.deprecation")
    add = deprecation.deprecated_args(None, "Use y.", "old")(lambda x, old=0: x + old)
    assert add(1) == 1
    assert not caplog.records
    assert [add(1, 2), add(1, old=3)] == [3, 4]
    assert len(caplog.records) == 1
    assert "Use y." in caplog.text


def test_a_function_that_assigns_cannot_be_frozen():
    count = everflow.Variable(0)
    step = everflow.function(lambda: count.assign_add(1)).get_concrete_function()
    with pytest.raises(ValueError, match="cannot be frozen"):
        private(everflow, "python.framework.convert_to_constants").convert_variables_to_constants_v2(step)


def test_a_module_that_only_imports_reports_its_names_as_missing():
    with pytest.raises(AttributeError, match="does not implement"):
        private(everflow, "python.autograph.pyct.parser").parse_entity  # noqa: B018
