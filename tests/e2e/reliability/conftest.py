"""Fixtures for the tests that crash programs and cut cables."""

import contextlib
import signal

import pytest
from namespaces import Network, PinnedServer
from stepped_jobs import PAUSED, send

from harness import engines
from harness.fleet import Fleet
from harness.process import processes_naming


@pytest.fixture(autouse=True)
def end_paused_scripts(tmp_path):
    """Those that a failed test leaves would wait for ever, and be counted by a later run."""
    yield
    send(set(processes_naming(tmp_path / PAUSED)), signal.SIGKILL)


@pytest.fixture(scope="session")
def other_docker(docker, tmp_path_factory):
    """A second host's, as one BuildKit runs equal steps only once. It does not clip their logs."""
    with contextlib.ExitStack() as daemon:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BUILDKIT_STEP_LOG_MAX_SIZE", "-1")
            patch.setenv("BUILDKIT_STEP_LOG_MAX_SPEED", "-1")
            engine = daemon.enter_context(engines.private_docker())
        # A job is pinned to a local image's id, so it can move only to a host with the very same.
        archive = tmp_path_factory.mktemp("image") / "busybox.tar"
        docker("save", "--output", archive, engines.BUSYBOX)
        engine("load", "--input", archive)
        yield engine


@pytest.fixture
def network():
    """The test itself, and whatever it starts, is on the near side."""
    with contextlib.closing(Network()) as made, made.near.entered():
        yield made


@pytest.fixture
def make_cabled_fleet(podman, docker, network, tmp_path):
    """Starts a server on the near side, which can evaluate bake files."""
    with contextlib.ExitStack() as fleets:

        def make(**config):
            fleet = Fleet(tmp_path / "fleet", podman)
            config["buildx"] = str(docker.buildx)
            fleet.server = PinnedServer(fleet.folder / "pinned-server", config)
            fleets.callback(fleet.close)
            fleet.start()
            return fleet

        yield make


@pytest.fixture
def start_far(network):
    """Starts an agent on the far side, and waits until it says that it is connected."""

    def start(agent):
        with network.far.entered():
            agent.start(wait=False)
        agent.process.wait_for(lambda: "connected to" in agent.process.error, "it to connect")

    return start
