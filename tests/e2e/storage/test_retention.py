"""The retention of history, and of what is in the mirrors."""

import hashlib
import shutil

import pytest

from harness.project import Project
from harness.tools import execute
from harness.waiting import wait_until
from publishing.publishing_kit import fetch, publications, stage, wheel

pytestmark = pytest.mark.host_jobs_only

KEEP_NOTHING = {"max_age": "1ms", "history": "1ms", "audit": "1ms"}
DAY = 24 * 3600


def restart(fleet, retention):
    fleet.server.stop()
    fleet.server.config = {"retention": retention}
    fleet.server.start()


def mirror_of(fleet, name):
    return fleet.server.data_dir / "git" / hashlib.sha256(name.encode()).hexdigest()[:32]


def test_old_runs_go_and_a_release_keeps_its_provenance(fleet, agent, ctl, project, tmp_path):
    stage(project, {"index": "stable"}, wheel("1"))
    ctl("repo", "add", "app", project.path, "--grant", "host_jobs=protected")
    ctl("index", "create", "stable", "--repo", "app")
    release = (".buildml/ci.yml", "--repo", "app", "--ref", "main", "--publish")
    first = ctl.run(*release)
    (published,) = publications(first)
    verify = ("provenance", "verify", f"sha256:{published['sha256']}", "-o")
    ctl(*verify, tmp_path / "before")
    other = Project(tmp_path / "other")
    tree = ctl.run(other.pipeline("jobs: {build: {run: echo built}}"))

    preview = ctl.json("admin", "retention", "--history", "1ms")
    assert (preview["history"], preview["audit"]) == (90 * DAY, 365 * DAY)
    assert (preview["runs"], preview["runs_with_files"], preview["kept_runs"]) == (0, 2, 2)
    restart(fleet, {"max_age": "1ms"})
    assert ctl.json("cache", "prune")["deleted_runs"] == 0
    shown = ctl("admin", "retention", "--history", "1ms").text
    assert "2 runs, with 3 jobs" in shown
    assert "1 git mirror " in shown
    assert len(ctl.json("ls")) == 2

    restart(fleet, KEEP_NOTHING)
    pruned = ctl.json("cache", "prune")
    assert (pruned["deleted_runs"], pruned["deleted_mirrors"]) == (2, 1)
    assert pruned["deleted_audit_entries"] > 0
    assert mirror_of(fleet, "app").exists()
    assert not mirror_of(fleet, tree["repository"]).exists()
    assert ctl.json("ls") == []
    gone = f"run {first.id} was deleted by retention"
    for command in (["show"], ["retry"], ["watch"], ["logs"], ["why"], ["provenance", "get"]):
        job = ["build"] if command[0] in ("logs", "why") else []
        assert gone in ctl(*command, first.id, *job, status=2).error
    origin = f"http://{fleet.server.http_address}"
    page = fetch(f"{origin}/runs/{first.id}")
    assert (page.status, gone in page.body.decode()) == (404, True)

    ctl(*verify, tmp_path / "after")
    assert (tmp_path / "after").read_text() == (tmp_path / "before").read_text()
    assert fetch(origin + published["location"], fleet.server.token()).status == 200
    assert ctl.json("admin", "check")["problems"] == []
    restart(fleet, {})
    again = ctl.run(*release)
    assert (again.id, again["number"]) == (tree.id + 1, first["number"] + 1)


@pytest.mark.parametrize("cause", ["a restore", "a longer age"])
def test_history_is_not_deleted_unasked_after(cause, fleet, ctl, tmp_path):
    server = fleet.server
    if cause == "a restore":
        ctl("admin", "backup", tmp_path / "backup")
        server.stop()
        shutil.rmtree(server.data_dir)
        ctl("admin", "restore", tmp_path / "backup", "--data-dir", server.data_dir, "--keep-tokens")
        server.start()
    else:
        restart(fleet, {"history": "91d"})
        restart(fleet, {})
    preview = ctl.json("admin", "retention")
    assert (preview["history"], preview["audit"], preview["keeps_by_default"]) == (0, 0, True)
    assert "retention.history" in ctl("admin", "retention").text
    assert "until retention.history is set" in server.process.error


def test_expired_tokens_and_gone_agents_are_forgotten(make_fleet):
    fleet = make_fleet({"retention": {"history": "200ms", "interval": "100ms"}})
    ctl = fleet.ctl
    fleet.add_agent("stays")
    fleet.add_agent("leaves").stop()
    ctl("token", "create", "brief", "--role", "read", "--expires", "1ms")
    ctl("token", "create", "lasting", "--role", "read")
    wait_until(lambda: [agent["name"] for agent in ctl.json("agents")] == ["stays"], "one agent")
    left = {"admin", "agent", "agent/stays", "lasting"}
    wait_until(lambda: {token["name"] for token in ctl.json("token", "ls")} == left, "the tokens")


def test_built_commits_lose_their_refs_and_stay(fleet, agent, ctl, project):
    run = ctl.run(project.pipeline("jobs: {build: {run: cat .buildml/ci.yml}}"))
    mirror = mirror_of(fleet, run["repository"])
    git = ["git", "--git-dir", mirror]
    commit = "commit refs/buildml/{0}\ncommitter A <a@example.com> {0} +0000\ndata 0\n\n"
    fleet.server.stop()
    stream = "".join(commit.format(4_000_000_000 + number) for number in range(300))
    execute([*git, "fast-import", "--quiet"], stdin=stream.encode())
    fleet.server.config = {"retention": {"history": "0"}}
    fleet.server.start()
    wait_until(lambda: len(execute([*git, "for-each-ref"]).text.splitlines()) == 17, "the fold")
    execute([*git, "gc", "--quiet", "--prune=now"])

    agent.stop()
    fleet.add_agent("without-a-mirror")
    ctl("retry", run.id, "build")
    assert ctl.wait(run.id).states == {"build": "succeeded"}
