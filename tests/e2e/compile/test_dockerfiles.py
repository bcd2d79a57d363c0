"""`compile` in a bake job, on real BuildKit with gcc."""

import contextlib
import re

import pytest

from harness.locked_registry import PASSWORD, USER, LockedRegistry

DOCKERFILE = """
FROM {base}
RUN ! touch "$BUILDML_COMPILE/settings"
COPY --chown=builder src /src
WORKDIR /src
USER builder
ENV MAX_JOBS=3 LD_PRELOAD=libc.so.6
RUN --network=none gcc -c main.c && gcc -c part.c && gcc -no-pie main.o part.o && ./a.out; \\
    echo "step: $? $MAX_JOBS $CMAKE_BUILD_PARALLEL_LEVEL $LD_PRELOAD"
"""


@pytest.fixture
def hub(tmp_path, podman):
    """A registry that holds gcc as toolbox:1."""
    with contextlib.closing(LockedRegistry(tmp_path / "hub", podman)) as made:
        image = podman.make_image("toolbox")
        login = f"--creds={USER}:{PASSWORD}"
        podman("push", "--tls-verify=false", login, image, f"{made.address}/toolbox:1")
        yield made


def test_a_step_that_runs_again_compiles_only_what_changed(make_fleet, docker, project, hub):
    fleet = make_fleet({"registries": [hub.login()], "buildx": str(docker.buildx)})
    fleet.add_agent(engine=docker)
    ctl = fleet.ctl
    project.write("Dockerfile", DOCKERFILE.format(base=f"{hub.address}/toolbox:1"))
    project.write("src/main.c", "int part(void);\nint main(void) { return part(); }\n")
    file = project.pipeline(f"""
        jobs:
          build:
            compile: true
            bake: {{repository: {hub.address}/app}}
        """)

    def build(status):
        project.write("src/part.c", f"int part(void) {{ return {status}; }}\n")
        run = ctl.run(file)
        hook = "/dev/buildml-compile/libbuildcc-ml.so"
        assert re.search(rf"step: {status} 3 \d+ {hook}:libc.so.6\n", ctl.log(run.id, "build"))
        (host,) = ctl.json("profile", run.id, "build")["hosts"]
        return run.job("build"), {call["unit"]: call["verdict"] for call in host["calls"]}

    _, verdicts = build(41)
    assert verdicts == {"/src/main.c": "miss", "/src/part.c": "miss"}
    docker.forget_builds()
    job, verdicts = build(42)
    assert verdicts == {"/src/main.c": "hit", "/src/part.c": "miss"}

    image = hub.contents(job["images"]["image"])
    assert b"src/part.o" in image
    for trace in (b"buildml-compile", b"verify_asan_link_order", b"CMAKE_BUILD_PARALLEL_LEVEL="):
        assert image.count(trace) == 0, trace
