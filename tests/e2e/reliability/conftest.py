"""Fixtures for the tests that crash programs and cut cables."""

import contextlib

import pytest
from namespaces import Network, PinnedServer

from harness.fleet import Fleet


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
