"""`buildctl-ml init`."""

import json
import shutil
from pathlib import Path

import pytest
from examples_kit import succeeded

PYPROJECT = (
    '[project]\nname = "greeter"\nversion = "1.0"\n[tool.setuptools]\npackages = ["greeter"]\n'
)
TEST = """
import greeter

def test_the_installed_package_is_used():
    assert "-packages/" in greeter.__file__
"""
# In place of a package index: the image has setuptools, and the tests bring pytest.
OFFLINE = (
    "env: {PIP_NO_INDEX: 1, PIP_NO_BUILD_ISOLATION: 0, PYTHONPATH: /workspace/lib/tests/.site}\n"
)


def copy_pytest(folder):
    folder.mkdir()
    for name in ("pytest", "_pytest", "py", "attr", "attrs", "iniconfig", "packaging", "pluggy"):
        for pattern in (name, f"{name}-*-info"):
            for path in Path(pytest.__file__).parents[1].glob(pattern):
                shutil.copytree(path, folder / path.name, ignore=shutil.ignore_patterns("*.pyc"))


def test_the_first_pipeline_builds_and_tests_a_wheel(agent, ctl, podman, project):
    project.write("lib/pyproject.toml", PYPROJECT)
    project.write("lib/greeter/__init__.py", "")
    project.write("lib/tests/test_greeter.py", TEST)
    copy_pytest(project.path / "lib/tests/.site")
    said = ctl("init", "--image", podman.make_image("rocm"), cwd=project.path / "lib").text
    assert "buildctl-ml run ../.buildml/wheel.yml" in said
    file = project.path / ".buildml/wheel.yml"
    file.write_text(file.read_text() + OFFLINE)
    run = succeeded(ctl, ctl.start(file))
    assert run.job("build")["outputs"][0]["path"] == "dist/greeter-1.0-py3-none-any.whl"
    assert run.attempt("build")["outcome"]["compile"] is not None
    assert "1 passed" in ctl.log(run.id, "test")


def test_it_needs_no_server_or_git_and_overwrites_nothing(lone_ctl, tmp_path):
    def init(*flags, status=2):
        return lone_ctl("init", *flags, status=status, cwd=tmp_path)

    assert "no pyproject.toml or setup.py" in init().error
    (tmp_path / "setup.py").touch()
    assert "is not an image" in init("--image", 'a" b').error
    assert not (tmp_path / ".buildml").exists()
    assert json.loads(init("--json", status=0).data) == {"file": ".buildml/wheel.yml"}
    file = tmp_path / ".buildml/wheel.yml"
    assert lone_ctl.json("validate", file)[0]["jobs"] == ["build", "test"]
    assert "pytest" not in file.read_text()
    file.write_text("mine")
    assert ".buildml/wheel.yml exists" in init().error
    assert file.read_text() == "mine"
    assert (tmp_path / ".gitignore").read_text() == "/out/\n"


def test_it_keeps_outputs_out_of_the_next_runs_source(lone_ctl, project):
    ignore = project.write("lib/.gitignore", b"\xef\xbb\xbf*.o\r\n*.so")
    project.write("lib/setup.py", "")

    def init():
        shutil.rmtree(project.path / ".buildml", ignore_errors=True)
        return lone_ctl("init", cwd=project.path / "lib").text.split()[-1]

    for _ in range(2):
        assert init() == "out"
        assert ignore.read_bytes() == b"\xef\xbb\xbf*.o\r\n*.so\r\n/out/\r\n"
        project.write("lib/out/a.whl", "")
    assert "a.whl" not in project.git("status", "--short", "--untracked-files=all")

    # A folder of that name that holds source is left alone.
    ignore.unlink()
    assert init() == "buildml-out"
    assert ignore.read_text() == "/buildml-out/\n"
