"""Matrices that are computed during the run, and those that come from a file."""

import json

import pytest

from harness.tools import tool
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

COMPUTED = "${{ fromJSON(needs.pick.outputs.pythons) }}"


def listed(log):
    return [line for line in log.splitlines() if line.endswith(".txt")]


def wheels(pythons, pick):
    return f"""
        jobs:
          pick: {{run: '{pick}', sources: []}}
          build:
            needs: [pick]
            matrix: {{python: {pythons}}}
            cache: true
            sources: []
            env: {{PYTHON: "${{{{ matrix.python }}}}"}}
            run: touch "$PYTHON.txt"
            outputs: ["*.txt"]
          test:
            needs: [build]
            matrix: {{from: build}}
            run: ls "$BUILDML_INPUTS/build"
        """


def test_cells_pair_survive_a_restart_and_publish_together(make_fleet, project, gate, tmp_path):
    bucket = tmp_path / "bucket"
    bucket.mkdir()
    buckets = [{"prefix": f"file://{bucket}"}]
    fleet = make_fleet({"publishing": {"rclone": str(tool("rclone")), "buckets": buckets}})
    fleet.add_agent()
    ctl = fleet.ctl
    project.write("ci/docs.json", '{\r\n\t"format": ["html"]\r\n}')
    file = project.pipeline(f"""
        jobs:
          docs:
            matrix: {{file: ci/docs.json}}
            run: touch docs.${{{{ matrix.format }}}}
            outputs: [docs.*]
          site: {{needs: [docs], publish: {{bucket: "file://{bucket}/3.13"}}}}
          pick: {{needs: [docs], run: 'echo "pythons=[3.10, 3.13]" >>$BUILDML_OUTPUT'}}
          build:
            needs: [pick]
            matrix: {{python: "{COMPUTED}"}}
            env: {{PYTHON: "${{{{ matrix.python }}}}"}}
            run: {gate.wait}; touch $PYTHON.txt
            outputs: ["*.txt"]
          release:
            needs: [build]
            matrix: {{from: build}}
            publish: {{bucket: "file://{bucket}/${{{{ matrix.python }}}}"}}
          last: {{needs: [build], run: ls $BUILDML_INPUTS/build}}
        """)
    run = ctl.start(file, "--publish")
    watch = ctl.spawn("watch", run)
    wait_until(lambda: "build[python=3.10]" in ctl.show(run).states, "the cells")
    ctl.wait_for_job(run, "site", "queued")
    fleet.server.kill()
    fleet.server.start()
    assert list(bucket.iterdir()) == []
    gate.open()
    ended = ctl.wait(run)
    cells = [f"{job}[python={v}]" for job in ("build", "release") for v in ("3.10", "3.13")]
    names = ["docs[format=html]", "site", "pick", *cells, "last"]
    assert list(ended.states) == list(ctl.show(run).states) == names
    assert set(ended.states.values()) == {"succeeded"}
    assert ended["counts"]["total"] == len(names)
    published = sorted(str(path.relative_to(bucket)) for path in bucket.glob("*/*"))
    assert published == ["3.10/3.10.txt", "3.13/3.13.txt", "3.13/docs.html"]
    assert listed(ctl.log(run, "last")) == ["3.10.txt", "3.13.txt"]
    assert "build[python=3.13]: succeeded" in watch.wait().text
    page = fleet.server.get(f"/runs/{run}", fleet.server.token())
    assert 'title="build[python=3.13]"' in page
    assert 'title="build"' not in page
    index = ended.job("release[python=3.13]")["index"]
    assert "release[python=3.13]" in fleet.server.get(
        f"/runs/{run}/jobs/{index}", fleet.server.token()
    )


def test_cells_are_cached_chosen_and_computed_again(agent, ctl, project, tmp_path):
    pythons = tmp_path / "pythons"
    pick = f'echo "pythons=$(cat {pythons})" >>$BUILDML_OUTPUT'
    pythons.write_text('["3.10", "3.12"]')
    by_hand = ctl.run(project.pipeline(wheels("[3.10]", pick)))
    file = project.pipeline(wheels(f'"{COMPUTED}"', pick))

    first = ctl.run(file, "--only", "test[3.10]")
    assert list(first.states) == list(by_hand.states)
    cell = first.job("build[python=3.10]")
    assert cell["cached"]
    assert cell["key"] == by_hand.job("build[python=3.10]")["key"]
    unmatched = ctl.run(file, "--only", "build[2.7]", status=1)
    assert '--only: no job matches "build[2.7]"' in unmatched.job("build")["reason"]
    assert 'did you mean "build"' in ctl("run", file, "--only", "biuld", status=2).error

    pythons.write_text("[]")
    empty = ctl.run(file, status=1)
    assert empty.states == {"pick": "succeeded", "build": "failed", "test": "skipped"}
    assert "ci.yml:6:22: matrix.python: it has no values" in empty.job("build")["reason"]
    for python in ("3.11", "3.14"):
        pythons.write_text(f"[{python}]")
        again = ctl.json("retry", empty.id, "pick")
        names = ["pick", f"build[python={python}]", f"test[python={python}]"]
        assert [job["name"] for job in again["jobs"]] == names
        assert listed(ctl.log(empty.id, "test")) == [f"{python}.txt"]


def test_plan_and_validate_show_the_cells_that_can_be_known(agent, ctl, project):
    pick = 'echo "pythons=[3.9]" >>$BUILDML_OUTPUT'
    text = wheels(f'"{COMPUTED}"', pick).replace("sources: []}", "sources: [], cache: true}")
    file = project.pipeline(text)

    def plan(*flags):
        return {job["name"]: job for job in ctl.json("plan", file, *flags)["jobs"]}

    assert plan()["build"]["reason"] == "its cells are to be computed, after pick"
    assume = ("--assume", "pick.pythons=" + json.dumps(["3.12"]))
    names = ["pick", "build[python=3.12]", "test[python=3.12]"]
    assert list(plan(*assume)) == names
    assert ctl("validate", file, "--list", *assume).text.split()[-3:] == names
    ctl.run(file)
    assert plan()["build[python=3.9]"]["verdict"] == "cached"
