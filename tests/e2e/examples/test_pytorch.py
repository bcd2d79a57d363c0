"""docs/examples/pytorch: the whole matrix is planned, and one Python of it is built."""

import collections
import sys

import pytest
from examples_kit import Example, add_accelerator_host, start_push, succeeded

from harness.tools import execute

FILE = ".buildml/binaries.yml"


@pytest.fixture
def example(ctl, tmp_path):
    Example("pytorch/builder", tmp_path).register(ctl, "minitorch-builder")
    made = Example("pytorch", tmp_path)
    made.register(
        ctl,
        "minitorch",
        *("--protect", "nightly", "--protect", "refs/tags/v*"),
        *("--may-check-out", "minitorch-builder", "--grant", "devices=all"),
    )
    made.git("switch", "--create", "nightly")
    return made


def exclude(example, *entries):
    lines = "".join(f"        - {entry}\n" for entry in entries)
    example.edit(FILE, "      exclude:\n", f"      exclude:\n{lines}")
    example.commit()


def published(ctl):
    """Each index's files."""
    return {
        index["name"]: sorted(
            file["file_name"] for file in ctl.json("index", "show", index["name"])
        )
        for index in ctl.json("index", "ls")
    }


def test_the_plan_has_71_wheels_and_213_jobs(ctl, example):
    assert len((example.path / FILE).read_text().splitlines()) < 100
    jobs = ctl.json("plan", FILE, "--repo", "minitorch", "--ref", "nightly")["jobs"]
    steps = collections.Counter(job["name"].partition("[")[0] for job in jobs)
    assert steps == {"build": 71, "test": 71, "upload": 71}
    assert not [job for job in jobs if job["verdict"] in ("skipped", "error")]


def test_a_slice_runs_and_each_trigger_publishes_to_its_own_place(
    fleet, ctl, podman, example, tmp_path
):
    for recipe in ("rocm", "cuda"):
        podman.make_image(recipe)
    example.edit(FILE, "[3.10, 3.11, 3.12, 3.13, 3.13t, 3.14, 3.14t]", "[3.11]")
    example.edit(FILE, "      include:\n        - {python: 3.15, arch: x86_64, target: cpu}\n", "")
    others = [f"{{target: {name}}}" for name in ("cu126", "cu130", "rocm6.4")]
    exclude(example, *others, "{target: cu128, arch: aarch64}")

    # With no agent yet, the older run is still going when the newer push comes.
    older = start_push(ctl, "minitorch", "nightly")
    example.commit()
    newer = start_push(ctl, "minitorch", "nightly")
    assert ctl.wait(older, status=1)["state"] == "cancelled"

    fleet.add_agent("cpu", host_jobs=False, config={"devices": []})
    fleet.add_agent("arm", host_jobs=False, config={"arch": "aarch64", "devices": []})
    add_accelerator_host(fleet, "cuda", "sm_90")
    add_accelerator_host(fleet, "rocm", "gfx90a")
    nightly = succeeded(ctl, newer)
    for arch, target, host, code in [
        ("aarch64", "cpu", "arm", []),
        ("x86_64", "cu128", "cuda", ["sm_80", "sm_90"]),
        ("x86_64", "rocm7.0", "rocm", ["gfx90a"]),
    ]:
        cell = f"[python=3.11,arch={arch},target={target}]"
        assert nightly.attempt(f"test{cell}")["agent"] == host
        assert nightly.job(f"build{cell}")["outputs"][0]["wheel"]["gpu_code"] == code

    def wheel(version, target, arch="x86_64"):
        return f"minitorch-{version}+{target}-cp311-cp311-linux_{arch}.whl"

    dev = "2.0.0.dev" + nightly["create_time"][:10].replace("-", "")
    nightlies = {
        "nightly/cpu": [wheel(dev, "cpu", "aarch64"), wheel(dev, "cpu")],
        "nightly/cu128": [wheel(dev, "cu128")],
        "nightly/rocm7.0": [wheel(dev, "rocm7.0")],
    }
    assert published(ctl) == nightlies

    example.git("tag", "ciflow/binaries/7")
    ciflow = succeeded(ctl, start_push(ctl, "minitorch", "refs/tags/ciflow/binaries/7"))
    skipped = [name for name, state in ciflow.states.items() if state == "skipped"]
    assert [name.partition("[")[0] for name in skipped] == ["upload"] * 4
    assert published(ctl) == nightlies

    exclude(example, "{target: cu128}", "{target: rocm7.0}", "{arch: aarch64}")
    example.git("tag", "v2.0.0-rc1")
    succeeded(ctl, start_push(ctl, "minitorch", "refs/tags/v2.0.0-rc1"))
    assert published(ctl) == nightlies | {"test/cpu": [wheel("2.0.0rc1", "cpu")]}
    url = f"http://__token__:{fleet.server.token()}@{fleet.server.http_address}/whl/test/cpu/"
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--disable-pip-version-check"]
    site = tmp_path / "site"
    execute(
        [*pip, "--no-cache-dir", "--pre", "--index-url", url, "--target", site, "minitorch"],
        env={"PIP_CONFIG_FILE": "/dev/null"},
    )
    used = execute(
        [sys.executable, "-c", "import minitorch as m; print(m.dot([2], [3]))"], cwd=site
    )
    assert used.text == "6.0\n"
