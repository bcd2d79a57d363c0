"""`inspect` passes no wheel that current pip or uv refuses.

BUILDML_WHEEL_SEED and BUILDML_WHEEL_CASES choose other random wheels, or more of them.
"""

import functools
import http.server
import os
import random
import tempfile
import threading

import pytest
from odd_wheels import ODD, USUAL, cases_of, random_case, write_case

from harness.tools import execute, tool

# uv reads a file from its end, and a download from its start.
INSTALLERS = ["pip", "uv", "uv over HTTP"]


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def refusals(tmp_path):
    """Gives an installer's error for each wheel in `tmp_path` that it refuses, of those given."""
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(QuietFiles, directory=tmp_path)
    )
    server.socket.listen(1024)
    threading.Thread(target=server.serve_forever).start()
    python = tool("uv").with_name("python")
    pip = [python, "-m", "pip", "--isolated", "install", "--no-compile", "--no-cache-dir"]
    uv = [tool("uv"), "pip", "install", "--no-config", "--no-cache", "--python", python]

    def find(installer, wheels):
        place = f"http://127.0.0.1:{server.server_port}" if "HTTP" in installer else tmp_path
        with tempfile.TemporaryDirectory(dir=tmp_path) as prefix:
            command = [*(pip if installer == "pip" else uv), "--no-index", "--no-deps"]
            command += ["--prefix", prefix, *(f"{place}/{wheel.name}" for wheel in wheels)]
            done = execute(command, status=None, env={"PIP_CONFIG_FILE": os.devnull})
        if done.status == 0:
            return {}
        if len(wheels) == 1:
            return {wheels[0]: done.error[-400:]}
        half = len(wheels) // 2
        found = find(installer, wheels[:half]) | find(installer, wheels[half:])
        assert found, done.error
        return found

    yield find
    server.shutdown()
    server.server_close()


def test_what_passes_is_installed_by_pip_and_uv(lone_ctl, refusals, tmp_path):
    chance = random.Random(os.environ.get("BUILDML_WHEEL_SEED", "1"))
    usual = cases_of(USUAL)
    others = [random_case(chance) for _ in range(int(os.environ.get("BUILDML_WHEEL_CASES", "200")))]
    passed = {}
    for number, case in enumerate(usual + cases_of(ODD) + others):
        wheel = write_case(case, tmp_path, f"p{number}")
        done = lone_ctl("inspect", wheel, status=None)
        assert done.status in ((0,) if case in usual else (0, 1)), (case, done.text, done.error)
        if done.status == 0:
            passed[wheel] = case

    assert len(passed) > len(usual) + len(others) // 5
    refused = [
        f"{installer} refuses {passed[wheel]}: {error}"
        for installer in INSTALLERS
        for wheel, error in refusals(installer, list(passed)).items()
    ]
    assert not refused, "\n".join(refused)


@pytest.mark.parametrize(
    ("installer", "change", "words"),
    [
        ("pip", ("Requires-Dist", "x (>=1.*)"), "only == and != take a version that ends in .*"),
        ("uv", ("Requires-Python", "3.10+"), 'Requires-Python "3.10+": expected a comparison'),
        ("uv", ("zip", "unasked central zip64"), "values that its header does not ask for"),
        ("uv over HTTP", ("zip", "gaps"), "other bytes come before it"),
    ],
)
def test_a_refusal_is_seen_and_explained(lone_ctl, refusals, tmp_path, installer, change, words):
    wheel = write_case([change], tmp_path, "demo")
    assert wheel in refusals(installer, [wheel])
    assert words in lone_ctl("inspect", wheel, status=1).text
