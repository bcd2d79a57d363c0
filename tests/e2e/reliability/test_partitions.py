"""Cut cables, half-open connections, and hosts that reboot, are cloned or have the wrong time."""

import datetime
import shutil
import signal
from pathlib import Path

from stepped_jobs import SteppedJobs, send

from harness.machine import Machine
from harness.process import processes_naming
from harness.tools import unavailable
from harness.waiting import wait_until

BOOT_ID = "proc/sys/kernel/random/boot_id"


def test_a_short_partition_changes_nothing(make_cabled_fleet, network, start_far, docker, project):
    fleet = make_cabled_fleet()
    far = fleet.add_agent("far", engine=docker, cpus=3, start=False)
    start_far(far)
    jobs = SteppedJobs(project, ["host", "container", "bake"], pauses=2)
    run = fleet.ctl.start(jobs.pipeline())
    jobs.wait_for_pause(1)
    fleet.add_agent("spare", engine=docker, cpus=3)

    # First only the server's answers are lost, and then everything, while the jobs end.
    network.far.drop()
    jobs.resume(1)
    jobs.wait_for_pause(2)
    network.cut()
    jobs.resume(2)
    wait_until(lambda: not processes_naming(far.state_dir / "attempts"), "the jobs to end")
    assert set(fleet.ctl.show(run).states.values()) == {"running"}
    network.heal()

    assert jobs.histories(fleet.ctl.wait(run)) == {(("far", None),)}
    jobs.check_logs(fleet.ctl, run)


def test_after_a_long_partition_one_result_counts(make_cabled_fleet, network, start_far, project):
    fleet = make_cabled_fleet(scheduling={"agent_lease": "1s"})
    ctl = fleet.ctl
    far = fleet.add_agent("far", start=False)
    start_far(far)
    jobs = SteppedJobs(project, ["host", "container"], pauses=1)
    run = ctl.start(jobs.pipeline())
    with network.far.entered():
        watcher = ctl.spawn("watch", run)
    watcher.wait_for(lambda: b"running" in watcher.data, "its first news")
    jobs.wait_for_pause(1)
    fleet.add_agent("spare")

    # The server's pings take 35 s to find out. Both hosts then run the jobs to the end.
    network.cut()
    send(jobs.wait_for_pause(1, copies=2), signal.SIGCONT)
    settled = ctl.wait(run)
    assert jobs.histories(settled) == {(("far", "agent_lost"), ("spare", None))}
    wait_until(lambda: not processes_naming(far.state_dir / "attempts"), "the stale jobs to end")

    network.heal()
    wait_until(lambda: not any((far.state_dir / "attempts").iterdir()), "its results to be dropped")
    assert ctl.show(run)["jobs"] == settled["jobs"]
    assert watcher.wait().status == 0
    jobs.check_logs(ctl, run)


def test_a_rebooted_host_retries_past_its_half_open_connection(
    make_cabled_fleet, network, start_far, docker, project, tmp_path
):
    fleet = make_cabled_fleet()
    machine = Machine(tmp_path / "machine")
    machine.write(BOOT_ID, "first")
    config = {"system_root": str(machine.root)}
    far = fleet.add_agent("far", engine=docker, cpus=3, config=config, start=False)
    start_far(far)
    jobs = SteppedJobs(project, ["host", "container", "bake"], pauses=1)
    run = fleet.ctl.start(jobs.pipeline())
    paused = jobs.wait_for_pause(1)

    # The power goes: every process ends, and no packet says so.
    network.strand_connections()
    far.kill()
    send(set(processes_naming(far.state_dir)), signal.SIGKILL)
    send(paused, signal.SIGKILL)
    wait_until(lambda: not jobs.paused(1), "the scripts to be gone")
    assert far.is_connected()
    machine.write(BOOT_ID, "second")
    start_far(far)

    jobs.resume(1)
    assert jobs.histories(fleet.ctl.wait(run)) == {(("far", "agent_lost"), ("far", None))}
    jobs.check_logs(fleet.ctl, run)


def test_twins_run_each_job_once(fleet, agent, ctl, project, tmp_path):
    twin = fleet.add_agent("twin", start=False)
    twin.name = agent.name
    shutil.copytree(agent.state_dir, twin.state_dir)
    jobs = SteppedJobs(project, ["host", "container"], pauses=1)
    run = ctl.start(jobs.pipeline())
    jobs.wait_for_pause(1)

    twin.start(wait=False)
    twin.process.wait_for(lambda: "state folder was copied" in twin.process.error, "its refusal")
    # By its fifth try it has also tidied up, in the engine that the two share.
    wait_until(lambda: fleet.server.process.error.count("refused an agent") >= 5, "more tries")
    jobs.resume(1)
    assert jobs.histories(ctl.wait(run)) == {(("one", None),)}

    # With no job to tell them apart, they take the server's stream from each other.
    twin.process.wait_for(lambda: "connected to" in twin.process.error, "its turn")
    ctl.run(
        project.pipeline(f"""
        jobs:
          count:
            matrix: {{cell: {list(range(40))}}}
            run: echo ${{{{ matrix.cell }}}} >>{tmp_path}/ran
        """)
    )
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(40))


def test_a_wrong_clock_that_jumps_does_no_harm(fleet, ctl, project, tmp_path):
    libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    if not libraries:
        unavailable("faketime, from 'deploy/install-deps test'")
    offset = tmp_path / "offset"
    offset.write_text("+2y\n")
    env = {
        "LD_PRELOAD": str(libraries[0]),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
    agent = fleet.add_agent(env=env)
    now = datetime.datetime.now(datetime.UTC)
    assert str((now + datetime.timedelta(days=730)).year) in agent.process.error
    jobs = SteppedJobs(project, ["host"], pauses=2)
    run = ctl.start(jobs.pipeline({"timeout": "1h"}, slow={"run": "sleep 600", "timeout": "1s"}))
    jobs.wait_for_pause(1)

    (tmp_path / "later").write_text("+4y\n")
    (tmp_path / "later").replace(offset)
    jobs.resume(1)
    jobs.resume(2)
    shown = ctl.wait(run, status=1)
    assert jobs.histories(shown) == {(("one", None),)}
    assert shown.job("slow")["failure"] == "time_limit"
    attempt = shown.attempt("host")
    assert attempt["outcome"]["usage"]["run_time"] < 3600
    ended = datetime.datetime.fromisoformat(attempt["end_time"])
    assert now < ended < datetime.datetime.now(datetime.UTC)
