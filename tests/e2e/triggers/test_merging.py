"""Releases, merge queues, and the merge commits of pull requests."""

import json

import pytest
from code_host import REPO, SECRET, STATUS_TOKEN, ZEROS, outcomes, push

from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only


def register(hooks, statuses, project, *flags):
    flags = ("--grant", "host_jobs=all", *statuses.flags("github"), *flags)
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)


def shown_on(hooks, statuses, commit):
    """What GitHub would show on the commit, once no status waits: the bodies, by name."""
    wait_until(
        lambda: all(one["sent"] for found in hooks.deliveries() for one in found["statuses"]),
        "every status to be sent",
    )
    bodies = [json.loads(call.body) for call in statuses.accepted if call.path.endswith(commit)]
    return {body["context"]: body for body in bodies}


def states_on(hooks, statuses, commit):
    return {name: body["state"] for name, body in shown_on(hooks, statuses, commit).items()}


def commit_on(project, parent, files):
    """Makes a commit that is on no branch."""
    project.git("checkout", "--detach", parent)
    for name, content in files.items():
        project.write(name, content)
    commit = project.commit()
    project.git("checkout", "main")
    return commit


def send_pull(hooks, project, number, head, action="opened", fork=False, base="main", **more):
    project.git("update-ref", f"refs/pull/{number}/head", head)
    request = {
        "number": number,
        "head": {"sha": head, "ref": "topic", "repo": {"id": 2 if fork else 1}},
        "base": {"ref": base, "repo": {"id": 1}},
    }
    return hooks.github("pull_request", {"action": action, "pull_request": request, **more})


def enqueue(project, number, parent, files):
    """Makes a group's branch as the queue does, and returns the payload's `merge_group`."""
    ref = f"refs/heads/gh-readonly-queue/main/pr-{number}-{parent}"
    head = commit_on(project, parent, files)
    project.git("update-ref", ref, head)
    return {"head_sha": head, "head_ref": ref, "base_sha": parent, "base_ref": "refs/heads/main"}


def send_group(hooks, group, action="checks_requested"):
    return hooks.github("merge_group", {"action": action, "merge_group": group})


def test_a_release_builds_its_tag_with_the_tags_trust(agent, ctl, hooks, statuses, project):
    project.pipeline("""
        on: release
        jobs:
          say:
            env: {TAG: "${{ git.tag }}", TITLE: "${{ event.title }}"}
            run: echo "$TAG $TITLE ${{ event.name }} ${{ event.prerelease }}"
        """)
    project.pipeline("on: {release: {types: created}}\njobs: {a: {run: 'true'}}", "early")
    commit = project.commit()
    project.git("tag", "--annotate", "--message", "One", "v1")
    project.git("tag", "trial")
    register(hooks, statuses, project, "--protect", "refs/tags/v*")

    def release(action, tag, **more):
        fields = {"tag_name": tag, "name": "$(id)", "target_commitish": "main", **more}
        return hooks.github("release", {"action": action, "release": fields})

    assert "draft" in release("created", "v1", draft=True)["reason"]
    started = outcomes(release("published", "v1", prerelease=True))
    assert started["early"] == 'type "published" does not match on.release.types'
    run = ctl.wait(started["ci"])
    assert (run["scope"], run["commit"]) == ("protected", commit)
    assert ctl.log(run.id, "say").strip() == "v1 $(id) release true"
    assert states_on(hooks, statuses, commit) == {"buildml/ci (release)": "success"}
    assert "has no refs/tags/v2" in release("published", "v2")["reason"]
    assert release("deleted", "v2")["state"] == "done"

    def gitlab(commit):
        fields = {"object_kind": "release", "action": "create", "tag": "trial"}
        body = json.dumps(fields | {"commit": {"id": commit}}).encode()
        return hooks.settled(hooks.send("gitlab", body, {"X-Gitlab-Token": SECRET}))

    assert "is not on refs/tags/trial" in gitlab(project.commit())["reason"]
    scopes = [ctl.wait(run)["scope"] for run in outcomes(gitlab(commit)).values()]
    assert scopes == ["refs/tags/trial"] * 2


def test_a_queue_gets_every_name_that_its_pull_request_got(agent, ctl, hooks, statuses, project):
    jobs = "\njobs: {a: {run: 'true'}}"
    project.pipeline("on: [pull_request, merge_group]" + jobs)
    project.pipeline("on: merge_group\nstatus_name: GPU tests" + jobs, "gpu")
    project.pipeline(
        "on: {pull_request: {paths: docs/**}, merge_group: {paths: docs/**}}" + jobs, "docs"
    )
    project.pipeline("on: pull_request\nstatus_name: lint" + jobs, "lint")
    project.pipeline("on: {pull_request: {labels: slow}}\nstatus_name: slow" + jobs, "slow")
    main = project.commit()
    register(hooks, statuses, project, "--protect", "**")
    green = dict.fromkeys(["buildml/ci", "GPU tests", "buildml/docs", "lint"], "success")

    head = commit_on(project, main, {"a.cu": "1"})
    started = outcomes(send_pull(hooks, project, 1, head))
    ctl.wait(started["lint"])
    assert ctl.wait(started["ci"])["status_name"] == "buildml/ci"
    assert states_on(hooks, statuses, head) == green | {"slow": "pending"}

    group = enqueue(project, 1, main, {"a.cu": "1", "queued": ""})
    pushed = outcomes(hooks.github("push", push(group["head_ref"], group["head_sha"])))
    assert "is already of this commit" in outcomes(send_group(hooks, group))["ci"]
    ctl.wait(pushed["gpu"])
    run = ctl.wait(pushed["ci"])
    assert (run["event"], run["scope"], run["pull_request"]) == (
        "merge_group",
        group["head_ref"],
        1,
    )
    assert states_on(hooks, statuses, group["head_sha"]) == green | {"slow": "success"}
    skipped = shown_on(hooks, statuses, group["head_sha"])["buildml/docs"]["description"]
    assert skipped == "Skipped: no changed file matches on.merge_group.paths"


def test_a_group_behind_a_forks_is_a_forks_and_is_cancelled(ctl, hooks, statuses, project):
    jobs = "\njobs: {a: {image: localhost/none, run: 'true'}}"
    project.pipeline("on: [pull_request, merge_group]" + jobs)
    main = project.commit()
    register(hooks, statuses, project)
    mine = {".buildml/mine.yml": "version: 1\non: pull_request\nstatus_name: cla" + jobs}
    head = commit_on(project, main, mine)
    send_pull(hooks, project, 1, head, action="enqueued", fork=True)
    send_pull(hooks, project, 2, main, action="enqueued")
    first = enqueue(project, 1, main, {"a": ""})
    second = enqueue(project, 2, first["head_sha"], {"b": ""})

    refused = send_group(hooks, second)
    assert "--fork-builds" in outcomes(refused)["ci"]
    assert states_on(hooks, statuses, second["head_sha"]) == {"buildml/ci": "failure"}

    ctl("repo", "set", REPO, "--fork-builds")
    ctl("repo", "replay", refused["id"], "--detach")
    behind = outcomes(hooks.settled(hooks.deliveries()[0]["id"]))["ci"]
    assert ctl.show(behind)["scope"] == "fork:" + second["head_ref"]
    ahead = outcomes(send_group(hooks, first))["ci"]
    send_group(hooks, second, "destroyed")
    assert ctl.wait(behind, status=1)["reason"] == "its merge group was destroyed"
    assert ctl.show(ahead)["state"] == "running"
    hooks.github("push", push(first["head_ref"], ZEROS, first["head_sha"]))
    assert ctl.wait(ahead, status=1)["state"] == "cancelled"

    send_pull(hooks, project, 1, head, fork=True)
    assert shown_on(hooks, statuses, head).keys() == {"buildml/ci", "buildml/mine (pull_request)"}


def test_a_pull_requests_merge_is_built_and_its_head_is_told(agent, ctl, hooks, statuses, project):
    job = """
        jobs:
          see:
            cache: true
            env: {HEAD: "${{ event.head_sha }}"}
            run: echo $(cat a b) ${{ git.commit }} $HEAD $(git log -1 --format=%P)
        """
    project.pipeline("\n        on: {pull_request: {merge: true}}" + job)
    project.pipeline("\n        on: pull_request" + job, "plain")
    project.write("a", "old\n")
    project.write("b", "old\n")
    start = project.commit()
    project.git("branch", "stable")
    head = commit_on(project, start, {"a": "head\n"})
    project.write("b", "base\n")
    base = project.commit()
    register(hooks, statuses, project)

    opened = send_pull(hooks, project, 1, head)
    run, plain = (ctl.wait(outcomes(opened)[name]) for name in ("ci", "plain"))
    merge = run["merge_commit"]
    assert (run["commit"], plain["merge_commit"]) == (head, "")
    assert ctl.log(run.id, "see").split() == ["head", "base", merge, head, base, head]
    assert ctl.log(plain.id, "see").split()[:3] == ["head", "old", head]
    assert merge in ctl("show", run.id).text
    assert states_on(hooks, statuses, head)["buildml/ci (pull_request)"] == "success"
    assert states_on(hooks, statuses, merge) == {}

    again = ctl.show(ctl.json("repo", "replay", opened["id"])["pipelines"][0]["run_id"])
    assert (again["merge_commit"], again.job("see")["cached"]) == (merge, True)

    changes = {"base": {"ref": {"from": "main"}}}
    moved = outcomes(send_pull(hooks, project, 1, head, "edited", base="stable", changes=changes))
    assert moved["plain"] == "only the base branch changed"
    assert ctl.log(ctl.wait(moved["ci"]).id, "see").split()[:2] == ["head", "old"]

    clash = commit_on(project, start, {"b": "clash\n"})
    failed = outcomes(send_pull(hooks, project, 2, clash))
    assert failed["ci"] == "cannot merge the pull request into its base branch: they conflict in b"
    status = shown_on(hooks, statuses, clash)["buildml/ci (pull_request)"]
    assert (status["state"], status["description"]) == ("failure", failed["ci"])


def test_a_skip_does_not_hide_another_pull_requests_cancelled_run(ctl, hooks, statuses, project):
    project.pipeline("""
        on: {pull_request: {branches: main}}
        status_name: CI
        jobs: {a: {image: localhost/none, run: 'true'}}
        """)
    main = project.commit()
    project.git("branch", "other")
    register(hooks, statuses, project)
    head = commit_on(project, main, {"a": ""})
    run = outcomes(send_pull(hooks, project, 1, head))["ci"]
    ctl("cancel", run)
    ctl.wait(run, status=1)
    cancelled = states_on(hooks, statuses, head)["CI"]
    send_pull(hooks, project, 2, head, base="other")
    assert states_on(hooks, statuses, head)["CI"] == cancelled != "success"


def test_leaving_a_base_that_conflicts_merges_again(agent, ctl, hooks, statuses, project):
    project.pipeline("on: {pull_request: {merge: true}}\njobs: {a: {run: 'true'}}")
    main = project.commit()
    project.git("branch", "clashing", commit_on(project, main, {"a": "theirs"}))
    register(hooks, statuses, project)
    head = commit_on(project, main, {"a": "ours"})
    ctl.wait(outcomes(send_pull(hooks, project, 1, head))["ci"])

    def move(old, new):
        changes = {"base": {"ref": {"from": old}}}
        return outcomes(send_pull(hooks, project, 1, head, "edited", base=new, changes=changes))

    assert "conflict" in move("main", "clashing")["ci"]
    again = move("clashing", "main")["ci"]
    assert isinstance(again, int), again
    ctl.wait(again)
    assert states_on(hooks, statuses, head) == {"buildml/ci (pull_request)": "success"}
