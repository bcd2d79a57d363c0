"""A server with a registered repository, and gRPC calls to it, for the benchmark of the targets."""

import contextlib
import functools
import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import engines
from harness.fleet import Fleet
from harness.project import Project
from harness.tools import BIN, ROOT, execute, tool

# Children are started with exec, and gRPC's care for forks would only slow that down.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
grpc: Any = importlib.import_module("grpc")


@functools.cache
def messages() -> dict[str, Any]:
    """By service, the Python module of its proto file."""
    with tempfile.TemporaryDirectory() as folder:
        protos = sorted((ROOT / "proto/buildml/v1").glob("*.proto"))
        execute([tool("protoc"), "-I", ROOT / "proto", f"--python_out={folder}", *protos])
        sys.path.append(folder)
        return {
            "RunService": importlib.import_module("buildml.v1.runs_pb2"),
            "FleetService": importlib.import_module("buildml.v1.fleet_pb2"),
        }


def helper(folder: str, name: str) -> Path:
    """A program of tests/, which is built beside the three that are installed."""
    return BIN.parent / "tests" / folder / name


def timed_ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def spread(samples: Sequence[float], unit: str = "ms") -> str:
    return f"{statistics.median(samples):.1f} {unit} ({min(samples):.1f} to {max(samples):.1f})"


def row(measure: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = {None: "", True: "met", False: "**missed**"}[met]
    print(f"| {measure} | {figure} | {target} | {verdict} |", flush=True)


def memory_mib(pid: int, field: str) -> float:
    """`field` is VmRSS for now, or VmHWM for the peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def cpu_seconds(pid: int, with_children: bool = False) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11 : 15 if with_children else 13])) / os.sysconf("SC_CLK_TCK")


class Caller:
    """A connection to the server, with a token."""

    def __init__(self, address: str, token: str) -> None:
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(address, options)
        self._metadata = [("authorization", f"Bearer {token}")]

    def call(self, method: str, service: str = "RunService", **fields: object) -> Any:
        """The reply, or an iterator of them."""
        stub, request = self._prepare(method, service, fields)
        return stub(request, metadata=self._metadata, timeout=120)

    def start(self, method: str, **fields: object) -> Any:
        """A future of the reply."""
        stub, request = self._prepare(method, "RunService", fields)
        return stub.future(request, metadata=self._metadata, timeout=120)

    def close(self) -> None:
        self._channel.close()

    def _prepare(self, method: str, service: str, fields: dict[str, object]) -> tuple[Any, Any]:
        module = messages()[service]
        request = getattr(module, f"{method}Request")
        streams = method in ("WatchRun", "ReadLog")
        make = self._channel.unary_stream if streams else self._channel.unary_unary
        stub = make(
            f"/buildml.v1.{service}/{method}",
            request.SerializeToString,
            getattr(module, f"{method}Response").FromString,
        )
        return stub, request(**fields)


class Site:
    """Write pipelines to `project`, then call `start`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.project = Project(folder / "project")
        engine = engines.Engine("podman", {})
        engine.runs = False
        self.fleet = Fleet(folder / "fleet", engine)
        self.commit = ""

    def start(self) -> None:
        self.commit = self.project.commit()
        self.fleet.start()
        self.fleet.ctl("repo", "add", "bench", self.project.path, "--grant", "host_jobs=all")
        self.connect()
        # This fills the server's mirror.
        first = min((self.project.path / ".buildml").iterdir()).stem
        self.call("PlanRun", request=self.request(first, "main"))

    def connect(self) -> None:
        self._caller = Caller(self.fleet.server.address, self.fleet.server.token())

    def call(self, method: str, service: str = "RunService", **fields: object) -> Any:
        """The reply, or an iterator of them."""
        return self._caller.call(method, service, **fields)

    def request(self, pipeline: str, ref: str = "") -> dict[str, object]:
        """Without `ref`, what `buildctl-ml run` sends for a clean tree that the server has."""
        request: dict[str, object] = {"pipeline": f".buildml/{pipeline}.yml"}
        if ref:
            return request | {"repo_ref": {"repository": "bench", "ref": ref}}
        tree = {"repository": "bench", "commit": self.commit, "ref": "refs/heads/main"}
        return request | {"working_tree": tree | {"user": "bench"}}

    def submit(self, pipeline: str, ref: str = "") -> int:
        return int(self.call("SubmitRun", request=self.request(pipeline, ref)).run.id)

    def finish(self, run: int) -> None:
        """Waits for the run, which must succeed."""
        last = [change.run for change in self.call("WatchRun", run_id=run)][-1]
        if last.state != messages()["RunService"].RUN_STATE_SUCCEEDED:
            jobs = self.call("ListJobs", run_id=run).jobs
            raise RuntimeError(f"run {run}: {last.reason}: {jobs[0].reason}")


@contextlib.contextmanager
def new_site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="buildml-bench-") as folder:
        site = Site(Path(folder))
        try:
            yield site
        finally:
            # Otherwise closing would cancel a long queue, one run at a time.
            if site.fleet.server.running and not site.fleet.agents:
                site.fleet.server.kill()
            site.fleet.close()
