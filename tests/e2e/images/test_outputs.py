"""What a job may write to a registry, and what a dry run and --no-cache change."""

import pytest

from harness.tools import CACHE, unavailable


def stored(hub):
    """Every file of the registry: blobs, manifests, tags and uploads."""
    return {path: path.read_bytes() for path in hub.data.rglob("*") if path.is_file()}


@pytest.fixture
def hub(hub, tmp_path):
    hub.data = tmp_path / "hub/data"
    return hub


def test_a_dry_run_writes_no_registry_and_is_no_hit_for_a_real_run(builder, ctl, project, hub):
    project.write("Dockerfile", f"FROM {hub.address}/base:1\nCOPY Dockerfile /\n")
    project.write(
        "bake.hcl",
        f"""
        group "default" {{ targets = ["tagged", "digest"] }}
        target "tagged" {{
          tags     = ["{hub.address}/app:latest"]
          cache-to = ["{hub.address}/own:cache"]
        }}
        target "digest" {{ output = ["type=registry,name={hub.address}/bare,push-by-digest=true"] }}
        """,
    )
    file = project.pipeline(f"""
        jobs:
          bake:
            bake: {{files: [bake.hcl], cache: {{ref: {hub.address}/cache}}}}
          commit:
            image: {hub.address}/base:1
            run: echo version=7 >> $BUILDML_OUTPUT
            commit_image: {{tags: [{hub.address}/built:1]}}
          copy:
            mirror: {{from: {hub.address}/base:1, to: [{hub.address}/copy:1]}}
          in-baked:
            needs: [bake]
            image: ${{{{ needs.bake.images.tagged }}}}
            run: test -e /Dockerfile
          in-copy:
            needs: [commit, copy]
            image: ${{{{ needs.copy.image }}}}
            env: {{VERSION: "${{{{ needs.commit.outputs.version }}}}"}}
            run: test $VERSION = 7
        """)
    writers = ("bake", "commit", "copy")
    before = stored(hub)
    assert before
    dry = ctl.run(file, "--dry-run")
    assert stored(hub) == before
    assert dry.states == dict.fromkeys((*writers, "in-copy"), "succeeded") | {"in-baked": "skipped"}
    assert "dry run" in dry.job("in-baked")["reason"]
    for name in writers:
        assert [move["reason"] for move in dry.job(name)["tags"]] == ["this is a dry run"]

    # A working tree's publish jobs are dry runs by default, but its images are pushed.
    real = ctl.run(file)
    assert set(real.states.values()) == {"succeeded"}
    assert not any(real.job(name)["cached"] for name in writers)
    assert all(hub.digest(tag) for tag in ("app:latest", "built:1", "copy:1", "own:cache"))
    # ECR and Quay take a cache only as an image's manifest, and not as an index.
    for cache in ("own:cache", *(f"cache:{tag}" for tag in hub.tags("cache"))):
        assert "cacheconfig" in hub.manifest(cache)["config"]["mediaType"]

    hub.push("app:latest", "moved by hand")
    before = stored(hub)
    ctl.run(file, "--dry-run", "--only", "bake")
    assert stored(hub) == before


def test_local_outputs_give_their_own_files_and_write_no_registry(builder, ctl, project, hub):
    project.write("Dockerfile", "FROM scratch\nCOPY source /made/file\nCOPY source /.hidden\n")
    project.write("source", "text")
    project.write(
        "bake.hcl",
        f"""
        group "default" {{ targets = ["dev", "files"] }}
        target "dev" {{
          tags   = ["{hub.address}/app:latest"]
          output = ["type=docker"]
        }}
        target "files" {{ output = ["."] }}
        """,
    )
    before = stored(hub)
    run = ctl.run(project.pipeline("jobs: {build: {bake: {files: [bake.hcl]}}}"))
    assert stored(hub) == before
    assert [file["path"] for file in run.job("build")["outputs"]] == [".hidden", "made/file"]
    assert "built but not kept" in ctl.log(run.id, "build")


def test_no_cache_and_a_retry_run_every_step_again(builder, ctl, project, hub):
    project.write(
        "Dockerfile",
        f"FROM {hub.address}/base:1 AS make\n"
        "RUN --network=none cat /proc/sys/kernel/random/uuid > /id\n"
        "FROM scratch\nCOPY --from=make /id /\n",
    )
    file = project.pipeline(f"""
        jobs:
          build:
            bake: {{output: out, cache: {{ref: {hub.address}/cache}}}}
        """)

    def made(run):
        return run.job("build")["outputs"][0]["sha256"]

    first = ctl.run(file)
    second = ctl.run(file, "--no-cache")
    assert made(second) != made(first)
    ctl("retry", second.id, "build", "--detach")
    assert made(ctl.wait(second.id)) not in (made(first), made(second))


def test_a_current_buildx_builds_and_no_check_or_policy_is_ignored(
    make_fleet, docker, project, hub
):
    buildx = CACHE / "buildx/bin/docker-buildx"
    if not buildx.exists():
        unavailable("a current buildx, from 'deploy/install-deps test'")
    fleet = make_fleet({"registries": [hub.login()], "buildx": str(buildx)})
    project.write("Dockerfile", "FROM scratch\nCOPY source /\n")
    project.write("source", "text")
    project.write("deny.rego", 'package docker\ndecision := {"allow": false, "deny_msg": ["no"]}\n')
    project.write(
        "bake.hcl",
        f"""
        target "files" {{ output = ["."] }}
        target "check" {{
          call = "check"
          tags = ["{hub.address}/app:1"]
        }}
        target "denied" {{ policy = [{{ filename = "deny.rego" }}] }}
        """,
    )
    file = project.pipeline("""
        jobs:
          files: {bake: {files: [bake.hcl], targets: [files]}}
          check: {bake: {files: [bake.hcl], targets: [check]}}
          denied: {bake: {files: [bake.hcl], targets: [denied]}}
        """)
    old = fleet.add_agent("old", engine=docker)
    refused = fleet.ctl.run(file, "--only", "check", status=1).job("check")
    assert 'buildx is too old for "call"' in refused["reason"]
    old.stop()
    old.wait_until_offline()

    fleet.add_agent("new", engine=docker, config={"buildx": str(buildx)})
    # The check is left out: with this Docker, buildx would fetch a frontend from Docker Hub.
    run = fleet.ctl.run(file, "--only", "files")
    assert [made["path"] for made in run.job("files")["outputs"]] == ["source"]
    denied = fleet.ctl.run(file, "--only", "denied", status=1).job("denied")
    assert "policy is not supported by the current BuildKit" in denied["reason"]
