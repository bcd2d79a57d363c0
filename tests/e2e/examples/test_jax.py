"""docs/examples/jax, with a folder for its bucket."""

import pytest
from examples_kit import Example, succeeded

from harness.tools import tool
from harness.waiting import wait_until

ARTIFACTS = (".buildml/artifacts.yml", "--repo", "minijax")
CONTINUOUS = (".buildml/continuous.yml", "--repo", "minijax")
PURE = "minijax-1.0-py3-none-any.whl"
NATIVE = "minijaxlib-1.0-cp311-cp311-linux_x86_64.whl"


@pytest.fixture
def bucket(tmp_path):
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"


@pytest.fixture
def fleet(make_fleet, bucket):
    buckets = [{"prefix": f"file://{bucket}", "repositories": ["minijax"]}]
    return make_fleet({"publishing": {"rclone": str(tool("rclone")), "buckets": buckets}})


def contents(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.whl"))


def test_jax(fleet, ctl, docker, bucket, tmp_path):
    toolbox = docker.make_image("toolbox")
    docker("tag", toolbox, "localhost/minijax-builder-x86_64:1")
    fleet.add_agent("x86", engine=docker)
    fleet.add_agent("arm", engine=docker, config={"arch": "aarch64"})
    compiler = Example("jax/third_party/xla", tmp_path)
    compiler.register(ctl, "minixla-compiler")
    example = Example("jax", tmp_path)
    for file in (ARTIFACTS[0], CONTINUOUS[0]):
        example.edit(file, "file:///srv/wheels", f"file://{bucket}")
    example.register(ctl, "minijax", "--grant", "host_jobs=protected")
    compiler.edit("revision.inc", "1", "2")
    compiler.commit()

    pinned = succeeded(ctl, ctl.start(*CONTINUOUS))
    assert "XLA revision 1" in ctl.log(pinned.id, "test")
    assert contents(bucket) == [f"continuous/1/1/{PURE}", f"continuous/1/1/{NATIVE}"]

    # A second attempt at the test still finds the first one's upload.
    ctl("retry", pinned.id, "test")
    assert f"{bucket}/continuous/1/1" in ctl.log(pinned.id, "test")
    latest = succeeded(ctl, ctl.start(*CONTINUOUS, "-p", "latest_xla=true"))
    assert "XLA revision 2" in ctl.log(latest.id, "test")
    assert contents(bucket / "continuous/2") == [f"1/{PURE}", f"1/{NATIVE}"]

    def verdict():
        return ctl.json("plan", *CONTINUOUS, "-p", "latest_xla=true")["jobs"][0]["verdict"]

    assert verdict() == "cached"
    compiler.commit()
    assert verdict() == "run"

    assert "x86_64" in ctl("run", *ARTIFACTS, "-p", "arch=windows", status=2).error
    lacking = ctl.json("plan", *ARTIFACTS, "-p", "arch=aarch64")["jobs"][0]
    assert "localhost/minijax-builder-aarch64:1" in lacking["reason"]
    docker("tag", toolbox, "localhost/minijax-builder-aarch64:1")
    arm = succeeded(ctl, ctl.start(*ARTIFACTS, "-p", "arch=aarch64", "-p", "artifact=minijax"))
    assert arm.attempt("build")["agent"] == "arm"
    ctl("retry", arm.id, "upload")
    assert contents(bucket / "manual") == [
        f"{arm['number']}/{attempt}/{PURE}" for attempt in (1, 2)
    ]

    before = contents(bucket)
    held = ctl.start(*ARTIFACTS, "-p", "python=3.13", "-p", "upload=false", "--hold", "build")
    ctl.wait_for_job(held, "build", "running")
    wait_until(lambda: ctl.show(held).attempt("build")["hold_end_time"], "the hold")
    assert ctl("shell", held, "build", "--force", "--", "sh", "-c", "echo $PYTHON").text == "3.13\n"
    ctl("resume", held, "build")
    assert succeeded(ctl, held).states == {"build": "succeeded", "upload": "skipped"}
    assert contents(bucket) == before
