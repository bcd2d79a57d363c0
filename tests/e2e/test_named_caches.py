"""Who gets what another job left in a named cache."""

import json

import pytest

from harness.caching import register

pytestmark = pytest.mark.host_jobs_only

SCRIPT = 'touch "c/$MARK"; cd c; echo holds *'


def job(mark, cache="c", **more):
    return {"sources": [], "caches": {"c": cache}, "env": {"MARK": mark}, "run": SCRIPT} | more


def held(ctl, *arguments):
    """What each job of a run found in its cache, with its own mark."""
    run = ctl.run(*arguments)
    return {name: ctl.log(run.id, name).partition("holds ")[2].strip() for name in run.states}


def test_each_cell_job_and_pipeline_keeps_its_own_cache(fleet, ctl, project):
    fleet.add_agent(cpus=1)
    jobs = {"a": job("${{ matrix.v }}${{ run.number }}", matrix={"v": ["x", "y"]}), "b": job("b")}
    file = project.pipeline("jobs: " + json.dumps(jobs))
    assert held(ctl, file) == {"a[v=x]": "x1", "a[v=y]": "y1", "b": "b"}
    assert held(ctl, file) == {"a[v=x]": "x1 x2", "a[v=y]": "y1 y2", "b": "b"}
    assert "buildml: the cache c is warm" in ctl.log(2, "b")
    other = project.pipeline("jobs: " + json.dumps({"b": job("other")}), name="other")
    assert held(ctl, other) == {"b": "other"}


def test_those_that_ask_share_a_cache(fleet, ctl, project):
    fleet.add_agent(cpus=1)
    shared = {"path": "c", "shared": True}
    jobs = {"a": job("${{ matrix.v }}", shared, matrix={"v": ["x", "y"]})}
    ctl.run(project.pipeline("jobs: " + json.dumps(jobs)))
    jobs = {"b": job("b", shared), "own": job("own")}
    other = project.pipeline("jobs: " + json.dumps(jobs), name="other")
    assert held(ctl, other) == {"b": "b x y", "own": "own"}


def test_a_result_from_a_shared_cache_is_no_hit_for_a_cell_with_its_own(agent, ctl, project):
    def pipeline(cache):
        jobs = {"a": job("a", cache, matrix={"v": ["x"]}) | {"cache": True}}
        return project.pipeline("jobs: " + json.dumps(jobs))

    ctl.run(pipeline({"path": "c", "shared": True}))
    (planned,) = ctl.json("plan", pipeline("c"))["jobs"]
    assert planned["verdict"] == "run"
    assert "caches was added" in planned["reason"]


def test_a_branch_starts_only_from_caches_whose_secrets_it_is_given(agent, ctl, project):
    def commit(mark, secrets):
        project.pipeline("jobs: " + json.dumps({"a": job(mark, secrets=secrets)}))
        project.commit()

    def on(branch, mark, *secrets):
        project.git("switch", "--force-create", branch)
        commit(mark, secrets)
        return held(ctl, *main, "--ref", branch)["a"]

    commit("first", [])
    main = register(ctl, project)
    ctl("repo", "set", "demo", "--grant", "host_jobs=all")
    ctl("secret", "set", "KEY", "--repo", "demo", stdin=b"for releases")
    ctl("secret", "set", "OPEN", "--repo", "demo", "--unprotected", stdin=b"for branches")
    assert on("main", "key", "KEY", "OPEN") == "key"
    assert on("main", "open", "OPEN") == "open"
    assert on("main", "plain") == "plain"
    assert on("main", "again", "KEY") == "again key"

    assert on("one", "topic") == "plain topic"
    assert on("two", "topic", "OPEN") == "open topic"
    # The value that the cache may hold stays protected, though its successor is not.
    ctl("secret", "set", "KEY", "--repo", "demo", "--unprotected", stdin=b"another value")
    assert on("three", "topic", "KEY") == "topic"
