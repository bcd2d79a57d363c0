"""The cache never gives an object that the plain compiler would not."""

import os
import re
from pathlib import Path

import pytest

from harness.waiting import wait_until

# `tests/run full` asks for enough rounds to turn every knob under the GPU compilers too.
LONG = os.environ.get("BUILDML_LONG_TESTS")


@pytest.mark.parametrize(
    ("image", "compiler", "seed", "rounds"),
    [
        ("cuda", "g++", 1, 40),
        ("rocm", "clang++-15", 2, 40),
        ("cuda", "nvcc", 3, 5),
        ("rocm", "hipcc", 4, 5),
    ],
)
def test_random_edits(agent, ctl, podman, project, image, compiler, seed, rounds):
    podman.make_image(image)
    project.write("differential.py", Path(__file__).with_name("differential.py").read_text())
    file = project.pipeline(f"""
        jobs:
          edit:
            image: localhost/buildml-{image}
            compile: true
            run: python3 differential.py {compiler} {seed} {120 if LONG else rounds}
        """)
    run = ctl.start(file)
    wait_until(lambda: ctl.show(run)["state"] != "running", "the edits to end", timeout=1800)
    log = ctl.log(run, "edit")
    assert ctl.show(run).states == {"edit": "succeeded"}, log
    results = int(re.search(r"(\d+) results", log)[1])
    use = ctl.show(run).attempt("edit")["outcome"]["compile"]
    assert results > rounds // 3
    assert use["hits"] >= rounds // 5
    assert use["uncached"] == 0
