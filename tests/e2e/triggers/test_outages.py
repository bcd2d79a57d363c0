"""A remote that is silent or busy holds up only those who need it."""

import contextlib
import os
import re
import select
import socket
from pathlib import Path

import pytest
from lfs_host import LfsHost, with_lfs

from harness.caching import library, why
from harness.stand_in import stand_in
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

SINCE = r"since \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"


class SilentHost:
    """Accepts connections, and never answers."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=100)
        self._callers: list[socket.socket] = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"

    def callers(self) -> int:
        """The connections that are still open."""
        while select.select([self._listener], [], [], 0)[0]:
            self._callers.append(self._listener.accept()[0])
        for caller in select.select(self._callers, [], [], 0)[0]:
            if not caller.recv(1 << 16):
                self._callers.remove(caller)
                caller.close()
        return len(self._callers)

    def wait_for_callers(self, count: int) -> None:
        wait_until(lambda: self.callers() == count, f"{count} callers of {self.address}")

    def close(self) -> None:
        for one in (self._listener, *self._callers):
            one.close()


@pytest.fixture
def make_silent():
    with contextlib.ExitStack() as hosts:
        yield lambda: hosts.enter_context(contextlib.closing(SilentHost()))


def reason_of(ctl, run, job, pattern):
    def probe():
        return re.fullmatch(pattern, ctl.show(run).job(job)["reason"])

    return wait_until(probe, f"the reason of {job} to be {pattern}")[0]


def running_at(fleet, host):
    name = re.escape(host.url.removeprefix("http://"))
    series = rf'buildml_remote_calls{{remote="{name}",state="running"}} (\d+)'
    return sum(map(int, re.findall(series, fleet.server.metrics())))


def test_silent_remotes_hold_only_their_own_jobs_until_those_are_cancelled(
    fleet, agent, tmp_path, make_silent
):
    ctl, registry, git, lfs = fleet.ctl, make_silent(), make_silent(), make_silent()
    project = with_lfs(tmp_path / "project", "*.bin")
    project.write("data.bin", b"content")
    project.write(".lfsconfig", f"[lfs]\nurl = http://{lfs.address}/store\n")
    project.pipeline(f"""
        jobs:
          image:
            matrix: {{n: {list(range(200))}}}
            image: {registry.address}/builder:${{{{ matrix.n }}}}
            sources: []
            run: "true"
          checkout:
            matrix: {{n: [1, 2]}}
            checkouts: {{dep: {{repo: "http://secret@{git.address}/dep.git", ref: main}}}}
            sources: []
            run: "true"
          lfs: {{run: "true"}}
          free: {{sources: [], run: "true"}}
        """)
    project.commit()
    ctl("repo", "add", "demo", project.path, "--grant", "host_jobs=all")
    tasks = Path(f"/proc/{fleet.server.process.pid}/task")
    threads_before = len(os.listdir(tasks))
    run = ctl.start(".buildml/ci.yml", "--repo", "demo")
    ctl.wait_for_job(run, "free", "succeeded")
    for job, host in (("image[n=199]", registry), ("checkout[n=2]", git), ("lfs", lfs)):
        assert reason_of(ctl, run, job, f"waiting for {host.address} {SINCE}") in why(ctl, run, job)
    registry.wait_for_callers(8)
    git.wait_for_callers(1)
    lfs.wait_for_callers(1)
    assert len(os.listdir(tasks)) < threads_before + 40
    metrics = fleet.server.metrics()
    assert f'buildml_remote_calls{{remote="{registry.address}",state="queued"}} 192' in metrics
    assert "secret@" not in metrics and fleet.server.get("/healthz") == "ok\n"

    ctl("cancel", run, "checkout[n=1]")
    ctl("cancel", run, "lfs")
    lfs.wait_for_callers(0)
    assert git.callers() == 1
    ctl("cancel", run, "checkout[n=2]")
    git.wait_for_callers(0)

    planning = ctl.spawn("plan", ".buildml/ci.yml", "--repo", "demo", "--only", "checkout")
    git.wait_for_callers(1)
    planning.stop()
    git.wait_for_callers(0)
    ctl("cancel", run)
    registry.wait_for_callers(0)


def test_a_silent_fetch_lets_working_trees_by_and_ends_with_its_repository(
    fleet, agent, project, tmp_path
):
    ctl = fleet.ctl
    file = project.pipeline('jobs: {build: {run: "true"}}')
    commit = project.commit()
    with contextlib.closing(LfsHost(project.path.parent)) as host:
        url = f"{host.url}/{project.path.name}"
        project.git("remote", "add", "origin", url)
        ctl("repo", "add", "demo", url, "--grant", "host_jobs=all")
        arguments = (".buildml/ci.yml", "--repo", "demo", "--ref", commit)
        ctl.run(*arguments)

        def running():
            return running_at(fleet, host)

        host.open.clear()
        waiting = ctl.spawn("run", *arguments)
        wait_until(running, "the fetch to begin")
        project.write("new", "file")
        assert ctl.run(file)["repository"] == "demo"
        assert waiting.running
        host.open.set()
        assert waiting.wait().status == 0

        host.open.clear()
        ctl.spawn("trigger", "--repo", "demo", "--ref", "main")
        wait_until(running, "the event's fetch to begin")
        reason = f"waiting for {host.url.removeprefix('http://')} since"
        wait_until(lambda: reason in ctl("repo", "deliveries", "demo").text, reason)
        ctl("repo", "remove", "demo")
        wait_until(lambda: not running(), "the event's fetch to end")
        host.open.set()


def test_repositories_on_a_silent_host_leave_workers_for_the_events_of_others(
    fleet, agent, project
):
    ctl = fleet.ctl
    project.pipeline('on: push\njobs: {build: {run: "true"}}')
    project.commit()
    with contextlib.closing(LfsHost(project.path.parent)) as host:
        names = [f"a{number}" for number in range(33)]
        for name in names:
            ctl("repo", "add", name, f"{host.url}/{project.path.name}")
        ctl("repo", "add", "healthy", project.path, "--grant", "host_jobs=all")
        host.open.clear()
        for name in names:
            ctl.spawn("trigger", "--repo", name, "--ref", "main")
        wait_until(lambda: "buildml_pending_deliveries 33" in fleet.server.metrics(), "the events")
        ctl("trigger", "--repo", "healthy", "--ref", "main")
        wait_until(lambda: running_at(fleet, host) == 32, "the silent host to have its share")
        fleet.server.stop()


def test_a_pause_that_a_remote_asks_for_is_kept_by_all_its_users(fleet, project, tmp_path):
    ctl, asked = fleet.ctl, []

    def busy(path, _):
        asked.append(path)
        return (429 if path.startswith("/v2/") else 503), {"Retry-After": "600"}, b""

    with stand_in(busy) as registry, stand_in(busy) as git:
        jobs = """
            jobs:
              image: {image: "%s/%s:1", run: "true"}
              checkout: {checkouts: {dep: {repo: "http://%s/%s.git"}}, run: "true"}
            """
        other = library(tmp_path / "other")
        for name, tree in (("first", project), ("second", other)):
            file = tree.pipeline(jobs % (registry, name, git, name))
            run = ctl.start(file)
            for job, host in (("image", registry), ("checkout", git)):
                reason_of(ctl, run, job, f"waiting for {host} {SINCE}; it has asked for a pause .*")
        planned = ctl.json("plan", file, status=None)["jobs"]
        assert all("has asked for a pause until" in job["reason"] for job in planned)
        assert f"{git} has asked" in ctl("repo", "add", "x", f"http://{git}/x", status=2).error
    assert len(asked) == 2
