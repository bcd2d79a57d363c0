"""What `admin check` does with an artifact that the disk will not give up."""

import pytest

from harness.caching import built

pytestmark = pytest.mark.host_jobs_only

PIPELINE = """
    jobs:
      make:
        matrix: {name: [a, b]}
        run: echo "${{ matrix.name }}" > made
        outputs: [made]
        sources: []
        cache: true
    """


def test_an_unreadable_artifact_is_listed_and_kept(fleet, agent, ctl, project, tmp_path):
    file = project.pipeline(PIPELINE)
    digests = sorted(job["outputs"][0]["sha256"] for job in ctl.run(file)["jobs"])
    blobs = [blob for digest in digests for blob in fleet.server.data_dir.rglob(digest)]
    for blob in blobs:
        # A folder opens as a file does, and every read of it fails, even for root.
        blob.rename(tmp_path / blob.name)
        blob.mkdir()

    problems = ctl.json("admin", "check", status=1)["problems"]
    assert sorted(problem["subject"] for problem in problems) == digests
    assert all("has been kept: cannot read" in problem["message"] for problem in problems)

    for blob in blobs:
        blob.rmdir()
        (tmp_path / blob.name).rename(blob)
    ctl("admin", "check")
    assert built(ctl.run(file)) == set()
