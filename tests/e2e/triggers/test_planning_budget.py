"""What a small pipeline can cost the server, an agent and other users."""

import json
import os
import signal
from pathlib import Path

import pytest
from code_host import REPO, SETTINGS, STATUS_TOKEN, Hooks, outcomes, push

from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

DEEP = "a/" * 200
# A pattern that backs up at every folder of a DEEP path.
SLOW = "!**/" + "a/" * 100 + "b"
QUICK = "on: [push, pull_request]\njobs: {quick: {run: 'true'}}"


def heavy(cells):
    """A pipeline that matches SLOW with every file, once for each cell."""
    return f"""
        on: [push, pull_request]
        jobs:
          heavy:
            matrix: {{i: {list(range(cells))}}}
            sources: [.buildml, a, "{SLOW}${{{{ matrix.i }}}}"]
            run: 'true'
        """


def grown(seed, levels=4):
    """An expression for `seed`, 32 times over at each level."""
    for _ in range(levels):
        seed = f"format('{'{0}' * 32}', {seed})"
    return seed


def add_deep_files(project):
    for number in range(1000):
        project.write(f"{DEEP}{number}", "")


def wait_until_busy(fleet, waiting=wait_until):
    """Waits until the server has computed for longer than any ordinary call does."""

    def seconds():
        fields = Path(f"/proc/{fleet.server.process.pid}/stat").read_text().split()
        return int(fields[13]) / os.sysconf("SC_CLK_TCK")

    start = seconds()
    waiting(lambda: seconds() > start + 0.5, "the server to be planning")


def open_fork(project, number):
    head = project.commit()
    project.git("update-ref", f"refs/pull/{number}/head", head)
    request = {
        "number": number,
        "head": {"sha": head, "ref": "topic", "repo": {"id": 2}},
        "base": {"ref": "main", "repo": {"id": 1}},
    }
    return head, {"action": "opened", "pull_request": request}


def test_planning_past_its_budget_is_refused(make_fleet, statuses, project):
    fleet = make_fleet({**SETTINGS, "limits": {"planning_time": "300ms"}})
    ctl, hooks = fleet.ctl, Hooks(fleet)
    project.pipeline(QUICK)
    project.commit()
    hooks.register(
        project.path, "--fork-builds", *statuses.flags("github"), status_token=STATUS_TOKEN
    )
    project.git("checkout", "-qb", "topic")
    add_deep_files(project)
    file = project.pipeline(heavy(30))
    head, opened = open_fork(project, 1)

    place = '.buildml/ci.yml:6:15: job "heavy": '
    (outcome,) = hooks.github("pull_request", opened)["pipelines"]
    assert outcome["reason"].startswith(place)
    assert "limits.planning_time" in outcome["reason"]
    assert "planning took over" in statuses.wait_for(head, "failure")[1]["description"]
    for command in ("run", "plan"):
        assert place in ctl(command, file, status=2).error


def test_a_repositorys_tags_do_not_use_up_the_budget(make_fleet, project):
    ctl = make_fleet({"limits": {"planning_time": "1s"}}).ctl
    cells = {"i": list(range(250))}
    file = project.pipeline(f"jobs: {json.dumps({'a': {'run': 'true', 'matrix': cells}})}")
    commit = project.commit()
    tags = (f"{commit} refs/tags/trunk/{number:040x}\n" for number in range(10000))
    project.write(".git/packed-refs", "".join(tags))
    ctl.wait_for_job(ctl.start(file), "a[i=249]", "queued")


def test_endless_planning_holds_up_nobody_and_ends_with_its_caller(make_fleet, project):
    fleet = make_fleet({**SETTINGS, "limits": {"planning_time": "1h"}})
    ctl, hooks = fleet.ctl, Hooks(fleet)
    fleet.add_agent()
    file = project.pipeline(QUICK).relative_to(project.path)
    main = project.commit()
    hooks.register(project.path, "--fork-builds", "--grant", "host_jobs=all")
    project.git("checkout", "-qb", "topic")
    add_deep_files(project)
    digest = "${{ hashFiles('a', format('SLOW{0}', needs.first.result)) }}"
    variables = ", ".join(f'V{n}: "{digest.replace("SLOW", SLOW + str(n))}"' for n in range(1000))
    late = project.pipeline(
        f"""
        jobs:
          first: {{run: 'true'}}
          heavy: {{needs: first, run: 'true', env: {{{variables}}}}}
          behind: {{needs: first, run: 'true'}}
        """,
        "late",
    )
    project.pipeline(heavy(1000))
    _, opened = open_fork(project, 1)

    # A run of the same pipeline waits for the one before it to be planned.
    leaving = ctl.spawn("run", file, "--repo", REPO, "--ref", "topic")
    wait_until_busy(fleet, leaving.wait_for)
    leaving.stop(signal.SIGKILL)
    ctl.run(file, "--repo", REPO, "--ref", "main")

    # So does the next job of the same run.
    run = ctl.start(late)
    ctl.wait_for_job(run, "heavy", "preparing")
    ctl("cancel", run, "heavy")
    assert ctl.wait(run, status=1).states["behind"] == "succeeded"

    for action in ("opened", "synchronize", "reopened"):
        body = json.dumps({**opened, "action": action}).encode()
        hooks.send("github", body, hooks.github_headers("pull_request", body))
    wait_until_busy(fleet)
    project.git("branch", "fix", main)
    ctl.wait(outcomes(hooks.github("push", push("refs/heads/fix", main)))["ci"])
    assert [one["state"] for one in hooks.deliveries()[1:4]] == ["pending"] * 3


def test_forks_have_a_rate_of_events_to_themselves(make_fleet, project):
    hooks = Hooks(make_fleet({"rate_limits": {"events_per_repository": 1}}))
    project.pipeline(QUICK)
    main = project.commit()
    project.git("branch", "fix")
    project.git("checkout", "-qb", "topic")
    project.write("new", "")
    _, opened = open_fork(project, 1)
    hooks.register(project.path, "--fork-builds", "--grant", "host_jobs=all")

    hooks.github("pull_request", opened)
    body = json.dumps({**opened, "action": "synchronize"}).encode()
    second = hooks.send("github", body, hooks.github_headers("pull_request", body))
    assert hooks.github("push", push("refs/heads/fix", main))["state"] == "done"
    (held,) = [one for one in hooks.deliveries() if one["id"] == second]
    assert held["state"] == "pending"
    assert "rate_limits.events_per_repository" in held["reason"]


def test_a_job_too_large_or_too_slow_fails_alone(agent, ctl, project):
    big = ", ".join(f"V{n}: *big" for n in range(170))
    slow = ", ".join(f"V{n}: *slow" for n in range(400))
    file = project.pipeline(f"""
        x-big: &big "${{{{ {grown("'aaaa'", 3)} }}}}"
        x-slow: &slow "${{{{ digest(replace({grown("env.A")}, 'a', 'b')) }}}}"
        jobs:
          big: {{run: 'true', env: {{{big}}}}}
          slow: {{env: {{A: a}}, steps: [{{run: 'true', env: {{{slow}}}}}]}}
          small: {{run: 'true'}}
        """)
    run = ctl.run(file, status=1)
    assert run.states == {"big": "failed", "slow": "failed", "small": "succeeded"}
    assert "over the limit of 16 MiB" in run.job("big")["reason"]
    assert 'of that is "env"' in run.job("big")["reason"]
    assert "expressions took over 2s of CPU time" in run.job("slow")["reason"]
