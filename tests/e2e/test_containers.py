"""Jobs in Podman and Docker."""

import pytest

from harness.engines import BUSYBOX, docker_at
from harness.waiting import wait_until


def test_cpu_and_memory_limits_reach_the_cgroup(fleet, ctl, project, engine):
    fleet.add_agent(engine=engine)
    file = project.pipeline(f"""
        jobs:
          limits:
            image: {BUSYBOX}
            runs_on: {{cpus: 1, memory: 96Mi}}
            run: |
              cd /sys/fs/cgroup
              if test -e memory.max; then
                echo limits $(cat memory.max cpu.max)
              else
                echo limits $(cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us \\
                                  cpu/cpu.cfs_period_us)
              fi
        """)
    log = ctl.log(ctl.run(file).id, "limits")
    assert f"limits {96 << 20} 100000 100000" in log.splitlines()


def test_a_job_past_its_memory_is_killed(fleet, ctl, project, engine):
    fleet.add_agent(engine=engine)
    file = project.pipeline(f"""
        jobs:
          greedy:
            image: {BUSYBOX}
            runs_on: {{memory: 32Mi}}
            retry: {{out_of_memory: 0}}
            run: dd if=/dev/zero of=/dev/null bs=512M count=1
        """)
    assert ctl.run(file, status=1).job("greedy")["failure"] == "out_of_memory"


def test_container_settings_and_variables(fleet, ctl, project, engine):
    fleet.add_agent(engine=engine, env={"AGENTS_OWN": "leaked"})
    project.write("source.txt", "from the tree")
    file = project.pipeline(f"""
        env: {{SHARED: top, OVERRIDDEN: top}}
        jobs:
          look:
            image: {BUSYBOX}
            container: {{user: nobody, workdir: /build, shm_size: 8Mi}}
            env: {{OVERRIDDEN: "it's $HOME;\\ntwo lines"}}
            run: |
              echo "$(id -un) $PWD $(cat source.txt) $SHARED ${{AGENTS_OWN-unset}}" > seen
              df -k /dev/shm | awk 'NR == 2 {{print $2}}' >> seen
              echo "$OVERRIDDEN" >> seen
            outputs: [seen]
        """)
    ctl.run(file, "-o", fleet.folder / "out")
    assert (fleet.folder / "out/seen").read_text().splitlines() == [
        "nobody /build from the tree top unset",
        "8192",
        "it's $HOME;",
        "two lines",
    ]


def test_files_pass_between_a_container_and_the_host(fleet, ctl, project, engine):
    fleet.add_agent(engine=engine)
    file = project.pipeline(f"""
        jobs:
          first:
            run: echo host > a.txt
            outputs: [a.txt]
          second:
            needs: [first]
            image: {BUSYBOX}
            run: (cat "$BUILDML_INPUTS/first/a.txt"; echo container) > b.txt
            outputs: [b.txt]
          third:
            needs: [second]
            run: paste -sd+ "$BUILDML_INPUTS/second/b.txt"
        """)
    assert "host+container" in ctl.log(ctl.run(file).id, "third").splitlines()


def test_cancelling_runs_finally_and_leaves_no_container(fleet, ctl, project, engine):
    agent = fleet.add_agent(engine=engine)
    file = project.pipeline(f"""
        jobs:
          slow:
            image: {BUSYBOX}
            run: echo started; sleep 300
            finally: echo tidied
          later:
            needs: [slow]
            run: "true"
        """)
    run = ctl.start(file)
    ctl.wait_for_log(run, "slow", "started")
    assert len(agent.containers()) == 1

    ctl("cancel", run)
    ended = ctl.wait(run, status=1)
    assert ended["state"] == "cancelled"
    assert ended.states["slow"] == "cancelled"
    assert ended.job("later")["attempts"] == []
    assert agent.containers() == []
    assert "tidied" in ctl.log(run, "slow").splitlines()


def test_a_time_limit_stops_the_container(fleet, ctl, project, engine):
    agent = fleet.add_agent(engine=engine)
    file = project.pipeline(f"""
        jobs:
          slow:
            image: {BUSYBOX}
            run: sleep 300
            timeout: 1s
        """)
    assert ctl.run(file, status=1).job("slow")["failure"] == "time_limit"
    assert agent.containers() == []


def test_an_image_is_pulled_from_a_registry(fleet, ctl, project, engine, registry):
    fleet.add_agent(engine=engine)
    file = project.pipeline(f"""
        jobs:
          pull:
            image: {registry.push("team/builder:1", flavour="pulled")}
            run: echo "flavour $FLAVOUR"
        """)
    assert "flavour pulled" in ctl.log(ctl.run(file).id, "pull").splitlines()


def test_an_image_that_only_one_agent_holds_runs_there(fleet, ctl, project, images, docker):
    image = images.make("local")
    fleet.add_agent("a-lacks", engine=docker)
    fleet.add_agent("b-holds")
    file = project.pipeline(f"""
        jobs:
          local:
            image: {image}
            run: echo "flavour $FLAVOUR"
        """)
    run = ctl.run(file)
    assert [attempt["agent"] for attempt in run.job("local")["attempts"]] == ["b-holds"]
    assert "flavour local" in ctl.log(run.id, "local").splitlines()


def test_a_local_image_that_was_just_remade_is_the_one_that_runs(fleet, ctl, project, images):
    image = images.make("old")
    fleet.add_agent(config={"health_interval": "1h"})
    file = project.pipeline(f"jobs: {{look: {{image: '{image}', run: echo $FLAVOUR}}}}")
    assert ctl.log(ctl.run(file).id, "look") == "old\n"
    images.make("new", image)
    assert ctl.log(ctl.run(file).id, "look") == "new\n"


@pytest.mark.parametrize("place", ["agents", "registry"])
def test_a_missing_image_is_named(agent, ctl, project, request, place):
    host = request.getfixturevalue("registry").address if place == "registry" else "localhost"
    image = f"{host}/buildml-absent:1"
    file = project.pipeline(f"""
        jobs:
          build:
            image: {image}
            run: "true"
        """)
    job = ctl.run(file, status=1).job("build")
    assert job["failure"] == "setup"
    assert image in job["reason"]


def test_a_dead_engine_is_named_and_host_jobs_go_on(fleet, ctl, project, registry, tmp_path):
    never_started = docker_at(tmp_path)
    never_started.runs = False
    fleet.add_agent(engine=never_started)
    wait_until(lambda: "docker does not work" in ctl.agents()["one"]["reason"], "the engine probe")
    file = project.pipeline(f"""
        jobs:
          boxed: {{run: "true", image: "{registry.push("builder:1", flavour="unused")}"}}
          host: {{run: "true"}}
        """)
    run = ctl.start(file)
    ctl.wait_for_job(run, "host", "succeeded")
    ctl.wait_for_job(run, "boxed", "queued")
    assert "docker does not work" in ctl("why", run, "boxed").text
