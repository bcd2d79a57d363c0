"""Pipeline files that are wrong, or right in an unusual way."""

import re

import pytest

pytestmark = pytest.mark.host_jobs_only


FAULTY = """\
version: 1
jobs:
  build:
    imagee: localhost/builder
    run: make
    timeout: soon
  test:
    needs: [biuld]
    run: make check
"""


def errors(output):
    """Each error's text, by its line and column."""
    found = re.findall(r"ci\.yml:(\d+):(\d+): (.*)", output.error + output.text)
    return {(int(line), int(column)): text for line, column, text in found}


@pytest.mark.parametrize("command", ["validate", "plan", "run"])
def test_all_errors_come_at_once_with_places_and_suggestions(ctl, project, command):
    found = errors(ctl(command, project.write(".buildml/ci.yml", FAULTY), status=2))
    assert set(found) == {(4, 5), (6, 14), (8, 13)}
    assert re.search(r"imagee.*\bimage\b", found[4, 5])
    assert "soon" in found[6, 14]
    assert re.search(r"biuld.*\bbuild\b", found[8, 13])
    assert ctl.json("ls") == []


def test_the_server_checks_a_registered_repositorys_pipeline(ctl, project):
    project.write(".buildml/ci.yml", FAULTY)
    project.commit()
    ctl("repo", "add", "demo", project.path)
    refused = ctl("run", ".buildml/ci.yml", "--repo", "demo", status=2)
    assert set(errors(refused)) == {(4, 5), (6, 14), (8, 13)}


def alias_bomb():
    levels = ["x0: &x0 [a, a, a, a, a, a, a, a]"]
    levels += [f"x{n}: &x{n} [{', '.join([f'*x{n - 1}'] * 8)}]" for n in range(1, 20)]
    return "\n".join([*levels, "jobs: {a: {run: x, outputs: *x19}}"])


REFUSED = {
    "cycle": ("jobs: {a: {run: x, needs: [b]}, b: {run: x, needs: [a]}}", "cycle"),
    "self": ("jobs: {a: {run: x, needs: [a]}}", "cycle|itself"),
    "unknown need": ("jobs: {a: {run: x, needs: [ghost]}}", "ghost"),
    "duplicate key": ("jobs:\n  a:\n    run: x\n    run: y\n", r":5:5: .*(duplicate|twice)"),
    "duplicate job": ("jobs:\n  a: {run: x}\n  a: {run: y}\n", r":4:3: .*(duplicate|twice)"),
    "not YAML": ("jobs: {a: [\n", r":\d+:\d+: "),
    "oversized": ("jobs: {a: {run: x}}\n" + "# padding\n" * 200_000, "1 ?Mi"),
    "alias bomb": (alias_bomb(), "alias"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_malformed_or_hostile_file_is_refused(lone_ctl, project, case):
    text, complaint = REFUSED[case]
    file = project.pipeline(text)
    output = lone_ctl("validate", file, status=2)
    assert re.search(f"ci\\.yml.*(?:{complaint})", output.error + output.text)


def test_validate_reports_each_file(lone_ctl, project):
    good = project.pipeline("jobs: {a: {run: x}, b: {run: x, needs: [a]}}", "good")
    bad = project.write(".buildml/ci.yml", FAULTY)
    lone_ctl("validate", good)
    first, second = lone_ctl.json("validate", good, bad, status=2)
    assert (first["valid"], first["jobs"], first["errors"]) == (True, ["a", "b"], [])
    assert (second["valid"], len(second["errors"])) == (False, 3)
    missing = lone_ctl("validate", project.path / "absent.yml", status=2)
    assert "absent.yml" in missing.error + missing.text


def test_a_file_from_windows_runs(agent, ctl, project):
    text = 'version: 1\njobs:\n  a:\n    run: |\n      word=fine\n      echo "[$word]"\n'
    file = project.write(".buildml/ci.yml", "\ufeff" + text.replace("\n", "\r\n"))
    assert b"[fine]\n" in ctl("logs", ctl.run(file).id).data


def test_sizes_and_durations_in_their_usual_spellings(fleet, ctl, project):
    fleet.add_agent(memory="64GiB")
    file = project.pipeline("""
        jobs:
          short: {run: "true", runs_on: {memory: 64G}, timeout: 90m}
          decimal: {run: "true", runs_on: {memory: 64GB}, timeout: 1h30m}
          binary: {run: "true", runs_on: {memory: 64GiB}, timeout: 5400s}
        """)
    run = ctl.run(file)
    granted = {job: run.attempt(job)["grant"]["memory_bytes"] for job in run.states}
    assert granted == dict.fromkeys(["short", "decimal", "binary"], 64 << 30)
