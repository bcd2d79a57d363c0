"""The server on a host in trouble: a full or read-only disk, and stops that could hang."""

import contextlib
import errno
import shutil
import socket
import urllib.error
from pathlib import Path

import pytest

from harness.files import files_under
from harness.fleet import Fleet
from harness.tools import execute, program
from harness.waiting import PATIENCE_SECONDS, wait_until

# What the server logs when it gives up on stopping in good order.
CUT_SHORT = "stopping without the calls"


@pytest.fixture
def fleet(tmp_path, podman, small_disk):
    with contextlib.closing(Fleet(tmp_path / "fleet", podman)) as made:
        made.server.data_dir = small_disk / "data"
        made.start()
        yield made


def take_space(disk, leave):
    ballast = disk / "ballast"
    try:
        ballast.write_bytes(bytes(shutil.disk_usage(disk).free - leave))
    except OSError as error:
        # The server may have taken some of the space meanwhile.
        if error.errno != errno.ENOSPC:
            raise
    return ballast


def test_a_full_disk_is_named_and_a_build_outlasts_it(fleet, agent, ctl, project, gate, small_disk):
    file = project.pipeline(f"jobs: {{build: {{run: '{gate.wait}; echo done'}}}}")
    run = ctl.start(file)
    ctl.wait_for_script(run, "build")
    ballast = take_space(small_disk, leave=0)
    assert "full" in ctl("agents", "drain", "one", status=3).error
    with pytest.raises(urllib.error.HTTPError, match="503"):
        fleet.server.get("/healthz")
    assert "disk is full" in ctl("run", file, "--detach", status=3).error
    assert [listed["state"] for listed in ctl.json("ls")] == ["running"]

    gate.open()
    agent.process.wait_for(lambda: "be retried" in agent.process.error, "the agent to hold on")
    ballast.unlink()
    assert len(ctl.wait(run).job("build")["attempts"]) == 1
    assert ctl.log(run, "build") == "done\n"
    assert fleet.server.get("/healthz") == "ok\n"
    ctl("admin", "check")


def test_an_idle_server_is_healthy_again_once_there_is_room(fleet, ctl, small_disk):
    ballast = take_space(small_disk, leave=0)
    assert "disk is full" in ctl("secret", "set", "WORD", stdin=b"value", status=3).error
    ballast.unlink()

    def is_healthy():
        with contextlib.suppress(urllib.error.HTTPError):
            return fleet.server.get("/healthz")

    fleet.server.process.wait_for(is_healthy, "the server to be healthy")


def test_retention_can_keep_room_on_the_disk(fleet, agent, ctl, project, small_disk):
    fleet.server.stop()
    fleet.server.config = {"retention": {"min_free": "48Mi"}}
    fleet.server.start()
    for size in (9, 10):
        ctl.run(project.pipeline(f"jobs: {{build: {{run: truncate -s {size}M a, outputs: [a]}}}}"))
    assert ctl.json("cache", "prune")["expired"] == 1
    assert shutil.disk_usage(small_disk).free >= 48 << 20


def test_an_artifact_waits_for_room_and_leaves_some(fleet, agent, ctl, project, small_disk):
    ballast = take_space(small_disk, leave=10 << 20)
    file = project.pipeline("jobs: {build: {run: truncate -s 12M big, outputs: [big]}}")
    run = ctl.start(file)
    agent.process.wait_for(lambda: "no room for 12 MiB" in ctl.log(run, "build"), "the refusal")
    assert shutil.disk_usage(small_disk).free > 5 << 20
    ballast.unlink()
    assert len(ctl.wait(run).job("build")["attempts"]) == 1


def test_a_read_only_disk_is_named(fleet, small_disk):
    fleet.server.stop()
    execute(["mount", "-o", "remount,ro", small_disk])
    flags = ["--data-dir", fleet.server.data_dir, "--listen=127.0.0.1:0"]
    refused = execute([program("buildd-ml"), *flags, "--http-listen=127.0.0.1:0"], status=1)
    assert str(fleet.server.data_dir) in refused.error
    assert "Read-only" in refused.error


def test_a_silent_git_remote_does_not_hold_up_a_stop(make_fleet):
    fleet = make_fleet()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE_SECONDS)
        url = f"git://127.0.0.1:{silent.getsockname()[1]}/demo"
        adding = fleet.ctl.spawn("repo", "add", "demo", url)
        with silent.accept()[0]:
            fleet.server.stop()
        assert adding.wait().status == 3
    assert CUT_SHORT not in fleet.server.process.error


def test_a_large_transfer_does_not_hold_up_a_stop(make_fleet, project, tmp_path):
    fleet = make_fleet()
    agent = fleet.add_agent()
    file = project.pipeline("jobs: {build: {run: truncate -s 64M big, outputs: [big]}}")
    fleet.ctl.run(file, "-o", tmp_path / "out")
    agent.stop()
    fleet.server.stop()
    assert CUT_SHORT not in fleet.server.process.error


def test_cleaning_up_spares_what_a_job_left_mounted(make_fleet, project, small_disk):
    (small_disk / "data-set").write_text("precious")
    fleet = make_fleet()
    agent = fleet.add_agent()
    script = f"mkdir data && touch left-over && mount --bind {small_disk} data"
    try:
        fleet.ctl.run(project.pipeline(f"jobs: {{build: {{run: '{script}'}}}}"))
        wait_until(
            lambda: all(file.name != "left-over" for file in files_under(agent.state_dir)),
            "the workspace to go",
        )
        wait_until(lambda: not any((agent.state_dir / "attempts").iterdir()), "the attempt to go")
        assert (small_disk / "data-set").read_text() == "precious"
    finally:
        for line in Path("/proc/mounts").read_text().splitlines():
            if (place := line.split()[1]).startswith(str(agent.state_dir)):
                execute(["umount", "--lazy", place])
