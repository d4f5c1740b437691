"""Starting servers, connecting to them, and losing them."""

import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest

import everflow as tf
from everflow._src.distribute.tasks import nodes
from support import certificates
from support.processes import suspend

slow = pytest.mark.slow
FIRST = "/job:worker/replica:0/task:0/device:CPU:0"
FAR = "203.0.113.1:2222"  # reserved for documentation, and refused before any socket is made


@pytest.fixture
def no_sockets(monkeypatch):
    monkeypatch.setattr(nodes, "launch", lambda coroutine: pytest.fail("It went on to use the network."))


def impatience():
    return dask.config.set({"distributed.comm.timeouts.connect": "500ms"})


def add_remotely(device=FIRST):
    with tf.device(device):
        return tf.add(1, 2)


@pytest.mark.usefixtures("no_sockets")
def test_a_bad_definition_is_refused(monkeypatch):
    one = {"worker": ["localhost:0"]}
    refused = [
        ({**one, "ps": ["localhost:0"]}, {}, "explicit `job_name`"),
        ({"worker": ["localhost:0"] * 2}, {}, "explicit `task_index`"),
        (one, {"job_name": "ps", "task_index": 0}, "No such job"),
        (one, {"task_index": 3}, "No task with index 3"),
        (one, {"protocol": "grpc+verbs"}, "not supported"),
        (one, {"protocol": "tls"}, "asks for tls"),
        ({"worker": ["localhost"]}, {}, "host:port"),
        ({"worker": [FAR]}, {}, "mutual TLS"),
    ]
    for cluster, options, words in refused:
        with pytest.raises(ValueError, match=words):
            tf.distribute.Server(cluster, **options)
    with pytest.raises(tf.errors.UnimplementedError, match="replica"):
        tf.distribute.Server(tf.train.ServerDef(replica=1))
    monkeypatch.setenv("EVERFLOW_INSECURE", "1")
    with pytest.raises(ValueError, match="every interface"):
        tf.distribute.Server({"worker": ["0.0.0.0:0"]})


@slow
@pytest.mark.usefixtures("no_sockets")
def test_a_bad_connection_is_refused():
    connect, spec = tf.config.experimental_connect_to_cluster, tf.train.ClusterSpec({"worker": [FAR]})
    with pytest.raises(ValueError, match="mutual TLS"):
        connect(spec)
    with pytest.raises(ValueError, match="must be a `ClusterSpec`"):
        connect(spec.as_dict())
    with pytest.raises(ValueError, match="at least one"):
        tf.config.experimental_connect_to_host([])
    with pytest.raises(ValueError, match="eager mode"):
        tf.function(lambda: connect(spec))()
    with pytest.raises(tf.errors.UnimplementedError, match="cluster_device_filters"):
        connect(spec, cluster_device_filters=object())


def server_def(tf):
    cluster = tf.train.ClusterSpec({"worker": {3: "a:1"}}).as_cluster_def()
    config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    fields = {"job_name": "worker", "task_index": 3, "protocol": "grpc", "port": 7, "replica": 1}
    return tf.train.ServerDef(cluster=cluster, default_session_config=config, **fields).SerializeToString()


def test_a_server_def_has_the_bytes_of_tensorflows(oracle):
    assert server_def(tf) == oracle.run(server_def)


@slow
def test_without_dask_the_error_says_what_to_install():
    script = """
import sys, everflow as tf
sys.modules.update(dask=None, distributed=None, cloudpickle=None)
connect = lambda: tf.config.experimental_connect_to_host("localhost:0")
for use in (tf.distribute.Server.create_local_server, connect):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert said.count("pip install 'everflow[cluster]'") == 2


@slow
def test_a_server_from_its_definition_waits_to_be_started(start_server):
    cluster = tf.train.ClusterSpec({"worker": {2: "127.0.0.1:0"}}).as_cluster_def()
    config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    made = start_server(
        tf.train.ServerDef(cluster=cluster, job_name="worker"), task_index=2, config=config, start=False
    )
    assert made.server.server_def.task_index == 2
    with pytest.raises(tf.errors.UnavailableError, match=f"task:0 at {made.target}"), impatience():
        tf.config.experimental_connect_to_host(made.target)
    with pytest.raises(tf.errors.UnavailableError, match="Could not start a server at"):
        start_server({"worker": [made.target]})

    made.server.start()
    tf.config.experimental_connect_to_host(made.target)
    assert add_remotely("/job:worker/cpu:1").device == FIRST.replace("CPU:0", "CPU:1")
    with pytest.raises(tf.errors.InvalidArgumentError, match="unknown device"):
        add_remotely("/job:worker/cpu:2")
    joining = threading.Thread(target=made.server.join)
    joining.start()
    made.server.stop()
    joining.join()
    assert made.comes_to_hold(0)


@slow
def test_connecting_again_keeps_the_tasks_that_stay(workers):
    with tf.device("/job:worker/task:0"):
        kept = tf.Variable(1)
    with tf.device("/job:worker/task:1"):
        lost = tf.Variable(2)
    tf.config.experimental_connect_to_host(workers[0].target)
    assert kept.assign_add(1) == 2 and workers[1].comes_to_hold(0)
    with pytest.raises(tf.errors.UnavailableError, match="no longer in the cluster"):
        lost.numpy()


@slow
def test_this_process_as_a_task_and_a_resolvers_master(start_server):
    address = start_server().target.removeprefix("grpc://")
    spec = tf.train.ClusterSpec({"chief": ["localhost:0"], "worker": [address]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(spec, master=address, rpc_layer="grpc")
    tf.config.experimental_connect_to_cluster(resolver, job_name="chief")
    assert tf.add(1, 2).device == FIRST
    assert add_remotely("/job:chief").device == "/job:localhost/replica:0/task:0/device:CPU:0"


@slow
def test_mutual_tls_keeps_out_a_client_without_the_certificate(start_server, monkeypatch, tmp_path):
    ours, others = certificates.make(tmp_path / "ours"), certificates.make(tmp_path / "others")
    with monkeypatch.context() as patch:
        for name, path in ours.items():
            patch.setenv(name, path)
        server = start_server()
        tf.config.experimental_connect_to_host(server.target)
    assert add_remotely() == 3

    for environment in ({}, {**others, "EVERFLOW_TLS_CA": ours["EVERFLOW_TLS_CA"]}):
        for name, path in environment.items():
            monkeypatch.setenv(name, path)
        with pytest.raises(tf.errors.UnavailableError, match="could not connect"), impatience():
            tf.config.experimental_connect_to_host(server.target)
    assert len(server.stores) == 1 and add_remotely() == 3


@slow
def test_a_server_that_is_not_ours_is_named():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(tf.errors.UnavailableError, match=address), impatience():
            tf.config.experimental_connect_to_host(address)


@slow
def test_a_client_that_dies_leaves_nothing_behind(start_server):
    server = start_server()
    script = """
import sys, everflow as tf
tf.config.experimental_connect_to_host(sys.argv[1])
with tf.device("/job:worker"):
    v = tf.Variable(1.0)
print(flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", script, server.target]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        held = server.holds()
        client.kill()
    assert held == (1, 0) and server.comes_to_hold(0)


@slow
def test_another_process_works_hangs_dies_and_comes_back(start_process, tmp_path):
    import psutil

    (tmp_path / "note").write_text("in the server's folder")
    process, address = start_process(cwd=tmp_path)
    listening = [c.laddr for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    assert listening == [("127.0.0.1", int(address.partition(":")[2]))]
    tf.config.experimental_connect_to_host(address)
    note = tf.function(lambda: tf.strings.upper(tf.io.read_file("note")))
    with tf.device(FIRST):
        v, unread = tf.Variable(1.0), tf.range(5)
        assert note() == b"IN THE SERVER'S FOLDER"
    named = f"/job:worker/replica:0/task:0 at {address} is unavailable"

    suspend(process)
    with pytest.raises(tf.errors.UnavailableError, match=f"{named}: it has not answered"):
        v.numpy()
    process.send_signal(signal.SIGCONT)
    assert v.numpy() == 1

    threading.Timer(0.5, process.kill).start()  # in the middle of an endless loop
    with pytest.raises(tf.errors.UnavailableError, match=named), tf.device(FIRST):
        tf.function(lambda: tf.while_loop(lambda x: x > v - 1, lambda x: (x,), [v + 0]))()
    for use in (unread.numpy, v.numpy, add_remotely):
        with pytest.raises(tf.errors.UnavailableError, match=named):
            use()

    start_process(address, cwd=tmp_path)
    with tf.device(FIRST):
        assert note() == b"IN THE SERVER'S FOLDER"
    with pytest.raises(tf.errors.UnavailableError, match="all that was held there"):
        v.numpy()


@slow
def test_a_thread_that_has_used_everflow_follows_a_later_connection(start_server):
    def warm_up():
        with tf.device("CPU:0"):
            return tf.function(tf.square)(tf.constant(2.0))

    with ThreadPoolExecutor(1) as thread:
        thread.submit(warm_up).result()
        tf.config.experimental_connect_to_host(start_server().target)
        with tf.device(FIRST):
            variable = tf.Variable(3.0)

        @tf.function
        def doubled():
            with tf.device(FIRST):
                return 2 * variable

        result = thread.submit(doubled).result()
    assert (result.device, float(result)) == (FIRST, 6)
