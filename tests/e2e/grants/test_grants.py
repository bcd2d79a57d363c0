"""What the server lets a run do, by who started it and from where."""

from grants_kit import PULL, add_agent_in, refusals

from harness.caching import built, library, register
from harness.engines import BUSYBOX


def test_grants_follow_the_repository_the_ref_and_the_starter(agent, ctl, developer, project):
    file = project.pipeline(f"""
        x-job: &job {{image: {BUSYBOX}, needs: plain, sources: [], run: "true"}}
        jobs:
          plain: {{image: {BUSYBOX}, sources: [], run: touch a, outputs: [a]}}
          privileged: {{<<: *job, container: {{privileged: true}}}}
          host_network: {{<<: *job, container: {{network: host}}}}
          devices: {{<<: *job, container: {{devices: [/dev/null]}}}}
          engine: {{<<: *job, engine: true}}
          host_jobs: {{sources: [], run: "true"}}
          publish: {{needs: plain, publish: {{bucket: "s3://b/${{{{ needs.plain.result }}}}"}}}}
        """)
    main = register(ctl, project, "demo", "--fork-builds")
    topic = (*main, "--ref", "topic")
    project.git("branch", "topic")
    project.git("update-ref", PULL[1], "HEAD")
    grants = {"privileged", "host_network", "devices", "engine", "host_jobs", "publish"}

    assert set(refusals(developer, *main)) == grants - {"publish"}
    ctl("repo", "set", "demo", *(f"--grant={grant}=protected" for grant in grants))
    assert refusals(developer, *main) == refusals(ctl, *topic) == refusals(ctl, file) == {}
    refused = refusals(developer, *topic)
    assert set(refused) == set(refusals(developer, file, "--publish")) == grants
    for grant, reason in refused.items():
        assert f"repo set demo --grant {grant}=all" in reason
    assert set(refusals(developer, file)) == grants - {"publish"}
    assert developer.json("plan", file)["scope"] == "tree:dev"

    run = developer.run(*topic, status=1)
    assert (built(run), run["actor"], run["event"]) == ({"plain"}, "dev", "manual")
    for grant in grants:
        assert run.job(grant)["state"] == "failed"
        assert f'the grant "{grant}"' in run.job(grant)["reason"]

    ctl("repo", "set", "demo", "--grant", "host_jobs=all", "--grant", "engine=none")
    assert built(developer.run(*topic, "--only", "host_jobs")) == {"host_jobs"}
    assert "--grant engine=protected" in refusals(developer, *main)["engine"]
    assert "engine" not in refusals(ctl, *main)

    ctl("repo", "set", "demo", *(f"--grant={grant}=all" for grant in grants))
    for client in (developer, ctl):
        refused = refusals(client, *main, *PULL)
        assert set(refused) == grants
        assert all("a fork's run never holds" in reason for reason in refused.values())


def test_a_fork_gets_no_secret_and_keeps_to_its_own_pool_and_caches(fleet, ctl, project):
    project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            sources: []
            run: "true"
          cached:
            image: {BUSYBOX}
            sources: []
            caches: {{objects: objects}}
            env: {{MARK: "run${{{{ run.number }}}}"}}
            run: touch "objects/$MARK"; cd objects; echo holds *
          secret: {{image: {BUSYBOX}, sources: [], secrets: [TOKEN], run: "true"}}
        """)
    main = register(ctl, project)
    project.git("update-ref", PULL[1], "HEAD")
    # Not even a pattern that matches it makes a pull request protected.
    ctl("repo", "add", "demo", project.path, "--replace", "--protect=main", f"--protect={PULL[1]}")
    ctl("repo", "set", "demo", "--fork-builds")
    ctl("secret", "set", "TOKEN", "--repo", "demo", "--unprotected", stdin=b"swordfish")
    fleet.add_agent()
    plan = {job["name"]: job for job in ctl.json("plan", *main, *PULL)["jobs"]}
    assert plan["build"]["verdict"] == "no_agent"
    assert "forks" in plan["build"]["reason"]

    add_agent_in(fleet, "forks")
    fork = ctl.run(*main, *PULL, status=1)
    assert (fork["scope"], fork["pull_request"]) == ("fork:refs/pull/7/head", 7)
    assert "a fork's run gets none" in fork.job("secret")["reason"]
    assert {fork.attempt(job)["agent"] for job in built(fork)} == {"forks"}

    protected = ctl.run(*main)
    assert built(protected) == {"build", "cached", "secret"}
    assert {protected.attempt(job)["agent"] for job in built(protected)} == {"one"}
    assert "holds run2\n" in ctl.log(protected.id, "cached")
    # The protected result of a job with a secret is not a way around the refusal.
    assert set(refusals(ctl, *main, *PULL)) == {"secret"}

    add_agent_in(fleet, "release")
    ctl("repo", "set", "demo", "--protected-pool", "release")
    assert ctl.run(*main, "--only", "cached").attempt("cached")["agent"] == "release"


def test_another_repository_is_checked_out_only_by_leave(ctl, developer, project, tmp_path):
    ctl("repo", "add", "private", library(tmp_path / "private", key="x").path)
    file = project.pipeline(f"""
        jobs:
          build: {{image: {BUSYBOX}, checkouts: {{p: {{repo: private}}}}, run: "true"}}
        """)
    main = register(ctl, project, "demo", "--fork-builds")
    project.git("update-ref", PULL[1], "HEAD")

    assert refusals(ctl, *main) == {}
    for source in (main, [file]):
        assert "--may-check-out" in refusals(developer, *source)["build"]
    ctl("repo", "set", "demo", "--may-check-out", "private")
    assert refusals(developer, *main) == {}
    assert "only what is public" in refusals(ctl, *main, *PULL)["build"]


def test_a_fork_neither_cancels_a_protected_run_nor_builds_for_it(fleet, ctl, project):
    project.pipeline(f"""
        concurrency: {{group: all, cancel_in_progress: true}}
        jobs:
          build: {{image: {BUSYBOX}, sources: [], run: "exec sleep 600"}}
        """)
    main = register(ctl, project, "demo", "--fork-builds")
    project.git("update-ref", PULL[1], "HEAD")
    fleet.add_agent()
    add_agent_in(fleet, "forks")

    fork = ctl.wait_for_job(ctl.start(*main, *PULL), "build", "running")
    protected = ctl.wait_for_job(ctl.start(*main), "build", "running")
    assert not protected.job("build")["shared"]
    assert protected.attempt("build")["agent"] == "one"

    newer_fork = ctl.start(*main, *PULL)
    assert ctl.wait(fork.id, status=1)["state"] == "cancelled"
    ctl("cancel", newer_fork)
    ctl.wait(newer_fork, status=1)
    assert ctl.show(protected.id).states == {"build": "running"}


def test_an_event_is_trusted_as_its_ref_is_whoever_sends_it(agent, ctl, project):
    project.pipeline("""
        on: push
        jobs:
          build:
            env: {BEFORE: "${{ event.before }}"}
            run: echo ${{ event.name }} after "$BEFORE"
        """)
    register(ctl, project, "demo", "--grant", "host_jobs=protected")
    before = project.git("rev-parse", "HEAD")
    tip = project.commit()
    project.git("switch", "--create", "topic")
    stranger = project.commit()

    def push(ref, commit, status):
        flags = ["--ref", ref, "--commit", commit, "--before", before]
        ctl("trigger", "--repo", "demo", *flags, status=status)
        return [ctl.show(run["id"]) for run in ctl.json("ls")]

    assert push("refs/heads/main", stranger, None) == []
    (protected,) = push("refs/heads/main", tip, 0)
    assert f"push after {before}\n" in ctl.log(protected.id, "build")
    assert '"host_jobs"' in push("refs/heads/topic", stranger, 1)[0].job("build")["reason"]


def test_an_unprotected_run_stays_off_the_pools_of_releases(fleet, ctl, developer, project):
    file = project.pipeline(f"jobs: {{build: {{image: {BUSYBOX}, run: 'true'}}}}")
    add_agent_in(fleet, "release")
    (job,) = developer.json("plan", file)["jobs"]
    assert job["verdict"] == "no_agent"
    assert 'only in the pool "default"' in job["reason"]

    register(ctl, project)
    ctl("repo", "set", "demo", "--protected-pool", "default")
    assert "repo set demo --unprotected-pool" in refusals(developer, file)["build"]
    ctl("repo", "set", "demo", "--unprotected-pool", "default")
    assert refusals(developer, file) == {}


def test_a_removed_repository_leaves_nothing_to_its_name(agent, ctl, project):
    project.pipeline("""
        jobs:
          kept: {cache: true, run: "true"}
          slow: {needs: kept, run: exec sleep 600}
        """)
    main = register(ctl, project)
    ctl("secret", "set", "TOKEN", "--repo", "demo", stdin=b"swordfish")
    ctl("index", "create", "stable", "--repo", "demo", "--repo", "other")
    old = ctl.wait_for_job(ctl.start(*main), "slow", "running")

    assert "secrets" in ctl("repo", "remove", "demo").text
    assert ctl.wait(old.id, status=1)["state"] == "cancelled"
    assert ctl.json("secret", "ls") == []
    assert ctl.json("index", "ls")[0]["repositories"] == ["other"]

    stranger = library(project.path.parent / "stranger", README="x")
    assert "was the name of" in ctl("repo", "add", "demo", stranger.path, status=2).error
    ctl("repo", "add", "demo", project.path)
    assert built(ctl.run(*main, "--only", "kept")) == {"kept"}
    ctl("retry", old.id, status=None)
    assert "was removed" in ctl.wait(old.id, status=1).job("slow")["reason"]


def test_what_is_made_after_a_shell_is_not_verified_as_protected(agent, ctl, project, gate):
    project.pipeline(f"""
        jobs:
          build:
            run: echo up; touch built; {gate.wait}
            outputs: [built]
          repair: {{needs: build, run: echo repaired > wheel, outputs: [wheel]}}
        """)
    run = ctl.start(*register(ctl, project))
    ctl.wait_for_log(run, "build", "up")
    ctl.wait_for_script(run, "build")
    ctl("shell", run, "build", "--force", "--", "true")
    gate.open()
    digest = "sha256:" + ctl.wait(run).job("repair")["outputs"][0]["sha256"]
    ctl("provenance", "verify", digest, "--repo", "demo", "--unprotected")
    refused = ctl("provenance", "verify", digest, status=1)
    assert "a shell was opened" in refused.error

    # The second build of `repair` makes the same bytes, and only that one is clean.
    ctl("retry", run, "build")
    assert len(ctl.json("provenance", "verify", digest, "--unprotected")["statements"]) == 2
    assert len(ctl.json("provenance", "verify", digest)["statements"]) == 1
