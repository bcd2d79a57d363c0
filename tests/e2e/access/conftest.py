"""A Python client generated from the protos, as docs/api.md tells users to make one."""

import contextlib
import hashlib
import importlib
import secrets

import grpc
import pytest

from harness.tools import ROOT, execute, tool


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """Imports a generated module by its name, such as "runs_pb2"."""
    folder = tmp_path_factory.mktemp("generated")
    protos = sorted(ROOT.glob("proto/buildml/v1/*.proto"))
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    plugin = f"--plugin=protoc-gen-grpc_python={tool('grpc_python_plugin')}"
    execute([tool("protoc"), "-I", ROOT / "proto", plugin, *outputs, *protos])
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda name: importlib.import_module(f"buildml.v1.{name}")


@pytest.fixture
def channel(fleet):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
    with contextlib.closing(grpc.insecure_channel(fleet.server.address, options)) as opened:
        yield opened


@pytest.fixture
def make_token(ctl):
    def make(name, role, *flags):
        return ctl.json("token", "create", name, "--role", role, *flags)["secret"]

    return make


@pytest.fixture
def join(fleet, api):
    """Joins as an agent would, and returns the agent's own token."""

    def join_as(name, join_token=None):
        secret = secrets.token_hex(32)
        digest = hashlib.sha256(secret.encode()).hexdigest()
        request = {"name": name, "instance_id": f"instance-{name}", "secret_sha256": digest}
        token = join_token or fleet.server.token("agent")
        assert api.call("buildml.v1.TokenService.Join", request, token=token).message
        return secret

    return join_as
