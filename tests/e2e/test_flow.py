"""Jobs that run after a failure or a cancel, optional needs and outputs, and taking turns."""

import pytest

pytestmark = pytest.mark.host_jobs_only


def test_a_failure_is_reported_every_time_and_nothing_is_published(agent, ctl, project, tmp_path):
    bucket = tmp_path / "bucket"
    file = project.pipeline(f"""
        jobs:
          build:
            matrix: {{n: [1, 2]}}
            run: echo log > ${{{{ matrix.n }}}}.log; test ${{{{ matrix.n }}}} = 1
            outputs: ["*.log", {{path: core, optional: true}}]
          test: {{needs: build, run: "true"}}
          alert:
            needs: [build, test]
            if: failure()
            run: |
              echo ${{{{ needs.build.result }}}} ${{{{ needs.test.result }}}} "$BUILDML_INPUTS"/*/*
          green: {{needs: test, if: success(), run: "true"}}
          stopped: {{needs: test, if: cancelled(), run: "true"}}
          after: {{needs: alert, run: "true"}}
          release: {{needs: build, if: always(), publish: {{bucket: "file://{bucket}"}}}}
        """)
    run = ctl.run(file, status=1)
    assert run["state"] == "failed"
    assert run.states == {
        "build[n=1]": "succeeded",
        "build[n=2]": "failed",
        "alert": "succeeded",
        **dict.fromkeys(["test", "green", "stopped", "after", "release"], "skipped"),
    }
    log = ctl.log(run.id, "alert")
    assert "failure skipped " in log and "build/1.log" in log and "build/2.log" in log
    assert "calls a status function" in ctl("why", run.id, "alert").text
    assert "it comes after build[n=2], which failed" in ctl("why", run.id, "after").text


def test_success_written_out_publishes_no_part_of_a_release(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            matrix: {n: [1, 2]}
            if: matrix.n == 1
            run: "true"
          release: {needs: build, if: success(), publish: {index: nightly}}
        """)
    run = ctl.run(file, status=1)
    assert run["reason"].startswith("release published nothing: it comes after build[n=2]")


def test_a_cancelled_run_cleans_up_until_it_is_cancelled_again(agent, ctl, project, gate):
    file = project.pipeline(f"""
        jobs:
          build:
            run: {gate.wait}
          note:
            needs: build
            if: cancelled()
            run: echo it was ${{{{ needs.build.result }}}}
          clean:
            needs: note
            if: always()
            run: {gate.wait}
          report: {{needs: build, if: success() || failure(), run: "true"}}
        """)
    run = ctl.start(file)
    ctl.wait_for_job(run, "build", "running")
    assert "cancelled again" in ctl("cancel", run).error
    ctl.wait_for_job(run, "clean", "running")
    assert "it was cancelled" in ctl.log(run, "note")
    ctl("cancel", run)
    ended = ctl.wait(run, status=1)
    assert ended["state"] == "cancelled"
    assert ended.states == {
        "note": "succeeded",
        **dict.fromkeys(["build", "clean", "report"], "cancelled"),
    }


def test_a_job_waits_for_its_group_in_another_pipeline(fleet, agent, ctl, project, gate):
    job = f"""
        jobs:
          deploy:
            concurrency: lab
            runs_on: {{cpus: 0.1}}
            run: {gate.wait}
        """
    first = ctl.start(project.pipeline(job, "one"))
    ctl.wait_for_job(first, "deploy", "running")
    second = ctl.start(project.pipeline(job, "other"))
    ctl.wait_for_job(second, "deploy", "queued")
    fleet.server.kill()
    fleet.server.start()
    reason = f'waiting for deploy of run {first}, in its concurrency group "lab"'
    assert ctl.show(second).job("deploy")["reason"] == reason
    gate.open()
    ctl.wait(second)


def test_optional_needs_are_done_without_and_cells_take_turns(agent, ctl, project, gate):
    project.write(
        ".buildml/checks.yml",
        'version: 1\njobs: {lint: {run: "true"}, slow: {if: false, run: "false"}}\n',
    )
    file = project.pipeline(f"""
        jobs:
          checks: {{uses: ./checks.yml}}
          rocm:
            matrix: {{arch: [x64], v: [6, 7]}}
            max_parallel: 1
            runs_on: {{cpus: 0.1}}
            run: {gate.wait}
          wheel:
            matrix: {{arch: [x64, arm]}}
            needs: [{{job: rocm, optional: true}}, {{job: checks, optional: true}}]
            runs_on: {{cpus: 0.1}}
            run: echo rocm ${{{{ needs.rocm.result }}}}, checks ${{{{ needs.checks.result }}}}
        """)
    planned = {job["name"]: job["verdict"] for job in ctl.json("plan", file)["jobs"]}
    assert (planned["checks/slow"], planned["wheel[arch=arm]"]) == ("skipped", "unknown")
    run = ctl.start(file)
    ctl.wait_for_job(run, "wheel[arch=arm]", "succeeded")
    assert "rocm skipped, checks success" in ctl.log(run, "wheel[arm]")
    assert "waiting for its turn: max_parallel is 1" in ctl("why", run, "rocm[7]").text
    gate.open()
    ctl.wait(run)
    assert "rocm success" in ctl.log(run, "wheel[x64]")
