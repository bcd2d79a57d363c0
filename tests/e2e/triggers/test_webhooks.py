"""From a webhook to runs and commit statuses."""

import json
import socket
import time
import urllib.parse
import zipfile

from code_host import REPO, SECRET, STATUS_TOKEN, ZEROS, Hooks, outcomes, push, sign

from harness.engines import BUSYBOX
from harness.tools import execute, tool
from harness.waiting import PATIENCE_SECONDS, wait_until

MAIN = "refs/heads/main"


def waiting_pipeline(project, name, on):
    """With no agent, its runs stay under way."""
    project.pipeline(f"on: {on}\njobs: {{wait: {{image: {BUSYBOX}, run: 'true'}}}}\n", name)


def started(delivery):
    return {name for name, result in outcomes(delivery).items() if isinstance(result, int)}


def test_a_signed_push_ends_in_a_wheel_and_a_status(agent, ctl, hooks, statuses, project, tmp_path):
    project.write("src/kernels/__init__.py", "ANSWER = 42\n")
    project.write(
        "pyproject.toml",
        '[project]\nname = "kernels"\nversion = "1.0"\n'
        '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n',
    )
    project.pipeline(
        f"""
        on: {{push: {{branches: [main]}}}}
        jobs:
          build:
            run: {tool("uv")} build --wheel --offline --no-cache --no-config
            outputs: ["dist/*.whl"]
            wheel: {{max_size: 1Mi}}
        """,
        "wheels",
    )
    commit = project.commit()
    flags = ("--grant", "host_jobs=protected", *statuses.flags("github"))
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)

    body = json.dumps(push(MAIN, commit, sender={"login": "pusher"})).encode()
    headers = hooks.github_headers("push", body)
    first = hooks.send("github", body, headers)
    run = ctl.wait(outcomes(hooks.settled(first))["wheels"])
    assert (run["scope"], run["event"], run["actor"]) == ("protected", "push", "pusher")
    ctl("get", run.id, "-o", tmp_path / "out")
    with zipfile.ZipFile(tmp_path / "out/dist/kernels-1.0-py3-none-any.whl") as wheel:
        assert wheel.read("kernels/__init__.py") == b"ANSWER = 42\n"
    path, status = statuses.wait_for(commit, "success")
    assert path == f"/repos/{REPO}/statuses/{commit}"
    assert status["context"] == "buildml/wheels (push)"
    assert status["target_url"] == f"https://builds.example/runs/{run.id}"

    assert hooks.send("github", body, headers, status=200) == first
    assert hooks.send("github", body, hooks.github_headers("push", body), status=200) == first
    assert len(ctl.json("ls")) == 1
    replay = ctl.json("repo", "replay", first)
    assert (replay["replay_of"], [one["id"] for one in replay["runs"]]) == (first, [run.id + 1])

    project.pipeline("on: push\njobs: {build: {rum: make}}\n", "wheels")
    broken = project.commit()
    assert hooks.github("push", push(MAIN, broken, commit))["state"] == "failed"
    assert ".buildml/wheels.yml:3:" in statuses.wait_for(broken, "failure")[1]["description"]
    assert 'did you mean "run"' in ctl("repo", "deliveries", REPO).text


def test_pushes_are_checked_against_the_repository(ctl, hooks, project):
    waiting_pipeline(project, "code", "{push: {branches: ['**'], paths: ['csrc/**']}}")
    waiting_pipeline(project, "release", "{push: {tags: ['v[0-9]+']}}")
    base = project.commit()
    hooks.register(project.path)

    def change(path):
        project.write(path, str(time.time_ns()))
        return project.commit()

    docs = change("README")
    assert "no changed file" in outcomes(hooks.github("push", push(MAIN, docs, base)))["code"]

    # The later push overtakes the earlier.
    older, newer = change("csrc/a"), change("csrc/b")
    run = outcomes(hooks.github("push", push(MAIN, newer, older)))["code"]
    late = hooks.github("push", push(MAIN, older, docs))
    assert outcomes(late)["code"] == f"run {run} is of a later commit"

    project.git("reset", "--hard", docs)
    assert started(hooks.github("push", push(MAIN, docs, newer, forced=True))) == {"code"}

    project.git("switch", "--create", "topic")
    topic = change("csrc/c")
    forged = hooks.github("push", push(MAIN, topic, docs))
    assert (forged["state"], forged["pipelines"]) == ("failed", [])
    assert f"is not on {MAIN}" in forged["reason"]

    project.git("switch", "main")
    project.git("merge", "--no-ff", "topic")
    assert hooks.github("push", push(MAIN, topic, docs))["state"] == "failed"

    form = urllib.parse.urlencode({"payload": json.dumps(push("refs/heads/topic", topic))}).encode()
    headers = hooks.github_headers("push", form)
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    run = outcomes(hooks.settled(hooks.send("github", form, headers)))["code"]
    assert ctl.show(run)["scope"] == "refs/heads/topic"

    project.git("tag", "--annotate", "--message", "One", "v1", topic)
    tag = push("refs/tags/v1", project.git("rev-parse", "v1"), head_commit={"id": topic})
    assert ctl.show(outcomes(hooks.github("push", tag))["release"])["commit"] == topic

    deleted = hooks.github("push", push("refs/heads/topic", ZEROS, topic, head_commit=None))
    assert (deleted["state"], deleted["reason"]) == ("done", "refs/heads/topic was deleted")


def test_pull_requests(ctl, hooks, project):
    waiting_pipeline(project, "check", "{pull_request: {branches: [main]}}")
    waiting_pipeline(project, "gpu", "{pull_request: {labels: [gpu]}}")
    project.commit()
    hooks.register(project.path, "--protect", "refs/**", "--fork-builds")
    project.git("switch", "--create", "topic")
    head = project.commit("Topic")
    for number in (1, 2, 3):
        project.git("update-ref", f"refs/pull/{number}/head", head)

    def event(action, number, second, head_repo, labels=()):
        request = {
            "number": number,
            "state": "closed" if action == "closed" else "open",
            "updated_at": f"2026-01-01T00:00:{second:02}Z",
            "labels": [{"name": label} for label in labels],
            "head": {"sha": head, "ref": "topic", "repo": head_repo},
            "base": {"ref": "main", "repo": {"id": 1}},
        }
        payload = {"action": action, "pull_request": request, "label": {"name": "gpu"}}
        return hooks.github("pull_request", payload)

    own = {"id": 1}
    opened = event("opened", 1, 1, own)
    assert started(opened) == {"check"}
    check = outcomes(opened)["check"]
    assert ctl.show(check)["scope"] == "refs/pull/1/head"
    labeled = event("labeled", 1, 2, own, ["gpu"])
    assert started(labeled) == {"gpu"}

    deleted_fork = outcomes(event("opened", 2, 1, None))["check"]
    assert ctl.show(deleted_fork)["scope"] == "fork:refs/pull/2/head"

    event("closed", 1, 9, own)
    for run in (check, outcomes(labeled)["gpu"]):
        assert ctl.wait(run, status=1)["reason"] == "its pull request was closed"
    assert ctl.show(deleted_fork)["state"] == "running"
    assert "it has been closed" in event("synchronize", 1, 5, own)["reason"]
    assert started(event("reopened", 1, 20, own)) == {"check"}
    assert "it has been reopened" in event("closed", 1, 15, own)["reason"]

    def scope_by_call(number):
        sent = ctl.json("trigger", "--repo", REPO, "--ref", f"refs/pull/{number}/head", "--detach")
        return ctl.show(sent["pipelines"][0]["run_id"])["scope"]

    assert (scope_by_call(1), scope_by_call(3)) == ("refs/pull/1/head", "fork:refs/pull/3/head")


def test_a_fork_starts_nothing_until_forks_are_built(fleet, ctl, hooks, project):
    waiting_pipeline(project, "check", "pull_request")
    project.commit()
    hooks.register(project.path)
    head = project.git("commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "A stranger's")
    for number in (1, 2):
        project.git("update-ref", f"refs/pull/{number}/head", head)
    request = {
        "number": 1,
        "head": {"sha": head, "ref": "topic", "repo": {"id": 2}},
        "base": {"ref": "main", "repo": {"id": 1}},
    }
    refused = hooks.github("pull_request", {"action": "opened", "pull_request": request})
    assert (refused["state"], refused["pipelines"]) == ("done", [])
    assert f"`buildctl-ml repo set {REPO} --fork-builds`" in refused["reason"]
    called = ctl("trigger", "--repo", REPO, "--ref", "refs/pull/2/head", status=1)
    assert "--fork-builds" in called.text
    (mirror,) = (fleet.server.data_dir / "git").glob("*/HEAD")
    assert execute(["git", "-C", mirror.parent, "cat-file", "-e", head], status=None).status != 0

    ctl("repo", "set", REPO, "--fork-builds")
    assert started(ctl.json("repo", "replay", refused["id"], "--detach")) == {"check"}


def test_events_about_another_repository_start_nothing(ctl, hooks, project):
    waiting_pipeline(project, "ci", "[push, buildkite]")
    commit = project.commit()
    hooks.register(project.path)

    def send_each(name):
        build = {"commit": "HEAD", "branch": "main", "state": "passed"}
        pipeline = {"repository": f"git@forge.example:{name}.git"}
        buildkite = {"event": "build.finished", "build": build, "pipeline": pipeline}
        gitlab = {"object_kind": "push", "ref": MAIN, "after": commit}
        gitlab["project"] = {"path_with_namespace": name}
        return [
            hooks.github("push", push(MAIN, commit, repository={"full_name": name})),
            *(
                hooks.settled(hooks.send(sender, json.dumps(body).encode(), {header: SECRET}))
                for sender, header, body in [
                    ("gitlab", "X-Gitlab-Token", gitlab),
                    ("buildkite", "X-Buildkite-Token", buildkite),
                ]
            ),
        ]

    assert all("it is about acme/website" in one["reason"] for one in send_each("acme/website"))
    assert ctl.json("ls") == []
    assert all(one["pipelines"] for one in send_each("Acme/Kernels"))
    ctl("repo", "set", REPO, "--forge-project", "upstream/kernels")
    assert all(one["pipelines"] for one in send_each("upstream/kernels"))
    assert not any(one["pipelines"] for one in send_each(REPO))


def test_gitlab_gets_a_status_for_each_ref_of_a_commit(ctl, hooks, statuses, project):
    waiting_pipeline(project, "ci", "push")
    commit = project.commit()
    project.git("branch", "stable")
    hooks.register(project.path, *statuses.flags("gitlab"), status_token=STATUS_TOKEN)
    first, _ = (
        outcomes(ctl.json("trigger", "--repo", REPO, "--ref", ref, "--detach"))["ci"]
        for ref in ("main", "stable")
    )
    ctl("cancel", first)
    assert statuses.wait_for(commit, "canceled")[1]["ref"] == "main"


def test_gitlab_statuses_wait_out_a_limit_and_a_restart(fleet, ctl, hooks, statuses, project):
    waiting_pipeline(project, "ci", "[push, buildkite]")
    commit = project.commit()
    hooks.register(project.path, *statuses.flags("gitlab"), status_token=STATUS_TOKEN)
    statuses.script = [(429, {"Retry-After": "2"}, b"slow down")]
    # The refusal shows only until a later try is answered.
    statuses.open.clear()
    body = json.dumps({"object_kind": "push", "ref": MAIN, "before": ZEROS, "after": commit})
    delivery = hooks.settled(hooks.send("gitlab", body.encode(), {"X-Gitlab-Token": SECRET}))
    wait_until(lambda: "HTTP 429" in ctl("repo", "deliveries", REPO).text, "the refusal to show")
    ctl("cancel", outcomes(delivery)["ci"])
    fleet.server.kill()
    statuses.open.set()
    fleet.server.start()

    path, status = statuses.wait_for(commit, "canceled")
    assert path == f"/projects/acme%2Fkernels/statuses/{commit}"
    assert (status["name"], status["ref"]) == ("buildml/ci (push)", "main")
    assert statuses.calls[1].time - statuses.calls[0].time >= 2

    def buildkite(state):
        build = {"commit": "HEAD", "branch": "main", "state": state}
        body, now = json.dumps({"event": "build.finished", "build": build}), int(time.time())
        proof = f"timestamp={now},signature={sign(f'{now}.{body}'.encode())}"
        return hooks.settled(
            hooks.send("buildkite", body.encode(), {"X-Buildkite-Signature": proof})
        )

    assert started(buildkite("failed")) == set()
    assert ctl.show(outcomes(buildkite("passed"))["ci"])["commit"] == commit


def test_the_reply_waits_for_no_git_and_a_crash_loses_nothing(fleet, hooks, project, make_git_host):
    waiting_pipeline(project, "ci", "push")
    project.commit()
    host = make_git_host()
    hooks.register(f"{host.url}/project")
    host.open.clear()
    commit = project.commit()
    body = json.dumps(push(MAIN, commit)).encode()
    number = hooks.send("github", body, hooks.github_headers("push", body))
    assert hooks.deliveries()[0]["state"] == "pending"
    fleet.server.kill()
    (mirror,) = (fleet.server.data_dir / "git").glob("*/HEAD")
    (mirror.parent / "refs/heads/main.lock").touch()
    host.open.set()
    fleet.server.start()
    assert outcomes(hooks.settled(number)) == {"ci": 1}


def test_bad_requests_are_refused(fleet, hooks, project):
    commit = project.commit()
    hooks.register(project.path, "--forge-project", REPO)
    body = json.dumps(push(MAIN, commit)).encode()
    good = hooks.github_headers("push", body)
    wrong = hooks.post("github", body, good | {"X-Hub-Signature-256": "sha256=" + sign(body, "no")})
    assert wrong[0] == 401
    assert hooks.post("github", body, good, repo="absent") == wrong
    assert hooks.post("gitlab", body, {"X-Gitlab-Token": "a guess"})[0] == 401
    assert hooks.post("buildkite", body, {})[0] == 401

    def answer_without_body(length, headers):
        lines = [f"POST /hooks/github/{REPO} HTTP/1.1", "Host: x", f"Content-Length: {length}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        host, port = fleet.server.http_address.split(":")
        with socket.create_connection((host, int(port)), timeout=PATIENCE_SECONDS) as connection:
            connection.sendall("\r\n".join([*lines, "", ""]).encode())
            return connection.makefile().read()

    assert " 401 " in answer_without_body(20 << 20, {})
    too_large = answer_without_body((25 << 20) + 1, good)
    assert " 413 " in too_large
    assert "limits.webhook_size" in too_large
    assert hooks.deliveries() == []

    assert hooks.post("github", b'{"ref', hooks.github_headers("push", b'{"ref'))[0] == 400
    assert "is not JSON" in hooks.deliveries()[0]["reason"]
    other = push(MAIN, commit) | {"repository": {"full_name": "acme/other"}}
    assert "it is about acme/other" in hooks.github("push", other)["reason"]
    ping = hooks.github("ping", {"zen": "Be brief."})
    assert "holds no event" in fleet.ctl("repo", "replay", ping["id"], status=2).error


def test_events_past_the_rate_limit_wait_in_order_and_are_not_lost(make_fleet, project):
    fleet = make_fleet({"rate_limits": {"events_per_repository": 1}})
    hooks = Hooks(fleet)
    waiting_pipeline(project, "ci", "{push: {}}")
    commit = project.commit()
    for name in "abc":
        project.git("branch", name)
    hooks.register(project.path)
    bodies = [json.dumps(push(f"refs/heads/{name}", commit)).encode() for name in "abc"]
    ids = [hooks.send("github", body, hooks.github_headers("push", body)) for body in bodies]
    assert started(hooks.settled(ids[0])) == {"ci"}
    held = [one for one in hooks.deliveries() if one["id"] in ids[1:]]
    assert [one["state"] for one in held] == ["pending"] * 2
    assert all("rate_limits.events_per_repository" in one["reason"] for one in held)
    unused = 'buildml_rate_limited_total{limit="events_per_repository"} 0\n'
    wait_until(lambda: unused not in fleet.server.metrics(), "the metric")

    fleet.server.stop()
    fleet.server.config = {}
    fleet.server.start()
    assert [outcomes(hooks.settled(number))["ci"] for number in ids] == [1, 2, 3]
