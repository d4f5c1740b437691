"""The commands, variables, mounts and probes of the installed pods, run as local processes."""

import contextlib
import json
import re
import signal
import sys

import pytest

from everflow._src.distribute.tasks.security import INSECURE_VARIABLE
from support import certificates
from support.kubelet import ADDRESSES, Node
from support.minio import ACCESS_KEY, SECRET_KEY
from support.processes import free_port, suspend

pytestmark = [
    pytest.mark.servers,
    pytest.mark.skipif(sys.platform != "linux", reason="each pod takes a loopback address"),
    pytest.mark.timeout(600),
]

AWKWARD = ["$(HOME) $$ $HOME `id`; *", 'a: "b" #c\n---\n{{ .Values }}\\', "<no value> é\u2028", "1e3", ""]

PROGRAM = """
import json, os, sys
import tensorflow as tf
import stages

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id
report = {"index": index, "arguments": sys.argv[1:], "note": os.environ["NOTE"], "text": stages.TEXT}
report["sum"] = int(strategy.reduce("SUM", strategy.run(lambda: tf.constant(index + 1)), axis=None))
tf.function(lambda x: x * x + 1, jit_compile=True)(tf.ones(3))

service, path = os.environ["DATA_SERVICE_ADDRESS"], f"s3://second/{index}"
squares = tf.data.Dataset.range(20).map(stages.square)
served = squares.apply(tf.data.experimental.service.distribute("distributed_epoch", service))
report["served"] = sorted(map(int, served))
tf.data.experimental.distributed_save(squares, path, service)
report["saved"] = sorted(map(int, tf.data.Dataset.load(path, wait=True)))
print("REPORT", json.dumps(report))
"""
STAGES = f"""
import tensorflow as tf

TEXT = {AWKWARD!r}

def square(x):
    return tf.square(x)
"""


@pytest.fixture
def install(release, tmp_path):
    """Installs or upgrades the chart, and gives a node with its pods, none of them started."""
    ports = {f"{part}.port": free_port() for part in ("training", "dask", "minio")}

    def install(values, verb="install"):
        release.apply(verb, ports | values)
        return Node(release, tmp_path, stack)

    with contextlib.ExitStack() as stack:
        yield install


def add_certificate(release, folder):
    names = ",".join(f"IP:{address}" for address in ADDRESSES)
    certificates.make(folder, f"subjectAltName={names}", "extendedKeyUsage=serverAuth,clientAuth")
    files = {name: (folder / name).read_text() for name in ("ca.crt", "tls.crt", "tls.key")}
    release.create("secrets", "certificate", type="kubernetes.io/tls", stringData=files)


def output_of(pod):
    assert pod.wait() == 0, pod.log()
    return pod.log()


@pytest.mark.parametrize("protocol", ["tls", "tcp"])
def test_training_uses_dask_and_minio(release, install, tmp_path, protocol):
    add_certificate(release, tmp_path)
    release.create("secrets", "authorities", stringData={"any.pem": (tmp_path / "ca.crt").read_text()})
    values = {
        "dask.enabled": True,
        "dask.workers.replicas": 2 if protocol == "tls" else 1,
        "training.workers": 2 if protocol == "tls" else 1,
        "training.program": ["/program/train.py", *AWKWARD],
        "files": {"train.py": PROGRAM, "stages.py": STAGES},
        "env.NOTE": "".join(AWKWARD),
        "minio.buckets": ["first", "second"],
        "minio.persistence.subPath": "store",
    }
    if protocol == "tls":
        node = install(values | {"tls.certSecret": "certificate"})
    else:
        node = install(values | {"dask.insecure": True, "trustedCertsSecret": "authorities"})
    [minio], [scheduler] = node.part("minio"), node.part("scheduler")
    workers, trainers = node.part("dask-worker"), node.part("training")
    servers = [minio, scheduler, *workers]

    # In the worst order: each starts before what it needs.
    for pod in trainers:
        pod.begin_init()
    for pod in workers:
        pod.start()
    for pod in workers:
        pod.wait_until(lambda pod=pod: pod.passes("startup"))
        assert not pod.passes("readiness")
    assert all(pod.process.poll() is None for pod in trainers)
    minio.start()
    scheduler.start()
    for pod in servers:
        pod.wait_until_ready()
    for pod in trainers:
        pod.start()

    squares, count = [n * n for n in range(20)], len(trainers)
    for index, pod in enumerate(trainers):
        assert json.loads(re.search("REPORT (.*)", output_of(pod))[1]) == {
            "index": index,
            "arguments": AWKWARD,
            "note": "".join(AWKWARD),
            "text": AWKWARD,
            "sum": count * (count + 1) // 2,
            "served": squares,
            "saved": squares,
        }
    assert (node.claim("demo-minio") / "store/second/0").is_dir()
    assert list((node.claim("demo-checkpoints") / "compile-cache").iterdir())
    assert (f"https://{minio.address}:" in minio.log()) == (protocol == "tls")
    for pod in (scheduler, *workers, *trainers):  # Loopback does without this leave, but a real pod does not.
        assert pod.environment().get(INSECURE_VARIABLE) == ("1" if protocol == "tcp" else None)
    for pod in (scheduler, *workers):
        assert f"ready at {protocol}://{pod.address}:" in pod.log()
    # A probe that only opened the port would log a failed handshake each time. So does one that timed out.
    complaints = workers[0].log().count("handshake")
    assert all(workers[0].passes("liveness") for _ in range(3))
    assert workers[0].log().count("handshake") == complaints
    suspend(workers[0].process)
    assert not workers[0].passes("liveness", timeout=1)
    workers[0].process.send_signal(signal.SIGCONT)

    for pod in reversed(servers):
        pod.process.terminate()
        assert pod.wait() == 0, pod.log()
        assert not pod.passes("readiness") and not pod.passes("liveness")


def test_the_default_program_resumes_after_a_worker_is_killed(install):
    node = install({"checkpoints.persistence.subPath": "run", "minio.enabled": False})
    first, second = node.pods
    for pod in (first, second):
        pod.spec["containers"][0]["args"] += ["--steps", "1000000"]  # so that it cannot finish first
        pod.start()
    first.wait_until(lambda: "step 50:" in first.log())
    second.process.kill()
    assert first.wait() != 0
    assert "/job:worker/replica:0/task:1 has died" in first.log()

    first.start()
    second.start()
    for pod in (first, second):
        pod.wait_until(lambda pod=pod: re.search(r"(?s)starting at step [1-9]\d+ on 2 .*loss", pod.log()))
    starts = [re.findall(r"starting at step (\d+)", pod.log()) for pod in (first, second)]
    assert starts[0] == starts[1]
    assert (node.claim("demo-checkpoints") / "run/checkpoints/checkpoint").is_file()


def test_an_outside_store_with_its_own_authority(release, install, minio):
    keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    release.create("secrets", "keys", stringData=keys)
    release.create("secrets", "authorities", stringData={"any.pem": minio.authority.read_text()})
    code = f"import tensorflow as tf; tf.io.write_file('s3://everflow/{release.name}/hello', 'hi')"
    values = {
        "minio.enabled": False,
        "s3.endpoint": minio.endpoint,
        "s3.credentialsSecret": "keys",
        "checkpoints.persistence.enabled": False,
        "training.workers": 1,
        "training.program": ["-c", code],
    }
    [pod] = install(values).pods
    pod.start()
    assert pod.wait() == 1 and "certificate" in pod.log()

    [pod] = install(values | {"trustedCertsSecret": "authorities"}, "upgrade").pods
    pod.start()
    assert pod.wait() == 0, pod.log()
    assert minio.client().get(f"{release.name}/hello").bytes() == b"hi"
