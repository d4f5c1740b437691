import pytest

import everflow as tf


@pytest.mark.slow
def test_a_local_cluster_runs_ops_on_each_job():
    config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    workers, ps = tf.test.create_local_cluster(2, 1, ps_config=config)
    try:
        assert [server.server_def.job_name for server in workers + ps] == ["worker", "worker", "ps"]
        tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(ps[0].server_def.cluster))
        for device in ("/job:worker/replica:0/task:1/device:CPU:0", "/job:ps/replica:0/task:0/device:CPU:1"):
            with tf.device(device):
                total = tf.add(1, 2)
            assert (total.device, int(total)) == (device, 3)
    finally:
        for server in workers + ps:
            server.stop()


def test_a_negative_count_is_refused():
    with pytest.raises(ValueError, match="negative"):
        tf.test.create_local_cluster(-1, 2)
