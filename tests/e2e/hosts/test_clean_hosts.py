"""A job that goes too far fails alone, and the host is left as it was."""

import os
import signal
from pathlib import Path

from harness.engines import BUSYBOX
from harness.machine import Machine, wait_for_reason
from harness.process import processes_naming
from harness.tools import execute
from harness.waiting import wait_until


def test_limits_in_a_container(fleet, ctl, api, project, engine):
    fleet.add_agent(engine=engine, config={"max_processes": 20})
    file = project.pipeline(f"""
        jobs:
          forks:
            image: {BUSYBOX}
            run: for _ in $(seq 60); do sleep 300 & done; wait
            finally: echo tidied
          writes:
            image: {BUSYBOX}
            runs_on: {{disk: 2Mi}}
            run: head -c 4000000 /dev/zero > /outside-the-workspace; sleep 300
          modest:
            image: {BUSYBOX}
            runs_on: {{disk: 2Mi}}
            run: head -c 1000 /dev/zero > file
        """)
    run = ctl.run(file, status=1)
    assert "limit of 20 processes" in run.job("forks")["reason"]
    assert "tidied" in ctl.log(run.id, "forks").splitlines()
    assert run.job("writes")["failure"] == "disk_limit"
    assert run.states["modest"] == "succeeded"
    listed = api.call("buildml.v1.RunService.ListJobs", {"run_id": run.id, "job": "modest"})
    (attempt,) = listed.message["jobs"][0]["attempts"]
    assert float(attempt["outcome"]["usage"]["cpu_time"].removesuffix("s")) > 0


def test_the_job_that_fills_the_disk_fails_alone(small_disk, fleet, ctl, project, gate):
    agent = fleet.add_agent(config={"min_free_disk": "16Mi"}, start=False)
    agent.state_dir = small_disk / "state"
    agent.start()
    beside = ctl.start(project.pipeline(f"jobs:\n  wait:\n    run: echo up; {gate.wait}", "beside"))
    ctl.wait_for_log(beside, "wait", "up")
    run = ctl.run(project.pipeline("jobs: {fill: {run: cat /dev/zero > big}}"), status=1)
    assert [a["outcome"]["failure"] for a in run.job("fill")["attempts"]] == ["disk_limit"]
    gate.open()
    assert len(ctl.wait(beside).job("wait")["attempts"]) == 1


def test_the_budget_takes_only_what_the_agent_brought(
    fleet, ctl, project, podman, images, registry
):
    pulled = registry.push("pulled:1", flavour="pulled")
    theirs = registry.push("theirs:1", flavour="theirs")
    podman("pull", "--tls-verify=false", theirs)
    agent = fleet.add_agent(config={"health_interval": "1h"})
    project.write("source.txt", "text")
    file = project.pipeline(f"""
        jobs:
          build:
            matrix: {{image: [{{name: a, is: "{pulled}"}}, {{name: b, is: "{theirs}"}}]}}
            image: ${{{{ matrix.image.is }}}}
            cache: false
            caches: {{objects: /objects}}
            run: echo made | tee /objects/one > out
            outputs: [out]
        """)
    ctl.run(file)

    def held():
        names = podman.images("--format", "{{.Repository}}").split()
        kept = [
            n for n in ("artifacts", "caches", "mirrors") if any((agent.state_dir / n).iterdir())
        ]
        return kept + sorted(n.split("/")[1] for n in names if n.startswith(f"{registry.address}/"))

    assert held() == ["artifacts", "caches", "mirrors", "pulled", "theirs"]
    wait_until(lambda: not any((agent.state_dir / "attempts").iterdir()), "the attempts to go")
    (agent.folder / "config.yml").write_text("{health_interval: 1h, disk_budget: 0}")
    os.kill(agent.process.pid, signal.SIGHUP)
    wait_until(lambda: held() == ["theirs"], "the budget to be kept")

    # An image that goes behind the agent's back is pulled again, by the same attempt.
    single = project.pipeline(f"jobs: {{build: {{image: '{theirs}', cache: false, run: 'true'}}}}")
    ctl.run(single)
    wait_until(lambda: not agent.containers(), "the container to go")
    podman("rmi", "--no-prune", theirs)
    assert len(ctl.run(single).job("build")["attempts"]) == 1


def test_a_cache_that_cannot_be_deleted_waits_in_the_trash(small_disk, fleet, ctl, project):
    agent = fleet.add_agent(config={"min_free_disk": "1Mi", "health_interval": "1s"}, start=False)
    agent.state_dir = small_disk / "state"
    agent.start()
    script = "mkdir objects/in; echo made > objects/one"
    ctl.run(project.pipeline(f"jobs:\n  build: {{caches: {{objects: objects}}, run: {script}}}"))
    (inside,) = agent.state_dir.glob("caches/*/0/in")
    execute(["mount", "-t", "tmpfs", "-o", "size=1m", "inside", inside])
    (inside / "file").touch()
    (agent.folder / "config.yml").write_text("{min_free_disk: 1Mi, disk_budget: 0}")
    os.kill(agent.process.pid, signal.SIGHUP)
    (moved,) = wait_until(lambda: list(agent.state_dir.glob("trash/*/in")), "the cache to move")
    wait_until(lambda: not any((agent.state_dir / "caches").iterdir()), "the cache to be dropped")
    assert (moved / "file").exists()
    execute(["umount", moved])
    wait_until(lambda: not moved.parent.exists(), "the trash to be emptied")


def test_a_container_that_cannot_be_removed_keeps_its_host(fleet, ctl, project, podman, tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.wrap(podman)
    agent = machine.join(fleet, config={"health_interval": "1h"})
    file = project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            caches: {{objects: /objects}}
            run: test -e /objects/first || {{ touch /objects/first; echo up; sleep 300; }}
        """)
    run = ctl.start(file)
    ctl.wait_for_log(run, "build", "up")
    (machine.tools / "refuse-all").touch()
    for pid in processes_naming(agent.state_dir):
        if Path(f"/proc/{pid}/comm").read_text() == "buildml-attempt\n":
            os.kill(pid, signal.SIGKILL)
    wait_for_reason(ctl, "one", "cannot be ended")
    ctl.wait_for_job(run, "build", "queued")
    agent.stop()
    agent.start()
    wait_for_reason(ctl, "one", "cannot be ended")
    assert len(agent.containers()) == 1
    (machine.tools / "refuse-all").unlink()
    wait_until(
        lambda: "cannot be ended" not in ctl.agents()["one"]["reason"], "the container to go"
    )
    # So that the engine is looked at again.
    agent.stop()
    agent.start()
    ctl.wait(run)
    assert "buildml: the cache objects is warm" in ctl.log(run, "build").splitlines()


def test_a_held_container_survives_a_restart_and_goes_on(fleet, ctl, project, podman):
    agent = fleet.add_agent()
    file = project.pipeline(f"""
        jobs:
          build: {{image: "{BUSYBOX}", run: "echo ran; false", finally: echo tidied, timeout: 1m}}
        """)
    run = ctl.start(file, "--hold", "build", "--hold-on-failure", "--hold-time", "1h")
    note = "buildml: held {} for up to 1h; `buildctl-ml shell` enters the job"
    ctl.wait_for_log(run, "build", note.format("before the script"))
    agent.kill()
    agent.start()
    assert "ran" not in ctl.log(run, "build").splitlines()
    wait_until(lambda: ctl("resume", run, "build", status=None).status == 0, "the agent to be back")
    ctl.wait_for_log(run, "build", note.format("after the script failed"))
    assert "tidied" not in ctl.log(run, "build").splitlines()
    ctl("cancel", run)
    ctl.wait(run, status=1)
    assert {"ran", "tidied"} <= set(ctl.log(run, "build").splitlines())
