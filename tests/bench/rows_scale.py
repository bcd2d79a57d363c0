"""The targets for a large fleet, a long queue and a long history."""

import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import peers
from site_under_test import Site, cpu_seconds, helper, memory_mib, new_site, row, spread, timed_ms

from harness.tools import execute
from harness.waiting import wait_until

JOBS_PER_RUN = 500


def write_pipelines(site: Site) -> None:
    job: dict[str, object] = {"sources": [], "run": "true", "runs_on": {"arch": "x86_64"}}
    cells = job | {"matrix": {"cell": list(range(JOBS_PER_RUN))}}
    site.project.pipeline(f"jobs: {json.dumps({'job': cells})}", "cells")
    site.project.pipeline(f"jobs: {json.dumps({'job': job | {'cache': True}})}", "keyed")


def fill_queue(site: Site, jobs: int, slots: int) -> int:
    """Returns how many jobs then wait."""
    runs = -(-jobs // JOBS_PER_RUN)
    for _ in range(runs):
        site.submit("cells")
    waiting = runs * JOBS_PER_RUN - slots

    def is_full() -> bool:
        demands = site.call("ListDemand", "FleetService").demands
        return bool(sum(demand.jobs for demand in demands) == waiting)

    wait_until(is_full, "the queue to fill", 300)
    return waiting


def fleet(scale: float) -> None:
    agents, placements = round(10_000 * scale), round(30_000 * scale)
    with new_site() as site:
        write_pipelines(site)
        site.start()
        server = site.fleet.server
        command = [str(helper("bench/load", "buildml-load")), server.address]
        command += [str(server.data_dir / "agent.token"), str(agents), str(placements)]
        begin = time.monotonic()
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as load:
            assert load.stdin and load.stdout
            try:
                assert load.stdout.readline() == "connected\n"
                row(
                    f"{agents:,} agents joining and connecting", f"{time.monotonic() - begin:.1f} s"
                )
                fill_queue(site, agents + round(100_000 * scale) + placements, agents)
                cpu = cpu_seconds(server.process.pid)
                print("go", file=load.stdin, flush=True)
                listings = []
                with ThreadPoolExecutor(1) as pool:
                    answer = pool.submit(load.stdout.readline)
                    while not answer.done():
                        listings.append(timed_ms(lambda: site.call("ListRuns", page_size=20)))
                        time.sleep(0.02)
                rate = placements / float(answer.result())
                cpu = cpu_seconds(server.process.pid) - cpu
                peak = memory_mib(server.process.pid, "VmHWM")
            finally:
                load.kill()
    p99 = peers.percentiles("ls", listings)["ls_p99"]
    measure = f"Durable placements a second, {round(100_000 * scale):,} jobs still queued"
    row(measure, f"{rate:,.0f}", "4,000", rate >= 4000)
    row("The server's CPU time for each", f"{cpu / placements * 1e6:.0f} µs")
    row("The server's peak memory", f"{peak:.0f} MiB", "1,024", peak < 1024)
    row(f"ListRuns meanwhile, p99 of {len(listings)}", f"{p99:.1f} ms", "50", p99 < 50)


def cpu_figures(text: str) -> dict[str, float]:
    found = re.findall(r"^(.+?) +([\d.]+) us of CPU", text, re.MULTILINE)
    return {what: float(cost) for what, cost in found}


def growth(scale: float) -> None:
    costs = []
    sizes = [(round(agents * scale), round(10 * agents * scale)) for agents in (1000, 10_000)]
    for agents, queued in sizes:
        with tempfile.TemporaryDirectory(prefix="buildml-bench-") as folder:
            program, file = helper("scale", "buildml-scale"), Path(folder) / "db"
            text = execute([program, file, agents, queued, 0], timeout=300).text
        costs.append(cpu_figures(text))
    for what in ("submit and place, idle hosts", "end one, place another"):
        small, large = (cost[what] for cost in costs)
        figure = f"{small:.0f} µs with {sizes[0][0]:,} agents, {large:.0f} with {sizes[1][0]:,}"
        row(f"CPU time: {what}", figure, "under twice", large < 2 * small)
    queue_shapes(scale)


def queue_shapes(scale: float) -> None:
    sizes = [max(round(waiting * scale), 1) for waiting in (1000, 10_000)]
    program = helper("scale", "buildml-shapes")
    small, large = (cpu_figures(execute([program, size], timeout=300).text) for size in sizes)
    for what, cost in small.items():
        figure = f"{cost:.0f} µs behind {sizes[0]:,}, {large[what]:.0f} behind {sizes[1]:,}"
        row(f"CPU time of an event: {what}", figure, "under twice", large[what] < 2 * cost)


def reads_of(site: Site) -> dict[str, Callable[[], object]]:
    run = site.submit("keyed")
    return {
        "`ls`": lambda: site.call("ListRuns", page_size=1),
        "`show`": lambda: (site.call("GetRun", run_id=run), site.call("ListJobs", run_id=run)),
        "A cache look-up, by `plan`": lambda: site.call("PlanRun", request=site.request("keyed")),
    }


def compare_reads(old: Site, new: Site) -> None:
    """The two servers are asked in turn, since the machine's noise is as large as a read."""
    without = reads_of(new)
    for name, read in reads_of(old).items():
        pairs = [(timed_ms(read), timed_ms(without[name])) for _ in range(301)]
        ms = statistics.median(pair[0] for pair in pairs)
        least = statistics.median(pair[1] for pair in pairs)
        figure = f"{ms:.2f} ms, and {least:.2f} with none"
        row(f"{name} with history", figure, "no slower: 10%", ms <= 1.1 * least)


def restart_ms(site: Site) -> float:
    """From a killed server until the scheduler of the next one has answered."""
    site.fleet.server.kill()

    def start() -> None:
        site.fleet.server.start()
        site.connect()
        site.call("ListAgents", "FleetService")

    return timed_ms(start)


def restart(scale: float) -> None:
    history = round(1_000_000 * scale)
    with new_site() as site:
        write_pipelines(site)
        data = site.fleet.server.data_dir
        data.mkdir(mode=0o700)
        execute([helper("scale", "buildml-scale"), data / "buildml.db", 0, 0, history], timeout=600)
        site.start()
        queued = fill_queue(site, round(100_000 * scale), 0)
        with new_site() as empty:
            write_pipelines(empty)
            empty.start()
            compare_reads(site, empty)
        times = [restart_ms(site) for _ in range(3)]
    measure = f"Restart with {queued:,} jobs queued and {history:,} in history"
    row(measure, spread(times), "2,000", statistics.median(times) <= 2000)
