"""What a job has in a real Pod, at both Pod Security levels."""

import pytest

from harness.caching import add_submodule, library, register
from harness.tools import tool
from harness.waiting import wait_until

FILE = ".buildml/ci.yml"
ENFORCE = "pod-security.kubernetes.io/enforce"


@pytest.fixture
def fleet(make_fleet):
    return make_fleet({"identity": {"issuer": "https://ci.invalid"}})


@pytest.mark.parametrize(("level", "user"), [("baseline", 1234), ("restricted", 1000)])
def test_a_job_has_its_files_secrets_caches_and_shell(
    cluster, namespace, ctl, project, install_chart, level, user
):
    cluster.patch("Namespace", namespace, metadata={"labels": {ENFORCE: level}})
    cluster.add_volume().chmod(0o777)
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create("PersistentVolumeClaim", "caches", namespace, spec=claim)
    volume = {"name": "caches", "persistentVolumeClaim": {"claimName": "caches"}}
    install_chart(
        settings={"pod_security": level, "cache_volume": "caches"},
        podTemplate={"spec": {"volumes": [volume]}},
    )
    image = cluster.push(
        "own-user:1", User="1234", Env=["PATH=/bin", "FLAVOUR=own"], WorkingDir="/workspace/stray"
    )
    project.write("build/source", "source")
    project.pipeline(f"""
        jobs:
          first:
            image: "{image}"
            secrets: [{{name: KEY, file: /etc/keys/key}}, {{name: RC, file: build/rc}}]
            id_tokens: {{vault: vault}}
            caches: {{cc: {{path: build/deep/cache, shared: true}}}}
            compile: true
            outputs: [build/**]
            run: |
              echo "$(id -u) $FLAVOUR $PWD $HOME ${{KUBERNETES_PORT-none}} $(ls /buildml | xargs)"
              echo "$(cat /etc/keys/key) $(cat build/rc) $("$BUILDML_GET_ID_TOKEN" vault)"
              echo "of others: $(find . ! -user "$(id -u)" ! -name cache ! -name rc | xargs)."
              touch /buildml/compile/shared/mine /dev/shm/mine build/deep/made
              echo kept >build/deep/cache/note
          second:
            image: "{image}"
            needs: [first]
            secrets: [{{name: KEY, file: /etc/keys/key}}, {{name: RC, file: build/rc}}]
            id_tokens: {{vault: vault}}
            caches: {{cc: {{path: build/deep/cache, shared: true}}}}
            run: |
              inputs=$(cd "$BUILDML_INPUTS"; find * -type f | sort | xargs)
              echo "$(cat build/deep/cache/note) $inputs"
          open:
            image: "{image}"
            run: echo waiting; until [ -e entered ]; do sleep 0.05; done
        """)
    project.commit()
    ctl("repo", "add", "demo", project.path, "--grant", "id_tokens=all")
    for name in ("KEY", "RC"):
        ctl("secret", "set", name, "--repo", "demo", stdin=f"the value of {name}".encode())

    run = ctl.start(FILE, "--repo", "demo")
    ctl.wait_for_log(run, "open", "waiting")
    shell = ctl(
        "shell", run, "open", "--force", "--", "sh", "-c", "id -u; touch entered", status=None
    )
    assert shell.text == f"{user}\n", shell.error
    ctl.wait(run)
    lines = ctl.log(run, "first").splitlines()
    folders = "compile control home id-tokens inputs output pod"
    assert f"{user} own /workspace /buildml/home none {folders}" in lines
    assert {"*** *** ***", "of others: ."} <= set(lines)
    assert "kept first/build/deep/made first/build/source" in ctl.log(run, "second").splitlines()


def test_a_job_has_its_source_steps_reports_and_holds_and_is_stopped_as_on_a_host(
    cluster, ctl, project, install_chart, tmp_path
):
    release = install_chart()
    image = cluster.push("numbered:1", User="1234")
    tool("git-lfs")
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    project.write("weights.bin", "large")
    add_submodule(project, library(tmp_path / "vendor", name="vendored").path, "vendor")
    project.write("report.xml", "<testsuite><testcase name='fine'/></testsuite>")
    stoppable = """
            run: trap 'echo saved; exit 1' TERM; echo started; sleep 600 & wait
            finally: echo "finally $BUILDML_RESULT"
    """
    project.pipeline(f"""
        jobs:
          steps:
            image: "{image}"
            submodules: true
            secrets: [WORD]
            reports: {{junit: report.xml}}
            outputs: ["*.whl"]
            wheel: {{}}
            steps:
              - run: echo "PASSED=$(cat weights.bin) $(cat vendor/name)" >>"$BUILDML_ENV"
              - run: echo "$PASSED $WORD" | tee "$BUILDML_SUMMARY"
              - run: echo no archive >demo-1.0-py3-none-any.whl
          held:
            image: "{image}"
            run: touch clue; false
          slow:
            image: "{image}"
            timeout: 1s{stoppable}
          cancelled:
            image: "{image}"{stoppable}
        """)
    pipeline = register(ctl, project)
    ctl("secret", "set", "WORD", "--repo", "demo", stdin=b"the value of WORD")
    run = ctl.start(*pipeline, "--hold-on-failure")

    def wait_for_hold(job):
        wait_until(lambda: "buildml: held after" in ctl.log(run, job), f"{job} to be held")

    wait_for_hold("held")
    assert ctl("shell", run, "held", "--", "ls", "clue").text == "clue\n"
    ctl("resume", run, "held")
    assert ctl.wait_for_job(run, "held", "failed").job("held")["failure"] == "script"

    wait_for_hold("slow")
    ctl("resume", run, "slow")
    assert ctl.wait_for_job(run, "slow", "failed").job("slow")["failure"] == "time_limit"
    assert "finally failure" in ctl.log(run, "slow").splitlines()

    steps = ctl.wait_for_job(run, "steps", "failed").job("steps")
    assert (steps["failure"], steps["tests"]["passed"]) == ("wheel_check", 1)
    assert "large vendored ***" in ctl.log(run, "steps").splitlines()
    assert ctl.json("why", run, "steps")["summary_text"] == "large vendored ***\n"

    ctl.wait_for_log(run, "cancelled", "started")
    ctl("cancel", run)
    wait_until(lambda: not release.pods("job"), "the Pods to go")
    assert {"saved", "finally cancelled"} <= set(ctl.log(run, "cancelled").splitlines())
