"""Folders depend on each other only as docs/architecture.md lists them."""

import itertools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PARTS = ["server", "agent", "client", "launcher", "common"]


def ranks(part):
    """The row of each folder in the part's table."""
    page = (ROOT / "docs/architecture.md").read_text()
    table = page.partition(f"| In `{part}` |")[2].partition("\n\n")[0]
    cells = [row.split("|")[1] for row in table.splitlines()[2:]]
    return {
        name: rank for rank, cell in enumerate(cells) for name in re.findall(r"`([\w/]+)`", cell)
    }


def sources(part):
    """Each source file in a folder of the part, with that folder's name."""
    for pattern in "*/**/*.cc", "*/**/*.h":
        for file in (ROOT / part).glob(pattern):
            yield file, str(file.parent.relative_to(ROOT / part))


@pytest.mark.parametrize("part", PARTS)
def test_a_folder_includes_only_those_below_it(part):
    rank = ranks(part)
    assert {folder for _, folder in sources(part)} == set(rank)
    upward = [
        f"{file.relative_to(ROOT)} includes {part}/{used}"
        for file, folder in sources(part)
        for used in re.findall(rf'^#include "{part}/([\w/]+)/', file.read_text(), re.MULTILINE)
        if used != folder and rank[used] <= rank[folder]
    ]
    assert upward == []


@pytest.mark.parametrize("part", PARTS)
def test_top_level_folders_form_layers(part):
    tops = [top for top, _ in itertools.groupby(name.split("/")[0] for name in ranks(part))]
    assert len(tops) == len(set(tops))


def test_sql_is_only_in_the_storage_layer():
    statement = re.compile(r'"(SELECT|INSERT|UPDATE|DELETE FROM|REPLACE INTO|PRAGMA) ')
    with_sql = {folder for file, folder in sources("server") if statement.search(file.read_text())}
    assert with_sql == {"storage/db"}
