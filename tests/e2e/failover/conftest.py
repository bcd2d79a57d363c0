"""Fixtures for the tests of failover."""

import contextlib

import pytest

from harness.failover import Pair
from harness.s3 import running_s3


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.fixture
def make_pair(s3, tmp_path, default_engine):
    """Makes one Pair, with its arguments `lease` and `config`, and does not start it."""
    with contextlib.ExitStack() as pairs:

        def make(**arguments):
            pair = Pair(tmp_path / "pair", default_engine, s3.make_place(), **arguments)
            pairs.callback(pair.close)
            return pair

        yield make
