"""The tests of this folder share one cluster and one lone API server, each started when needed.

A test that uses either runs inside its network, and so does every program that the test starts.
So whatever may have to be downloaded comes from a fixture of a wider scope, which is made before.
"""

import contextlib
import itertools
from pathlib import Path

import pytest
from namespaces import PinnedServer

from harness import engines
from harness.api_server import NODE_ADDRESS, ApiServer
from harness.chart import Release
from harness.fleet import Fleet
from harness.kubernetes import Cluster

_running = {}


def _shared(kind):
    if kind not in _running:
        _running[kind] = kind()
    return _running[kind]


def _stop_all():
    while _running:
        _running.popitem()[1].close()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(nextitem):
    """An idle cluster costs CPU, so it ends with this folder's last test."""
    yield
    if nextitem is None or nextitem.path.parent != Path(__file__).parent:
        _stop_all()


@pytest.fixture(scope="session", autouse=True)
def _stop_after_an_interruption():
    yield
    _stop_all()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Adds the events and the containers' logs to the report of a failure."""
    report = (yield).get_result()
    given = item.funcargs or {}
    cluster = given.get("kubernetes")
    if report.failed and report.when == "call" and isinstance(cluster, Cluster):
        names = {given.get("namespace"), getattr(given.get("release"), "job_namespace", None)}
        with contextlib.suppress(OSError):
            report.sections += [(name, cluster.describe(name)) for name in names if name]


@pytest.fixture
def cluster():
    shared = _shared(Cluster)
    with shared.network.entered():
        yield shared


@pytest.fixture
def api_server():
    """It has no nodes but those that the test makes up, which are removed afterwards."""
    shared = _shared(ApiServer)
    with shared.network.entered():
        yield shared
    shared.request("DELETE", "/api/v1/nodes")


@pytest.fixture
def kubernetes(request):
    """The test's `api_server` if it has one, and otherwise the cluster."""
    lone = "api_server" in request.fixturenames
    return request.getfixturevalue("api_server" if lone else "cluster")


@pytest.fixture
def namespace(kubernetes):
    name = kubernetes.make_namespace()
    yield name
    kubernetes.empty_namespace(name)


@pytest.fixture
def release(kubernetes, namespace):
    """A release of the chart, named "ci" and not yet installed."""
    made = Release(kubernetes, namespace)
    yield made
    kubernetes.empty_namespace(namespace)
    kubernetes.empty_namespace(made.job_namespace)


@pytest.fixture
def install_chart(release, fleet):
    """Joins the cluster to `fleet` with the controller's values, and waits until it is ready."""

    def install(**controller):
        joining = {"server": fleet.server.address, "joinToken": fleet.server.token("agent")}
        release.install(controller=joining | controller)
        release.wait_for_ready("controller")
        return release

    return install


@pytest.fixture
def default_engine():
    return engines.no_engine()


@pytest.fixture
def make_fleet(release, tmp_path, default_engine):
    """Starts a server on the node's address. `fleet.server.address` has its pin.

    It closes before `release`, whose controller must be there to end its runs.
    """
    numbers = itertools.count(1)
    with contextlib.ExitStack() as fleets:

        def make(config=None):
            fleet = Fleet(tmp_path / f"fleet-{next(numbers)}", default_engine)
            fleet.server = PinnedServer(fleet.folder / "pinned", config)
            fleet.server.http_address = f"{NODE_ADDRESS}:0"
            fleets.callback(fleet.close)
            fleet.start()
            return fleet

        yield make
