"""Measures a controller with many Pods on simulated nodes, and a real API server. It needs root."""

import argparse
import contextlib
import json
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from site_under_test import cpu_seconds, memory_mib

from harness import engines
from harness.api_server import ApiError, ApiServer
from harness.controller import IMAGE, Controller, add_node, grant_least_role, set_containers
from harness.fleet import Fleet
from harness.project import Project
from harness.waiting import wait_until

PODS_PER_NODE = 20
MOST_MIB = 300
PATIENCE_S = 1800


def play_kubelets(api: ApiServer, namespace: str, stop: threading.Event) -> None:
    """Has each Pod run once it is bound."""
    path = f"/api/v1/namespaces/{namespace}/pods?limit=200&fieldSelector=spec.nodeName!="
    while not stop.wait(1):
        with contextlib.suppress(ApiError):
            for pod in api.request("GET", f"{path},status.phase=Pending")["items"]:
                name = pod["metadata"]["name"]
                set_containers(
                    api, name, namespace, {"running": {}}, {"running": {}}, phase="Running"
                )


@contextlib.contextmanager
def kubelets(api: ApiServer, namespace: str) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(1) as beside:
        playing = beside.submit(play_kubelets, api, namespace, stop)
        try:
            yield
        finally:
            stop.set()
            playing.result()


def calls_of(controller: Controller) -> dict[str, int]:
    found = re.findall(r'api_calls_total\{code="(\d+)"\} (\d+)', controller.get("/metrics")[1])
    return {code: int(count) for code, count in found}


@contextlib.contextmanager
def row(what: str, controller: Controller, peaks: list[float]) -> Iterator[None]:
    was_running = controller.running
    cpu = cpu_seconds(controller.process.pid) if was_running else 0
    calls = sum(calls_of(controller).values()) if was_running else 0
    begin = time.monotonic()
    yield
    seconds, pid = time.monotonic() - begin, controller.process.pid
    calls = sum(calls_of(controller).values()) - calls
    peaks.append(memory_mib(pid, "VmHWM"))
    cells = f"{seconds:.1f} | {calls} | {cpu_seconds(pid) - cpu:.1f} | {peaks[-1]:.0f}"
    print(f"| {what} | {cells} |", flush=True)


def measure(api: ApiServer, fleet: Fleet, folder: Path, pods: int) -> bool:
    namespace = api.make_namespace()
    grant_least_role(api, namespace, "pool")
    for number in range(-(-pods // PODS_PER_NODE)):
        add_node(api, f"node-{number}", cpus=PODS_PER_NODE * 2)
    api.start_scheduler()
    # With no kubelet to confirm it, only a Pod without a grace period goes when it is deleted.
    (folder / "template.yml").write_text("spec: {terminationGracePeriodSeconds: 0}")
    template = str(folder / "template.yml")
    settings = {"pod_template": template, "pod_server": "unused.invalid:7420"}
    controller = Controller(folder / "controller", fleet, api, namespace, "pool", **settings)
    job = {
        "image": IMAGE,
        "matrix": {"n": list(range(pods))},
        "runs_on": {"cpus": 1, "memory": "1Gi"},
        "run": "echo ${{ matrix.n }}",
    }
    file = Project(folder / "project").pipeline(f"jobs: {json.dumps({'build': job})}")

    def wait_for(state: str, count: int) -> None:
        series = f'pods{{state="{state}"}}'
        wait_until(lambda: controller.metric(series) == count, f"{count} {state}", PATIENCE_S)

    peaks: list[float] = []
    print("| | Seconds | Calls | CPU, s | Peak, MiB |\n|---|--:|--:|--:|--:|")
    with contextlib.closing(controller):
        controller.start()
        with kubelets(api, namespace), row(f"Starting {pods:,} Pods", controller, peaks):
            run = fleet.ctl.start(file)
            wait_for("running", pods)
        with row("Idle", controller, peaks):
            time.sleep(10)
        refused = calls_of(controller).get("429", 0)
        controller.kill()
        with row("A restart", controller, peaks):
            controller.start()
            wait_for("running", pods)
        with row("Cancelling all", controller, peaks):
            fleet.ctl("cancel", run)
            wait_for("running", 0)
            wait_for("ending", 0)
        refused += calls_of(controller).get("429", 0)
    attempts = sum(len(one["attempts"]) for one in fleet.ctl.show(run)["jobs"])
    left = len(api.items("Pod", namespace))
    print(f"\n{attempts} attempts, {left} Pods left, and {refused} calls refused with 429")
    return max(peaks) < MOST_MIB and (attempts, left, refused) == (pods, 0, 0)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/bench/run cluster", description=__doc__)
    parser.add_argument("--pods", type=int, default=2000, help="default: %(default)s")
    pods = parser.parse_args().pods
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.closing(ApiServer()) as api,
        api.network.entered(),
    ):
        # No simulated Pod calls the server, which would otherwise give up on it.
        settings = {"scheduling": {"agent_lease": "1h"}}
        with contextlib.closing(
            Fleet(Path(name) / "fleet", engines.no_engine(), settings)
        ) as fleet:
            fleet.start()
            is_met = measure(api, fleet, Path(name), pods)
    print("The target is met." if is_met else "The target is missed.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
