"""What buildctl-ml prints, and how it finds a server."""

import contextlib
import json
import re
import signal
import socket
import stat

import pytest

from harness.process import processes_naming
from harness.tools import execute, program
from harness.valve import Valve
from harness.waiting import wait_until

ONE_JOB = "jobs: {build: {run: 'true'}}"


@pytest.mark.parametrize("name", ["buildd-ml", "buildagent-ml", "buildctl-ml"])
def test_version_help_and_bad_usage(name):
    assert re.search(r"\d+\.\d+\.\d+", execute([program(name), "--version"]).text)
    assert "--help" in execute([program(name), "--help"]).text
    assert execute([program(name), "--no-such-flag"], status=2).error


def test_a_pipe_gets_plain_lines(agent, ctl, project):
    file = project.pipeline("jobs: {compile: {run: pwd}, check: {run: pwd, needs: [compile]}}")
    printed = ctl("run", file).text
    assert not re.search(r"[\x1b\r]", printed)
    assert re.search(r"^compile: succeeded.*^check: succeeded", printed, re.M | re.S)
    assert re.fullmatch(r"run 1 succeeded in .*: 2 jobs, 2 succeeded", printed.splitlines()[-1])


def test_a_terminal_gets_a_live_table_and_progress_bars(fleet, agent, ctl, project, gate, tmp_path):
    file = project.pipeline(f"""
        jobs:
          compile:
            run: {gate.wait}; truncate --size 16M big
            outputs: [big]
          check:
            needs: [compile]
            run: "true"
        """)
    with contextlib.closing(Valve(fleet.server.address)) as valve:
        valve.shut_after(8 << 20)
        terminal = ctl.in_terminal("run", file, "-o", tmp_path / "out", "--server", valve.address)
        terminal.wait_for(r"compile +running.*\n.*check +waiting")
        gate.open()
        terminal.wait_for(r"check +succeeded")
        terminal.wait_for(r"big +\[#+-+\] +\d+%")
        valve.open()
        shown = terminal.wait()
    assert shown.status == 0
    assert re.search(r"\x1b\[\d*[AF]", shown.text), "the table is never redrawn in place"
    assert (tmp_path / "out/big").stat().st_size == 16 << 20


def test_a_log_cannot_drive_the_terminal(agent, ctl, project):
    script = r"printf '\033]0;title\007\033[2J\033[31mred\033[0m\n'"
    run = ctl.run(project.pipeline(f"jobs:\n  paint:\n    run: {script}\n"))
    shown = ctl.in_terminal("logs", run.id).wait().text
    assert "\x1b[31mred" in shown
    assert "\x1b]" not in shown
    assert "\x1b[2J" not in shown


def test_ls_and_show(agent, ctl, project):
    good = ctl.run(project.pipeline(ONE_JOB, "good"))
    bad = ctl.run(project.pipeline("jobs: {broken: {run: exit 9}}", "bad"), status=1)
    assert [run["id"] for run in ctl.json("ls")] == [bad.id, good.id]
    assert [run["id"] for run in ctl.json("ls", "--limit", 1)] == [bad.id]
    assert [run["name"] for run in ctl.json("ls", "--state", "succeeded")] == ["good"]
    assert ctl.json("ls", "--repo", "another") == []
    assert re.search(r"bad.*\n.*good", ctl("ls").text)
    assert re.search(r"broken +failed", ctl("show", bad.id).text)
    assert ctl.show(bad.id)["counts"]["failed"] == 1


def test_watch_and_wait(agent, ctl, project, gate):
    run = ctl.start(project.pipeline(f"jobs:\n  build:\n    run: {gate.wait}\n"))
    ctl.wait_for_job(run, "build", "running")
    watcher = ctl.spawn("watch", run, "--json")
    watcher.wait_for(lambda: b"\n" in watcher.data, "the first state")
    ctl("wait", run, "--timeout", "1s", status=1)

    gate.open()
    watched = watcher.wait()
    assert watched.status == 0
    changes = [json.loads(line) for line in watched.text.splitlines()]
    assert [job["state"] for job in changes[0]["jobs"]] == ["running"]
    assert changes[-1]["run"]["state"] == "succeeded"
    assert ctl("wait", run).text.startswith(f"run {run} succeeded")


def test_ctrl_c_stops_following_and_leaves_the_run(agent, ctl, project, gate):
    follower = ctl.spawn("run", project.pipeline(f"jobs:\n  build:\n    run: {gate.wait}\n"))
    follower.wait_for(lambda: b"build: running" in follower.data, "the job to start")
    assert follower.stop(signal.SIGINT).status in (130, -signal.SIGINT)
    gate.open()
    assert ctl.wait(1)["state"] == "succeeded"


def test_an_idempotency_key_starts_one_run(ctl, project):
    file = project.pipeline(ONE_JOB)
    first = ctl.start(file, "--idempotency-key", "nightly")
    assert ctl.start(file, "--idempotency-key", "nightly") == first
    assert len(ctl.json("ls")) == 1


def test_agents(fleet, ctl):
    agent = fleet.add_agent("box", cpus=3, memory="5Gi", labels={"zone": "b"})
    (listed,) = ctl.json("agents")
    host = listed["host"]
    assert (listed["name"], listed["state"]) == ("box", "ready")
    assert (host["millicpus"], host["memory_bytes"]) == (3000, 5 << 30)
    assert (host["engine"], host["labels"]["zone"]) == ("podman", "b")
    assert re.search(r"box +ready", ctl("agents").text)
    drained = ctl("agents", "drain", "box", "--reason", "new driver")
    assert drained.text == "box is draining: new driver\n"
    assert ctl("agents", "resume", "box").text == "box is ready\n"
    agent.stop()
    agent.wait_until_offline()


@pytest.mark.parametrize("command", ["show", "watch", "wait", "logs", "cancel", "retry"])
def test_an_unknown_run_is_named(ctl, command):
    assert "404" in ctl(command, 404, status=2).error


def test_an_unknown_or_ambiguous_job_lists_the_names(ctl, project):
    run = ctl.start(project.pipeline("jobs: {build-cuda: {run: x}, build-rocm: {run: x}}"))
    for job in ("ghost", "build"):
        error = ctl("cancel", run, job, status=2).error
        assert "build-cuda" in error
        assert "build-rocm" in error


def test_an_unreachable_server_is_named(lone_ctl):
    # Bound but not listening, so the port stays closed.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        error = lone_ctl(
            "ls", env={"BUILDML_SERVER": address, "BUILDML_TOKEN": "x"}, status=3
        ).error
    assert address in error
    assert "reach" in error


def test_login_and_logout(fleet, lone_ctl, tmp_path):
    address = fleet.server.address
    saved = tmp_path / "ctl/config/buildml/login.json"
    assert "token" in lone_ctl("login", address, stdin=b"wrong\n", status=3).error
    assert not saved.exists()

    lone_ctl("login", address, "--token-file", fleet.server.data_dir / "admin.token")
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert lone_ctl.json("ls") == []
    lone_ctl("logout")
    assert not saved.exists()


def test_dev_serves_other_terminals_until_it_is_stopped(lone_ctl, project, tmp_path):
    ports = ("--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")
    dev = lone_ctl.spawn("dev", "--data-dir", tmp_path / "dev/data", "--engine", "podman", *ports)
    dev.wait_for(lambda: b"buildml is ready at 127.0.0.1:" in dev.data, "dev to be ready")
    assert lone_ctl.run(project.pipeline(ONE_JOB)).attempt("build")["agent"] == "local"
    lone_ctl("admin", "backup", tmp_path / "backup")
    assert (tmp_path / "dev/data/agent").is_dir()
    assert not (tmp_path / "backup/data/agent").exists()
    assert dev.stop(signal.SIGINT).status == 0
    wait_until(lambda: not processes_naming(tmp_path / "dev"), "its processes to end")


def test_dev_with_a_bad_address_is_bad_usage(lone_ctl, tmp_path):
    refused = lone_ctl("dev", "--data-dir", tmp_path / "data", "--listen", "7420", status=2)
    assert "HOST:PORT" in refused.error
