"""`buildagent-ml pod` beside a job's container. test_contract.py and test_shell.py have it too."""

import contextlib
import signal

import pytest

from harness.job_tokens import become_issuer
from harness.podman_pods import PodmanPods
from harness.tools import execute, program
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only
FILE = ".buildml/ci.yml"


@pytest.fixture
def image(registry):
    return registry.push("base:1", "plain")


@pytest.fixture
def start_pods(fleet, podman):
    with contextlib.ExitStack() as stack:
        yield lambda *image: stack.enter_context(
            contextlib.closing(PodmanPods(fleet, podman, *image))
        )


def test_a_job_has_what_it_has_on_a_host(fleet, ctl, project, podman, image, start_pods, tmp_path):
    become_issuer(fleet)
    pods = start_pods(podman.make_image("toolbox"))
    project.write("build/kept.c", "int kept(void) { return 1; }\n")
    project.write(
        "setup.sh",
        """mkdir -p w/demo-1.0.dist-info dist && cd w && echo 'x = 1' >demo.py
        printf 'Metadata-Version: 2.1\\nName: demo\\nVersion: 1.0\\n' >demo-1.0.dist-info/METADATA
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' \\
          >demo-1.0.dist-info/WHEEL
        python3 -m wheel pack --dest-dir ../dist .""",
    )
    project.pipeline(f"""
        jobs:
          build:
            image: "{image}"
            container: {{user: builder, workdir: /src, ulimits: {{nofile: "512:1024"}}}}
            secrets: [WORD, {{name: KEY, file: /etc/keys/key}}, {{name: RC, file: build/rc}}]
            id_tokens: {{vault: vault}}
            caches: {{cc: build/cache, far: /var/cache/far}}
            compile: true
            wheel: {{}}
            outputs: [dist/*.whl, build/**, build/cache/note]
            steps:
              - run: |
                  echo "$(id -un) $PWD $(ulimit -Sn):$(ulimit -Hn) ${{KUBERNETES_PORT-none}}"
                  echo "$WORD $(cat /etc/keys/key) $(cat build/rc) $("$BUILDML_GET_ID_TOKEN" vault)"
                  if (true >build/rc || true >/buildml/control/x) 2>/dev/null; then exit 1; fi
                  echo noted | tee build/cache/note >/var/cache/far/note
                  echo PASSED=on >>"$BUILDML_ENV"
              - run: |
                  for _ in 1 2; do gcc -c build/kept.c -o kept.o; done
                  sh -e setup.sh
                  echo "word=$PASSED" >>"$BUILDML_OUTPUT"
          use:
            image: "{image}"
            needs: [build]
            run: cd "$BUILDML_INPUTS"; find . -type f -user root | sort | xargs
        """)
    project.commit()
    ctl("repo", "add", "demo", project.path, "--grant", "id_tokens=all")
    for name in ("WORD", "KEY", "RC"):
        ctl("secret", "set", name, "--repo", "demo", stdin=f"the value of {name}".encode())

    run = ctl.run(FILE, "--repo", "demo")
    lines = ctl.log(run.id, "build").splitlines()
    assert "builder /src 512:1024 none" in lines
    assert "*** *** *** ***" in lines
    assert any("demo-1.0-py3-none-any.whl passed the wheel check" in line for line in lines)
    outcome = run.attempt("build")["outcome"]
    assert run.job("build")["values"] == {"word": "on"}
    assert (outcome["compile"]["misses"], outcome["compile"]["hits"]) == (1, 1)
    files = "./build/build/cache/note ./build/build/kept.c ./build/dist/demo-1.0-py3-none-any.whl"
    assert files in ctl.log(run.id, "use").splitlines()
    assert [(pod.agent.wait().status, pod.job.wait().status) for pod in pods.pods] == [(0, 0)] * 2


def test_set_up_follows_no_link_that_the_image_has_left(ctl, project, image, start_pods, tmp_path):
    """The agent is a plain process here, so this test's folder stands for its private files."""
    private = tmp_path / "private"
    private.mkdir()
    (private / "token").write_text("private")
    pods = start_pods()
    pods.before = (
        f"ln -s {private} /workspace/sub; ln -s {private}/token /workspace/top;"
        f"ln -s {private}/token /buildml/output/values;"
    )
    project.write("sub/token", "source")
    project.write("top", "source")
    keys = f'image: "{image}", container: {{user: "4321"}}, run: "true", outputs: [top, sub/*]'
    run = ctl.run(project.pipeline(f"jobs: {{build: {{{keys}}}}}"), status=1)
    outcome = run.attempt("build")["outcome"]
    assert outcome["message"] == "cannot read $BUILDML_OUTPUT: it is not a regular file"
    assert outcome["outputs"] == []
    found = [(file.name, file.read_text(), file.stat().st_uid) for file in private.iterdir()]
    assert (found, private.stat().st_uid) == ([("token", "private", 0)], 0)


def test_a_job_that_cannot_start_or_loses_its_container_says_why(ctl, project, image, start_pods):
    start_pods()
    file = project.pipeline(f"""
        jobs:
          nobody: {{image: "{image}", container: {{user: ghost}}, run: "true"}}
          greedy:
            image: "{image}"
            runs_on: {{memory: 40Mi}}
            retry: {{out_of_memory: 0}}
            # The kernel picks the first process, whose end is that of them all.
            run: |
              echo 1000 >/proc/1/oom_score_adj
              for _ in $(seq 100); do head -c 1m /dev/zero >>/dev/shm/full; done
        """)
    run = ctl.run(file, status=1)
    nobody, greedy = (run.attempt(job)["outcome"] for job in ("nobody", "greedy"))
    assert (nobody["failure"], nobody["message"]) == (
        "setup",
        'the job\'s image has no user "ghost"',
    )
    assert greedy["failure"] == "out_of_memory"
    assert "the kernel ended the whole container" in ctl.log(run.id, "greedy")


def test_sigterm_stops_the_job_and_leaves_the_outcome_to_the_controller(
    ctl, project, image, start_pods
):
    pods = start_pods()
    file = project.pipeline(f"""
        jobs:
          build:
            image: "{image}"
            run: trap 'echo saved; exit 1' TERM; echo started; sleep 600 & wait
            finally: echo "finally $BUILDML_RESULT"
        """)
    run = ctl.start(file)
    ctl.wait_for_log(run, "build", "started")
    first = pods.newest()
    ended = first.agent.stop(signal.SIGTERM)
    assert ended.status == 4
    assert ended.error.endswith("Kubernetes is stopping the job's Pod\n")
    assert first.job.wait().status == 0
    assert {"saved", "finally cancelled"} <= set(ctl.log(run, "build").splitlines())
    assert ctl.show(run).attempt("build")["phase"] == "running"

    # A second Pod with the same Secret gets nothing.
    command = [program("buildagent-ml"), "pod", "--server", pods.fleet.server.address]
    execute([*command, "--volumes", first.folder], status=3)
    assert "no writable volume" in execute([*command, "--volumes", "/none"], status=2).error

    # The retry is still running at the end, when its container must notice the agent's death.
    pods.report_end(first)
    wait_until(lambda: len(pods.pods) == 2, "the retry")
    ctl.wait_for_log(run, "build", "started")


def test_a_job_that_the_server_gives_up_cleans_up_and_a_held_one_ends_with_its_agent(
    ctl, project, image, start_pods
):
    pods = start_pods()
    file = project.pipeline(f"""
        jobs:
          build:
            image: "{image}"
            run: echo started; sleep 600
            finally: touch cache/cleaned-up
            caches: {{cc: cache}}
        """)
    run = ctl.start(file)
    ctl.wait_for_log(run, "build", "started")
    abandoned = pods.newest()
    assert ctl("shell", run, "build", "--", "sh", "-c", "echo $PWD").text == "/workspace\n"
    pods.report_end(abandoned, "DISK_LIMIT")
    assert (abandoned.agent.wait().status, abandoned.job.wait().status) == (0, 0)
    assert (abandoned.folder / "files/shared/caches/0/cleaned-up").exists()

    held = ctl.start(file, "--hold", "build")
    wait_until(lambda: len(pods.pods) == 2, "the second Pod")
    wait_until(lambda: "held before" in ctl.log(held, "build"), "the hold")
    pods.newest().kill_agent()
    assert pods.newest().job.wait().status == 0
