"""Keys that rest on something outside the repository: submodules, checkouts and images."""

import contextlib
import http.server
import json
import threading
import urllib.parse

import pytest

from harness.caching import (
    QUICK_RETRIES,
    add_submodule,
    built,
    library,
    pin_submodule,
    planned,
    register,
    why,
)
from harness.engines import BUSYBOX
from harness.stand_in import stand_in


def in_image(project, image, more=""):
    return project.pipeline(f"""
        jobs:
          build:
            image: {image}
            sources: []
            run: echo "flavour $FLAVOUR"
            {more}
        """)


def test_a_submodule_bump_rebuilds_the_jobs_that_can_see_it(agent, ctl, project, tmp_path):
    inner = library(tmp_path / "inner", deep="nested")
    vendor = library(tmp_path / "vendor", code="one", docs="one")
    add_submodule(vendor, inner.path, "inner")
    vendor.commit()
    add_submodule(project, "../vendor", "vendor")
    project.pipeline("""
        x-job: &job {cache: true, submodules: recursive}
        jobs:
          whole: {<<: *job, run: "cat vendor/code vendor/inner/deep"}
          folder: {<<: *job, sources: [vendor/], run: "cat vendor/code vendor/inner/deep"}
          code: {<<: *job, sources: [vendor/code], run: "echo holds $(find . -type f)"}
          apart: {<<: *job, sources: [.buildml/], run: "test ! -e vendor"}
          without: {cache: true, run: "test ! -e vendor/code"}
        """)
    arguments = register(ctl, project)
    first = ctl.run(*arguments)
    assert "onenested" in ctl.log(first.id, "whole")
    assert "onenested" in ctl.log(first.id, "folder")
    assert "holds ./vendor/code\n" in ctl.log(first.id, "code")
    assert built(ctl.run(project.path / ".buildml/ci.yml")) == set()

    vendor.write("docs", "two")
    pin_submodule(project, "vendor", vendor.commit())
    run = ctl.run(*arguments)
    assert built(run) == {"whole", "folder", "without"}
    assert "source vendor moved from commit" in why(ctl, run.id, "folder")

    vendor.write("code", "two")
    pin_submodule(project, "vendor", vendor.commit())
    run = ctl.run(*arguments, "--only", "code")
    assert built(run) == {"code"}
    assert "source vendor/code changed" in why(ctl, run.id, "code")


@pytest.mark.parametrize("by", ["name", "url"])
def test_a_checkout_is_keyed_by_its_commit(agent, ctl, project, tmp_path, by):
    tools = library(tmp_path / "tools", version="one")
    ctl("repo", "add", "tools", tools.path)
    file = project.pipeline(f"""
        jobs:
          build:
            cache: true
            sources: []
            checkouts:
              tools: {{repo: {"tools" if by == "name" else tools.path}, path: third/tools}}
              unwanted: {{repo: absent, if: false}}
            run: echo "tools $(cat third/tools/version)"
        """)
    assert "tools one" in ctl.log(ctl.run(file).id, "build")
    assert built(ctl.run(file)) == set()
    tools.write("version", "two")
    tools.commit()
    run = ctl.run(file)
    assert "tools two" in ctl.log(run.id, "build")
    assert "checkout third/tools changed" in why(ctl, run.id, "build")


def test_a_git_remote_that_is_down_is_never_guessed_at(make_fleet, project, tmp_path):
    fleet = make_fleet(QUICK_RETRIES)
    fleet.add_agent()
    ctl, tools = fleet.ctl, library(tmp_path / "tools", version="one")
    project.pipeline(f"""
        jobs:
          build:
            cache: true
            checkouts: {{tools: {{repo: {tools.path}, ref: main}}}}
            run: "true"
        """)
    arguments = register(ctl, project)
    ctl.run(*arguments)

    away = tools.path.rename(tmp_path / "away")
    run = ctl.run(*arguments, status=1)
    job = run.job("build")
    assert (job["failure"], job["key"]) == ("setup", "")
    assert f"cannot fetch from {tools.path}" in job["reason"]
    assert "tried 3 times" in job["reason"]
    away.rename(tools.path)
    assert ctl.json("retry", run.id)["jobs"][0]["cached"]

    project.path.rename(away)
    assert "tried 3 times" in ctl("run", *arguments, status=2).error
    assert len(ctl.json("ls")) == 2


def test_a_moved_tag_in_a_registry_is_a_miss(make_fleet, project, registry):
    fleet = make_fleet(QUICK_RETRIES)
    agent, ctl = fleet.add_agent(), fleet.ctl
    file = in_image(project, registry.push("builder:1", "old"))
    assert "flavour old" in ctl.log(ctl.run(file).id, "build")
    registry.push("builder:1", "new")
    run = ctl.run(file)
    assert "flavour new" in ctl.log(run.id, "build")
    assert "image changed from sha256:" in why(ctl, run.id, "build")

    agent.stop()
    assert built(ctl.run(file)) == set()

    registry.stop()
    job = ctl.run(file, status=1).job("build")
    assert (job["failure"], job["key"]) == ("setup", "")
    assert registry.address in job["reason"]
    assert "tried 3 times" in job["reason"]


@pytest.mark.parametrize("status", [401, 403])
def test_a_registry_that_refuses_is_not_replaced_by_an_agents_copy(
    agent, ctl, project, images, status
):
    answer = [status]
    with stand_in(lambda *_: (answer[0], {}, b"")) as host:
        file = in_image(project, images.make("old", f"{host}/builder:1"))
        job = ctl.run(file, status=1).job("build")
        assert (job["attempts"], f"HTTP {status}" in job["reason"]) == ([], True)
        # An image that was never pushed is found on the agents.
        answer[0] = 404
        assert "flavour old" in ctl.log(ctl.run(file).id, "build")


def test_an_image_only_on_agents_is_keyed_by_its_id(agent, ctl, project, images):
    image = images.make("old")
    ctl.run(in_image(project, image))
    changed = in_image(project, image, "container: {workdir: /src}")
    assert "container.workdir was added" in planned(ctl, changed)
    assert "cache: false" in planned(ctl, in_image(project, image, "cache: false"))

    file = in_image(project, image)
    images.make("new", image)
    run = ctl.run(file)
    assert "flavour new" in ctl.log(run.id, "build")
    assert "image changed from sha256:" in why(ctl, run.id, "build")
    agent.stop()
    assert built(ctl.run(file)) == set()


def test_an_image_that_an_earlier_job_makes_is_found(agent, ctl, project, images, gate):
    image = "localhost/buildml-test-" + project.commit(str(project.path))[:12]
    file = project.pipeline(f"""
        jobs:
          other: {{image: {BUSYBOX}, run: "true"}}
          prepare:
            needs: [other]
            run: {gate.wait}
          build:
            needs: [prepare]
            image: {image}
            run: echo "flavour $FLAVOUR"
        """)
    run = ctl.start(file)
    ctl.wait_for_job(run, "prepare", "running")
    images.make("late", image)
    gate.open()
    assert "flavour late" in ctl.log(ctl.wait(run).id, "build")


class TokenRegistry(http.server.BaseHTTPRequestHandler):
    """Fails once, and then gives a digest to whoever brings a token for the right scope."""

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.server.asked += 1
        realm = f"http://127.0.0.1:{self.server.server_port}/token"
        if self.server.asked == 1:
            self.reply(503)
        elif self.headers["Authorization"] == "Bearer stand-in.repository:team/builder:pull":
            self.reply(200, [("Docker-Content-Digest", self.server.digest)])
        else:
            self.reply(401, [("WWW-Authenticate", f'Bearer realm="{realm}",service="stand-in"')])

    def do_GET(self):
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        self.reply(200, body=json.dumps({"token": f"{query['service']}.{query['scope']}"}).encode())


def test_a_registry_that_falters_and_wants_a_token_gives_the_digest(make_fleet, project):
    ctl = make_fleet(QUICK_RETRIES).ctl
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), TokenRegistry))
        server.asked, server.digest = 0, "sha256:" + "a" * 64
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        name = f"127.0.0.1:{server.server_port}/team/builder"
        (by_tag,) = ctl.json("plan", in_image(project, f"{name}:1"))["jobs"]
        (by_digest,) = ctl.json("plan", in_image(project, f"{name}@{server.digest}"))["jobs"]
    assert by_tag["key"] == by_digest["key"] != ""
    assert server.asked == 3


def test_a_run_keeps_its_pins_through_a_restart(fleet, agent, project, registry, gate, tmp_path):
    ctl, tools = fleet.ctl, library(tmp_path / "tools", version="old")
    file = project.pipeline(f"""
        x-look: &look
          image: {registry.push("builder:1", "old")}
          checkouts: {{tools: {{repo: {tools.path}}}}}
          cache: false
          env: {{DATE: "${{{{ date('%s') }}}}"}}
          run: echo "saw $FLAVOUR $(cat tools/version) at $DATE"
        jobs:
          before: *look
          hold:
            needs: [before]
            run: {gate.wait}
          after: {{<<: *look, needs: [hold]}}
        """)
    run = ctl.start(file)
    ctl.wait_for_job(run, "hold", "running")
    fleet.server.kill()
    registry.push("builder:1", "new")
    tools.write("version", "new")
    tools.commit()
    fleet.server.start()
    gate.open()
    ctl.wait(run)
    (saw,) = (line for line in ctl.log(run, "before").splitlines() if line.startswith("saw "))
    assert saw.startswith("saw old old at ")
    assert saw in ctl.log(run, "after").splitlines()
