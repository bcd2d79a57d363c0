"""Measures buildml against its performance targets, beside other schedulers. It needs root."""

import argparse
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

import peers
import rows_dispatch
import rows_scale

ROWS = ("dispatch", "container", "logs", "idle", "workspace", "growth", "fleet", "restart")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/bench/run targets", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size: 0.01 to 2")
    parser.add_argument("--peers", default=",".join(peers.PEERS), help="default: %(default)s")
    options = parser.parse_args()
    peer_names = [name for name in options.peers.split(",") if name]
    if unknown := (set(options.rows) - set(ROWS)) | (set(peer_names) - set(peers.PEERS)):
        parser.error(f"there is no row or peer named {', '.join(sorted(unknown))}")
    if not 0.01 <= options.scale <= 2:
        parser.error("--scale must be from 0.01 to 2")
    if os.geteuid() != 0:
        parser.error("must run as root")
    peers.isolate()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    rows: dict[str, Callable[[float], None]] = {
        "dispatch": partial(rows_dispatch.dispatch, peer_names=peer_names),
        "container": rows_dispatch.container,
        "logs": rows_dispatch.logs,
        "idle": rows_dispatch.idle,
        "workspace": rows_dispatch.workspace,
        "growth": rows_scale.growth,
        "fleet": rows_scale.fleet,
        "restart": rows_scale.restart,
    }
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}, scale {options.scale:g}\n")
    print("| Measure | Median (range) | Target | |\n|---|---|---|---|", flush=True)
    failed = False
    for name in options.rows or ROWS:
        begin = time.monotonic()
        try:
            rows[name](options.scale)
        except Exception:  # The other rows are still worth having.
            traceback.print_exc()
            failed = True
        print(f"{name} took {time.monotonic() - begin:.0f} s", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
