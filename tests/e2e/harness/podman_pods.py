"""Pods without Kubernetes: `buildagent-ml pod` as a process, and the job's container in Podman.

They are laid out as common/api/pod_contract.h says, at a small part of a cluster's cost.
"""

import contextlib
import os
import signal
import threading
from pathlib import PurePosixPath
from typing import Any

from harness.engines import BUSYBOX, Engine
from harness.fleet import Fleet
from harness.process import Process, processes_naming
from harness.scripted_attempts import grpc
from harness.scripted_cluster import ScriptedController, report
from harness.tools import Argument, program, unavailable
from harness.waiting import wait_until

MAX_PROCESSES = 64
# What the job's container runs, after anything that a test has its image do first.
_WAIT = (
    "until [ -x /buildml/pod/buildml-pod ]; do sleep 0.01; done;exec /buildml/pod/buildml-pod start"
)


def _mounts(spec: Any) -> dict[str, str]:
    """By their names in the shared folder, the targets and options of the job's mounts."""
    workdir = PurePosixPath(spec.container.workdir or "/workspace")
    mounts = {name: f"/buildml/{name}" for name in ("home", "inputs", "output")}
    mounts |= {"workspace": str(workdir), "control": "/buildml/control:ro"}
    if spec.id_tokens:
        mounts["id-tokens"] = "/buildml/id-tokens:ro"
    if spec.HasField("compile"):
        mounts |= {"compile": "/buildml/compile:ro", "compile/shared": "/buildml/compile/shared"}
    for index, name in enumerate(sorted(spec.caches)):
        mounts[f"caches/{index}"] = str(workdir / spec.caches[name])
    for index, file in enumerate(secret.file for secret in spec.secrets if secret.file):
        mounts[f"secrets/{index}"] = f"{workdir / file}:ro"
    return mounts


class Pod:
    def __init__(self, pods: "PodmanPods", order: Any) -> None:
        self.order = order
        self.name = f"buildml-test-pod-{order.attempt_id}"
        self.folder = pods.fleet.folder / f"pod-{order.attempt_id[:8]}"
        for name in ("credential", "files", "pod"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "credential/token").write_text(order.pod_credential)

        flags: list[Argument] = [f"--volume={self.folder}/pod:/buildml/pod:ro"]
        for name, target in _mounts(order.spec).items():
            source = self.folder / "files/shared" / name
            source.parent.mkdir(parents=True, exist_ok=True)
            source.touch() if name.startswith("secrets/") else source.mkdir()
            source.chmod(0o777)
            flags.append(f"--volume={source}:{target}")
        flags += [f"--cpus={order.grant.millicpus / 1000}", f"--pids-limit={MAX_PROCESSES}"]
        if limit := order.grant.memory_limit_bytes:
            flags += [f"--memory={limit}", f"--memory-swap={limit}", f"--shm-size={limit}"]
        flags += ["--user=0"] if order.spec.container.user else []
        flags += ["--env=KUBERNETES_SERVICE_HOST=192.0.2.1", "--env=KUBERNETES_PORT=443"]
        flags += ["--network=none", "--http-proxy=false", "--init=false", "--entrypoint=/bin/sh"]

        agent: list[Argument] = [program("buildagent-ml"), "pod", "--volumes", self.folder]
        agent += ["--server", pods.fleet.server.address, "--stop-grace", "1500ms"]
        self.agent = Process(agent, self.folder / "agent", {"AGENTS_OWN": "leaked"})
        # Podman's monitor leaves a file "oom" in its working folder after a kill for memory.
        job: list[Argument] = ["env", f"--chdir={self.folder}", "podman", "run", "--rm"]
        job += [f"--name={self.name}", *flags, pods.image]
        self.job = Process([*job, "-c", pods.before + _WAIT], self.folder / "job")

    def kill_agent(self) -> None:
        """Kills the agent with its supervisor, as the end of their container would."""
        self.agent.stop(signal.SIGKILL)
        for pid in processes_naming(self.folder / "files/attempts"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


class PodmanPods:
    """A cluster that runs each of its orders at once, in `image` whatever the order names.

    Its thread makes a Pod for each order. Close it before the fleet.
    """

    def __init__(self, fleet: Fleet, podman: Engine, image: str = BUSYBOX) -> None:
        if os.geteuid() != 0:
            unavailable("root, to give a job's files to its user")
        self.fleet, self.image = fleet, image
        # Commands that the image's /bin/sh runs before buildml's.
        self.before = ""
        self.pods: list[Pod] = []
        self._podman = podman
        self._controller = ScriptedController(fleet)
        features = ("runs_steps", "sets_kernel_options")
        self._controller.host |= dict.fromkeys(features, True)
        assert self._controller.attach() == "OK"
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self) -> None:
        with contextlib.suppress(grpc.RpcError, StopIteration):
            while True:
                self.pods.append(Pod(self, self._controller.take()))

    def newest(self) -> Pod:
        return wait_until(lambda: self.pods[-1:], "a Pod")[0]

    def report_end(self, pod: Pod, failure: str = "AGENT_LOST") -> None:
        """What a controller does when a Pod has ended with no outcome, or is evicted."""
        outcome = {"failure": f"FAILURE_KIND_{failure}", "message": "the Pod is gone"}
        self._controller.send(attempts=[report(pod.order, "ENDED", outcome=outcome)])

    def close(self) -> None:
        """Fails unless each job's container ends by itself once its agent has gone."""
        for pod in self.pods:
            pod.kill_agent()
            self.report_end(pod)
        try:
            for run in self.fleet.ctl.json("ls", "--limit", 0):
                if run["state"] in ("waiting", "running"):
                    self.fleet.ctl("cancel", run["id"])
            for pod in self.pods:
                pod.job.wait()
        finally:
            self._controller.close()
            self._thread.join()
            for pod in self.pods:
                if pod.job.running:
                    self._podman("rm", "--force", "--time=0", pod.name, status=None)
