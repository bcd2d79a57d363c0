"""An idle host helps a job with `compile: {hosts: N}`, and gives way to other jobs."""

from compile_kit import compiling_job, hits_and_misses, write_jobs, write_units

from harness.waiting import wait_until


def test_a_helper_splits_a_build_and_gives_way_to_a_job(fleet, ctl, project, make_gate, tmp_path):
    agents = {name: fleet.add_agent(name, cpus=1) for name in ("first", "second")}
    restarted, finish = make_gate(), make_gate()
    ctl("secret", "set", "TOKEN", stdin=b"a-token-of-some-length")
    write_units(project, "one", "two")
    # A host compiles one unit at a time, and neither unit ends until both have begun.
    begun = tmp_path / "begun"
    project.write(
        "tools/as",
        f"""#!/bin/sh
        case "$*" in *" -o "*)
          echo >>{begun}; until [ "$(wc -l <{begun})" -ge 2 ]; do sleep 0.02; done
        esac
        exec /usr/bin/as "$@"
        """,
    ).chmod(0o755)
    script = f"""gcc -B tools/ -c one.c & gcc -B tools/ -c two.c; wait $!
        echo "helper=${{BUILDML_HELPER:-0}}" >>"$BUILDML_OUTPUT"
        echo "compiled with ${{TOKEN:+the secret}}."
        {restarted.wait}; echo "after the restart"
        {finish.wait}"""
    job = compiling_job(script, compile={"hosts": 2}, secrets=["TOKEN"], outputs=["*.o"])
    run = ctl.start(write_jobs(project, build=job))

    def helpers():
        return ctl.show(run).attempt("build")["helpers"]

    def wait_for_helper(name, line):
        def has_line():
            return line in ctl("logs", run, "build", "--helper", name).text.splitlines()

        wait_until(has_line, f"the helper to print {line!r}")

    ctl.wait_for_log(run, "build", "compiled with the secret.")
    (helper,) = helpers()
    wait_for_helper(helper["id"], "compiled with .")
    assert ctl.agents()[helper["agent"]]["jobs"] == ["build (helper)"]
    assert "no helper" in ctl("logs", run, "build", "--helper", "third", status=2).error

    fleet.server.stop()
    fleet.server.start()
    for agent in agents.values():
        wait_until(agent.is_connected, "the agent to reconnect")
    restarted.open()
    wait_for_helper(helper["agent"], "after the restart")

    other = ctl.run(project.pipeline("jobs: {other: {run: 'true'}}", "other"))
    assert other.attempt("other")["agent"] == helper["agent"]
    displaced = helpers()[0]["outcome"]
    assert displaced["message"] == "it gave way to a job"
    assert (displaced["compile"]["hits"], displaced["compile"]["misses"]) == (1, 1)
    wait_until(lambda: len(helpers()) == 2, "the idle host to help again")

    finish.open()
    ended = ctl.wait(run)
    assert len(ended.job("build")["attempts"]) == 1
    assert ended.job("build")["values"] == {"helper": "0"}
    assert [file["path"] for file in ended.job("build")["outputs"]] == ["one.o", "two.o"]
    assert hits_and_misses(ended, "build") == (1, 1)
    assert begun.read_text() == "\n\n"

    wait_until(lambda: not any(one["jobs"] for one in ctl.agents().values()), "the helper to end")
    assert list(fleet.server.data_dir.glob(f"logs/*/{helper['id']}*"))
    fleet.server.stop()
    fleet.server.config = {"retention": {"max_size": "1B"}}
    fleet.server.start()
    ctl("cache", "prune")
    assert not list(fleet.server.data_dir.glob("logs/*/*"))
