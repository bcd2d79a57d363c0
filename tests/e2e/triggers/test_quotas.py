"""Quotas as an operator sets them and as users meet them, by hand and through events."""

import json

import pytest
from code_host import REPO, outcomes, push

from harness.files import bytes_under
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

MIB = 1 << 20


@pytest.fixture
def fleet(make_fleet):
    """A server that tries a delivery again soon, but does not use up its tries at once."""
    return make_fleet({"remotes": {"retry_delay": "20ms"}})


def usage(ctl, kind, name):
    return ctl.json("quota", "show", kind, name)["usage"]


def test_a_token_is_held_to_its_quota_through_a_restart(fleet, agent, ctl, project, gate):
    file = project.pipeline("jobs: " + json.dumps({name: {"run": gate.wait} for name in "ab"}))
    project.pipeline("jobs: {big: {run: 'true', runs_on: {cpus: 2}}}", "big")
    project.pipeline(
        """
        jobs:
          pick: {run: 'echo "cells=[1,2,3,4]" >>"$BUILDML_OUTPUT"'}
          each:
            needs: [pick]
            matrix: {n: "${{ fromJSON(needs.pick.outputs.cells) }}"}
            run: 'true'
        """,
        "grows",
    )
    project.commit()
    ctl("repo", "add", REPO, project.path, "--grant", "host_jobs=all")
    ci = {"BUILDML_TOKEN": ctl.json("token", "create", "ci", "--role", "submit")["secret"]}

    def submit(name, status=0):
        return ctl("run", "--repo", REPO, f".buildml/{name}.yml", "-d", env=ci, status=status)

    assert "no token named" in ctl("quota", "set", "token", "ic", "--cpus", 1, status=2).error
    assert "--default" in ctl("quota", "set", "token", "--cpus", 1, status=2).error
    assert "at least one" in ctl("quota", "set", "token", "ci", status=2).error
    assert "whole number" in ctl("quota", "set", "token", "ci", "--queued-jobs=-2", status=2).error
    ctl("quota", "set", "token", "--default", "--queued-jobs", 2, "--max-cpus", "unlimited")
    quota = ctl.json("quota", "set", "token", "ci", "--max-cpus", 1, "--accelerators", 0)
    assert quota["own_limits"] == {"max_millicpus": 1000, "accelerators": 0}
    assert (quota["limits"]["queued_jobs"], quota["limits"]["millicpus"]) == (2, -1)
    entry = ctl.json("audit", "--action", "SetQuota")[0]
    assert '"ci"' in entry["detail"] and "1000" in entry["detail"]

    big = ctl.wait(int(submit("big").text), status=1)
    assert "quota set token ci --max-cpus" in big.job("big")["reason"]
    grown = ctl.wait(int(submit("grows").text), status=1)
    assert "quota of the token ci allows 2" in grown.job("each")["reason"]

    run = int(submit(file.stem).text)
    wait_until(lambda: ctl.show(run)["counts"]["running"] == 1, "one job to start")
    fleet.server.kill()
    fleet.server.start()
    wait_until(agent.is_connected, "the agent to come back")
    (held,) = (name for name, state in ctl.show(run).states.items() if state != "running")
    ctl.wait_for_job(run, held, "queued")
    assert "the token ci would pass the cap of 1 CPU" in ctl("why", run, held).text
    assert "no room for 2 more" in submit(file.stem, status=3).error
    assert usage(ctl, "repo", REPO)["millicpus"] == 1000
    listed = ctl("quota", "ls", env=ci).text
    assert "1 (max 2)" in listed and "1 (max 1)" in listed
    ctl("quota", "show", "token", "admin", env=ci, status=3)
    metrics = fleet.server.metrics()
    assert 'buildml_quota_held_builds{kind="token",owner="ci",past="cap"} 1' in metrics
    assert 'buildml_quota_used{kind="token",limit="max_cpus",owner="ci"} 1' in metrics
    assert 'buildml_quota_refusals_total{kind="token",limit="queued_jobs"} 1' in metrics

    cleared = ctl.json("quota", "clear", "token", "ci", "--max-cpus")
    assert cleared["own_limits"] == {"accelerators": 0}
    ctl.wait_for_job(run, held, "running")
    gate.open()
    ctl.wait(run)
    ctl("quota", "clear", "token", "ci")
    assert "no limit is set" in ctl("quota", "clear", "token", "ci", status=2).error


def test_an_event_waits_for_room_and_forks_take_none_of_it(ctl, hooks, project):
    project.pipeline("on: [push, pull_request]\njobs: {a: {image: localhost/none, run: 'true'}}")
    head = project.commit()
    project.git("update-ref", "refs/pull/1/head", head)
    project.git("branch", "topic")
    hooks.register(project.path, "--fork-builds")
    ctl("quota", "set", "repo", REPO, "--queued-jobs", 1)
    request = {
        "number": 1,
        "head": {"sha": head, "ref": "topic", "repo": {"id": 2}},
        "base": {"ref": "main", "repo": {"id": 1}},
    }
    hooks.github("pull_request", {"action": "opened", "pull_request": request})
    assert usage(ctl, "forks", REPO)["queued_jobs"] == 1
    first = outcomes(hooks.github("push", push("refs/heads/main", head)))["ci"]

    body = json.dumps(push("refs/heads/topic", head)).encode()
    second = hooks.send("github", body, hooks.github_headers("push", body))
    waiting = wait_until(
        lambda: next((d for d in hooks.deliveries() if d["id"] == second and d["retries"]), None),
        "the second push to be put off",
    )
    assert waiting["state"] == "pending" and "no room for 1 more" in waiting["reason"]
    ctl("cancel", first)
    assert ctl.show(outcomes(hooks.settled(second))["ci"])["ref"] == "refs/heads/topic"


def test_an_owner_over_its_bytes_loses_its_own_oldest_results(fleet, agent, ctl, project, gate):
    make = {"run": f"head -c {MIB} /dev/urandom >out", "outputs": ["out"], "sources": []}
    for name in "abc":
        job = make | {"cache": True, "env": {"NAME": name}}
        project.pipeline("jobs: " + json.dumps({"make": job}), name)
    jobs = {"make": make, "wait": {"needs": ["make"], "run": gate.wait}}
    project.pipeline("jobs: " + json.dumps(jobs), "long")
    project.pipeline("jobs: {idle: {if: 'false', run: 'true'}}", "idle")
    project.commit()
    for repo in ("mine", "theirs"):
        ctl("repo", "add", repo, project.path, "--grant", "host_jobs=all")

    def build(name, repo="mine"):
        return ctl.run("--repo", repo, f".buildml/{name}.yml").id

    def is_expired(run):
        return ctl.show(run).job("make")["expired"]

    theirs, a, b = build("a", "theirs"), build("a"), build("b")
    assert ctl.show(build("a")).job("make")["cached"]
    ctl("quota", "set", "repo", "mine", "--stored", "2.5MiB")
    c = build("c")
    wait_until(lambda: is_expired(b), "the least recently used result to go")
    assert [is_expired(run) for run in (theirs, a, c)] == [False, False, False]
    assert usage(ctl, "repo", "mine")["stored_bytes"] // MIB == 2
    assert usage(ctl, "token", "admin")["stored_bytes"] // MIB == 3
    blobs = fleet.server.data_dir / "blobs"
    wait_until(lambda: len(bytes_under(blobs)) // MIB == 3, "its file to be removed")

    long = ctl.start("--repo", "mine", ".buildml/long.yml")
    ctl.wait_for_job(long, "wait", "running")
    ctl("quota", "set", "repo", "mine", "--stored", "0.5MiB")
    wait_until(lambda: is_expired(a) and is_expired(c), "all that has ended to go")

    def refusal():
        return ctl("run", "--repo", "mine", ".buildml/idle.yml", "-d", status=None).error

    wait_until(lambda: "quota set repo mine --stored" in refusal(), "new runs to be refused")
    gate.open()
    ctl.wait(long)
    wait_until(lambda: "quota" not in refusal(), "new runs to be accepted")
    assert not is_expired(long) and not is_expired(theirs)
