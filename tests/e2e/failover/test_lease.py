"""The lease: who serves, from which data, and what becomes of the other server."""

import contextlib
import os
import shutil
import signal
import sqlite3
import ssl
import urllib.request
from pathlib import Path

import pytest

from harness.failover import litestream_of
from harness.fleet import Server
from harness.process import is_alive, processes_naming
from harness.stand_in import stand_in
from harness.tools import execute, program, tool, unavailable
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only
long_test = pytest.mark.skipif(not os.environ.get("BUILDML_LONG_TESTS"), reason="a long test")


def refusal(server, **config):
    server.config = config
    server.launch()
    output = server.process.wait()
    assert output.status != 0
    return output.error


def test_a_server_gains_a_standby_that_takes_over_and_hands_back(make_pair, project, gate):
    pair = make_pair()
    a, b, ctl = pair.a, pair.b, pair.ctl
    a.config = {"storage": a.settings["storage"]}
    a.start()
    pair.wait_for_holder(a)
    pair.join_agent()
    project.write("source.txt", "the source\n")
    early = ctl.run(project.pipeline("jobs: {early: {run: echo early}}", "early"))
    b.launch()
    b.wait_for_message("has yet to start with the `failover` setting")

    a.config = a.settings
    a.reload()
    b.wait_until_ready()
    assert not b.is_serving() and b.get("/healthz") == "ok\n"
    assert (pair.lease()["term"], a.gauge("holder", a.token()), b.gauge("holder")) == (1, 1, 0)

    # With a mistyped prefix, each server would hold a lease.
    mistyped = a.settings | {"storage": pair.place.settings(prefix="mistyped")}
    a.config = mistyped
    a.reload()
    a.wait_for_message("keeping the old settings: storage.s3 names s3://test/mistyped/")
    a.config = a.settings

    # A reload and a restart keep the folder, and each has a term.
    a.reload()
    a.wait_for_message("a standby can take over", 2)
    (copier,) = litestream_of(a)
    a.kill()
    wait_until(lambda: not is_alive(copier), "Litestream to end with its server")
    a.start()
    a.wait_for_message("a standby can take over")
    assert (pair.lease()["term"], pair.lease()["holder"]) == (3, "a")
    wait_until(lambda: not pair.place.list("terms/0000000001"), "the oldest term to be deleted")
    assert pair.place.list("terms/0000000002")

    both = f"""
        jobs:
          long: {{run: 'echo one; {gate.wait}; echo two'}}
          then: {{needs: [long], run: cat source.txt}}
        """
    run = ctl.start(project.pipeline(both))
    ctl.wait_for_log(run, "long", "one")
    a.process.send(signal.SIGSTOP)
    pair.wait_for_holder(b)
    assert not a.running and a.process.wait().status == -signal.SIGKILL
    gate.open()
    assert len(ctl.wait(run).job("long")["attempts"]) == 1
    assert ctl.log(run, "long") == "one\ntwo\n"
    assert ctl.log(run, "then") == "the source\n"
    assert ctl.log(early.id, "early") == "early\n"

    # What the bucket no longer has must not come back from this folder.
    (mirror,) = a.data_dir.glob("git/*/HEAD")
    deleted_ref = mirror.parent / "refs/deleted"
    deleted_ref.write_text("0" * 40)
    (a.data_dir / "agent.token").write_text("revoked")
    a.launch()
    a.wait_until_ready()
    assert not deleted_ref.exists() and a.token("agent") == b.token("agent")
    (stale,) = (a.data_dir / "failover/set-aside").glob("term-0000000003-*/buildml.db")
    assert f"set aside in {stale.parent}" in a.process.error
    assert a.gauge("set_aside_databases") == 1
    with contextlib.closing(sqlite3.connect(stale)) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (2,)

    b.stop()
    assert "released the lease" in b.process.error
    pair.wait_for_holder(a)
    assert ctl.log(run, "then") == "the source\n"
    ctl("admin", "check")
    assert "this data folder has been used with" in refusal(b, **mistyped)
    plain = refusal(b, storage=b.settings["storage"])
    assert "belongs to servers that have the `failover` setting" in plain


@long_test
def test_two_empty_servers_outlast_an_outage_and_a_term_without_a_copy(make_pair, tmp_path):
    pair = make_pair(lease="3s")
    pair.a.launch()
    pair.b.launch()
    first = pair.wait_for_holder()
    second = pair.other(first)
    second.wait_until_ready()
    secret = pair.ctl.json("token", "create", "ci", "--role", "read")["secret"]

    # After an outage, the holder goes on with its own folder.
    first.valve.shut_after(0)
    second.valve.shut_after(0)
    assert first.process.wait().status == -signal.SIGKILL
    assert "cannot renew the lease" in first.process.error
    second.wait_for_message("the bucket is out of reach")
    # This time its Litestream copies nothing.
    idle = tmp_path / "litestream"
    idle.write_text(f'#!/bin/sh\n[ "$1" = replicate ] && exec sleep 600\n{tool("litestream")} "$@"')
    idle.chmod(0o755)
    first.config = first.settings | {
        "failover": first.settings["failover"] | {"litestream": str(idle)}
    }
    first.launch()
    first.wait_for_message("the bucket is out of reach")
    first.valve.open()
    second.valve.open()
    first.wait_for_message("serving gRPC")
    assert "term 2, with this folder's own database" in first.process.error
    assert pair.lease()["copy"].startswith("terms/0000000001/")

    # The standby starts cold, and finds the empty file of an upload that broke off.
    second.stop()
    copy = pair.lease()["copy"]
    after = int(max(pair.place.list(f"{copy}/0000/"))[-20:-4], 16) + 1
    pair.place.put(f"{copy}/0000/{after:016x}-{after:016x}.ltx", b"")
    first.kill()
    second.launch()
    pair.wait_for_holder(second)
    assert pair.lease()["term"] == 3
    pair.ctl("ls", env={"BUILDML_TOKEN": secret})


def test_a_store_that_ignores_conditions_and_bad_settings_are_refused(tmp_path):
    (tmp_path / "key").write_text("secret")
    server = Server(tmp_path / "server", None)
    failover = {"litestream": str(tool("litestream"))}
    with contextlib.closing(server.ports):
        assert "needs storage.s3" in refusal(server, failover=failover)
        for status, words in (200, "it ignores If-None-Match"), (501, "HTTP 501"):
            with stand_in(lambda *_, code=status: (code, {"ETag": '"1"'}, b"")) as address:
                s3 = {"endpoint": f"http://{address}", "bucket": "b", "access_key_id": "id"}
                storage = {"s3": s3 | {"secret_access_key_file": str(tmp_path / "key")}}
                error = refusal(server, storage=storage, failover=failover)
                assert "failover needs conditional writes" in error and words in error
        for wrong, words in (
            ({"lease": "1999ms"}, "must be from 2s to 10m"),
            ({"lease": "601s"}, "must be from 2s to 10m"),
            ({"litestream": "/absent"}, "needs Litestream 0.5.10 or later"),
        ):
            assert words in refusal(server, storage=storage, failover=failover | wrong)
    assert not (server.data_dir / "buildml.db").exists()


@long_test
def test_a_copied_folder_waits_and_a_person_can_still_take_over(make_pair, tmp_path):
    pair = make_pair()
    a, b = pair.a, pair.b
    a.start()
    pair.wait_for_holder(a)
    a.wait_for_message("a standby can take over")
    execute(["cp", "-aT", a.data_dir, b.data_dir], status=None)
    b.launch()
    b.wait_for_message("has been set aside")
    b.wait_until_ready()
    assert pair.lease()["term"] == 1

    # The holder makes a lease that was deleted again, and a copy whose Litestream has died.
    pair.place.delete("owner")
    os.kill(litestream_of(a)[0], signal.SIGKILL)
    a.wait_for_message("a standby can take over", 2)
    b.wait_for_message(f"ready to take over from the copy in {pair.lease()['copy']}")
    assert pair.lease()["term"] == 1

    pair.ctl("admin", "backup", tmp_path / "backup")
    b.stop()
    shutil.rmtree(b.data_dir)
    pair.ctl("admin", "restore", tmp_path / "backup", "--data-dir", b.data_dir)
    assert "never held its lease" in refusal(b, **b.settings)
    folder = ["--data-dir", b.data_dir, "--config", b.folder / "config.yml"]
    execute([program("buildd-ml"), *folder, "--take-over"])
    assert not a.running and "another server has taken over" in a.process.error
    a.launch()
    b.start()
    pair.wait_for_holder(b)
    a.wait_until_ready()
    assert pair.lease()["term"] == 2
    pair.ctl("admin", "check")


@long_test
def test_the_first_process_of_a_container_is_fenced(make_pair):
    if os.geteuid() != 0:
        unavailable("root")
    pair = make_pair(lease="3s")
    pair.a.wrapper = ["unshare", "--pid", "--mount-proc", "--kill-child"]
    pair.start()
    pair.a.valve.shut_after(0)
    pair.wait_for_holder(pair.b)
    assert not processes_naming(pair.a.folder)
    assert pair.a.process.wait().status == 128 + signal.SIGKILL


@long_test
def test_a_holder_that_cannot_copy_gives_way(make_pair, tmp_path):
    pair = make_pair(lease="3s")
    pair.start()
    broken = tmp_path / "litestream"
    broken.write_text('#!/bin/sh\n[ "$1" = version ] && echo v0.5.10')
    broken.chmod(0o755)
    pair.a.settings["failover"]["litestream"] = str(broken)
    pair.a.reload()
    assert "has not reached the bucket" in pair.a.process.wait().error
    pair.a.launch()
    assert pair.wait_for_holder() is pair.b
    assert "keeps failing as the holder" in pair.a.process.error


@long_test
def test_a_standby_with_another_clock_reloads_and_serves_the_same_certificate(make_pair):
    libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    if not libraries:
        unavailable("faketime, from 'deploy/install-deps test'")
    pair = make_pair(config={"tls": {"on_loopback": True}})
    a, b = pair.a, pair.b
    # Far more than a lease, and little enough for the bucket to accept its signatures.
    clock = ["FAKETIME=-5m", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"]
    a.wrapper = ["env", f"LD_PRELOAD={libraries[0]}", *clock]
    a.start()
    b.launch()
    b.wait_for_message("ready to take over")
    b.reload()
    b.wait_for_message("ready to take over", 2)
    trusting = ssl.create_default_context(cafile=a.data_dir / "tls.crt")
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusting)
    opener = urllib.request.build_opener(*handlers)
    assert opener.open(f"https://{b.http_address}/healthz").read() == b"ok\n"
    later = pair.lease()["renewal"] + 12
    wait_until(lambda: pair.lease()["renewal"] > later, "more than a lease to pass")
    assert pair.lease()["term"] == 1

    a.kill()
    b.wait_for_message("a standby can take over")
    assert opener.open(f"https://{b.http_address}/readyz").read() == b"ok\n"
