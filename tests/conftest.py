"""Decides which tests share a worker, which xdist asks before it reads any deeper conftest.py."""

import pytest

SHARING_A_CLUSTER = "tests/e2e/cluster/"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """As '--dist loadfile', but the files that need a cluster count as one."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            shares = nodeid.startswith(SHARING_A_CLUSTER)
            return SHARING_A_CLUSTER if shares else super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getvalue("dist") == "loadfile" else None
