"""Looking into folders that a running program is changing."""

import contextlib
import os
from pathlib import Path


def files_under(folder: Path) -> list[Path]:
    """Unlike Path.rglob, it does not fail when a folder goes while it is read."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def bytes_under(folder: Path) -> bytes:
    """What all the regular files hold, joined."""
    found = []
    for file in filter(Path.is_file, files_under(folder)):
        with contextlib.suppress(FileNotFoundError):
            found.append(file.read_bytes())
    return b"".join(found)
