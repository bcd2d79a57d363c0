"""Rate limits, and what followers cost the server."""

import contextlib
import http.client
import os
import re
import socket
import sqlite3
import struct
import threading

import grpc
import pytest

from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.host_jobs_only

PIPELINE = "jobs: {build: {run: echo built}}"


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def metric(fleet, series):
    return float(re.search(rf"^buildml_{series} (\S+)$", fleet.server.metrics(), re.M)[1])


def applied(fleet, limit):
    return metric(fleet, f'rate_limited_total{{limit="{limit}"}}')


def open_channel(fleet, *options):
    """With a connection of its own."""
    own = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), *options]
    return contextlib.closing(grpc.insecure_channel(fleet.server.address, own))


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, timeout=PATIENCE_SECONDS, **options)
    return caught.value.code().name, caught.value.details()


def http_get(fleet, source, path, token):
    """Returns the status and Retry-After of a request from the loopback address `source`."""
    connection = http.client.HTTPConnection(fleet.server.http_address, source_address=(source, 0))
    with contextlib.closing(connection):
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        return reply.status, reply.getheader("Retry-After")


def test_a_submission_past_a_limit_waits_or_says_when_to_try_again(make_fleet, project):
    limits = {"submissions_per_token": 1, "submissions_per_repository": 2}
    fleet = make_fleet({"rate_limits": limits})
    ctl = fleet.ctl
    project.pipeline(PIPELINE)
    project.commit()
    ctl("repo", "add", "demo", project.path)
    first, second = (
        {"BUILDML_TOKEN": ctl.json("token", "create", name, "--role", "submit")["secret"]}
        for name in ("first", "second")
    )
    run = ("run", ".buildml/ci.yml", "--repo", "demo", "--detach")
    at_once = ("--reconnect-timeout", "0")

    ctl(*run, env=first)
    for command in run, ("plan", ".buildml/ci.yml", "--repo", "demo"), ("retry", 1):
        error = ctl(*command, *at_once, env=first, status=3).error
        assert re.search(r'"first" is limited to 1 submission a .*; try again in \d+s', error)
    ctl(*run, env=second)
    assert "rate_limits.submissions_per_repository" in ctl(*run, *at_once, status=3).error
    patient = ctl.spawn(*run)
    patient.wait_for(lambda: re.search(r"waiting \d+s to try again", patient.error), "its note")
    assert applied(fleet, "submissions_per_token") == 3
    assert applied(fleet, "submissions_per_repository") >= 2


def test_failed_sign_ins_shut_out_no_token_and_no_other_address(make_fleet, generated):
    fleet = make_fleet({"rate_limits": {"failed_sign_ins_per_address": 2}})
    audited = fleet.ctl.json("audit")
    request = generated("runs_pb2").ListRunsRequest()

    def list_runs(token):
        with open_channel(fleet) as channel:
            stub = generated("runs_pb2_grpc").RunServiceStub(channel)
            return refusal(stub.ListRuns, request, metadata=bearer(token))

    assert [list_runs("wrong")[0] for _ in range(2)] == ["UNAUTHENTICATED"] * 2
    code, message = list_runs("wrong")
    assert code == "RESOURCE_EXHAUSTED"
    assert "127.0.0.1 is limited to 2 failed sign-ins a minute" in message
    status, wait = http_get(fleet, "127.0.0.1", "/metrics", "wrong")
    assert status == 429 and 1 <= int(wait) <= 30
    assert http_get(fleet, "127.0.0.2", "/metrics", "wrong") == (401, None)
    assert "failed sign-ins" in fleet.ctl("ls", env={"BUILDML_TOKEN": "wrong"}, status=3).error
    with open_channel(fleet) as channel:
        own = generated("tokens_pb2_grpc").TokenServiceStub(channel).GetOwnToken
        asked = generated("tokens_pb2").GetOwnTokenRequest()
        assert refusal(own, asked, metadata=bearer("wrong"))[0] == "UNAUTHENTICATED"

    assert applied(fleet, "failed_sign_ins_per_address") == 4
    assert fleet.ctl.json("audit") == audited


def test_an_address_that_connects_too_often_keeps_the_connections_it_has(make_fleet, generated):
    fleet = make_fleet({"rate_limits": {"connections_per_address": 3}})
    token = fleet.server.token()
    statuses = [http_get(fleet, "127.0.0.2", "/healthz", token) for _ in range(4)]
    assert [status for status, _ in statuses] == [200, 200, 200, 429]
    assert 1 <= int(statuses[-1][1]) <= 20

    request = generated("runs_pb2").ListRunsRequest()
    with contextlib.ExitStack() as channels:
        calls = [
            generated("runs_pb2_grpc").RunServiceStub(channel).ListRuns
            for channel in (channels.enter_context(open_channel(fleet)) for _ in range(4))
        ]
        for call in calls[:3]:
            call(request, metadata=bearer(token))
        assert refusal(calls[3], request, metadata=bearer(token))[0] == "UNAVAILABLE"
        calls[0](request, metadata=bearer(token))
    assert applied(fleet, "connections_per_address") >= 2
    fleet.server.stop()


def test_connections_that_are_reset_at_once_are_not_logged(fleet):
    host, port = fleet.server.address.rsplit(":", 1)
    for _ in range(100):
        with socket.create_connection((host, int(port))) as peer:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    fleet.ctl("ls")
    assert "gRPC:" not in fleet.server.process.error


def test_a_token_has_a_bounded_number_of_transfers(fleet, generated, channel, make_token):
    upload = generated("repos_pb2_grpc").RepoServiceStub(channel).UploadTree
    auth = bearer(make_token("ci", "submit"))
    released = threading.Event()

    def silence():
        released.wait(PATIENCE_SECONDS)
        yield from ()

    calls = [upload.future(silence(), metadata=auth) for _ in range(129)]
    try:
        (refused,) = wait_until(lambda: [call for call in calls if call.done()], "a refusal")
        assert refused.code().name == "RESOURCE_EXHAUSTED"
        assert refused.details().endswith("(transfers_per_token); try again in 5s")
    finally:
        released.set()
    assert [call.code().name for call in calls].count("RESOURCE_EXHAUSTED") == 1


def test_followers_hold_no_thread_and_those_that_do_not_read_hold_little(
    fleet, agent, ctl, project, generated, make_gate
):
    printing, ending = make_gate(), make_gate()
    size = 1 << 20
    script = f"{printing.wait}; head -c {size} /dev/zero; echo; echo printed; {ending.wait}"
    run = ctl.start(project.pipeline(f"jobs:\n  build:\n    run: {script}"))
    ctl.wait_for_script(run, "build")
    runs = generated("runs_pb2")
    auth = bearer(fleet.server.token())
    window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with open_channel(fleet, *window) as channel:
        stub = generated("runs_pb2_grpc").RunServiceStub(channel)
        log = runs.ReadLogRequest(run_id=run, job="build", follow=True)
        watch = runs.WatchRunRequest(run_id=run)
        logs = [stub.ReadLog(log, metadata=auth) for _ in range(300)]
        watches = [stub.WatchRun(watch, metadata=auth) for _ in range(300)]
        wait_until(lambda: metric(fleet, "followers") == 600, "the followers")
        assert len(os.listdir(f"/proc/{fleet.server.process.pid}/task")) < 60 + 2 * os.cpu_count()

        printing.open()
        ctl.wait_for_log(run, "build", "printed")
        wait_until(lambda: metric(fleet, "unread_bytes") > 0, "messages to wait for readers")
        assert metric(fleet, "unread_bytes") < 16 << 20
        ending.open()
        for stream in watches:
            *_, last = stream
            assert last.run.state == runs.RUN_STATE_SUCCEEDED
        assert b"".join(piece.data for piece in logs[-1]) == ctl("logs", run, "build").data
        for stream in logs:
            stream.cancel()
        wait_until(lambda: metric(fleet, "followers") == 0, "the followers to go")
    assert metric(fleet, "unread_bytes") == 0


def test_a_key_with_many_results_is_shown_in_part_and_evicted_whole(fleet, agent, ctl, project):
    ctl.run(project.pipeline("jobs: {build: {run: echo built, cache: true}}"))
    (result,) = ctl.json("cache", "ls")
    fleet.server.stop()
    with contextlib.closing(sqlite3.connect(fleet.server.data_dir / "buildml.db")) as database:
        for table, column in ("executions", "id"), ("execution_plans", "execution_id"):
            database.execute(f"CREATE TEMP TABLE copy AS SELECT * FROM {table}")
            for number in range(2, 451):
                database.execute(f"UPDATE copy SET {column} = ?", (number,))
                database.execute(f"INSERT INTO {table} SELECT * FROM copy")
            database.execute("DROP TABLE copy")
        database.execute(
            "INSERT INTO results (execution_id, key, scope) "
            "SELECT id, ?, 'scope ' || id FROM executions WHERE id > 1",
            (result["key"],),
        )
        database.commit()
    fleet.server.start()
    assert len(ctl.json("cache", "show", result["key"][:8])) == 100
    assert ctl.json("cache", "evict", result["key"][:8])["evicted"] == 450
    assert ctl.json("cache", "ls") == []
