import secrets

import pytest


@pytest.fixture(params=["ram", pytest.param("s3", marks=pytest.mark.servers)])
def remote(request):
    """The URL of a new folder on an object store."""
    return request.getfixturevalue("s3") if request.param == "s3" else f"ram://{secrets.token_hex(6)}"
