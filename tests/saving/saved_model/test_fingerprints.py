import pytest

import everflow as tf

read_fingerprint = tf.saved_model.experimental.read_fingerprint


def save(tf, folder, weight):
    module = tf.Module()
    module.w = tf.Variable(weight)
    module.f = tf.function(lambda x: x * module.w, input_signature=[tf.TensorSpec([None])], autograph=False)
    tf.saved_model.save(module, str(folder))
    return tf.saved_model.experimental.read_fingerprint(str(folder))


def test_only_the_checkpoints_hash_follows_the_weights(tmp_path):
    first, same, other = (save(tf, tmp_path, weight) for weight in (1.0, 1.0, 2.0))
    assert first.singleprint() == same.singleprint()
    assert first != other == read_fingerprint(tmp_path)
    assert first.checkpoint_hash != other.checkpoint_hash
    assert first.singleprint().split("/")[:3] == other.singleprint().split("/")[:3]


def test_a_missing_or_damaged_fingerprint(tmp_path):
    with pytest.raises(FileNotFoundError, match="no fingerprint"):
        read_fingerprint(tmp_path)
    (tmp_path / "fingerprint.pb").write_bytes(b"\xff")
    with pytest.raises(RuntimeError, match="damaged"):
        read_fingerprint(tmp_path)


def hashed_by_tensorflow(tf, folder):
    from tensorflow.python.saved_model.pywrap_saved_model import fingerprinting

    made = tf.saved_model.experimental.Fingerprint.from_proto(fingerprinting.CreateFingerprintDef(folder))
    return made.singleprint(), str(tf.saved_model.experimental.read_fingerprint(folder))


def test_the_hashes_are_tensorflows(oracle, tmp_path):
    ours = save(tf, tmp_path, 1.0)
    assert oracle.run(hashed_by_tensorflow, str(tmp_path)) == (ours.singleprint(), str(ours))
    theirs = oracle.run(lambda tf, folder: repr(save(tf, folder, 2.0)), str(tmp_path))
    assert repr(read_fingerprint(tmp_path)) == theirs
