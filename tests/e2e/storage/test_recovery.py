"""A database or key that is lost, swapped or out of date costs no file and revives no right."""

import contextlib
import hashlib
import os
import shutil
import sqlite3

import pytest

from harness.tools import execute, program
from harness.valve import Valve
from harness.waiting import wait_until
from publishing.publishing_kit import fetch, publications, stage, wheel

pytestmark = pytest.mark.host_jobs_only

KEEP_NOTHING = {"retention": {"max_size": "1B"}}


def buildd(server, *flags, status=1):
    """Returns what a start that does not serve has to say."""
    listen = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    config = [] if server.config is None else ["--config", server.folder / "config.yml"]
    command = [program("buildd-ml"), "--data-dir", server.data_dir, *listen, *config, *flags]
    return execute(command, status=status).error


def copy_database(server, to):
    with (
        contextlib.closing(sqlite3.connect(server.data_dir / "buildml.db")) as source,
        contextlib.closing(sqlite3.connect(to)) as copy,
    ):
        source.backup(copy)
    return to


def put_database(server, file):
    for part in server.data_dir.glob("buildml.db*"):
        part.unlink()
    if file is not None:
        shutil.copy(file, server.data_dir / "buildml.db")


def blobs(server):
    return {path for path in (server.data_dir / "blobs/sha256").rglob("*") if path.is_file()}


def age(paths):
    for path in paths:
        os.utime(path, (1, 1))


def publish(ctl, project, version):
    run = ctl.run(stage(project, {"index": "stable"}, wheel(version)), "--publish")
    (published,) = publications(run)
    return published


def make_token(ctl, name):
    return ctl.json("token", "create", name, "--role", "admin")["secret"]


def works(ctl, token):
    return ctl("token", "whoami", env={"BUILDML_TOKEN": token}, status=None).status == 0


def test_a_start_without_its_own_database_is_refused(fleet, agent, ctl, project, make_fleet):
    server = fleet.server
    published = publish(ctl, project, "1.0")
    token = make_token(ctl, "person")
    foreign = copy_database(make_fleet().server, fleet.folder / "foreign.db")
    server.stop()
    own = copy_database(server, fleet.folder / "own.db")
    assert "is not lost" in buildd(server, "--accept-loss", "buildml.db", status=2)

    put_database(server, foreign)
    assert "another server's" in buildd(server)
    put_database(server, os.devnull)
    assert "--accept-loss buildml.db" in buildd(server)
    put_database(server, None)
    assert "missing or empty" in buildd(server)
    assert not (server.data_dir / "buildml.db").exists()

    buildd(server, "--accept-loss", "buildml.db", status=0)
    age(blobs(server))
    server.start()
    ctl("cache", "prune")
    assert ctl.json("ls") == []
    assert works(ctl, token)
    assert ctl.json("admin", "check")["set_aside"] == [published["sha256"]]

    # The lost database turns up after all.
    server.stop()
    put_database(server, own)
    server.start()
    served = fetch(f"http://{server.http_address}{published['location']}", token).body
    assert hashlib.sha256(served).hexdigest() == published["sha256"]
    assert ctl.json("admin", "check")["set_aside"] == []


def test_an_older_database_keeps_later_files_and_withdrawals(fleet, agent, ctl, project, tmp_path):
    server = fleet.server
    yanked = publish(ctl, project, "1.0")
    # Built before the copy, and published after it.
    ctl.run(stage(project, {"index": "stable"}, wheel("2.0"), script="echo a log to expire"))
    leaked, kept = make_token(ctl, "leaked"), make_token(ctl, "kept")
    ctl("secret", "set", "GONE", stdin=b"a secret")
    for name in ("narrowed", "removed"):
        ctl("repo", "add", name, project.path, "--grant", "privileged=all")
    ctl("index", "create", "open", "--public")
    older = copy_database(server, tmp_path / "older.db")

    later = {publish(ctl, project, version)["sha256"] for version in ("2.0", "3.0")}
    lost_run = ctl.json("ls")[0]["id"]
    ctl("index", "yank", "stable", "tiny-kernels==1.0", "--reason", "it miscompiles")
    ctl("index", "remove", "open")
    ctl("secret", "remove", "GONE")
    ctl("repo", "set", "narrowed", "--grant", "privileged=none")
    ctl("repo", "remove", "removed")
    repos = ctl.json("repo", "ls")
    ctl("token", "revoke", "leaked")
    server.kill()
    logs = set(server.data_dir.glob("logs/*/*"))
    put_database(server, older)
    age(blobs(server))
    server.start()
    ctl("cache", "prune")
    assert set(server.data_dir.glob("logs/*/*")) == logs
    assert (works(ctl, leaked), works(ctl, kept)) == (False, True)
    assert ctl.json("repo", "ls") == repos
    assert ctl.json("secret", "ls") == []
    assert fetch(f"http://{server.http_address}/whl/open/").status == 401
    assert "yanked: it miscompiles" in ctl("index", "show", "stable").text
    with contextlib.closing(sqlite3.connect(server.data_dir / "buildml.db")) as database:
        reserved = database.execute("SELECT sha256 FROM index_files WHERE pruned").fetchall()
    assert {sha256 for (sha256,) in reserved} == later

    server.stop()
    server.config = KEEP_NOTHING
    server.start()
    assert ctl.json("cache", "prune")["expired"] > 0
    assert {blob.name for blob in blobs(server)} == later | {yanked["sha256"]}
    assert set(ctl.json("admin", "check")["set_aside"]) == later
    assert ctl.json("admin", "check", "--drop-set-aside")["freed_bytes"] > 0
    assert {blob.name for blob in blobs(server)} == {yanked["sha256"]}
    assert ctl.run(project.pipeline("jobs: {next: {run: 'true'}}")).id == lost_run + 1001


def test_a_restore_revives_no_token(fleet, agent, ctl, project, tmp_path):
    server, backup = fleet.server, tmp_path / "backup"
    leaked, kept = make_token(ctl, "leaked"), make_token(ctl, "kept")
    first_admin, first_join = server.token(), server.token("agent")
    ctl("admin", "backup", backup)
    ctl("token", "revoke", "leaked")
    ctl("token", "revoke", "agent")
    previous = server.data_dir

    def restore(name, *flags):
        server.kill()
        server.data_dir = tmp_path / name
        said = ctl("admin", "restore", backup, "--data-dir", server.data_dir, *flags).error
        fleet.start()
        return said, [works(ctl, token) for token in (leaked, first_join, kept, first_admin)]

    assert restore("informed", "--previous", previous)[1] == [False, False, True, True]
    wait_until(agent.is_connected, "the agent to come back by itself")
    assert restore("trusting", "--keep-tokens")[1] == [True, True, True, True]
    said, working = restore("cautious")
    assert "revokes every token" in said
    assert working == [False, False, False, False]
    assert "refused this agent's token" in agent.process.wait().error
    agent.token_file = server.data_dir / "agent.token"
    agent.start()
    ctl.run(project.pipeline("jobs: {back: {run: 'true'}}"))
    again = make_token(ctl, "again")
    server.kill()
    server.start()
    assert works(ctl, again)

    unused = ("admin", "restore", backup, "--data-dir", tmp_path / "unused", "--previous")
    assert "has no recovery.db" in ctl(*unused, backup / "data", status=2).error
    (previous / "secrets.key").write_text("0" * 64)
    assert "not the same server's" in ctl(*unused, previous, status=2).error

    # The agent would otherwise exit with an error when it finds its token revoked.
    agent.stop()
    server.stop()
    server.data_dir = shutil.copytree(backup / "data", tmp_path / "by-hand")
    assert "--accept-loss recovery.db" in buildd(server)
    buildd(server, "--accept-loss", "recovery.db", status=0)
    fleet.start()
    assert not any(works(ctl, token) for token in (leaked, first_join, kept, first_admin))


def test_a_lost_key_is_not_replaced_unasked(fleet, ctl):
    server = fleet.server
    public_key = ctl("provenance", "key").text
    cosign_key = ctl("provenance", "key", "--cosign", "--repo", "app").text
    server.stop()
    for name in ("secrets.key", "provenance.key"):
        key = server.data_dir / name
        content = key.read_text()
        key.unlink()
        assert f"--accept-loss {name}" in buildd(server)
        assert not key.exists()
        key.write_text("0" * 64)
        assert "is not the key that" in buildd(server)
        key.write_text(content)

    key.unlink()
    buildd(server, "--accept-loss", key.name, status=0)
    server.start()
    assert ctl("provenance", "key").text != public_key
    assert ctl("provenance", "key", "--cosign", "--repo", "app").text != cosign_key
    server.stop()
    key.write_text(content)
    assert "is not the key that" in buildd(server)


def test_nothing_expires_during_a_backup(make_fleet, project, tmp_path):
    fleet = make_fleet(KEEP_NOTHING)
    fleet.add_agent()
    ctl, server = fleet.ctl, fleet.server
    run = ctl.run(project.pipeline("jobs: {make: {run: echo made | tee a, outputs: [a]}}"))
    # It is sent before the logs, and is larger than all the buffers on its way.
    with (server.data_dir / "filler").open("wb") as filler:
        filler.truncate(64 << 20)
    with contextlib.closing(Valve(server.address)) as valve:
        valve.shut_after(1 << 20)
        backup = ctl.spawn("admin", "backup", tmp_path / "backup", "--server", valve.address)
        backup.wait_for(valve.is_shut, "the backup to stall")
        assert "a backup is being taken" in ctl("cache", "prune", status=None).error
        valve.open()
        assert backup.wait().status == 0
    assert ctl.json("cache", "prune")["expired"] == 1

    server.stop()
    previous, server.data_dir = server.data_dir, tmp_path / "restored"
    ctl(
        "admin",
        "restore",
        tmp_path / "backup",
        "--data-dir",
        server.data_dir,
        "--previous",
        previous,
    )
    server.start()
    assert ctl.log(run.id, "make") == "made\n"
    ctl("get", run.id, "-o", tmp_path / "out")
    assert (tmp_path / "out/a").read_text() == "made\n"


def test_an_old_copy_of_the_folder_costs_the_bucket_nothing(make_fleet, project, place, tmp_path):
    fleet = make_fleet({"storage": place.settings(replicate=True, interval="100ms")})
    fleet.add_agent()
    ctl, server = fleet.ctl, fleet.server

    def build(word):
        run = ctl.run(project.pipeline(f"jobs: {{j: {{run: echo {word} | tee a, outputs: [a]}}}}"))
        attempt = run.attempt("j")["id"]
        log = f"files/logs/{attempt[:2]}/{attempt}.log"
        wait_until(lambda: log in place.list(), "the log's copy")
        wait_until(lambda: log.replace(".log", ".times") in place.list(), "its times' copy")
        return log, run.job("j")["outputs"][0]["sha256"]

    leaked = make_token(ctl, "leaked")
    known_log, _ = build("known")
    server.stop()
    old = shutil.copytree(server.data_dir, tmp_path / "old")
    server.start()
    later_log, later_blob = build("later")
    ctl("token", "revoke", "leaked")
    recovery = server.data_dir / "recovery.db"
    wait_until(lambda: place.get("files/recovery.db") == recovery.read_bytes(), "the file's copy")

    server.kill()
    server.data_dir = old
    server.config |= KEEP_NOTHING
    server.start()
    assert not works(ctl, leaked)
    assert ctl.json("cache", "prune")["expired"] == 1
    assert ctl.json("admin", "check")["set_aside"] == [later_blob]
    # The copies of logs are gone through at each start.
    server.stop()
    server.start()
    wait_until(lambda: known_log not in place.list(), "the expired log's copy to go")
    wait_until(lambda: known_log.replace(".log", ".times") not in place.list(), "its times to go")
    server.stop()
    assert place.get(later_log) == b"later\n"
