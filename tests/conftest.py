"""Decides which tests share a worker, which xdist asks before it reads any deeper conftest.py."""

import pytest

# The tests in each of these share something that is slow to start: a cluster, or an S3 service.
SHARING_FOLDERS = ("tests/e2e/cluster/", "tests/e2e/failover/")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """As '--dist loadfile', but the files in each of SHARING_FOLDERS count as one."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            shared = (folder for folder in SHARING_FOLDERS if nodeid.startswith(folder))
            return next(shared, None) or super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getvalue("dist") == "loadfile" else None
