import contextlib

import pytest

from harness.caching import QUICK_RETRIES
from harness.ctl import Ctl


@pytest.fixture
def fleet(make_fleet):
    return make_fleet(QUICK_RETRIES)


@pytest.fixture
def developer(ctl, tmp_path):
    """A client with a submit token named "dev"."""
    with contextlib.closing(Ctl(tmp_path / "developer")) as client:
        token = ctl("token", "create", "dev", "--role", "submit").text.strip()
        client.env = ctl.env | client.env | {"BUILDML_TOKEN": token}
        yield client
