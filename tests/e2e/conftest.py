"""The fixtures of the end-to-end tests. Nothing here has a fixed port, path or container name."""

import contextlib
import itertools

import pytest

pytest.register_assert_rewrite("harness")

from harness import engines  # noqa: E402
from harness.ctl import Ctl  # noqa: E402
from harness.fleet import Fleet  # noqa: E402
from harness.grpcurl import Grpcurl  # noqa: E402
from harness.machine import Machine  # noqa: E402
from harness.project import Gate, Project  # noqa: E402
from harness.tools import execute, unavailable  # noqa: E402

# The folders with the longest files. Those start first, so that no worker ends long after the rest.
LONGEST_FIRST = [
    "cluster",
    "failover",
    "reliability",
    "examples",
    "images",
    "hosts",
    "storage",
    "publishing",
    "wheels",
]


def pytest_collection_modifyitems(items):
    places = {folder: place for place, folder in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Adds the end of each program's log to the report of a failure."""
    report = (yield).get_result()
    folder = (item.funcargs or {}).get("tmp_path")
    if report.failed and folder:
        for log in sorted([*folder.glob("*/*.err"), *folder.glob("*/*/*.err")]):
            if lines := log.read_text(errors="replace").splitlines():
                report.sections.append((str(log), "\n".join(lines[-40:])))


@pytest.fixture(scope="session")
def podman():
    return engines.podman()


@pytest.fixture(scope="session")
def docker():
    with engines.private_docker() as engine:
        yield engine


@pytest.fixture(autouse=True)
def remove_build_caches(request):
    """Deleting them waits for the disk, which at the end of the run would leave the CPUs idle."""
    docker = request.getfixturevalue("docker") if "docker" in request.fixturenames else None
    yield
    if docker:
        docker.forget_builds()


@pytest.fixture(params=["podman", "docker"])
def engine(request):
    """Runs the test once with each engine."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def images(podman):
    """Makes throwaway images in Podman."""
    with contextlib.closing(engines.Images(podman)) as made:
        yield made


@pytest.fixture
def registry(tmp_path, images):
    started = engines.Registry(tmp_path / "registry", images)
    yield started
    started.stop()


@pytest.fixture
def default_engine(request):
    """That of an agent that is added without one. Podman costs each most of a second of CPU."""
    if request.node.get_closest_marker("host_jobs_only"):
        return engines.no_engine()
    return request.getfixturevalue("podman")


@pytest.fixture
def make_fleet(tmp_path, default_engine):
    """Starts a server, with a dict of settings if one is given."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as fleets:

        def make(config=None):
            fleet = Fleet(tmp_path / f"fleet-{next(numbers)}", default_engine, config)
            fleets.callback(fleet.close)
            fleet.start()
            return fleet

        yield make


@pytest.fixture
def fleet(make_fleet):
    """A server with no agent yet."""
    return make_fleet()


@pytest.fixture
def agent(fleet):
    """An agent named "one" with Podman, 2 CPUs and 4 GiB, which allows host jobs."""
    return fleet.add_agent()


@pytest.fixture
def ctl(fleet):
    return fleet.ctl


@pytest.fixture
def lone_ctl(tmp_path):
    """A client that was told of no server."""
    with contextlib.closing(Ctl(tmp_path / "ctl")) as client:
        yield client


@pytest.fixture
def api(fleet, tmp_path):
    return Grpcurl(fleet.server.address, fleet.server.token(), tmp_path)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 64 MiB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    if execute(["mount", "-t", "tmpfs", "-o", "size=64m", "small", folder], status=None).status:
        unavailable("root, to mount a small file system")
    yield folder
    execute(["umount", "--lazy", folder])


@pytest.fixture
def make_gate(tmp_path):
    gates = []

    def make():
        gates.append(Gate(tmp_path / f"gate-{len(gates) + 1}"))
        return gates[-1]

    yield make
    for made in gates:
        made.open()


@pytest.fixture
def gate(make_gate):
    return make_gate()
