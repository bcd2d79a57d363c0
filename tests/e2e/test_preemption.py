"""Urgent jobs stop those that are safe to repeat."""

import re

import pytest

pytestmark = pytest.mark.host_jobs_only


def test_only_a_job_that_is_safe_to_repeat_gives_way(fleet, ctl, project, gate, make_gate):
    fleet.add_agent(cpus=2)
    nightly = ctl.start(
        project.pipeline(
            f"""
            jobs:
              build:
                priority: -1
                preemptible: true
                retry: {{agent_lost: 0, host_fault: 0}}
                run: echo began; {gate.wait}
              deploy:
                priority: -1
                run: echo began; {gate.wait}
            """,
            "nightly",
        )
    )
    for job in ("build", "deploy"):
        ctl.wait_for_log(nightly, job, "began")
    assert "never preempted, since it runs on the host" in ctl("why", nightly, "deploy").text
    assert "it is background work" in ctl.json("why", nightly, "build")["preemption"]

    push_gate = make_gate()
    push = ctl.start(project.pipeline(f"jobs:\n  wheel:\n    run: {push_gate.wait}\n", "push"))
    ctl.wait_for_job(push, "wheel", "running")
    reason = f"preempted for wheel of run {push}"
    assert ctl.show(nightly).states == {"build": "queued", "deploy": "running"}
    assert f"attempt 1 on one ended with: {reason}" in ctl("why", nightly, "build").text
    assert re.search(f"was {reason}$", fleet.server.process.error, re.M)
    assert 'buildml_attempts_total{outcome="preempted"} 1' in fleet.server.metrics()

    fleet.server.kill()
    fleet.server.start()
    push_gate.open()
    gate.open()
    ended = ctl.wait(nightly)
    assert [len(ended.job(job)["attempts"]) for job in ("build", "deploy")] == [2, 1]
    assert re.search(rf"^build +1 +one +\S+ +{reason}$", ctl("show", nightly).text, re.M)
    assert "on one, preempted, at no cost in retries" in ctl("why", nightly, "build").text
