"""What a repository gets when it is added with no flag, and what stays apart from it."""

import contextlib

import pytest
from grants_kit import PULL, add_agent_in, refusals

from harness.caching import QUICK_RETRIES, built, planned, register, why
from harness.engines import BUSYBOX
from harness.locked_registry import LockedRegistry
from harness.stand_in import stand_in


def test_a_new_repository_gets_nothing_of_anothers(fleet, ctl, developer, project):
    project.pipeline(f"""
        jobs:
          plain: {{image: {BUSYBOX}, run: "true"}}
          host: {{run: "true"}}
          secret: {{image: {BUSYBOX}, secrets: [PYPI], run: "true"}}
        """)
    add_agent_in(fleet, "release")
    register(ctl, project, "kernels", "--protected-pool", "release")
    docs = register(ctl, project, "docs")
    ctl("secret", "set", "PYPI", stdin=b"swordfish")

    refused = refusals(developer, *docs)
    assert set(refused) == {"host", "secret"}
    assert "secret set PYPI --repo docs" in refused["secret"]
    assert 'only in the pool "default"' in planned(developer, *docs, "--only", "plain")

    ctl("repo", "set", "docs", "--protected-pool", "*", "--shared-credentials")
    assert set(refusals(developer, *docs)) == {"host"}
    assert "another repository keeps" in planned(developer, *docs, "--only", "plain")
    add_agent_in(fleet, "gpus")
    assert developer.run(*docs, "--only", "secret").attempt("secret")["agent"] == "gpus"


def test_a_destination_serves_the_repositories_that_it_names(make_fleet, project, tmp_path):
    fleet = make_fleet({"publishing": {"buckets": [{"prefix": f"file://{tmp_path}/site"}]}})
    fleet.add_agent()
    project.pipeline(f"""
        jobs:
          build: {{run: echo x > notes, outputs: [notes]}}
          release: {{needs: build, publish: {{bucket: "file://{tmp_path}/site"}}}}
        """)
    run = fleet.ctl.run(*register(fleet.ctl, project), status=1)
    assert "repo set demo --shared-credentials" in run.job("release")["reason"]
    fleet.ctl("repo", "set", "demo", "--shared-credentials")
    fleet.ctl("retry", run.id)
    assert (tmp_path / "site/notes").read_text() == "x\n"


def test_a_replaced_secret_is_a_miss_unless_it_is_unkeyed(agent, ctl, project):
    project.pipeline("""
        x-job: &job {cache: true, secrets: [KEY], run: 'echo "${KEY%%-*}"'}
        jobs:
          sign: *job
          download: {<<: *job, unkeyed: [KEY]}
        """)
    main = register(ctl, project)

    def run_with(value):
        ctl("secret", "set", "KEY", "--repo", "demo", stdin=value)
        return ctl.run(*main)

    assert built(run_with(b"leaked-0123")) == {"sign", "download"}
    assert built(run_with(b"leaked-0123")) == set()
    run = run_with(b"fresh-0123")
    assert built(run) == {"sign"}
    assert ctl.log(run.id, "sign") == "fresh\n"
    assert "secret KEY changed" in why(ctl, run.id, "sign")


def test_an_output_that_holds_a_secret_stays_on_its_host(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            secrets: [TOKEN, REGION]
            run: echo "using $TOKEN" > build.log; echo "$REGION" > notes
            outputs: [build.log, notes]
        """)
    ctl("secret", "set", "TOKEN", stdin=b"a-token-of-some-length")
    ctl("secret", "set", "REGION", stdin=b"north-1")
    job = ctl.run(file, status=1).job("build")
    assert job["reason"] == "cannot upload build.log: it holds the secret TOKEN"
    assert [file["path"] for file in job["outputs"]] == ["notes"]


def test_a_private_image_on_an_agent_is_not_anyones_by_its_digest(
    make_fleet, podman, project, tmp_path
):
    with contextlib.closing(LockedRegistry(tmp_path / "hub", podman)) as hub:
        hub.push("private:1")
        digest = hub.digest("private:1")
        fleet = make_fleet({"registries": [hub.login(repositories=["owner"])], **QUICK_RETRIES})
        ctl = fleet.ctl
        fleet.add_agent()
        project.pipeline(f"jobs: {{a: {{image: '{hub.address}/private@{digest}', run: 'true'}}}}")
        # Engines find an image by its digest, whatever name stands before that.
        for name, image in ("renamed", "localhost/other"), ("moved", "127.0.0.1:1/private"):
            project.pipeline(f"jobs: {{a: {{image: '{image}@{digest}', run: 'true'}}}}", name)
        owner, other = register(ctl, project, "owner"), register(ctl, project, "other")
        project.git("branch", "topic")
        try:
            ctl.run(*owner)
            assert "is not for other" in ctl.run(*other, status=1).job("a")["reason"]
            assert "unprotected: pull" in refusals(ctl, *owner, "--ref", "topic")["a"]
            # The host's own logins are shared credentials, so without those the server asks first.
            moved = ctl.run(".buildml/moved.yml", "--repo", "other", status=1)
            assert "cannot use image" in moved.job("a")["reason"]
            ctl("repo", "set", "other", "--shared-credentials")
            for name in "renamed", "moved":
                run = ctl.start(f".buildml/{name}.yml", "--repo", "other")
                ctl.wait_for_log(run, "a", "buildml: pulling " + image_of(project, name))
                ctl("cancel", run)
        finally:
            fleet.close()
            hub.forget_in(podman)


def image_of(project, pipeline):
    return (project.path / f".buildml/{pipeline}.yml").read_text().split("'")[1]


def test_a_fork_is_built_only_by_leave_and_calls_only_listed_hosts(ctl, project):
    calls = []

    def internal(path, _):
        calls.append(path)
        return 404, {}, b""

    with stand_in(internal) as host:
        project.pipeline(f"""
            jobs:
              tag: {{image: "{host}/x:1", run: "true"}}
              digest: {{image: "{host}/x@sha256:{"a" * 64}", run: "true"}}
            """)
        fork = (*register(ctl, project), *PULL)
        project.git("update-ref", PULL[1], "HEAD")
        assert "repo set demo --fork-builds" in ctl("run", *fork, status=None).error
        ctl("repo", "set", "demo", "--fork-builds")
        refused = refusals(ctl, *fork)
        assert all(f"--fork-host {host}" in refused[job] for job in ("tag", "digest"))
        assert calls == []

        assert "no scheme" in ctl("repo", "set", "demo", "--fork-host=http://x", status=2).error
        ctl("repo", "set", "demo", "--fork-host", host)
        ctl("plan", *fork)
        assert sorted(calls) == ["/v2/x/manifests/1", "/v2/x/manifests/sha256:" + "a" * 64]


@pytest.mark.parametrize("is_bare", [True, False], ids=["forge", "clone"])
def test_protection_follows_a_renamed_default_branch(ctl, project, tmp_path, is_bare):
    project.pipeline("jobs: {a: {run: 'true'}}")
    project.commit()
    url = tmp_path / "forge.git" if is_bare else project.path
    if is_bare:
        project.git("clone", "--bare", ".", url)
    flags = ["--protect=main", "--protect=v*", "--protected-pool=release", "--grant=publish=none"]
    ctl("repo", "add", "demo", url, *flags)

    def scope(*ref):
        return ctl.json("plan", ".buildml/ci.yml", "--repo", "demo", *ref)["scope"]

    if not is_bare:
        project.git("switch", "--create", "topic")
        assert (scope("--ref", "topic"), scope()) == ("refs/heads/topic", "protected")
        project.git("switch", "main")
    project.git("-C", url, "branch", "--move", "main", "trunk")
    project.git("-C", url, "branch", "main")
    assert scope("--ref", "main") == "refs/heads/main"
    assert scope("--ref", "trunk") == scope() == "protected"
    assert ctl.json("repo", "show", "demo")["protected_refs"] == ["trunk", "v*"]

    repo = ctl.json("repo", "add", "demo", url, "--replace")
    assert (repo["protected_pools"], repo["grants"]["publish"]) == (["release"], "none")
