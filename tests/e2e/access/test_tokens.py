"""Making, using and ending tokens, and the audit log."""

import json
import socket

import grpc
import pytest

from harness.tools import is_sanitized
from harness.waiting import PATIENCE_SECONDS, wait_until


@pytest.fixture
def waiting_run(ctl, project):
    """A run of the repository "demo" that has no agent, and so does not end."""
    project.pipeline("jobs: {build: {run: echo built}}")
    project.commit()
    ctl("repo", "add", "demo", project.path)
    return ctl.start(".buildml/ci.yml", "--repo", "demo")


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def test_a_generated_python_client_runs_a_build(
    fleet, ctl, project, generated, channel, make_token
):
    project.pipeline("jobs: {build: {run: echo built}}")
    project.commit()
    ctl("repo", "add", "demo", project.path, "--grant", "host_jobs=protected")
    fleet.add_agent()
    runs = generated("runs_pb2")
    stub = generated("runs_pb2_grpc").RunServiceStub(channel)
    what = runs.RunRequest(repo_ref=runs.RepoRef(repository="demo"), pipeline=".buildml/ci.yml")
    request = runs.SubmitRunRequest(request=what, idempotency_key="nightly")
    auth = bearer(make_token("ci", "submit"))

    run = stub.SubmitRun(request, metadata=auth).run
    *_, last = stub.WatchRun(runs.WatchRunRequest(run_id=run.id), metadata=auth)
    assert (last.run.state, last.run.actor) == (runs.RUN_STATE_SUCCEEDED, "ci")
    log = stub.ReadLog(runs.ReadLogRequest(run_id=run.id, job="build"), metadata=auth)
    assert b"built\n" in b"".join(piece.data for piece in log)
    assert stub.SubmitRun(request, metadata=auth).duplicate
    assert not stub.SubmitRun(request, metadata=bearer(make_token("other", "submit"))).duplicate


def test_revoking_and_expiry_end_streams(ctl, waiting_run, generated, channel, make_token):
    stub = generated("runs_pb2_grpc").RunServiceStub(channel)

    def watch(token):
        request = generated("runs_pb2").WatchRunRequest(run_id=waiting_run, run_only=True)
        return stub.WatchRun(request, metadata=bearer(token), timeout=PATIENCE_SECONDS)

    def ending(stream):
        with pytest.raises(grpc.RpcError) as caught:
            list(stream)
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
        return caught.value.details()

    revoked, kept = watch(make_token("revoked", "read")), watch(make_token("kept", "read"))
    assert next(revoked).run.id == next(kept).run.id == waiting_run
    expiring = watch(make_token("brief", "read", "--expires", "2s"))
    ctl("token", "revoke", "revoked")
    assert "revoked" in ending(revoked)
    assert "expired" in ending(expiring)
    ctl("cancel", waiting_run)
    assert list(kept)[-1].run.state == generated("runs_pb2").RUN_STATE_CANCELLED


def test_no_secret_is_stored_listed_or_audited(fleet, ctl, api, waiting_run, make_token):
    token = make_token("ci", "submit", "--repo", "demo", "--expires", "90d")
    ctl("secret", "set", "PYPI", stdin=b"hunter2-value")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://bot:hunter2-password@127.0.0.1:{closed.getsockname()[1]}/x.git"
        assert api.call("buildml.v1.RepoService.AddRepo", {"repo": {"name": "x", "url": url}}).error
    ctl("token", "revoke", "absent", status=2)

    entries = ctl.json("audit")
    assert [(entry["action"], entry["outcome"] == "OK") for entry in entries] == [
        ("RevokeToken", False),
        ("AddRepo", False),
        ("SetSecret", True),
        ("CreateToken", True),
        ("AddRepo", True),
    ]
    assert {entry["actor"] for entry in entries} == {"admin"}
    assert json.loads(entries[2]["detail"]) == {"secret": {"name": "PYPI"}}
    assert ctl.json("audit", "--action", "AddRepo", "-n", 1) == [entries[1]]
    listed = {found["name"]: found for found in ctl.json("token", "ls")}
    assert set(listed) == {"admin", "agent", "ci"}
    assert (listed["ci"]["role"], listed["ci"]["repositories"]) == ("submit", ["demo"])

    shown = ctl("audit").data + ctl("token", "ls").data + fleet.server.process.error.encode()
    stored = b"".join(file.read_bytes() for file in fleet.server.data_dir.glob("buildml.db*"))
    for secret in (token, fleet.server.token(), "hunter2"):
        assert secret.encode() not in shown + stored

    fleet.server.kill()
    fleet.server.start()
    assert ctl.json("audit") == entries
    assert "submit" in ctl("token", "whoami", env={"BUILDML_TOKEN": token}).text


def test_refused_callers_cost_the_server_no_memory(fleet, ctl, channel):
    def peak_kib():
        with open(f"/proc/{fleet.server.process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    host, port = fleet.server.address.split(":")
    with socket.create_connection((host, int(port)), timeout=PATIENCE_SECONDS) as silent:
        before = peak_kib()
        large = b"x" * (16 << 20)
        submit = channel.unary_unary("/buildml.v1.RunService/SubmitRun")
        calls = [
            submit.future(large, metadata=bearer("wrong"), timeout=PATIENCE_SECONDS)
            for _ in range(12)
        ]
        assert {call.code() for call in calls} == {grpc.StatusCode.UNAUTHENTICATED}
        # A sanitizer holds on to freed memory, and has a shadow of the rest.
        assert peak_kib() - before < 48 << 10 or is_sanitized("buildd-ml")
        wait_until(lambda: silent.recv(4096) == b"", "the silent connection to be closed")
    assert ctl.json("ls") == []
