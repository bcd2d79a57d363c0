"""Test reports and summaries."""

import sys

import pytest

pytestmark = pytest.mark.host_jobs_only

PASSING = "<testsuite><testcase name='fine'/></testsuite>"


def listed(job):
    return [(test["name"], test["flaky"]) for test in job["tests"]["failures"]]


def test_failed_tests_are_listed_and_become_flaky_when_they_pass(
    fleet, agent, ctl, project, tmp_path
):
    ctl("secret", "set", "TOKEN", stdin=b"hunter<2>&secret")
    mended = tmp_path / "mended"
    project.write(
        "test_it.py",
        f"""import os
def test_fine(): pass
def test_net():
    assert os.path.exists({str(mended)!r}), "no route with " + os.environ["TOKEN"]
""",
    )
    file = project.pipeline(rf"""
        jobs:
          test:
            cache: true
            secrets: [TOKEN]
            env: {{PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"}}
            run: |
              printf '# Done\r\n<script>x</script> \033[2J %s\n' "$TOKEN" >> "$BUILDML_SUMMARY"
              {sys.executable} -m pytest -q --junitxml=out/report.xml
            reports: {{junit: out/*.xml}}
        """)
    project.commit()
    followed = ctl("run", file, status=1).text
    failure = "failed  test_it.test_net: AssertionError: no route with ***"
    assert failure in followed
    shown = ctl("show", 1).text
    assert "Tests of test: 1 passed, 1 failed" in shown and failure in shown
    assert "  | # Done\n  | <script>x</script> \\x1b[2J ***\n" in shown
    page = fleet.server.get("/runs/1/jobs/0", fleet.server.token())
    assert "test_it.test_net" in page and "&lt;script&gt;x&lt;/script&gt;" in page
    assert "hunter" not in followed + shown + page + ctl("why", 1, "test", "--json").text
    assert listed(ctl.show(1).job("test")) == [("test_it.test_net", False)]

    mended.touch()
    passed, cached = ctl.run(file), ctl.run(file)
    assert cached.job("test")["cached"]
    for run in (ctl.show(1), passed, cached):
        assert listed(run.job("test")) == [("test_it.test_net", True)]
    assert "failed, flaky  test_it.test_net" in ctl("why", 1, "test").text
    assert "Tests: 2 passed, 1 flaky\n  flaky  test_it.test_net" in ctl("why", 3, "test").text
    assert ctl.json("why", "latest", "test")["summary_text"].startswith("# Done\n")

    project.write("fix.txt", "Other inputs")
    assert listed(ctl.run(file).job("test")) == []


def test_a_missing_or_broken_report_is_named_and_fails_its_job(agent, ctl, project, tmp_path):
    project.write("good.xml", PASSING)
    outside = project.write("../outside.xml", PASSING)
    tried = tmp_path / "tried"
    file = project.pipeline(f"""
        jobs:
          missing: {{run: "true", reports: {{junit: [good.xml, out/*.xml]}}}}
          cut: {{run: head -c 20 good.xml > cut.xml, reports: {{junit: "*.xml"}}}}
          link: {{run: ln -s {outside} link.xml, reports: {{junit: link.xml}}}}
          crashed: {{run: exit 3, reports: {{junit: none.xml}}}}
          wordy: {{run: head -c 2000000 /dev/zero > "$BUILDML_SUMMARY"}}
          again:
            retry: {{script: 1}}
            run: |
              test -e {tried} && cp good.xml out.xml && exit
              touch {tried}
              echo "<testsuite><testcase name='fine'><error/></testcase></testsuite>" > out.xml
              exit 1
            reports: {{junit: out.xml}}
        """)
    run = ctl.run(file, status=1)
    for name, kind, passed, words in (
        ("missing", "outputs", 1, '"out/*.xml" matched nothing'),
        ("cut", "outputs", 1, '"cut.xml": line 1: the XML is cut short'),
        ("link", "outputs", 0, '"link.xml" is a symlink that'),
        ("crashed", "script", 0, '"none.xml" matched nothing'),
    ):
        job = run.job(name)
        assert (job["failure"], job["tests"]["passed"]) == (kind, passed)
        assert words in job["tests"]["problems"][0]
        assert (words in job["reason"]) == (kind == "outputs")
    assert run.states["wordy"] == run.states["again"] == "succeeded"
    assert "past the limit of 1 MiB" in ctl("why", run.id, "wordy").text
    assert listed(run.job("again")) == [("fine", True)]


def test_reports_are_kept_backed_up_and_guarded_like_outputs(make_fleet, project, tmp_path):
    fleet = make_fleet({})
    fleet.add_agent()
    ctl = fleet.ctl
    project.write("good.xml", PASSING)
    project.pipeline("""
        jobs:
          test: {run: echo Kept > "$BUILDML_SUMMARY", reports: {junit: good.xml}}
        """)
    project.commit()
    ctl("repo", "add", "demo", project.path, "--grant", "host_jobs=all")
    job = ctl.run(".buildml/ci.yml", "--repo", "demo").job("test")
    digests = [job["summary"]["sha256"], job["tests"]["passed_names"]["sha256"]]

    def stored(folder):
        return [any(folder.rglob(f"*{digest[8:]}")) for digest in digests]

    token = ctl.json("token", "create", "reader", "--role", "read", "--repo", "demo")["secret"]
    assert "| Kept" in ctl("why", 1, "test", env={"BUILDML_TOKEN": token}).text
    ctl("admin", "backup", tmp_path / "backup")
    assert stored(tmp_path / "backup") == stored(fleet.server.data_dir) == [True, True]

    fleet.server.stop()
    fleet.server.config = {"retention": {"max_size": "1B"}}
    fleet.server.start()
    ctl("cache", "prune")
    assert stored(fleet.server.data_dir) == [False, False]
    why = ctl("why", 1, "test").text
    assert "Tests: 1 passed" in why and "not available: retention has removed it" in why
