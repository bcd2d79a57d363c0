"""Source from code hosts: Git LFS, the ways in which a host fails, and what a fork may reach."""

import base64
import contextlib
import hashlib
import json
import shlex

import pytest
from code_host import GIT_TOKEN, REPO
from lfs_host import LfsHost, with_lfs

from harness.caching import add_submodule, built, library, planned, why
from harness.files import bytes_under
from harness.project import Project

MAIN = (".buildml/ci.yml", "--repo", REPO)
FORK = (*MAIN, "--ref", "refs/pull/1/head")
HOST_JOBS = ("--grant", "host_jobs=all")
# For the image below. Setting more fork hosts replaces the list, so it is given each time.
FORK_FLAGS = ("--fork-builds", "--fork-host", "localhost")
# Planning fetches the source, and has no registry to ask about a digest.
PLANNED_ONLY = f'image: "localhost/absent@sha256:{"a" * 64}", run: "true"'


@pytest.fixture
def make_host(tmp_path):
    with contextlib.ExitStack() as hosts:
        yield lambda: hosts.enter_context(contextlib.closing(LfsHost(tmp_path)))


def stored(project, content):
    """The file in which git-lfs keeps `content`."""
    oid = hashlib.sha256(content).hexdigest()
    return project.path / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid


def refusal(ctl, *arguments):
    """Why the pipeline's only job cannot start, or None if its source can be had."""
    verdict, reason = planned(ctl, *arguments).split(": ", 1)
    return None if verdict in ("no_agent", "build") else reason


def open_pull_request(project):
    project.git("update-ref", "refs/pull/1/head", project.commit())


def test_lfs_files_come_through_the_server(fleet, agent, hooks, make_host, tmp_path):
    ctl, home, storage = fleet.ctl, make_host(), make_host()
    home.storage = storage.url
    project = with_lfs(tmp_path / "private-main", "*.bin")
    project.write("kernels/a.bin", b"first kernel")
    project.write("data.bin", b"test data")
    project.pipeline("""
        jobs:
          some: {cache: true, sources: [kernels/], run: "echo holds $(cat kernels/a.bin) *"}
          whole: {cache: true, run: "echo holds $(cat data.bin) $(git describe --always --dirty)"}
        """)
    commit = project.commit()
    hooks.register(f"{home.url}/private-main", *HOST_JOBS, git_token=GIT_TOKEN)

    run = ctl.run(*MAIN, "--only", "some")
    assert "holds first kernel kernels\n" in ctl.log(run.id, "some")
    assert len(storage.downloads()) == 1
    run = ctl.run(*MAIN)
    assert f"holds test data {commit[:7]}\n" in ctl.log(run.id, "whole")
    assert (built(run), len(storage.downloads())) == ({"whole"}, 2)

    project.write("kernels/a.bin", b"second kernel")
    project.commit()
    run = ctl.run(*MAIN)
    assert "holds second kernel" in ctl.log(run.id, "some")
    # A result that was built from the pointer lacks this part of the key.
    assert "the content of LFS and verbatim files changed" in why(ctl, run.id, "some")
    assert len(storage.downloads()) == 3
    assert not any("authorization" in call.headers for call in storage.calls)
    written = bytes_under(agent.folder)
    assert GIT_TOKEN.encode() not in written
    assert base64.b64encode(f"x-access-token:{GIT_TOKEN}".encode()) not in written
    ctl("admin", "check")


def test_an_lfs_file_that_cannot_be_had_fails_its_job_by_name(ctl, hooks, make_host, tmp_path):
    home = make_host()
    project = with_lfs(tmp_path / "main", "*.bin")
    project.write("k.bin", b"kernel")
    project.pipeline(f"jobs: {{build: {{{PLANNED_ONLY}}}}}")
    project.commit()
    hooks.register(f"{home.url}/main")
    content = stored(project, b"kernel")

    content.unlink()
    job = ctl.run(*MAIN, status=1).job("build")
    assert job["failure"] == "setup"
    assert f"the Git LFS file k.bin ({content.name[:12]})" in job["reason"]
    assert "has it been pushed?" in job["reason"]
    for damaged in (b"kernal", b"kernel and more"):
        content.write_bytes(damaged)
        assert "does not match its pointer" in refusal(ctl, *MAIN)
    content.write_bytes(b"kernel")
    home.fail_with = 403
    assert refusal(ctl, *MAIN).endswith("the LFS server refused access (403)")
    home.fail_with = 503
    assert refusal(ctl, *MAIN).endswith("is down or busy (503) (tried 2 times)")
    home.fail_with = None
    assert refusal(ctl, *MAIN) is None


def test_lfsconfig_names_the_server_and_gains_no_login(ctl, hooks, make_host, tmp_path):
    home = make_host()
    store = with_lfs(tmp_path / "private-store", "*.bin")
    store.write("k.bin", b"kernel")
    store.commit()
    project = library(tmp_path / "private-main")
    project.write(".gitattributes", "*.bin filter=lfs\n")
    project.write("k.bin", store.git("show", "HEAD:k.bin") + "\n")
    project.write(".lfsconfig", f"[lfs]\nurl = {home.url}/private-store.git/info/lfs\n")
    project.pipeline(f"on: push\njobs: {{build: {{{PLANNED_ONLY}}}}}")
    project.commit()
    hooks.register(f"{home.url}/private-main", git_token=GIT_TOKEN)

    (run,) = ctl.json("trigger", "--repo", REPO, "--ref", "main", status=1)["runs"]
    assert "refused access (401: Credentials needed)" in run["jobs"][0]["reason"]
    ctl("repo", "set", REPO, "--may-check-out", f"{home.url}/private-store")
    assert refusal(ctl, *MAIN) is None

    project.write(".lfsconfig", f"[lfs]\nurl = file://{store.path}\n")
    project.commit()
    assert "may not name a folder on the server" in refusal(ctl, *MAIN)


def test_an_ssh_remote_says_where_its_lfs_server_is(make_fleet, make_host, tmp_path, monkeypatch):
    host = make_host()
    project = with_lfs(tmp_path / "private-main", "*.bin")
    project.write("k.bin", b"kernel")
    project.pipeline(f"jobs: {{build: {{{PLANNED_ONLY}}}}}")
    project.commit()
    login = base64.b64encode(f"git:{GIT_TOKEN}".encode()).decode()
    answer = {
        "href": f"{host.url}/private-main.git/info/lfs",
        "header": {"Authorization": f"Basic {login}"},
    }
    # Stands for ssh and the account behind it: runs the last argument here.
    tools = Project(tmp_path / "tools")
    tools.write("ssh", '#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n').chmod(0o755)
    tools.write(
        "git-lfs-authenticate",
        f'#!/bin/sh\ntest "$*" = "{project.path} download" &&'
        f" echo {shlex.quote(json.dumps(answer))}\n",
    ).chmod(0o755)
    monkeypatch.setenv("PATH", str(tools.path), prepend=":")
    ctl = make_fleet({}).ctl
    ctl("repo", "add", REPO, f"ssh://git@localhost{project.path}")
    assert refusal(ctl, *MAIN) is None
    assert len(host.downloads()) == 1


def test_a_repository_that_is_gone_is_not_taken_for_down(ctl, hooks, make_host, tmp_path):
    home = make_host()
    project = library(tmp_path / "main")
    hooks.register(f"{home.url}/main")
    project.path.rename(tmp_path / "deleted")
    said = ctl("plan", *MAIN, status=2).error
    assert "the repository is gone" in said
    assert "tried" not in said

    for status, words in [(403, "returned error: 403\n"), (503, "503 (tried 2 times)")]:
        home.answer = lambda method, call, status=status: (status, {}, b"")
        assert words in ctl("plan", *MAIN, status=2).error


def test_a_fork_checks_out_only_from_its_forge_and_listed_hosts(ctl, hooks, make_host, tmp_path):
    home, other = make_host(), make_host()
    address = other.url.removeprefix("http://")
    allow = f"buildctl-ml repo set {REPO} --fork-host {address}"
    library(tmp_path / "dep", name="dep")
    project = library(tmp_path / "main")
    hooks.register(f"{home.url}/main", *FORK_FLAGS)
    home.moved = {"renamed": f"{home.url}/dep", "emigrated": f"{other.url}/dep"}

    def checking_out(url):
        project.pipeline(f'jobs: {{a: {{{PLANNED_ONLY}, checkouts: {{c: {{repo: "{url}"}}}}}}}}')
        open_pull_request(project)
        return refusal(ctl, *FORK)

    assert checking_out(f"{home.url}/dep") is None
    assert checking_out(f"{home.url}/renamed") is None
    assert allow in checking_out(f"{other.url}/dep")
    assert allow in checking_out(f"{home.url}/emigrated")
    assert "folder on the server" in checking_out(tmp_path / "dep")

    add_submodule(project, tmp_path / "dep", "sub")
    project.git("config", "--file", ".gitmodules", "submodule.sub.url", f"{other.url}/dep")
    project.pipeline(f"jobs: {{a: {{{PLANNED_ONLY}, submodules: true}}}}")
    open_pull_request(project)
    assert allow in refusal(ctl, *FORK)
    assert not other.calls

    ctl("repo", "set", REPO, *FORK_FLAGS, "--fork-host", address)
    assert refusal(ctl, *FORK) is None
    assert checking_out(f"{home.url}/emigrated") is None


def test_a_fork_gets_lfs_files_only_from_those_hosts(ctl, hooks, make_host, tmp_path):
    home, other, third = make_host(), make_host(), make_host()
    address = other.url.removeprefix("http://")
    allow = f"buildctl-ml repo set {REPO} --fork-host {address}"
    project = with_lfs(tmp_path / "main", "*.bin")
    project.write("k.bin", b"kernel")
    project.pipeline(f"jobs: {{build: {{{PLANNED_ONLY}}}}}")
    open_pull_request(project)
    hooks.register(f"{home.url}/main", *FORK_FLAGS)

    home.storage = other.url
    assert allow in refusal(ctl, *FORK)
    home.storage = third.url
    third.moved["main"] = f"{other.url}/main"
    ctl("repo", "set", REPO, *FORK_FLAGS, "--fork-host", third.url.removeprefix("http://"))
    assert allow in refusal(ctl, *FORK)
    assert third.downloads()

    home.storage = home.url
    assert refusal(ctl, *FORK) is None
    project.write(".lfsconfig", f"[lfs]\nurl = {other.url}/main.git/info/lfs\n")
    open_pull_request(project)
    assert allow in refusal(ctl, *FORK)
    assert not other.calls

    # What a working tree has sent is not a fork's, even if the fork knows its digest.
    (project.path / ".lfsconfig").unlink()
    project.write("k.bin", b"unpublished")
    open_pull_request(project)
    stored(project, b"unpublished").unlink()
    project.git("remote", "add", "origin", f"{home.url}/main")
    assert refusal(ctl, project.path / ".buildml/ci.yml") is None
    assert "has it been pushed?" in refusal(ctl, *FORK)
