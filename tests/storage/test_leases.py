import threading

import pytest

import everflow as tf
from everflow._src.storage import files, leases
from everflow._src.storage.filesystem import LOCKS
from everflow._src.storage.objects.memory import MemoryBucket
from support.commits import OLD, SavedDataset, SavedModel


@pytest.fixture
def folder(remote, monkeypatch):
    """Its locks last a second, and their owners seem to be on different machines."""
    monkeypatch.setenv("EVERFLOW_LOCK_LEASE_SECONDS", "1")
    monkeypatch.setattr(leases, "_process_space", lambda: leases.secrets.token_hex(8))
    files.makedirs(remote)
    return remote


def test_a_stalled_owner_loses_its_lock_and_can_change_nothing_more(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(leases._Tenure, "_keep_alive", lambda _: None)
        stalled = files.lock(folder)
    writer = files.open_atomic(f"{folder}/file")
    files.lock(folder).close()
    for change in (writer.close, stalled.confirm):
        with pytest.raises(tf.errors.AbortedError, match="was lost"):
            change()
    stalled.close()
    assert files.listdir(folder) == []


@pytest.mark.slow
def test_the_claim_of_an_owner_that_died_elsewhere_is_revoked_and_then_removed(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(leases._Tenure, "_keep_alive", lambda _: None)
        patch.setattr(leases._Tenure, "end", lambda _: None)
        files.lock(folder)
    files.lock(folder).close()
    assert files.exists(f"{folder}/{LOCKS}")
    threading.Event().wait(2)
    files.lock(folder).close()
    assert not files.exists(f"{folder}/{LOCKS}")


@pytest.mark.slow
def test_a_living_owner_keeps_its_lock_beyond_the_lease(folder):
    with files.lock(folder) as held:
        threading.Event().wait(2.5)
        assert files.try_lock(folder) is None
        held.confirm()


@pytest.mark.parametrize("kind", [SavedDataset, SavedModel])
def test_reading_needs_no_right_to_write(kind, monkeypatch):
    def refuse(*_):
        raise tf.errors.PermissionDeniedError(None, None, "AccessDenied")

    stored = kind(f"ram://read-only/{kind.__name__}")
    stored.prepare()
    for change in ("put", "delete"):
        monkeypatch.setattr(MemoryBucket, change, refuse)
    assert stored.read() == OLD
    with pytest.raises(tf.errors.PermissionDeniedError):
        stored.prepare()
