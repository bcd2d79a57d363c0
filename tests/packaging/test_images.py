"""The container images, outside Kubernetes."""

import yaml

from harness import engines
from harness.kubernetes import build_image
from harness.tools import ROOT, execute
from harness.waiting import wait_until


def test_the_servers_image_runs_as_compose_starts_it(tmp_path):
    service = yaml.safe_load((ROOT / "deploy/compose/compose.yml").read_text())["services"][
        "server"
    ]
    with engines.private_docker() as docker:
        docker("load", "--input", build_image("server", tmp_path))
        flags = ["--detach", "--pull=never", f"--volume={service['volumes'][0]}"]
        server = docker("run", *flags, service["image"], *service["command"]).text.strip()

        def inside(script, status=0):
            return docker("exec", server, "sh", "-ec", script, status=status)

        endpoints = "/var/lib/buildml/endpoints.json"
        wait_until(lambda: inside(f"test -e {endpoints}", None).status == 0, "the server to start")
        address = f"127.0.0.1:7420@$(grep -o 'sha256:[0-9a-f]*' {endpoints})"
        token = "--token-file /var/lib/buildml/admin.token"
        assert "admin" in inside(f"buildctl-ml token whoami --server {address} {token}").text
        inside("git --version; ssh -V; rclone version; litestream version; docker-buildx version")
        assert inside("id -u").text == "65532\n"


def test_what_cannot_make_an_image_is_named(tmp_path):
    def refusal(*arguments):
        command = [ROOT / "deploy/packaging/build-images", "--reuse", "--output", tmp_path]
        return execute([*command, "--programs", tmp_path, *arguments], status=None).error

    assert "has no buildagent-ml" in refusal("agent")
    assert "neither docker-buildx nor litestream" in refusal("--without", "git")
    (tmp_path / "buildagent-ml").symlink_to("/usr/bin/jq")
    assert "needs libjq.so.1, which the image lacks" in refusal("agent")
