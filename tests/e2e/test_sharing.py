"""Equal jobs in flight, concurrency groups, and who may read what."""

import pytest

from harness.caching import built, planned, register, why

pytestmark = pytest.mark.host_jobs_only


def held(project, gate, count, top=""):
    """A job that notes each start in `count` and waits, beside one for each commit."""
    project.pipeline(f"""
        {top}
        jobs:
          build:
            cache: true
            sources: []
            runs_on: {{cpus: 0.1}}
            run: echo start >> {count}; {gate.wait}; echo made | tee out
            outputs: [out]
          lint:
            cache: true
            runs_on: {{cpus: 0.1}}
            run: {gate.wait}
        """)


def test_equal_jobs_run_once_and_outlast_a_cancellation(agent, ctl, project, gate, tmp_path):
    held(project, gate, tmp_path / "count")
    arguments = (*register(ctl, project), "--only", "build")
    runs = [ctl.wait_for_job(ctl.start(*arguments), "build", "running") for _ in range(3)]
    first, second, third = (run.id for run in runs)
    assert [run.job("build")["shared"] for run in runs] == [False, True, True]
    assert "share the build that run 1 started" in planned(ctl, *arguments)
    assert "shares the build of build of run 1" in why(ctl, second, "build")

    ctl("cancel", first)
    assert ctl.wait(first, status=1).states == {"build": "cancelled"}
    gate.open()
    for run in (second, third):
        assert ctl.wait(run).job("build")["outputs"][0]["path"] == "out"
        assert "made" in ctl.log(run, "build")
    assert built(ctl.run(*arguments)) == set()
    assert (tmp_path / "count").read_text() == "start\n"


def test_a_build_stops_when_no_job_wants_it(agent, ctl, project, gate, tmp_path):
    held(project, gate, tmp_path / "count")
    arguments = (*register(ctl, project), "--only", "build")
    runs = [ctl.start(*arguments) for _ in range(2)]
    for run in runs:
        ctl.wait_for_job(run, "build", "running")
    for run in runs:
        ctl("cancel", run)
    assert ctl.wait(runs[1], status=1).attempt("build")["outcome"]["failure"] == "cancelled"
    gate.open()
    assert built(ctl.run(*arguments)) == {"build"}


def test_a_newer_run_inherits_the_builds_it_also_needs(agent, ctl, project, gate, tmp_path):
    group = 'concurrency: {group: "${{ git.ref }}", cancel_in_progress: true}'
    held(project, gate, tmp_path / "count", group)
    arguments = register(ctl, project)
    older = ctl.start(*arguments)
    ctl.wait_for_job(older, "build", "running")
    ctl.wait_for_job(older, "lint", "running")
    project.commit()
    newer = ctl.start(*arguments)

    superseded = ctl.wait(older, status=1)
    assert superseded["reason"] == f"superseded by run {newer}"
    assert superseded.attempt("lint")["outcome"]["failure"] == "cancelled"
    ctl.wait_for_job(newer, "build", "running")
    gate.open()
    run = ctl.wait(newer)
    assert (run.job("build")["shared"], run.job("lint")["shared"]) == (True, False)
    assert (tmp_path / "count").read_text() == "start\n"


def test_runs_of_a_group_take_turns_within_their_scope(agent, ctl, project, gate, tmp_path):
    held(project, gate, tmp_path / "count", "concurrency: nightly")
    arguments = register(ctl, project)
    project.git("branch", "topic")
    first, second = ctl.start(*arguments), ctl.start(*arguments)
    ctl.wait_for_job(first, "build", "running")
    elsewhere = ctl.start(*arguments, "--ref", "topic")
    # A branch may join the protected scope's build.
    assert ctl.wait_for_job(elsewhere, "build", "running").job("build")["shared"]
    assert ctl.show(second)["state"] == "waiting"
    assert f"waiting for run {first}" in why(ctl, second, "build")
    gate.open()
    ctl.wait(first)
    assert built(ctl.wait(second)) == set()


def test_the_protected_scope_never_joins_a_branch(agent, ctl, project, gate, tmp_path):
    held(project, gate, tmp_path / "count")
    arguments = (*register(ctl, project), "--only", "build")
    project.git("branch", "topic")
    ctl.wait_for_job(ctl.start(*arguments, "--ref", "topic"), "build", "running")
    assert not ctl.wait_for_job(ctl.start(*arguments), "build", "running").job("build")["shared"]


def test_a_run_reads_its_own_scope_and_the_protected_one(agent, ctl, project):
    file = project.pipeline("jobs: {build: {cache: true, sources: [], run: 'true'}}")
    arguments = register(ctl, project)
    for branch in ("one", "two", "release/1"):
        project.git("branch", branch)
    project.git("tag", "release/2")
    project.git("update-ref", "refs/changes/7", "HEAD")
    ctl("repo", "add", "demo", project.path, "--replace", "--protect=main", "--protect=release/*")

    assert ctl.run(*arguments, "--ref", "one")["scope"] == "refs/heads/one"
    assert planned(ctl, *arguments, "--ref", "one").startswith("cached")
    others = ["two", "release/2", "refs/changes/7", project.git("rev-parse", "HEAD")]
    for ref in ["main", *others]:
        assert "in scope refs/heads/one, which" in planned(ctl, *arguments, "--ref", ref)
    assert built(ctl.run(file)) == {"build"}
    assert built(ctl.run(*arguments, "--ref", "release/2")) == {"build"}

    protected = ctl.run(*arguments, "--ref", "release/1")
    assert (protected["scope"], built(protected)) == ("protected", {"build"})
    for ref in ["main", *others]:
        assert planned(ctl, *arguments, "--ref", ref).startswith("cached")


def test_a_named_cache_starts_from_the_protected_copy(agent, ctl, project):
    project.pipeline("""
        jobs:
          build:
            sources: []
            caches: {objects: objects}
            env: {MARK: "${{ git.branch }}${{ run.number }}"}
            run: touch "objects/$MARK"; cd objects; echo holds *
        """)
    arguments = register(ctl, project)
    project.git("branch", "topic")
    for ref, holds in [
        ("main", "main1"),
        ("topic", "main1 topic2"),
        ("main", "main1 main3"),
        ("topic", "main1 topic2 topic4"),
    ]:
        assert f"holds {holds}\n" in ctl.log(ctl.run(*arguments, "--ref", ref).id, "build")
    assert "holds main1\n" in ctl.log(ctl.run(*register(ctl, project, "other")).id, "build")
