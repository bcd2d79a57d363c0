"""Bake jobs in Pods.

No package has BuildKit's own daemon. So the image here only waits where that would run, and its
socket leads to the BuildKit inside a Docker daemon.
"""

import contextlib
import socket
import socketserver
import threading
from pathlib import Path

import pytest

from harness import engines
from harness.api_server import NODE_ADDRESS
from harness.waiting import wait_until

REGISTRY = f"{NODE_ADDRESS}:5000"
UPGRADE = b"POST /grpc HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"


def copy_all(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Relay(socketserver.ThreadingUnixStreamServer):
    """Passes each connection on to the BuildKit of `docker`."""

    daemon_threads = True

    def __init__(self, path, docker):
        super().__init__(str(path), None)
        self._docker = docker.env["DOCKER_HOST"].removeprefix("unix://")
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, client_address):
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(self._docker)
            daemon.sendall(UPGRADE)
            head = b""
            while not head.endswith(b"\r\n\r\n") and (byte := daemon.recv(1)):
                head += byte
            threading.Thread(target=copy_all, args=[request, daemon], daemon=True).start()
            copy_all(daemon, request)


@pytest.fixture
def fleet(cluster, make_fleet, tmp_path):
    cluster.push("base:1")
    registry = {"prefix": REGISTRY, "insecure": True}
    return make_fleet({"registries": [registry], "buildx": str(engines.docker_at(tmp_path).buildx)})


@pytest.fixture
def image_file(project):
    project.write(
        "Dockerfile",
        f"""
        FROM {REGISTRY}/base:1 AS image
        COPY word /
        RUN --network=none --mount=type=secret,id=KEY cat /word /run/secrets/KEY
        RUN --network=none wc -c < /word > /size
        FROM scratch AS files
        COPY --from=image /size /
        """,
    )
    project.write("word", "kernel\n")
    project.write(
        "docker-bake.hcl",
        f"""
        target "image" {{
          target = "image"
          secret = ["id=KEY,env=KEY"]
          tags   = ["{REGISTRY}/app:1"]
          output = ["type=registry"]
        }}
        target "files" {{
          target = "files"
          secret = ["id=KEY,env=KEY"]
          output = ["type=local,dest=dist"]
        }}
        """,
    )
    return project.pipeline("""
        jobs:
          build:
            env: {KEY: opened}
            runs_on: {cpus: 1, memory: 1GiB}
            bake: {files: [docker-bake.hcl], targets: [image, files]}
        """)


def test_a_pod_builds_an_image_and_files(cluster, install_chart, ctl, image_file):
    waiting = b"#!/bin/sh\ncp buildkitd.toml started; exec sleep 600\n"
    image = cluster.make_image("localhost/buildkit:waits", {"bin/rootlesskit": waiting})
    release = install_chart(settings={"buildkit_image": image})
    with engines.private_docker() as docker:
        run = ctl.start(image_file)
        ctl.wait_for_job(run, "build", "running")
        (pod,) = wait_until(lambda: release.pods("job"), "the Pod")
        folder = wait_until(lambda: started_folder(cluster, release), "BuildKit's start")
        assert f'[registry."{REGISTRY}"]\nhttp = true' in (folder / "started").read_text()
        with Relay(folder / "socket", docker) as relay:
            built = ctl.wait(run).job("build")
            relay.shutdown()
    assert not any(one["securityContext"].get("privileged") for one in pod["spec"]["containers"])
    assert "opened" in ctl.log(run, "build")
    assert [(file["path"], file["size"]) for file in built["outputs"]] == [("dist/size", 2)]
    assert built["images"]["image"].startswith(f"{REGISTRY}/app@sha256:")
    wait_until(lambda: not release.pods("job"), "the Pod to go")


def started_folder(cluster, release):
    (pod,) = release.pods("job")
    states = {one["name"]: one["state"] for one in pod["status"].get("containerStatuses", [])}
    if "running" not in states.get("agent", {}):
        return None
    folder = Path(f"/proc/{cluster.pid_in(pod, 'agent')}/root/buildml/files/shared/buildkit")
    return folder if (folder / "started").exists() else None


def test_a_buildkit_that_cannot_start_says_why(cluster, install_chart, ctl, image_file):
    failing = b"#!/bin/sh\necho 'no user namespaces here' >&2; exit 7\n"
    image = cluster.make_image("localhost/buildkit:fails", {"bin/rootlesskit": failing})
    install_chart(settings={"buildkit_image": image})
    outcome = ctl.run(image_file, status=1).attempt("build")["outcome"]
    assert outcome["failure"] == "setup"
    assert "no user namespaces here" in outcome["message"]
    assert "exited with status 7" in outcome["message"]
