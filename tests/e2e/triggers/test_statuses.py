"""Which run a commit's status speaks for, and where on the forge it goes."""

import contextlib
import json

from code_host import REPO, SECRET, STATUS_TOKEN, ZEROS, StatusApi, outcomes, push

from harness.engines import BUSYBOX
from harness.waiting import wait_until

MAIN = "refs/heads/main"


def settled_statuses(hooks, statuses):
    """The calls that the forge has accepted, as paths and bodies, once none waits."""
    wait_until(
        lambda: all(one["sent"] for found in hooks.deliveries() for one in found["statuses"]),
        "every status to be sent",
    )
    return [(call.path, json.loads(call.body)) for call in statuses.accepted]


def shown(hooks, statuses):
    """What GitHub would show: the latest state under each name."""
    return {body["context"]: body["state"] for _, body in settled_statuses(hooks, statuses)}


def test_a_branch_at_mains_tip_leaves_mains_status(agent, ctl, hooks, statuses, project):
    project.pipeline("""
        on: push
        jobs:
          lint: {run: 'true'}
          gpu: {if: "git.branch == 'main'", run: 'false'}
        """)
    commit = project.commit()
    flags = ("--grant", "host_jobs=all", *statuses.flags("github"))
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)
    ctl.wait(outcomes(hooks.github("push", push(MAIN, commit)))["ci"], status=1)
    project.git("branch", "fix")
    ctl.wait(outcomes(hooks.github("push", push("refs/heads/fix", commit)))["ci"])
    assert shown(hooks, statuses) == {
        "buildml/ci (push)": "failure",
        "buildml/ci (push, fix)": "success",
    }


def test_a_silent_forge_delays_no_other(ctl, fleet, hooks, statuses, project):
    project.pipeline("on: push\njobs: {lint: {run: 'true'}}")
    commit = project.commit()
    flags = ("--grant", "host_jobs=all", *statuses.flags("github"))
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)
    statuses.open.clear()
    hooks.github("push", push(MAIN, commit))
    wait_until(lambda: statuses.calls, "a call to the silent forge")

    with contextlib.closing(StatusApi()) as other:
        token = ("--status-token-file", fleet.folder / "status_token")
        flags = ("--grant", "host_jobs=all", *other.flags("github"), *token)
        ctl("repo", "add", "other", project.path, *flags)
        ctl("trigger", "--repo", "other", "--ref", "main", "--detach")
        other.wait_for(commit, "pending")
    (unsent,) = hooks.deliveries()[0]["statuses"]
    assert (unsent["sent"], unsent["error"], len(statuses.calls)) == (False, "", 1)


def test_pull_requests_at_one_commit_each_have_a_status(ctl, hooks, statuses, project):
    project.pipeline(f"on: pull_request\njobs: {{wait: {{image: {BUSYBOX}, run: 'true'}}}}")
    head = project.commit()
    flags = ("--fork-builds", *statuses.flags("github"))
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)

    def opened(number, head_repo):
        project.git("update-ref", f"refs/pull/{number}/head", head)
        request = {
            "number": number,
            "head": {"sha": head, "ref": "topic", "repo": {"id": head_repo}},
            "base": {"ref": "main", "repo": {"id": 1}},
        }
        delivery = hooks.github("pull_request", {"action": "opened", "pull_request": request})
        return outcomes(delivery)["ci"]

    first, _ = opened(1, head_repo=2), opened(2, head_repo=3)
    ctl("cancel", first)
    ctl.wait(first, status=1)
    assert shown(hooks, statuses) == {
        "buildml/ci (pull_request)": "pending",
        "buildml/ci (pull_request, #1)": "error",
        "buildml/ci (pull_request, #2)": "pending",
    }

    own = opened(3, head_repo=1)
    ctl("cancel", own)
    ctl.wait(own, status=1)
    opened(4, head_repo=4)
    assert shown(hooks, statuses)["buildml/ci (pull_request)"] == "error"


def test_two_types_of_event_do_not_hide_each_others_failure(agent, ctl, hooks, statuses, project):
    project.pipeline("""
        on: {external: {types: [bad, good]}}
        jobs:
          always: {run: 'true'}
          bad: {if: "event.values.type == 'bad'", run: 'false'}
        """)
    project.commit()
    flags = ("--grant", "host_jobs=all", *statuses.flags("github"))
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)
    ctl("trigger", "--repo", REPO, "--ref", "main", "--type", "bad", status=1)
    ctl("trigger", "--repo", REPO, "--ref", "main", "--type", "good")
    assert shown(hooks, statuses) == {"buildml/ci (external)": "failure"}


def test_a_commit_that_cannot_be_fetched_gets_a_status(ctl, hooks, statuses, project, tmp_path):
    project.pipeline("on: pull_request\njobs: {a: {run: 'true'}}")
    project.commit()
    hooks.register(project.path, *statuses.flags("github"), status_token=STATUS_TOKEN)
    commit = project.commit()
    project.path.rename(tmp_path / "away")
    # With no delay between them, the tries of an outage are soon used up.
    failed = hooks.github("push", push(MAIN, commit))
    assert failed["state"] == "failed"
    assert shown(hooks, statuses) == {"buildml (push)": "failure"}
    assert str(project.path) not in str(settled_statuses(hooks, statuses))

    (tmp_path / "away").rename(project.path)
    ctl("repo", "replay", failed["id"])
    assert shown(hooks, statuses) == {"buildml (push)": "success"}
    # The fetch works, and the commit is sound on main.
    assert hooks.github("push", push("refs/heads/deleted", commit))["state"] == "failed"
    assert shown(hooks, statuses) == {"buildml (push)": "success"}


def test_gitlab_statuses_go_where_the_merge_request_shows_them(ctl, hooks, statuses, project):
    project.pipeline(f"on: pull_request\njobs: {{wait: {{image: {BUSYBOX}, run: 'true'}}}}")
    project.commit()
    flags = ("--fork-builds", *statuses.flags("gitlab"))
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)
    target = "/projects/acme%2Fkernels"

    def opened(number, source_project):
        """Returns the calls that it led to."""
        commit = project.commit()
        project.git("update-ref", f"refs/merge-requests/{number}/head", commit)
        request = {
            "iid": number,
            "action": "open",
            "last_commit": {"id": commit},
            "source_branch": "topic",
            "target_branch": "main",
            "source_project_id": source_project,
            "target_project_id": 1,
        }
        body = json.dumps({"object_kind": "merge_request", "object_attributes": request})
        statuses.accepted.clear()
        hooks.settled(hooks.send("gitlab", body.encode(), {"X-Gitlab-Token": SECRET}))
        calls = settled_statuses(hooks, statuses)
        return {path.removesuffix(f"/statuses/{commit}"): sent for path, sent in calls}

    def refs(calls):
        return {path: sent["ref"] for path, sent in calls.items()}

    assert refs(opened(1, source_project=1)) == {target: "topic"}
    assert refs(opened(2, source_project=7)) == {
        target: "refs/merge-requests/2/head",
        "/projects/7": "topic",
    }

    answer = statuses.answer
    statuses.answer = lambda method, call: (
        (403, {}, b'{"message":"403 Forbidden"}')
        if call.path.startswith("/projects/8/")
        else answer(method, call)
    )
    project.pipeline("on: pull_request\njobs: {broken: {rum: make}}", "a`b")
    calls = opened(3, source_project=8)
    assert calls.keys() == {target, f"{target}/merge_requests/3/notes"}
    comment = calls[f"{target}/merge_requests/3/notes"]["body"]
    assert comment == f"`buildml/a'b (pull_request)` failed at {project.git('rev-parse', 'HEAD')}"


def test_a_deleted_branch_stops_keeping_a_status_red(agent, ctl, hooks, statuses, project):
    project.pipeline("on: push\njobs: {check: {run: 'test ${{ git.branch_slug }} = good'}}")
    commit = project.commit()
    flags = ("--grant", "host_jobs=all", *statuses.flags("github"))
    hooks.register(project.path, *flags, status_token=STATUS_TOKEN)
    for branch, status in ("bad", 1), ("good", 0):
        project.git("branch", branch)
        started = outcomes(hooks.github("push", push(f"refs/heads/{branch}", commit)))
        ctl.wait(started["ci"], status=status)
    assert shown(hooks, statuses)["buildml/ci (push)"] == "failure"
    project.git("branch", "--delete", "bad")
    hooks.github("push", push("refs/heads/bad", ZEROS, commit, deleted=True))
    assert shown(hooks, statuses)["buildml/ci (push)"] == "success"
