"""Times a job in a Pod against a bare Pod of the same image, from the request to the script."""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import engines
from harness.api_server import NODE_ADDRESS
from harness.chart import Release
from harness.fleet import Fleet, Server
from harness.kubernetes import Cluster
from harness.project import Project
from harness.waiting import wait_until

TARGET_SECONDS = 1.0
# Its first word is CLOCK_BOOTTIME, in hundredths of a second.
SCRIPT = "cat /proc/uptime"


class NodeServer(Server):
    """It listens where Pods reach it, and so speaks TLS."""

    def start(self) -> None:
        self.address = f"{NODE_ADDRESS}:0"
        super().start()
        self.address += "@" + json.loads((self.data_dir / "endpoints.json").read_text())["grpc_pin"]


def seconds_to_script(run: Callable[[], str]) -> float:
    """`run` starts SCRIPT, and returns a text that ends with its output."""
    start = time.clock_gettime(time.CLOCK_BOOTTIME)
    return float(run().splitlines()[-1].split()[0]) - start


def measure(cluster: Cluster, fleet: Fleet, project: Project, count: int) -> dict[str, list[float]]:
    namespace = cluster.make_namespace()
    release = Release(cluster, namespace)
    joining = {"server": fleet.server.address, "joinToken": fleet.server.token("agent")}
    release.install(controller=joining)
    release.wait_for_ready("controller")
    image = cluster.push("bench:1")
    project.write("README", "A source tree.\n")
    file = project.pipeline(f'jobs: {{job: {{image: "{image}", cache: false, run: {SCRIPT}}}}}')
    project.commit()

    def run_job() -> str:
        return fleet.ctl.log(fleet.ctl.run(file).id, "job")

    def run_bare() -> str:
        container = {"name": "job", "image": image, "command": ["sh", "-c", SCRIPT]}
        spec = {"restartPolicy": "Never", "automountServiceAccountToken": False}
        cluster.create("Pod", "bare", namespace, spec=spec | {"containers": [container]})

        def has_ended() -> bool:
            pod = cluster.get("Pod", "bare", namespace)
            return pod is not None and pod["status"]["phase"] == "Succeeded"

        wait_until(has_ended, "the bare Pod to end")
        output = cluster.logs("bare", namespace)
        cluster.delete("Pod", "bare", namespace)
        return output

    times: dict[str, list[float]] = {"bare Pod": [], "job": []}
    for _ in range(count + 1):
        for samples, run in zip(times.values(), (run_bare, run_job), strict=True):
            samples.append(seconds_to_script(run))
            wait_until(lambda: len(cluster.items("Pod", namespace)) == 1, "the Pod to go")
    # The first round pulls the image.
    return {name: samples[1:] for name, samples in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10)
    count = parser.parse_args().samples
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(contextlib.closing(Cluster()))
        stack.enter_context(cluster.network.entered())
        fleet = Fleet(folder / "fleet", engines.no_engine())
        fleet.server = NodeServer(folder / "server", None)
        stack.callback(fleet.close)
        fleet.start()
        times = measure(cluster, fleet, Project(folder / "project"), count)
    for name, samples in times.items():
        print(f"{name}: {statistics.median(samples):.2f} s ({min(samples):.2f}-{max(samples):.2f})")
    extra = statistics.median(times["job"]) - statistics.median(times["bare Pod"])
    met = extra < TARGET_SECONDS
    print(f"a job takes {extra:.2f} s more: the target of 1 s is {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
