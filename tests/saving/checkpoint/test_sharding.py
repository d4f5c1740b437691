import numpy as np
import pytest

import everflow as tf

VALUES = {
    "wide": np.arange(600.0).reshape(3, 200),
    "scalar": 2,
    "words": [b"ab" * 300, b"c"],
    "none": np.zeros((0, 2)),
}


def options(callback):
    return tf.train.CheckpointOptions(experimental_sharding_callback=callback)


def checkpoint_of(tf, values):
    return tf.train.Checkpoint(**{name: tf.Variable(value) for name, value in values.items()})


def restored(tf, prefix):
    checkpoint = checkpoint_of(tf, {name: tf.zeros_like(value) for name, value in VALUES.items()})
    checkpoint.read(prefix).assert_consumed()
    return {name: getattr(checkpoint, name).numpy() for name in VALUES}


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_no_file_is_over_the_size(tmp_path, wrap):
    checkpoint, prefix = checkpoint_of(tf, VALUES), str(tmp_path / "ckpt")
    wrap(lambda: checkpoint.write(prefix, options(tf.train.experimental.MaxShardSizePolicy(1300))))()
    sizes = sorted(path.stat().st_size for path in tmp_path.glob("*.data-*"))
    assert len(sizes) >= 4
    assert sizes[-2] <= 1300  # one also holds the description of the objects
    np.testing.assert_equal(restored(tf, prefix), VALUES)


class Callback(tf.train.experimental.ShardingCallback):
    description = "of a test"

    def __init__(self, change):
        self.change = change

    def __call__(self, shardable_tensors):
        return self.change(
            [{each.checkpoint_key: {each.slice_spec: each.tensor}} for each in shardable_tensors]
        )


def test_a_callback_of_ones_own(tmp_path):
    prefix = checkpoint_of(tf, VALUES).write(tmp_path / "ckpt", options(Callback(lambda shards: shards)))
    assert len(list(tmp_path.glob("*.data-*"))) == len(VALUES) + 1
    np.testing.assert_equal(restored(tf, prefix), VALUES)


@pytest.mark.parametrize(
    "change", [lambda s: s[1:], lambda s: s + s[:1], lambda s: [*s, {"other": {"": tf.constant(1)}}]]
)
def test_a_callback_must_keep_the_tensors(tmp_path, change):
    with pytest.raises(RuntimeError, match="of a test"):
        checkpoint_of(tf, VALUES).write(tmp_path / "ckpt", options(Callback(change)))
    assert not list(tmp_path.iterdir())


def test_tensorflow_reads_the_shards(oracle, tmp_path):
    policy = tf.train.experimental.MaxShardSizePolicy(700)
    prefix = checkpoint_of(tf, VALUES).write(tmp_path / "ckpt", options(policy))
    np.testing.assert_equal(oracle.run(restored, prefix), VALUES)
    saving = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(checkpoint_of(tf, VALUES), folder := str(tmp_path / "model"), options=saving)
    np.testing.assert_equal(oracle.run(lambda tf: tf.saved_model.load(folder).wide.numpy()), VALUES["wide"])
