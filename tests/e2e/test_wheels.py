"""The examples, compiled by real GPU compilers in containers."""

import re
import zipfile

from harness.process import processes_naming
from harness.project import copy_example
from harness.tools import BIN, ROOT, cuda_tool, execute
from harness.waiting import wait_until


def kernel_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".so"))
        return archive.read(name)


def build_example(ctl, name, tmp_path):
    run = ctl.run(copy_example(name, tmp_path), "-o", tmp_path / "out")
    assert run.states == {"build": "succeeded", "test": "succeeded", "kernel": "skipped"}
    assert run.attempt("build")["outcome"]["compile"]["misses"] == 1
    (wheel,) = (tmp_path / "out/dist").glob("*.whl")
    return run, wheel


def test_rocm_wheel(fleet, ctl, podman, tmp_path):
    podman.make_image("rocm")
    fleet.add_agent(host_jobs=False)
    run, wheel = build_example(ctl, "rocm-wheel", tmp_path)
    assert "hip_saxpy imported" in ctl.log(run.id, "test")
    assert set(re.findall(rb"amdhsa--(gfx\w+)", kernel_library(wheel))) == {b"gfx90a", b"gfx1030"}
    assert run.job("build")["outputs"][0]["wheel"]["gpu_code"] == ["gfx1030", "gfx90a"]


def test_cuda_wheel(fleet, ctl, podman, tmp_path):
    cuobjdump = cuda_tool("cuobjdump")
    podman.make_image("cuda")
    fleet.add_agent(host_jobs=False)
    run, wheel = build_example(ctl, "cuda-wheel", tmp_path)
    assert "cuda_saxpy imported" in ctl.log(run.id, "test")
    library = tmp_path / "kernel.so"
    library.write_bytes(kernel_library(wheel))
    listing = execute([cuobjdump, "--list-text", library]).text
    assert set(re.findall(r"SaxpyKernel.*(sm_\d+)", listing)) == {"sm_80", "sm_90"}
    assert run.job("build")["outputs"][0]["wheel"]["gpu_code"] == ["sm_80", "sm_90"]


def test_quick_start_leaves_a_wheel_and_nothing_running(tmp_path):
    work = tmp_path / "quick start"
    env = {
        "BUILDML_BIN": str(BIN),
        "BUILDML_QUICKSTART_DIR": str(work),
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
    }
    for _ in ("first time", "again"):
        output = execute([ROOT / "deploy/quickstart"], env=env, cwd=tmp_path, timeout=1800)
        (wheel,) = (work / "out/dist").glob("hip_saxpy-*.whl")
        assert f"The wheel: {wheel}\n" in output.text
        assert b"amdhsa--gfx90a" in kernel_library(wheel)
        wait_until(lambda: not processes_naming(work), "its processes to end")
