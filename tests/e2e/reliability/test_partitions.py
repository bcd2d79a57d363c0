"""Cut cables, half-open connections, and hosts that reboot, are cloned or have the wrong time."""

import datetime
import re
import shutil
import signal
from pathlib import Path

import pytest
from stepped_jobs import KINDS, SteppedJobs, send, wait_for_supervisors

from harness.machine import Machine
from harness.process import processes_naming
from harness.project import Project
from harness.tools import unavailable
from harness.waiting import wait_until

BOOT_ID = "proc/sys/kernel/random/boot_id"


def test_a_short_partition_changes_nothing(make_cabled_fleet, network, start_far, docker, project):
    fleet = make_cabled_fleet()
    far = fleet.add_agent("far", engine=docker, cpus=3, start=False)
    start_far(far)
    jobs = SteppedJobs(project, pauses=2)
    run = fleet.ctl.start(jobs.pipeline())
    jobs.wait_for_pause(1)
    fleet.add_agent("spare", engine=docker, cpus=3)

    # First only the server's answers are lost, and then everything, while the jobs end.
    network.far.drop()
    jobs.resume(1)
    jobs.wait_for_pause(2)
    network.cut()
    jobs.resume(2)
    wait_for_supervisors(far)
    assert set(fleet.ctl.show(run).states.values()) == {"running"}
    network.heal()

    assert jobs.histories(fleet.ctl.wait(run)) == {(("far", None),)}
    jobs.check_logs(fleet.ctl, run)


def test_after_a_long_partition_one_result_counts(
    make_cabled_fleet, network, start_far, docker, other_docker, project
):
    fleet = make_cabled_fleet(scheduling={"agent_lease": "1s"})
    ctl = fleet.ctl
    far = fleet.add_agent("far", engine=docker, cpus=3, start=False)
    start_far(far)
    jobs = SteppedJobs(project, pauses=1)
    run = ctl.start(jobs.pipeline())
    with network.far.entered():
        watcher = ctl.spawn("watch", run)
    watcher.wait_for(lambda: b"running" in watcher.data, "its first news")
    jobs.wait_for_pause(1)
    fleet.add_agent("spare", engine=other_docker, cpus=3)

    # The server's pings take 35 s to find out. Both hosts then run the jobs to the end.
    network.cut()
    send(jobs.wait_for_pause(1, copies=2), signal.SIGCONT)
    settled = ctl.wait(run)
    assert jobs.histories(settled) == {(("far", "agent_lost"), ("spare", None))}
    wait_for_supervisors(far)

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
    jobs = SteppedJobs(project, pauses=1)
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


def test_twins_run_each_job_once(make_fleet, engine, docker, project, tmp_path):
    fleet = make_fleet({"buildx": str(docker.buildx)})
    ctl = fleet.ctl
    agent = fleet.add_agent(engine=engine, cpus=3)
    twin = fleet.add_agent("twin", engine=engine, cpus=3, start=False)
    twin.name = agent.name
    shutil.copytree(agent.state_dir, twin.state_dir)
    jobs = SteppedJobs(project, KINDS if engine is docker else ["host", "container"], pauses=1)
    run = ctl.start(jobs.pipeline())
    jobs.wait_for_pause(1)

    twin.start(wait=False)
    twin.process.wait_for(lambda: "state folder was copied" in twin.process.error, "its refusal")
    # By its fifth try it has also tidied up, in the engine that the two share.
    wait_until(lambda: fleet.server.process.error.count("refused an agent") >= 5, "more tries")
    assert not any((twin.state_dir / "attempts").iterdir())
    jobs.resume(1)
    assert jobs.histories(ctl.wait(run)) == {(("one", None),)}
    jobs.check_logs(ctl, run)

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


class FakeClock:
    """The time of day for programs that are started with `env`."""

    def __init__(self, file, days_off):
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        if not libraries:
            unavailable("faketime, from 'deploy/install-deps test'")
        self._file = file
        self.set(days_off)
        self.env = {
            "LD_PRELOAD": str(libraries[0]),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def set(self, days_off):
        new = self._file.with_suffix(".new")
        new.write_text(f"{days_off:+}d\n")
        new.replace(self._file)


@pytest.mark.parametrize("days_off", [730, -730], ids=["ahead", "behind"])
def test_a_wrong_clock_that_jumps_does_no_harm(
    make_cabled_fleet, docker, project, tmp_path, days_off
):
    fleet = make_cabled_fleet()
    ctl = fleet.ctl
    clock = FakeClock(tmp_path / "offset", days_off)
    start = datetime.datetime.now(datetime.UTC)
    agent = fleet.add_agent(engine=docker, cpus=6, env=clock.env, config={"stop_grace": "1s"})
    logged = datetime.date.fromisoformat(re.search(r"\d{4}-\d\d-\d\d", agent.process.error)[0])
    assert abs((logged - start.date()).days - days_off) <= 1
    jobs = SteppedJobs(project, pauses=2)
    run = ctl.start(jobs.pipeline({"timeout": "1h"}))
    jobs.wait_for_pause(1)
    stuck = SteppedJobs(Project(tmp_path / "stuck"), pauses=1)
    stuck_run = ctl.start(stuck.pipeline({"timeout": "2s"}))
    wait_until(
        lambda: set(ctl.show(stuck_run).states.values()) <= {"running", "failed"},
        "the time limits to start",
    )

    # A jump ahead must bring no time limit nearer, and a jump back must put none off.
    clock.set(2 * days_off)
    assert stuck.histories(ctl.wait(stuck_run, status=1)) == {(("one", "time_limit"),)}
    jobs.resume(1)
    jobs.resume(2)
    shown = ctl.wait(run)
    assert jobs.histories(shown) == {(("one", None),)}
    jobs.check_logs(ctl, run)
    end = datetime.datetime.now(datetime.UTC)
    for attempt in map(shown.attempt, jobs.kinds):
        assert 0 < attempt["outcome"]["usage"]["run_time"] < 3600
        assert start < datetime.datetime.fromisoformat(attempt["end_time"]) < end
