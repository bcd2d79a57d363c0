"""Jobs that wait for a person, and the role that answers them."""

import json

import pytest
from publishing_kit import stage, wheel

from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only


def token(ctl, name, role="release", *flags):
    return {"BUILDML_TOKEN": ctl.json("token", "create", name, "--role", role, *flags)["secret"]}


def wait_for_question(ctl, run, jobs=1):
    def probe():
        shown = ctl.show(run)
        assert shown["state"] == "running", shown
        return shown if shown["counts"]["awaiting_approval"] == jobs else None

    return wait_until(probe, f"{jobs} jobs to wait for approval")


def internals(ctl, *arguments):
    statements = ctl.json("provenance", *arguments)["statements"]
    return [one["predicate"]["buildDefinition"]["internalParameters"] for one in statements]


def test_a_gate_and_a_call_wait_for_the_people_named(fleet, agent, ctl, project):
    inner = "jobs: {one: {run: 'true'}, two: {if: always(), run: 'true'}}"
    project.write(".buildml/inner.yml", f"version: 1\n{inner}")
    file = project.pipeline("""
        jobs:
          gate: {approval: {by: [alice], timeout: 24h}}
          build: {needs: [gate], run: echo $RANDOM$RANDOM > out, outputs: [out]}
          call: {uses: ./inner.yml, approval: true}
          late: {approval: {timeout: 1ms}, allow_failure: true}
          after-late: {needs: [late], run: 'true'}
    """)
    alice, bob, dev = token(ctl, "alice"), token(ctl, "bob"), token(ctl, "dev", "submit")
    assert "it needs approval, required by the pipeline" in ctl("plan", file).text
    run = ctl.start(file)
    ctl.wait_for_job(run, "late", "failed")
    asked = wait_for_question(ctl, run, 2).job("gate")["approval"]
    assert f"buildctl-ml approve {run} gate" in ctl("show", run).text
    assert "waiting for approval by alice, until" in ctl("why", run, "gate").text
    assert "buildml_jobs_awaiting_approval 2" in fleet.server.metrics()
    assert "needs approval" in fleet.server.get(f"/runs/{run}", fleet.server.token())

    fleet.server.kill()
    fleet.server.start()
    assert ctl.show(run).job("gate")["approval"] == asked
    assert "role submit" in ctl("approve", run, "gate", env=dev, status=3).error
    for other in (bob, None):
        assert "only alice" in ctl("approve", run, "gate", env=other, status=3).error
    assert "these do: gate" in ctl("approve", run, "build", env=alice, status=2).error
    ctl("approve", run, "gate", "-m", "notes are ready", env=alice)
    assert "rejected call/.approval" in ctl("reject", run, "call", "-m", "not today", env=bob).text
    ended = ctl.wait(run, status=1)
    assert ended.job("call/.approval")["reason"] == "rejected by bob: not today"
    assert {name for name, state in ended.states.items() if state == "skipped"} == {
        *("call/one", "call/two", "after-late")
    }
    tries = ctl.json("audit", "--action", "ApproveJob")
    assert [entry["actor"] for entry in tries] == ["alice", "alice", "admin", "bob", "dev"]
    assert all(json.loads(entry["detail"])["run_id"] == str(run) for entry in tries)

    # A retry asks again, and leaves the statement of the first build as it was.
    digest = "sha256:" + ended.job("build")["outputs"][0]["sha256"]
    (first,) = internals(ctl, "verify", digest, "--unprotected")
    (approval,) = first["approvals"]
    assert (approval["job"], approval["approver"]) == ("gate", "alice")
    ctl("retry", run, "gate", "--detach")
    wait_for_question(ctl, run)
    ctl("approve", run, "gate", "-m", "again", env=alice)
    ctl.wait(run, status=1)
    assert internals(ctl, "verify", digest, "--unprotected") == [first]
    assert internals(ctl, "get", run, "build")[0]["approvals"][0]["comment"] == "again"


def test_allow_failure_lets_nothing_past_a_gate_that_could_not_ask(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          pick: {run: 'true'}
          gate:
            needs: [pick]
            approval: {by: "${{ needs.pick.outputs.who }}"}
            allow_failure: true
          deploy: {needs: [gate], run: 'true'}
    """)
    run = ctl.run(file)
    assert run.states == {"pick": "succeeded", "gate": "failed", "deploy": "skipped"}
    assert "names nobody" in run.job("gate")["reason"]


def test_computed_calls_ask_for_the_secrets_of_their_steps(make_fleet, project):
    fleet = make_fleet({"approvals": [{"secrets": ["SIGN*"]}]})
    fleet.add_agent()
    ctl = fleet.ctl
    ctl("secret", "set", "SIGNING_KEY", stdin=b"a value")
    inner = "jobs: {sign: {steps: [{run: 'true', env: {KEY: '${{ secrets.SIGNING_KEY }}'}}]}}"
    project.write(".buildml/inner.yml", f"version: 1\n{inner}")
    file = project.pipeline("""
        jobs:
          pick:
            run: echo 'n=[1, 2]' >> $BUILDML_OUTPUT
          call:
            needs: [pick]
            matrix: {n: "${{ fromJSON(needs.pick.outputs.n) }}"}
            uses: ./inner.yml
            approval: true
    """)
    run = ctl.start(file)
    for job in (".approval", "sign"):
        wait_for_question(ctl, run, 2)
        approved = ctl.json("approve", run, "call")["jobs"]
        assert approved == [f"call[n=1]/{job}", f"call[n=2]/{job}"]
    ctl.wait(run)


def test_the_settings_guard_an_index_against_pipelines_and_promotions(make_fleet, project):
    fleet = make_fleet({"approvals": [{"indexes": ["release/*"], "by": ["alice"]}]})
    fleet.add_agent()
    ctl = fleet.ctl
    file = stage(project, {"index": "release/test"}, wheel("1"), wheel("1", "linux_x86_64"))
    ctl("repo", "add", "demo", project.path, "--grant=publish=all", "--grant=host_jobs=all")
    alice, bob = (token(ctl, name, "release", "--repo", "demo") for name in ("alice", "bob"))
    ctl.run(file)  # A dry run writes nothing, and so asks nobody.

    run = ctl.start(".buildml/ci.yml", "--repo", "demo")
    digest = wait_for_question(ctl, run, 2).job("build[cell=0]")["outputs"][0]["sha256"]
    why = ctl("why", run, "publish[cell=0]").text
    assert "the server's settings for the index release/test" in why
    assert digest in why
    ctl("approve", run, "publish[cell=0]", env=alice)
    assert ctl.json("index", "ls") == []
    ctl("approve", run, "publish", env=alice)
    ctl.wait(run)
    (published,) = [
        one for one in internals(ctl, "verify", f"sha256:{digest}") if "approvals" in one
    ]
    assert (published["built"], published["destination"]) == (False, "index:release/test")
    assert published["approvals"][0]["approver"] == "alice"

    ctl("index", "create", "release/final", "--repo", "demo")
    promote = ("index", "promote", "release/test", "release/final", "--run", run)
    assert "only alice" in ctl(*promote, env=bob, status=3).error
    ctl(*promote, env=alice)
    ctl("index", "yank", "release/final", "--run", run, env=bob)
    assert [file["yanked"] for file in ctl.json("index", "show", "release/final")] == [True, True]


def test_the_settings_guard_a_secret(make_fleet, project, gate):
    fleet = make_fleet({"approvals": [{"secrets": ["SIGNING_KEY"]}]})
    fleet.add_agent()
    ctl = fleet.ctl
    file = project.pipeline(f"""
        jobs:
          sign:
            approval: false
            cache: true
            secrets: [SIGNING_KEY]
            run: {gate.wait}; echo signed > out
            outputs: [out]
    """)
    project.commit()
    ctl("repo", "add", "demo", project.path, "--grant=host_jobs=all")
    set_secret = ("secret", "set", "SIGNING_KEY", "--repo", "demo", "--unprotected")
    ctl(*set_secret, stdin=b"first value")
    dev = token(ctl, "dev", "submit")
    run = int(ctl("run", file, "--detach", env=dev).text)
    wait_for_question(ctl, run)

    ctl(*set_secret, stdin=b"second value")
    seen = ("--subject", ctl("why", run, "sign").text.split("--subject ")[1].split()[0])
    ctl("approve", run, "sign", *seen)
    assert "has changed since it was approved" in wait_for_question(ctl, run).job("sign")["reason"]
    assert "the subject of sign is not" in ctl("approve", run, "sign", *seen, status=2).error
    ctl("approve", run, "sign")
    ctl.wait_for_script(run, "sign")
    assert "only an admin may enter it" in ctl("shell", run, "sign", env=dev, status=3).error
    gate.open()
    ctl.wait(run)

    again = int(ctl("run", file, "--detach", env=dev).text)
    wait_for_question(ctl, again)
    ctl("approve", again, "sign", "-m", "from the cache")
    assert ctl.wait(again).job("sign")["cached"]
    built, reused = internals(ctl, "get", again)
    assert (built["runId"], reused["runId"], reused["built"]) == (run, again, False)
    assert reused["approvals"][0]["comment"] == "from the cache"
