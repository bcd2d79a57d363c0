"""Times a well-behaved user beside each kind of noisy one, on a server of 1 GiB. It needs root."""

import argparse
import contextlib
import math
import os
import resource
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import peers
from memory_cap import memory_cap
from noisy_cases import CASES, Case
from noisy_user import NoisyUser
from site_under_test import cpu_seconds, memory_mib, new_site
from steady_user import SteadyUser

CAP = 1 << 30
QUIET_S = 5


@dataclass(frozen=True)
class Result:
    what: str
    quiet: list[float]
    loud: list[float]
    seconds: float
    server_cpu_seconds: float
    peak_mib: float
    threads: int


def percentile(samples: list[float], share: float) -> float:
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def measure(case: Case, size: int, least_seconds: float) -> Result:
    with (
        memory_cap(CAP) as capped,
        new_site() as site,
        contextlib.closing(NoisyUser(site, least_seconds)) as noisy,
    ):
        server = site.fleet.server
        server.wrapper = capped
        steady = SteadyUser(site)
        site.start()
        site.fleet.add_agent(cpus=32, memory="8Gi")
        steady.join()
        steady.begin()
        time.sleep(QUIET_S)
        quiet = steady.end()

        noisy.join()
        noise = case(noisy, size)
        next(noise)
        steady.begin()
        pid = server.process.pid
        begin, cpu_before = time.monotonic(), cpu_seconds(pid)
        try:
            what = next(noise)
            time.sleep(max(0, begin + least_seconds - time.monotonic()))
        finally:
            seconds = time.monotonic() - begin
            loud = steady.end()
        if not server.running:
            raise RuntimeError(f"the server died:\n{server.process.error[-2000:]}")
        cpu, peak = cpu_seconds(pid) - cpu_before, memory_mib(pid, "VmHWM")
        threads = len(list(Path(f"/proc/{pid}/task").iterdir()))

        # What the noise has left in the database must not keep the server from starting again.
        server.kill()
        server.start()
        site.connect()
        site.finish(site.submit("own"))
        peak = max(peak, memory_mib(server.process.pid, "VmHWM"))
        server.kill()
        return Result(what, quiet, loud, seconds, cpu, peak, threads)


def report(results: list[Result]) -> None:
    quiet = [time for result in results for time in result.quiet]
    most = 2 * percentile(quiet, 0.99)
    print("| Beside | Median, ms | p99, ms | | Seconds | Server's CPU, s | Peak, MiB | Threads |")
    print("|---|--:|--:|---|--:|--:|--:|--:|")
    print(f"| Nobody | {percentile(quiet, 0.5):.0f} | {percentile(quiet, 0.99):.0f} | | | | | |")
    for result in results:
        p99 = percentile(result.loud, 0.99)
        print(
            f"| {result.what} | {percentile(result.loud, 0.5):.0f} | {p99:.0f} "
            f"| {'met' if p99 <= most else '**missed**'} | {result.seconds:.0f} "
            f"| {result.server_cpu_seconds:.1f} | {result.peak_mib:.0f} | {result.threads} |"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/bench/run neighbours", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--size", type=int, default=1, help="multiplies each case's size")
    parser.add_argument("--seconds", type=float, default=12, help="the least that a case lasts")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case named {', '.join(sorted(unknown))}")
    if options.size < 1:
        parser.error("--size must be 1 or more")
    if os.geteuid() != 0:
        parser.error("must run as root")
    peers.isolate()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}, size {options.size}\n")
    names = options.cases or list(CASES)
    results = []
    for name in names:
        try:
            results.append(measure(CASES[name], options.size, options.seconds))
            print(f"{name}: p99 {percentile(results[-1].loud, 0.99):.0f} ms", file=sys.stderr)
        except Exception:  # The other cases are still worth having.
            traceback.print_exc()
    if results:
        report(results)
    return 0 if len(results) == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
