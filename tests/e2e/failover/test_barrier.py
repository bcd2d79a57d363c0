"""What the bucket lacks, nobody has heard of; and what anybody has heard of outlasts a takeover."""

import contextlib
import json
import os
import re
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from code_host import SETTINGS, STATUS_TOKEN, Hooks, StatusApi, outcomes, push
from publishing_kit import fetch, publications, stage, wheel
from upload_stand_in import Repository

from harness.failover import litestream_of
from harness.project import Project
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

MAIN = "refs/heads/main"


def count(server, rows):
    """Asks the server's own database, since the server answers nothing that the bucket lacks."""
    address = f"file:{server.data_dir}/buildml.db?mode=ro"
    with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
        return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def waiting(server):
    return int(re.search(r"^buildml_barrier_waiting (\d+)", server.metrics(), re.M)[1])


def test_a_takeover_undoes_nothing_that_left_the_server(make_pair, project, gate, tmp_path):
    with (
        contextlib.closing(Repository()) as repository,
        contextlib.closing(StatusApi()) as statuses,
        ThreadPoolExecutor() as threads,
    ):
        rules = {"package_repositories": [repository.settings("main")]}
        pair = make_pair(config={**SETTINGS, "publishing": rules})
        a, ctl, hooks = pair.a, pair.ctl, Hooks(pair)
        # The standby then looks for logs every 30 s, and so lacks the last ones when it takes over.
        pair.b.config["storage"]["s3"]["interval"] = "1s"
        pair.start()
        pair.join_agent(cpus=3)
        ends = tmp_path / "ends"

        # A pushed commit and a release each wait for the gate.
        pushed = Project(tmp_path / "pushed")
        check = {"run": f"echo begun; {gate.wait}; echo check | tee -a {ends}"}
        pushed.pipeline("on: push\njobs: " + json.dumps({"check": check}))
        first = pushed.commit()
        flags = ("--grant", "host_jobs=all", *statuses.flags("github"))
        hooks.register(pushed.path, *flags, status_token=STATUS_TOKEN)
        checked = outcomes(hooks.github("push", push(MAIN, first)))["ci"]
        file = stage(project, {"repository": "main"}, wheel("2.0"))
        jobs = json.loads(file.read_text().partition("jobs: ")[2])
        jobs["test"] = {"run": f"echo begun; {gate.wait}; echo test >> {ends}"}
        jobs["publish"]["needs"].append("test")
        project.pipeline("jobs: " + json.dumps(jobs))
        project.commit()
        release = ctl.start(file, "--publish")
        ctl.wait_for_log(checked, "check", "begun")
        ctl.wait_for_log(release, "test", "begun")
        wait_until(lambda: "succeeded" in ctl.show(release).states.values(), "the wheel")

        # These are answered just before the bucket stops getting commits.
        other = Project(tmp_path / "other")
        indexed = ctl.run(stage(other, {"index": "stable"}, wheel("1.0")), "--publish")
        leaked = [a.token("agent"), ctl.json("token", "create", "x", "--role", "admin")["secret"]]
        for name in "agent", "x":
            ctl("token", "revoke", name)
        (copier,) = litestream_of(a)
        os.kill(copier, signal.SIGSTOP)

        gate.open()
        wait_until(lambda: count(a, "executions WHERE state != 'ended'") == 0, "the results")
        second = pushed.commit()
        body = json.dumps(push(MAIN, second, first)).encode()
        webhook = threads.submit(hooks.post, "github", body, hooks.github_headers("push", body))
        watcher = ctl.spawn("wait", checked)
        wait_until(lambda: count(a, "runs") == 4, "the second push to start a run")
        # Two orders to forget, the status, the publish, the webhook's reply and the watcher's.
        wait_until(lambda: waiting(a) >= 6, "all to wait at the barrier")
        assert watcher.running and not webhook.done()
        assert not repository.uploads
        assert all(json.loads(call.body)["state"] == "pending" for call in statuses.accepted)

        a.kill()
        assert isinstance(webhook.exception(), OSError)
        b = pair.wait_for_holder(pair.b)
        assert watcher.wait().status == 0
        statuses.wait_for(first, "success")
        statuses.wait_for(second, "success")
        assert [one["source"] for one in hooks.deliveries()] == ["poll", "github"]
        assert len(ctl.wait(release).job("test")["attempts"]) == 1
        assert len(repository.uploads) == 1 and repository.files == wheel("2.0")
        assert sorted(ends.read_text().split()) == ["check", "check", "test"]
        assert ctl.log(checked, "check") == "begun\ncheck\n"

        (published,) = publications(indexed)
        served = fetch(f"http://{b.http_address}{published['location']}", b.token())
        assert served.status in (200, 302)
        for token in leaked:
            refused = ctl("token", "whoami", env={"BUILDML_TOKEN": token}, status=3)
            assert "has been revoked" in refused.error
        # Run 4 was lost, and the restore of an old backup would have been logged.
        assert [run["id"] for run in ctl.json("ls")] == [1004, 3, 2, 1]
        assert "older than" not in b.process.error
        ctl("admin", "check")


@pytest.mark.skipif(not os.environ.get("BUILDML_LONG_TESTS"), reason="a long test")
def test_an_outage_of_the_bucket_refuses_calls_and_loses_no_order(make_pair, project, gate):
    pair = make_pair(lease="50s")
    a, ctl = pair.a, pair.ctl
    pair.start()
    pair.join_agent()
    jobs = {
        "first": {"run": gate.wait},
        "then": {"needs": ["first"], "run": "true"},
    }
    run = ctl.start(project.pipeline("jobs: " + json.dumps(jobs)))
    ctl.wait_for_script(run, "first")
    a.valve.shut_after(0)
    gate.open()
    wait_until(lambda: count(a, "executions") == 2, "the second job to be placed")

    creation = ctl.spawn("token", "create", "x", "--role", "admin")
    page = fetch(f"http://{a.http_address}/whl/stable/", a.token())
    assert page.status == 503 and b"may or may not last" in page.body
    assert "may or may not last" in creation.wait().error
    assert a.get("/healthz") == "ok\n"
    a.valve.open()
    wait_until(lambda: waiting(a) == 0, "the orders to pass")
    assert len(ctl.wait(run).job("then")["attempts"]) == 1
    assert pair.wait_for_holder() is a
