import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import everflow as tf
from support.strategy_programs import EXPECTED, local, mirrored, replica_id

SUM, ON_READ = tf.VariableAggregation.SUM, tf.VariableSynchronization.ON_READ


@pytest.fixture
def strategy():
    return mirrored(tf)


@pytest.mark.parametrize("program", EXPECTED)
def test_a_program_gives_its_values(program):
    assert program(tf) == EXPECTED[program]


@pytest.mark.parametrize("program", EXPECTED)
def test_tensorflow_gives_the_same(program, oracle):
    assert oracle.run(program) == EXPECTED[program]


def test_replicas_and_variables_are_on_their_logical_devices():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    try:
        strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))
        with strategy.scope():
            variable = tf.Variable(1.0)
        with tf.distribute.OneDeviceStrategy("/cpu:1").scope():
            single = tf.Variable(1.0)
        devices = strategy.extended.worker_devices
        assert [device[-5:] for device in devices] == ["CPU:0", "CPU:1"]
        assert tuple(part.device for part in variable.values) == devices
        assert tuple(part.device for part in strategy.run(lambda: variable + 1).values) == devices
        assert (type(single), single.device) == (tf.Variable, devices[1])
    finally:
        tf.config.set_logical_device_configuration(cpu, [])


def test_a_replicated_step_is_one_compiled_program(strategy):
    with strategy.scope():
        weight = tf.Variable([1.0, 2.0], aggregation=SUM)

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * x * (replica_id(tf) + 1))
        assert tape.watched_variables()[0] is weight
        weight.assign_sub(tape.gradient(loss, weight))

    before = len(tf.compilation.activity())
    for _ in range(2):
        strategy.run(step, (tf.constant([1.0, 0.5]),))
    assert local(strategy, weight) == [[-5, -1]] * 2
    assert [record.function for record in tf.compilation.activity()[before:]] == ["step"]


def test_replicas_share_the_variables_that_they_make(strategy):
    first, second = strategy.run(lambda: (tf.Variable(1.0), tf.Variable(2.0)))
    assert (local(strategy, first), local(strategy, second)) == ([1, 1], [2, 2])
    assert strategy.extended.value_container(first.values[1]) is first


def test_a_variable_as_an_argument_and_as_its_own_update(strategy):
    with strategy.scope():
        variable = tf.Variable([1.0, 2.0])
    tf.function(lambda v: v.assign_add(delta=v))(variable)
    variable[0].assign(7.0)
    assert local(strategy, variable) == [[7, 4]] * 2


def test_an_integer_sum_survives_assignment():
    strategy = mirrored(tf, 3)
    with strategy.scope():
        count = tf.Variable([0, 0], synchronization=ON_READ, aggregation=SUM)
    count.assign([7, -4])
    assert count.numpy().tolist() == [7, -4]
    with pytest.raises(ValueError, match="assigned as a whole"):
        count.assign_add([1, 1])


def test_central_storage_has_one_copy():
    strategy = tf.distribute.experimental.CentralStorageStrategy(["GPU:0", "GPU:1"])
    with strategy.scope():
        summed, plain = tf.Variable(1.0, aggregation=SUM), tf.Variable(1.0)
    strategy.run(lambda: summed.assign_add(replica_id(tf) + 1))
    assert local(strategy, summed) == [4]
    with pytest.raises(ValueError, match="needs an `aggregation`"):
        strategy.run(lambda: plain.assign_add(1.0))


def test_cross_device_ops_do_the_reduction():
    largest = tf.distribute.ReductionToOneDevice(accumulation_fn=lambda parts: tf.reduce_max(parts))
    strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"], largest)
    assert float(strategy.reduce("SUM", strategy.run(lambda: replica_id(tf) + 3), None)) == 4


class Counter(tf.Module):
    def __init__(self):
        self.scale = tf.Variable(2.0)
        self.seen = tf.Variable(0.0, synchronization=ON_READ, aggregation=SUM)

    @tf.function
    def __call__(self, x):
        self.seen.assign_add(x)
        return self.scale * x

    @tf.function(input_signature=[])
    def grow(self):
        self.scale.assign_add(1.0)
        return self.seen.read_value()


def used_counter(strategy):
    with strategy.scope():
        counter = Counter()
    strategy.run(lambda: counter(replica_id(tf) + 1))
    return counter


def test_checkpoints_hold_plain_variables(strategy, tmp_path):
    path = tf.train.Checkpoint(used_counter(strategy)).write(tmp_path / "state")
    with strategy.scope():
        distributed = Counter()
    distributed.scale.assign(0.0)
    for counter in (Counter(), distributed):
        tf.train.Checkpoint(counter).read(path).assert_consumed()
        assert (float(counter.scale), float(counter.seen)) == (2, 3)
    assert (local(strategy, distributed.scale), local(strategy, distributed.seen)) == ([2, 2], [1.5, 1.5])


def use_saved_counter(tf, folder):
    loaded = tf.saved_model.load(folder)
    return [float(loaded.grow()), float(loaded(tf.constant(4.0))), float(loaded.seen.numpy())]


def test_a_saved_model_holds_plain_variables_and_loads_under_a_strategy(strategy, tmp_path):
    tf.saved_model.save(used_counter(strategy), tmp_path)
    assert use_saved_counter(tf, tmp_path) == [3, 12, 7]
    with strategy.scope():
        loaded = tf.saved_model.load(tmp_path)

    def gradient():
        with tf.GradientTape() as tape:
            result = loaded(replica_id(tf) + 1)
        return tape.gradient(result, loaded.scale)

    assert local(strategy, strategy.run(gradient)) == [1, 2]
    assert local(strategy, loaded.seen) == [2.5, 3.5]


def test_tensorflow_loads_what_a_strategy_saved(strategy, tmp_path, oracle):
    tf.saved_model.save(used_counter(strategy), tmp_path)
    assert oracle.run(use_saved_counter, str(tmp_path)) == [3, 12, 7]


def test_copies_are_distributed_and_pickles_are_plain(strategy):
    counter = used_counter(strategy)
    twin = copy.deepcopy(counter.scale)
    twin.assign(5.0)
    assert (local(strategy, twin), local(strategy, counter.scale)) == ([5, 5], [2, 2])
    plain = pickle.loads(pickle.dumps(counter.seen))
    assert (type(plain), float(plain)) == (tf.Variable, 3)


def test_running_a_method_does_not_keep_its_object(strategy):
    with strategy.scope():
        counter = Counter()
    assert local(strategy, strategy.run(counter.__call__, (tf.constant(2.0),))) == [4, 4]
    reference = weakref.ref(counter)
    del counter
    gc.collect()
    assert reference() is None


def all_reduce(value):
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_replicas_error_is_raised_and_leaves_no_thread(failing):
    def replica():
        all_reduce(1.0)
        if replica_id(tf) == failing:
            raise KeyError("mine")
        all_reduce(1.0)

    with pytest.raises(KeyError, match="mine"):
        mirrored(tf, 3).run(replica)
    assert not tf.distribute.has_strategy()
    assert not [thread for thread in threading.enumerate() if thread.name == "everflow-replica"]


@pytest.mark.parametrize(
    ("replica", "message"),
    [
        (lambda s: all_reduce(1.0) if replica_id(tf) == 0 else None, "different number"),
        (lambda s: all_reduce(1.0) if replica_id(tf) == 1 else None, "different number"),
        (lambda s: tf.function(all_reduce)(1.0), "nested tf.function"),
        (lambda s: s.reduce("SUM", 1.0, None), "cross-replica context"),
        (lambda s: s.run(lambda: None), "cross-replica context"),
        (lambda s: mirrored(tf).run(lambda: None), "Mixing different"),
    ],
)
def test_misuse_inside_a_replica_is_explained(strategy, replica, message):
    with pytest.raises(RuntimeError, match=message):
        strategy.run(replica, (strategy,))


def test_bad_arguments_are_explained(strategy):
    scalars = strategy.run(lambda: replica_id(tf))
    for call, message in [
        (lambda: tf.distribute.MirroredStrategy(["CPU:0", "/cpu:0"]), "none twice"),
        (lambda: tf.distribute.MirroredStrategy(["/job:worker/task:1/cpu:0"]), "not in this process"),
        (lambda: tf.add(scalars, 1), "no single tensor"),
        (lambda: strategy.gather(scalars, 0), "Cannot gather"),
        (lambda: strategy.reduce("SUM", tf.ones([]), None), "not distributed"),
        (lambda: strategy.extended.colocate_vars_with(tf.Variable(1.0)), "not made in the scope"),
        (lambda: strategy.experimental_distribute_dataset(tf.data.Dataset.range(3)), "batched"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_strategy_can_be_set_without_a_block(strategy):
    tf.distribute.experimental_set_strategy(strategy)
    try:
        variable = tf.Variable(np.float32(1))
    finally:
        tf.distribute.experimental_set_strategy(None)
    assert strategy.extended.variable_created_in_scope(variable)
    assert not tf.distribute.has_strategy()
