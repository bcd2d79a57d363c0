"""What is settled about holds and publishing before any agent or index is involved."""

import pytest

from harness.caching import built, planned, register

pytestmark = pytest.mark.host_jobs_only

PUBLISHING = """
    params: {broken: {type: boolean, default: false}}
    jobs:
      build:
        matrix: {arch: [x86, arm]}
        cache: true
        sources: []
        run: echo ${{ matrix.arch }} > ${{ matrix.arch }}.whl
        outputs: ["*.whl"]
      check:
        cache: true
        sources: []
        allow_failure: true
        run: ${{ params.broken && 'false' || 'true' }}
      publish:
        needs: [build, check]
        matrix: {from: build}
        publish: {index: nightly/cpu}
    """


def test_publish_jobs_are_planned_whole(agent, ctl, project):
    file = project.pipeline(PUBLISHING)
    main = register(ctl, project)
    for source in (main, [file]):
        ctl.run(*source, "--only", "build", "--only", "check")

    def reason(*arguments):
        return ctl.json("plan", *arguments)["jobs"][-1]["reason"]

    real = "the server publishes 1 file to the index nightly/cpu"
    dry = "a dry run of publishing 1 file to the index nightly/cpu"
    assert reason(*main) == reason(file, "--publish") == real
    assert reason(file) == reason(*main, "--dry-run") == reason(file, "--only=publish[x86]") == dry
    part = ctl("run", *main, "--only", "publish[x86]", status=2)
    assert "together or not at all" in part.error

    run = ctl.run(*main, "-p", "broken=true", status=1)
    assert run["reason"] == "publish[arch=x86] published nothing: it needs check, which failed"
    assert run.job("publish[arch=x86]")["reason"] == "it needs check, which failed"
    assert not any(job["publications"] for job in run["jobs"])


def test_a_held_job_neither_takes_a_result_nor_stores_one(make_fleet, project):
    fleet = make_fleet({"limits": {"hold_time": "1h"}})
    fleet.add_agent()
    ctl = fleet.ctl
    file = project.pipeline("jobs: {build: {cache: true, sources: [], run: 'true'}}")
    held = (file, "--hold", "build", "--hold-time", "1s")

    assert built(ctl.run(*held)) == {"build"}
    assert built(ctl.run(file, "--hold-on-failure")) == {"build"}
    assert planned(ctl, file).startswith("cached")
    assert planned(ctl, *held) == "run: the run was started with --hold for this job"

    for flags, error in [
        (["--hold", "biuld"], "--hold: "),
        (["--hold-on-failure", "--hold-time", "2h"], "limits.hold_time"),
        (["--hold-time", "1m"], "goes with --hold"),
    ]:
        assert error in ctl("run", file, *flags, status=2).error


def test_a_release_that_an_if_robs_of_one_cell_is_not_green(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            matrix: {arch: [x86, arm]}
            if: matrix.arch == 'x86'
            run: touch a.whl
            outputs: ["*.whl"]
          publish: {needs: [build], publish: {index: nightly}}
        """)
    assert "publish published nothing" in ctl.run(file, status=1)["reason"]
