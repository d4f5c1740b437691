import pytest

from everflow._src.data.files import source


@pytest.fixture(autouse=True)
def _tiny_reads_are_allowed(monkeypatch):
    """Lets `buffer_size` put the ends of reads anywhere."""
    monkeypatch.setattr(source, "_SMALLEST_READ", 1)
