"""Fixtures for the tests of webhooks, statuses and private repositories."""

import contextlib

import pytest
from code_host import SETTINGS, GitHost, Hooks, StatusApi


@pytest.fixture
def fleet(make_fleet):
    """A server that is quick to try again."""
    return make_fleet({**SETTINGS, "public_url": "https://builds.example/"})


@pytest.fixture
def hooks(fleet):
    return Hooks(fleet)


@pytest.fixture
def statuses():
    with contextlib.closing(StatusApi()) as api:
        yield api


@pytest.fixture
def make_git_host(tmp_path):
    with contextlib.ExitStack() as hosts:
        yield lambda: hosts.enter_context(contextlib.closing(GitHost(tmp_path)))
