"""Folders depend on each other only as docs/architecture.md lists them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def ranks(part):
    """The row of each folder in the part's table."""
    page = (ROOT / "docs/architecture.md").read_text()
    table = page.partition(f"| In `{part}` |")[2].partition("\n\n")[0]
    cells = [row.split("|")[1] for row in table.splitlines()[2:]]
    return {name: rank for rank, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


@pytest.mark.parametrize("part", ["server", "agent", "client", "common"])
def test_a_folder_includes_only_those_below_it(part):
    rank = ranks(part)
    files = [file for pattern in ("*/*.cc", "*/*.h") for file in (ROOT / part).glob(pattern)]
    assert {file.parent.name for file in files} == set(rank)
    upward = [
        f"{file.relative_to(ROOT)} includes {part}/{used}"
        for file in files
        for used in re.findall(rf'^#include "{part}/(\w+)/', file.read_text(), re.MULTILINE)
        if used != file.parent.name and rank[used] <= rank[file.parent.name]
    ]
    assert upward == []
