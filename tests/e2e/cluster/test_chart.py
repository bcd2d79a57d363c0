"""The chart, installed on a real cluster."""

import contextlib
import http.client
import os
import re
import signal
import socket
import ssl

import pytest

from harness.api_server import NODE_ADDRESS
from harness.chart import merged
from harness.kubernetes import REGISTRY, build_image
from harness.process import is_alive
from harness.project import copy_example
from harness.s3 import running_s3
from harness.waiting import wait_until

OWN_SERVER = {"enabled": True, "settings": {"registries": [{"prefix": REGISTRY, "insecure": True}]}}


@pytest.fixture(scope="module")
def server_image(tmp_path_factory):
    file = build_image("server", tmp_path_factory.mktemp("image"))
    yield file
    file.unlink()


@pytest.fixture(scope="module")
def rocm_image(podman):
    return podman.make_image("rocm")


def hello(project, image, then="true"):
    return project.pipeline(f"""
        jobs:
          hello:
            image: {image}
            run: echo hello; test ! -e /var/run/secrets/kubernetes.io; {then}
        """)


def log_in(ctl, release, notes, *services):
    """Points the client at the chart's server, with the pin that Helm's notes give."""
    pin = re.search(r"@sha256:\w+", notes)[0]
    addresses = [f"{release.service_address(name)}:7420" for name in services]
    ctl.env["BUILDML_SERVER"] = ",".join(addresses) + pin
    ctl.env["BUILDML_TOKEN"] = release.secret("server-keys", "admin.token")
    wait_until(lambda: ctl("token", "whoami", status=None).status == 0, "the server to answer")
    return pin


def scrape(release, token):
    """Reads /metrics with the name and the authority that the ServiceMonitor gives Prometheus."""
    trust = ssl.create_default_context(cadata=release.secret("server-tls", "tls.crt"))
    name = f"{release.name}-server.{release.namespace}.svc"
    connection = http.client.HTTPConnection(name)
    plain = socket.create_connection((release.service_address("server"), 7421))
    with trust.wrap_socket(plain, server_hostname=name) as connection.sock:
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().read().decode()


def test_the_charts_server_builds_the_example_wheel_and_outlives_its_release(
    cluster, namespace, release, server_image, rocm_image, lone_ctl, project, tmp_path
):
    ctl = lone_ctl
    enforce = "pod-security.kubernetes.io/enforce"
    cluster.patch("Namespace", namespace, metadata={"labels": {enforce: "restricted"}})
    cluster.load(server_image)
    cluster.add_volume()
    notes = release.install(server=OWN_SERVER)
    cluster.patch("Namespace", release.job_namespace, metadata={"labels": {enforce: "baseline"}})
    image = cluster.push_from_podman(rocm_image)
    example = copy_example("rocm-wheel", tmp_path)
    example.write_text(example.read_text().replace(rocm_image, image))
    release.wait_for_ready("controller")
    pin = log_in(ctl, release, notes, "server")

    run = ctl.run(example, "-o", tmp_path / "out")
    assert run.states == {"build": "succeeded", "test": "succeeded", "kernel": "skipped"}
    assert run.attempt("build")["agent"] == release.name
    assert run.attempt("build")["outcome"]["compile"]["misses"] == 1
    assert run.job("build")["outputs"][0]["wheel"]["gpu_code"] == ["gfx1030", "gfx90a"]
    assert "hip_saxpy imported" in ctl.log(run.id, "test")
    assert len(list((tmp_path / "out/dist").glob("hip_saxpy-*.whl"))) == 1
    reader = ctl("token", "create", "prometheus", "--role", "read").text.strip()
    assert 'buildml_runs_total{state="succeeded"} 1' in scrape(release, reader)

    ctl("token", "revoke", "agent")
    release.uninstall()
    wait_until(lambda: not cluster.items("Pod", namespace), "the release's Pods to go")
    assert log_in(ctl, release, release.install(), "server") == pin
    assert ctl.show(run.id).states == run.states
    join = {"BUILDML_TOKEN": release.secret("server-keys", "agent.token")}
    assert "revoked" in ctl("token", "whoami", env=join, status=None).error
    # So the controller is known by the identity that it had.
    release.wait_for_ready("controller")
    assert ctl.run(hello(project, image)).attempt("hello")["agent"] == release.name


def test_an_address_and_a_join_token_add_a_cluster_that_leaves_no_pod(
    cluster, release, fleet, ctl, project
):
    token = ctl("token", "create", "cluster", "--role", "join").text
    # With an authority in place of the pin, which the controller and every Pod must then get.
    address = fleet.server.address.partition("@")[0]
    authority = (fleet.server.data_dir / "tls.crt").read_text()
    release.install(controller={"server": address, "joinToken": token, "authority": authority})
    release.wait_for_ready("controller")
    run = ctl.start(hello(project, cluster.push("chart:1"), "sleep 600"))
    ctl.wait_for_log(run, "hello", "hello")

    (pod,) = release.pods("job")
    for policy in cluster.items("NetworkPolicy", release.namespace):
        wanted = policy["spec"]["podSelector"]["matchLabels"]
        assert wanted.items() <= pod["metadata"]["labels"].items()
    assert pod["metadata"]["labels"]["buildml.dev/network"] == "open"
    for kind in ("ConfigMap", "Deployment", "Pod"):
        assert token.strip() not in str(cluster.items(kind, release.namespace))

    release.uninstall()
    wait_until(lambda: not cluster.items("Pod", release.namespace), "every Pod to go")

    def secrets():
        return [found["metadata"]["name"] for found in cluster.items("Secret", release.namespace)]

    wait_until(lambda: secrets() == ["buildml-identity-ci"], "the Pod's credential to go")
    ctl("agents", "remove", "ci")


@pytest.mark.skipif(not os.environ.get("BUILDML_LONG_TESTS"), reason="in 'tests/run full cluster'")
def test_a_standby_of_the_chart_takes_over(
    cluster, release, server_image, lone_ctl, project, tmp_path
):
    ctl = lone_ctl
    with running_s3(tmp_path / "s3") as s3:
        cluster.load(server_image)
        cluster.add_volume()
        cluster.add_volume()
        place = s3.make_place()
        port = int(s3.endpoint.rpartition(":")[2])
        cluster.expose(port)
        cluster.create("Secret", "s3", release.namespace, stringData={"key": s3.secret_key})
        storage = place.settings(
            endpoint=f"http://{NODE_ADDRESS}:{port}",
            secret_access_key_file="/etc/buildml/secrets/s3/key",
        )
        server = {
            "failover": {"enabled": True},
            "secrets": ["s3"],
            "settings": {"storage": storage},
        }
        notes = release.install(server=merged(OWN_SERVER, server))
        release.wait_for_ready("controller")
        log_in(ctl, release, notes, "server1", "server2")
        ctl("token", "revoke", "agent")
        image = cluster.push("standby:1").replace("127.0.0.1", NODE_ADDRESS)
        run = ctl.start(hello(project, image, "until test -e /tmp/go; do sleep 0.1; done"))
        ctl.wait_for_log(run, "hello", "hello")

        first = release.wait_for_ready("server")
        holder = cluster.pid_in(cluster.get("Pod", first, release.namespace), "server")
        # The kubelet would restart the holder, which would then go on with its lease.
        with cluster.kubelet_stopped():
            os.kill(holder, signal.SIGKILL)
            wait_until(lambda: not is_alive(holder), "the holder to end")
            log_in(ctl, release, notes, "server1", "server2")
        wait_until(lambda: release.wait_for_ready("server") != first, "the standby to be ready")
        (pod,) = release.pods("job")
        where = ["-n", release.job_namespace, pod["metadata"]["name"], "-c", "job"]
        cluster.kubectl("exec", *where, "--", "touch", "/tmp/go")
        assert len(ctl.wait(run).job("hello")["attempts"]) == 1
        join = {"BUILDML_TOKEN": release.secret("server-keys", "agent.token")}
        assert "revoked" in ctl("token", "whoami", env=join, status=None).error

        def is_counted():
            with contextlib.suppress(OSError):
                metrics = scrape(release, ctl.env["BUILDML_TOKEN"])
                return 'buildml_runs_total{state="succeeded"} 1' in metrics

        wait_until(is_counted, "the Service to lead to the new holder")

        def settings():
            found = [pod["metadata"] for pod in release.pods("server")]
            return {one["uid"]: one["annotations"]["buildml.dev/settings"] for one in found}

        # An upgrade ends, though a standby is never ready, and leaves each restart to the operator.
        before = settings()
        change = {"settings": {"retention": {"max_age": "7d"}}}
        release.helm("upgrade", "--wait", "--timeout=50s", server=change)
        assert settings() == before
        second = release.wait_for_ready("server")
        cluster.kubectl("delete", "pod", "-n", release.namespace, first)

        def is_standing_by():
            log = cluster.kubectl("logs", "-n", release.namespace, first, status=None).text
            return "ready to take over" in log

        wait_until(is_standing_by, "the new standby to catch up")
        cluster.kubectl("delete", "pod", "-n", release.namespace, second)
        assert release.wait_for_ready("server") == first
        assert set(settings().values()).isdisjoint(before.values())
        assert ctl.run(hello(project, image)).id > run
