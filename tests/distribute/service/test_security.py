"""What servers bind, and whom they let in. Nothing here leaves loopback."""

import psutil
import pytest

import everflow as tf
from everflow._src.distribute.tasks import nodes
from everflow._src.distribute.tasks.security import INSECURE_VARIABLE, TLS_VARIABLES, Protection
from support import certificates
from support.stored_datasets import numbers

D = tf.data.Dataset
service = tf.data.experimental.service


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in (*TLS_VARIABLES, INSECURE_VARIABLE):
        monkeypatch.delenv(name, raising=False)


def use(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


def listening():
    return {tuple(c.laddr) for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize("host", [None, "127.0.0.2"])
def test_each_server_has_one_socket_at_the_address_that_it_was_given(host):
    before = listening()
    dispatcher = service.DispatchServer(**({"host": host} if host else {}))
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target, host and f"{host}:%port%"))
    assert [ip for ip, _ in listening() - before] == [host or "127.0.0.1"] * 2
    worker.stop()
    dispatcher.stop()
    assert listening() <= before


@pytest.mark.parametrize("host", ["192.0.2.1", "dispatcher.invalid", "[2001:db8::1]"])
def test_beyond_loopback_needs_tls_or_the_opt_out(monkeypatch, tmp_path, host):
    """`url` only looks at the text."""
    with pytest.raises(ValueError, match=r"not a loopback address.*EVERFLOW_TLS_CA.*EVERFLOW_INSECURE"):
        Protection.from_environment().url(f"{host}:5")
    monkeypatch.setenv(INSECURE_VARIABLE, "1")
    assert Protection.from_environment().url(f"grpc://{host}:5") == f"tcp://{host}:5"
    use(monkeypatch, certificates.make(tmp_path))
    assert Protection.from_environment().url(f"{host}:5") == f"tls://{host}:5"
    with pytest.raises(ValueError, match="asks for tcp"):
        Protection.from_environment().url(f"tcp://{host}:5")


def test_every_way_in_is_guarded(target, monkeypatch, tmp_path):
    """Our own service stands in for one on the network."""
    monkeypatch.setattr("everflow._src.distribute.tasks.security.is_loopback", lambda host: False)
    for call in (
        service.DispatchServer,
        lambda: service.WorkerServer(service.WorkerConfig(target)),
        lambda: service.distribute("parallel_epochs", target),
        lambda: service.register_dataset(target, D.range(1)),
        lambda: service.from_dataset_id("parallel_epochs", target, "a"),
        lambda: tf.data.experimental.distributed_save(D.range(1), tmp_path, target),
    ):
        with pytest.raises(ValueError, match="not a loopback address"):
            call()
    monkeypatch.setenv(INSECURE_VARIABLE, "1")
    assert len(list(D.range(3).apply(service.distribute("distributed_epoch", target)))) == 3


def test_bad_settings_are_named(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="every interface"):
        Protection(insecure=True).listening_host("0.0.0.0")
    with pytest.raises(ValueError, match="Set EVERFLOW_TLS_CERT and EVERFLOW_TLS_KEY"):
        Protection(ca="ca.crt")
    with pytest.raises(ValueError, match="cannot be used"):
        Protection(*[str(tmp_path / "missing")] * 3)
    monkeypatch.setenv(INSECURE_VARIABLE, "false")
    with pytest.raises(ValueError, match="must be 0 or 1"):
        Protection.from_environment()


@pytest.mark.slow
def test_mutual_tls_lets_in_only_the_certificates_of_its_authority(running, monkeypatch, tmp_path):
    ours, other = certificates.make(tmp_path / "ours"), certificates.make(tmp_path / "other")
    use(monkeypatch, ours)
    with running(1) as target:
        assert numbers(D.range(3).apply(service.distribute("parallel_epochs", target))) == [0, 1, 2]
        tf.data.experimental.distributed_save(D.range(3), tmp_path / "snapshot", target)
        assert sorted(numbers(D.load(tmp_path / "snapshot"))) == [0, 1, 2]
        monkeypatch.setattr(nodes, "CONNECT_SECONDS", 1.0)
        with_other_certificate = other | {"EVERFLOW_TLS_CA": ours["EVERFLOW_TLS_CA"]}
        for environment in (dict.fromkeys(ours, ""), other, with_other_certificate):
            use(monkeypatch, environment)
            with pytest.raises(tf.errors.UnavailableError, match="cannot be reached"):
                service.register_dataset(target, D.range(1))
