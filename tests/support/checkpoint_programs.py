"""Programs that run on everflow and on TensorFlow alike, and give plain values to compare."""

import collections
import functools

import numpy as np


def outcome(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return "ok"


def slot_optimizer(tf):
    """An optimizer with the slot protocol of Keras 2."""

    class Optimizer(tf.Module):
        def __init__(self):
            super().__init__()
            object.__setattr__(self, "slots", {})
            object.__setattr__(self, "waiting", {})

        def get_slot_names(self):
            return ["m"]

        def get_slot(self, variable, name):
            return self.slots[id(variable)]

        def add_slot(self, variable, value):
            slot = self.slots[id(variable)] = tf.Variable(value)
            if id(variable) in self.waiting:
                self.waiting.pop(id(variable)).restore(slot)
            return slot

        def _create_or_restore_slot_variable(self, slot_variable_position, slot_name, variable):
            if id(variable) not in self.slots:
                self.waiting[id(variable)] = slot_variable_position
            return self.slots.get(id(variable))

    return Optimizer()


def python_state(tf, text):
    class Text(tf.train.experimental.PythonState):
        def serialize(self):
            return self.text

        def deserialize(self, string_value):
            self.text = string_value

    state = Text()
    state.text = text
    return state


def everything(tf, n):
    """A checkpoint with each kind of object, whose values depend on `n`, and a function that reads them."""
    pair = collections.namedtuple("Pair", ["left", "right"])
    model = tf.Module()
    model.w = tf.Variable(np.arange(6.0).reshape(2, 3) * n, name="w")
    model.same = model.w
    model.layers = [tf.Variable(n), "text", [tf.Variable(n + 0.5)], {"a/b.c": tf.Variable([b"x" * n, b""])}]
    model.pair = pair(tf.Variable(n == 1), (tf.Variable(tf.cast(n, tf.bfloat16)), []))
    model.empty = tf.Variable(np.zeros((0, 2), np.complex64))
    model.call = tf.function(lambda: 1)
    optimizer = slot_optimizer(tf)
    slot = optimizer.add_slot(model.w, n * 7.0)
    generator = tf.random.Generator.from_seed(n)
    words = [f"word number {i * n}"[i % 9 :] + str(i) for i in range(20)]
    mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0])
    mutable.insert(words, [[i, n] for i in range(20)])
    dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "", "$", 4)
    dense.insert(words, list(range(20)))
    vectors = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, [-1], [0, 0], [-1, -1], 8)
    vectors.insert([[i * n, -i] for i in range(1, 9)], [[i] for i in range(1, 9)])
    text = python_state(tf, b"state %d" % n)
    tables = [mutable, dense, vectors]
    checkpoint = tf.train.Checkpoint(
        model=model, optimizer=optimizer, rng=generator, tables=tables, text=text
    )

    def values():
        probes = [f"word number {i}"[i % 9 :] + str(i) for i in range(20)]
        tensors = [*model.variables, slot, generator.normal([2]), checkpoint.save_counter]
        tensors += [mutable.lookup(probes), dense.lookup(probes), dense.size()]
        tensors.append(vectors.lookup([[i, -i] for i in range(1, 9)]))
        return [np.asarray(tensor.numpy()).tolist() for tensor in tensors] + [text.text]

    return checkpoint, values


def save_everything(tf, prefix):
    checkpoint, values = everything(tf, 1)
    return checkpoint.save(prefix), values()


def restore_everything(tf, path):
    checkpoint, values = everything(tf, 2)
    checkpoint.restore(path).assert_consumed()
    return values()


def statuses(tf, folder):
    """What each assertion says, for each way in which a program and a checkpoint can differ."""
    make, variable = tf.train.Checkpoint, tf.Variable
    path = make(a=variable(1.0), b=variable(2.0)).save(f"{folder}/c")
    programs = {
        "same": (make(a=variable(0.0), b=variable(0.0)), path),
        "fewer": (make(a=variable(0.0)), path),
        "more": (make(a=variable(0.0), b=variable(0.0), c=variable(0.0)), path),
        "module": (make(a=variable(0.0), b=tf.Module()), path),
        "none": (make(a=variable(0.0)), None),
        "other": (make(z=variable(0.0)), make(a=variable(1.0)).write(f"{folder}/w")),
    }
    found = {}
    for name, (checkpoint, source) in programs.items():
        status = checkpoint.restore(source).expect_partial()
        checks = (
            status.assert_consumed,
            status.assert_existing_objects_matched,
            status.assert_nontrivial_match,
        )
        found[name] = [outcome(check) == "ok" for check in checks]
    return found


def mistakes(tf, folder):
    make, variable = tf.train.Checkpoint, tf.Variable
    path = make(a=variable([1.0, 2.0])).save(f"{folder}/c")

    def changed(change):
        module = tf.Module()
        module.items, module.named = [variable(1), variable(2)], {}
        change(module)
        make(module=module).write(f"{folder}/changed")

    actions = {
        "shape": lambda: make(a=variable([1.0])).restore(path),
        "dtype": lambda: make(a=variable([1, 2])).restore(path),
        "missing": lambda: make().restore(f"{folder}/c"),
        "plain value": lambda: make(step=3),
        "save in a function": tf.function(lambda: make().save(f"{folder}/f")),
        "replaced": lambda: changed(lambda module: module.items.__setitem__(0, variable(3))),
        "removed": lambda: changed(lambda module: module.items.pop(0)),
        "int key": lambda: changed(lambda module: module.named.update({1: variable(3)})),
        "appended": lambda: changed(lambda module: module.items.append(variable(3))),
        "no key": lambda: tf.train.load_variable(path, "nothing"),
        "keep none": lambda: tf.train.CheckpointManager(make(), folder, 0),
    }
    return {name: outcome(action) for name, action in actions.items()}


def rooted(tf, folder):
    model = tf.Module()
    model.w = tf.Variable(1.0)
    path = tf.train.Checkpoint(model, step=tf.Variable(5)).save(f"{folder}/c")
    model.w.assign(0.0)
    restored = tf.train.Checkpoint(model, step=tf.Variable(0))
    restored.restore(path).assert_consumed()
    values = [float(model.w), int(restored.step), int(restored.save_counter)]
    return values, tf.train.list_variables(path), tf.train.CheckpointView(path).children(0)


def managed(tf, folder):
    step = tf.Variable(0)
    seen = []
    for _ in range(2):
        checkpoint = tf.train.Checkpoint(step=step)
        manager = tf.train.CheckpointManager(
            checkpoint, folder, 2, None, "run", step, 3, init_fn=functools.partial(seen.append, "init")
        )
        seen.append(manager.restore_or_initialize())
        for _ in range(5):
            step.assign_add(1)
            seen.append(manager.save())
        seen += [manager.save(step, check_interval=False), manager.save(check_interval=False)]
        seen += [*manager.checkpoints, tf.train.latest_checkpoint(folder)]
    return [item and item.removeprefix(f"{folder}/") for item in seen], sorted(tf.io.gfile.listdir(folder))
