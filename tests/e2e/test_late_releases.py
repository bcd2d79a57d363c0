"""Releases whose place is known only during the run."""

import pytest

from harness.tools import tool

pytestmark = pytest.mark.host_jobs_only


def test_a_release_goes_whole_when_a_job_decides_its_bucket(make_fleet, project, tmp_path):
    bucket = tmp_path / "bucket"
    bucket.mkdir()
    buckets = [{"prefix": f"file://{bucket}"}]
    fleet = make_fleet({"publishing": {"rclone": str(tool("rclone")), "buckets": buckets}})
    fleet.add_agent()
    file = project.pipeline(f"""
        params: {{broken: {{type: choice, options: [none, arm]}}}}
        jobs:
          build:
            matrix: {{arch: [x86, arm]}}
            env: {{ARCH: "${{{{ matrix.arch }}}}", BROKEN: "${{{{ params.broken }}}}"}}
            run: test $ARCH != $BROKEN; touch $ARCH.txt; echo version=1.0 >>$BUILDML_OUTPUT
            outputs: ["*.txt"]
          publish:
            needs: [build]
            matrix: {{from: build}}
            publish: {{bucket: "file://{bucket}/${{{{ needs.build.outputs.version }}}}"}}
        """)
    fleet.ctl.run(file, "--publish", "-p", "broken=arm", status=1)
    assert list(bucket.iterdir()) == []
    fleet.ctl.run(file, "--publish", "-p", "broken=none")
    assert sorted(path.name for path in (bucket / "1.0").iterdir()) == ["arm.txt", "x86.txt"]
