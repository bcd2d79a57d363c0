"""An agent played by hand, whose attempts use the server's compiler cache directly."""

import contextlib
import functools
import hashlib
import http.client
import importlib
import platform
import queue
import secrets
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from harness.fleet import Fleet
from harness.project import Project
from harness.tools import ROOT, Argument, execute, tool
from harness.waiting import PATIENCE_SECONDS, wait_until

grpc: Any = importlib.import_module("grpc")
_MODULES = {
    "AgentService": "agent_pb2",
    "BlobService": "blobs_pb2",
    "CompileCacheService": "compile_cache_pb2",
    "ProfileService": "compile_cache_pb2",
    "ShellService": "shell_pb2",
    "TokenService": "tokens_pb2",
}
_PIECE = 1 << 20


@functools.cache
def _messages() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        protos = sorted((ROOT / "proto/buildml/v1").glob("*.proto"))
        execute([tool("protoc"), "-I", ROOT / "proto", f"--python_out={folder}", *protos])
        sys.path.append(folder)
        return {
            key: importlib.import_module(f"buildml.v1.{name}") for key, name in _MODULES.items()
        }


def types_of(method: str) -> tuple[Any, Any]:
    """The request's and the reply's classes of "Service/Method"."""
    service, name = method.split("/")
    module = _messages()[service]
    return getattr(module, f"{name}Request"), getattr(module, f"{name}Response")


def code_of(call: Iterator[Any]) -> str:
    """Runs a call to its end, and gives the name of its status code."""
    try:
        list(call)
    except grpc.RpcError as error:
        return str(error.code().name)
    return "OK"


def ask(
    fleet: Fleet, method: str, path: str, token: str, body: bytes | Iterable[bytes] | None = None
) -> tuple[int, bytes]:
    """One request to the HTTP port, and its status and body. An iterable is sent in chunks."""
    connection = http.client.HTTPConnection(fleet.server.http_address, timeout=PATIENCE_SECONDS)
    with contextlib.closing(connection):
        connection.request(method, path, body, {"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        return reply.status, reply.read()


class ScriptedAgent:
    """It joins and attaches at once. Close it before the fleet."""

    def __init__(self, fleet: Fleet, name: str = "scripted") -> None:
        self.fleet = fleet
        self.name = name
        self.token = secrets.token_hex(32)
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        options.append(("grpc.use_local_subchannel_pool", 1))
        self._channel = grpc.insecure_channel(fleet.server.address, options)
        self._outbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._held: list[Attempt] = []
        digest = hashlib.sha256(self.token.encode()).hexdigest()
        join = {"name": name, "instance_id": name, "secret_sha256": digest}
        list(self.call("TokenService/Join", [join], fleet.server.token("agent")))
        self.attach()

    def call(self, method: str, requests: Iterable[dict[str, Any]], token: str = "") -> Any:
        """Calls "Service/Method", and gives an iterator of its replies."""
        request, reply = types_of(method)
        stub = self._channel.stream_stream(
            f"/buildml.v1.{method}", request.SerializeToString, reply.FromString
        )
        return stub(
            (request(**fields) for fields in requests),
            metadata=[("authorization", f"Bearer {token or self.token}")],
            timeout=PATIENCE_SECONDS,
            wait_for_ready=True,
        )

    def attach(self) -> None:
        """Opens a new stream, and reports the attempts that it has not ended."""
        self._outbox.put(None)
        self._outbox = queue.SimpleQueue()
        host = {"arch": platform.machine(), "millicpus": 64000, "memory_bytes": 1 << 40}
        host["serves_id_tokens"] = True
        self._outbox.put(
            {
                "hello": {"name": self.name, "instance_id": self.name, "protocol_version": 1},
                "host": host | {"allows_host_jobs": True, "caches_compiles": True},
                "attempts": [attempt.report("RUNNING") for attempt in self._held],
            }
        )
        self._orders = self.call("AgentService/Attach", iter(self._outbox.get, None))
        self._starts = list(next(self._orders).start)

    def start(self, repository: str = "demo", ref: str = "main", *flags: Argument) -> "Attempt":
        """Runs a repository's pipeline, and takes its job."""
        run = self.fleet.ctl.start(".buildml/ci.yml", "--repo", repository, "--ref", ref, *flags)
        return self.take(run)

    def take(self, run: int) -> "Attempt":
        """Waits for its next order, which is for `run`."""
        while not self._starts:
            self._starts += next(self._orders).start
        self._held.append(Attempt(self, run, self._starts.pop(0)))
        return self._held[-1]

    def enter(self, attempt: "Attempt") -> None:
        """Asks for a shell as an admin, and gives it up once its order has arrived."""
        request = {"start": {"run_id": attempt.run, "job": "build", "force": True}}
        call = self.call("ShellService/OpenShell", [request], self.fleet.server.token())
        while not next(self._orders).shells:
            pass
        call.cancel()

    def end(self, attempt: "Attempt") -> None:
        self._held.remove(attempt)
        self._outbox.put({"attempts": [attempt.report("ENDED") | {"outcome": {}}]})
        self.fleet.ctl.wait(attempt.run, status=None)

    def forget(self, attempt: "Attempt") -> None:
        """Attaches again without an attempt that it has reported, as if its disk was wiped."""
        self._held.remove(attempt)
        # The server takes a second stream with fewer attempts for a copy of the agent.
        self._outbox.put(None)
        agents = self.fleet.ctl.agents
        wait_until(lambda: bool(agents()[self.name]["state"] == "offline"), "the stream to end")
        self.attach()

    def close(self) -> None:
        """Drops the connection, as an agent that dies does."""
        self._outbox.put(None)
        self._channel.close()
        if self.fleet.server.running:
            self.fleet.ctl("agents", "remove", self.name, status=None)


class Attempt:
    def __init__(self, agent: ScriptedAgent, run: int, order: Any) -> None:
        self.agent = agent
        self.run = run
        self.order = order
        self.token: str = order.cache_token
        self.url: str = order.cache_url

    def report(self, phase: str) -> dict[str, Any]:
        ids = {"attempt_id": self.order.attempt_id, "execution_id": self.order.execution_id}
        return ids | {"phase": f"ATTEMPT_PHASE_{phase}", "grant": self.order.grant}

    def call(self, method: str, *more: dict[str, Any], **first: Any) -> Any:
        """A call of CompileCacheService in this attempt's name."""
        requests = [{"attempt_id": self.order.attempt_id} | first, *more]
        return self.agent.call(f"CompileCacheService/{method}", requests)

    def write(self, name: str, data: bytes) -> str:
        pieces = [{"data": data[at : at + _PIECE]} for at in range(0, len(data), _PIECE)]
        return code_of(self.call("WriteEntry", *pieces, name=name, size_bytes=len(data)))

    def read(self, name: str) -> bytes | str:
        """The entry, or else the name of the status code."""
        try:
            return b"".join(reply.data for reply in self.call("ReadEntry", name=name))
        except grpc.RpcError as error:
            return str(error.code().name)

    def ask(
        self, method: str, name: str, body: bytes | Iterable[bytes] | None = None
    ) -> tuple[int, bytes]:
        path = f"/cache/{self.order.spec.repository}/{name}"
        return ask(self.agent.fleet, method, path, self.token, body)


def add_repository(fleet: Fleet, project: Project, name: str = "demo", hosts: int = 1) -> None:
    """Registers one job with `compile`, on the branches main, topic and other."""
    if not (project.path / ".buildml").exists():
        job = f"compile: {{hosts: {hosts}}}, cache: false, run: make"
        project.pipeline(f"jobs: {{build: {{{job}}}}}")
        project.commit()
        project.git("branch", "topic")
        project.git("branch", "other")
    fleet.ctl("repo", "add", name, project.path, "--grant", "host_jobs=all")
