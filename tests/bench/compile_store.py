"""The speed and the memory of the server's compiler cache, on loopback.

Usage: tests/bench/run compile_store [SCALE]
"""

import contextlib
import hashlib
import http.client
import itertools
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from site_under_test import cpu_seconds, memory_mib, new_site, row

from harness.scripted_attempts import Attempt, ScriptedAgent, add_repository, code_of
from harness.tools import execute, tool

SMALL_ENTRIES = 1000
SMALL_BYTES = 4096
WANTED_HITS_A_SECOND = 5000
ALLOWED_GROWTH_MIB = 64
PIECE = random.Random(1).randbytes(1 << 20)
# Has wrk ask for the entries in turn.
REQUESTS = f"""
local number = 0
function request()
  number = (number + 1) % {SMALL_ENTRIES}
  return wrk.format(nil, wrk.path .. number)
end
"""


def small_hits(attempt: Attempt, folder: Path, seconds: int) -> tuple[float, float]:
    """The hits a second, and the server's seconds of CPU for each."""
    for number in range(SMALL_ENTRIES):
        body = random.Random(number).randbytes(SMALL_BYTES)
        assert attempt.ask("PUT", f"ccache/{number}", body)[0] == 201
    script = folder / "requests.lua"
    script.write_text(REQUESTS)
    load = ["--threads", "1", "--connections", "32", "--duration", f"{seconds}s"]
    header = f"Authorization: Bearer {attempt.token}"
    pid = attempt.agent.fleet.server.process.pid
    before = cpu_seconds(pid)
    report = execute(
        [tool("wrk"), *load, "--script", script, "--header", header, f"{attempt.url}/ccache/"]
    ).text
    rate = re.search(r"(\d+) requests in.*Requests/sec:\s*([\d.]+)", report, re.DOTALL)
    assert rate and "Non-2xx" not in report and "Socket errors" not in report, report
    return float(rate[2]), (cpu_seconds(pid) - before) / int(rate[1])


def through_http(attempt: Attempt, mib: int) -> Iterator[bytes]:
    """Writes an entry, and gives what comes back when it is read."""
    assert attempt.ask("PUT", "ccache/large", itertools.repeat(PIECE, mib))[0] == 201
    server = attempt.agent.fleet.server
    with contextlib.closing(http.client.HTTPConnection(server.http_address)) as connection:
        header = {"Authorization": f"Bearer {attempt.token}"}
        connection.request("GET", "/cache/demo/ccache/large", headers=header)
        reply = connection.getresponse()
        while piece := reply.read(len(PIECE)):
            yield piece


def through_grpc(attempt: Attempt, mib: int) -> Iterator[bytes]:
    name = "units/" + "0" * 64
    pieces = [{"data": PIECE}] * mib
    assert code_of(attempt.call("WriteEntry", *pieces, name=name, size_bytes=mib << 20)) == "OK"
    return (reply.data for reply in attempt.call("ReadEntry", name=name))


def digest(pieces: Iterator[bytes]) -> str:
    total = hashlib.sha256()
    for piece in pieces:
        total.update(piece)
    return total.hexdigest()


def store(scale: float = 1) -> None:
    """Prints a row for each target. At scale 1 they have their stated sizes."""
    with new_site() as site:
        site.fleet.start()
        add_repository(site.fleet, site.project)
        pid = site.fleet.server.process.pid
        with contextlib.closing(ScriptedAgent(site.fleet)) as agent:
            attempt = agent.start()
            rate, cpu = small_hits(attempt, site.folder, max(1, round(10 * scale)))
            row(
                f"The store: hits of {SMALL_BYTES >> 10} KiB over HTTP, with an attempt's token",
                f"{rate:,.0f} a second; {cpu * 1e6:.0f} µs of the server's CPU each",
                f"{WANTED_HITS_A_SECOND:,}",
                rate >= WANTED_HITS_A_SECOND,
            )
            mib = max(1, round(1024 * scale))
            wanted = digest(itertools.repeat(PIECE, mib))
            ways: dict[str, Callable[[Attempt, int], Iterator[bytes]]] = {
                "HTTP": through_http,
                "gRPC": through_grpc,
            }
            for protocol, round_trip in ways.items():
                # This resets the peak.
                Path(f"/proc/{pid}/clear_refs").write_text("5")
                before, start = memory_mib(pid, "VmRSS"), time.monotonic()
                assert digest(round_trip(attempt, mib)) == wanted
                seconds, growth = time.monotonic() - start, memory_mib(pid, "VmHWM") - before
                row(
                    f"The store: an entry of {mib:,} MiB written and read over {protocol}",
                    f"the server grew by {growth:.0f} MiB; {seconds:.1f} s",
                    "constant memory",
                    growth <= ALLOWED_GROWTH_MIB,
                )


if __name__ == "__main__":
    store(*map(float, sys.argv[1:2]))
