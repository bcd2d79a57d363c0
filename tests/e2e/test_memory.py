"""Parallelism, and real kills by the kernel for memory."""

from pathlib import Path

from harness.engines import BUSYBOX


def attempts(run, field):
    """Each attempt's kind of failure, and one field of its grant."""
    return [(a["outcome"]["failure"], a["grant"][field]) for a in run.job("build")["attempts"]]


def test_parallelism_is_the_lesser_of_cpus_and_memory(fleet, ctl, project):
    fleet.add_agent(cpus=16, memory="24Gi")
    file = project.pipeline("""
        x-look: &look echo "jobs $MAX_JOBS $CMAKE_BUILD_PARALLEL_LEVEL"
        x-each: &each {run: *look, parallelism: {memory_per_job: 2G}}
        jobs:
          by-cpus: {<<: *each, runs_on: {cpus: 3, memory: 16G}}
          by-memory: {<<: *each, runs_on: {cpus: 8, memory: 5G}}
          by-host: {<<: *each, runs_on: {cpus: 16}}
          at-least-one: {<<: *each, runs_on: {cpus: 0.5}}
          unset: {run: *look}
        """)
    run = ctl.run(file)
    assert {job: ctl.log(run.id, job).splitlines()[-1] for job in run.states} == {
        "by-cpus": "jobs 3 3",
        "by-memory": "jobs 2 2",
        "by-host": "jobs 12 12",
        "at-least-one": "jobs 1 1",
        "unset": "jobs  ",
    }


def test_a_killed_compiler_lowers_parallelism_for_good(fleet, ctl, project, engine):
    fleet.add_agent(engine=engine, cpus=4)
    file = project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            cache: false
            runs_on: {{cpus: 4, memory: 64Mi}}
            parallelism: {{memory_per_job: 16Mi}}
            run: |
              dd if=/dev/zero of=/dev/null bs=$((MAX_JOBS * 20))M count=1 && exit
              echo "the compiler died with MAX_JOBS=$MAX_JOBS"
              exit 1
        """)
    first = ctl.run(file)
    assert attempts(first, "parallelism") == [("out_of_memory", 4), (None, 2)]
    assert first.job("build")["attempts"][0]["outcome"]["exit_code"] == 1
    assert "died with MAX_JOBS=4" in ctl("logs", first.id, "build", "--attempt", 1).text
    fleet.server.stop()
    fleet.server.start()
    second = ctl.run(file)
    assert attempts(second, "parallelism") == [(None, 2)]
    assert "MAX_JOBS=2" in ctl("why", second.id, "build").text


def test_a_killed_linker_gets_more_memory_for_good(fleet, ctl, project, engine):
    fleet.add_agent(engine=engine)
    file = project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            cache: false
            runs_on: {{memory: 48Mi}}
            run: dd if=/dev/zero of=/dev/null bs=64M count=1 || exit 1
        """)
    first = ctl.run(file)
    assert attempts(first, "memory_limit_bytes") == [("out_of_memory", 48 << 20), (None, 96 << 20)]
    assert first.attempt("build")["outcome"]["usage"]["peak_memory_bytes"] >= 60 << 20
    assert attempts(ctl.run(file), "memory_limit_bytes") == [(None, 96 << 20)]
    assert not Path("oom").exists(), "Podman left its marker where the agent was started"


def test_memory_is_not_raised_past_the_largest_host(fleet, ctl, project):
    fleet.add_agent(memory="40Mi")
    file = project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            runs_on: {{memory: 32Mi}}
            run: dd if=/dev/zero of=/dev/null bs=64M count=1 || exit 1
        """)
    run = ctl.run(file, status=1)
    assert attempts(run, "memory_limit_bytes") == [("out_of_memory", n << 20) for n in (32, 40)]
    assert "no host has more memory" in run.job("build")["reason"]


def test_a_kill_that_is_not_for_memory_is_not_retried(agent, ctl, project):
    file = project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            runs_on: {{memory: 32Mi}}
            run: kill -KILL $$
        """)
    assert attempts(ctl.run(file, status=1), "memory_limit_bytes") == [("script", 32 << 20)]
