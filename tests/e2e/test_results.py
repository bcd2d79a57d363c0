"""Stored results: taking one, losing one, the cache commands and retention."""

import pytest

from harness.caching import built, planned, verdicts, why
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

SIZED = """
    params:
      name: {type: choice, options: [a, b, c], default: a}
    jobs:
      build:
        cache: true
        sources: []
        run: echo making; printf '%100000s' ${{ params.name }} > out
        outputs: [out]
    """


def blob(fleet, run, job="build"):
    digest = run.job(job)["outputs"][0]["sha256"]
    return fleet.server.data_dir / "blobs/sha256" / digest[:2] / digest


def test_a_hit_needs_no_agent_and_has_its_log_and_files(fleet, agent, ctl, project, tmp_path):
    file = project.pipeline(SIZED)
    first = ctl.run(file)
    agent.stop()
    agent.wait_until_offline()
    ctl("agents", "remove", agent.name)
    fleet.server.kill()
    fleet.server.start()
    hit = ctl.run(file, "-o", tmp_path / "got")
    assert hit.job("build")["cached"]
    assert ctl.log(hit.id, "build") == ctl.log(first.id, "build")
    assert "making" in ctl("logs", hit.id, "build", "-f").text
    assert (tmp_path / "got/out").read_text() == "a".rjust(100000)


def test_failures_are_never_cached(agent, ctl, project, tmp_path):
    file = project.pipeline(f"""
        jobs:
          build: {{cache: true, allow_failure: true, run: "test -e {tmp_path}/mended"}}
        """)
    assert ctl.run(file).states == {"build": "failed"}
    assert ctl.json("cache", "ls") == []
    (tmp_path / "mended").touch()
    run = ctl.run(file)
    assert (run.states, built(run)) == ({"build": "succeeded"}, {"build"})
    assert "failures are never cached" in why(ctl, run.id, "build")
    assert built(ctl.run(file)) == set()


def test_the_cache_can_be_passed_over(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          host: {run: "true"}
          build: {cache: true, run: "true"}
        """)
    ctl.run(file)
    assert 'cached only with "cache: true"' in why(ctl, ctl.run(file).id, "host")
    fresh = ctl.run(file, "--no-cache")
    assert built(fresh) == {"host", "build"}
    assert "--no-cache" in why(ctl, fresh.id, "build")
    assert [result["run_id"] for result in ctl.json("cache", "ls")] == [fresh.id]


@pytest.mark.parametrize("damage", ["no-file", "short-file", "no-log"])
def test_a_damaged_result_is_a_miss_and_is_mended(fleet, agent, ctl, project, tmp_path, damage):
    file = project.pipeline(SIZED)
    first = ctl.run(file)
    if damage == "no-file":
        blob(fleet, first).unlink()
    elif damage == "short-file":
        blob(fleet, first).write_text("cut")
    else:
        (log,) = fleet.server.data_dir.glob(f"logs/**/{first.attempt('build')['id']}.log")
        log.unlink()
    assert "missing" in planned(ctl, file)
    second = ctl.run(file)
    assert built(second) == {"build"}
    assert "missing" in why(ctl, second.id, "build")
    assert built(ctl.run(file, "-o", tmp_path / "got")) == set()
    assert (tmp_path / "got/out").stat().st_size == 100000


def test_only_another_host_downloads_an_input(fleet, ctl, project):
    for name in ("near", "far"):
        fleet.add_agent(name, labels={"at": name})
    file = project.pipeline("""
        jobs:
          build:
            runs_on: {labels: {at: near}}
            run: printf '%100000s' x > out
            outputs: [out]
          test:
            needs: [build]
            matrix: {at: [near, far]}
            runs_on: {labels: {at: "${{ matrix.at }}"}}
            run: test -s "$BUILDML_INPUTS/build/out"
        """)
    for far in (100000, 0):
        run = ctl.run(file)
        usages = [run.attempt(f"test[at={at}]")["outcome"]["usage"] for at in ("near", "far")]
        assert [usage["downloaded_bytes"] for usage in usages] == [0, far]


def test_results_are_listed_shown_and_evicted(agent, ctl, project):
    file = project.pipeline("""
        x-job: &job {cache: true, sources: []}
        jobs:
          build: {<<: *job, matrix: {n: [1, 2]}, env: {N: "${{ matrix.n }}"}, run: "true"}
          builder: {<<: *job, run: "echo docs"}
        """)
    first, _ = ctl.run(file), ctl.run(file)
    listed = ctl.json("cache", "ls")
    assert {result["job"]: result["hits"] for result in listed} == dict.fromkeys(first.states, 1)
    assert len(ctl.json("cache", "ls", "--job", "build")) == 2
    assert ctl.json("cache", "ls", "--scope", "protected") == []
    assert ctl.json("cache", "ls", "--repo", first["repository"]) == listed

    key = first.job("build[n=2]")["key"]
    assert key[:8] in ctl("cache", "ls").text
    assert "env N" in ctl("cache", "show", key[:8]).text
    assert {"name": "env N", "value": "2"} in ctl.json("cache", "show", key)[0]["parts"]
    assert "6 hex digits" in ctl("cache", "show", "ab", status=2).error
    ctl("cache", "evict", status=2)

    assert ctl.json("cache", "evict", key[:8]) == {"evicted": 1}
    assert key[:8] in ctl("cache", "show", key[:8], status=2).error
    run = ctl.run(file)
    assert built(run) == {"build[n=2]"}
    assert "evicted" in why(ctl, run.id, "n=2")
    assert ctl.json("cache", "evict", "--job", "build") == {"evicted": 2}
    assert ctl.json("cache", "evict", "--all") == {"evicted": 1}
    assert set(verdicts(ctl, file).values()) == {"run"}
    assert "docs" in ctl.log(first.id, "builder")


def test_retention_by_size_removes_the_least_recently_used(make_fleet, project):
    fleet = make_fleet({"retention": {"max_size": "250Ki"}})
    fleet.add_agent()
    ctl, file = fleet.ctl, project.pipeline(SIZED)
    a, b, _, c = (ctl.run(file, "-p", f"name={name}") for name in "abac")
    pruned = ctl.json("cache", "prune")
    assert pruned["expired"] == 1
    assert 100000 < pruned["freed_bytes"] < 200000 < pruned["kept_bytes"] < 250 * 1024
    assert [blob(fleet, run).exists() for run in (a, b, c)] == [True, False, True]
    assert ctl.show(b.id).job("build")["expired"]
    assert "retention" in ctl("logs", b.id, "build", status=2).error
    assert "retention has removed its result" in planned(ctl, file, "-p", "name=b")


def test_retention_by_age_spares_what_a_live_run_uses(make_fleet, project, gate):
    fleet = make_fleet({"retention": {"max_age": "1s", "interval": "1s"}})
    fleet.add_agent()
    ctl = fleet.ctl
    file = project.pipeline(f"""
        jobs:
          build: {{cache: true, run: "printf '%100000s' a > out", outputs: [out]}}
          hold:
            needs: [build]
            run: {gate.wait}
        """)
    live = ctl.wait_for_job(ctl.start(file), "hold", "running")
    # Both are younger than the live run's build, and the first has the same bytes.
    same, other = (ctl.run(project.pipeline(SIZED), "-p", f"name={name}") for name in "ab")
    wait_until(lambda: not blob(fleet, other).exists(), "retention to remove a file")
    assert ctl.show(same.id).job("build")["expired"]
    assert not ctl.show(live.id).job("build")["expired"]
    assert blob(fleet, live).exists()

    gate.open()
    ctl.wait(live.id)
    wait_until(lambda: not blob(fleet, live).exists(), "retention to remove the ended run's file")
    assert ctl.json("cache", "ls") == []
