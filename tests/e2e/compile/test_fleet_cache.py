"""The compiler cache across agents, scopes and outages, with the real gcc."""

import pytest
from compile_kit import (
    COMPILE_ALL,
    compile_use,
    compiling_job,
    hits_and_misses,
    write_jobs,
    write_units,
)

from harness.caching import register
from harness.tools import tool
from harness.waiting import wait_until


@pytest.fixture(scope="session")
def toolbox(podman):
    return podman.make_image("toolbox")


def on(agent):
    return {"labels": {"name": agent}}


def write_assembler(project, before):
    """Makes `gcc -B tools/` run the shell commands `before` just before it assembles a unit."""
    script = f'#!/bin/sh\ncase "$*" in *" -o "*) {before};; esac\nexec /usr/bin/as "$@"\n'
    project.write("tools/as", script).chmod(0o755)


def objects(run, job):
    return {file["path"]: file["sha256"] for file in run.attempt(job)["outcome"]["outputs"]}


def test_a_second_agent_gets_hits_in_a_host_job(fleet, ctl, project):
    first = fleet.add_agent("first", labels={"name": "first"})
    second = fleet.add_agent("second", labels={"name": "second"}, config={"compile_cache_size": 0})
    write_units(project, "one", "two")
    run = ctl.run(
        write_jobs(
            project,
            cold=compiling_job(runs_on=on("first"), outputs=["*.o"]),
            warm=compiling_job(runs_on=on("second"), outputs=["*.o"], needs=["cold"]),
        )
    )
    assert hits_and_misses(run, "cold") == (0, 2)
    assert hits_and_misses(run, "warm") == (2, 0)
    assert objects(run, "warm") == objects(run, "cold")
    assert "buildml: compiler cache: 2 hits, 0 misses; saved " in ctl.log(run.id, "warm")
    assert list((first.state_dir / "compiles").iterdir())
    assert not list((second.state_dir / "compiles").iterdir())


def test_a_second_agent_gets_hits_in_a_container_as_any_user(fleet, ctl, project, toolbox):
    for name in ("first", "second"):
        fleet.add_agent(name, labels={"name": name})
    write_units(project, "one", "two")
    script = f"""{COMPILE_ALL}
        touch $BUILDML_COMPILE/shared/mine
        if touch $BUILDML_COMPILE/mine; then exit 1; fi
        echo "$LD_PRELOAD $ASAN_OPTIONS $MAX_JOBS"
        cat /etc/bazel.bazelrc || true"""
    common = {"image": toolbox, "env": {"LD_PRELOAD": "libc.so.6"}, "outputs": ["*.o"]}
    run = ctl.run(
        write_jobs(
            project,
            cold=compiling_job(script, runs_on=on("first"), **common),
            warm=compiling_job(
                script,
                runs_on=on("second"),
                needs=["cold"],
                container={"user": "builder", "network": "none"},
                **common,
            ),
        )
    )
    assert hits_and_misses(run, "cold") == (0, 2)
    assert hits_and_misses(run, "warm") == (2, 0)
    assert objects(run, "warm") == objects(run, "cold")
    assert "--remote_proxy=unix:/buildml/compile/socket " in ctl.log(run.id, "cold")
    variables = "/buildml/compile/libbuildcc-ml.so:libc.so.6 verify_asan_link_order=0 4"
    assert variables in ctl.log(run.id, "warm").splitlines()


def test_a_branch_reads_mains_entries_and_main_never_gets_a_branchs(agent, ctl, project):
    def build(branch):
        project.commit()
        return hits_and_misses(ctl.run(*main, "--ref", branch), "build")

    write_units(project, "old")
    write_jobs(project, build=compiling_job())
    main = register(ctl, project)
    ctl("repo", "set", "demo", "--grant", "host_jobs=all")
    assert build("main") == (0, 1)
    project.git("switch", "--create", "topic")
    write_units(project, "new")
    assert build("topic") == (1, 1)
    assert build("topic") == (2, 0)
    # The one agent holds a copy of the branch's entry, which must not serve main either.
    project.git("switch", "main")
    project.git("merge", "topic")
    assert build("main") == (1, 1)


def test_a_build_outlives_the_server_and_the_agent(fleet, agent, ctl, project, make_gate, tmp_path):
    server_is_down, both_are_back = make_gate(), make_gate()
    write_units(project, "one", "two")
    script = f"""gcc -c one.c; echo compiled
        {server_is_down.wait}; gcc -c two.c; touch {tmp_path}/alone
        {both_are_back.wait}; rm one.o; gcc -c one.c"""
    run = ctl.start(write_jobs(project, build=compiling_job(script, outputs=["one.o", "two.o"])))
    ctl.wait_for_log(run, "build", "compiled")
    fleet.server.stop()
    server_is_down.open()
    wait_until((tmp_path / "alone").exists, "the job to compile without the server")
    agent.stop()
    fleet.server.start()
    agent.wait_until_offline()
    agent.start()
    both_are_back.open()
    ended = ctl.wait(run)
    assert len(ended.job("build")["attempts"]) == 1
    assert hits_and_misses(ended, "build") == (1, 2)


def test_two_cells_at_once_compile_a_unit_once(fleet, ctl, project, gate, tmp_path):
    for name in ("first", "second"):
        fleet.add_agent(name, cpus=1)
    write_units(project, "one")
    write_assembler(project, f"echo >>{tmp_path}/assembled; {gate.wait}")
    job = compiling_job("gcc -B tools/ -c one.c", matrix={"cell": ["a", "b"]})
    run = ctl.start(write_jobs(project, build=job))
    waiting = 'buildml_compile_store_leases{state="waiting"} 1\n'
    wait_until(lambda: waiting in fleet.server.metrics(), "one cell to wait for the other")
    gate.open()
    ended = ctl.wait(run)
    assert sorted(hits_and_misses(ended, cell) for cell in ended.states) == [(0, 1), (1, 0)]
    assert sum(compile_use(ended, cell)["shared"] for cell in ended.states) == 1
    assert (tmp_path / "assembled").read_text() == "\n"


def test_a_kill_for_memory_that_was_made_good_counts_for_nothing(fleet, ctl, project, toolbox):
    fleet.add_agent(cpus=4)
    write_units(project, "passes", "fails")
    # The first time, it outgrows the job's memory and the kernel kills it.
    write_assembler(
        project, "mkdir /tmp/once 2>/dev/null && exec dd if=/dev/zero of=/dev/null bs=400M count=1"
    )
    common = {"image": toolbox, "runs_on": {"cpus": 2, "memory": "128Mi"}}
    file = write_jobs(
        project,
        passes=compiling_job("gcc -B tools/ -c passes.c", outputs=["passes.o"], **common),
        fails=compiling_job("gcc -B tools/ -c fails.c; exit 3", **common),
    )
    run = ctl.run(file, status=1)
    assert run.states == {"passes": "succeeded", "fails": "failed"}
    assert [a["outcome"]["failure"] for a in run.job("fails")["attempts"]] == ["script"]
    assert [compile_use(run, job)["memory_retries"] for job in run.states] == [1, 1]


def test_a_host_jobs_own_ccache_hits_although_its_workspace_moves(agent, ctl, project):
    write_units(project, "one")
    script = f"""export CCACHE_DIR=$PWD/.ccache
        {tool("ccache")} gcc -g -c "$PWD/one.c"
        {tool("ccache")} --print-stats"""
    file = write_jobs(project, build={"cache": False, "caches": {"c": ".ccache"}, "run": script})
    ctl.run(file)
    statistics = ctl.log(ctl.run(file).id, "build").splitlines()
    assert "cache_miss\t1" in statistics and "direct_cache_hit\t1" in statistics
