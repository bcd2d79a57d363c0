"""Stopping the server or an agent loses nothing."""

import signal

import pytest

from harness.engines import BUSYBOX

both_ways = pytest.mark.parametrize("how", ["stop", "kill"])


@both_ways
def test_queued_jobs_outlive_the_server(fleet, ctl, project, how):
    file = project.pipeline("""
        params: {word: {type: string}}
        jobs:
          make:
            env: {WORD: "${{ params.word }}"}
            run: echo "$WORD" > word
            outputs: [word]
          read:
            needs: [make]
            run: cat "$BUILDML_INPUTS/make/word"
        """)
    runs = {word: ctl.start(file, "-p", f"word={word}") for word in ("ash", "elm", "oak")}
    ctl.wait_for_job(runs["ash"], "make", "queued")
    token = fleet.server.token()

    getattr(fleet.server, how)()
    fleet.server.start()
    assert fleet.server.token() == token
    fleet.add_agent()
    for word, run in runs.items():
        assert ctl.wait(run).states == {"make": "succeeded", "read": "succeeded"}
        assert word in ctl.log(run, "read").splitlines()


@both_ways
def test_a_build_and_its_followers_outlive_the_server(fleet, ctl, project, gate, tmp_path, how):
    fleet.add_agent(cpus=1)
    file = project.pipeline(f"""
        jobs:
          build:
            run: echo before; {gate.wait}; echo after; echo once >> {tmp_path}/count
          next:
            needs: [build]
            run: "true"
        """)
    run = ctl.start(file)
    waiter = ctl.spawn("watch", run)
    reader = ctl.spawn("logs", run, "build", "-f")
    reader.wait_for(lambda: b"before\n" in reader.data, "the first line")
    waiter.wait_for(lambda: b"build: running" in waiter.data, "the job's start")

    getattr(fleet.server, how)()
    gate.open()
    reader.wait_for((tmp_path / "count").exists, "the script to end without a server")
    fleet.server.start()

    assert waiter.wait().status == 0
    followed = reader.wait().text
    assert followed.count("before\nafter\n") == 1
    assert followed == ctl.log(run, "build")
    assert len(ctl.show(run).job("build")["attempts"]) == 1
    assert (tmp_path / "count").read_text() == "once\n"


@both_ways
def test_a_container_outlives_its_agent(agent, ctl, project, how):
    file = project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            run: echo before; until test -e /tmp/go; do sleep 0.05; done; echo after | tee made
            outputs: [made]
            timeout: 5m
        """)
    run = ctl.start(file)
    ctl.wait_for_log(run, "build", "before")
    (container,) = agent.containers()

    getattr(agent, how)()
    # The container may be gone before the command has returned.
    agent.engine("exec", container, "touch", "/tmp/go", status=None)
    agent.start()

    job = ctl.wait(run).job("build")
    assert len(job["attempts"]) == 1
    assert [output["path"] for output in job["outputs"]] == ["made"]
    assert ctl.log(run, "build").count("before\nafter\n") == 1


def test_history_outlives_the_server(fleet, agent, ctl, project, tmp_path):
    run = ctl.run(project.pipeline("jobs: {make: {run: echo kept | tee a, outputs: [a]}}"))
    fleet.server.process.stop(signal.SIGINT)
    fleet.server.start()
    assert ctl.show(run.id) == run
    assert "kept" in ctl.log(run.id, "make").splitlines()
    ctl("get", run.id, "-o", tmp_path / "out")
    assert (tmp_path / "out/a").read_text() == "kept\n"


def test_an_agent_waits_for_a_server_that_is_not_up_yet(fleet):
    fleet.server.stop()
    agent = fleet.add_agent(start=False)
    agent.start(wait=False)
    agent.process.wait_for(lambda: "reach" in agent.process.error, "a word about the server")
    assert fleet.server.address in agent.process.error
    fleet.server.start()
    agent.process.wait_for(agent.is_connected, "the agent to connect")
