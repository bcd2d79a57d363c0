"""Matrices, parameters, conditions, values and called pipelines, in real runs."""

import pytest

from harness.caching import built

pytestmark = pytest.mark.host_jobs_only


def test_cells_are_paired_on_the_axes_they_share(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            matrix:
              python: [3.10, 3.12]
              target: [{name: cpu, tag: plain}, {name: cu128, tag: cuda}]
              exclude: [{python: 3.10, target: cpu}]
              include: [{python: 3.14, target: cpu}]
            sources: []
            run: touch ${{ matrix.target.tag }}-${{ matrix.python }}.whl
            outputs: ["*.whl"]
          test:
            needs: [build]
            matrix: {from: build}
            sources: []
            run: cd "$BUILDML_INPUTS/build"; echo got *
          gather:
            needs: [build, test]
            matrix: {from: build, axes: [target]}
            sources: []
            run: cd "$BUILDML_INPUTS/build"; echo got *
        """)
    run = ctl.run(file)
    got = {job: ctl.log(run.id, job) for job in run.states if not job.startswith("build")}
    expected = {
        "test[python=3.10,target=cu128]": "cuda-3.10.whl",
        "test[python=3.12,target=cpu]": "plain-3.12.whl",
        "test[python=3.12,target=cu128]": "cuda-3.12.whl",
        "test[python=3.14,target=cpu]": "plain-3.14.whl",
        "gather[target=cpu]": "plain-3.12.whl plain-3.14.whl",
        "gather[target=cu128]": "cuda-3.10.whl cuda-3.12.whl",
    }
    assert got.keys() == expected.keys()
    for job, files in expected.items():
        assert f"got {files}\n" in got[job]


def test_two_cells_may_not_make_different_files_at_one_path(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            matrix: {n: [1, 2]}
            run: echo same > same; echo ${{ matrix.n }} > clash
            outputs: [same, clash]
          some:
            needs: [{job: build, files: [same]}]
            run: cat "$BUILDML_INPUTS/build/same"
          all:
            needs: [build]
            run: "true"
        """)
    run = ctl.run(file, status=1)
    assert (run.states["some"], run.states["all"]) == ("succeeded", "failed")
    assert "build[n=1] and build[n=2] made different files" in run.job("all")["reason"]


def test_only_runs_the_named_cells_and_what_they_need(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            matrix: {n: [1, 2]}
            run: echo "n=${{ matrix.n }}" >> "$BUILDML_OUTPUT"
          test:
            needs: [build]
            matrix: {from: build}
            env: {N: "${{ needs.build.outputs.n }}"}
            run: echo "got $N"
          docs:
            run: "true"
        """)
    run = ctl.run(file, "--only", "test[n=2]")
    assert run.states.keys() == {"build[n=2]", "test[n=2]"}
    assert "got 2" in ctl.log(run.id, "test")
    assert "absent" in ctl("run", file, "--only", "absent", status=2).error


def test_parameters_shape_the_matrix_and_decide_conditions(agent, ctl, project):
    file = project.pipeline("""
        params:
          debug: {type: boolean, default: false}
          reach: {type: choice, options: [quick, full], default: quick}
          note: {default: none}
        jobs:
          build:
            matrix:
              n: ${{ params.reach == 'full' && ['1', '2'] || ['1'] }}
            env: {NOTE: "${{ params.note }}"}
            run: echo "note $NOTE"
          symbols:
            if: params.debug
            run: "true"
          upload:
            needs: [symbols]
            run: "true"
        """)
    states = ctl.run(file).states
    assert states == {"build[n=1]": "succeeded", "symbols": "skipped", "upload": "skipped"}
    run = ctl.run(file, "-p", "debug=true", "-p", "reach=full", "-p", "note=$(exit 1) 'x'")
    assert built(run) == {"build[n=1]", "build[n=2]", "symbols", "upload"}
    assert "note $(exit 1) 'x'" in ctl.log(run.id, "n=2")
    for wrong in ("debug=perhaps", "reach=far", "unknown=1"):
        assert wrong.split("=")[0] in ctl("run", file, "-p", wrong, status=2).error


def test_values_pass_between_jobs_also_from_the_cache(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          describe:
            cache: true
            run: echo version=1.10 >> "$BUILDML_OUTPUT"
          stamp:
            needs: [describe]
            if: needs.describe.outputs.version == '1.10'
            env: {VERSION: "${{ needs.describe.outputs.version }}"}
            run: echo "version $VERSION"
          never:
            needs: [describe]
            if: needs.describe.outputs.unwritten
            run: exit 1
        """)
    for expected in ({"describe", "stamp"}, {"stamp"}):
        run = ctl.run(file)
        assert (built(run), run.states["never"]) == (expected, "skipped")
        assert "version 1.10" in ctl.log(run.id, "stamp")


@pytest.mark.parametrize(("fail_fast", "other"), [("true", "cancelled"), ("null", "succeeded")])
def test_fail_fast_stops_the_other_cells(agent, ctl, project, gate, fail_fast, other):
    file = project.pipeline(f"""
        jobs:
          build:
            matrix: {{kind: [bad, slow]}}
            fail_fast: {fail_fast}
            run: test ${{{{ matrix.kind }}}} = slow; {gate.wait}
        """)
    run = ctl.start(file)
    ctl.wait_for_job(run, "build[kind=bad]", "failed")
    if other == "succeeded":
        gate.open()
    assert ctl.wait(run, status=1).states["build[kind=slow]"] == other


def test_an_allowed_failure_stops_nothing(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          early:
            allow_failure: true
            run: exit 3
          report:
            needs: [early]
            run: echo "early was a ${{ needs.early.result }}"
        """)
    run = ctl.run(file)
    assert run.states == {"early": "failed", "report": "succeeded"}
    assert "early was a failure" in ctl.log(run.id, "report")


def test_a_called_pipeline_returns_values_and_files(agent, ctl, project):
    called = """
        params:
          cuda: {type: choice, options: [12.6, 12.8]}
        jobs:
          build:
            cache: true
            sources: []
            run: touch ${{ params.cuda }}.whl; echo tag=cu${{ params.cuda }} >> "$BUILDML_OUTPUT"
            outputs: ["*.whl"]
        returns:
          tag: ${{ needs.build.outputs.tag }}
        """
    alone = project.pipeline(called, name="wheel")
    file = project.pipeline("""
        jobs:
          wheels:
            matrix: {cuda: [12.6, 12.8]}
            uses: ./wheel.yml
            with: {cuda: "${{ matrix.cuda }}"}
          report:
            needs: [wheels]
            matrix: {from: wheels}
            env: {TAG: "${{ needs.wheels.outputs.tag }}"}
            run: cd "$BUILDML_INPUTS/wheels"; echo "$TAG" *
        """)
    run = ctl.run(file)
    assert "cu12.6 12.6.whl\n" in ctl.log(run.id, "report[cuda=12.6]")
    assert "cu12.8 12.8.whl\n" in ctl.log(run.id, "report[cuda=12.8]")
    assert built(ctl.run(alone, "-p", "cuda=12.8")) == set()


@pytest.mark.parametrize(
    ("matrix", "count"),
    [
        ("{a: []}", "0"),
        ("{a: [1], exclude: [{a: 1}]}", "0"),
        ("{a: [1, 2, 3, 4], b: [1, 2, 3]}", "12"),
        ("{" + ", ".join(f"{axis}: {list(range(100))}" for axis in "abcd") + "}", "100000000"),
    ],
    ids=["empty", "all-excluded", "over-the-setting", "vast"],
)
def test_an_empty_or_oversized_matrix_is_refused_with_its_count(make_fleet, project, matrix, count):
    ctl = make_fleet({"limits": {"jobs_per_run": 10}}).ctl
    file = project.pipeline(f"""
        jobs:
          build:
            matrix: {matrix}
            run: "true"
        """)
    error = ctl("run", file, status=2).error
    assert "ci.yml:4:" in error
    assert f" {count} " in error.replace(",", "")
    assert ctl.json("ls") == []
