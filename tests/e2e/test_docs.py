"""The manual's links."""

import re
from urllib.parse import unquote, urlsplit

from harness.tools import ROOT


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """Those that GitHub gives the page's headings."""
    found = set()
    for heading in re.findall(r"^#+ (.+)$", prose(page), re.M):
        first = anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    broken = []
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", without_code):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        if not target.exists() or (
            parts.fragment and not (target.is_file() and parts.fragment in anchors(target))
        ):
            broken.append(link)
    return broken


def test_every_relative_link_and_anchor_resolves():
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    assert len(pages) > 1
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page)]
    assert broken == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A host's `disk`\n## Twice\n## Twice\n"
        "```sh\n# comment\n[in a block](gone.md)\n```\n"
        "[a](#a-hosts-disk) [b](page.md#twice-1) [c](https://example.org/x) `[d](gone.md)`\n"
        "[`e`](gone.md) [over two\nlines](#comment) [g](page.md#twice-2)\n"
    )
    assert broken_links(page) == ["gone.md", "#comment", "page.md#twice-2"]
