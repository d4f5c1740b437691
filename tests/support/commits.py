"""Things that are committed, each with an old and a new content, for tests on any filesystem."""

import everflow as tf
from everflow._src.storage import bundle

D = tf.data.Dataset
gfile = tf.io.gfile
OLD, NEW = 1, 2


def only(values):
    """The version that all the values are of."""
    (version,) = {int(value) for value in values}
    return version


class Stored:
    """`read` gives the version that is there, and `files` are what a finished write leaves."""

    def __init__(self, root):
        self.root = root

    def prepare(self):
        self.write(OLD)


class SavedDataset(Stored):
    files = r"dataset_spec.pb|snapshot.metadata|everflow-\w+/(everflow.json|\d+.shard/0+.snapshot)"
    count = 5

    def write(self, version):
        D.range(6).map(lambda x: (x, version)).save(self.root, shard_func=lambda x, _: x % 2)

    def read(self):
        rows = list(D.load(self.root).as_numpy_iterator())
        assert sorted(index for index, _ in rows) == [*range(6)]
        return only(version for _, version in rows)


class Snapshot(SavedDataset):
    files = r"\d+/(snapshot.metadata|everflow-\w+/(everflow.json|\d+.shard/0+.snapshot))"
    count = 3

    def write(self, version):
        source = f"{self.root}.txt"
        if not gfile.exists(source) or int(tf.io.read_file(source).numpy()) != version:
            tf.io.write_file(source, str(version))
        rows = tf.data.TextLineDataset(source).repeat(6).enumerate()
        assert len(list(rows.snapshot(self.root, shard_func=lambda *_: tf.constant(0, tf.int64)))) == 6


class Cache(Stored):
    """A cache is written once, so the old state is that of having none."""

    files = r"c\.(index|data-00000-of-00001|everflow.json)"
    count = 2

    def prepare(self):
        gfile.makedirs(self.root)

    def write(self, version):
        assert len(list(D.from_tensor_slices([version] * 6).cache(f"{self.root}/c"))) == 6

    def read(self):
        if not bundle.exists(f"{self.root}/c"):
            return OLD
        values = list(D.from_tensor_slices([0]).cache(f"{self.root}/c"))
        assert len(values) == 6
        return only(values)


def model_of(version):
    model = tf.Module()
    model.first, model.second = tf.Variable(version), tf.Variable([version] * 3)
    return model


class Checkpoint(Stored):
    files = r"c\.(index|data-00000-of-00001)"
    count = 2

    def write(self, version):
        tf.train.Checkpoint(model_of(version)).write(f"{self.root}/c")

    def read(self):
        model = model_of(0)
        tf.train.Checkpoint(model).read(f"{self.root}/c").assert_consumed()
        return only([model.first, *model.second.numpy()])


class Managed(Stored):
    files = r"checkpoint|ckpt-\d+\.(index|data-00000-of-00001)"
    count = 3

    def write(self, version):
        checkpoint = tf.train.Checkpoint(model_of(version))
        manager = tf.train.CheckpointManager(checkpoint, self.root, max_to_keep=1)
        manager.save(int((manager.latest_checkpoint or "-0").rpartition("-")[2]) + 1)

    def read(self):
        return only(tf.train.load_variable(self.root, "second/.ATTRIBUTES/VARIABLE_VALUE"))


class SavedModel(Stored):
    """The version is in the graph as well as in the variables."""

    files = r"(saved_model|fingerprint).pb|variables/variables\.(index|data-00000-of-00001)"
    count = 3

    def write(self, version):
        model = model_of(version)
        model.version = tf.function(lambda: tf.constant(version), input_signature=[])
        tf.saved_model.save(model, self.root)

    def read(self):
        model = tf.saved_model.load(self.root)
        return only([model.version(), model.first, *model.second.numpy()])


KINDS = {kind.__name__: kind for kind in (SavedDataset, Snapshot, Cache, Checkpoint, Managed, SavedModel)}
