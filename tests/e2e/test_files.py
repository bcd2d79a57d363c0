"""Outputs, inputs and logs."""

import hashlib
import os
import random

import pytest

from harness.engines import BUSYBOX


def test_files_pass_from_one_agent_to_another(fleet, ctl, project, tmp_path):
    fleet.add_agent("maker", labels={"role": "make"})
    fleet.add_agent("user", labels={"role": "use"})
    # Larger than one gRPC message may be.
    payload = random.Random(1).randbytes(24 << 20)
    (tmp_path / "payload").write_bytes(payload)
    file = project.pipeline(f"""
        jobs:
          make:
            runs_on: {{labels: {{role: make}}}}
            run: |
              mkdir -p dist/bin
              cp {tmp_path}/payload "dist/big one.bin"
              touch dist/empty scratch
              printf '#!/bin/sh\\necho tool ran\\n' > dist/bin/tool
              chmod +x dist/bin/tool
            outputs: ["dist/**"]
          use:
            needs: [make]
            runs_on: {{labels: {{role: use}}}}
            run: |
              cd "$BUILDML_INPUTS/make"
              test ! -e scratch
              dist/bin/tool
              sha256sum < "dist/big one.bin"
        """)
    run = ctl.run(file)
    digest = hashlib.sha256(payload).hexdigest()
    assert {"tool ran", f"{digest}  -"} <= set(ctl.log(run.id, "use").splitlines())

    out = tmp_path / "out"
    fetched = {file["path"]: file for file in ctl.json("get", run.id, "make", "-o", out)}
    assert set(fetched) == {"dist/big one.bin", "dist/bin/tool", "dist/empty"}
    assert fetched["dist/big one.bin"]["sha256"] == digest
    assert (out / "dist/big one.bin").read_bytes() == payload
    assert (out / "dist/empty").read_bytes() == b""
    assert os.access(out / "dist/bin/tool", os.X_OK)


def test_get_replaces_a_file_with_other_content(agent, ctl, project, tmp_path):
    run = ctl.run(project.pipeline("jobs: {make: {run: echo right > a, outputs: [a]}}"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").write_text("wrong\n")
    assert str(tmp_path / "out/a") in ctl("get", run.id, "-o", tmp_path / "out").text
    assert (tmp_path / "out/a").read_text() == "right\n"


def test_a_damaged_artifact_is_never_delivered(fleet, agent, ctl, project, tmp_path):
    run = ctl.run(project.pipeline("jobs: {make: {run: echo right > a, outputs: [a]}}"))
    digest = run.job("make")["outputs"][0]["sha256"]
    (blob,) = fleet.server.data_dir.rglob(f"*{digest[8:]}")
    blob.chmod(0o600)
    blob.write_text("wrong\n")
    assert ctl("get", run.id, "-o", tmp_path / "out", status=None).status in (2, 3)
    assert not (tmp_path / "out/a").exists()


def test_a_pattern_that_matches_nothing_lists_what_is_there(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            run: mkdir dist; touch dist/near-miss.tar.gz
            outputs: ["dist/*.whl"]
        """)
    printed = ctl("run", file, status=1).text
    assert "dist/*.whl" in printed
    assert "near-miss.tar.gz" in printed
    assert ctl.show(1).job("build")["failure"] == "outputs"


@pytest.mark.parametrize("pattern", ["../beside", "dist/../../beside", "/absolute/file"])
def test_an_output_outside_the_workspace_is_refused(ctl, project, pattern):
    file = project.pipeline(f"jobs: {{build: {{run: 'true', outputs: ['{pattern}']}}}}")
    error = ctl("run", file, status=2).error
    assert "ci.yml:2:" in error
    assert pattern in error


@pytest.mark.parametrize("image", ["", f"image: {BUSYBOX}"], ids=["host", "container"])
@pytest.mark.parametrize(
    "script",
    ["mkdir dist; ln -s OUTSIDE/private dist/private", "ln -s OUTSIDE dist"],
    ids=["file", "folder"],
)
def test_an_output_behind_a_symlink_is_refused(agent, ctl, project, tmp_path, image, script):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/private").write_text("not the job's")
    file = project.pipeline(f"""
        jobs:
          build:
            {image}
            run: {script.replace("OUTSIDE", str(tmp_path / "outside"))}
            outputs: [dist/private]
        """)
    job = ctl.run(file, status=1).job("build")
    assert (job["failure"], job["outputs"]) == ("outputs", [])
    assert "dist" in job["reason"]
    assert "link" in job["reason"]


def test_a_log_arrives_live_and_byte_for_byte(agent, ctl, project, gate, tmp_path):
    first = bytes(range(256)) + b"\xff\xfe\r no newline yet"
    rest = random.Random(2).randbytes(5 << 20)
    (tmp_path / "first").write_bytes(first)
    (tmp_path / "rest").write_bytes(rest)
    file = project.pipeline(f"""
        jobs:
          noisy:
            run: cat {tmp_path}/first; {gate.wait}; cat {tmp_path}/rest >&2
        """)
    run = ctl.start(file)
    follower = ctl.spawn("logs", run, "noisy", "-f")
    follower.wait_for(lambda: first in follower.data, "the log of the running job")
    assert ctl.show(run).states == {"noisy": "running"}

    gate.open()
    followed = follower.wait()
    assert followed.status == 0
    assert followed.data.count(first + rest) == 1
    assert hashlib.sha256(ctl("logs", run).data).digest() == hashlib.sha256(followed.data).digest()


def test_logs_of_a_whole_run_and_their_tails(agent, ctl, project):
    run = ctl.run(project.pipeline("jobs: {odd: {run: seq 1 2 99}, even: {run: seq 2 2 100}}"))
    lines = ctl("logs", run.id).text.splitlines()
    marks = [lines.index(line) for line in ("==> odd <==", "99", "==> even <==", "100")]
    assert marks == sorted(marks)
    whole = ctl.log(run.id, "even").splitlines()
    assert ctl("logs", run.id, "even", "--tail", 3).text.splitlines() == whole[-3:]
