"""Schedules, polling, the API, and the manual's snippets for CI systems."""

import contextlib
import re
import sqlite3

import pytest
import yaml
from code_host import REPO, ZEROS, outcomes, push

from harness.tools import BIN, ROOT, execute
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only


@contextlib.contextmanager
def database(fleet):
    path = fleet.server.data_dir / "buildml.db"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        yield connection


def is_scheduled(fleet):
    with database(fleet) as connection:
        return connection.execute("SELECT 1 FROM schedules").fetchall()


def test_a_schedule_fires_once_after_downtime(fleet, ctl, hooks, project):
    project.pipeline("""
        on:
          schedule:
            - {cron: "0 0 29 2 *", branch: nightly, skip_unchanged: true, params: {deep: true}}
        params: {deep: {type: boolean, default: false}}
        jobs: {build: {run: "true"}}
        """)
    project.commit()
    project.git("branch", "nightly")
    hooks.register(project.path, "--grant", "host_jobs=all")

    def be_down_for_decades():
        fleet.server.stop()
        with database(fleet) as connection:
            connection.execute("UPDATE schedules SET due = 1")
            connection.execute("UPDATE deliveries SET received = 1")
        fleet.server.start()

    wait_until(lambda: is_scheduled(fleet), "the schedule to be read")
    be_down_for_decades()
    run = ctl.show(outcomes(hooks.settled(1))["ci"])
    assert (run["event"], run["ref"]) == ("schedule", "refs/heads/nightly")
    assert run["params"] == {"deep": "true"}
    assert len(hooks.deliveries()) == 1

    be_down_for_decades()
    assert outcomes(hooks.settled(2)) == {"ci": f"nothing has changed since run {run.id}"}
    wait_until(lambda: len(hooks.deliveries()) == 1, "the old delivery to be pruned")

    project.pipeline('jobs: {build: {run: "true"}}')
    project.commit()
    ctl("trigger", "--repo", REPO, "--ref", "main")
    wait_until(lambda: not is_scheduled(fleet), "the schedule to be dropped")


def test_a_delivery_that_is_taken_again_keeps_each_schedules_run(fleet, ctl, hooks, project):
    def schedule(*depths):
        entries = ", ".join(f'{{cron: "0 0 29 2 *", params: {{depth: {one}}}}}' for one in depths)
        project.pipeline(f"""
            on: {{schedule: [{entries}]}}
            params: {{depth: {{type: string, default: none}}}}
            jobs: {{build: {{run: "true"}}}}
            """)
        return project.commit()

    def restart_after(sql):
        fleet.server.stop()
        with database(fleet) as connection:
            connection.execute(sql)
        fleet.server.start()

    schedule("deep")
    hooks.register(project.path, "--grant", "host_jobs=all")
    wait_until(lambda: is_scheduled(fleet), "the schedule to be read")
    restart_after("UPDATE schedules SET due = 1")
    assert outcomes(hooks.settled(1)) == {"ci": 1}

    # As if the first of two had failed to start, and the server had stopped before noting it.
    schedule("shallow", "deep")
    restart_after("UPDATE deliveries SET due = 1")
    wait_until(lambda: len(hooks.deliveries()[-1]["pipelines"]) == 2, "the delivery's second turn")
    depths = {run["id"]: run["params"]["depth"] for run in ctl.json("ls")}
    assert depths == {1: "deep", 2: "shallow"}


def test_a_quiet_branch_is_not_forgotten_among_other_runs(fleet, ctl, hooks, project):
    project.pipeline('on: push\njobs: {build: {run: "true"}}')
    older, _ = project.commit("Older"), project.commit("Newer")
    project.git("branch", "busy")
    hooks.register(project.path, "--grant", "host_jobs=all")

    def trigger(*flags):
        return outcomes(ctl.json("trigger", "--repo", REPO, *flags, "--detach"))["ci"]

    ctl("cancel", trigger("--ref", "main"))
    ctl("cancel", trigger("--ref", "busy"))
    with database(fleet) as connection:
        connection.executemany(
            "INSERT INTO runs SELECT ?1, repository, pipeline, ?1, state, record, ref, name, "
            "source_ref, event, scope FROM runs WHERE id = 2",
            [(number,) for number in range(3, 5000)],
        )
    assert trigger("--ref", "main", "--commit", older) == "run 1 is of a later commit"


def test_polling_finds_what_is_new(ctl, hooks, project, tmp_path):
    project.pipeline('on: push\njobs: {build: {run: "true"}}')
    project.commit()
    project.git("tag", "old")
    hooks.register(project.path, "--grant", "host_jobs=all")
    assert ctl.json("repo", "set", REPO, "--poll", "1s")["poll_interval"] == 1
    commit = project.commit()
    project.git("tag", "--annotate", "--message", "New", "new")
    found = {
        one["event"]["ref"]: ctl.show(outcomes(one)["ci"]) for one in map(hooks.settled, (1, 2))
    }
    assert {ref: run["commit"] for ref, run in found.items()} == {
        "refs/heads/main": commit,
        "refs/tags/new": commit,
    }
    project.path.rename(tmp_path / "away")
    assert "cannot fetch" in hooks.settled(3)["reason"]


def test_what_was_pushed_during_a_restart_is_built_once(fleet, ctl, hooks, project):
    def is_listed():
        with database(fleet) as connection:
            return connection.execute("SELECT 1 FROM listed_repos").fetchall()

    def push_while_down(*tags):
        fleet.server.stop()
        with database(fleet) as connection:
            connection.execute("UPDATE deliveries SET received = 1")
        for tag in tags:
            project.git("tag", "--annotate", "--message", tag, tag)
        fleet.server.start()
        last = f"refs/tags/{tags[-1]}"
        wait_until(lambda: ctl.json("ls")[0]["ref"] == last, f"the run of {last}")
        return [hooks.settled(one["id"])["event"]["ref"] for one in reversed(hooks.deliveries())]

    project.pipeline('on: push\njobs: {build: {run: "true"}}')
    before = project.commit()
    project.git("tag", "old")
    hooks.register(project.path, "--grant", "host_jobs=all")
    wait_until(is_listed, "the refs to be noted")
    hooks.github("push", push("refs/heads/main", project.commit(), before))

    # Each start also prunes the earlier deliveries.
    assert push_while_down("v1.9", "v1.10") == ["refs/tags/v1.9", "refs/tags/v1.10"]
    assert push_while_down("v2") == ["refs/tags/v2"]
    assert len(ctl.json("ls")) == 4


def test_a_short_name_is_a_branch_or_a_tag(ctl, hooks, project):
    project.pipeline('on: {push: {tags: ["v*"]}}\njobs: {build: {if: false, run: "true"}}')
    project.commit()
    project.git("tag", "--annotate", "--message=Release", "v1")
    project.git("tag", "both")
    project.git("branch", "both")
    hooks.register(project.path)

    def trigger(ref, status=0):
        return ctl.json("trigger", "--repo", REPO, "--ref", ref, status=status)

    assert [run["ref"] for run in trigger("v1")["runs"]] == ["refs/tags/v1"]
    assert trigger("refs/heads/both")["event"]["ref"] == "refs/heads/both"
    assert "is both a branch and a tag" in trigger("both", status=1)["reason"]
    assert "has no refs/heads/v1" in trigger("refs/heads/v1", status=1)["reason"]


def test_any_client_can_trigger(api, ctl, hooks, project):
    project.pipeline("on: {external: {types: [deploy]}}\njobs: {build: {run: 'true'}}")
    project.commit()
    hooks.register(project.path, "--grant", "host_jobs=all")
    call = "buildml.v1.TriggerService/"
    request = {"repository": REPO, "ref": "main", "type": "deploy", "idempotency_key": "k"}
    number = api.call(call + "Trigger", request).message["delivery"]["id"]
    assert ctl.show(outcomes(hooks.settled(int(number)))["ci"])["event"] == "external"
    assert api.call(call + "Trigger", request).message["duplicate"]
    for change, code in [
        ({"type": "other"}, "ALREADY_EXISTS"),
        ({"repository": "absent"}, "NOT_FOUND"),
        ({"ref": "refs/pull/1/merge"}, "INVALID_ARGUMENT"),
        ({"commit": "--upload-pack=x"}, "INVALID_ARGUMENT"),
        ({"values": {"cron": "x"}}, "INVALID_ARGUMENT"),
    ]:
        assert api.call(call + "Trigger", request | change).code == code

    ctl("repo", "add", "other", project.path)
    other = ctl.json("token", "create", "other", "--role", "submit", "--repo", "other")["secret"]
    assert api.call(call + "Trigger", request, token=other).code == "PERMISSION_DENIED"
    for method in ("GetDelivery", "ReplayDelivery"):
        assert api.call(call + method, {"delivery_id": number}, token=other).code == "NOT_FOUND"
    assert REPO not in ctl("repo", "ls", env={"BUILDML_TOKEN": other}).text


def snippet(title):
    text = (ROOT / "docs/triggers.md").read_text()
    return yaml.safe_load(re.search(f"### {title}\n\n```yaml\n(.*?)```", text, re.S)[1])


def test_the_snippets_build_a_branch_a_tag_and_a_pull_request(agent, ctl, hooks, project, tmp_path):
    project.pipeline("""
        on: [push, pull_request]
        jobs:
          build: {if: "!event.base_ref", run: echo built >result, outputs: [result]}
        """)
    commit = project.commit()
    project.git("tag", "v1")
    project.git("update-ref", "refs/pull/7/head", commit)
    project.git("update-ref", "refs/merge-requests/7/head", commit)
    hooks.register(project.path, "--grant", "host_jobs=all", "--fork-builds")
    token = ctl.json("token", "create", "ci", "--role", "submit", "--repo", REPO)["secret"]

    github = {"GITHUB_REPOSITORY": REPO, "COMMIT": commit, "GITHUB_BASE_REF": "main"}
    gitlab = {"CI_PROJECT_PATH": REPO, "CI_COMMIT_SHA": commit, "CI_COMMIT_BEFORE_SHA": ZEROS}
    gitlab["CI_MERGE_REQUEST_TARGET_BRANCH_NAME"] = "main"
    buildkite = {"BUILDKITE_BRANCH": "main", "BUILDKITE_PULL_REQUEST": "false"}
    buildkite["BUILDKITE_PULL_REQUEST_BASE_BRANCH"] = "main"
    cases = {
        snippet("GitHub Actions")["jobs"]["buildml"]["steps"][0]["run"]: {
            "refs/heads/main": github | {"GITHUB_REF": "refs/heads/main", "BEFORE": ZEROS},
            "refs/tags/v1": github | {"GITHUB_REF": "refs/tags/v1"},
            "refs/pull/7/head": github | {"GITHUB_REF": "refs/pull/7/merge", "PULL": "7"},
        },
        snippet("GitLab CI")["buildml"]["script"][0]: {
            "refs/heads/main": gitlab | {"CI_COMMIT_BRANCH": "main"},
            "refs/tags/v1": gitlab | {"CI_COMMIT_TAG": "v1"},
            "refs/merge-requests/7/head": gitlab | {"CI_MERGE_REQUEST_IID": "7"},
        },
        snippet("Buildkite")["steps"][0]["command"].replace("$$", "$"): {
            "refs/heads/main": buildkite,
            "refs/tags/v1": buildkite | {"BUILDKITE_TAG": "v1"},
            "refs/pull/7/head": buildkite | {"BUILDKITE_PULL_REQUEST": "7"},
        },
    }
    runner = ctl.env | {"BUILDML_TOKEN": token, "PATH": f"{BIN}:/usr/bin:/bin"}
    result = project.path / "out/result"
    for script, by_ref in cases.items():
        for ref, variables in by_ref.items():
            result.unlink(missing_ok=True)
            execute(["sh", "-ec", script], env=runner | variables, cwd=project.path)
            (outcome,) = hooks.deliveries()[0]["pipelines"]
            run = ctl.show(outcome["run_id"])
            assert (run["ref"], run["commit"], run["state"]) == (ref, commit, "succeeded")
            assert result.exists() == (run["pull_request"] == 0)
    assert len(ctl.json("ls")) == 4

    project.pipeline("on: push\njobs: {build: {run: 'false'}}")
    project.commit()
    ctl("trigger", "--repo", REPO, "--ref", "main", status=1)


def test_a_polled_repository_whose_refs_were_lost_rebuilds_nothing(fleet, ctl, hooks, project):
    def known_refs():
        with database(fleet) as connection:
            return connection.execute("SELECT ref FROM polled_refs").fetchall()

    project.pipeline('on: push\njobs: {build: {run: "true"}}')
    project.commit()
    project.git("tag", "old")
    hooks.register(project.path, "--poll", "1s")
    fleet.server.stop()
    with database(fleet) as connection:
        connection.executescript("DELETE FROM polled_refs; DELETE FROM listed_repos")
    fleet.server.start()
    wait_until(known_refs, "the refs to be noted")
    assert hooks.deliveries() == []
