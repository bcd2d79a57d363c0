"""`admin backup`, `restore` and `check`, and the data folders that a server refuses."""

import contextlib
import http.client
import os
import sqlite3
import time

import pytest

from harness.caching import built
from harness.tools import execute, program
from harness.waiting import wait_until
from publishing.publishing_kit import fetch, publications, stage, wheel

pytestmark = pytest.mark.host_jobs_only

PIPELINE = """
    jobs:
      make:
        matrix: {name: [a, b, c]}
        env: {NAME: "${{ matrix.name }}"}
        run: echo "made $NAME" | tee $NAME
        outputs: ["${{ matrix.name }}"]
        sources: []
        cache: true
    """


def blob_of(fleet, job):
    (blob,) = fleet.server.data_dir.rglob(job["outputs"][0]["sha256"])
    return blob


def problems(ctl, *flags):
    return sorted(one["kind"] for one in ctl.json("admin", "check", *flags, status=1)["problems"])


def test_a_backup_of_a_busy_server_restores_whole(fleet, agent, ctl, project, gate, tmp_path):
    ctl("secret", "set", "WORD", stdin=b"open sesame")
    (fleet.server.data_dir / "another.key").write_text("a later feature's")
    (fleet.server.data_dir / "another.key").chmod(0o600)
    file = project.pipeline(PIPELINE)
    done = ctl.run(file)
    busy = f"""
        jobs:
          first: {{run: 'echo one; {gate.wait}; echo two'}}
          then: {{needs: [first], secrets: [WORD], run: 'test "$WORD" = "open sesame" -a -d .git'}}
        """
    running = ctl.start(project.pipeline(busy, "busy"))
    ctl.wait_for_log(running, "first", "one")

    backup, restored = tmp_path / "backup", tmp_path / "restored"
    assert ctl.json("admin", "backup", backup)["left_out"] == []
    assert backup.stat().st_mode & 0o077 == 0
    assert "not empty" in ctl("admin", "backup", backup, status=2).error
    live = ctl("admin", "restore", backup, "--data-dir", fleet.server.data_dir, status=2)
    assert "a server is using" in live.error
    ctl("admin", "restore", backup, "--data-dir", restored, "--previous", fleet.server.data_dir)
    assert (restored / "another.key").stat().st_mode & 0o777 == 0o600

    fleet.server.kill()
    fleet.server.data_dir = restored
    fleet.server.start()
    gate.open()
    assert len(ctl.wait(running).job("first")["attempts"]) == 1
    assert ctl.log(running, "first") == "one\ntwo\n"
    assert ctl.show(done.id) == done
    assert built(ctl.run(file, "-o", tmp_path / "out")) == set()
    assert (tmp_path / "out/b").read_text() == "made b\n"
    assert "3 artifacts" in ctl("admin", "check").text

    again = ("admin", "restore", backup, "--data-dir", tmp_path / "again")
    (backup / "data/another.key").write_text("spoiled")
    assert "another.key" in ctl(*again, status=2).error
    assert not list((tmp_path / "again").iterdir())
    manifest = backup / "manifest"
    manifest.write_text(manifest.read_text().replace(" another.key", " ../another.key"))
    assert "damaged at line" in ctl(*again, status=2).error
    manifest.unlink()
    assert "not a finished backup" in ctl(*again, status=2).error


def test_check_finds_damage_and_the_next_run_mends_it(fleet, agent, ctl, project, tmp_path):
    data = fleet.server.data_dir
    file = project.pipeline(PIPELINE)
    a, b, c = ctl.run(file)["jobs"]
    blob_of(fleet, a).write_text("made x\n")
    blob_of(fleet, b).unlink()
    (log,) = data.glob(f"logs/*/{c['attempts'][0]['id']}.log")
    log.write_text("")
    assert problems(ctl) == ["artifact", "artifact", "log"]
    ctl("admin", "check", "--quick")
    assert len(ctl.json("admin", "backup", tmp_path / "backup")["left_out"]) == 2
    assert len(built(ctl.run(file))) == 3

    # Nothing has to read it first.
    blob_of(fleet, a).write_text("made x\n")
    assert built(ctl.run(file, "-o", tmp_path / "out")) == {a["name"]}
    assert (tmp_path / "out/a").read_text() == "made a\n"

    ctl("secret", "set", "WORD", stdin=b"open sesame")
    fleet.server.stop()
    (data / "secrets.key").unlink()
    execute([program("buildd-ml"), "--data-dir", data, "--accept-loss", "secrets.key"])
    for stored in [path for path in data.glob("git/*/objects/*/*") if path.is_file()]:
        stored.unlink()
    fleet.server.start()
    assert problems(ctl, "--quick") == ["mirror", "secret"]
    with contextlib.closing(sqlite3.connect(data / "buildml.db")) as database, database:
        database.execute("INSERT INTO execution_files VALUES ('a', 999, 1)")
    assert problems(ctl) == ["database"]


def test_a_damaged_wheel_is_never_served_whole(fleet, agent, ctl, project):
    ((name, data),) = wheel("1.0", code=f"# {'padding' * 200000}").items()
    (published,) = publications(
        ctl.run(stage(project, {"index": "stable"}, {name: data}), "--publish")
    )
    url, token = f"http://{fleet.server.http_address}{published['location']}", fleet.server.token()
    (blob,) = fleet.server.data_dir.rglob(published["sha256"])
    spoiled = data.replace(b"padding", b"pudding", 1)

    # As a failing disk would do it, with nothing in the file's times to show it.
    second = 10**9
    unchanged = time.time_ns() // second * second + blob.stat().st_mtime_ns % second
    blob.write_bytes(spoiled)
    os.utime(blob, ns=(unchanged, unchanged))
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        fetch(url, token)
    wait_until(lambda: not blob.exists(), "the damaged file to be removed")

    blob.write_bytes(spoiled)
    assert fetch(url, token, range="bytes=0-999").status >= 400
    assert "stable" in ctl("admin", "check", status=1).text
    blob.write_bytes(data)
    assert fetch(url, token).body == data
    ctl("admin", "check")


def test_a_second_server_and_a_newer_database_are_refused(fleet):
    listen = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    command = [program("buildd-ml"), "--data-dir", fleet.server.data_dir, *listen]
    assert "another server is using" in execute(command, status=1).error
    fleet.ctl("ls")

    fleet.server.stop()
    file = fleet.server.data_dir / "buildml.db"
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 9999")
    before = file.read_bytes()
    assert "newer version" in execute(command, status=1).error
    assert file.read_bytes() == before
