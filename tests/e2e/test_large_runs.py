"""What the jobs of a run have in common is kept once, and what would not fit is refused."""

import contextlib
import hashlib
import json
import re
import sqlite3

import pytest

from harness.ctl import Ctl
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

NOWHERE = "{labels: {host: absent}}"


def reserved(fleet):
    return float(re.search(r"^buildml_run_memory_bytes (.*)", fleet.server.metrics(), re.M)[1])


def test_cells_share_a_script_and_tags_and_each_gets_its_own_after_a_restart(fleet, ctl, project):
    padding = "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(256))
    project.pipeline(f"""
        jobs:
          a:
            matrix: {{i: {list(range(300))}}}
            runs_on: {{labels: {{host: "${{{{ matrix.i == 299 && 'here' || 'absent' }}}}"}}}}
            cache: true
            run: "echo cell ${{{{ matrix.i }}}} has $(git tag | wc -l) tags # {padding}"
        """)
    commit = project.commit()
    tags = [f"{commit} refs/tags/{padding[n * 40 : n * 40 + 40]}\n" for n in range(200)]
    project.write(".git/packed-refs", "".join(tags))
    ctl("repo", "add", "r", project.path)
    runs = [ctl.start(".buildml/ci.yml", "--repo", "r", "--no-cache") for _ in range(2)]
    for run in runs:
        ctl.wait_for_job(run, "a[i=299]", "queued")
    fleet.server.kill()
    with contextlib.closing(sqlite3.connect(fleet.server.data_dir / "buildml.db")) as database:
        pages, page_size = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size")
        )
    # The 600 plans come to 20 MB.
    assert pages * page_size < 1_500_000

    fleet.server.start()
    fleet.add_agent(labels={"host": "here"})
    for run in runs:
        ctl.wait_for_job(run, "a[i=299]", "succeeded")
        assert "cell 299 has 200 tags" in ctl.log(run, "a[i=299]")


def test_what_would_not_fit_is_refused_and_others_still_run(make_fleet, project, tmp_path):
    fleet = make_fleet({"limits": {"run_memory": "4MiB"}})
    fleet.add_agent()
    ctl = fleet.ctl

    def cells(count, runs_on=NOWHERE):
        job = f"{{matrix: {{i: {list(range(count))}}}, runs_on: {runs_on}, run: 'true'}}"
        return project.pipeline(f"jobs: {{a: {job}}}", f"cells-{count}")

    error = ctl("run", cells(500), status=2).error
    assert "one run may take 2 MiB" in error
    assert "its 500 jobs" in error

    grows = project.pipeline(f"""
        jobs:
          pick: {{run: 'echo "i={json.dumps(list(range(500)))}" >>$BUILDML_OUTPUT'}}
          a:
            needs: [pick]
            matrix: {{i: "${{{{ fromJSON(needs.pick.outputs.i) }}}}"}}
            run: 'true'
        """)
    assert "with the cells of this matrix" in ctl.run(grows, status=1).job("a")["reason"]

    gathers = project.pipeline(f"""
        jobs:
          a:
            matrix: {{i: {list(range(20))}}}
            run: printf 'v=%060000d\\n' 0 >>$BUILDML_OUTPUT
          each: {{needs: [a], matrix: {{from: a}}, run: 'true'}}
          all: {{needs: [a], run: 'true'}}
        """)
    gathered = ctl.run(gathers, status=1)
    assert "the jobs that it needs" in gathered.job("all")["reason"]
    assert gathered.states["each[i=19]"] == "succeeded"

    run = ctl.start(cells(100, "{labels: {host: " + "x" * 30_000 + "}}"))
    refused = ctl.wait_for_job(run, "a[i=99]", "failed").job("a[i=99]")
    assert 'largest part is its "runs_on"' in refused["reason"]
    ctl("cancel", run)
    wait_until(lambda: reserved(fleet) == 0, "the memory to be given back")

    first = ctl.start(cells(300))
    ctl("cancel", first)
    ctl.wait(first, status=None)
    second = ctl.start(cells(300))
    for command in (("run", cells(300)), ("retry", first)):
        assert "until some runs end" in ctl(*command, status=None).error
    with contextlib.closing(Ctl(tmp_path / "other")) as other:
        token = ctl("token", "create", "other", "--role", "admin").text.strip()
        other.env = ctl.env | other.env | {"BUILDML_TOKEN": token}
        assert other.run(cells(1, "{}")).states == {"a[i=0]": "succeeded"}

    fleet.server.stop()
    fleet.server.config = {"limits": {"run_memory": "256KiB"}}
    fleet.server.start()
    assert "when the server started" in ctl.wait(second, status=None)["reason"]
