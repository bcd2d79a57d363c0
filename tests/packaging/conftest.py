"""Fixtures for the checks of the ways to install buildml."""

import pytest

pytest.register_assert_rewrite("harness")

from harness import engines  # noqa: E402
from harness.fleet import Fleet  # noqa: E402
from harness.project import Project  # noqa: E402


@pytest.fixture
def fleet(tmp_path):
    """A server on this machine's loopback, with no agent."""
    made = Fleet(tmp_path / "fleet", engines.podman())
    made.start()
    yield made
    made.close()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
