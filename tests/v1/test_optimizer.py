import everflow as tf


def trained(steps, restore_from=None):
    weight, optimizer = tf.Variable(1.0), tf.compat.v1.train.AdamOptimizer(0.3)
    checkpoint = tf.train.Checkpoint(weight=weight, optimizer=optimizer)
    checkpoint.restore(restore_from)
    for _ in range(steps):
        optimizer.minimize(lambda: weight**2)
    return checkpoint


def test_training_resumes_from_an_object_checkpoint(tmp_path):
    resumed = trained(2, trained(2).save(str(tmp_path / "half")))
    assert resumed.weight.numpy() == trained(4).weight.numpy()
