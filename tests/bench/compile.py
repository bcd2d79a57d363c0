"""Measures the compiler cache against its targets, beside sccache and ccache. It needs root."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

import compile_store
import peers
from compile_site import PEERS, new_compile_site
from rows_compile import Rows

from harness import engines

ROWS = ("cases", "warm", "heavy", "cells", "hosts", "memory", "store", "peer-cells")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/bench/run compile", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the units: 0.01 to 10")
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--repeats", type=int, default=2, help="of the builds that differ least")
    options = parser.parse_args()
    peer_names = [name for name in options.peers.split(",") if name]
    if unknown := (set(options.rows) - set(ROWS)) | (set(peer_names) - set(PEERS)):
        parser.error(f"there is no row or peer named {', '.join(sorted(unknown))}")
    if not 0.01 <= options.scale <= 10:
        parser.error("--scale must be from 0.01 to 10")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if os.geteuid() != 0:
        parser.error("must run as root")
    # Making the image takes the network, so it comes first.
    image = engines.Engine("podman", {}).make_image("compilers")
    peers.isolate()

    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}, scale {options.scale:g}\n")
    print("| Measure | Figure | Target | |\n|---|---|---|---|", flush=True)
    failed = False
    with new_compile_site(image) as site:
        measure = Rows(site, peer_names, options.scale, options.repeats)
        rows: dict[str, Callable[[], None]] = {
            "cases": measure.cases,
            "warm": measure.warm,
            "heavy": measure.heavy,
            "cells": measure.cells,
            "hosts": measure.hosts,
            "memory": measure.memory,
            "store": partial(compile_store.store, options.scale),
            "peer-cells": measure.peer_cells,
        }
        for name in options.rows or ROWS:
            begin = time.monotonic()
            try:
                rows[name]()
            except Exception:  # The other rows are still worth having.
                traceback.print_exc()
                failed = True
            print(f"{name} took {time.monotonic() - begin:.0f} s", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
