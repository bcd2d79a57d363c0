"""The cluster of the tests keeps to itself."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness.process import Process, processes_naming
from harness.tools import BIN, ROOT, execute
from harness.waiting import wait_until

SECOND_CLUSTER = """
import contextlib, signal
from harness.kubernetes import Cluster
with contextlib.closing(Cluster()) as cluster:
    spec = {"containers": [{"name": "main", "image": "localhost/pause:1"}]}
    cluster.create("Pod", "one", cluster.make_namespace(), spec=spec)
    print(cluster.folder, cluster.processes["private-node"].pid, flush=True)
    signal.pause()
"""


def sysctls():
    names = ["kernel.panic", "kernel.panic_on_oops", "vm.overcommit_memory", "kernel.pid_max"]
    return execute(["sysctl", *names, "net.netfilter.nf_conntrack_max"]).text


def test_the_network_has_no_way_out(cluster):
    routes = cluster.network.run("ip", "route").splitlines()
    assert {route.split()[0] for route in routes} == {"192.0.2.0/24", "198.51.100.0/24"}
    assert all("dev pods" in route for route in routes)


@pytest.mark.skipif(not os.environ.get("BUILDML_LONG_TESTS"), reason="in 'tests/run full cluster'")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_second_cluster_comes_and_goes_unnoticed(cluster, namespace, tmp_path, how):
    container = {"name": "main", "image": cluster.agent_image, "command": ["sleep", "1000"]}
    cluster.create("Pod", "stays", namespace, spec={"containers": [container]})
    wait_until(
        lambda: cluster.get("Pod", "stays", namespace)["status"]["phase"] == "Running", "the Pod"
    )
    before = sysctls()
    env = {"PYTHONPATH": str(ROOT / "tests/e2e"), "BUILDML_BIN": str(BIN)}
    other = Process([sys.executable, "-c", SECOND_CLUSTER], tmp_path / "other/python", env)
    try:
        folder, node = other.wait_for(lambda: other.data.decode().split(), "the second cluster")
        groups = f"**/buildml-node-{node}"
        wait_until(lambda: any(Path("/sys/fs/cgroup").glob(f"{groups}/k8s.io/*/")), "its Pod")
    finally:
        other.stop(how)
    wait_until(lambda: not processes_naming(Path(folder)), "its processes to end")
    wait_until(lambda: not any(Path("/sys/fs/cgroup").glob(groups)), "its cgroups to go")
    wait_until(lambda: not Path(folder).exists(), "its folder to go")
    assert sysctls() == before
    assert "git" in cluster.kubectl("exec", "-n", namespace, "stays", "--", "git", "version").text
