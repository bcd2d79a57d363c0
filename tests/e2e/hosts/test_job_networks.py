"""What the containers of branches and forks can reach."""

import contextlib
from pathlib import Path

import pytest
from isolated_host import (
    LINK_LOCAL,
    ON_BRIDGE,
    ON_CABLE,
    OUTSIDE,
    OUTSIDE_NAME,
    PORT,
    IsolatedHost,
)

from harness.caching import register
from harness.engines import BUSYBOX
from harness.tools import execute, program, tool

OPEN_PORT = 3128
BRANCH = ("--ref", "topic", "--no-cache")
FORK = ("--ref", "refs/pull/7/head", "--no-cache")
NET_ADMIN, NET_RAW = 1 << 12, 1 << 13

PROBE = f"""
    reach() {{ test "$(timeout 10 nc "$1" "$2" </dev/null 2>/dev/null)" = hello; }}
    # IPv6 addresses take a moment to become usable.
    while ip address | grep -q tentative; do sleep 0.1; done
    for address in $ADDRESSES; do
      if reach "$address" {PORT}; then echo "reached $address"; fi
    done
    if reach 192.0.2.1 {OPEN_PORT}; then echo "reached the open port"; fi
    if nslookup -type=a {OUTSIDE_NAME} | grep -q 192.0.2.2; then echo "reached names"; fi
    grep CapBnd /proc/self/status
    """


@pytest.fixture
def host(podman, tmp_path):
    podman("save", "--output", tmp_path / "busybox.tar", BUSYBOX)
    with contextlib.ExitStack() as stack:
        made = IsolatedHost(tmp_path, stack)
        made.serve(made.near, OPEN_PORT)
        execute(["install", "--mode=644", tmp_path / "busybox.tar", "/run"])
        yield made


@pytest.fixture
def make_fleet(host, make_fleet):
    return make_fleet


def add_agents(host, fleet, engine, root):
    engine("load", "--input", "/run/busybox.tar")
    for pool in ("default", "forks"):
        host.add_agent(fleet, pool, engine, root, OPEN_PORT)


def register_script(ctl, project, script):
    addresses = " ".join([*ON_CABLE, *ON_BRIDGE, *OUTSIDE, LINK_LOCAL])
    project.write("job.sh", script)
    project.pipeline(f"""
        jobs:
          job:
            image: {BUSYBOX}
            env: {{ADDRESSES: "{addresses}"}}
            run: sh job.sh
        """)
    arguments = register(ctl, project)
    ctl("repo", "set", "demo", "--fork-builds")
    project.git("branch", "topic")
    project.git("update-ref", FORK[1], "HEAD")
    return arguments


def reached(log):
    lines = log.splitlines()
    return {line.removeprefix("reached ") for line in lines if line.startswith("reached ")}


@pytest.mark.parametrize("kind", ["podman", "rootless_podman", "docker"])
def test_only_protected_jobs_reach_their_host_and_link_local_addresses(
    host, fleet, ctl, project, kind
):
    add_agents(host, fleet, getattr(host, kind)(), root=kind == "podman")
    main = register_script(ctl, project, PROBE)
    allowed = OUTSIDE | {"names", "the open port"}
    # A rootless container is on no bridge, so the host has no link-local address for it.
    closed = ON_CABLE | {LINK_LOCAL} | ON_BRIDGE
    if kind == "rootless_podman":
        closed.remove("fe80::1%eth0")

    assert reached(ctl.log(ctl.run(*main).id, "job")) == allowed | closed
    for ref in (BRANCH, FORK):
        log = ctl.log(ctl.run(*main, *ref).id, "job")
        assert reached(log) == allowed, log
        assert int(log.partition("CapBnd:")[2].split()[0], 16) & (NET_ADMIN | NET_RAW) == 0


def test_an_address_that_the_host_gains_is_closed_too(host, fleet, ctl, project):
    add_agents(host, fleet, host.podman(), root=True)
    script = f"""
        echo started
        until nc 192.0.2.2 {PORT + 1} </dev/null; do sleep 0.1; done
        while nc 192.0.2.99 {PORT} </dev/null; do sleep 0.1; done
        echo closed
        sleep 300
        """
    run = ctl.start(*register_script(ctl, project, script), *BRANCH)
    ctl.wait_for_log(run, "job", "started")
    host.near.run("ip", "address", "add", "192.0.2.99/24", "dev", "cable")
    host.serve(host.far, PORT + 1)
    ctl.wait_for_log(run, "job", "closed")

    ctl("cancel", run)
    ctl.wait(run, status=1)
    assert fleet.agents["default"].containers() == []


def test_where_nothing_can_filter_a_fork_gets_no_network(host, fleet, ctl, project):
    # The filter mounts the host's programs, so this takes nft away from it.
    nft = Path(tool("nft")).resolve()
    execute(["mount", "--bind", "/dev/null", nft])
    add_agents(host, fleet, host.podman(), root=True)
    main = register_script(ctl, project, PROBE)

    log = ctl.log(ctl.run(*main, *FORK).id, "job")
    assert reached(log) == set()
    assert "this fork's job has no network, because podman cannot" in log
    assert "nft, of the package nftables, is not installed" in log
    log = ctl.log(ctl.run(*main, *BRANCH).id, "job")
    assert reached(log) >= OUTSIDE
    assert "warning: this job's network is not filtered" in log

    doctor = [program("buildagent-ml"), "doctor", "--state-dir", "/run", "--engine", "podman"]
    assert "warning  network forks' jobs get no network" in execute(doctor, status=None).text
    execute(["umount", nft])
    assert "ok       network" in execute(doctor, status=None).text


def test_the_hosts_own_network_is_never_filtered(host, fleet, ctl, project):
    settings = Path("/etc/containers/containers.conf.d/network.conf")
    settings.parent.mkdir(exist_ok=True)
    settings.write_text('[containers]\nnetns = "host"\n')
    add_agents(host, fleet, host.podman(), root=True)
    log = ctl.log(ctl.run(*register_script(ctl, project, PROBE), *FORK).id, "job")
    assert reached(log) == set()
    assert "its containers have the host's network by default" in log
    assert "buildml" not in host.near.run("nft", "list tables")
