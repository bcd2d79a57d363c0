"""A well-behaved user, who submits a small job at a steady rate and times each to its script.

It is a process of its own, so that the Python of a noisy neighbour does not delay it. It submits by
the clock, without waiting for replies, so a stall of the server shows in every job that it delays.
"""

import json
import math
import select
import subprocess
import sys
import time
from pathlib import Path

import peers
from site_under_test import Caller, Site, grpc

from harness.tools import ROOT

PERIOD_S = 0.04
# A job that has not started this long after the last submission counts as never started.
PATIENCE_S = 30


class SteadyUser:
    """Make it before the site starts."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._stamps = site.folder / "stamps"
        self._stamps.touch()
        script = f"date '+${{{{ run.id }}}} %s%N' >> {self._stamps}"
        site.project.pipeline(f"jobs: {json.dumps({'job': {'sources': [], 'run': script}})}", "own")

    def join(self) -> None:
        """Gets a token of its own."""
        made = self._site.fleet.ctl("token", "create", "steady", "--role=submit", "--repo=bench")
        self._token = made.text.split()[-1]

    def begin(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"PYTHONPATH": str(ROOT / "tests/e2e"), "PATH": "/usr/bin"},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        order = [self._site.fleet.server.address, self._token, self._site.request("own")]
        print(json.dumps([*order, str(self._stamps)]), file=self._process.stdin, flush=True)
        if self._process.stdout.readline() != "ready\n":
            raise RuntimeError("the steady user did not start")

    def end(self) -> list[float]:
        """Each job's time in ms, which is infinite if it was refused or never started."""
        times: list[float] = json.loads(self._process.communicate()[0])
        return times


def main() -> None:
    address, token, request, stamps = json.loads(sys.stdin.readline())
    caller = Caller(address, token)
    run = caller.call("SubmitRun", request=request).run.id
    list(caller.call("WatchRun", run_id=run))
    if not Path(stamps).read_text():
        sys.exit(f"the first job did not run: {caller.call('ListJobs', run_id=run).jobs[0].reason}")
    print("ready", flush=True)

    calls = []
    due = time.monotonic()
    while not select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
        calls.append((time.time_ns(), caller.start("SubmitRun", request=request)))
        due += PERIOD_S
    submitted = {}
    for begin, call in calls:
        if call.code() == grpc.StatusCode.OK:
            submitted[call.result().run.id] = begin

    def started() -> dict[int, int]:
        lines = Path(stamps).read_text().splitlines()
        return {int(run): int(when) for run, when in map(str.split, lines)}

    peers.poll(lambda: submitted.keys() <= started().keys(), PATIENCE_S)
    times = [(when - submitted[run]) / 1e6 for run, when in started().items() if run in submitted]
    print(json.dumps(times + [math.inf] * (len(calls) - len(times))))


if __name__ == "__main__":
    main()
