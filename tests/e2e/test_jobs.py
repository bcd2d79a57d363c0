"""How jobs run, fail, stop and run again. These run on the host, which is quickest."""

import platform
import re

import pytest

from harness.process import is_alive
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only


def read_pid(file):
    return int(wait_until(lambda: file.exists() and file.read_text(), "the job's process id"))


def test_a_failed_run_ends_with_the_tail_of_the_failing_log(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          compile:
            run: |
              seq -f 'line %g.' 500
              echo 'error: no such kernel' >&2
              exit 7
          package:
            needs: [compile]
            run: "true"
          docs:
            run: echo unrelated chatter
        """)
    printed = ctl("run", file, status=1).text
    assert "line 500.\n" in printed
    assert "error: no such kernel" in printed
    assert "line 400." not in printed
    assert "unrelated chatter" not in printed
    assert printed.index("docs: succeeded") < printed.index("line 500.")
    assert printed.index("line 500.") < printed.index("run 1 failed")

    run = ctl.show(1)
    assert run.states == {"compile": "failed", "package": "skipped", "docs": "succeeded"}
    assert run.job("compile")["failure"] == "script"
    assert [attempt["outcome"]["exit_code"] for attempt in run.job("compile")["attempts"]] == [7]


def test_a_script_stops_at_a_failure_inside_a_pipe(agent, ctl, project):
    file = project.pipeline("jobs: {build: {run: 'false | cat; touch reached', outputs: ['r*']}}")
    job = ctl.run(file, status=1).job("build")
    assert (job["failure"], job["outputs"]) == ("script", [])


def test_finally_runs_after_success_and_failure_and_can_fail(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          good:
            run: echo good > note
            finally: echo "after $(cat note)"
          bad:
            run: echo bad > note; exit 3
            finally: echo "after $(cat note)"
          untidy:
            run: "true"
            finally: exit 4
        """)
    run = ctl.run(file, status=1)
    assert run.states == {"good": "succeeded", "bad": "failed", "untidy": "failed"}
    assert "after good" in ctl.log(run.id, "good").splitlines()
    assert "after bad" in ctl.log(run.id, "bad").splitlines()
    assert run.attempt("bad")["outcome"]["exit_code"] == 3


def test_a_time_limit_ends_the_script_and_its_children(agent, ctl, project, tmp_path):
    file = project.pipeline(f"""
        jobs:
          slow:
            run: sleep 300 & echo $! > {tmp_path}/pid; wait
            finally: echo tidied
            timeout: 5s
        """)
    run = ctl.run(file, status=1)
    assert run.job("slow")["failure"] == "time_limit"
    assert "5s" in run.job("slow")["reason"]
    assert len(run.job("slow")["attempts"]) == 1
    assert "tidied" in ctl.log(run.id, "slow").splitlines()
    assert not is_alive(read_pid(tmp_path / "pid"))


def test_cancelling_one_job_leaves_the_others(agent, ctl, project, gate, tmp_path):
    file = project.pipeline(f"""
        jobs:
          doomed:
            run: sleep 300 & echo $! > {tmp_path}/pid; wait
          spared:
            run: {gate.wait}
        """)
    run = ctl.start(file)
    pid = read_pid(tmp_path / "pid")
    assert ctl.json("cancel", run, "doomed")["id"] == run
    ctl.wait_for_job(run, "doomed", "cancelled")
    wait_until(lambda: not is_alive(pid), "the script's child to end")
    gate.open()
    assert ctl.wait(run, status=1).states == {"doomed": "cancelled", "spared": "succeeded"}


def test_a_queued_run_can_be_cancelled_twice(ctl, project):
    run = ctl.start(project.pipeline("jobs: {build: {run: 'true'}}"))
    ctl.wait_for_job(run, "build", "queued")
    ctl("cancel", run)
    ctl("cancel", run)
    assert ctl.wait(run, status=1)["state"] == "cancelled"


def test_retry_runs_only_what_failed_and_what_follows(agent, ctl, project, tmp_path):
    file = project.pipeline(f"""
        jobs:
          steady:
            run: echo ran >> {tmp_path}/steady
          flaky:
            run: test -e {tmp_path}/mended
          after:
            needs: [steady, flaky]
            run: "true"
        """)
    run = ctl.run(file, status=1).id
    (tmp_path / "mended").touch()
    retried = ctl.json("retry", run)
    assert (retried["id"], retried["attempt"], retried["state"]) == (run, 2, "succeeded")
    assert set(ctl.show(run).states.values()) == {"succeeded"}
    assert (tmp_path / "steady").read_text() == "ran\n"
    assert "no job of the run failed" in ctl("retry", run, status=2).error

    ctl("retry", run, "steady")
    assert (tmp_path / "steady").read_text() == "ran\nran\n"


def test_two_agents_work_at_once(fleet, ctl, project, gate):
    fleet.add_agent("left", cpus=1)
    fleet.add_agent("right", cpus=1)
    file = project.pipeline(f"""
        jobs:
          job1:
            run: echo 1; {gate.wait}
          job2:
            run: echo 2; {gate.wait}
          job3:
            run: echo 3; {gate.wait}
        """)
    run = ctl.start(file)
    wait_until(
        lambda: sorted(ctl.show(run).states.values()) == ["queued", "running", "running"],
        "two jobs to run and one to wait",
    )
    assert [len(agent["jobs"]) for agent in ctl.agents().values()] == [1, 1]
    gate.open()
    ended = ctl.wait(run)
    assert {ended.attempt(job)["agent"] for job in ended.states} == {"left", "right"}


def test_runs_on_chooses_the_agent(fleet, ctl, project):
    fleet.add_agent("wide", cpus=8, memory="1Gi")
    fleet.add_agent("deep", cpus=1, memory="64Gi")
    fleet.add_agent("marked", cpus=1, memory="1Gi", labels={"zone": "b"})
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    file = project.pipeline(f"""
        jobs:
          wide: {{runs_on: {{cpus: 8}}, run: "true"}}
          deep: {{runs_on: {{memory: 64GiB}}, run: "true"}}
          marked: {{runs_on: {{labels: {{zone: b}}}}, run: "true"}}
          foreign: {{runs_on: {{arch: {other}}}, run: "true"}}
        """)
    run = ctl.start(file)
    for name in ("wide", "deep", "marked"):
        assert ctl.wait_for_job(run, name, "succeeded").attempt(name)["agent"] == name
    assert ctl.wait_for_job(run, "foreign", "queued").job("foreign")["attempts"] == []


def test_a_host_job_waits_for_an_agent_that_allows_it(fleet, ctl, project):
    fleet.add_agent("guarded", host_jobs=False)
    run = ctl.start(project.pipeline("jobs: {build: {run: 'true'}}"))
    ctl.wait_for_job(run, "build", "queued")
    assert re.search(r"guarded.*host.jobs", ctl("why", run, "build").text)
    fleet.add_agent("trusting")
    assert ctl.wait(run).attempt("build")["agent"] == "trusting"
