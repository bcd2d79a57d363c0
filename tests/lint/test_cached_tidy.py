"""A recorded pass must never hide a finding."""

import json
import shutil
import sys

import pytest

from harness.tools import CACHE, ROOT, execute, unavailable

CLEAN = "inline int* Nothing() { return nullptr; }\n"
FLAWED = "inline int* Nothing() { return 0; }\n"


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "first"
    (root / "build").mkdir(parents=True)
    shutil.copy(ROOT / ".clang-tidy", root)
    (root / "a.h").write_text(CLEAN)
    (root / "a.cc").write_text(
        f'#include "a.h"\n#ifdef MORE\nnamespace more {{ {FLAWED} }}\n#endif\n'
    )
    return root


def tidy(root, flags="", status=0, compiled="a.cc"):
    program = CACHE / "lint-tools/bin/clang-tidy"
    if not program.exists():
        unavailable("clang-tidy, from 'deploy/install-deps lint'")
    source = str(root / compiled)
    entry = {"directory": str(root / "build"), "file": source, "command": f"g++ {flags} {source}"}
    (root / "build/compile_commands.json").write_text(json.dumps([entry]))
    options = [f"--program={program}", "--build=build", f"--cache={root.parent}/cache"]
    command = [sys.executable, ROOT / "tests/lint/cached_tidy.py", *options, "a.cc"]
    return execute(command, cwd=root, status=status).text


def test_a_clone_reuses_a_pass_until_its_own_header_changes(checkout):
    assert "1 checked" in tidy(checkout)
    clone = shutil.copytree(checkout, checkout.parent / "second")
    assert "1 unchanged" in tidy(clone)
    (clone / "a.h").write_text(FLAWED)
    for _ in ("first time", "again"):
        assert "modernize-use-nullptr" in tidy(clone, status=1)
    assert "1 unchanged" in tidy(checkout)


def test_a_source_is_checked_through_the_unit_that_includes_it(checkout):
    (checkout / "build/units").mkdir()
    unit = "build/units/all.cc"
    (checkout / unit).write_text('#include "a.cc"  // NOLINT(bugprone-suspicious-include)\n')
    assert "1 checked" in tidy(checkout, f"-I{checkout}", compiled=unit)
    found = tidy(checkout, f"-I{checkout} -DMORE", status=1, compiled=unit)
    assert "a.cc:3" in found and "modernize-use-nullptr" in found


def test_other_flags_or_settings_check_again(checkout):
    tidy(checkout)
    assert "modernize-use-nullptr" in tidy(checkout, "-DMORE", status=1)
    with (checkout / ".clang-tidy").open("a") as settings:
        settings.write("SystemHeaders: false\n")
    assert "1 checked" in tidy(checkout)
