"""A cgroup that limits a program's memory, on either version of cgroups. It needs root."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import peers

from harness.tools import Argument

CGROUPS = Path("/sys/fs/cgroup")


@contextlib.contextmanager
def memory_cap(size: int) -> Iterator[list[Argument]]:
    """Gives a command that executes the rest of its arguments under the cap, with no swap."""
    name = f"buildml-bench-{os.getpid()}"
    if (CGROUPS / "cgroup.controllers").exists():
        folder = CGROUPS / name
        limits = {"memory.max": size, "memory.swap.max": 0}
    else:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = next(line.split(":", 2)[2] for line in lines if ":memory:" in line)
        folder = CGROUPS / "memory" / own.lstrip("/") / name
        limits = {"memory.limit_in_bytes": size, "memory.swappiness": 0}
    folder.mkdir()
    try:
        for file, value in limits.items():
            (folder / file).write_text(str(value))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', folder / "cgroup.procs"]
    finally:
        peers.poll(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()
